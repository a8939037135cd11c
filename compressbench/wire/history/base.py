"""What the three APIs' requests share: reading only what is new, and writing only what was edited."""

from abc import ABC, abstractmethod
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import compress, count, pairwise, takewhile
from operator import attrgetter, ne
from typing import Any, ClassVar, Literal, NamedTuple

from compressbench.message import Message, Tool
from compressbench.wire.content import fields_of, plain_copy, split_blocks, without_markers
from compressbench.wire.foreign import with_blocks_as_text
from compressbench.wire.markers import Markers, cache_life, markers_in, moved_markers, with_markers
from compressbench.wire.openai import tool_from_openai
from compressbench.wire.patch import patched
from compressbench.wire.reasoning import has_reasoning

Form = Literal["chat", "responses", "anthropic"]
Body = Mapping[str, Any]

content_of = attrgetter("text", "role", "tool_calls", "tool_call_id", "reasoning", "is_error", "attachments")
SERVER_STATE = (
    "refers to history that the server keeps, which no reducer can see. Have the agent send its whole "
    "history with each call (store=False)."
)


class Outgoing(NamedTuple):
    """A message to send. `source` is the position in the history of the one that it was made from."""

    source: int | None
    message: Message


class EntrySpan(NamedTuple):
    """The entries of a request's list that a message was read from, and how many `messages` they hold.

    `blocks` is the positions of its blocks, where it shares an entry.
    """

    start: int
    stop: int
    messages: int = 1
    blocks: Sequence[int] = ()


class _Written(NamedTuple):
    """The entries written for these edited messages, and a copy to tell whether a caller changed them."""

    messages: Sequence[Outgoing]
    entries: list[Any]
    as_written: list[Any]


def is_same(one: Message, other: Message) -> bool:
    """Whether a model would read the same. `native` differs with how the agent spelled the message."""
    if one is other:
        return True
    if content_of(one) != content_of(other):
        return False
    return one.native is other.native or has_reasoning(one) == has_reasoning(other)


def equal_start(one: Sequence[object], other: Sequence[object]) -> int:
    """How many items at the start of both are equal."""
    return next(compress(count(), map(ne, one, other)), min(len(one), len(other)))


def list_field(body: Body) -> str:
    """The name of the field that holds the request's messages or items."""
    return "input" if "input" in body else "messages"


class AgentRequest(ABC):
    """One request. `messages` starts with the system prompt, where that travels beside the list."""

    form: ClassVar[Form]
    _SYSTEM: ClassVar[str | None] = None

    def __init__(self, body: Body, earlier: Iterable["AgentRequest"] = ()) -> None:
        self.body = body
        self.field = list_field(body)
        given = body[self.field]
        self._given: Sequence[Any] = [{"role": "user", "content": given}] if isinstance(given, str) else given
        self._plain: list[Any] = plain_copy(list(self._given))
        self.messages: list[Message] = []
        self._spans: list[EntrySpan] = []
        self._marked: dict[int, Markers] = {}  # by entry
        self._written: list[_Written | None] = []  # by message
        if self._SYSTEM and (system := body.get(self._SYSTEM)):
            self._add(Message("system", split_blocks(without_markers(system))[0]), EntrySpan(0, 0))
        self._system_count = len(self.messages)  # 1 if a system prompt travels beside the list
        self._read_list(next(filter(self._resembles, earlier), None))
        self.tools = tuple(read_tools(self._offered()))

    def _resembles(self, other: "AgentRequest") -> bool:
        """A quick guess that this request goes on from the other. Markers move about in the last entries."""
        if type(other) is not type(self) or other._system_count != self._system_count or not other._plain:
            return False
        at = max(0, len(other._plain) - 6)
        return self._plain[at : at + 2] == other._plain[at : at + 2]

    def _read_list(self, earlier: "AgentRequest | None") -> None:
        start = self._take_over(earlier) if earlier else 0
        known = len(self.messages)
        entries = self._plain[start:]
        for at, entry in enumerate(entries):
            if markers := markers_in(entry):
                self._marked[start + at], entries[at] = markers, without_markers(entry)
        self._read(entries, start)
        if earlier:  # the same objects are quicker to compare
            for at in range(known, min(len(self.messages), len(earlier.messages))):
                if self.messages[at] == earlier.messages[at]:
                    self.messages[at] = earlier.messages[at]

    def _take_over(self, earlier: "AgentRequest") -> int:
        """Copy what was read of the entries that both requests start with, and give how many those are."""
        same = equal_start(self._plain, earlier._plain)
        # The last message that they share is read again, since more items may belong to it.
        stop = bisect_left(earlier._spans, same, self._system_count, key=attrgetter("stop"))
        if stop == len(earlier._spans):
            return 0
        self.messages += earlier.messages[self._system_count : stop]
        self._spans += earlier._spans[self._system_count : stop]
        self._written += earlier._written[self._system_count : stop]
        start = earlier._spans[stop].start
        self._marked = {at: markers for at, markers in earlier._marked.items() if at < start}
        return start

    def _add(self, message: Message, span: EntrySpan) -> None:
        self.messages.append(with_blocks_as_text(message) if message.attachments else message)
        self._spans.append(span)
        self._written.append(None)

    def _offered(self) -> list[Any]:
        return [fields_of(tool) for tool in self.body.get("tools") or ()]

    @property
    def cache_ttl(self) -> float | None:
        """The life in seconds that the request asks for its history in the cache, if it states one."""
        fields = {**self.body, **(self.body.get("extra_body") or {})}
        last = self._marked[max(self._marked)] if self._marked else {}
        options = fields.get("cache_control"), fields.get("prompt_cache_options"), last.get("cache_control")
        return cache_life(*options)

    @abstractmethod
    def _read(self, entries: list[Any], start: int) -> None:
        """Add the messages of these entries, the first of which is at position `start` of the list."""

    @abstractmethod
    def _new(self, messages: list[Message]) -> list[Any]:
        """The entries for messages that a reducer made."""

    @abstractmethod
    def _edited(self, given: Sequence[Any], outgoing: list[Outgoing]) -> list[Any]:
        """The entries of one span, with what is left of its messages."""

    def write(self, outgoing: Sequence[Outgoing]) -> dict[str, Any]:
        """The body with these messages. Whatever is unchanged is the very object that came."""
        body = dict(self.body)
        if len(outgoing) == len(self.messages) and all(map(self._is_in_place, outgoing, count())):
            return body
        if self._SYSTEM:
            system = list(takewhile(self._goes_beside, outgoing))
            self._write_system(body, self._SYSTEM, "\n".join(one.message.text for one in system))
            outgoing = outgoing[len(system) :]
        return body | {self.field: self._write(outgoing)}

    def _write_system(self, body: dict[str, Any], field: str, text: str) -> None:
        if not self._system_count:
            if text:
                body[field] = text
        elif not text:
            del body[field]
        elif text != self.messages[0].text:
            body[field] = patched(body[field], self.messages[0], Message("system", text))

    def _write(self, outgoing: Sequence[Outgoing]) -> list[Any]:
        spans, first = self._spans, self._system_count
        # For each message, the first entry that it was read from, if any.
        starts = [None if at is None or at < first else spans[at].start for at, _ in outgoing]
        moved = moved_markers(self._marked_spans(), starts)
        written: list[Any] = []
        # Neighbours from one entry, or from none, are written together.
        cuts = sorted({0, *compress(count(1), map(ne, starts, starts[1:])), len(starts)})
        for at, stop in pairwise(cuts):
            if starts[at] is None:
                written += self._new([one.message for one in outgoing[at:stop]])
            else:
                written += self._entries(outgoing[at:stop])
            if stop - 1 in moved and written:
                written[-1] = self._with_markers(fields_of(written[-1]), moved[stop - 1])
        return written

    def _marked_spans(self) -> dict[int, Markers]:
        """The request's markers, by the first entry of the span that holds each."""
        spans, marked = self._spans, {}
        for entry, markers in self._marked.items():
            at = bisect_right(spans, entry, self._system_count, key=attrgetter("stop"))
            marked[spans[at].start] = markers
        return marked

    def _entries(self, run: Sequence[Outgoing]) -> Sequence[Any]:
        first, message = run[0]
        assert first is not None
        written = self._written[first]
        if written and written.messages == run and written.entries == written.as_written:
            return written.entries
        start, stop, messages, _ = self._spans[first]
        given = self._given[start:stop]
        if len(run) == messages == 1 and message is self.messages[first]:  # the usual case
            return given
        if len(run) == messages and all(map(self._is_unchanged, run)):
            return given
        entries = self._edited(given, list(run))
        self._written[first] = _Written(run, entries, plain_copy(entries))
        return entries

    def _with_markers(self, entry: Body, markers: Markers) -> Body:
        return {**entry, "content": with_markers(entry["content"], markers)} if "content" in entry else entry

    def _goes_beside(self, one: Outgoing) -> bool:
        return one.source is not None and one.source < self._system_count

    def _is_in_place(self, one: Outgoing, at: int) -> bool:
        return one.source == at and is_same(self.messages[at], one.message)

    def _is_unchanged(self, one: Outgoing) -> bool:
        return is_same(self._original(one), one.message)

    def _original(self, one: Outgoing) -> Message:
        assert one.source is not None
        return self.messages[one.source]

    def opened_with(self, text: str) -> dict[str, Any]:
        """The body with this text at its very front, whether a provider puts tools or instructions first."""
        body, opened = self.body, dict(self.body)
        if tools := body.get("tools"):
            opened["tools"] = [_with_description_prefixed(text, tools[0]), *tools[1:]]
        if self._SYSTEM:
            return opened | {self._SYSTEM: _prefixed(text, body.get(self._SYSTEM))}
        first, *rest = body["messages"]
        if first["role"] not in ("system", "developer"):
            first, rest = {"role": "system"}, [first, *rest]
        return opened | {"messages": [first | {"content": _prefixed(text, first.get("content"))}, *rest]}


def _with_description_prefixed(text: str, tool: dict[str, Any]) -> dict[str, Any]:
    """A provider's built-in tool has no description, and stays as it is."""
    if "function" in tool:
        return tool | {"function": _with_description_prefixed(text, tool["function"])}
    if "parameters" in tool or "input_schema" in tool:
        return tool | {"description": text + (tool.get("description") or "")}
    return tool


def _prefixed(text: str, content: Any) -> Any:
    return [{"type": "text", "text": text}, *content] if isinstance(content, list) else text + (content or "")


def read_tools(given: Iterable[Any]) -> Iterable[Tool]:
    for data in given:
        if isinstance(data, Tool):
            yield data
        elif not data.get("defer_loading"):  # the model does not read it until it searches for it
            tool = tool_from_openai(data.get("custom") or data)
            yield replace(tool, name=tool.name or data.get("type", ""))
