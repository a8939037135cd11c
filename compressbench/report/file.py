"""The JSON form of a report, and what is left out of it so that it is safe to share."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from msgspec import to_builtins

from compressbench.engine.records import Run, Section
from compressbench.errors import FileError
from compressbench.files import StrPath, check_schema, validate
from compressbench.version import __version__

SCHEMA = "compressbench/report@3"

_WITHHELD = "its reducer gave a warning, which is not saved because it may quote the log"


@dataclass(kw_only=True)
class Saved:
    schema: str = SCHEMA
    written_by: str = f"compressbench {__version__}"
    tolerance: float
    transcripts: bool
    sections: list[Section]


def to_json(saved: Saved) -> str:
    return json.dumps(to_builtins(saved), ensure_ascii=False, allow_nan=False)


def from_data(data: Any, source: StrPath) -> Saved:
    check_schema(data, SCHEMA, source)
    saved = validate(Saved, data, source)
    for section in saved.sections:
        if len(section.sides) < 2 or {run.side for run in section.runs} - {
            side.name for side in section.sides
        }:
            raise FileError(f"{source} is damaged: the runs of {section.scenario!r} do not match its sides")
        if data["schema"] != SCHEMA:
            _migrate(section)
    return saved


def _migrate(section: Section) -> None:
    """Fill the fields that `report@3` added, from the text in which earlier versions held them."""
    section.endings = [note for note in section.notes if note.startswith("The study ")]
    section.notes = [note for note in section.notes if note not in section.endings]
    for side in section.sides:
        label = side.reducer or ""
        side.recoverable = "Recoverable(" in label
        side.loss_is_bound = "Compact(" in label and "summarizer=" not in label


def without_private_text(sections: Sequence[Section]) -> list[Section]:
    """With no transcript, and no text from a user's logs."""
    return [
        replace(section, runs=[_public(run, replayed=section.traits.replayed) for run in section.runs])
        for section in sections
    ]


def _public(run: Run, *, replayed: bool) -> Run:
    if not replayed:
        return replace(run, transcript=None)
    withheld = [_WITHHELD] if run.private_notes else []
    return replace(
        run,
        transcript=None,
        notes=[note for note in run.notes if note not in run.private_notes] + withheld,
        private_notes=[],
        facts=[replace(fact, value=None) for fact in run.facts],
        error=run.error and run.error.partition(":")[0],  # an error's message can quote the log
    )
