"""An agent's request, in any of the three forms: read as messages, and written back with a reducer's changes.

Writing patches what the agent sent and rebuilds nothing, so fields that are unknown here stay as they are.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import groupby, islice, takewhile
from operator import attrgetter
from typing import Any, ClassVar, Literal, NamedTuple

from compressbench.errors import ConfigError, SessionError
from compressbench.message import Message, Tool, ToolCall
from compressbench.wire.anthropic import from_anthropic, to_anthropic
from compressbench.wire.content import fields_of, json_object, part, split_blocks, without_markers
from compressbench.wire.foreign import ANTHROPIC_BLOCKS, with_blocks_as_text
from compressbench.wire.openai import REASONING_FIELDS, from_openai, to_openai, tool_from_openai, with_call
from compressbench.wire.patch import paired_calls, patched
from compressbench.wire.responses import ARGUMENTS, from_responses, message_from_item, to_responses

Form = Literal["chat", "responses", "anthropic"]
Body = Mapping[str, Any]

_INSTEAD_OF_CONTENT = {"tool_calls", "refusal", "audio", "function_call"}
_content = attrgetter("text", "role", "tool_calls", "tool_call_id", "reasoning", "is_error", "attachments")
_SERVER_STATE = (
    "refers to history that the server keeps, which no reducer can see. Have the agent send its whole "
    "history with each call (store=False)."
)


class Outgoing(NamedTuple):
    """A message to send. `source` is the position in the history of the one that it was made from."""

    source: int | None
    message: Message


def is_same(one: Message, other: Message) -> bool:
    """Whether a model would read the same. `native` differs with how the agent spelled the message."""
    return one is other or _content(one) == _content(other)


def read_history(body: Body, form: Form | None = None) -> "AgentRequest":
    """A request's body, or the keyword arguments for an SDK's `create`."""
    kind = _FORMS[form or form_of(body)]
    try:
        return kind(body)
    except (AttributeError, LookupError, TypeError, RecursionError) as error:
        raise ConfigError(f"the history is not in the {kind.form!r} form ({error!r})") from None


def form_of(body: Body) -> Form:
    """A history of plain text could be in any form, and is written alike in all."""
    if "input" in body or "instructions" in body:
        return "responses"
    if not isinstance(body.get("messages"), list | tuple):
        raise ConfigError("a request needs a list of messages, as `messages` or `input`")
    entries = [entry for entry in map(fields_of, body["messages"]) if isinstance(entry, Mapping)]
    lists = (entry["content"] for entry in entries if isinstance(entry.get("content"), list | tuple))
    blocks = {
        part(fields_of(block), "type") for content in lists for block in content if type(block) is not str
    }
    if None in blocks:
        raise ConfigError("a content block has no type; the forms are OpenAI chat, Responses and Anthropic")
    kinds = {str(entry.get("type")) for entry in entries} | blocks
    if any(entry.get("role") == "tool" or entry.get("tool_calls") for entry in entries):
        return "chat"
    if blocks & {"input_text", "output_text", "input_image", "input_file"} or any(
        kind in ("reasoning", "compaction", "item_reference") or kind.endswith(("_call", "_call_output"))
        for kind in kinds - blocks
    ):
        return "responses"
    tools = list(map(fields_of, body.get("tools") or ()))
    if blocks & {*ANTHROPIC_BLOCKS, "image", "document"} or any(part(tool, "input_schema") for tool in tools):
        return "anthropic"
    if "system" not in body:
        return "chat"
    return "responses" if any(entry.get("role") == "developer" for entry in entries) else "anthropic"


class AgentRequest(ABC):
    """One request. `messages` starts with the system prompt, where that travels beside the list."""

    form: ClassVar[Form]
    _SYSTEM: ClassVar[str | None] = None

    def __init__(self, body: Body) -> None:
        self.body = body
        self.field = "input" if "input" in body else "messages"
        self.tools = tuple(read_tools(map(fields_of, body.get("tools") or ())))
        self.messages: list[Message] = []
        self._sources: list[Any] = []
        if self._SYSTEM and (system := body.get(self._SYSTEM)):
            self._add(Message("system", split_blocks(without_markers(system))[0]), None)
        self._beside = len(self.messages)
        self._read(body[self.field])

    def _add(self, message: Message, source: object) -> None:
        self.messages.append(with_blocks_as_text(message) if message.attachments else message)
        self._sources.append(source)

    @abstractmethod
    def _read(self, entries: Any) -> None:
        """Add each message, with what `_write` needs to know of where it came from."""

    @abstractmethod
    def _write(self, outgoing: Sequence[Outgoing]) -> list[Any]:
        """The list to send."""

    def write(self, outgoing: Sequence[Outgoing]) -> dict[str, Any]:
        """The body with these messages. Whatever is unchanged is the very object that came."""
        body = dict(self.body)
        if len(outgoing) == len(self.messages) and all(
            one.source == at and self._is_unchanged(one) for at, one in enumerate(outgoing)
        ):
            return body
        if self._SYSTEM:
            system = list(takewhile(self._goes_beside, outgoing))
            text, outgoing = "\n".join(one.message.text for one in system), outgoing[len(system) :]
            if not text:
                if self._beside:
                    del body[self._SYSTEM]
            elif self._beside:
                body[self._SYSTEM] = patched(body[self._SYSTEM], self.messages[0], Message("system", text))
            else:
                body[self._SYSTEM] = text
            outgoing = [one._replace(source=None) if self._is_beside(one) else one for one in outgoing]
        return body | {self.field: self._write(outgoing)}

    def _is_beside(self, one: Outgoing) -> bool:
        return one.source is not None and one.source < self._beside

    def _goes_beside(self, one: Outgoing) -> bool:
        return self._is_beside(one)

    def _is_unchanged(self, one: Outgoing) -> bool:
        return one.source is not None and is_same(self.messages[one.source], one.message)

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

    def _read(self, entries: Any) -> None:
        for entry in entries:
            self._add(from_openai(bare := without_markers(entry)), entry)
            if "content" not in bare and _INSTEAD_OF_CONTENT.isdisjoint(bare):
                raise ConfigError(
                    "a message has no content; the forms are OpenAI chat, Responses and Anthropic"
                )

    def _write(self, outgoing: Sequence[Outgoing]) -> list[Any]:
        return list(map(self._entry, outgoing))

    def _entry(self, one: Outgoing) -> Any:
        if one.source is None:
            return to_openai(one.message)
        if self._is_unchanged(one):
            return self._sources[one.source]
        old, new, entry = self.messages[one.source], one.message, dict(fields_of(self._sources[one.source]))
        if (old.text, old.attachments) != (new.text, new.attachments):
            entry["content"] = patched(entry.get("content"), old, new) or ""
        if old.reasoning != new.reasoning:
            texts = [name for name in REASONING_FIELDS if isinstance(entry.get(name), str)]
            entry = {name: value for name, value in entry.items() if name not in REASONING_FIELDS}
            entry |= dict.fromkeys(texts, new.reasoning)
        if old.tool_calls != new.tool_calls:
            calls, entry["tool_calls"] = zip(entry["tool_calls"], paired_calls(old, new), strict=True), []
            for given, call in calls:
                if call:
                    entry["tool_calls"].append(
                        given if call in old.tool_calls else with_call(fields_of(given), call)
                    )
        return entry


class _AnthropicRequest(AgentRequest):
    """A message's source is its turn, and the positions there of its blocks."""

    form = "anthropic"
    _SYSTEM = "system"

    def _read(self, entries: Any) -> None:
        self._turns = list(entries)
        for turn, entry in enumerate(map(without_markers, entries)):
            if entry["role"] not in ("user", "assistant", "system") or entry.get("tool_calls"):
                raise ConfigError(f"message {turn + 1} is not in Anthropic's form")
            blocks = entry["content"] if isinstance(entry["content"], list) else ()
            is_result = [part(block, "type") == "tool_result" for block in blocks]
            results = ([at] for at, yes in enumerate(is_result) if yes)
            others = [at for at, yes in enumerate(is_result) if not yes]
            for message in from_anthropic(entry):
                self._add(message, (turn, next(results) if message.role == "tool" else others))

    def _goes_beside(self, one: Outgoing) -> bool:
        return one.message.role == "system" and (one.source is None or self._is_beside(one))

    def _write(self, outgoing: Sequence[Outgoing]) -> list[Any]:
        written: list[Any] = []
        for turn, run in groupby(
            outgoing, lambda one: None if one.source is None else self._sources[one.source][0]
        ):
            if turn is None:
                made = (one.message for one in run)  # a system prompt has no place among the turns
                written += to_anthropic(replace(m, role="user") if m.role == "system" else m for m in made)[1]
            elif entry := self._turn(self._turns[turn], list(run)):
                written.append(entry)
        return written

    def _turn(self, given: Any, outgoing: list[Outgoing]) -> Any:
        entry = fields_of(given)
        content, placed = entry["content"], []
        for one in outgoing:
            assert one.source is not None
            old, new, positions = self.messages[one.source], one.message, self._sources[one.source][1]
            if not positions:
                if self._is_unchanged(one):
                    return given
                return {**entry, "content": edited} if (edited := patched(content, old, new)) else None
            blocks = [content[at] for at in positions]
            if not self._is_unchanged(one):
                blocks = [_result(blocks[0], old, new)] if new.role == "tool" else patched(blocks, old, new)
            placed += [(positions[min(at, len(positions) - 1)], block) for at, block in enumerate(blocks)]
        blocks = [block for _, block in sorted(placed, key=lambda pair: pair[0])]
        return given if blocks == list(content) else {**entry, "content": blocks} if blocks else None


def _result(given: Any, old: Message, new: Message) -> Any:
    block = fields_of(given)
    error = {} if old.is_error == new.is_error else {"is_error": new.is_error}
    return {**block, "content": patched(block.get("content"), old, new) or "", **error}


class _ResponsesRequest(AgentRequest):
    """A message's source is its items."""

    form = "responses"
    _SYSTEM = "instructions"

    def _read(self, entries: Any) -> None:
        for name in ("previous_response_id", "conversation"):
            if self.body.get(name):
                raise ConfigError(f"{name} {_SERVER_STATE}")
        entries = [{"role": "user", "content": entries}] if isinstance(entries, str) else entries
        bare, items = without_markers(entries), iter(entries)
        if any(item.get("type") == "item_reference" or item.keys() == {"id"} for item in bare):
            raise ConfigError(f"an item_reference {_SERVER_STATE}")
        for message in from_responses(bare):
            self._add(message, list(islice(items, len((message.native or {})["responses"]))))

    def _write(self, outgoing: Sequence[Outgoing]) -> list[Any]:
        return [item for one in outgoing for item in self._items(one)]

    def _items(self, one: Outgoing) -> Sequence[Any]:
        if one.source is None:
            return to_responses([one.message])
        old, new, items = self.messages[one.source], one.message, self._sources[one.source]
        if self._is_unchanged(one):
            return list(items)
        return _reply(items, old, new) if new.role == "assistant" else [_input_item(items[0], old, new)]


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
    calls, reworded = paired_calls(old, new), old.text != new.text
    written: list[Any] = []
    text = new.text if reworded else ""
    for given in items:
        item = fields_of(given)
        read = message_from_item(without_markers(item))
        if item.get("type") == "reasoning":
            written += [given] if old.reasoning == new.reasoning else []
        elif read and read.tool_calls:
            if call := next(calls):
                written.append(given if call == read.tool_calls[0] else _call_item(item, call))
        elif not reworded:
            written.append(given)
        elif text and item.get("type", "message") == "message":
            assert read
            written.append(
                {
                    **item,
                    "content": patched(item["content"], read, Message("assistant", text), "output_text"),
                }
            )
            text = ""
    at = len(list(takewhile(lambda item: fields_of(item).get("type") == "reasoning", written)))
    written[at:at] = to_responses([Message("assistant", text)])
    if old.reasoning != new.reasoning:  # an item's id is refused without the reasoning that led to it
        return [{name: value for name, value in fields_of(item).items() if name != "id"} for item in written]
    while written and fields_of(written[-1]).get("type") == "reasoning":  # refused unless something follows
        written.pop()
    return written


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
