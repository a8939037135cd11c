import math

import pandas as pd
import pytest

import compressbench as cb
from compressbench.analysis.wording import dollars, percent
from compressbench.errors import ConfigError
from tests.support.studies import SHORT_LOGS, assert_same_frames, cutter, runs_frame, small


def rows(runs, **options):
    return cb.summarize(runs, **options).set_index("metric")


def test_savings_are_a_ratio_of_sums_and_loss_a_mean_over_pairs():
    summary = rows(runs_frame([100, 900], [90, 90], [1.0, 0.5]))
    assert summary["estimate"][["token_savings", "fact_loss"]].tolist() == pytest.approx([0.82, 0.25])
    assert summary["pairs"].tolist() == [2, 2, 0]
    assert math.isnan(summary["estimate"]["cost_savings"])


def test_row_order_and_column_types_make_no_difference():
    runs = runs_frame([100, 200, 400], [50, 60, 300], [1, 0.5, 0])
    odd = (
        runs.sample(frac=1, random_state=0)
        .convert_dtypes()
        .astype({"side": "category", "scenario": "category"})
    )
    odd = odd.assign(seed="abc", seconds=pd.Timedelta(1, "s"))
    pd.testing.assert_frame_equal(cb.summarize(odd), cb.summarize(runs))


def test_a_pair_with_an_unfinished_or_absent_run_is_left_out_whole():
    runs = runs_frame([100, 100, 5000, 7000], [50, 50, 1, 1])
    runs.loc[6, "status"] = "overflow"
    savings = rows(runs.drop(index=3)).loc["token_savings"]
    assert (savings["estimate"], savings["pairs"]) == (0.5, 2)


def test_more_confidence_is_a_wider_interval():
    runs = runs_frame([100, 200, 400] * 4, [50, 60, 300] * 4, [1, 0.5, 1] * 4)
    narrow, wide = (rows(runs, confidence=level).iloc[:2] for level in (0.8, 0.99))
    assert (wide["low"] < narrow["low"]).all()
    assert (wide["high"] > narrow["high"]).all()


def test_any_side_can_be_the_baseline():
    report = cb.compare(
        small(), [cb.Side("off"), cb.Side("a", cutter()), cb.Side("b", cb.LineReducer(limit=2000))]
    )
    summary = report.summary(baseline="a").set_index(["side", "metric"])["estimate"]
    assert summary["off", "fact_loss"] == pytest.approx(-1 / 3)
    assert summary["off", "token_savings"] < summary["b", "token_savings"] < 0


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda runs: runs.drop(columns="status"), "lacks the columns status"),
        (lambda runs: runs.replace("off", "plain"), "'off' is none of the sides"),
        (lambda runs: pd.concat([runs, runs]), "twice in repetition 0"),
        (lambda runs: runs.assign(fact_coverage=100), "fraction"),
        (lambda runs: runs.assign(input_tokens="many"), "must hold numbers"),
        (lambda runs: runs.assign(reducer=["none", "none", "a", "b"]), "never pooled"),
        (lambda runs: runs.assign(status="success"), "unknown status 'success'.*'completed'"),
        (lambda runs: runs.assign(repetition=range(4)), "no two sides share a repetition"),
        (lambda runs: runs.assign(cost=-1), "cost must be"),
    ],
)
def test_a_frame_that_would_give_a_wrong_number_is_refused(spoil, cause):
    for read in (cb.summarize, cb.Report):
        with pytest.raises(ConfigError, match=cause):
            read(spoil(runs_frame([100, 100], [50, 50])))


def test_a_summary_of_no_pairs_says_so():
    with pytest.warns(UserWarning, match="no repetition has a completed run of both 'off' and 'on'"):
        assert set(cb.summarize(runs_frame([100], [50]).assign(status="error"))["pairs"]) == {0}


def test_another_harnesss_frame_becomes_a_whole_report(tmp_path):
    runs = runs_frame(range(1000, 1030), range(500, 530), 0.63).replace({"side": {"off": "plain"}})
    runs = runs.assign(repetition=runs["repetition"].map("task-{}".format), cost=runs["input_tokens"] / 1e3)
    report = cb.Report.from_frame(runs, baseline="plain")
    pd.testing.assert_frame_equal(report.summary(), cb.summarize(runs, baseline="plain"))
    assert report.verdicts["verdict"].tolist() == ["saves-with-loss"]
    assert report.runs[["turns", "output_tokens", "facts"]].isna().all(axis=None)
    assert b"Saves, with loss" in report.render(".html")
    assert b"unknown" in report.render(".svg", chart="comparison")
    assert "37%" in repr(report)
    assert_same_frames(cb.load(report.save(tmp_path / "report.json")), report)
    assert len(cb.combine(report, cb.Report.from_frame(runs, baseline="plain")).runs) == 60


def test_a_reports_own_runs_give_the_same_verdicts_again():
    sides = [cutter(), cb.LineReducer(limit=9000), cb.Control()]
    for report in (cb.compare(small(), sides, repetitions=6), cb.replay(SHORT_LOGS, sides)):
        again = cb.Report(report.runs)
        pd.testing.assert_frame_equal(again.summary(), report.summary())
        assert again.verdicts["verdict"].equals(report.verdicts["verdict"])


def test_rounding_never_turns_some_into_none_or_all():
    assert [percent(x) for x in (0, 0.0002, 0.031, 0.871, 0.996, 0.99999, 1, -1.89)] == [
        "0%", "0.02%", "3.1%", "87%", "99.6%", "99.9%", "100%", "-189%",
    ]  # fmt: skip
    assert [dollars(x) for x in (0.006376, 0.238, 1234.5)] == ["$0.00638", "$0.238", "$1,234.50"]


def test_scenarios_that_a_user_pools_keep_all_their_pairs():
    runs = cb.compare([small(), cb.scenarios.large_read(size=9000)], cutter(), repetitions=3).runs
    pooled = runs.assign(scenario="all", repetition=runs.index // 2)
    assert cb.summarize(pooled)["pairs"][0] == 6
