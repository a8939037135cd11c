"""Squeeze against real parts: a loopback server, logs on disk, the bench and the local model."""

import re
import threading
from pathlib import Path

import pytest

import compressbench as cb
from compressbench.message import Message, ToolCall
from compressbench.session.edits import unpaired
from compressbench.session.tokens import TokenCounter
from tests.support.server import ModelServer, call, chat_messages, error, say, script
from tests.support.squeezing import SUMMARY, Scripted, conversation, is_digest_request, words
from tests.support.studies import turn

LOGS = Path(__file__).parents[3] / "fixtures" / "logs"


@pytest.mark.parametrize("with_picker", [False, True])
def test_370k_tokens_get_under_100k_with_five_summaries_in_flight(with_picker):
    session = conversation(tasks=33, turns=4, size=3_090)
    five_at_once = threading.Barrier(5, timeout=30)
    arrivals = iter(range(1_000))

    def answer(body):
        text = chat_messages(body)[-1]["content"]
        if body.get("tools"):
            return call("squeeze", ranges=[{"start": 1, "end": int(re.findall(r"\[(\d+)\] user", text)[-4])}])
        if is_digest_request(text):
            return "Fix the bug."
        if next(arrivals) < 5:
            five_at_once.wait()
        return f"{words(900)}\n{SUMMARY}"

    with ModelServer(answer, latency=0.02) as server:
        model = server.model("big") if with_picker else None
        squeeze = cb.Squeeze(model=model, summarizer=server.model("cheap"), budget_tokens=100_000)
        status = squeeze.status(session)
        outcome = squeeze.apply(session)
    assert (status.messages, status.tokens) == (331, pytest.approx(370_000, rel=0.03))
    assert squeeze.status(session).tokens == outcome.tokens_after < 100_000
    assert (server.peak, outcome.failures, unpaired(session.messages)) == (5, (), [])
    assert outcome.spans > 5
    assert [body["model"] for body in server.requests].count("big") == with_picker


@pytest.mark.parametrize("protocol", ["chat", "anthropic", "responses"])
@pytest.mark.parametrize(
    "bad",
    [say("The port is 54", finish="length"), say("", reasoning=f"{words(500)}\n{SUMMARY}")],
    ids=range(2),
)
def test_cut_off_text_and_reasoning_never_replace_history(protocol, bad):
    session = conversation()
    before = session.messages
    with ModelServer(script(bad)) as server:
        outcome = cb.Squeeze(summarizer=server.model(protocol=protocol)).apply(session, 1_000)
    assert session.messages == before
    assert len(outcome.failures) == len(outcome.calls) == len(server.requests) > 0
    assert all(call.usage.output_tokens for call in outcome.calls)


def test_a_bad_key_is_raised_and_not_echoed():
    with ModelServer(script(error(401, "bad key sk-secret-123456"))) as server:
        squeeze = cb.Squeeze(summarizer=server.model(api_key="sk-secret-123456"))
        with pytest.raises(cb.errors.ModelAccessError) as raised:
            squeeze.apply(conversation(), 1_000)
    assert "sk-secret" not in f"{raised.value} {squeeze}"


def squeeze_and_reopen(log, folder):
    session = cb.read_session(log)
    faults, history = unpaired(session.messages), session.history
    outcome = cb.Squeeze(summarizer=Scripted()).apply(session, 100)
    reopened = cb.read_session(session.save(folder / "squeezed.json"))
    assert (reopened.messages, reopened.history) == (session.messages, history), log
    assert set(unpaired(session.messages)) <= set(faults), log
    return outcome.spans


def test_a_log_with_another_tools_compactions_is_squeezed_and_reopens(tmp_path):
    assert squeeze_and_reopen(LOGS / "long-migration-compacted.jsonl", tmp_path)


def test_recorded_logs_are_idle_and_can_be_squeezed(samples, tmp_path):
    logs = [*samples.glob("dsh/*/*.zstd"), *samples.glob("agents/*.jsonl")]
    assert sum(squeeze_and_reopen(log, tmp_path) for log in logs) > 10


def test_on_the_bench_it_squeezes_between_prompts_and_its_calls_are_charged_to_its_side():
    scenario = cb.Scenario(
        name="notes",
        task=[*(f"Read {n}.md." for n in range(4)), "What is the code?"],
        files={f"{n}.md": f"{words(600, n)}\nThe code is AB-123{n}." for n in range(4)},
        facts=[cb.Fact("code", "AB-1230")],
        budget=cb.Budget(turns=20),
    )

    def answer(body):
        last = chat_messages(body)[-1]
        if body["model"] == "cheap":
            return "No end." if "Read 0.md" in last["content"] else SUMMARY
        if body["tools"][0]["function"]["name"] == "squeeze":
            return call("squeeze", ranges=[{"start": 1, "end": 5}, {"start": 6, "end": 99}])
        asked = re.fullmatch(r"Read (.*)\.", last["content"])
        return call("read", path=asked[1]) if asked else "Done."

    with ModelServer(answer) as server:
        big = server.model("big")
        squeeze = cb.Squeeze(model=big, summarizer=server.model("cheap"), budget_tokens=2_000)
        report = cb.compare(scenario, squeeze, model=big, transcripts=True, progress=False)
    assert list(report.runs.status) == ["completed"] * 2
    session = report.transcript(scenario="notes", side="on", repetition=0)
    counter, on = TokenCounter(), report.runs.iloc[1]
    own = [event for event in session.log if event.type == "call" and event.purpose != "agent"]
    picking = sum(call.input_estimate for call in own if call.purpose == "picker")
    assert {call.purpose for call in own} == {"picker", "summary", "digest"}
    assert on.input_tokens == picking + sum(
        counter.request(sent, session.tools) for sent in session.requests()
    )
    assert on.other_input_tokens == sum(call.input_estimate for call in own) - picking
    assert any("it has no end-state line" in warning for warning in report.warnings)
    assert "Logs were read." in cb.SessionMap(session).html()


def test_long_session_takes_several_squeezes_and_loses_what_the_summaries_drop():
    squeeze = cb.Squeeze(summarizer=Scripted(), budget_tokens=2_500)
    scenario = cb.scenarios.long_session(size=24_000)
    report = cb.compare(scenario, squeeze, transcripts=True, progress=False)
    off, on = (report.runs.iloc[row] for row in (0, 1))
    assert on.input_tokens < off.input_tokens
    assert on.fact_coverage < off.fact_coverage == 1
    assert report.transcript(scenario=scenario.name, side="on", repetition=0).checkpoints[-1].round >= 3


def test_replay_squeezes_a_log_whenever_it_is_over_the_budget():
    summarizer = Scripted()
    squeeze = cb.Squeeze(summarizer=summarizer, budget_tokens=4_000)
    off, on = cb.replay(LOGS / "upgrade-queue-client.jsonl", squeeze).runs.input_tokens
    assert on < off
    assert sum(is_digest_request(request.messages[-1].text) for request in summarizer.requests) > 1


def test_it_fires_inside_one_long_prompt_or_says_why_not():
    messages = [Message("user", "Go."), *(m for n in range(8) for m in turn(words(600, n), name=f"t{n}"))]
    session = cb.Session.from_messages([*messages, Message("assistant", "Done.")])
    report = cb.replay(session, cb.Squeeze(summarizer=Scripted(), budget_tokens=2_500))
    assert report.runs["reductions"][1] > 0
    assert report.steps.query("side == 'on' and purpose == 'agent'")["input_tokens"].max() <= 2_500

    session = cb.Session.from_messages([*messages[:3], Message("assistant", "Done.")])
    report = cb.replay(session, cb.Squeeze(summarizer=Scripted(), budget_tokens=100))
    assert report.verdicts["verdict"].item() == "not-applied"
    assert "the latest turn stay" in report.verdicts["text"].item()


@pytest.mark.local_model
def test_the_local_model_gets_a_checkpoint_accepted():
    settings = "\n".join(f"worker_{n}_timeout = {20 + n} seconds" for n in range(30))
    session = cb.Session.from_messages(
        [
            Message("system", "You help with servers."),
            Message("user", "Find the database port in db.conf."),
            Message("assistant", tool_calls=(ToolCall("a", "read", '{"path": "db.conf"}'),)),
            Message("tool", f"port = 5432\n{settings}", tool_call_id="a"),
            Message("assistant", "The database port is 5432."),
            Message("user", "Thanks. Now say hello."),
            Message("assistant", "Hello."),
        ]
    )
    outcome = cb.Squeeze(summarizer=cb.LocalModel(), max_summary_tokens=200).apply(session, 250)
    assert outcome.spans == 1, outcome
    assert session.messages[1].text.splitlines()[-1].startswith("Span end-state:")
    assert "5432" in session.messages[1].text
