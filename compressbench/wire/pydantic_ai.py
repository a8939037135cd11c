"""pydantic-ai's messages. They are read as they are dumped to JSON, so that a log needs no pydantic-ai."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from compressbench.message import Message, ToolCall, Usage
from compressbench.wire.content import as_text, json_bytes, json_object, merged, part, split_blocks, whole
from compressbench.wire.foreign import provider_summary, with_blocks_as_text
from compressbench.wire.patch import paired_calls
from compressbench.wire.reasoning import keeps_reasoning

Dumped = Mapping[str, Any]

REPLY = -1
"""Stands for all the parts of a response that make up the model's reply."""

_FILES = ("binary", "image-url", "audio-url", "video-url", "document-url", "uploaded-file")


def from_pydantic_ai(entry: Dumped) -> dict[int, Message]:
    """The messages of a request or a response, by part number, in the order that a model reads them."""
    if entry["kind"] == "response":
        return _from_response(entry)
    read = [(number, _from_request(data)) for number, data in enumerate(entry["parts"])]
    found = [(number, with_blocks_as_text(message)) for number, message in read if message]
    return dict(sorted(found, key=lambda pair: pair[1].role != "tool"))


def _from_request(data: Dumped) -> Message | None:
    content, kind = data.get("content"), data["part_kind"]
    if kind == "user-prompt":
        return _prompt(content)
    text, files = _text_and_files(content)
    if data.get("tool_name"):
        is_error = kind == "retry-prompt" or data.get("outcome", "success") != "success"
        return Message("tool", text, tool_call_id=data["tool_call_id"], is_error=is_error, attachments=files)
    if kind == "system-prompt":
        return Message("system", text)
    if text or files:
        return Message("user", text, origin="injected", attachments=files)
    return None


def _prompt(content: Any) -> Message:
    items = content if isinstance(content, list) else [content or ""]
    text, attachments = split_blocks(
        [_plain_text(item) for item in items if part(item, "kind") != "cache-point"]
    )
    return Message("user", text, attachments=attachments)


def _text_and_files(content: Any) -> tuple[str, tuple[Dumped, ...]]:
    """pydantic-ai sends the files in a result apart, and what is not text as compact JSON."""
    items: list[Any] = content if isinstance(content, list) else [content]
    if files := tuple(item for item in items if part(item, "kind") in _FILES):
        rest = [item for item in items if item not in files]
        content = rest[0] if len(rest) == 1 else rest or None
    if content is None or isinstance(content, str):
        return content or "", files
    return json_bytes(content).decode(), files


def _plain_text(item: Any) -> Any:
    return item["content"] if part(item, "kind") == "text-content" else item


def _from_response(entry: Dumped) -> dict[int, Message]:
    found: dict[int, Message] = {}
    said: list[Message] = []
    thoughts: list[Dumped] = []
    for number, data in enumerate(entry["parts"]):
        match data["part_kind"]:
            case "text":
                said.append(Message("assistant", data["content"]))
            case "thinking":
                said.append(Message("assistant", reasoning=data["content"]))
                thoughts.append({"type": "thinking", "signature": data.get("signature")})
            case "tool-call":
                arguments = _arguments(data.get("args") or {}, entry.get("provider_name"))
                call = ToolCall(data["tool_call_id"], data["tool_name"], arguments)
                said.append(Message("assistant", tool_calls=(call,)))
            case "compaction":
                found[number] = provider_summary(data)
            case kind:  # a file, or a tool that the provider ran
                held = data.get("content") or data.get("args") or data.get("transcript")
                said.append(Message("assistant", attachments=({"type": kind, "content": held},)))
    reply = replace(merged(said), native={"pydantic-ai": thoughts} if thoughts else None)
    return found | {REPLY: with_blocks_as_text(reply)}


def _arguments(given: Any, provider: str | None) -> str:
    """As pydantic-ai sends them: an object to Anthropic, and compact JSON to the others."""
    parsed = json_object(given) if isinstance(given, str) else given
    if parsed is None:
        return str(given)
    return as_text(parsed) if provider == "anthropic" else json_bytes(parsed).decode()


def usage_from_pydantic_ai(data: Dumped) -> Usage:
    """Counts that a provider did not give are 0 here."""
    sent = whole(data.get("input_tokens"), data.get("request_tokens"))
    if not sent:
        return Usage()
    reasoning = data.get("output_reasoning_tokens") or part(data, "details", "reasoning_tokens")
    return Usage(
        input_tokens=sent,
        cache_read_tokens=whole(data.get("cache_read_tokens")),
        cache_write_tokens=whole(data.get("cache_write_tokens")),
        cache_write_1h_tokens=whole(data.get("cache_write_1h_tokens")),
        output_tokens=whole(data.get("output_tokens"), data.get("response_tokens")),
        reasoning_tokens=whole(reasoning),
    )


def to_pydantic_ai(message: Message, *, tool: str | None = None) -> Any:
    """A new request or response. `tool` names the tool that wrote a result."""
    from pydantic_ai import messages as types

    if message.role == "assistant":
        text = [types.TextPart(message.text)] if message.text else []
        calls = [types.ToolCallPart(call.name, call.arguments, call.id) for call in message.tool_calls]
        return types.ModelResponse([*text, *calls])
    if message.role == "system":
        return types.ModelRequest([types.SystemPromptPart(message.text)])
    return types.ModelRequest([_new_part(message, message.text, tool)])


def _new_part(message: Message, content: Any, tool: str | None) -> Any:
    from pydantic_ai.messages import ToolReturnPart, UserPromptPart

    if message.role != "tool":
        return UserPromptPart(content)
    outcome: Any = "failed" if message.is_error else "success"
    return ToolReturnPart(tool or "", content, message.tool_call_id or "", outcome=outcome)


def edited_pydantic_ai(original: Any, old: Mapping[int, Message], new: Mapping[int, Message]) -> Any:
    """A copy of the request or response that was read as `old`, which says `new`. A part left out goes."""
    parts = []
    for number, given in enumerate(original.parts):
        if number not in old:
            if original.kind == "request" or REPLY in new:
                parts.append(given)
        elif new.get(number) == old[number]:
            parts.append(given)
        elif number in new:
            parts.append(_edited_part(given, old[number], new[number]))
    if REPLY in new and new[REPLY] != old[REPLY]:
        parts = _edited_reply(parts, old[REPLY], new[REPLY])
    return replace(original, parts=parts)


def _edited_part(given: Any, old: Message, new: Message) -> Any:
    items = given.content if isinstance(given.content, list | tuple) else [given.content]
    files = [item for item in items if getattr(item, "kind", None) in _FILES]
    kept = [file for file, read in zip(files, old.attachments, strict=False) if read in new.attachments]
    kept += [item for item in items if getattr(item, "kind", None) == "cache-point"]
    content = [new.text, *kept] if kept else new.text
    if given.part_kind in ("system-prompt", "user-prompt", "tool-return") and old.is_error == new.is_error:
        return replace(given, content=content)
    return _new_part(new, content, getattr(given, "tool_name", None))  # a retry would add its own words again


def _edited_reply(parts: list[Any], old: Message, new: Message) -> list[Any]:
    from pydantic_ai.messages import TextPart

    calls, written = paired_calls(old, new), []
    for given in parts:
        if given.part_kind == "tool-call":
            if call := next(calls):
                written.append(given if call in old.tool_calls else replace(given, args=call.arguments))
        elif given.part_kind == "thinking":
            if keeps_reasoning(old, new):
                written.append(given)
        elif given.part_kind != "text" or old.text == new.text:
            written.append(given)
    if new.text and old.text != new.text:
        others = (at for at, one in enumerate(written) if one.part_kind not in ("thinking", "compaction"))
        written.insert(next(others, len(written)), TextPart(new.text))
    return written
