"""An agent's request, in any of the three forms: read as messages, and written back with a reducer's changes.

Writing patches what the agent sent and rebuilds nothing, so fields that are unknown here stay as they are.
"""

from abc import ABC, abstractmethod
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import compress, count, pairwise, takewhile
from operator import attrgetter, itemgetter, ne
from typing import Any, ClassVar, Literal, NamedTuple

from compressbench.errors import ConfigError, SessionError
from compressbench.message import Message, Tool, ToolCall
from compressbench.wire.anthropic import THINKING, from_anthropic, from_tool_result, to_anthropic
from compressbench.wire.content import fields_of, json_object, part, plain_copy, split_blocks, without_markers
from compressbench.wire.foreign import provider_summary, with_blocks_as_text
from compressbench.wire.markers import Markers, cache_life, markers_in, moved_markers, with_markers
from compressbench.wire.openai import REASONING_FIELDS, from_openai, to_openai, tool_from_openai, with_call
from compressbench.wire.patch import paired_calls, patched
from compressbench.wire.reasoning import has_reasoning, keeps_reasoning
from compressbench.wire.responses import (
    ARGUMENTS,
    SETUP_ITEMS,
    from_responses,
    message_from_item,
    to_responses,
)

Form = Literal["chat", "responses", "anthropic"]
Body = Mapping[str, Any]

_RESPONSES_ITEMS = ("reasoning", "compaction", "item_reference", *SETUP_ITEMS)
_INSTEAD_OF_CONTENT = {"tool_calls", "refusal", "audio", "function_call"}
content_of = attrgetter("text", "role", "tool_calls", "tool_call_id", "reasoning", "is_error", "attachments")
SERVER_STATE = (
    "refers to history that the server keeps, which no reducer can see. Have the agent send its whole "
    "history with each call (store=False)."
)


class Outgoing(NamedTuple):
    """A message to send. `source` is the position in the history of the one that it was made from."""

    source: int | None
    message: Message


class _EntrySpan(NamedTuple):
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


def read_history(
    body: Body, form: Form | None = None, earlier: Iterable["AgentRequest"] = ()
) -> "AgentRequest":
    """A request's body, or the keyword arguments for an SDK's `create`.

    What it has in common with one of the `earlier` requests is not read, or written, a second time.
    """
    kind = _FORMS[form or form_of(body)]
    try:
        return kind(body, earlier)
    except (AttributeError, LookupError, TypeError, RecursionError) as error:
        raise ConfigError(f"the history is not in the {kind.form!r} form ({error!r})") from None


def form_of(body: Body) -> Form:
    """A history of plain text could be in any form, and is written alike in all."""
    if "input" in body or "instructions" in body:
        return "responses"
    if not isinstance(body.get("messages"), list | tuple):
        raise ConfigError("a request needs a list of messages, as `messages` or `input`")
    seen: set[object] = set()  # roles, and types of blocks
    for entry in map(fields_of, body["messages"]):
        if isinstance(entry, Mapping) and (form := _form_of_entry(entry, seen)):
            return form
    tools = map(fields_of, body.get("tools") or ())
    if seen & {*THINKING, "image", "document"} or any(part(tool, "input_schema") for tool in tools):
        return "anthropic"
    if "system" not in body:
        return "chat"
    return "responses" if "developer" in seen else "anthropic"


def _form_of_entry(entry: Body, seen: set[object]) -> Form | None:
    """The form that this entry alone proves. Weaker signs are added to `seen`."""
    if entry.get("role") == "tool" or entry.get("tool_calls"):
        return "chat"
    kind = str(entry.get("type"))
    if kind in _RESPONSES_ITEMS or kind.endswith(("_call", "_call_output")):
        return "responses"
    seen.add(str(entry.get("role")))
    if not isinstance(content := entry.get("content"), list | tuple):
        return None
    blocks = {part(fields_of(block), "type") for block in content if type(block) is not str}
    if None in blocks:
        raise ConfigError("a content block has no type; the forms are OpenAI chat, Responses and Anthropic")
    seen.update(blocks)
    if blocks & {"input_text", "output_text", "input_image", "input_file"}:
        return "responses"
    return "anthropic" if blocks & {"tool_use", "tool_result", "compaction"} else None


class AgentRequest(ABC):
    """One request. `messages` starts with the system prompt, where that travels beside the list."""

    form: ClassVar[Form]
    _SYSTEM: ClassVar[str | None] = None

    def __init__(self, body: Body, earlier: Iterable["AgentRequest"] = ()) -> None:
        self.body = body
        self.field = "input" if "input" in body else "messages"
        given = body[self.field]
        self._given: Sequence[Any] = [{"role": "user", "content": given}] if isinstance(given, str) else given
        self._plain: list[Any] = plain_copy(list(self._given))
        self.messages: list[Message] = []
        self._spans: list[_EntrySpan] = []
        self._marked: dict[int, Markers] = {}  # by entry
        self._written: list[_Written | None] = []  # by message
        if self._SYSTEM and (system := body.get(self._SYSTEM)):
            self._add(Message("system", split_blocks(without_markers(system))[0]), _EntrySpan(0, 0))
        self._beside = len(self.messages)
        self._read_list(next(filter(self._resembles, earlier), None))
        self.tools = tuple(read_tools(self._offered()))

    def _resembles(self, other: "AgentRequest") -> bool:
        """A quick guess that this request goes on from the other. Markers move about in the last entries."""
        if type(other) is not type(self) or other._beside != self._beside or not other._plain:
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
        stop = bisect_left(earlier._spans, same, self._beside, key=attrgetter("stop"))
        if stop == len(earlier._spans):
            return 0
        self.messages += earlier.messages[self._beside : stop]
        self._spans += earlier._spans[self._beside : stop]
        self._written += earlier._written[self._beside : stop]
        start = earlier._spans[stop].start
        self._marked = {at: markers for at, markers in earlier._marked.items() if at < start}
        return start

    def _add(self, message: Message, span: _EntrySpan) -> None:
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
        if not self._beside:
            if text:
                body[field] = text
        elif not text:
            del body[field]
        elif text != self.messages[0].text:
            body[field] = patched(body[field], self.messages[0], Message("system", text))

    def _write(self, outgoing: Sequence[Outgoing]) -> list[Any]:
        spans, beside = self._spans, self._beside
        starts = [None if at is None or at < beside else spans[at].start for at, _ in outgoing]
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
            at = bisect_right(spans, entry, self._beside, key=attrgetter("stop"))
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
        return one.source is not None and one.source < self._beside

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
            tool = tools[0].get("function", tools[0])
            if "parameters" in tool or "input_schema" in tool:
                tool = tool | {"description": text + (tool.get("description") or "")}
                opened["tools"] = [
                    tools[0] | {"function": tool} if "function" in tools[0] else tool,
                    *tools[1:],
                ]
        if self._SYSTEM:
            return opened | {self._SYSTEM: _prefixed(text, body.get(self._SYSTEM))}
        first, *rest = body["messages"]
        if first["role"] not in ("system", "developer"):
            first, rest = {"role": "system"}, [first, *rest]
        return opened | {"messages": [first | {"content": _prefixed(text, first.get("content"))}, *rest]}


def _prefixed(text: str, content: Any) -> Any:
    return [{"type": "text", "text": text}, *content] if isinstance(content, list) else text + (content or "")


def read_tools(given: Iterable[Any]) -> Iterable[Tool]:
    for data in given:
        if isinstance(data, Tool):
            yield data
        elif not data.get("defer_loading"):  # the model does not read it until it searches for it
            tool = tool_from_openai(data.get("custom") or data)
            yield replace(tool, name=tool.name or data.get("type", ""))


class _ChatRequest(AgentRequest):
    form = "chat"

    def _read(self, entries: list[Any], start: int) -> None:
        for at, entry in enumerate(entries, start):
            self._add(from_openai(entry), _EntrySpan(at, at + 1))
            if "content" not in entry and _INSTEAD_OF_CONTENT.isdisjoint(entry):
                raise ConfigError(
                    "a message has no content; the forms are OpenAI chat, Responses and Anthropic"
                )

    def _new(self, messages: list[Message]) -> list[Any]:
        return list(map(to_openai, messages))

    def _edited(self, given: Sequence[Any], outgoing: list[Outgoing]) -> list[Any]:
        return [_chat_entry(given[0], self._original(one), one.message) for one in outgoing]


def _chat_entry(given: Any, old: Message, new: Message) -> Any:
    entry = dict(fields_of(given))
    if (old.text, old.attachments) != (new.text, new.attachments):
        entry["content"] = patched(entry.get("content"), old, new) or ""
    if not keeps_reasoning(old, new):
        texts = [name for name in REASONING_FIELDS if isinstance(entry.get(name), str)]
        entry = {name: value for name, value in entry.items() if name not in REASONING_FIELDS}
        entry |= dict.fromkeys(texts, new.reasoning)
    if old.tool_calls != new.tool_calls:
        calls = []
        for listed, call in zip(entry["tool_calls"], paired_calls(old, new), strict=True):
            if call:
                calls.append(listed if call in old.tool_calls else with_call(fields_of(listed), call))
        entry["tool_calls"] = calls
    return entry


class _AnthropicRequest(AgentRequest):
    form = "anthropic"
    _SYSTEM = "system"

    def _read(self, entries: list[Any], start: int) -> None:
        for at, entry in enumerate(entries, start):
            if entry["role"] not in ("user", "assistant", "system") or entry.get("tool_calls"):
                raise ConfigError(f"message {at + 1} is not in Anthropic's form")
            read = _read_turn(entry)
            for message, blocks in read:
                self._add(message, _EntrySpan(at, at + 1, len(read), blocks))

    def _goes_beside(self, one: Outgoing) -> bool:
        return one.message.role == "system" and (one.source is None or one.source < self._beside)

    def _new(self, messages: list[Message]) -> list[Any]:
        """A system prompt that a reducer made has no place among the turns, so it goes as the user's."""
        return to_anthropic(replace(one, role="user") if one.role == "system" else one for one in messages)[1]

    def _write(self, outgoing: Sequence[Outgoing]) -> list[Any]:
        written = super()._write(outgoing)
        return _with_system_turns_joined(written) if len(written) < len(self._given) else written

    def _edited(self, given: Sequence[Any], outgoing: list[Outgoing]) -> list[Any]:
        entry = fields_of(given[0])
        content = entry["content"]
        if not isinstance(content, list | tuple) or not content:
            edited = patched(content, self._original(outgoing[0]), outgoing[0].message)
        elif len(content) == len(outgoing) == 1:  # the usual case, with no order to keep
            edited = self._blocks(list(content), outgoing[0])
        else:
            edited = self._in_order(content, outgoing)
        return [{**entry, "content": edited}] if edited else []

    def _in_order(self, content: Sequence[Any], outgoing: list[Outgoing]) -> list[Any]:
        """The blocks of each message, at the places in the turn where its original blocks stood."""
        placed = []
        for one in outgoing:
            positions = self._spans[one.source or 0].blocks
            blocks = self._blocks([content[at] for at in positions], one)
            placed += [(positions[min(at, len(positions) - 1)], block) for at, block in enumerate(blocks)]
        return [block for _, block in sorted(placed, key=itemgetter(0))]

    def _blocks(self, blocks: list[Any], one: Outgoing) -> list[Any]:
        old, new = self._original(one), one.message
        if is_same(old, new):
            return blocks
        if new.role != "tool":
            return list(patched(blocks, old, new))
        result = {**fields_of(blocks[0])}
        result["content"] = patched(result.get("content"), old, new) or ""
        if old.is_error != new.is_error:
            result["is_error"] = new.is_error
        return [result]


def _read_turn(entry: Body) -> list[tuple[Message, Sequence[int]]]:
    """The messages of one of Anthropic's turns, each with the positions of its blocks."""
    content = entry["content"]
    if not isinstance(content, list | tuple):
        return [(from_anthropic(entry)[0], ())]
    read: list[tuple[Message, Sequence[int]]] = []
    others: list[int] = []
    for at, block in enumerate(content):
        kind = block.get("type") if type(block) is dict else None
        if kind == "tool_result":
            read.append((from_tool_result(block), (at,)))
        elif kind == "compaction":
            read.append((provider_summary(block), (at,)))
        else:
            others.append(at)
    if others or not read:
        (said,) = from_anthropic({"role": entry["role"], "content": [content[at] for at in others]})
        if said.text or said.attachments or said.role == "assistant" or not read:
            read.append((said, others))
    return read


def _with_system_turns_joined(turns: list[Any]) -> list[Any]:
    """System turns whose other neighbours were dropped become one, since each must follow the user's."""
    joined: list[Any] = []
    for turn in turns:
        if joined and _is_system_turn(turn) and _is_system_turn(joined[-1]):
            blocks = [*_as_blocks(joined[-1]["content"]), *_as_blocks(turn["content"])]
            joined[-1] = {**joined[-1], **turn, "content": blocks}
        else:
            joined.append(turn)
    return joined


def _is_system_turn(turn: Any) -> bool:
    return type(turn) is dict and turn["role"] == "system"


def _as_blocks(content: Any) -> list[Any]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else list(content)


class _ResponsesRequest(AgentRequest):
    form = "responses"
    _SYSTEM = "instructions"

    def _read(self, entries: list[Any], start: int) -> None:
        for name in ("previous_response_id", "conversation"):
            if self.body.get(name):
                raise ConfigError(f"{name} {SERVER_STATE}")
        if any(item.get("type") == "item_reference" or item.keys() == {"id"} for item in entries):
            raise ConfigError(f"an item_reference {SERVER_STATE}")
        for message in from_responses(entries):
            stop = start + len((message.native or {})["responses"])
            self._add(message, _EntrySpan(start, stop))
            start = stop

    def _offered(self) -> list[Any]:
        """Newer models take their tools as items of the input."""
        items = [item for item in self._plain if item.get("type") == "additional_tools"]
        listed = [tool for item in items for tool in item.get("tools") or ()]
        return super()._offered() + [inner for tool in listed for inner in tool.get("tools") or [tool]]

    def _new(self, messages: list[Message]) -> list[Any]:
        return list(to_responses(messages))

    def _edited(self, given: Sequence[Any], outgoing: list[Outgoing]) -> list[Any]:
        written = []
        for one in outgoing:
            old, new = self._original(one), one.message
            written += (
                _reply(given, old, new) if new.role == "assistant" else [_input_item(given[0], old, new)]
            )
        return written

    def _with_markers(self, entry: Body, markers: Markers) -> Body:
        """Only the input parts of this API take a marker."""
        field = "output" if entry.get("type") == "function_call_output" else "content"
        if entry.get("role") == "assistant" or _is_reasoning(entry) or field not in entry:
            return entry
        return {**entry, field: with_markers(entry[field], markers, "input_text")}


def _input_item(given: Any, old: Message, new: Message) -> Any:
    item = fields_of(given)
    kind = item.get("type", "message")
    if kind == "shell_call_output":
        return {**item, "output": [{**fields_of(item["output"][-1]), "stdout": new.text, "stderr": ""}]}
    field = "content" if kind == "message" else "output"
    if not isinstance(item.get(field), str | list | tuple):
        raise SessionError(f"the reducer changed a {kind} item, which cannot hold other text")
    return {**item, field: patched(item[field], old, new, "input_text") or ""}


def _reply(items: Sequence[Any], old: Message, new: Message) -> list[Any]:
    """The items of a reply, edited."""
    written = _with_calls(items, old, new)
    if old.text != new.text:
        written = _with_text(written, new.text)
    if not keeps_reasoning(old, new):  # an item's id is refused without the reasoning that led to it
        said = (fields_of(item) for item in written if not _is_reasoning(item))
        return [{name: value for name, value in item.items() if name != "id"} for item in said]
    while written and _is_reasoning(written[-1]):  # refused unless something follows
        written.pop()
    return written


def _is_reasoning(item: Any) -> bool:
    return bool(fields_of(item).get("type") == "reasoning")


def _with_calls(items: Sequence[Any], old: Message, new: Message) -> list[Any]:
    calls, written = paired_calls(old, new), []
    for given in items:
        read = message_from_item(fields_of(given))
        if not (read and read.tool_calls):
            written.append(given)
        elif call := next(calls):
            written.append(given if call == read.tool_calls[0] else _call_item(fields_of(given), call))
    return written


def _with_text(items: list[Any], text: str) -> list[Any]:
    """The first message takes the text. Other items that were read as text go."""
    written: list[Any] = []
    for given in items:
        item = fields_of(given)
        read = message_from_item(without_markers(item))
        if _is_reasoning(item) or (read and read.tool_calls):
            written.append(given)
        elif text and read and item.get("type", "message") == "message":
            content = patched(item["content"], read, Message("assistant", text), "output_text")
            written.append({**item, "content": content})
            text = ""
    at = len(list(takewhile(_is_reasoning, written)))
    return [*written[:at], *to_responses([Message("assistant", text)]), *written[at:]]


def _call_item(item: Body, call: ToolCall) -> Body:
    for field in ARGUMENTS:
        if isinstance(item.get(field), str):
            return {**item, "name": call.name, field: call.arguments}
        # A built-in tool's arguments, such as a shell's action, are an object.
        if item.get(field) is not None and (given := json_object(call.arguments)) is not None:
            return {**item, field: given}
    raise SessionError(f"the reducer changed a {item['type']} item, which cannot hold other text")


_FORMS: dict[Form, type[AgentRequest]] = {
    "chat": _ChatRequest,
    "responses": _ResponsesRequest,
    "anthropic": _AnthropicRequest,
}
