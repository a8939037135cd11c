"""A folder in which each run is durable as soon as it ends.

Every study appends to files of its own, one JSON line a run, so processes never share a file and need
no lock. A crash or a full disk can tear only a file's last line, which readers leave out.
"""

import json
import os
import time
import uuid
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from compressbench.engine.records import Run, Section
from compressbench.errors import FileError
from compressbench.files import StrPath, check_schema, validate

SCHEMA = "compressbench/store@1"
SUFFIX = ".runs.jsonl"


class Store:
    """Runs by `key`, the fingerprint of all that a section's runs depend on."""

    def __init__(self, folder: StrPath) -> None:
        self.folder = Path(folder).expanduser()
        self._files: dict[str, Path] = {}

    def add(self, key: str, section: Section, run: Run) -> None:
        lines = (
            [run] if key in self._files else [{"schema": SCHEMA, "section": replace(section, runs=[])}, run]
        )
        if key not in self._files:
            # Names sort by age, so that a later attempt at a run takes the place of a failed one.
            self._files[key] = self.folder / f"{key}-{time.time_ns():x}-{uuid.uuid4().hex[:8]}{SUFFIX}"
        self._append(self._files[key], "".join(f"{json.dumps(line, default=vars)}\n" for line in lines))

    def section(self, key: str) -> Section | None:
        """What all studies with this key have stored: for each run, its first outcome or last attempt."""
        section, runs = None, dict[tuple[int, str, str], Run]()
        for file in sorted(self.folder.glob(f"{key}-*{SUFFIX}")):
            for record in _read(file):
                if isinstance(record, Section):
                    section = record
                elif not ((earlier := runs.get(slot := _slot(record))) and earlier.settled):
                    runs[slot] = record
        return section and replace(section, runs=list(runs.values()))

    def sections(self) -> list[Section]:
        keys = sorted({file.name.partition("-")[0] for file in self.folder.glob(f"*{SUFFIX}")})
        return [section for key in keys if (section := self.section(key))]

    def _append(self, file: Path, text: str) -> None:
        try:
            with file.open("ab") as stream:
                stream.write(text.encode())
                stream.flush()
                os.fsync(stream.fileno())
        except OSError as error:
            self._files.clear()  # nothing may follow a torn line
            raise FileError(f"cannot write to the store {self.folder}: {error.strerror}") from None


def _slot(run: Run) -> tuple[int, str, str]:
    return run.repetition, run.case, run.side


def _read(file: Path) -> Iterator[Section | Run]:
    try:
        *lines, _torn = file.read_bytes().split(b"\n")
    except OSError as error:
        raise FileError(f"cannot read {file}: {error.strerror}") from None
    for number, line in enumerate(lines, 1):
        try:
            data = json.loads(line)
        except (ValueError, RecursionError):
            raise FileError(f"{file} is damaged at line {number}; delete that line to run it again") from None
        if number == 1:
            check_schema(data, SCHEMA, file)
            yield validate(Section, data.get("section"), file)
        else:
            yield validate(Run, data, f"{file}, line {number},")
