"""A traced call's request and reply, in whatever form the traced library had them.

Each request repeats its conversation, so a message is translated once and then looked up. Equal messages
become one object, which makes requests quick to compare.
"""

import json
import re
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import msgspec

from compressbench.errors import ConfigError
from compressbench.logs.base import checked, text
from compressbench.logs.records import Damage, check_depth
from compressbench.message import Message, Tool
from compressbench.wire.content import (
    as_text,
    first_of,
    json_bytes,
    json_value,
    merged,
    part,
    without_markers,
)
from compressbench.wire.foreign import from_any
from compressbench.wire.langchain import from_langchain, langchain_fields
from compressbench.wire.openai import tool_from_openai
from compressbench.wire.otel import entry_from_parts, has_otel_parts
from compressbench.wire.responses import message_from_item

Key = TypeVar("Key", bound=Hashable)
Data = Mapping[str, Any]

# One call whose text has an unknown form, or was cut short, must not cost the rest of a trace.
UNREADABLE = (Damage, ConfigError, AttributeError, LookupError, TypeError, ValueError)
_REDACTED = {"__REDACTED__", "redacted-by-litellm", "<redacted>", "[REDACTED]", "<elided>"}
_ROLES = {"system", "developer", "user", "human", "assistant", "ai", "model", "tool", "function"}
_HISTORY_FIELDS = ("messages", "input", "contents", "prompt", "prompts")
_SYSTEM_FIELDS = ("system", "instructions", "system_instruction", "systemInstruction")
_OBSERVATIONS = ("Observation:", "<returncode>")
_is_cut = re.compile(r"\(litellm_truncated skipped \d").search
_opens_list = re.compile(r"\[\s*(\{|\]$)").match
_split = msgspec.json.Decoder(list[msgspec.Raw]).decode


class BodyReader:
    """Reads the requests, replies and tools of one set of traces."""

    def __init__(self) -> None:
        self._translated: dict[Hashable, list[Message]] = {}
        self._messages: dict[Message, Message] = {}
        self._tools: dict[bytes, tuple[Tool, ...]] = {}

    def request(self, body: Any, system: Any = None) -> list[Message]:
        """From a request, its list of messages or a prompt, each perhaps as JSON. Empty if unreadable."""
        try:
            return self._request(body, system)
        except UNREADABLE:
            return []

    def _request(self, body: Any, system: Any) -> list[Message]:
        if isinstance(body, str) and body.startswith("{"):
            body = json_value(body)
        if isinstance(body, dict) and "role" not in body:
            settings = {**(body.get("config") or {}), **body}
            system = system or first_of(settings, *_SYSTEM_FIELDS)
            body = first_of(body, *_HISTORY_FIELDS)
        if not (history := self._history(body)):
            return []
        if system and history[0].role != "system":
            return self._history([_system_entry(system)]) + history
        return history

    def _history(self, entries: Any) -> list[Message]:
        if not entries:
            return []
        return self.translate(entries_of(entries), json_entry)

    def translate(self, keys: Iterable[Key], entry_of: Callable[[Key], Any]) -> list[Message]:
        """The messages that these keys stand for. `entry_of` is asked only about a new key."""
        messages, known = [], self._translated
        for key in keys:
            if (found := known.get(key)) is None:
                read = [checked(message) for message in _messages(entry_of(key))]
                if any(_is_cut(message.text) for message in read):
                    raise Damage("the tracer kept only a part of a message")
                found = known[key] = [self._messages.setdefault(message, message) for message in read]
            messages += found
        return messages

    def tools(self, schemas: Any) -> tuple[Tool, ...]:
        """From a list of schemas, each perhaps as JSON. Empty if unreadable."""
        if (key := json_bytes(schemas)) not in self._tools:
            try:
                self._tools[key] = tuple(_tools(json_value(schemas) or ()))
            except UNREADABLE:
                self._tools[key] = ()
        return self._tools[key]


def entries_of(history: Any) -> list[bytes]:
    """Each entry of a list as JSON. A list that is JSON text is split without being parsed."""
    if isinstance(history, str) and _opens_list(history):
        try:
            return list(map(bytes, _split(history)))
        except ValueError:
            history = json.loads(history)
    if not isinstance(history, list):
        history = [history]
    elif history and isinstance(history[0], list):  # LangChain sends a batch of one
        history = history[0]
    return [entry if type(entry) is bytes else json_bytes(entry) for entry in history]


def json_entry(entry: bytes) -> Any:
    return json_value(entry.decode())


def read_reply(body: Any) -> Message | None:
    """From a response, a list of its parts, a message or text, each perhaps as JSON. None if unreadable."""
    try:
        messages = [message for entry in _reply_entries(body) for message in _messages(entry, "assistant")]
        replies = [message for message in messages if message.role == "assistant"]
        return checked(merged(replies)) if replies else None
    except UNREADABLE:
        return None


def _reply_entries(body: Any) -> Sequence[Any]:
    """Of several choices, the first."""
    match json_value(body):
        case None | "":
            return []
        case {"choices": [choice, *_]} | {"generations": [[choice, *_], *_] | [choice, *_]}:
            return [choice.get("message") or choice["text"]]
        case {"candidates": [{"content": entry}, *_]} | {"content": {"parts": _} as entry}:
            return [entry]
        case [{"finish_reason": _} as entry, *_] | {"message": dict(entry)}:
            return [entry]
        case {"output": output} | {"messages": output} | [{"object": "response", "output": output}]:
            return _reply_entries(output)
        case [{"type": "text" | "tool_use" | "thinking"}, *_] as blocks:
            return [{"role": "assistant", "content": blocks}]
        case [{"toolCallId": _, "toolName": _}, *_] as calls:
            return [{"role": "assistant", "tool_calls": calls}]
        case [dict(), *_] as entries:
            return list(entries)
        case {"role": _} | {"content": _} | {"type": _} as entry:
            return [entry]
    return [as_text(body)]


def has_text(request: Sequence[Message]) -> bool:
    """False where the tracer was told to leave the text out, and wrote nothing or a placeholder."""
    sent = (message for message in reversed(request) if message.role in ("user", "tool"))
    said = next(filter(None, (message.text or message.attachments for message in sent)), "")
    return bool(said) and not (isinstance(said, str) and said in _REDACTED)


def _messages(entry: Any, role: str = "user") -> list[Message]:
    if isinstance(entry, str):
        entry = {"role": role, "content": entry}
    entry = without_markers(entry)
    if fields := langchain_fields(entry):
        return from_langchain(fields)
    if "role" not in entry and "type" in entry:
        return [message_from_item(entry) or Message("assistant", attachments=(entry,))]
    if has_otel_parts(entry):
        entry = entry_from_parts(entry)
    if entry.get("role") == "tool" and is_tool_schema(entry.get("content")):
        return []
    return list(map(_marked, from_any(_in_openai_form(entry, role))))


def is_tool_schema(value: Any) -> bool:
    """Langfuse's handler for LangChain lists the tools on offer as if they were results."""
    schema = part(value, "function") or value
    return bool(part(schema, "name") and (part(schema, "parameters") or part(schema, "input_schema")))


def _in_openai_form(entry: Data, default_role: str) -> Data:
    """Tracers write LangChain's messages half in OpenAI's form, and may give a tool's name as the role."""
    role, content = entry.get("role", default_role), entry.get("content")
    if role is None or not entry.keys() & {"role", "content"}:
        raise Damage("it is not a message")
    extras = entry.get("additional_kwargs") or {}
    calls = entry.get("tool_calls") or extras.get("tool_calls") or ()
    return {
        **entry,
        "role": role if role in _ROLES else "tool",
        "content": as_text(content) if isinstance(content, dict | int | float) else content,
        "tool_calls": list(map(_call_in_openai_form, calls)),
    }


def _call_in_openai_form(call: Data) -> Data:
    if "function" in call or "custom" in call:
        return call
    arguments = first_of(call, "args", "arguments", "input") or {}
    function = {"name": first_of(call, "name", "toolName"), "arguments": arguments}
    return {"id": first_of(call, "toolCallId", "call_id", "id"), "function": function}


def _marked(message: Message) -> Message:
    """An agent with no tool calls sends a result as a user's message."""
    if message.role == "user" and message.text.startswith(_OBSERVATIONS):
        return replace(message, origin="observation")
    return message


def _system_entry(system: Any) -> Data:
    parts = json_value(system)
    if isinstance(parts, dict) and "parts" in parts:
        parts = parts["parts"]
    is_parts = isinstance(parts, list) and all(isinstance(one, dict) for one in parts)
    return {"role": "system", "parts" if is_parts else "content": parts if is_parts else system}


def _tools(schemas: Iterable[Any]) -> Iterable[Tool]:
    for schema in map(json_value, schemas):
        if declared := first_of(schema, "function_declarations", "functionDeclarations"):
            yield from _tools(declared)
            continue
        tool = tool_from_openai({"parameters": schema.get("inputSchema"), **schema})
        parameters = dict(json_value(tool.parameters))
        check_depth(parameters.values())
        yield Tool(text(tool.name), text(tool.description), parameters)
