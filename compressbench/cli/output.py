"""What the commands print and save, and their exit status."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from compressbench.errors import ChartError, CompressbenchError, RequirementError
from compressbench.text import visible

if TYPE_CHECKING:
    from compressbench.report.report import Report


def say(text: str = "", *, error: bool = False) -> None:
    """Print, with escapes for control characters and for whatever the stream cannot encode."""
    stream = sys.stderr if error else sys.stdout
    encoding = stream.encoding or "utf-8"
    print(visible(text).encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)


LIMITS_NOT_MET, INTERRUPTED = 3, 130


def run_and_save(study: Callable[[], "Report"], out: Path) -> tuple["Report", Path]:
    """Run a study, then print and save its report. One that an error stops still saves what had finished."""
    from compressbench.files import check_writable
    from compressbench.report.history import new_folder

    check_writable(out)
    try:
        report = study()
    except CompressbenchError as error:
        if error.report and error.report.runs["status"].eq("completed").any():
            error.report.save((folder := new_folder(out)) / "report.json")
            _draw(error.report, folder)
            say(f"What had finished is in {folder}", error=True)
        raise
    report.save((folder := new_folder(out)) / "report.json")
    say(repr(report))
    say(f"\nSaved report.json{_draw(report, folder)} in {folder}")
    return report, folder


def _draw(report: "Report", folder: Path) -> str:
    """Save the page and the picture, and name them. This is slow, so it comes after the verdict."""
    report.save(folder / "report.html")
    try:
        report.save(folder / "report.svg")
    except ChartError as error:
        say(f"No chart was drawn: {error}.", error=True)
        return " and report.html"
    return ", report.svg and report.html"


def check_limits(report: "Report", *, just_ran: bool = True, **limits: float | None) -> None:
    """Exit with the status that the report deserves. `limits` are those of `Report.require`."""
    interrupted = just_ran and any(section.stopped for section in report.sections)
    if any(limit is not None for limit in limits.values()):
        try:
            report.require(**limits)
        except RequirementError as error:
            say(str(error), error=True)
            raise typer.Exit(INTERRUPTED if interrupted else LIMITS_NOT_MET) from None
    if interrupted:
        raise typer.Exit(INTERRUPTED)
    if not report.pairs["complete"].any():
        raise CompressbenchError("no pair is complete, so nothing was measured")
