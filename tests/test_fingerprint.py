import subprocess
import sys

import pytest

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
