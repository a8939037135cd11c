"""The JSON form of a report, and what is left out of it so that it is safe to share."""

import io
import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from operator import itemgetter
from typing import Any, TypeVar

from msgspec import to_builtins
from msgspec.structs import asdict

from compressbench.engine.records import Run, Section
from compressbench.errors import FileError
from compressbench.facts.record import FactRecord
from compressbench.files import StrPath, check_schema, validate
from compressbench.report.columns import Column, pack, unpack
from compressbench.version import __version__

T = TypeVar("T")
SCHEMA = "compressbench/report@3"

_WITHHELD = "its reducer gave a warning, which is not saved because it may quote the log"


@dataclass(kw_only=True)
class Saved:
    schema: str = SCHEMA
    written_by: str = f"compressbench {__version__}"
    tolerance: float
    transcripts: bool
    sections: list[Section]


def to_json(saved: Saved) -> bytes:
    """Runs are encoded one at a time, since as plain data they would take many times the file's size."""
    out = io.BytesIO()
    for section in _writing_list(out, replace(saved, sections=[]), saved.sections):
        runs = _recoded(map(_run_data, section.runs), saving=True)
        for run in _writing_list(out, replace(section, runs=[]), runs):
            out.write(_encoded(run))
    return out.getvalue()


def _writing_list(out: io.BytesIO, record: Saved | Section, items: Iterable[T]) -> Iterator[T]:
    """Write a record whose last field is an empty list. The caller writes each item into that list."""
    opening = _encoded(to_builtins(record))
    assert opening.endswith(b"[]}")
    out.write(opening.removesuffix(b"]}"))
    for number, item in enumerate(items):
        if number:
            out.write(b",")
        yield item
    out.write(b"]}")


def _run_data(run: Run) -> dict[str, Any]:
    """With every field of every step, also those at their default, so that they make columns."""
    steps = [asdict(step) | {"recorded": step.recorded and asdict(step.recorded)} for step in run.steps]
    data: dict[str, Any] = to_builtins(replace(run, steps=[]))
    return data | {"steps": steps}


def _encoded(data: object) -> bytes:
    text = json.dumps(data, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
    return text.encode("utf-8", "backslashreplace")  # that is also the JSON for half of a surrogate pair


def _recoded(runs: Iterable[dict[str, Any]], *, saving: bool) -> Iterator[dict[str, Any]]:
    """Each run with its steps and facts packed or unpacked, against the first run of its repetition."""
    for _, together in groupby(runs, itemgetter("repetition")):
        first: dict[str, Column] = {}
        for run in map(dict, together):
            for table in ("steps", "facts"):
                like = first.get(table, Column([]))
                column = Column(run[table] if saving else unpack(run[table], like))
                run[table] = pack(column, like) if saving else column.values
                first.setdefault(table, column)
            yield run


def from_data(data: Any, source: StrPath) -> Saved:
    check_schema(data, SCHEMA, source)
    if data["schema"] == SCHEMA:
        try:
            for section in data["sections"]:
                runs = _recoded(section["runs"], saving=False)
                section["runs"] = [validate(Run, run, source) for run in runs]  # one at a time, for memory
        except (ValueError, TypeError, LookupError):
            raise FileError(f"{source} is damaged: its runs are not as a report saves them") from None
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
    public: dict[int, FactRecord] = {}  # by `id`, since the sides of a replay share most of their facts

    def without_value(fact: FactRecord) -> FactRecord:
        if id(fact) not in public:
            public[id(fact)] = replace(fact, value=None)
        return public[id(fact)]

    def of_logs(run: Run) -> Run:
        withheld = [_WITHHELD] if run.private_notes else []
        return replace(
            run,
            transcript=None,
            notes=[note for note in run.notes if note not in run.private_notes] + withheld,
            private_notes=[],
            facts=list(map(without_value, run.facts)),
            error=run.error and run.error.partition(":")[0],  # an error's message can quote the log
        )

    def live(run: Run) -> Run:
        return replace(run, transcript=None)

    return [
        replace(one, runs=list(map(of_logs if one.traits.replayed else live, one.runs))) for one in sections
    ]
