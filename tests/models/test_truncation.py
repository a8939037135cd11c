"""Truncation, told apart from the reasoning that servers leave out by design."""

import pytest

from compressbench.message import Message, ToolCall, Usage
from compressbench.models.base import Request
from compressbench.models.truncation import TruncationCheck
from compressbench.session.tokens import TokenCounter

POLICIES = ["all", "this turn", "none", "encrypted"]


def words(count):
    return "word " * count


def alarms(policy, steps, *, window=10**9, scale=1.0):
    """For each call: whether the server cut it, and whether that was noticed.

    A step is a reply's reasoning, and then a result's size, or the size of a user's message as text.
    The server counts a word as `scale` tokens, and reads the reasoning that its `policy` names.
    """
    check, found = TruncationCheck(TokenCounter()), []
    messages, thoughts = [Message("user", words(50))], []
    for number, (thought, size) in enumerate([*steps, (0, 0)]):
        whole = sum(len(message.text.split()) + 5 for message in messages) + sum(thoughts) * (
            policy != "none"
        )
        whole = round(whole * scale)
        usage = Usage(input_tokens=min(whole, window), output_tokens=round(thought * scale) + 10)
        found.append((whole > window, bool(check.evidence(Request(list(messages)), usage))))
        hidden = policy == "encrypted"
        reply = {
            "reasoning": "" if hidden else words(thought),
            "native": {"responses": []} if hidden else None,
        }
        thoughts.append(thought)
        if isinstance(size, str):
            messages += [Message("assistant", "Done.", **reply), Message("user", words(int(size)))]
            thoughts = thoughts if policy == "all" else []
        else:
            asking = Message("assistant", tool_calls=(ToolCall(str(number), "read", "{}"),), **reply)
            messages += [asking, Message("tool", words(size), tool_call_id=str(number))]
    return found


@pytest.mark.parametrize("scale", [0.8, 1.0, 1.4])
@pytest.mark.parametrize("result", [20, 1500, 20_000])
@pytest.mark.parametrize("policy", POLICIES)
def test_reasoning_that_a_server_leaves_out_is_no_truncation(policy, result, scale):
    turn = [(3000, result), (300, result), (2500, result)]
    steps = [*turn, (2000, "1500"), *turn, (2000, "10"), *turn]
    assert set(alarms(policy, steps, scale=scale)) == {(False, False)}


@pytest.mark.parametrize(
    ("policy", "last"),
    [(policy, last) for policy in POLICIES for last in (6000, "6000") if (policy, last) != ("none", "6000")],
)
def test_a_real_cut_is_noticed_whatever_happens_to_reasoning(policy, last):
    *before, final = alarms(policy, [(800, 3000), (800, 3000), (800, last)], window=8192)
    assert (set(before), final) == ({(False, False)}, (True, True))


def test_a_cut_that_dropped_reasoning_could_explain_is_noticed_at_the_next_call():
    steps = [(800, 3000), (800, 3000), (800, "6000"), (0, 1100)]
    assert alarms("none", steps, window=8192)[-1] == (True, True)


@pytest.mark.parametrize("policy", ["all", "this turn"])
def test_a_window_that_reasoning_fills_is_noticed(policy):
    *before, final = alarms(policy, [(1800, 20), (1800, 20), (1800, 20)], window=4096)
    assert (set(before), final) == ({(False, False)}, (True, True))


def test_reasoning_that_leaves_with_an_edit_is_no_truncation():
    asking = Message("assistant", tool_calls=(ToolCall("a", "read", "{}"),), reasoning=words(5000))
    check, start = TruncationCheck(TokenCounter()), [Message("user", "Hello"), asking]
    assert not check.evidence(Request([*start, Message("tool", words(100))]), Usage(input_tokens=5120))
    assert not check.evidence(Request([*start, Message("tool", words(1500))]), Usage(input_tokens=1520))
