"""pydantic-ai's messages, as `all_messages_json` writes them."""

from collections.abc import Iterator, Mapping
from typing import Any

from compressbench.logs.base import Head, checked, model_call, set_system, start_from_summary, text
from compressbench.logs.message_list import lists, sniff_list
from compressbench.logs.records import Records
from compressbench.message import Message, ToolCall, Usage
from compressbench.session.events import NO_USAGE
from compressbench.session.session import Session
from compressbench.wire.content import as_text, merged, part, split_blocks, whole

Data = Mapping[str, Any]

_FILES = ("binary", "image-url", "audio-url", "video-url", "document-url", "uploaded-file")


def sniff(record: Any) -> Head | None:
    return sniff_list(record, _is_message)


def _is_message(entry: Any) -> bool:
    return part(entry, "kind") in ("request", "response") and "parts" in entry


def read(records: Records) -> Iterator[Session]:
    for entries in lists(records, _is_message):
        session, instructions, sent = Session(format="pydantic-ai"), None, None
        for entry in entries:
            if entry["kind"] == "response":
                _add_response(
                    session, entry, entry.get("request_timestamp") or sent or entry.get("timestamp")
                )
                continue
            sent = entry.get("timestamp")
            if (wanted := entry.get("instructions") or instructions) != instructions:
                set_system(session, text(wanted), had_one=bool(instructions), by="pydantic-ai system-prompt")
                instructions = wanted
            messages = filter(None, map(_from_request, entry["parts"]))
            for message in sorted(messages, key=lambda message: message.role != "tool"):
                session.append(checked(message))
        yield session


def _from_request(data: Data) -> Message | None:
    content, kind = data.get("content"), data["part_kind"]
    if kind == "user-prompt":
        body, attachments = split_blocks(content)
        return Message("user", body, attachments=attachments)
    items: list[Any] = content if isinstance(content, list) else [content]
    if files := tuple(item for item in items if part(item, "kind") in _FILES):
        content = [item for item in items if item not in files] or None
    body = "" if content is None else as_text(content)
    if data.get("tool_name"):
        is_error = kind == "retry-prompt" or data.get("outcome", "success") != "success"
        return Message("tool", body, tool_call_id=data["tool_call_id"], is_error=is_error, attachments=files)
    if kind == "system-prompt":
        return Message("system", body)
    return Message("user", body, origin="injected", attachments=files) if body or files else None


def _add_response(session: Session, entry: Data, time: Any) -> None:
    parts = []
    for data in entry["parts"]:
        match data["part_kind"]:
            case "text":
                parts.append(Message("assistant", data["content"]))
            case "thinking":
                parts.append(Message("assistant", reasoning=data["content"]))
            case "tool-call":
                call = ToolCall(data["tool_call_id"], data["tool_name"], as_text(data.get("args") or {}))
                parts.append(Message("assistant", tool_calls=(call,)))
            case "compaction":
                summary = Message("user", text(data.get("content") or ""))
                start_from_summary(session, summary, by="pydantic-ai compact")
            case kind:  # a file, or a tool that the provider ran
                held = data.get("content") or data.get("args") or data.get("transcript")
                parts.append(Message("assistant", attachments=({"type": kind, "content": held},)))
    session.record(model_call(entry.get("model_name"), _usage(entry.get("usage") or {}), time))
    session.append(checked(merged(parts)))


def _usage(data: Data) -> Usage:
    """Counts that a provider did not give are 0 here."""
    if not (sent := whole(data.get("input_tokens"), data.get("request_tokens"))):
        return NO_USAGE
    return Usage(
        input_tokens=sent,
        cache_read_tokens=whole(data.get("cache_read_tokens")),
        cache_write_tokens=whole(data.get("cache_write_tokens")),
        cache_write_1h_tokens=whole(data.get("cache_write_1h_tokens")),
        output_tokens=whole(data.get("output_tokens"), data.get("response_tokens")),
        reasoning_tokens=whole(
            data.get("output_reasoning_tokens") or part(data, "details", "reasoning_tokens")
        ),
    )
