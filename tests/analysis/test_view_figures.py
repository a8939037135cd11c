"""The arithmetic behind the charts and the usage."""

import math

import pytest

import compressbench as cb
from compressbench.analysis.breakdowns import (
    answer_similarity,
    by_call,
    fates,
    losses,
    runs_by_side,
    survival,
    sweep,
)
from compressbench.analysis.usage import usage
from compressbench.engine.records import SideRecord
from compressbench.errors import ConfigError
from tests.support.drawn import report, run, section


def test_the_usage_leaves_an_unfinished_pair_out_whole():
    made = report(
        {
            "off": lambda n: {"tokens": 1000 if n else 9000},
            "on": lambda n: {"tokens": 250, "correct": 3, "status": "completed" if n else "error"},
        }
    )
    lines = usage(made._results.evidence[0].contrast)
    assert lines["input_tokens"][2:] == (1000, 250)
    assert lines["input_tokens"].change == "-75%"
    assert lines["fact_coverage"].change == "-25 pts"
    assert math.isnan(lines["cost"].on)
    assert math.isnan(lines["tool_success"].on)
    assert fates(made._results.evidence[0]) == [("kept", "correct", 8, 6), ("removed", "missing", 0, 2)]


def test_a_fact_that_the_baseline_missed_too_is_not_lost():
    made = report({"off": {"correct": 3}, "on": {"correct": 2}}, pairs=1)
    assert [loss.fact.fact for loss in losses(made._results.evidence[0])] == ["fact 2"]


def test_the_least_alike_answers_are_found():
    alike = answer_similarity(
        report({"on": lambda n: {"answer": "xyz" if n == 1 else "done"}})._results.evidence[0]
    )
    assert (alike.mean, alike.least, alike.least_alike[1].repetition) == (pytest.approx(2 / 3), 0, 1)


@pytest.mark.parametrize(
    ("by", "shares"),
    [
        ("depth", {"0–20%": 1, "20–40%": 1, "60–80%": 0, "80–100%": 0}),
        ("kind", {"rule": 1, "value": 1 / 3}),
        ("compactions", {"0": 1, "1": 1, "2": 0, "3": 0}),
    ],
)
def test_survival(by, shares):
    frame = survival(report({"on": {"correct": 2}})._results.evidence, by)
    assert frame[frame["side"].eq("on")].set_index("group")["share"].to_dict() == pytest.approx(shares)
    assert frame[frame["side"].eq("off")]["share"].eq(1).all()


def test_many_counts_of_compactions_are_grouped():
    made = section({"on": {}})
    for number, fact in enumerate(fact for one in made.runs if one.side == "on" for fact in one.facts):
        fact.compactions = number
    frame = survival(cb.Report([made])._results.evidence, "compactions")
    sizes = frame[frame["side"].eq("on")].set_index("group")["facts"].to_dict()
    assert sizes == {"0": 1, "1": 1, "2–3": 2, "4–7": 4, "8–15": 4}


def test_a_call_is_averaged_over_the_runs_that_made_it():
    made = section({"on": {}}, pairs=0)
    made.runs = [run("off", 0), run("off", 1), run("on", 0, tokens=100), run("on", 1, tokens=300, calls=2)]
    runs = {side: runs for (_, side), runs in runs_by_side(cb.Report([made])._results.evidence).items()}
    assert list(by_call(made, runs).query("side == 'on'")["tokens"]) == [200, 300]


def test_through_a_proxy_a_call_that_the_provider_did_not_count_is_unknown():
    made = section({"on": {}}, pairs=1)
    made.sides[1].proxy = "proxy"
    assert by_call(made, {"on": made.runs[1:]})["tokens"].isna().all()


def swept(*settings):
    labels = [f"R({', '.join(f'{name}={value}' for name, value in one.items())})" for one in settings]
    made = section({label: {} for label in labels})
    made.sides[1:] = [
        SideRecord(name=label, fingerprint=label, reducer=label, settings=one)
        for label, one in zip(labels, settings, strict=True)
    ]
    return cb.Report([made])._results.evidence


def test_a_grid_of_settings_gives_a_curve_for_each_value_of_the_other():
    found = sweep(swept(*({"keep": keep, "every": every} for keep in (4, 1, 2) for every in (1, 5))), None)
    curves = {name: [side.side.settings["keep"] for side in sides] for name, sides in found.curves.items()}
    assert (found.setting, curves, found.also) == (
        "keep",
        {"R(every=1)": [1, 2, 4], "R(every=5)": [1, 2, 4]},
        [],
    )


def test_settings_that_change_together_make_one_curve_that_says_so():
    evidence = swept({"limit": 10, "head": 5}, {"limit": 20, "head": 10})
    assert (list(sweep(evidence, "limit").curves), sweep(evidence, "limit").also) == (["R"], ["head"])
    with pytest.raises(ConfigError, match="they differ in limit, head"):
        sweep(evidence, "tail")
    with pytest.raises(ConfigError, match="differ in a number"):
        sweep(evidence[:1], None)
