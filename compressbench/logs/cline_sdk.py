"""A session of Cline 3 or its SDK: `ID.messages.json`, with `ID.json` and `ID.compaction.json` beside it.

The messages are the whole history. Cline keeps only its latest compaction, and bills no summary's call.
Checkpoints are by `cline compact`.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from compressbench.logs.base import (
    Head,
    checked,
    compact,
    folder_name,
    mended,
    model_call,
    text,
    text_or_none,
)
from compressbench.logs.records import Records
from compressbench.message import Message, Usage
from compressbench.session.events import Call
from compressbench.session.session import Session
from compressbench.wire.content import as_text, part, whole
from compressbench.wire.foreign import from_any

Data = Mapping[str, Any]

_LONGEST_TEXT = 8000  # characters, as in 3.0.76
_CUT = "\n\n...[truncated]...\n\n"


def sniff(record: Any) -> Head | None:
    match record:
        case {"sessionId": str(session), "agent": "lead" | "subagent" | "teammate", "messages": list()}:
            parent = text_or_none(part(record, "origin", "parentThreadId"))
            return Head(session, parent=parent, is_document=True)
    return None


def read(records: Records) -> Iterator[Session]:
    for log in records:
        session = Session(format="cline")
        session.program.version = text_or_none(part(log, "origin", "version"))
        session.project = folder_name(_beside(records.path, ".json", session).get("cwd"))
        compaction = _beside(records.path, ".compaction.json", session)
        if prompt := log.get("system_prompt"):
            session.append(Message("system", text(prompt)))
        for entry in records.cursor.over(log["messages"], "message"):
            if entry["role"] == "assistant" and _is_sent(entry):
                session.record(_call(entry))
            for message in _messages(entry):
                session.append(message)
            if compaction.get("source_last_message_key") == f"id:{entry.get('id')}":
                _compact(session, compaction)
        yield session


def _beside(log: Path, suffix: str, session: Session) -> Data:
    """What the file with the log's id and this suffix holds, if there is one."""
    stem, found, _ = log.name.partition(".messages.json")
    if not found:
        return {}
    path = log.with_name(stem + suffix)
    session.sources.append(path.resolve())
    return next(iter(Records(path)), {}) if path.exists() else {}


def _is_sent(entry: Data) -> bool:
    """An error is kept as a reply that only the user sees."""
    return not part(entry, "metadata", "displayOnly")


def _call(reply: Data) -> Call:
    metrics = reply.get("metrics") or {}
    sent, read, written = (
        whole(metrics.get(f"{kind}Tokens")) for kind in ("input", "cacheRead", "cacheWrite")
    )
    cached = (read or 0) + (written or 0)
    if sent is not None and sent < cached:  # early versions left cached tokens out of the input
        sent += cached
    usage = Usage(
        input_tokens=sent or None,
        cache_read_tokens=read,
        cache_write_tokens=written,
        output_tokens=whole(metrics.get("outputTokens")),
        cost=float(metrics.get("cost") or 0) or None,
    )
    milliseconds = whole(reply.get("ts"))
    return model_call(part(reply, "modelInfo", "id"), usage, milliseconds and milliseconds / 1000)


def _messages(entry: Data) -> list[Message]:
    if not _is_sent(entry):
        return []
    content = entry["content"]
    if isinstance(content, list):
        content = list(map(_as_sent, content))
    messages = list(map(checked, from_any({"role": entry["role"], "content": content})))
    if part(entry, "metadata", "kind") == "compaction_summary":
        return [replace(message, origin="checkpoint") for message in messages]
    if part(entry, "metadata", "userRunSpan") == 0:  # a reminder, which stands for no prompt of the user's
        return [replace(one, origin="injected") if one.role == "user" else one for one in messages]
    return messages


def _as_sent(block: Data) -> Data:
    """A tool's result may be any data, which is sent as JSON."""
    result = block.get("content")
    is_blocks = isinstance(result, list) and all(part(one, "type") for one in result)
    if block.get("type") != "tool_result" or is_blocks:
        return block
    return {**block, "content": as_text(_shortened(result))}


def _shortened(value: Any) -> Any:
    """The log has a result's texts whole, but Cline sends a long one without its middle."""
    if isinstance(value, list):
        return list(map(_shortened, value))
    if isinstance(value, dict):
        return {key: _shortened(inner) for key, inner in value.items()}
    if not isinstance(value, str) or len(value) <= _LONGEST_TEXT:
        return value
    half = (_LONGEST_TEXT - len(_CUT)) // 2
    return value[:half] + _CUT + value[-half:]


def _compact(session: Session, compaction: Data) -> None:
    kept = [message for entry in compaction["messages"] for message in _messages(entry)]
    surface = [*(one for one in session.messages if one.role == "system"), *mended(session, kept)]
    if summary := next((one.text for one in kept if one.origin == "checkpoint"), None):
        compact(session, surface, summary=summary, by="cline compact")
    else:
        session.rewrite(surface, by="cline truncate")
