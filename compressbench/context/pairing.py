"""The one check that tool calls and their results belong together."""

from collections.abc import Sequence

from compressbench.context.message import Message


def unpaired(messages: Sequence[Message]) -> list[str]:
    """What a provider would refuse: each result without its call, and each call without its result."""
    faults: list[str] = []
    waiting: list[str | None] = []
    for message in messages:
        if message.role != "tool":
            if waiting:
                faults += (f"tool call {call_id!r} has no result" for call_id in waiting)
            waiting = [call.id for call in message.tool_calls] if message.tool_calls else []
        elif message.tool_call_id in waiting:
            waiting.remove(message.tool_call_id)
        else:
            faults.append(f"tool result {message.tool_call_id!r} has no call before it")
    return faults + [f"tool call {call_id!r} has no result" for call_id in waiting]


def balanced_cuts(messages: Sequence[Message]) -> list[int]:
    """Each position `i` where `messages[:i]` and `messages[i:]` part no call from its result."""
    cuts = [position for position, message in enumerate(messages) if position == 0 or not message.is_result]
    last_turn = messages[cuts[-1] :] if cuts else ()
    if last_turn and len(last_turn[0].tool_calls) >= len(last_turn):
        return cuts  # results are still to come
    return [*cuts, len(messages)]
