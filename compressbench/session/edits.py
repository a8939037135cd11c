"""Comparing lists of messages: the smallest edits between two, and whether tool calls have their results."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import compress, count
from operator import is_not
from typing import Generic, NamedTuple, TypeVar

from compressbench.message import Message, ToolCall

T = TypeVar("T")
_STRIDE = 64


class Edit(NamedTuple):
    """`old[start:stop]` gives way to `messages`."""

    start: int
    stop: int
    messages: tuple[Message, ...]


def shared(old: Sequence[Message], new: Sequence[Message]) -> int:
    """How many messages at the start are the same ones in both lists."""
    start, end = 0, min(len(old), len(new))
    # Comparing slices is several times quicker than comparing their items.
    while (stop := start + _STRIDE) < end and old[stop] is new[stop] and old[start:stop] == new[start:stop]:
        start = stop
    return next(differing(old, new, start), end)


def first_difference(old: Sequence[Message], new: Sequence[Message]) -> int:
    """How many messages at the start are equal in both lists."""
    at, end = shared(old, new), min(len(old), len(new))
    while at < end and old[at] == new[at]:
        at += 1
    return at


def system_length(messages: Iterable[Message]) -> int:
    """How many messages at the start are the system prompt."""
    length = 0
    for message in messages:
        if message.role != "system":
            break
        length += 1
    return length


def differing(old: Sequence[Message], new: Sequence[Message], start: int = 0) -> Iterator[int]:
    """The positions, from `start` on, at which the lists hold different objects."""
    return compress(count(start), map(is_not, old[start:], new[start:]))


class Mapped(Generic[T]):
    """Maps a function over a conversation at each call, but only from where it differs from the last."""

    def __init__(self, function: Callable[[Message], T]) -> None:
        self._function = function
        self._messages: list[Message] = []
        self._results: list[T] = []

    def __call__(self, messages: list[Message]) -> list[T]:
        start = shared(self._messages, messages)
        self._results[start:] = map(self._function, messages[start:])
        self._messages[start:] = messages[start:]
        return self._results.copy()


def edits(old: Sequence[Message], new: Sequence[Message]) -> list[Edit]:
    """In order, with positions in `old`. A message that is rewritten in place is an edit of its own."""
    if len(old) == len(new):
        changed = list(differing(old, new, shared(old, new)))
        if all(_same_place(old[at], new[at]) for at in changed):
            return [Edit(at, at + 1, (new[at],)) for at in changed if old[at] != new[at]]
    return [edit for gap in _gaps(old, new) for edit in _split(gap, old)]


def is_rewording(edit: Edit, old: Sequence[Message]) -> bool:
    """Whether the edit changes one message's content and leaves the conversation's shape alone."""
    return edit.stop - edit.start == len(edit.messages) == 1 and _same_place(
        old[edit.start], edit.messages[0]
    )


def _same_place(old: Message, new: Message) -> bool:
    return old.origin == new.origin and old.place == new.place


def _gaps(old: Sequence[Message], new: Sequence[Message]) -> Iterator[Edit]:
    """What lies between the messages that both lists hold in the same order."""
    head = shared(old, new)
    tail = shared(old[head:][::-1], new[head:][::-1])
    positions: dict[Message, list[int]] = {}
    for position in range(head, len(old) - tail):
        positions.setdefault(old[position], []).append(position)
    start = head
    added: list[Message] = []
    for message in new[head : len(new) - tail]:
        candidates = positions.get(message, [])
        if (index := bisect_left(candidates, start)) == len(candidates):
            added.append(message)
            continue
        if added or candidates[index] > start:
            yield Edit(start, candidates[index], tuple(added))
        start, added = candidates[index] + 1, []
    if added or start < len(old) - tail:
        yield Edit(start, len(old) - tail, tuple(added))


def _split(gap: Edit, old: Sequence[Message]) -> list[Edit]:
    shadowed = old[gap.start : gap.stop]
    if len(shadowed) == len(gap.messages) and all(map(_same_place, shadowed, gap.messages)):
        return [Edit(at, at + 1, (message,)) for at, message in enumerate(gap.messages, gap.start)]
    return [gap]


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


def call_of(messages: Sequence[Message], at: int) -> ToolCall | None:
    """The call that the result at this position answers. Servers reuse ids, so it goes by position too."""
    call_id, reply = messages[at].tool_call_id, at
    while reply > 0 and not messages[reply].tool_calls:
        reply -= 1
    earlier = sum(message.tool_call_id == call_id for message in messages[reply:at])
    calls = [call for call in messages[reply].tool_calls if call.id == call_id]
    return calls[earlier] if earlier < len(calls) else None


def tool_of(messages: Sequence[Message], at: int) -> str | None:
    """The name of the tool that wrote the message at this position, if one did."""
    call = call_of(messages, at) if messages[at].role == "tool" else None
    return call.name if call else None


def balanced_cuts(messages: Sequence[Message]) -> list[int]:
    """Each position `i` where `messages[:i]` and `messages[i:]` part no call from its result."""
    cuts = [position for position, message in enumerate(messages) if position == 0 or not message.is_result]
    last_turn = messages[cuts[-1] :] if cuts else ()
    if last_turn and len(last_turn[0].tool_calls) >= len(last_turn):
        return cuts  # results are still to come
    return [*cuts, len(messages)]
