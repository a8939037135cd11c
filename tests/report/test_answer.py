import re

import pandas as pd
import pytest

import compressbench as cb
from compressbench.analysis.breakdowns import NO_TOOL, by_tool
from compressbench.analysis.wording import percent
from compressbench.errors import ModelAccessError
from compressbench.message import ToolCall
from compressbench.report.page import SideView
from compressbench.session.events import Call
from compressbench.session.tokens import TokenCounter
from tests.conftest import ROOT
from tests.support.drawn import report, section
from tests.support.server import ModelServer, error
from tests.support.studies import SHORT_LOGS

SAFE, LOSSY, DEAR = {"tokens": 600}, {"tokens": 100, "correct": 2}, {"tokens": 1500}
PRICES = cb.Prices(input=1, output=1)


def words(made):
    return " ".join(repr(made).split())


@pytest.mark.parametrize(
    ("sides", "pairs", "opening"),
    [
        (
            {"a": SAFE},
            40,
            "Use a: 40% lower bill, no facts lost. It is shown to lose at most 10%",
        ),
        ({"a": LOSSY, "b": SAFE}, 40, "Use b: 40% lower bill, no facts lost. It is the only side"),
        (
            {"a": LOSSY},
            40,
            "Do not use a: 90% lower bill, 50% of facts lost. It loses 50% (40% to 55%) of the facts",
        ),
        ({"a": LOSSY, "b": LOSSY}, 40, "Use none of these. The nearest is a: 90% lower bill"),
        ({"a": DEAR, "b": LOSSY}, 40, "Use none of these. The nearest is b"),
        ({"a": DEAR, "b": DEAR}, 40, "Use none of these. The nearest is a: 50% higher bill"),
        ({"a": SAFE}, 5, "a is not shown to be safe: 40% lower bill, no facts lost. Its loss could be"),
        ({"a": LOSSY, "b": {"status": "cancelled"}}, 40, "Use none of these. The nearest is a"),
        (
            {"a": SAFE},
            1,
            "One pair cannot judge a: 40% lower bill, no facts lost. One pair has no interval;",
        ),
    ],
)
def test_a_report_opens_with_the_answer_that_best_gives(sides, pairs, opening):
    made = report(sides, pairs=pairs).with_prices(PRICES)
    assert words(made).startswith(opening)
    assert opening.startswith(f"Use {made.best()}") == (made.best() is not None)


def test_a_suite_has_a_row_for_each_side_and_names_the_scenario_that_rules_one_out():
    easy = section({"a": SAFE, "b": {"tokens": 100}}, pairs=40, scenario="easy")
    made = cb.Report([easy, section({"a": SAFE, "b": LOSSY}, pairs=40, scenario="hard")])
    assert words(made).startswith("Use a: 40% lower bill")
    assert "b saves more, but has an objection: In hard, it loses 50%" in words(made)
    assert re.findall(r"^(\w) +saves", repr(made), re.MULTILINE) == ["a", "b"]
    assert words(made).count("No price is known") == 1


def test_failures_and_a_stop_come_before_the_answer():
    made = section({"a": lambda n: SAFE | {"status": "completed" if n else "error"}})
    made.runs[1].error, made.endings = "HTTP 500", ["The study was stopped after 3 of 9 pairs."]
    text = words(cb.Report([made]))
    assert text.startswith(
        f"! {made.endings[0]} ! a: of 3 runs, 1 ended in an error. The first cause: HTTP 500"
    )
    assert text.count("HTTP 500") == 1


def test_a_study_that_an_error_ended_says_so_first():
    with ModelServer(lambda _: error(401, "bad key")) as server, pytest.raises(ModelAccessError) as caught:
        cb.compare(cb.scenarios.large_read(size=2000), cb.LineReducer(), model=f"m@{server.url}")
    assert words(caught.value.report).startswith("! The study failed after 0 of 1 pairs. ModelAccessError")
    for view in (words(caught.value.report), caught.value.report._repr_html_()):
        assert (view.count("bad key"), "Tokens saved" in view) == (1, False)


def test_a_cause_that_several_sides_share_stands_once():
    made = section({"a": {"status": "error"}, "b": lambda n: {"status": "completed" if n else "error"}})
    for run in (run for run in made.runs if run.status == "error"):
        run.error = "HTTP 500"
    text = words(cb.Report([made]))
    assert text.count("HTTP 500") == 1
    assert "! b: of 3 runs, 1 ended in an error. The cause is the same." in text


def test_a_replay_quotes_the_saving_after_rereads_and_keeps_both_in_its_frames():
    sides = [
        ("off", 1, 1, 1),
        ("bold", 0.95, 0.7, 0.95),
        ("careful", 0.99, 0.8, 0.82),
        ("undone", 0.95, 0.6, 1),
    ]
    runs = pd.DataFrame(sides, columns=["side", "fact_coverage", "cost", "cost_with_rereads"])
    runs = runs.assign(scenario="s", repetition=0, status="completed", sampling="replay", facts=100)
    made = cb.Report(runs.assign(input_tokens=1000, reductions=1))
    assert words(made).startswith("Use careful: 18% lower bill after rereads, 1% of facts lost.")
    assert made.ranking[["side", "cost_savings", "cost_savings_after_rereads"]].round(6).values.tolist() == [
        ["careful", 0.2, 0.18],
        ["bold", 0.3, 0.05],
        ["undone", 0.4, 0],
    ]
    assert made.objections[["side", "kind"]].values.tolist() == [["undone", "no-saving"]]
    star = next(point for point in made.chart().data.values if point["starred"])
    assert (star["side"], star["savings"], star["before_rereads"]) == (
        "careful",
        pytest.approx(0.18),
        pytest.approx(0.2),
    )
    with pytest.raises(AssertionError, match="saves 5% of the bill, under 10%"):
        made.require(min_cost_savings=0.1, side="bold")


def test_a_side_that_can_have_removed_nothing_has_no_interval_for_its_loss():
    sides = [
        cb.Side("brief", cache_ttl=60),
        cb.Side("idle", cb.LineReducer(limit=10**7)),
        cb.LineReducer(limit=500),
    ]
    points = cb.replay(SHORT_LOGS[:4], sides).chart().data.values
    assert [point["side"] for point in points if point["loss_high"] is not None] == ["LineReducer(limit=500)"]


def test_a_lone_reducer_goes_by_its_name_and_each_thing_is_described():
    made = cb.compare(cb.scenarios.large_read(size=4000), cb.Recoverable(cb.LineReducer(limit=1000)))
    for view in (words(made), made._repr_html_()):
        assert not re.search(r"(^|>|- )on\b", view)
        assert view.lower().count("ideal reader") == 1
        assert all(part in view for part in ("A handbook with three", "Cuts a long tool", "never fetches"))
    fetching = cb.compare(cb.scenarios.large_read(), cb.Recoverable(cb.LineReducer()), model="ideal:refetch")
    assert "never fetches" not in words(fetching)
    assert "with limit=12000" in words(fetching)


def test_the_sessions_and_tools_that_decide_a_replay_add_up_to_its_totals():
    logs = sorted((ROOT / "fixtures/logs").glob("[a-f]*.jsonl"))
    made = cb.replay(logs, cb.MaskOldResults(keep=1))
    side, lost = (
        SideView(made._results.evidence[0]),
        made.facts.query("side == 'on' and outcome != 'correct'"),
    )
    for rows in (side.sessions, side.tools):
        assert sum(int(row[-1].split()[0]) for row in rows) == len(lost) > 0
    assert side.tools[0][0] == lost["tool"].value_counts().index[0]
    assert side.sessions[0][0] in made._repr_html_()


def test_savings_by_tool_agree_with_the_profile_and_add_up_to_the_tokens_removed(tmp_path):
    log = ROOT / "fixtures/logs/audit-with-subagent.jsonl"
    made = cb.load(cb.replay(log, cb.MaskOldResults(keep=1).excluding("Read")).save(tmp_path / "r.json"))
    shares = {share.name: share for share in by_tool(made._results.evidence[0])}
    off, on = made.runs["input_tokens"]
    assert sum(share.baseline for share in shares.values()) == off
    assert sum(share.saved for share in shares.values()) == off - on > 0
    assert (shares["Read"].saved, shares[NO_TOOL].saved) == (0, 0)
    results = cb.profile(log).items.query("source == 'tool results'").groupby("tool")["tokens"].sum()
    assert {tool: shares[tool].baseline for tool in results.index} == pytest.approx(dict(results), rel=0.01)


def test_a_result_keeps_its_tool_when_a_model_uses_one_id_for_every_call():
    session = cb.Session.from_messages([cb.Message("user", "Go.")])
    for tool in ("first", "second", "second", "second"):
        session.record(Call())
        session.append(cb.Message("assistant", "", (ToolCall("same", tool, "{}"),)))
        session.append(cb.Message("tool", f"{tool} result " * 300, tool_call_id="same"))
    _, masked = cb.replay(session, cb.MaskOldResults(keep=1)).sections[0].runs
    whole = TokenCounter().message(session.nodes[2])
    assert whole < masked.tool_tokens["first"] < 1.5 * whole  # sent once in full, and then as a placeholder


def test_runs_that_were_saved_without_tokens_by_tool_show_their_savings_as_unknown():
    made = cb.replay(ROOT / "fixtures/logs/audit-with-subagent.jsonl", cb.MaskOldResults(keep=1))
    for run in made.sections[0].runs:
        run.tool_tokens = None
    assert {row[1:3] for row in SideView(made._results.evidence[0]).tools} == {("–", "–")}


@pytest.mark.slow
def test_over_the_suite_the_reason_is_the_loss_and_the_scenario_that_decided():
    made = cb.compare(cb.scenarios.suite(), [cb.LineReducer(), cb.HeadTailPruner()], repetitions=6)
    first, answer = made.ranking.iloc[0], made._results.answer
    assert first["token_savings"] > 0.05
    assert first["worst_fact_loss"] > 0.5
    assert f"In {first['worst_scenario']}, it loses {percent(first['worst_fact_loss'])}" in answer.reason
    assert not made.objections["kind"].isin(["no-saving", "saving-unsettled"]).any()


def test_a_replay_with_a_live_study_gives_the_bill_and_the_loss_that_decided():
    reducer = cb.LineReducer(limit=1_000)
    live = cb.compare(cb.scenarios.large_read(), reducer, repetitions=10, prices="claude-sonnet-4-6")
    made = cb.combine(cb.replay(ROOT / "fixtures/logs", reducer), live)
    (side,) = made.ranking.to_dict("records")
    reason = made._results.answer.reason
    assert reason.startswith(
        f"It raises the bill by {percent(-side['cost_savings_after_rereads'])} after rereads"
    )
    assert f"In {side['worst_scenario']}, it loses {percent(side['worst_fact_loss'])}" in reason
    assert "not shown" not in reason


def test_the_answer_asks_for_no_further_test_of_a_side_that_it_rules_out():
    made = cb.replay(ROOT / "fixtures/logs", cb.LineReducer(limit=1_000))
    texts = made.objections.set_index("kind")["text"]
    assert texts["bill-rises"] in made._results.answer.reason
    assert texts["untested"] not in made._results.answer.reason
    assert texts["untested"] in " ".join(repr(made).split())
