"""Reducers remember their work from call to call. That must change no result, and must save the work."""

import asyncio
import copy
import random

import pytest

import compressbench as cb
from compressbench.message import ToolCall
from compressbench.reducers import apply, base, wrappers
from compressbench.reducers.context import Conversation
from compressbench.session.edits import Mapped, shared


def play(reducer, calls):
    """The conversation, as it stands before each call."""
    conversation = Conversation()
    conversation.session.append(cb.Message("user", "go"))
    with asyncio.Runner() as runner:
        for n in range(calls):
            call = ToolCall(f"c{n}", "Bash" if n % 2 else "Read", "{}")
            conversation.session.append(cb.Message("assistant", tool_calls=(call,)))
            conversation.session.append(cb.Message("tool", f"result {n} " * 20, tool_call_id=call.id))
            runner.run(apply.prepare_call(reducer, conversation))
            yield conversation


def test_a_mapping_follows_any_edit_though_the_messages_are_equal():
    dice, messages, ids = random.Random(0), [cb.Message("user", "ok") for _ in range(300)], Mapped(id)
    for _ in range(200):
        at, old = dice.randrange(len(messages)), messages.copy()
        new = [cb.Message("user", str(dice.random())) for _ in range(dice.randrange(3))]
        messages[at : at + dice.randrange(1, 3)] = new
        messages.append(cb.Message("user", "ok"))
        assert shared(old, messages) == at
        assert ids(messages) == list(map(id, messages))


@pytest.mark.parametrize(
    ("reducer", "module", "work"),
    [
        (cb.Recoverable(cb.MaskOldResults(keep=2)), wrappers, "is_rewording"),
        (cb.MaskOldResults(keep=2).only("Bash"), base, "is_rewording"),
        (cb.Reducer.from_messages(lambda messages: messages), base, "to_openai"),
    ],
)
def test_the_work_for_a_call_does_not_grow_with_the_context(monkeypatch, reducer, module, work):
    real, done = getattr(module, work), []
    monkeypatch.setattr(module, work, lambda *arguments: done.append(1) or real(*arguments))
    assert len(list(play(reducer, 200))) / 2 < len(done) <= 5 * 200


def test_what_a_function_changes_and_does_not_return_is_not_given_to_it_again():
    def spoil(messages):
        assert all(message["content"] != "spoilt" for message in messages)
        assert messages[1]["tool_calls"][0]["function"]["name"] == "Read"
        result = [*messages[:1], *map(copy.deepcopy, messages[1:])]
        messages[-1]["content"] = messages[1]["tool_calls"][0]["function"]["name"] = "spoilt"
        return result

    *_, conversation = play(cb.Reducer.from_messages(spoil), 4)
    assert not conversation.session.checkpoints
