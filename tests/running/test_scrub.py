import pytest

import compressbench as cb
from compressbench.scrub import scrub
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
