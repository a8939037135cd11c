"""The results in a folder, which the panel shares with the shell command."""

import json
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import Any

import ipywidgets as w

from compressbench.errors import CompressbenchError
from compressbench.files import is_result_file, read_json, write_atomic
from compressbench.panel.job import Job, result_name
from compressbench.panel.widgets import box, button, field, markup, reveal
from compressbench.report.history import load, new_folder, saved_reports
from compressbench.report.labels import one_line, source, subject
from compressbench.report.report import Report

PAGES = ("profile.html", "tuning.html")
"""Opened as they were saved, where an earlier version left no data beside them."""

_DATA = ("profile", "tuning", "change")  # beside these, a report is only a part of the result
_DESCRIBED = 30  # results whose contents are read for their line; older ones go by their path
_FORM = "form.json"


class History:
    def __init__(self, folder: Path, opener: Callable[[Path], object]) -> None:
        self._folder = folder
        self.list = w.RadioButtons()  # a Select joins a line's words, and so can only break inside them
        self.open = button("Open", lambda: self.list.value and opener(self.list.value))
        self._note = markup()
        self._controls = box("column", self.list, box("row", self.open))
        self.widget = field("History", self._note, self._controls).add_class("cb-part")
        reveal(self._controls, False)

    def refresh(self) -> None:
        """List the saved results, newest first."""
        options = []
        for number, file in enumerate(self._files()):
            usual = file.stem in ("report", *_DATA) and file.parent != self._folder
            place = (file.parent if usual else file).relative_to(self._folder).as_posix()
            about = f" · {_about(file, file.stat().st_mtime)}" if number < _DESCRIBED else ""
            options.append((one_line(place + about), file))
        self.list.options = options
        self.list.index = 0 if options else None
        reveal(self._controls, options)
        self._note.say("" if options else "Each result is saved, and will be listed here.")

    def save(self, job: Job) -> Path:
        """In a new folder of its own, with the form and its Python, and without any transcript."""
        form = job.request.form | {"stopped": job.stopped, "code": job.request.code}
        form["answer"] = headline(job.result)
        name = f"{result_name(job.result)}.json"
        # Only the newest counts, so that the first line is always what was shown last.
        newest = next(iter(self._files()), None)
        if job.ran_nothing and newest and newest.name == name and saved_form(newest) == form:
            return newest
        folder = new_folder(self._folder)
        write_atomic(folder / _FORM, json.dumps(form))
        return Path(job.result.save(folder / name))

    def _files(self) -> list[Path]:
        """Newest first."""
        pages = {page.parent: page for name in PAGES for page in self._folder.glob(f"*/{name}")}
        data = (file for name in _DATA for file in self._folder.glob(f"*/{name}.json"))
        others = pages | {file.parent: file for file in data if is_result_file(file, file.stem.encode())}
        reports = (file for file in saved_reports(self._folder) if file.parent not in others)
        return sorted(
            [*others.values(), *reports], key=lambda file: (file.stat().st_mtime, file), reverse=True
        )


def headline(result: Any) -> str:
    """A result's answer, in one line."""
    if isinstance(result, Report):
        return result._results.answer.headline
    return str(result.headline)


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
    if not isinstance(report, Report):
        answer = headline(report) if report else form.get("answer")
        parts = ["stopped" if form.get("stopped") else "", answer, file.stem, form.get("logs")]
        return " · ".join(map(str, filter(None, parts)))
    evidence = report._results.evidence
    sides = one_line(", ".join(dict.fromkeys(side.side.title for side in evidence)), 60)
    parts = [headline(report), subject(report.sections), source(evidence), sides]
    if form.get("stopped") or any(section.stopped for section in report.sections):
        parts.insert(0, "stopped")
    if form.get("prices"):
        parts.append(f"at {form['prices']}")
    return " · ".join(map(str, parts))
