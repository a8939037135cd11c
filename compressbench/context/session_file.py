"""The library's own file format for a session."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from compressbench.context.events import Event
from compressbench.context.session import Session
from compressbench.errors import FileError, SessionError
from compressbench.files import StrPath, check_schema, validate, write_atomic

SCHEMA = "compressbench/session@1"


@dataclass
class _Saved:
    name: str
    format: str
    notes: list[str]
    skipped: dict[str, int]
    log: list[Annotated[Event, Field(discriminator="type")]]
    threads: dict[str, dict[str, Any]]


def session_to_data(session: Session) -> dict[str, Any]:
    return {
        "schema": SCHEMA,
        "name": session.name,
        "format": session.format,
        "notes": list(session.notes),
        "skipped": dict(session.skipped),
        "log": [asdict(event) for event in session.log],
        "threads": {name: session_to_data(thread) for name, thread in session.threads.items()},
    }


def session_from_data(data: Any, source: StrPath) -> Session:
    """`source` names the file in errors."""
    check_schema(data, SCHEMA, source)
    saved = validate(_Saved, data, source)
    try:
        session = Session(saved.log, name=saved.name, format=saved.format)
    except SessionError as error:
        raise FileError(f"{source} is damaged: {error}") from None
    session.notes += saved.notes
    session.skipped.update(saved.skipped)
    session.threads = {name: session_from_data(thread, source) for name, thread in saved.threads.items()}
    return session


def save_session(session: Session, path: StrPath) -> Path:
    return write_atomic(path, json.dumps(session_to_data(session), ensure_ascii=False))
