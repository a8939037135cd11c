"""The logs of pi, and of OpenClaw, which builds on it: a list of entries, and since version 2 a tree.

Checkpoints are by `pi compact` or `branch`.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from compressbench.logs.base import (
    COPIED,
    Head,
    Turns,
    checked,
    compact,
    folder_name,
    mended,
    model_call,
    note,
    text,
    text_or_none,
)
from compressbench.logs.records import Records
from compressbench.message import Message, Usage
from compressbench.session.events import NO_USAGE, Call
from compressbench.session.session import Session
from compressbench.wire.content import part, whole
from compressbench.wire.foreign import from_any

Data = Mapping[str, Any]

_NOT_MESSAGES = (
    "custom",
    "label",
    "leaf",
    "model_change",
    "session_info",
    "thinking_level_change",
)
_MADE_BY_OPENCLAW = ("delivery-mirror", "gateway-injected")
_ID_IN_PATH = re.compile(r"([0-9a-f-]{36})\.jsonl$")


def sniff(record: Any) -> Head | None:
    match record:
        case {"type": "session", "id": str(session), "timestamp": _}:
            source = _ID_IN_PATH.search(str(record.get("parentSession") or record.get("branchedFrom")))
            return Head(session, origin=source and source[1], opening=source[1] if source else session)
        case {"type": "message", "message": {"role": _, "timestamp": _}}:  # the header is lost
            return Head()
    return None


def read(records: Records) -> Iterator[Session]:
    reader = _PiReader(records.counted)
    for index, entry in enumerate(records):
        reader.take(entry, index)
    reader.turns.flush(followed=False)
    yield reader.session


@dataclass(eq=False, repr=False, slots=True)
class _Entry:
    """`context` is set on a compaction: all that the model sees after it."""

    parent: "_Entry | None"
    messages: list[Message]
    context: list[Message] | None = None


class _PiReader:
    def __init__(self, counted: set[str]) -> None:
        self.session = Session(format="pi")
        self.turns = Turns(self.session)
        self.counted = counted
        self.copied = frozenset(counted)
        self.entries: dict[str | int, _Entry | None] = {}  # by id, and by place for version 1
        self.tip: _Entry | None = None
        self.last_call = Call()

    def take(self, data: Data, index: int) -> None:
        kind, parent_id = text(data["type"]), data.get("parentId", "")
        if kind == "leaf":  # OpenClaw goes back to the target, and writes the next entry under another
            target = self.entries.get(data["targetId"])
            self.entries.update({data["id"]: target, data.get("appendParentId") or data["id"]: target})
            return
        parent = None if parent_id is None else self.entries.get(parent_id, self.tip)
        if parent is not self.tip:
            self.turns.flush(followed=True)
            self.session.rewrite(self._context(parent), by="pi branch")
        entry = self.tip = _Entry(parent, [])
        self.entries[index] = self.entries[text_or_none(data.get("id")) or index] = entry
        match kind:
            case "message":
                entry.messages = self._messages(data["message"])
            case "session":
                self.session.project = folder_name(data.get("cwd"))
            case "custom_message":
                entry.messages = _injected(data["content"])
            case "branch_summary":
                self.turns.flush(followed=True)
                if call := self._summary_call(data):
                    self.session.record(call)
                entry.messages = _injected(data["summary"])
            case "compaction":
                self._compact(data, entry)
            case _ if kind not in _NOT_MESSAGES:
                self.session.skipped[kind] += 1
        for message in entry.messages:
            self.turns.add(message)

    def _messages(self, data: Data) -> list[Message]:
        if data["role"] == "bashExecution":
            ran = f"Ran `{data['command']}`\n```\n{data.get('output') or ''}\n```"
            return [] if data.get("excludeFromContext") else _injected(ran)
        if data["role"] in ("custom", "hookMessage") or part(data, "provenance", "kind") == "inter_session":
            return _injected(data["content"])
        messages = [replace(checked(message), native=None) for message in from_any(data)]
        return self._record_call(data, messages) if data["role"] == "assistant" else messages

    def _record_call(self, data: Data, messages: list[Message]) -> list[Message]:
        """Record the call behind a reply, if a model made it. Gives the messages that join the history."""
        call = model_call(data.get("model"), _usage(data.get("usage") or {}), _seconds(data))
        is_mirror = data.get("api") == "cli" and call.usage == self.last_call.usage  # a reply, written again
        if is_mirror or call.model in _MADE_BY_OPENCLAW:
            return [replace(message, origin="injected") for message in messages]
        self.last_call, is_empty = call, not data["content"]
        self.turns.flush(followed=True)
        if self._is_new(call):
            self.session.record(
                replace(call, failed=is_empty and data.get("stopReason") in ("aborted", "error"))
            )
        return [] if is_empty else messages

    def _is_new(self, call: Call) -> bool:
        """A branched file starts with copies, which count unless the file that they came from was read."""
        self.counted.add(key := f"{call.model} {call.time}")
        if is_copy := call.time is not None and key in self.copied:
            note(self.session, COPIED)
        return not is_copy

    def _summary_call(self, data: Data) -> Call | None:
        usage = _usage(data.get("usage") or {})
        call = model_call(self.last_call.model, usage, data.get("timestamp"), purpose="summary")
        return call if usage.input_tokens and self._is_new(call) else None

    def _compact(self, data: Data, entry: _Entry) -> None:
        self.turns.flush(followed=True)
        first = self.entries.get(data.get("firstKeptEntryId") or data.get("firstKeptEntryIndex", ""))
        path = list(_ancestors(entry.parent))
        kept = reversed(path[: path.index(first) + 1] if first in path else [])
        summary = Message("user", text(data["summary"]), origin="checkpoint")
        entry.context = [summary, *(message for member in kept for message in member.messages)]
        compact(
            self.session,
            self._context(entry),
            summary=summary.text,
            by="pi compact",
            call=self._summary_call(data),
        )

    def _context(self, tip: _Entry | None) -> list[Message]:
        parts = []
        for entry in _ancestors(tip):
            parts.append(entry.context or entry.messages)
            if entry.context:
                break
        return mended(self.session, (message for messages in reversed(parts) for message in messages))


def _ancestors(entry: _Entry | None) -> Iterator[_Entry]:
    while entry:
        yield entry
        entry = entry.parent


def _injected(content: Any) -> list[Message]:
    return [
        replace(checked(message), origin="injected")
        for message in from_any({"role": "user", "content": content})
    ]


def _seconds(message: Data) -> float | None:
    """A reply's own time is that of its request, in milliseconds."""
    time = whole(message.get("timestamp"))
    return None if time is None else time / 1000


def _usage(data: Data) -> Usage:
    """Here `input` leaves the cached tokens out. Counts and costs that are unknown are written as 0."""
    fresh, read, written = (whole(data.get(key)) or 0 for key in ("input", "cacheRead", "cacheWrite"))
    if whole(data.get("input")) is None or not fresh + read + written:
        return NO_USAGE
    return Usage(
        input_tokens=fresh + read + written,
        cache_read_tokens=read,
        cache_write_tokens=written,
        cache_write_1h_tokens=whole(data.get("cacheWrite1h")),
        output_tokens=whole(data.get("output")),
        reasoning_tokens=whole(data.get("reasoning")),
        cost=float(part(data, "cost", "total") or 0) or None,
    )
