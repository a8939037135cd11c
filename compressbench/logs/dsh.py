"""DeepSeek Harness (DSH) session logs, formats v0 to v4.

Checkpoints are by `dsh summary`, `prune` or `system-prompt`. Tests check v0, v3 and v4 against the requests
that the runtime sent.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from compressbench.errors import FileError
from compressbench.logs.base import (
    COPIED,
    Head,
    checked,
    folder_name,
    model_call,
    note,
    offer_tools,
    text,
    text_or_none,
)
from compressbench.logs.records import Cursor, Damage, Records
from compressbench.message import Message, Usage
from compressbench.session.events import Append, Call, CompactionEnd, CompactionStart, CompactionSummary
from compressbench.session.session import Session
from compressbench.wire.dsh import MESSAGE_TYPES, is_known, message_from_dsh, text_of, usage_from_dsh

NEWEST_FORMAT = 4
_FILE_NAME = re.compile(r"session(?:\.v(\d+))?\.jsonl(?:\.zstd)?")
_REPLACED_BY = {"tool/result": "dsh prune", "system/message": "dsh system-prompt"}


def file_version(path: Path) -> int | None:
    """The format version in the name of a log that DSH wrote, or None for any other name."""
    match = _FILE_NAME.fullmatch(path.name)
    return int(match[1] or 0) if match else None


def newest_log(folder: Path) -> Path | None:
    """A migration leaves older versions of a session's log in its folder."""
    logs = [path for path in sorted(folder.glob("session*")) if file_version(path) is not None]
    return max(logs, key=lambda path: file_version(path) or 0, default=None)


def sniff(record: Any) -> Head | None:
    match record:
        case {"type": "session", "version": _} if "timestamp" not in record:  # as others' headers have
            is_subagent = record.get("origin") == "subagent" or record.get("delegationDepth")
            parent = text_or_none(record.get("parentSession")) if is_subagent else None
            return Head(text_or_none(record.get("id")), parent)
        case {"type": str(kind), "seq": _, "data": _} if is_known(kind):  # the header is lost
            return Head()
    return None


def read(records: Records) -> Iterator[Session]:
    yield _DshReader().read(_without_gaps(records), records.cursor)


def session_from_events(events: Iterable[Mapping[str, Any]], *, name: str = "dsh") -> Session:
    """From parsed DSH events, with or without the log's header."""
    cursor = Cursor(name, "event")
    session = _DshReader().read(cursor.over(events, "event"), cursor)
    session.name = name
    return session


def _without_gaps(records: Records) -> Iterator[Any]:
    """A lost line or frame can leave a file well formed. It shows only in the events' numbers."""
    expected, broken = None, 0
    for event in records:
        if len(records.broken) > broken:
            expected, broken = None, len(records.broken)  # that gap has its note
        if (seq := event.get("seq")) is None:
            expected = None  # the header, or a packed row of v0 that stands for several events
        elif expected is not None and seq > expected and is_known(event["type"]):
            raise Damage("the events just before this one are missing")
        else:
            expected = max(seq + 1, expected or 0)
        yield event


def _last_usage(stream: Iterable[Mapping[str, Any]]) -> Usage:
    chunks = [entry.get("chunk", {}) for entry in stream]
    usages = [chunk["usage"] for chunk in chunks if chunk.get("type") == "usage"]
    return usage_from_dsh(usages[-1] if usages else None)


class _DshReader:
    def __init__(self) -> None:
        self.session = Session()
        self.skipped = self.session.skipped
        # DSH's surface: each node's seq, and whether it sends anything. An empty one only holds its place.
        self.seqs: list[int | None] = []
        self.sends: list[bool] = []
        self.model: str | None = None
        self.header_system: str | None = None
        self.seed_length = 0
        self.inherited = 0  # how much of the session's log a fork copied from its parent

    def read(self, events: Iterable[Mapping[str, Any]], cursor: Cursor) -> Session:
        with cursor.locating_errors():
            for event in events:
                if event["type"] == "session":
                    self._start(event, cursor)
                else:
                    self._take(event)
                if self.seed_length and event.get("seq", self.seed_length) < self.seed_length:
                    self.inherited = len(self.session.log)
        return self._finish()

    def _start(self, header: Mapping[str, Any], cursor: Cursor) -> None:
        if header.get("version", 0) > NEWEST_FORMAT:
            raise FileError(
                f"{cursor.source} is in a newer DSH format; this version reads up to v{NEWEST_FORMAT}"
            )
        self.session.project = folder_name(header.get("cwd"))
        self.seed_length = header.get("seedLength") or 0

    def _take(self, event: Mapping[str, Any]) -> None:
        session, data = self.session, event.get("data", {})
        match kind := text(event["type"]):
            case "assistant/message":
                model = (data["message"].get("source") or {}).get("model")
                self._call(event, model, usage_from_dsh(data.get("usage")))
                self._place(event)
            case _ if kind in MESSAGE_TYPES:
                self._place(event)
            case "assistant/attempt":
                self._call(event, None, _last_usage(data.get("stream", ())), failed=True)
            case "assistant/chunk":  # before v2, a failed attempt shows only in how its stream ends
                if data["chunk"]["type"] == "finish" and data["chunk"]["reason"]["kind"] == "error":
                    self._call(event, None, Usage(), failed=True)
            case "request/header":
                self._header(data["header"])
            case "compaction/start":
                session.record(CompactionStart(text(data["compactionId"])))
            case "compaction/summary":
                call = self._call(
                    event, data.get("model"), usage_from_dsh(data.get("usage")), purpose="summary"
                )
                session.record(
                    CompactionSummary(text(data["compactionId"]), text_of(data["summary"]), call.model)
                )
            case "compaction/end":
                error = str(data["error"]) if data.get("error") else None
                session.record(CompactionEnd(text(data["compactionId"]), error))
            case "session/end-seed" if data.get("inherited"):
                self.inherited = len(session.log)
            case _ if not is_known(kind):
                self.skipped[kind] += 1

    def _call(self, event: Mapping[str, Any], model: Any, usage: Usage, **more: Any) -> Call:
        call = model_call(
            model or self.model, usage, event["time"] / 1000 if "time" in event else None, **more
        )
        self.session.record(call)
        return call

    def _place(self, event: Mapping[str, Any]) -> None:
        message = message_from_dsh(event)
        message, operation = message and checked(message), event.get("surfaceOp", "append")
        if operation == "append":
            start = stop = len(self.seqs)
            if message:
                self.session.append(message)
        else:
            start = self._position(operation["startSeq" if "startSeq" in operation else "start"])
            stop = self._position(operation["endSeq" if "endSeq" in operation else "end"]) + 1
            if stop <= start:
                raise Damage("it replaces a range that ends before it starts")
            self.session.replace(
                sum(self.sends[:start]),
                sum(self.sends[:stop]),
                [message] if message else [],
                by=_REPLACED_BY.get(event["type"], "dsh summary"),
            )
        self.seqs[start:stop], self.sends[start:stop] = [event.get("seq")], [message is not None]

    def _position(self, seq: int) -> int:
        if seq not in self.seqs:
            raise Damage("it replaces an event that the model does not see")
        return self.seqs.index(seq)

    def _header(self, header: Mapping[str, Any]) -> None:
        self.model = header.get("config", {}).get("model")
        if isinstance(tools := header.get("tools", []), str):
            note(self.session, "The log has a placeholder where the tools' schemas were.")
        else:
            offer_tools(self.session, tools)
        if (system := header.get("system")) and system != self.header_system:
            self._set_system(Message("system", text(system)))

    def _set_system(self, message: Message) -> None:
        """Before v3 the system prompt is part of the header, which is logged after the first prompt."""
        old = int(self.header_system is not None)
        if old or self.session.checkpoints or self.session.calls:
            self.session.replace(0, old, [message], by=_REPLACED_BY["system/message"])
        else:
            notes, self.session = self.session.notes, Session([Append(message), *self.session.log])
            self.session.notes = notes
        self.seqs[:old], self.sends[:old] = [None], [True]
        self.header_system = message.text

    def _finish(self) -> Session:
        session = self.session
        if self.inherited:
            copied = [event for event in session.log[: self.inherited] if not isinstance(event, Call)]
            session = Session([*copied, *session.log[self.inherited :]])
            session.notes = [*self.session.notes, COPIED]
        for bracket in sorted(session.open_compactions):
            session.record(CompactionEnd(bracket, "the log ends before this compaction does"))
            note(session, "A compaction was still open when the log ended.")
        session.format, session.skipped = "dsh", self.skipped
        session.project = self.session.project
        return session
