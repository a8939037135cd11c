"""Which format a file is in, and whose log it is, from its first records."""

from dataclasses import dataclass, field
from itertools import islice
from typing import Any, Literal

from compressbench.errors import FileError
from compressbench.logs.records import Records

Format = Literal["saved", "dsh", "codex", "claude-code", "atif", "swe-agent", "request", "list", "lines"]
_DOCUMENTS = ("saved", "atif", "swe-agent", "request", "list")


@dataclass(frozen=True, slots=True)
class Head:
    """A log's format, the record that showed it, its session's id and, for a subagent, its parent's."""

    format: Format
    record: Any = field(repr=False)
    id: str | None = None
    parent: str | None = None


def detect(records: Records) -> Head | None:
    """None for JSON that is no log, and for an empty file."""
    with records.cursor.blame():
        for record in (values := iter(records)):
            if head := _recognize(record):
                if head.format in _DOCUMENTS and list(islice(values, 1)):
                    raise FileError(
                        f"{records.path} goes on at {records.cursor}, after a whole conversation; "
                        "put each in a file of its own"
                    )
                return head
            if not (isinstance(record, dict) and "type" in record):
                break  # only Claude Code starts with lines that do not give it away, and they have a type
    return None


def _recognize(record: Any) -> Head | None:
    match record:
        case {"schema": str(schema)} if schema.startswith("compressbench/session@"):
            return Head("saved", record)
        case {"type": "session", "version": _} if "timestamp" not in record:  # as others' headers have
            is_subagent = record.get("origin") == "subagent" or record.get("delegationDepth")
            parent = _id(record.get("parentSession")) if is_subagent else None
            return Head("dsh", record, _id(record.get("id")), parent)
        case {"type": "session_meta", "payload": dict(meta)}:
            return Head("codex", record, _id(meta.get("id")), _codex_parent(meta))
        case {"type": _, "uuid": _} if "parentUuid" in record or "sessionId" in record:
            session = _id(record.get("sessionId"))
            return Head(
                "claude-code", record, *((None, session) if record.get("isSidechain") else (session,))
            )
        case {"schema_version": str(version)} if version.startswith("ATIF-v"):
            return Head("atif", record)
        case {"history": _, "trajectory": _}:
            return Head("swe-agent", record)
        case {"messages": [{"role": _}, *_]}:
            return Head("request", record)
        case [{"role": _} as first, *_] if "content" in first:
            return Head("list", record)
        case {"role": _, "content": _}:
            return Head("lines", record)
    return None


def _codex_parent(meta: dict[str, Any]) -> str | None:
    match meta.get("source"):
        case {"subagent": {"thread_spawn": {"parent_thread_id": str(parent)}}}:
            return parent
        case {"subagent": _}:
            return _id(meta.get("parent_thread_id"))
    return None


def _id(value: Any) -> str | None:
    return value if isinstance(value, str) else None
