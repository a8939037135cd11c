"""The reports in a folder, which the panel shares with the shell command."""

from collections.abc import Callable
from functools import lru_cache
from pathlib import Path

import ipywidgets as w

from compressbench.errors import CompressbenchError
from compressbench.panel.widgets import box, button, field, markup, reveal
from compressbench.report.history import load, new_folder, saved_reports
from compressbench.report.labels import one_line, source, subject
from compressbench.report.report import Report

_DESCRIBED = 30  # reports whose contents are read for their line; older ones go by their path


class History:
    def __init__(self, folder: Path, opener: Callable[[Path], object]) -> None:
        self._folder = folder
        self.list = w.Select(rows=5)
        self.open = button("Open", lambda: self.list.value and opener(self.list.value))
        self._note = markup()
        self._controls = box("column", self.list, box("row", self.open))
        self.widget = field("History", self._note, self._controls).add_class("cb-part")
        reveal(self._controls, False)

    def refresh(self) -> None:
        """List the saved reports, newest first."""
        files = [(file.stat().st_mtime, file) for file in saved_reports(self._folder)]
        options = []
        for number, (changed, file) in enumerate(sorted(files, reverse=True)):
            place = file.parent if file.name == "report.json" and file.parent != self._folder else file
            about = f" · {_about(file, changed)}" if number < _DESCRIBED else ""
            options.append((one_line(place.relative_to(self._folder).as_posix() + about), file))
        self.list.options = options
        self.list.index = 0 if options else None
        reveal(self._controls, options)
        self._note.say("" if options else "Each comparison is saved, and will be listed here.")

    def save(self, report: Report) -> Path:
        """In a new folder of its own, with no transcript."""
        return report.shareable().save(new_folder(self._folder) / "report.json")


@lru_cache(maxsize=4 * _DESCRIBED)
def _about(file: Path, changed: float) -> str:
    """`changed` is there so that a file that is written again is read again."""
    try:
        report = load(file)
    except CompressbenchError:
        return "cannot be read"
    evidence = report._results.evidence
    sides = dict.fromkeys(side.side.name for side in evidence)
    return f"{subject(report.sections)} · {source(evidence)} · {one_line(', '.join(sides), 60)}"
