"""`UntilSettled` in real studies."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest

import compressbench as cb
from compressbench.errors import ConfigError
from tests.support.server import ModelServer
from tests.support.studies import assert_same_frames, cutter, small

UNTIL = cb.UntilSettled()


def padded(seed):
    text = f"The code is AB-{1000 + seed}.\n" + "filler\n" * (300 + seed % 7 * 20)
    return cb.Case(
        task="What is the code?", files={"a.md": text}, facts=[cb.Fact("code", f"AB-{1000 + seed}")]
    )


PADDED = cb.Scenario.generated("padded", padded)
SIDES = {
    "safe": cb.LineReducer(limit=500),
    "junk": cb.Reducer.from_text(lambda text: "nothing"),
    "idle": cb.LineReducer(limit=90_000),
    "again": cb.Control(),
}


def pairs_by_side(report):
    return report.pairs.groupby("side", sort=False).size().to_dict()


@pytest.fixture(scope="module")
def report():
    return cb.compare(PADDED, SIDES, repetitions=UNTIL)


def test_each_side_stops_alone_and_stays_balanced_against_the_baseline(report):
    assert report.verdicts["verdict"].tolist() == ["saves", "saves-with-loss", "not-applied", "no-saving"]
    assert pairs_by_side(report) == {"safe": 34, "junk": 6, "idle": 20, "again": 34}
    assert set(report.pairs.groupby("side")["baseline_first"].mean()) == {0.5}
    assert not any("stopped" in text or "left out" in text for text in report.warnings)
    assert report.best() == "safe"


def test_the_intervals_are_the_anytime_valid_ones_wherever_the_runs_go(report, tmp_path):
    fixed = cb.compare(PADDED, {"safe": SIDES["safe"]}, repetitions=34)
    wide, narrow = (one.summary().iloc[:2].set_index("metric") for one in (report, fixed))
    assert (wide["high"] > narrow["high"]).all()
    again = cb.load(report.save(tmp_path / "report.json"))
    for summary in (again.summary(), cb.summarize(report.runs), cb.combine(fixed, again).summary()):
        pd.testing.assert_frame_equal(summary.iloc[:3], report.summary().iloc[:3])


def test_the_tolerance_is_the_reports_and_the_stores(tmp_path):
    until = cb.UntilSettled(tolerance=0.3)
    report = cb.compare(PADDED, SIDES["safe"], repetitions=until, store=tmp_path)
    for one in (report, cb.load(tmp_path)):
        assert (one.tolerance, one.best(), pairs_by_side(one)) == (0.3, "on", {"on": 10})


@pytest.mark.parametrize("most", [1, 5, 11])
def test_max_is_kept(most):
    report = cb.compare(PADDED, SIDES["safe"], repetitions=cb.UntilSettled(max=most))
    assert pairs_by_side(report) == {"on": most}
    assert report.best() is None


def test_neither_concurrency_nor_a_resume_changes_the_result_or_the_calls(tmp_path):
    def study(**options):
        sides = [cutter(), cb.LineReducer(limit=9000)]
        before = len(server.requests)
        report = cb.compare(small(), sides, model=server.model(), repetitions=UNTIL, **options)
        return report, len(server.requests) - before

    with ModelServer() as server:
        (alone, calls), (together, as_many) = study(concurrency=1), study(concurrency=16)
        stopped, first = study(store=tmp_path, concurrency=1, progress=lambda p: p.done == 8 and p.stop())
        resumed, rest = study(store=tmp_path)
    assert calls == as_many == first + rest == alone.runs["turns"].sum()
    assert stopped.sections[0].stopped
    assert not resumed.sections[0].stopped
    assert_same_frames(alone, together)
    assert_same_frames(alone, resumed)


def test_an_executor_gives_the_same_result(report):
    with ThreadPoolExecutor(3) as executor:
        assert_same_frames(cb.compare(PADDED, SIDES, repetitions=UNTIL, executor=executor), report)


def test_a_cost_cap_ends_it_unsettled():
    options = {"repetitions": UNTIL, "prices": cb.Prices(input=1000, output=1000), "max_cost": 30}
    with ModelServer() as server:
        report = cb.compare(PADDED, SIDES["safe"], model=server.model(), **options)
    assert 1 < len(report.pairs) < 34
    assert report.best() is None
    assert any("reached max_cost" in text for text in report.warnings)


def test_progress_ends_at_its_total():
    seen = []
    cb.compare(small(), cutter(), repetitions=UNTIL, progress=lambda p: seen.append((p.done, p.total)))
    assert (seen[0], seen[-1]) == ((0, 200), (6, 6))


def test_a_wrong_argument_is_named():
    with pytest.raises(
        ConfigError, match="repetitions must be a whole number of at least 1 or an UntilSettled"
    ):
        cb.compare(small(), cutter(), repetitions="auto")
    with pytest.raises(ConfigError, match="tolerance must be a fraction"):
        cb.UntilSettled(tolerance=5)


def test_settling_loads_no_heavy_library():
    script = (
        "import sys, compressbench as cb\n"
        "cb.compare(cb.scenarios.large_read(), cb.LineReducer(), repetitions=cb.UntilSettled())\n"
        "print(*{'pandas', 'scipy'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == []


def test_a_side_that_saves_in_one_scenario_and_only_acts_in_another_is_settled_in_both():
    def without_routine_lines(text):
        return "\n".join(
            line for line in text.splitlines() if " INFO " not in line and "# Operations" not in line
        )

    scenarios = [cb.scenarios.long_log(size=8000), cb.scenarios.large_read(size=8000)]
    report = cb.compare(scenarios, cb.Reducer.from_text(without_routine_lines), repetitions=cb.UntilSettled())
    assert report.verdicts["verdict"].tolist() == ["saves", "no-saving"]
    assert report.best() == "on"
