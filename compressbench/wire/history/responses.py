"""A request of OpenAI's Responses API, where one reply is several items."""

from collections.abc import Sequence
from itertools import takewhile
from typing import Any

from compressbench.errors import ConfigError, SessionError
from compressbench.message import Message, ToolCall
from compressbench.wire.content import fields_of, json_object, without_markers
from compressbench.wire.history.base import SERVER_STATE, AgentRequest, Body, EntrySpan, Outgoing
from compressbench.wire.markers import Markers, with_markers
from compressbench.wire.patch import paired_calls, patched
from compressbench.wire.reasoning import keeps_reasoning
from compressbench.wire.responses import (
    ARGUMENTS,
    from_responses,
    is_reasoning,
    message_from_item,
    to_responses,
)


class ResponsesRequest(AgentRequest):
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
            self._add(message, EntrySpan(start, stop))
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
            if new.role == "assistant":
                written += _reply(given, old, new)
            else:
                written.append(_input_item(given[0], old, new))
        return written

    def _with_markers(self, entry: Body, markers: Markers) -> Body:
        """Only the input parts of this API take a marker."""
        field = "output" if entry.get("type") == "function_call_output" else "content"
        if entry.get("role") == "assistant" or is_reasoning(entry) or field not in entry:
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
        said = (fields_of(item) for item in written if not is_reasoning(item))
        return [{name: value for name, value in item.items() if name != "id"} for item in said]
    while written and is_reasoning(written[-1]):  # refused unless something follows
        written.pop()
    return written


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
        if is_reasoning(item) or (read and read.tool_calls):
            written.append(given)
        elif text and read and item.get("type", "message") == "message":
            content = patched(item["content"], read, Message("assistant", text), "output_text")
            written.append({**item, "content": content})
            text = ""
    at = len(list(takewhile(is_reasoning, written)))
    return [*written[:at], *to_responses([Message("assistant", text)]), *written[at:]]


def _call_item(item: Body, call: ToolCall) -> Body:
    for field in ARGUMENTS:
        if isinstance(item.get(field), str):
            return {**item, "name": call.name, field: call.arguments}
        # A built-in tool's arguments, such as a shell's action, are an object.
        if item.get(field) is not None and (given := json_object(call.arguments)) is not None:
            return {**item, field: given}
    raise SessionError(f"the reducer changed a {item['type']} item, which cannot hold other text")
