import random
import re

import pandas as pd
import pytest

import compressbench as cb
from compressbench.engine.records import Run, Section, SideRecord, Step
from compressbench.message import ToolCall
from compressbench.models.base import Reply
from compressbench.scenarios.checks import FactRecord
from tests.support.studies import assert_same_frames, runs_frame, small


def report_of(*pairs, order="alternate"):
    """Each pair is two dicts, for off and on, of what differs from a plain, perfect run."""

    def run(side, repetition, tokens=1000, found=3, status="completed", answer="same", **step):
        step = {"reduced": side == "on", "tool_calls": 2, "output_tokens": 100} | step
        outcomes = ["correct"] * found + ["missing"] * (3 - found)
        return Run(
            side=side,
            repetition=repetition,
            seed=repetition,
            position=(repetition + (side == "on")) % 2,
            case=str(repetition),
            status=status,
            answers=[answer],
            steps=[Step(turn=1, purpose="agent", model="m", main=True, input_tokens=tokens, **step)],
            facts=[FactRecord(fact="f", kind="value", value="v", outcome=o, fate="kept") for o in outcomes],
        )

    section = Section(
        scenario="s",
        fingerprint="",
        player="model",
        model="m",
        estimator="",
        varies=True,
        order=order,
        sides=[SideRecord(name="off", fingerprint="0"), SideRecord(name="on", fingerprint="1", reducer="r")],
        created="",
        runs=[
            run(side, n, **how)
            for n, pair in enumerate(pairs)
            for side, how in zip(("off", "on"), pair, strict=True)
        ],
    )
    return cb.Report([section])


SAVING = ({}, {"tokens": 500})
LOSING = ({}, {"tokens": 500, "found": 2})


@pytest.mark.parametrize(
    ("pairs", "verdict", "text"),
    [
        ([({}, {"reduced": False})], "not-applied", "changed nothing"),
        (
            [LOSING],
            "single-run",
            "50% fewer tokens; 36% lower bill at the usual price ratios; 1 of 1 pair lost a fact.",
        ),
        ([({}, {"tokens": 1100})] * 3, "costs-more", "10% more tokens"),
        ([({}, {"tokens": 999})] * 30, "no-saving", "cannot lower the bill by over 1%"),
        ([SAVING] * 30, "saves", "within the tolerance of 10%"),
        ([LOSING] * 6, "saves-with-loss", "Fact loss is 33% (0% to 72%)"),
        ([LOSING] * 5, "inconclusive", "about 6 pairs would settle it"),
        ([SAVING] * 10, "inconclusive", "about 28 pairs would settle it"),
        (
            [SAVING, ({}, {"tokens": 1500})] * 2,
            "inconclusive",
            "reaches 1% or less; about 6,600 pairs would settle it",
        ),
        ([({"found": 2}, {"tokens": 500})] * 10, "saves", "0 of 10 pairs lost a fact and 10 gained one"),
    ],
)
def test_the_first_row_that_fits_decides(pairs, verdict, text):
    (row,) = report_of(*pairs).verdicts.itertuples()
    assert row.verdict == verdict
    assert text in row.text


def test_the_forecast_of_pairs_comes_true():
    assert [report_of(*[SAVING] * n).verdicts["verdict"][0] for n in (27, 28)] == ["inconclusive", "saves"]


def verdict_of(report):
    return report.verdicts["verdict"].item()


STOPPED = ({}, {"status": "budget-stopped"})


def test_a_pair_in_which_only_the_side_failed_counts_as_a_total_loss():
    report = report_of(*[SAVING] * 40, STOPPED)
    assert verdict_of(report) == "inconclusive"
    assert report.verdicts["text"][0].startswith("The sides failed unevenly: on left 1 of 41 runs unfinished")
    assert "the 1 pair in which only it failed lost everything" in report.verdicts["text"][0]
    assert "on: 1 of 41 pairs left out, for a run that did not finish." in report.warnings
    assert verdict_of(report_of(*[SAVING] * 80, STOPPED)) == "saves"
    assert verdict_of(report_of(*[SAVING] * 40, ({}, {"status": "cancelled"}))) == "saves"


def test_as_many_failures_of_the_baseline_do_not_excuse_those_of_the_side():
    assert verdict_of(report_of(*[SAVING] * 40, *[STOPPED[::-1]] * 10)) == "saves"
    report = report_of(*[SAVING] * 40, *[STOPPED, STOPPED[::-1]] * 10)
    assert (verdict_of(report), report.best()) == ("inconclusive", None)
    with pytest.raises(AssertionError, match="failed in 10 pairs in which the baseline did not"):
        report.require(max_loss=0.1)


def test_the_tokens_of_runs_that_only_the_side_failed_count_against_its_saving():
    runaway = ({}, {"status": "budget-stopped", "tokens": 200_000})
    assert verdict_of(report_of(*[SAVING] * 200, runaway)) == "inconclusive"


def frame_of(pairs, tokens=500, coverage=1.0, cost=0.5, **columns):
    runs = runs_frame([1000] * pairs, [tokens] * pairs, coverage)
    return runs.assign(cost=runs["side"].map({"off": 1.0, "on": cost}), **columns)


@pytest.mark.parametrize(
    ("tokens", "cost", "verdict"),
    [
        (500, 1.02, "costs-more"),
        (1100, 1.1, "costs-more"),
        (500, 1.005, "no-saving"),
        (995, 0.995, "no-saving"),
        (1000, 0.9, "saves"),
    ],
)
def test_the_bill_decides_and_only_beyond_one_percent(tokens, cost, verdict):
    assert verdict_of(cb.Report(frame_of(30, tokens, cost=cost))) == verdict


def test_a_small_sure_loss_is_never_called_a_loss_on_its_way_to_saves():
    reports = (cb.Report(frame_of(pairs, coverage=0.97), tolerance=0.05) for pairs in (6, 20, 60, 200))
    assert list(map(verdict_of, reports)) == ["inconclusive"] * 3 + ["saves"]


def replay_of(*sessions, tokens=500, cost=0.5):
    """Each session is its used values, and how many of them were lost."""
    runs = frame_of(len(sessions), tokens, [1 - lost / used for used, lost in sessions], cost)
    return cb.Report(runs.assign(sampling="replay", facts=[used for used, _ in sessions] * 2))


def test_a_replays_loss_is_pooled_over_its_facts():
    report = replay_of((200, 112), *[(2, 0)] * 3)
    loss = report.summary().set_index("metric").loc["fact_loss"]
    assert loss["estimate"] == report.ranking["fact_loss"].item() == pytest.approx(112 / 206)
    assert 0 <= loss["low"] < loss["high"] <= 1
    assert "112 of 206 used values lost (54%) in 4 sessions" in report.verdicts["text"].item()


@pytest.mark.parametrize(
    ("lost", "tokens", "cost", "verdict"),
    [
        (0, 500, 0.5, "saves"),
        (1, 500, 0.5, "saves"),
        (2, 500, 0.5, "saves-with-loss"),
        (0, 500, 1.63, "costs-more"),
        (5, 995, 1, "no-saving"),
    ],
)
def test_one_replayed_session_is_enough_for_a_verdict(lost, tokens, cost, verdict):
    assert verdict_of(replay_of((10, lost), tokens=tokens, cost=cost)) == verdict


def test_no_usual_reducer_is_inconclusive_on_a_dozen_short_logs(samples):
    reducers = [cb.HeadTailPruner(), cb.HeadTailPruner(threshold=2000), cb.MaskOldResults(keep=1)]
    report = cb.replay(samples / "agents", [*reducers, cb.MaskOldResults(), cb.MaskOldResults(every=10)])
    assert "inconclusive" not in set(report.verdicts["verdict"])
    pd.testing.assert_frame_equal(cb.summarize(report.runs), report.summary())


def test_not_applied_says_why():
    def shy(messages):
        return messages

    class Explains(cb.Reducer):
        def reduce(self, context):
            context.warn("the tide was out")
            return context.messages

    texts = cb.compare(small(), [cb.Reducer.from_messages(shy), Explains()]).verdicts["text"]
    assert re.search(r"the largest request had [\d,]+ tokens, and a run had at most \d tool result", texts[0])
    assert "nothing was measured: the tide was out." in texts[1]


def test_the_ideal_reader_cannot_gain_a_fact():
    summary = cb.compare(small(), cb.Control(), repetitions=3).summary().set_index("metric")
    assert summary["low"]["fact_loss"] == 0 < summary["high"]["fact_loss"]


@pytest.mark.parametrize(
    ("off", "on", "warning"),
    [
        ({}, {"found": 2}, "lower fact coverage, 67% against 100%"),
        ({}, {"tool_failures": 1}, "lower tool success, 50% against 100%"),
        ({}, {"tool_calls": 5}, "more tool calls, 5 a run against 2"),
        ({}, {"output_tokens": 150}, "more output, 150 tokens a run against 100"),
        ({}, {"answer": "same\nand more"}, "some lines are in only one side's answer"),
        (
            {"provider_input_tokens": 1000},
            {"provider_input_tokens": 800},
            "usage disagrees with the estimate",
        ),
    ],
)
def test_a_cost_that_tokens_hide_reaches_the_warnings(off, on, warning):
    plain = report_of(*[SAVING] * 4).warnings
    (added,) = set(report_of(*[(off, {"tokens": 500} | on)] * 4).warnings) - set(plain)
    assert warning in added


def test_an_effect_of_order_is_noticed():
    assert any("order matters: fact loss" in text for text in report_of(*[LOSING, SAVING] * 5).warnings)
    assert not any(
        "order matters" in text for text in report_of(*[LOSING, LOSING, SAVING, SAVING] * 5).warnings
    )
    assert any("always ran first" in text for text in report_of(SAVING, SAVING, order="fixed").warnings)


class Noisy(cb.Model):
    """It dawdles over a random number of turns, and forgets facts at random."""

    label = "custom:noisy"

    def __init__(self, seed):
        self.dice = random.Random(seed)

    async def complete(self, request):
        if len(request.messages) < 11 and self.dice.random() < 0.5:
            return Reply(
                message=cb.Message("assistant", tool_calls=(ToolCall("1", "read", '{"path": "a"}'),))
            )
        return Reply(
            message=cb.Message(
                "assistant", " ".join(f"X-{n}" for n in (1, 2, 3) if self.dice.random() < 0.85)
            )
        )


@pytest.mark.slow
@pytest.mark.parametrize("pairs", [5, 10, 30, 100])
def test_an_a_a_study_rarely_claims_a_saving(pairs):
    facts = [cb.Fact(f"code {n}", f"X-{n}") for n in (1, 2, 3)]
    noisy = cb.Scenario(name="s", task="?", files={"a": "X-1 X-2 X-3" + " filler" * 300}, facts=facts)
    reports = (cb.compare(noisy, cb.Control(), model=Noisy(seed), repetitions=pairs) for seed in range(200))
    verdicts = [report._results.evidence[0].verdict for report in reports]
    claims = sum(verdict.startswith("saves") for verdict in verdicts)
    print(f"A/A with {pairs} pairs: {claims} of {len(verdicts)} claim a saving")
    assert "not-applied" not in verdicts
    assert claims <= 0.05 * len(verdicts)


def test_editing_what_a_report_gives_changes_nothing_in_it():
    report, untouched = report_of(*[LOSING] * 30), report_of(*[LOSING] * 30)
    for name in ("runs", "steps", "facts", "pairs", "verdicts", "ranking"):
        frame = getattr(report, name)
        frame.loc[frame["side"].eq("on"), frame.select_dtypes("number").columns] = 0
        del frame["side"]
    report.warnings.clear()
    assert_same_frames(report, untouched)
    assert report.summary().equals(untouched.summary())
    assert report.warnings == untouched.warnings != []
