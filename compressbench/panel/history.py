"""The results in a folder, which the panel shares with the shell command."""

import json
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import Any

import ipywidgets as w

from compressbench.errors import CompressbenchError
from compressbench.files import read_json, write_atomic
from compressbench.panel.job import RESULT_NAMES, Job
from compressbench.panel.result import data_suffix
from compressbench.panel.widgets import box, button, field, markup, reveal
from compressbench.report.history import load, new_folder, saved_reports
from compressbench.report.labels import one_line, source, subject

PAGES = ("profile.html", "tuning.html")
"""The results that are opened as the page that was saved."""

_DESCRIBED = 30  # reports whose contents are read for their line; older ones go by their path
_FORM = "form.json"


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
        """List the saved results, newest first."""
        pages = [page for name in PAGES for page in self._folder.glob(f"*/{name}")]
        shown = {page.parent for page in pages}
        reports = (file for file in saved_reports(self._folder) if file.parent not in shown)
        files = [(file.stat().st_mtime, file) for file in (*pages, *reports)]
        options = []
        for number, (changed, file) in enumerate(sorted(files, reverse=True)):
            usual = file.name in ("report.json", *PAGES) and file.parent != self._folder
            place = (file.parent if usual else file).relative_to(self._folder).as_posix()
            about = f" · {_about(file, changed)}" if number < _DESCRIBED else ""
            options.append((one_line(place + about), file))
        self.list.options = options
        self.list.index = 0 if options else None
        reveal(self._controls, options)
        self._note.say("" if options else "Each result is saved, and will be listed here.")

    def save(self, job: Job) -> Path:
        """In a new folder of its own, with the form and without any transcript."""
        folder = new_folder(self._folder)
        write_atomic(folder / _FORM, json.dumps(job.request.form | {"stopped": job.stopped}))
        return Path(job.result.save(folder / (RESULT_NAMES[job.request.action] + data_suffix(job.result))))


def saved_form(file: Path) -> dict[str, Any] | None:
    """The form that gave this result, if the panel made it."""
    form = read_json(beside) if (beside := file.parent / _FORM).is_file() else None
    return form if isinstance(form, dict) else None


@lru_cache(maxsize=4 * _DESCRIBED)
def _about(file: Path, changed: float) -> str:
    """`changed` is there so that a file that is written again is read again."""
    try:
        form = saved_form(file) or {}
        report = None if file.name in PAGES else load(file)
    except CompressbenchError:
        return "cannot be read"
    stopped, about = form.get("stopped"), f"{file.stem} · {form.get('logs', '')}".removesuffix(" · ")
    if report:
        evidence = report._results.evidence
        sides = one_line(", ".join(dict.fromkeys(side.side.title for side in evidence)), 60)
        about = f"{subject(report.sections)} · {source(evidence)} · {sides}"
        stopped = stopped or any(section.stopped for section in report.sections)
    return f"stopped · {about}" if stopped else about
