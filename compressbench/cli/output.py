"""What the commands print and save, and their exit status."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from compressbench.errors import CompressbenchError
from compressbench.text import visible

if TYPE_CHECKING:
    from compressbench.report.report import Report


def say(text: str = "", *, error: bool = False) -> None:
    """Print, with escapes for control characters and for whatever the stream cannot encode."""
    stream = sys.stderr if error else sys.stdout
    encoding = stream.encoding or "utf-8"
    print(visible(text).encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)


LIMITS_NOT_MET = 3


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


def check_limits(report: "Report", max_fact_loss: float | None, min_savings: float | None) -> None:
    from compressbench.analysis.gate import shortfalls

    if unmet := list(
        shortfalls(report._results.evidence, max_fact_loss=max_fact_loss, min_savings=min_savings)
    ):
        for reason in unmet:
            say(f"not met: {reason}", error=True)
        raise typer.Exit(LIMITS_NOT_MET)
    if not any(side.contrast.pairs for side in report._results.evidence):
        raise CompressbenchError("no pair is complete, so nothing was measured")
