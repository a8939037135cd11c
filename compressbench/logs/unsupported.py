"""Formats that are known and not read, so that a refusal can name them and none is taken for another."""

from pathlib import Path
from typing import Any

from compressbench.errors import FileError

_INSPECT = "an Inspect evaluation log", "save each sample's messages as a list"
_TO_OTLP = "export the traces as OTLP JSON"
_BY_NAME = {
    "*.eval": _INSPECT,
    "opencode.db": ("OpenCode's database", "write a session out with `opencode export`"),
    "*.binpb": ("Protocol Buffers", _TO_OTLP),
    "*.pb": ("Protocol Buffers", _TO_OTLP),
    "*.gz": ("compressed with gzip", "unpack it with gunzip"),
    "*.csv": ("a CSV table", "export it as JSON lines"),
    "*.parquet": ("a Parquet table", "export it as JSON lines"),
}


class UnsupportedLog(FileError):
    """`kind` says what the file is."""

    kind = ""


def name_of(path: Path) -> tuple[str, str] | None:
    """What a file's name says that it is, and what to do instead."""
    return next((known for pattern, known in _BY_NAME.items() if path.match(pattern)), None)


def kind_of(record: Any) -> tuple[str, str | None] | None:
    """What one of a file's first records shows that it is, and what to do instead, if anything."""
    match record:
        case {"eval": {"task": _}, "status": _} | {"epoch": _, "target": _, "messages": _, "events": _}:
            return _INSPECT
        case {"type": "session.start", "data": _}:
            return "a Copilot CLI log", "its OpenTelemetry export has each call's usage"
        case {"kind": "SystemPromptEvent" | "MessageEvent" | "ActionEvent", "source": _}:
            return "a list of OpenHands events", "use its completion logs"
        case {"info": _, "data": {"spans": _}}:
            return "an MLflow trace", _TO_OTLP
        case {"traceId": _, "id": _, "localEndpoint": _}:
            return "a Zipkin trace", _TO_OTLP
        case {"context.span_id": _}:
            return "a Phoenix data frame", _TO_OTLP
        case {"span_attributes": _, "root_span_id": _}:
            return "a Braintrust log", None
        case {"op_name": _, "trace_id": _}:
            return "a list of Weave calls", None
        case {"request_body": _, "response_body": _}:
            return "a Helicone export", None
        case {"ts": _, "type": "say" | "ask"}:
            return "what Cline shows of a task", "name the task's folder"
        case {"messages_path": _, "session_id": _} | {"source_message_count": _, "messages": _}:
            return "what Cline keeps beside a session", "name the file that ends in .messages.json"
    return None


def refusal(path: Path, kind: str, advice: str | None) -> UnsupportedLog:
    instead = f"; {advice}" if advice else ""
    error = UnsupportedLog(f"{path} is {kind}, which compressbench does not read{instead}")
    error.kind = kind
    return error
