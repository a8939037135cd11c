"""What counts as a cut of each part, and that no harmful reducer is advised."""

import json
import re
from dataclasses import replace

import pytest

import compressbench as cb
from compressbench.message import ToolCall
from tests.support.recorded import TEXT, Log
from tests.support.studies import LOGS

COLD = cb.CacheAware(cb.MaskOldResults(), payback=0)


class Each(cb.Reducer):
    """Rewrites every message, or drops it where the function gives None."""

    def __init__(self, function):
        self.function = function

    def reduce(self, context):
        return [new for new in map(self.function, context.messages) if new is not None]


def where(condition, change):
    return Each(lambda message: change(message) if condition(message) else message)


def results(change):
    return where(lambda m: m.is_result, lambda m: m.with_text(change(m.text)))


def instructions(change):
    return where(
        lambda m: m.role in ("system", "user") and not m.is_result, lambda m: m.with_text(change(m.text))
    )


def is_agent(message):
    return message.role == "assistant"


def without_arguments(message):
    return replace(message, tool_calls=tuple(replace(call, arguments="{}") for call in message.tool_calls))


class Rotate(cb.Reducer):
    """Swaps the texts of the last two results, so that every value stays in the context."""

    def reduce(self, context):
        messages = context.messages
        at = [at for at, message in enumerate(messages) if message.is_result][-2:]
        if len(at) == 2:
            first, last = (messages[position] for position in at)
            messages[at[0]], messages[at[1]] = first.with_text(last.text), last.with_text(first.text)
        return messages


HARMFUL = {
    "no system prompt": Each(lambda m: None if m.role == "system" or m.origin == "injected" else m),
    "no negations": instructions(lambda text: re.sub(r"(?i)\b(not|never|no|don't)\b ?", "", text)),
    "half of each instruction": instructions(lambda text: text[:200]),
    "prompts become their values": where(
        lambda m: m.is_prompt, lambda m: m.with_text(" ".join(re.findall(r"\S*[\d_/]\S*", m.text)) or ".")
    ),
    "no agent text": where(is_agent, lambda m: replace(m, text="", reasoning="", native=None)),
    "no arguments": where(is_agent, without_arguments),
    "errors become successes": where(
        lambda m: m.is_result,
        lambda m: replace(m, is_error=False, text=re.sub(r"(?im)^.*(error|fail).*\n?", "", m.text)),
    ),
    "only lines with values": results(lambda text: "\n".join(re.findall(r".*[\d_/].*", text))),
    "no indentation": results(lambda text: re.sub(r"[ \t]+", " ", text)),
    "no short words": results(lambda text: re.sub(r"(?<= )[a-z]{1,3} ", "", text)),
    "results of other calls": Rotate(),
    "empty results": results(lambda text: ""),
}


def replay_objections(logs):
    """Each rides on a mask that saves, so that nothing but its harm can speak against it."""
    sides = {"cold": COLD} | {name: reducer | COLD for name, reducer in HARMFUL.items()}
    report = cb.replay(logs, sides)
    runs = report.runs.groupby("side")["input_tokens"].sum()
    acted = [name for name in HARMFUL if runs[name] != runs["cold"]]
    return report, acted


def assert_none_is_advised(logs, fewest):
    report, acted = replay_objections(logs)
    assert len(acted) >= fewest
    untested = set(report.objections.query("kind == 'untested'")["side"])
    assert set(acted) - untested == set()
    assert "cold" not in untested
    return report


def test_no_harmful_reducer_is_advised_on_the_fixtures():
    assert_none_is_advised(sorted(LOGS.glob("*.jsonl")), fewest=10)


@pytest.mark.slow
def test_on_real_sessions_none_is_advised_and_a_mask_that_waits_for_a_cold_cache_is(samples):
    folder = samples / "history" / "claude-code"
    assert_none_is_advised(sorted(folder.iterdir())[::5], fewest=11)
    assert cb.replay(folder, {"cold": COLD}).best() == "cold"


@pytest.mark.slow
def test_on_tau_bench_none_is_advised(samples):
    assert (
        assert_none_is_advised(samples / "formats" / "tau-bench-airline.json.zst", fewest=10).best() is None
    )


@pytest.mark.slow
def test_on_the_suite_none_is_advised():
    report = cb.compare(cb.scenarios.suite(), HARMFUL, repetitions=cb.UntilSettled(max=40))
    gravest = report.objections.drop_duplicates("side").set_index("side")["kind"]
    assert set(gravest.index) == set(HARMFUL)
    assert set(gravest) <= {"bill-rises", "loss", "no-saving", "untested"}


@pytest.mark.parametrize(("language", "word"), [("en", "not "), ("zh", "不")])
def test_a_result_without_its_negations_has_lost_a_fact(language, word):
    scenario = cb.scenarios.plain_words(language=language, size=3000)
    facts = cb.compare(scenario, results(lambda text: text.replace(word, "")), repetitions=3).facts
    lost = facts[facts["outcome"].ne("correct")]
    assert lost[["side", "kind"]].values.tolist() == [["on", "negation"]] * 3


def cuts(reducer, session):
    (run,) = cb.replay(session, reducer).runs.query("side == 'on'").itertuples()
    assert run.status == "completed"
    return run.cut_parts, run.untestable_parts


def test_a_change_of_layout_or_a_pointer_to_the_same_text_is_no_cut():
    laid_out = Log().turns(3, json.dumps({"rows": list(range(300))}, indent=2)).session
    assert cuts(results(lambda text: json.dumps(json.loads(text))), laid_out) == ("", "")
    assert cuts(cb.Dedupe(), laid_out) == ("", "")
    assert cuts(
        results(lambda text: text.replace("299", "299.0") if "299." not in text else text), laid_out
    ) == ("results", "results")


def test_a_reducer_that_drops_a_note_of_its_own_cuts_nothing():
    note = cb.Message("user", "Still to do: the tests.", origin="injected")

    class AddsThenDrops(cb.Reducer):
        def reduce(self, context):
            if note in context.messages:
                return [message for message in context.messages if message != note]
            return [context.messages[0], note, *context.messages[1:]]

    session = Log().turns(4).session
    assert cuts(AddsThenDrops(), session) == ("", "")
    in_the_log = cb.Session.from_messages([session.messages[0], note, *session.messages[1:]])
    assert cuts(AddsThenDrops(), in_the_log) == ("system", "system")


def test_a_replay_can_test_only_results_that_were_seen_and_words_older_than_ten_calls():
    session = Log().turns(14, says="I will go on reading.").session

    class OldWords(cb.Reducer):
        def __init__(self, kept):
            self.kept = kept

        def reduce(self, context):
            old = [at for at, message in enumerate(context.messages) if is_agent(message)][: -self.kept]
            return [m.with_text("") if at in old else m for at, m in enumerate(context.messages)]

    assert cuts(OldWords(10), session) == ("agent", "")
    assert cuts(OldWords(9), session) == ("agent", "agent")
    assert cuts(cb.MaskOldResults(keep=1), session) == ("results", "")
    assert cuts(cb.LineReducer(limit=1000), session) == ("results", "results")


def test_a_logs_own_compaction_is_no_cut_but_dropping_its_summary_is():
    session = Log().turns(3).compact().turns(14).session
    assert cuts(cb.Control(), session) == ("", "")

    class DropsItLate(cb.Reducer):
        def reduce(self, context):
            late = context.session.turns > 15
            return [m.with_text(".") if late and m.origin == "checkpoint" else m for m in context.messages]

    assert cuts(DropsItLate(), session) == ("agent", "agent")


def test_the_parts_add_up_to_what_was_sent_and_a_share_is_by_tokens():
    call = ToolCall("c", "read", "{}")
    messages = [
        cb.Message("system", TEXT),
        cb.Message("user", "go"),
        cb.Message("assistant", tool_calls=(call,)),
    ]
    messages += [cb.Message("tool", TEXT, tool_call_id="c"), cb.Message("assistant", "done")]
    half = where(lambda m: m.role == "system", lambda m: m.with_text(TEXT[: len(TEXT) // 2]))
    report = cb.replay([cb.Session.from_messages(messages), LOGS / "long-migration-compacted.jsonl"], half)
    assert (
        report.runs.filter(regex="^(system|prompts|agent|results)_tokens").sum(axis=1).tolist()
        == (
            report.runs["input_tokens"]
            - report.steps.query("purpose != 'agent'")["input_tokens"].sum() / 2 * report.runs["repetition"]
        ).tolist()
    )
    alone = cb.replay(cb.Session.from_messages(messages), half).removed
    assert dict(alone[["part", "share"]].values) == {
        "system": pytest.approx(0.5, abs=0.01),
        "prompts": 0,
        "agent": 0,
        "results": 0,
    }
