from dataclasses import dataclass
from typing import Literal

import pytest

import compressbench as cb
from compressbench.errors import ConfigError
from compressbench.scrub import scrub
from compressbench.settings import Count, check
from tests.support.studies import small


@pytest.mark.parametrize(
    ("text", "scrubbed"),
    [
        ("cannot read /home/ada/work/notes.txt: denied", "cannot read notes.txt: denied"),
        ("No such file: '/Users/Ada L/my work/a.txt'", "No such file: 'a.txt'"),
        (r"No such file: 'C:\\Users\\Ada L\\a.txt'", "No such file: 'a.txt'"),
        (r"at C:\Users\ada\a.py line 3", "at a.py line 3"),
        ("read docs/a/b.md, 3 / 4, and/or openrouter:a/b", "read docs/a/b.md, 3 / 4, and/or openrouter:a/b"),
    ],
)
def test_absolute_paths_lose_their_folders(text, scrubbed):
    assert scrub(text) == scrubbed


def test_a_reducers_error_leaks_no_key_and_no_path(tmp_path, monkeypatch):
    monkeypatch.setenv("MY_SERVICE_TOKEN", "tok-0123456789")

    def leaky(text):
        raise OSError(f"tok-0123456789 was refused; see {tmp_path / 'auth.log'}")

    report = cb.compare(small(), cb.Reducer.from_text(leaky), store=tmp_path)
    assert report.runs["error"][1].endswith("in leaky\nOSError: [key] was refused; see auth.log")
    everything = b"".join(
        [report.render(".json"), report.render(".html"), next(tmp_path.iterdir()).read_bytes()]
    )
    for private in ("tok-0123456789", str(tmp_path), __file__, cb.__path__[0]):
        assert private.encode() not in everything


@pytest.mark.parametrize(
    ("text", "scrubbed"),
    [
        ("at https://ada:pw@host.test/v1?key=abc, twice", "at https://host.test/v1, twice"),
        ("cannot open file:///home/ada/x.txt", "cannot open x.txt"),
        ("sqlite:////home/ada/db.sqlite is locked", "db.sqlite is locked"),
        ("sent Bearer abc123def to it", "sent Bearer [secret] to it"),
        ("Mine(headers={'X-Tenant': 'a b'}, n=1)", "Mine(headers={'X-Tenant': '[secret]'}, n=1)"),
        ("Mine(headers=[('X-Tenant', 'ab')])", "Mine(headers=[('X-Tenant', '[secret]')])"),
        ("Client(apiKey='abc', tokens=5)", "Client(apiKey='[secret]', tokens=5)"),
        ("Basic authentication failed", "Basic authentication failed"),
    ],
)
def test_what_is_written_like_a_secret_goes(text, scrubbed):
    assert scrub(text) == scrubbed


@pytest.mark.parametrize(
    ("name", "kind"),
    [("key", Literal["tool", "model"]), ("sort_key", Literal["a"] | None), ("max_token", Count)],
)
def test_a_wrong_choice_or_number_is_quoted_whatever_its_parameter_is_called(name, kind):
    with pytest.raises(ConfigError, match="not 'colour'"):
        check(name, kind, "colour")


def test_a_wrong_value_for_a_real_key_is_not_quoted():
    with pytest.raises(ConfigError, match=r"not '\[secret\]'"):
        check("api_key", str | None, b"PRIVATE")


def test_a_reducers_own_secrets_reach_nothing_that_is_saved_or_shown(tmp_path):
    @dataclass
    class Hosted(cb.Reducer):
        url: str
        headers: dict

        def reduce(self, context):
            context.warn(f"refused {self.headers['X-Tenant']}")
            if len(context.messages) > 3:
                raise OSError(f"{self.url.rpartition('=')[2]} and {self.url[12:25]} are no good")
            return context.messages[1:]

        def details(self):
            return vars(self)

    reducer = Hosted(
        "https://ada:PRIVATE_login@host.test/v1?key=PRIVATE_query", {"X-Tenant": "PRIVATE_header"}
    )
    report = cb.compare(small(), [reducer | cb.Control()], store=tmp_path, transcripts=True)
    texts = [report.render(".json"), report.render(".html"), next(tmp_path.iterdir()).read_bytes()]
    assert "are no good" in report.runs["error"][1]
    assert "PRIVATE" not in f"{texts}{report!r}{cb.Side('mine', reducer)!r}"
