import re

import pytest
from rich.cells import cell_len

import compressbench as cb
from compressbench.report.text import report_text
from tests.support.drawn import NASTY, report
from tests.support.studies import SHORT_LOGS


def test_each_effect_stands_beside_its_interval():
    lines = repr(report({"on": {"tokens": 250, "correct": 3}}, pairs=10)).splitlines()
    assert lines[0] == "Do not use on: 75% lower bill, 25% of facts lost."
    assert "on    saves-with-loss  75%         75%           25% (0% to 49%)" in lines
    assert not any("lower fact coverage" in line for line in lines)


def test_one_pair_has_no_interval_and_the_unknown_is_no_number():
    text = repr(report({"a": {"tokens": 250}, "b": {"status": "error"}}, pairs=1))
    rows = [line.split() for line in text.splitlines()]
    assert ["a", "single-run", "75%", "75%", "0%"] in rows
    assert ["b", "inconclusive", "–", "–", "–"] in rows
    assert repr(cb.Report([])) == "An empty report."


@pytest.mark.parametrize("width", [80, 100])
def test_it_fits_the_terminal(width):
    made = report({"只保留最近的工具结果" * 8: {"tokens": 500}, "x" * 150: {"tokens": 100}})
    priced = made.with_prices(cb.Prices(input=1, output=1))
    assert max(map(cell_len, report_text(priced._results, width).splitlines())) <= width


def test_intervals_survive_a_narrow_terminal():
    made = cb.replay(SHORT_LOGS, [cb.HeadTailPruner(), cb.LineReducer(limit=500), cb.MaskOldResults(keep=1)])
    wide, narrow = (report_text(made._results, width) for width in (200, 80))
    assert max(map(cell_len, narrow.splitlines())) <= 80
    in_table = [
        re.findall(r"\(\S+ to \S+\)", text.partition("Verdict")[2].split("\n\n")[0])
        for text in (wide, narrow)
    ]
    assert in_table[0] == in_table[1]
    assert len(in_table[0]) == 9


def test_columns_line_up_under_chinese_names():
    lines = repr(report({"按行截断": {"tokens": 500}, "plain": {"tokens": 500}})).splitlines()
    assert [cell_len(line.partition("inconclusive")[0]) for line in lines if "  inconclusive" in line] == [
        10,
        10,
    ]


def test_control_characters_never_reach_the_terminal():
    text = repr(report({"a\x1b[2J\r\x9b\u202e\nb": {}}, scenario=NASTY[-1]))
    assert text.replace("\n", "").isprintable()
    assert r"a\x1b[2J\r\x9b\u202e b" in text
