"""Writing a session as one that DSH resumes."""

import json
import re
import time
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import zstandard

from compressbench.errors import SessionError
from compressbench.files import StrPath, write_atomic
from compressbench.logs.dsh import NEWEST_FORMAT
from compressbench.message import Message
from compressbench.session.edits import unpaired
from compressbench.session.session import Session, check_session
from compressbench.wire.dsh import EVENT_TYPES, to_dsh

_AUTHOR = "compressbench"
_Event = tuple[str, dict[str, Any]]


def export_session(session: Session, home: StrPath, *, cwd: StrPath, compress: bool = True) -> Path:
    """Write what the model now sees as a new session in the DSH home `home`, and return its folder.

    The folder's name is the id to resume, and `cwd` is the project that it belongs to. No existing file is
    touched. Profile `sdk-minimal` needs `compress=False`.
    """
    messages = _exportable(check_session(session).messages)
    project = str(Path(cwd).expanduser().resolve())
    name, now = f"session-{uuid.uuid4()}", round(time.time() * 1000)
    header = {"type": "session", "version": NEWEST_FORMAT, "id": name, "createdAt": now, "cwd": project}
    events = []
    for seq, (kind, data) in enumerate(_events(messages)):
        events.append({"type": kind, "seq": seq, "time": now, "data": data})
        if kind in EVENT_TYPES.values():
            events[-1]["surfaceOp"] = "append"
    # DSH wants the header alone in the first frame.
    frames = [_lines([header | {"isSeeded": False, "delegationDepth": 0}]), _lines(events)]
    if compress:
        frames = [zstandard.ZstdCompressor(write_checksum=True).compress(frame) for frame in frames]
    folder = Path(home).expanduser() / "sessions" / _project_folder(project) / name
    write_atomic(folder / f"session.v{NEWEST_FORMAT}.jsonl{'.zstd' if compress else ''}", b"".join(frames))
    return folder


def _exportable(messages: list[Message]) -> list[Message]:
    """With one system message, at the head, where DSH will put its own."""
    if not messages:
        raise SessionError("the session has no message to export")
    if faults := unpaired(messages):
        raise SessionError(f"DSH could not resume this session: {faults[0]}")
    ids = [[call.id for call in message.tool_calls] for message in messages]
    if any(len(set(filter(None, calls))) < len(calls) for calls in ids):
        raise SessionError("DSH could not resume this session: a tool call has no id of its own")
    if any(message.attachments for message in messages):
        raise SessionError(
            "the session shows images or files, which cannot be exported; squeeze them away first"
        )
    head, *rest = messages if messages[0].role == "system" else [Message("system"), *messages]
    return [
        head,
        *(replace(one, role="user", origin="injected") if one.role == "system" else one for one in rest),
    ]


def _events(messages: Sequence[Message]) -> Iterator[_Event]:
    """A turn for each prompt and a step for each reply, as DSH checks when it resumes."""
    turn, step, replied = 1, 1, False
    yield from [("turn/start", {"turn": 1}), ("step/start", {"turn": 1, "step": 1})]
    for message in messages:
        if replied and message.role != "tool":
            yield "step/end", {"turn": turn, "step": step}
            if message.is_prompt:
                yield "turn/end", {"turn": turn, "reason": {"kind": "completed"}}
                turn, step = turn + 1, 0
                yield "turn/start", {"turn": turn}
            step, replied = step + 1, False
            yield "step/start", {"turn": turn, "step": step}
        place, data = {"turn": turn, "step": step}, to_dsh(message, _AUTHOR, _AUTHOR)
        if message.role == "assistant":
            replied = True
            yield "assistant/message", {**place, "message": data, "stream": []}
            for call in map(asdict, message.tool_calls):
                yield "tool/call", {**place, "callId": call.pop("id"), **call}
        else:
            yield EVENT_TYPES[message.role], data if message.role == "user" else {**place, "message": data}
    yield "step/end", {"turn": turn, "step": step}
    yield "turn/end", {"turn": turn, "reason": {"kind": "completed"}}


def _lines(records: Sequence[dict[str, Any]]) -> bytes:
    return "".join(f"{json.dumps(record)}\n" for record in records).encode()


def _project_folder(cwd: str) -> str:
    """DSH's name for it: separators become a dash, and other odd UTF-16 units `~XXXX`."""

    def escaped(match: re.Match[str]) -> str:
        return "~" + match[0].encode("utf-16-be", "surrogatepass").hex("~", 2).upper()

    readable = re.sub(r"[^A-Za-z0-9._-]", escaped, re.sub(r"[/\\:]+", "-", cwd))
    return f"--{(readable.lstrip('-') or 'root')[:251]}--"
