"""What the commands print and save, and their exit status."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from compressbench.errors import CompressbenchError, RequirementError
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
    """Run a study, then save and print its report. One that an error stops still saves what had finished."""
    from compressbench.files import check_writable

    check_writable(out)
    try:
        report = study()
    except CompressbenchError as error:
        if error.report and error.report.runs["status"].eq("completed").any():
            say(f"What had finished is in {_save(error.report, out)}", error=True)
        raise
    folder = _save(report, out)
    say(repr(report))
    say(f"\nSaved report.json, report.svg and report.html in {folder}")
    return report, folder


def _save(report: "Report", out: Path) -> Path:
    from compressbench.report.history import new_folder

    folder = new_folder(out)
    for name in ("report.json", "report.svg", "report.html"):
        report.save(folder / name)
    return folder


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
