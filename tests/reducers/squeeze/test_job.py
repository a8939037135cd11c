"""What a squeeze does to a session, above all when things go wrong."""

import asyncio
from dataclasses import replace

import pytest

import compressbench as cb
from compressbench.errors import ContextOverflowError, ModelAccessError, SessionError
from compressbench.message import Message, Usage
from compressbench.reducers.apply import apply
from compressbench.reducers.context import Conversation
from compressbench.reducers.squeeze.prompts import is_digest
from compressbench.session.edits import unpaired
from compressbench.session.events import CompactionEnd, CompactionStart
from compressbench.session.tokens import TokenCounter
from tests.support.squeezing import SUMMARY, Scripted, conversation, picker, reply, task, turn, words

THREE_TASKS = (2, 7), (8, 13), (14, 19)


def kinds(session):
    return [message.origin or message.role for message in session.messages]


def raising(error):
    def answer(text):
        raise error

    return answer


def test_a_squeeze_reaches_its_target_and_accounts_for_it():
    session, summarizer = conversation(), Scripted()
    before = session.messages
    outcome = cb.Squeeze(summarizer=summarizer, budget_tokens=9, reasoning_effort="low").apply(
        session, "2.5k"
    )
    counter, shadowed = TokenCounter(), [m for m in before if m not in session.messages]
    assert outcome.target_met
    assert outcome.tokens_before == counter.messages(before)
    assert outcome.tokens_after == counter.messages(session.messages) <= 2_500
    assert (outcome.spans, outcome.shadowed_tokens) == (1, counter.messages(shadowed))
    assert [call.purpose for call in outcome.calls] == ["summary", "digest"]
    assert outcome.input_tokens == sum(counter.messages(r.messages) for r in summarizer.requests)
    assert {(r.max_tokens, r.reasoning_effort) for r in summarizer.requests} == {(2_048, "low")}
    assert session.messages[1].text.endswith(SUMMARY)
    assert session.history == before
    assert "2,500, met" in repr(outcome)
    assert "no known price" in repr(outcome)


def test_its_cost_is_the_usage_at_list_prices():
    answer = replace(reply(SUMMARY), usage=Usage(input_tokens=1_000_000, output_tokens=100_000))
    summarizer = Scripted(answer, answer, label="openai:gpt-4o-mini")  # $0.15 in, $0.60 out
    assert cb.Squeeze(summarizer=summarizer).apply(conversation(), 2_500).cost == pytest.approx(2 * 0.21)


def test_under_the_target_nothing_happens():
    session, summarizer = conversation(), Scripted()
    log = session.log.copy()
    outcome = cb.Squeeze(summarizer=summarizer).apply(session, TokenCounter().messages(session.messages))
    assert (session.log, summarizer.requests, outcome.target_met) == (log, [], True)
    assert repr(outcome).startswith("Nothing to squeeze")


def test_a_long_run_from_one_prompt_keeps_the_prompt_and_the_turn_in_progress():
    session = cb.Session.from_messages([Message("system", "Be exact."), *task("only", turns=8)[:-1]])
    session.append(turn("waiting", 10)[0])
    before = session.messages
    outcome = cb.Squeeze(summarizer=Scripted()).apply(session, 50)
    assert kinds(session) == ["system", "user", "checkpoint", "injected", "assistant"]
    assert [session.messages[at] for at in (0, 1, -1)] == [before[at] for at in (0, 1, -1)]
    assert "not met" in repr(outcome)


@pytest.mark.parametrize(
    ("answer", "reason"),
    [
        (reply("The port is 54", "length"), "cut off"),
        (reply(SUMMARY, "length"), "cut off"),
        (reply(SUMMARY, "refused"), "withheld"),
        (reply("", reasoning=SUMMARY), "empty"),
        (f"<think>{SUMMARY}</think>", "empty"),
        ("The port is 5432.", "no end-state"),
        (f"{words(4_000)}\n{SUMMARY}", "not smaller"),
        (replace(reply(SUMMARY), usage=Usage(input_tokens=512)), "read only part"),
    ],
    ids=range(8),
)
def test_a_bad_summary_keeps_the_history_and_is_recorded_and_charged(answer, reason):
    session = conversation()
    before = session.messages
    outcome = cb.Squeeze(model=picker((2, 19)), summarizer=Scripted(answer)).apply(session, 2_500)
    assert (session.messages, outcome.spans, outcome.target_met) == (before, 0, False)
    assert reason in outcome.failures[0]
    assert [call.purpose for call in outcome.calls] == ["picker", "summary"]
    assert outcome.calls[1].input_estimate > 2_000
    start, end = session.log[-2:]
    assert (type(start), end.id) == (CompactionStart, start.id)
    assert reason in end.error


def test_the_rule_moves_past_a_span_that_fails():
    session = conversation()
    summarizer = Scripted(lambda text: "No." if "Do task 0" in text else SUMMARY)
    outcome = cb.Squeeze(summarizer=summarizer).apply(session, TokenCounter().messages(session.messages) - 10)
    assert (outcome.target_met, len(outcome.failures)) == (True, 1)
    assert session.messages[1].text == "Do task 0."


def test_a_useless_summarizer_is_not_paid_for_the_whole_history():
    session, summarizer = conversation(20), Scripted("No.")
    cb.Squeeze(summarizer=summarizer).apply(session, TokenCounter().messages(session.messages) - 10)
    assert len(summarizer.requests) == 2


@pytest.mark.parametrize(
    "model",
    [
        Scripted("I would squeeze the start."),
        Scripted(raising(ContextOverflowError("too long"))),
        Scripted(replace(picker((2, 7)).answer, finish="length")),
        picker(),
        picker((13, 2), (90, 99), (1, 1)),
        *(
            picker(arguments=text)
            for text in ['{"ranges": [{"sta', "[]", "7", '{"ranges": null}', "[" * 9999]
        ),
        picker(
            arguments='{"ranges": [{"start": true, "end": 7}, {"start": NaN, "end": 1.5}, "27", [1], {}]}'
        ),
    ],
)
def test_after_junk_from_the_picker_the_rule_picks(model):
    outcome = cb.Squeeze(model=model, summarizer=Scripted()).apply(conversation(), 2_500)
    assert outcome.target_met
    assert "so the rule picked the oldest" in outcome.adjustments[-1]


def test_the_picker_can_pick_by_what_it_is_sent():
    session, model = conversation(), picker((8, 13))
    cb.Squeeze(model=model, summarizer=(summarizer := Scripted())).apply(session, 3_500)
    [request] = model.requests
    outline = request.messages[-1].text
    assert "[8] user, " in next(line for line in outline.splitlines() if "Do task 1." in line)
    assert "keep: Do task 4." in outline
    assert "Do task 1." in summarizer.requests[0].messages[-1].text
    assert kinds(session).index("checkpoint") == 7


def test_checkpoints_commit_in_order_as_closed_brackets_whichever_comes_back_first():
    async def answer(text):
        number = next(n for n in range(3) if f"Do task {n}" in text)
        for _ in range(10 * (3 - number)):
            await asyncio.sleep(0)
        return f"Task {number}. {SUMMARY}"

    session = conversation()
    start = len(session.log)
    cb.Squeeze(model=picker(*reversed(THREE_TASKS)), summarizer=Scripted(answer)).apply(session, 2_500)
    events = [event for event in session.log[start:] if event.type != "call"]
    bracket = ["compaction-start", "compaction-summary", "replace", "compaction-end"]
    assert [event.type for event in events] == [*bracket * 3, "replace"]
    assert [event.text[:6] for event in events[1:12:4]] == ["Task 0", "Task 1", "Task 2"]
    assert {checkpoint.round for checkpoint in session.checkpoints} == {1}


def test_the_digest_sees_end_states_and_the_tail_and_gives_way_to_the_next():
    session, summarizer = conversation(), Scripted(digest="First list.")
    squeeze = cb.Squeeze(summarizer=summarizer)
    squeeze.apply(session, 2_500)
    asked = summarizer.requests[-1].messages[-1].text
    assert "fix the bug PENDING" in asked
    assert "Task 4 is done." in asked
    for message in [*task("new"), Message("user", "And now?")]:
        session.append(message)
    summarizer.digest = "Second list."
    squeeze.apply(session, 1_500)
    [note] = filter(is_digest, session.messages)
    assert note.text.endswith("Second list.")
    assert "outranks the summaries" in note.text
    assert session.messages[-2:] == [note, Message("user", "And now?")]
    assert not any("First list." in request.messages[-1].text for request in summarizer.requests)
    assert {checkpoint.round for checkpoint in session.checkpoints} == {1, 2}


@pytest.mark.parametrize("bad", ["", reply("Fix the", "length"), words(3_000)], ids=range(3))
def test_a_bad_digest_is_left_out_and_the_stale_one_still_goes(bad):
    session = conversation()
    cb.Squeeze(summarizer=Scripted()).apply(session, 3_500)
    assert "injected" in kinds(session)
    outcome = cb.Squeeze(summarizer=Scripted(digest=bad)).apply(session, 2_000)
    assert outcome.target_met
    assert outcome.failures[0].startswith("the digest was not accepted")
    assert "injected" not in kinds(session)


class Stop(BaseException):
    pass


@pytest.mark.parametrize("error", [ModelAccessError("no balance"), Stop(), KeyboardInterrupt(), KeyError()])
def test_a_stop_keeps_what_was_paid_for_and_starts_nothing_more(error):
    async def answer(text):
        if "Do task 1" in text:
            raise error
        await asyncio.sleep(0.01)
        return SUMMARY

    session, summarizer = conversation(), Scripted(answer)
    with pytest.raises(type(error)):
        cb.Squeeze(model=picker(*THREE_TASKS), summarizer=summarizer, concurrency=2).apply(session, 1_000)
    assert len(summarizer.requests) == 2
    assert kinds(session)[:3] == ["system", "checkpoint", "user"]
    assert (session.open_compactions, session.held_by) == (set(), None)


def test_a_cancelled_squeeze_keeps_what_came_back_and_leaves_no_task():
    session = conversation()

    async def main():
        asked = asyncio.Event()

        async def answer(text):
            if "Do task 2" in text:
                asked.set()
            return SUMMARY if "Do task 1" in text else await asyncio.Future()

        squeeze = cb.Squeeze(model=picker(*THREE_TASKS), summarizer=Scripted(answer))
        running = asyncio.create_task(squeeze.aapply(session, 1_000))
        await asked.wait()
        with pytest.raises(SessionError, match="a squeeze is running"):
            await squeeze.aapply(session, 1_000)
        running.cancel()
        with pytest.raises(asyncio.CancelledError):
            await running
        assert len(asyncio.all_tasks()) == 1

    asyncio.run(main())
    assert kinds(session).index("checkpoint") == 7
    assert (session.open_compactions, session.held_by, unpaired(session.messages)) == (set(), None, [])


def test_it_refuses_a_busy_session_and_works_inside_a_running_loop():
    session, squeeze = conversation(), cb.Squeeze(summarizer=Scripted(), budget_tokens=2_500)
    with session.hold("the agent"), pytest.raises(SessionError, match="the agent is running"):
        squeeze.apply(session)
    session.record(CompactionStart("other"))
    with pytest.raises(SessionError, match="another compaction is open"):
        squeeze.apply(session)
    session.record(CompactionEnd("other"))

    async def cell():
        return squeeze.apply(session)

    assert asyncio.run(cell()).target_met


def test_as_a_reducer_it_pays_for_a_failure_once_and_keeps_the_conversation_out_of_its_warnings():
    session = conversation()
    summarizer = Scripted(raising(ContextOverflowError("too long: Do task 0")))
    squeeze, context = cb.Squeeze(summarizer=summarizer, budget_tokens=2_500), Conversation(session=session)
    with session.hold("the agent"):
        asyncio.run(apply(squeeze, context))
        paid = len(summarizer.requests)
        asyncio.run(apply(squeeze, context))
        assert len(summarizer.requests) == paid > 0
        session.append(Message("user", "Next."))
        asyncio.run(apply(squeeze, context))
        assert len(summarizer.requests) > paid
    assert list(context.notes) == [
        "a summary was not accepted: the call failed with ContextOverflowError",
        "a squeeze ended over its budget",
    ]
