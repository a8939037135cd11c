import pandas as pd
import pytest

import compressbench as cb
from compressbench.errors import ConfigError
from tests.support.studies import small


def report_of(pairs=30, **scenarios):
    """Each scenario gives each side's tokens, loss and cost. The baseline's are 1000, 0 and 1."""
    rows = [
        (scenario, side, number, tokens, 1 - loss, cost, side, int(tokens != 1000))
        for scenario, sides in scenarios.items()
        for side, (tokens, loss, cost) in {"off": (1000, 0, 1), **sides}.items()
        for number in range(pairs)
    ]
    columns = "scenario side repetition input_tokens fact_coverage cost reducer reductions"
    return cb.Report(pd.DataFrame(rows, columns=columns.split()).assign(status="completed"))


IDLE = (1000, 0, 1)
SIDES = {
    "idle": IDLE,
    "dear": (100, 0, 1.5),
    "junk": (10, 0.9, 0.01),
    "lossy": (200, 0.2, 0.2),
    "slight": (999, 0, 0.999),
    "lean": (400, 0, 0.8),
    "cheap": (700, 0, 0.6),
}


def test_the_ranking_leads_with_the_side_to_use():
    report = report_of(s=SIDES)
    assert report.ranking[["side", "verdict"]].to_numpy().tolist() == [
        ["cheap", "saves"],
        ["lean", "saves"],
        ["lossy", "saves-with-loss"],
        ["junk", "saves-with-loss"],
        ["slight", "no-saving"],
        ["idle", "not-applied"],
        ["dear", "costs-more"],
    ]
    assert (report.best(), report.best(by="tokens"), report.best(max_loss=0.4)) == ("cheap", "lean", "lossy")
    assert cb.Report(report.runs.drop(columns="cost")).best() == "dear"


def test_none_is_the_answer_where_nothing_is_shown_to_be_safe_and_a_saving():
    assert report_of(s={name: SIDES[name] for name in ("idle", "dear", "junk", "slight")}).best() is None
    assert report_of(5, s=SIDES).best() is None
    assert cb.Report([]).best() is None
    assert cb.Report([]).ranking.empty


def test_a_side_must_be_safe_wherever_it_acts_and_may_be_idle_elsewhere():
    fine = {"patchy": (100, 0, 0.1), "narrow": IDLE}
    report = report_of(a=fine, b=fine, c=fine, d={"patchy": (100, 0.2, 0.1), "narrow": (600, 0, 0.6)})
    assert report.best() == "narrow"
    assert report.ranking.round(6).to_numpy().tolist() == [
        ["narrow", "saves", 0.1, 0.1, 0, 0, "d"],
        ["patchy", "saves-with-loss", 0.9, 0.9, 0.05, 0.2, "d"],
    ]
    with pytest.raises(AssertionError) as raised:
        report.require()
    assert str(raised.value) == (
        "not met: patchy: In d, it loses 20% (9.4% to 28%) of the facts, over the limit of 10%; try a "
        "gentler setting."
    )
    assert "where it acted, which was in 1 of 4 scenarios" in " ".join(repr(report).split())
    assert isinstance(raised.value, cb.CompressbenchError)


@pytest.mark.parametrize(
    ("side", "limits", "reason"),
    [
        ("cheap", {"max_loss": 0.1, "min_savings": 0.25, "min_cost_savings": 0.35}, None),
        ("cheap", {"min_savings": 0.35}, "save only 30% of the tokens, under 35%"),
        ("lean", {"min_cost_savings": 0.35}, "save only 20% of the bill, under 35%"),
        ("dear", {"max_loss": 0.1}, "dear: It raises the bill by 50%"),
        ("idle", {"max_loss": 0.1}, "changed nothing"),
        ("lossy", {"min_savings": 0.5}, None),
        ("lossy", {}, "over the limit of 10%"),
    ],
)
def test_require(side, limits, reason):
    report = report_of(s={side: SIDES[side]})
    if reason is None:
        assert report.require(**limits) is None
    else:
        with pytest.raises(AssertionError, match=reason):
            report.require(**limits)


def test_what_is_unknown_or_was_stopped_meets_no_limit():
    report = report_of(s={"cheap": SIDES["cheap"]})
    with pytest.raises(AssertionError, match="saves of the bill is unknown"):
        cb.Report(report.runs.drop(columns="cost")).require(min_cost_savings=0)
    with pytest.raises(AssertionError, match="nothing was measured"):
        cb.compare(small(), cb.Control(), repetitions=30).require()
    report.sections[0].stopped = True
    with pytest.raises(AssertionError, match="stopped by hand"):
        report.require()


def test_a_percentage_is_not_taken_for_a_fraction():
    report = report_of(2, s=SIDES)
    for call in (report.best, report.require):
        with pytest.raises(ConfigError, match="max_loss must be a fraction"):
            call(max_loss=5)


def test_settings_are_columns_even_inside_a_wrapper_or_a_chain():
    sides = {
        "plain": cb.LineReducer(limit=1000),
        "wrapped": cb.Recoverable(cb.LineReducer(limit=1500)),
        "chained": cb.MaskOldResults(keep=3) | cb.LineReducer(limit=2000),
        "twice": cb.LineReducer(limit=3000) | cb.LineReducer(limit=2500),
    }
    ranking = cb.compare(small(), sides).ranking.set_index("side")
    assert ranking["limit"].dropna().to_dict() == {
        "plain": 1000,
        "wrapped": 1500,
        "chained": 2000,
        "twice": 3000,
    }
    assert ranking["keep"].dropna().to_dict() == {"chained": 3}
    assert ranking["limit #2"].dropna().to_dict() == {"twice": 2500}


def test_a_side_that_costs_more_gets_no_star_for_its_tokens():
    made = report_of(s=SIDES)
    assert [point["side"] for point in made.chart("tokens").data.values if point["starred"]] == [made.best()]
