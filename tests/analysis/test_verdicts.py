import random

import pytest

import compressbench as cb
from compressbench.engine.records import Run, Section, SideRecord, Step
from compressbench.message import ToolCall
from compressbench.models.base import Reply
from compressbench.scenarios.checks import FactRecord
from tests.support.studies import assert_same_frames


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
        ([LOSING], "single-run", "50% fewer tokens; 1 of 1 pair lost a fact."),
        ([({}, {"tokens": 1100})] * 3, "no-saving", "10% more tokens"),
        ([SAVING] * 30, "saves", "under the tolerance of 10%"),
        ([LOSING] * 6, "saves-with-loss", "a sign test"),
        ([LOSING] * 5, "inconclusive", "about 6 pairs would settle it"),
        ([SAVING] * 10, "inconclusive", "about 28 pairs would settle it"),
        ([SAVING, ({}, {"tokens": 1500})] * 2, "inconclusive", "includes 0; even 10,000 pairs would not"),
        ([({"found": 2}, {"tokens": 500})] * 10, "saves", "0 of 10 pairs lost a fact and 10 gained one"),
    ],
)
def test_the_first_row_that_fits_decides(pairs, verdict, text):
    (row,) = report_of(*pairs).verdicts.itertuples()
    assert row.verdict == verdict
    assert text in row.text


def test_the_forecast_of_pairs_comes_true():
    assert [report_of(*[SAVING] * n).verdicts["verdict"][0] for n in (27, 28)] == ["inconclusive", "saves"]


def test_a_side_that_stops_more_often_never_saves():
    report = report_of(*[SAVING] * 40, ({}, {"status": "budget-stopped"}))
    assert report.verdicts["verdict"][0] == "inconclusive"
    assert report.verdicts["text"][0].startswith("The sides failed unevenly: on left 1 of 41 runs unfinished")
    assert "on: 1 of 41 pairs left out, for a run that did not finish." in report.warnings
    assert report_of(*[SAVING] * 40, ({}, {"status": "cancelled"})).verdicts["verdict"][0] == "saves"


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
    verdicts = [report.evidence[0].verdict for report in reports]
    claims = sum(verdict.startswith("saves") for verdict in verdicts)
    print(f"A/A with {pairs} pairs: {claims} of {len(verdicts)} claim a saving")
    assert "not-applied" not in verdicts
    assert claims <= 0.05 * len(verdicts)


def test_editing_what_a_report_gives_changes_nothing_in_it():
    report, untouched = report_of(*[LOSING] * 30), report_of(*[LOSING] * 30)
    for name in ("runs", "steps", "facts", "pairs", "verdicts"):
        frame = getattr(report, name)
        frame.loc[frame["side"].eq("on"), frame.select_dtypes("number").columns] = 0
        del frame["scenario"]
    report.warnings.clear()
    (side,) = report.evidence
    side.contrast.on["input_tokens"] = 0
    assert_same_frames(report, untouched)
    assert report.summary().equals(untouched.summary())
    assert report.warnings == untouched.warnings != []
