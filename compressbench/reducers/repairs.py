"""What must hold of a request whatever a reducer did to it, so that the API accepts it and it makes sense.

These run after the whole chain, in a replay as in production. Each takes the messages `before` and `after`
the reducer's work at one call, and gives `after` with its rule restored.
"""

import re

from compressbench.message import Message
from compressbench.session.edits import edits, first_difference, shared, system_length
from compressbench.wire.reasoning import has_reasoning, without_reasoning

STALE_THINKING = "the removal of thinking that an edit made invalid"
"""The author of the replacements that `without_stale_thinking` asks for."""

POINTER = "[the same as the result of call {}]"
_POINTER_START = POINTER.partition("{}")[0]
_POINTER = re.compile(rf"{re.escape(_POINTER_START)}(.+?)\]")


def with_pinned(before: list[Message], after: list[Message]) -> list[Message]:
    """Put back what is no conversation, such as a list of tools or the provider's own summary."""
    repaired = after.copy()
    shift = 0
    for start, stop, given in edits(before, after):
        pinned = [message for message in before[start:stop] if message.is_pinned]
        made = [message for message in given if not message.is_pinned]
        # Results must stay next to their call.
        results = next((at for at, message in enumerate(made) if message.role != "tool"), len(made))
        made[results:results] = pinned
        repaired[start + shift : start + shift + len(given)] = made
        shift += len(made) - (stop - start)
    return repaired


def with_system_turns_in_place(before: list[Message], after: list[Message]) -> list[Message]:
    """Move a system turn that lost its place to the next one: after the user's turn, and before a reply.

    Anthropic refuses it anywhere else. One that stood elsewhere before is for another API, and stays.
    """
    opening = system_length(before)
    turns = {
        id(message)
        for at, message in enumerate(before[opening:], opening)
        if message.role == "system" and not message.is_pinned and _is_between_turns(before, at)
    }
    if not turns:
        return after
    repaired: list[Message] = []
    waiting: list[Message] = []
    for message in after:
        if id(message) in turns:
            waiting.append(message)
            continue
        if waiting and _turn_of(message) == "assistant" and repaired and _turn_of(repaired[-1]) == "user":
            repaired += waiting
            waiting = []
        repaired.append(message)
    return repaired + waiting


def _is_between_turns(messages: list[Message], at: int) -> bool:
    earlier = (_turn_of(messages[n]) for n in reversed(range(at)) if messages[n].role != "system")
    later = (_turn_of(messages[n]) for n in range(at, len(messages)) if messages[n].role != "system")
    return next(earlier, None) == "user" and next(later, "assistant") == "assistant"


def _turn_of(message: Message) -> str:
    """Whose turn Anthropic's API counts the message to. The provider's summary is a block of its reply."""
    if message.is_pinned and message.role == "user":
        return "assistant"
    return "user" if message.role == "tool" else message.role


def with_live_pointers(before: list[Message], after: list[Message], gone: list[Message]) -> list[Message]:
    """Where a result that `Dedupe` points at is among those `gone`, its first pointer takes its text."""
    later = after[shared(before, after) :]  # a pointer stands after the result that it means
    if not any(message.text.startswith(_POINTER_START) for message in later):
        return after
    sent = set(map(id, before))
    lost = {one.tool_call_id: one.text for one in reversed(gone) if id(one) in sent}
    repaired = after.copy()
    for at, message in enumerate(after):
        target = _POINTER.match(message.text) if message.role == "tool" else None
        if target and target[1] in lost:
            repaired[at] = message.with_text(lost[target[1]])
            is_unique = sum(one.tool_call_id == message.tool_call_id for one in after) == 1
            if is_unique and not lost[target[1]].startswith(_POINTER_START):
                lost[target[1]] = POINTER.format(message.tool_call_id)
        elif id(message) in sent or lost.get(message.tool_call_id) == message.text:
            lost.pop(message.tool_call_id, None)  # a pointer means the first result with its id
    return repaired


def without_stale_thinking(before: list[Message], after: list[Message]) -> list[Message]:
    """Remove the thinking from the first edit on. Newer Claude models bind it to all that came before it."""
    start = first_difference(before, after)
    later = (without_reasoning(one) if has_reasoning(one) else one for one in after[start:])
    return [*after[:start], *later]
