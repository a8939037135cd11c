"""What counts as a change to a user's function."""

import sys
import types

import pytest

from compressbench.panel.snapshot import Snapshot
from compressbench.reducers.names import parse_reducer

NOTEBOOK = """
import functools, re, threading
import pandas as pd
import helpers

PATTERN, TABLE = re.compile("a"), pd.DataFrame({"limit": [1]})
SHARED = {"lock": threading.Lock(), "limit": 1}
SHARED["itself"] = SHARED
split = unused = 1

@functools.lru_cache
def cached(): return FACTOR
FACTOR = 1

class Cutter:
    limit = 1
    @staticmethod
    def ending(): return ENDING
    @property
    def start(self): return START
ENDING = START = ""
cutter = Cutter()

def make(box):
    return lambda: box
box = [1]
closure = make(box)

def cut(text, sizes=[1]):
    rows = [PATTERN.sub("", row) for row in text.split()]
    return cut, rows, TABLE, SHARED, cached(), cutter, closure(), helpers.clean(text), LATER
"""


@pytest.fixture
def names(monkeypatch):
    main, helpers = types.ModuleType("__main__"), types.ModuleType("helpers")
    exec("WORDS = ['a']\ndef clean(text): return WORDS", vars(helpers))
    monkeypatch.setitem(sys.modules, "__main__", main)
    monkeypatch.setitem(sys.modules, "helpers", helpers)
    exec(NOTEBOOK, vars(main))
    return vars(main)


@pytest.mark.parametrize(
    ("code", "changed"),
    [
        ("split = unused = 2", []),
        ("FACTOR = 1; cached(); PATTERN = re.compile('a'); TABLE.describe()", []),
        ("PATTERN = re.compile('b')", ["PATTERN"]),
        ("TABLE.loc[0, 'limit'] = 2", ["TABLE"]),
        ("SHARED['limit'] = 2", ["SHARED"]),
        ("FACTOR = 2", ["FACTOR"]),
        ("cutter.limit = 2", ["cutter"]),
        ("Cutter.limit = 2", ["Cutter.limit"]),
        ("ENDING = '.'; START = '.'", ["ENDING", "START"]),
        ("box.append(2)", ["box"]),
        ("cut.__defaults__[0].append(2)", ["cut"]),
        ("helpers.WORDS.append('b')", ["WORDS"]),
        ("exec('def clean(text): return WORDS * 2', vars(helpers))", ["clean"]),
        ("LATER = 1", ["LATER"]),
    ],
)
def test_only_what_a_function_uses_is_a_change(names, code, changed):
    before = Snapshot({"mine": names["cut"]})
    exec(code, names)
    assert [name for name in Snapshot({"mine": names["cut"]}).changes(before) if name != "mine"] == changed


def test_a_counter_could_be_the_functions_own_work_but_a_new_value_could_not(names):
    exec("calls, LIMIT = 0, 1\ndef counted(text):\n    global calls\n    calls += LIMIT", names)
    before = Snapshot({"mine": names["counted"]})
    exec("counted(''); LIMIT = 2", names)
    after = Snapshot({"mine": names["counted"]})
    assert (after.changes(before), after.updates(before)) == (["calls", "LIMIT"], ["calls"])


def test_a_file_that_is_run_again_changes_only_with_its_text(tmp_path):
    def snapshot(limit):
        (file := tmp_path / "mine.py").write_text(f"N = {limit}\ndef cut(text): return text[:N]", "utf-8")
        return Snapshot({"cut": parse_reducer(f"{file}:cut")})

    assert snapshot(1).changes(snapshot(1)) == []
    assert snapshot(2).changes(snapshot(1)) == ["N"]
