from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from compressbench import Fact
from compressbench.errors import ConfigError

MATCHES = {
    "5": [
        "(5)",
        "5.",
        "**5**",
        "答案是5。",
        "- 5",
        "* 5",
        "_5_",
        "５",
        "n=5",
        "so—5",
        "a 5-minute wait",
        "5, 6",
    ],
    "-5": ["-5", "is −5.", "- -5", "(–5)", "温度是-5度"],
    "5432": ["5,432", "localhost:5432", "5\u202f432", "端口5432，300秒", "port.5432", "\x1b[32m5432\x1b[0m"],
    "1,234,567": ["1234567", "1, 234, 567", "１，２３４，５６７", "1_234_567"],
    "COBALT-9145": [
        "cobalt-9145",
        "COBALT - 9145",
        "ＣＯＢＡＬＴ－９１４５",
        "COBALT\u20119145",
        "COBALT—9145",
        "代号COBALT-9145。",
        "`COBALT-9145`—as planned",
        "COBALT-9145.Then",
    ],
    "v2.10.1": ["2.10.1", "V2.10.1", "2 . 10 . 1", "at 2.10.1."],
    "2.10.1": ["v2.10.1", "版本v2.10.1"],
    "parser.py": ["src/parser.py", "parser . py", "in parser.py."],
    "JSONDecodeError": ["json.JSONDecodeError"],
    "connection reset": ["Connection\n  reset"],
    "北京": ["在北京市", "北 京"],
    "端口 8080": ["端口8080"],
    "café": ["CAFE\u0301", "café"],
    "Straße": ["STRASSE"],
    "C++": ["c++ 20"],
    "$1,200.50": ["$1200.50"],
}
MISSES = {
    "5": ["25", "50", "-5", "5.1", "1.5", ".5", "−5", "5,000", "5-10", "x5", "5th", "A-5", "a_5", "v5", ""],
    "-5": ["5", "- 5", "10-5", "-50", "-5.5"],
    "432": ["5,432", "5432"],
    "5432": ["15,432", "5,432,100", "54,32", "54321"],
    "COBALT-9145": ["COBALT-91450", "XCOBALT-9145", "COBALT-9145-B", "COBALT\n- 9145", "COBALT", "9145"],
    "2.10.1": ["12.10.1", "2.10.10", "2.10.1.4", "1.2.10.1", "2.10.1-rc1", "rev2.10.1", "2.1.1"],
    "parser.py": ["old_parser.py", "parser.pyc", "parser.py.bak"],
    "cat": ["category", "bobcat"],
    "a.b": ["axb"],
}


@pytest.mark.parametrize("value", MATCHES)
def test_a_value_matches_however_it_is_written(value):
    assert [text for text in MATCHES[value] if not Fact("x", value).found_in(text)] == []


@pytest.mark.parametrize("value", MISSES)
def test_a_value_matches_only_as_a_whole(value):
    assert [text for text in MISSES[value] if Fact("x", value).found_in(text)] == []


@given(st.text(min_size=1).filter(lambda text: any(map(str.isalnum, text))))
def test_any_value_is_found_in_a_line_that_gives_it(value):
    assert Fact("x", value).found_in(f"The answer: {value}\n")


@given(st.integers(-(10**9), 10**9), st.integers(-(10**9), 10**9))
def test_numbers_match_exactly_when_they_are_equal(a, b):
    assert Fact("x", a).found_in(f"It is {a:,}.")
    assert Fact("x", a).found_in(f"It is {b:,} or {b}.") == (a == b)


def test_a_near_miss_does_not_hide_a_later_match():
    assert Fact("x", "1.1").found_in("1.1.1 " * 5000 + "1.1")


def test_aliases_count():
    assert Fact("x", "PostgreSQL", aliases="Postgres").found_in("we use postgres")


@pytest.mark.parametrize("number", [5432, 0, 2.5, Decimal("3.10")])
def test_a_number_is_the_same_fact_as_its_text(number):
    assert Fact(name="x", value=number) == Fact(name="x", value=str(number))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "value must be text or a number"),
        ({"value": " "}, "value must be text or a number"),
        ({"value": ["a"]}, "value must be text or a number"),
        ({"value": "a" * 2001}, "the limit is 2,000"),
        ({"value": "a", "evidence": ["b", ""]}, "evidence must be"),
        ({"value": "a", "decoys": ["A"]}, "would count as its value"),
        ({"value": "a", "prompt": 0}, "prompt must be a whole number"),
        ({"forbids": "../up"}, "outside the folder"),
        ({"forbids": "."}, "must name a file or folder"),
    ],
)
def test_a_bad_argument_is_named(arguments, message):
    with pytest.raises(ConfigError, match=message):
        Fact(name="x", **arguments)


def test_repr_omits_defaults():
    assert repr(Fact("port", 5432, decoys=[80])) == "Fact(name='port', value='5432', decoys=('80',))"


def test_an_escaped_line_break_does_not_hide_a_value():
    assert Fact("code", "K-1").found_in(r'{"text": "code:\nK-1\n"}')
    assert not Fact("code", "K-1").found_in("nK-1")
