import re
import subprocess
import sys

import pytest

import compressbench as cb
from compressbench.fingerprint import fingerprint

CODE = """
import functools, re
import numpy
import compressbench as cb
LIMIT, WORDS, PATTERN, WEIGHTS = 10, {"a", "b", "c"}, re.compile("x+"), numpy.arange(5000)

@functools.cache
def helper(text, extra=1):
    return PATTERN.sub("", text)[: LIMIT + extra + WEIGHTS[2500]] if text not in WORDS else helper(text + "!")

def make(scale):
    return lambda text: helper(text) * scale

class Mine(cb.Reducer):
    share = 0.5
    def __init__(self, step):
        self.step = functools.partial(make(2), **step)
    @staticmethod
    def size():
        return 7
    def reduce(self, context):
        return context.messages[-self.size():]

reducer = Mine({"k": 3})
"""


def of(code):
    scope = {"__name__": "__main__"}
    exec(code, scope)
    return fingerprint(scope["reducer"])


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("= 10,", "= 11,"),
        ('"c"}', '"d"}'),
        ("x+", "y+"),
        ("arange(5000)", "arange(5000); WEIGHTS[2500] = 0"),
        ("extra=1", "extra=2"),
        ("LIMIT + extra", "LIMIT - extra"),
        ("make(2)", "make(3)"),
        ("0.5", "0.6"),
        ("return 7", "return 8"),
        ('"k": 3', '"k": 4'),
    ],
)
def test_any_change_in_the_code_or_its_values_shows(old, new):
    assert of(CODE.replace(old, new)) != of(CODE)


def test_comments_blank_lines_and_the_process_make_no_difference():
    assert of("\n\n# a comment\n" + CODE) == of(CODE)
    script = CODE + "from compressbench.fingerprint import fingerprint; print(fingerprint(reducer))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == of(CODE)


@pytest.mark.parametrize(
    "reach",
    [
        "import {name}.outer\ndef reducer(text): return {name}.outer.cut(text)",
        "from {name} import outer\ndef reducer(text): return outer.cut(text)",
        "def reducer(text):\n    from {name}.outer import cut\n    return cut(text)",
    ],
    ids=["dotted", "module", "inside"],
)
def test_an_edit_deep_in_the_users_package_shows(tmp_path, reach):
    (package := tmp_path / "mine").mkdir()
    (package / "__init__.py").touch()
    (package / "outer.py").write_text("from helper import cut", "utf-8")
    script = (
        reach.format(name="mine") + "\nfrom compressbench.fingerprint import *; print(fingerprint(reducer))"
    )
    digests = []
    for limit in (10, 10, 200):
        (tmp_path / "helper.py").write_text(f"def cut(text): return text[:{limit}]", "utf-8")
        digests.append(subprocess.check_output([sys.executable, "-B", "-c", script], cwd=tmp_path))
    assert digests[0] == digests[1] != digests[2]


def test_a_bound_builtin_counts_with_what_it_is_bound_to():
    assert fingerprint(re.compile("a").sub) != fingerprint(re.compile("b").sub)


def test_a_library_counts_by_its_release(tmp_path, monkeypatch):
    (folder := tmp_path / "site-packages").mkdir()
    (folder / "squash.py").touch()
    (record := folder / "squash-1.0.dist-info").mkdir()
    monkeypatch.syspath_prepend(folder)
    before = of(code := "def reducer(text):\n    import squash")
    record.rename(folder / "squash-2.0.dist-info")
    assert of(code) != before


def test_a_users_model_counts_by_its_attributes_and_not_its_address():
    class Mine(cb.Model):
        label = "custom:mine"
        complete = None

    one, other = Mine(), Mine()
    assert fingerprint(one) == fingerprint(other)
    other.temperature = 1
    assert fingerprint(one) != fingerprint(other)
