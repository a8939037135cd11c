"""The JSON form of a report, and what is left out of it so that it is safe to share."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from operator import itemgetter
from typing import Any

from msgspec import to_builtins

from compressbench.engine.records import Run, Section
from compressbench.errors import FileError
from compressbench.facts.record import FactRecord
from compressbench.files import StrPath, check_schema, validate
from compressbench.report.columns import pack, unpack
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
    data = to_builtins(replace(saved, sections=[replace(section, runs=[]) for section in saved.sections]))
    for section, plain in zip(saved.sections, data["sections"], strict=True):
        plain["runs"] = list(_recoded(map(to_builtins, section.runs), saving=True))
    return json.dumps(data, ensure_ascii=False, allow_nan=False, separators=(",", ":"))


def _recoded(runs: Iterable[dict[str, Any]], *, saving: bool) -> Iterator[dict[str, Any]]:
    """Each run with its steps and facts packed or unpacked, against the first run of its repetition."""
    for _, together in groupby(runs, itemgetter("repetition")):
        first: dict[str, list[Any]] = {}
        for run in together:
            for table in ("steps", "facts"):
                recoded = (pack if saving else unpack)(run[table], first.get(table, []))
                first.setdefault(table, run[table] if saving else recoded)
                run[table] = recoded
            yield run


def from_data(data: Any, source: StrPath) -> Saved:
    check_schema(data, SCHEMA, source)
    if data["schema"] == SCHEMA:
        try:
            for section in data["sections"]:
                section["runs"] = list(_recoded(section["runs"], saving=False))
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
