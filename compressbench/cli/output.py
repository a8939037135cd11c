"""What the commands print and save, and their exit status."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from compressbench.errors import ChartError, CompressbenchError, ConfigError, RequirementError
from compressbench.text import joined, visible

if TYPE_CHECKING:
    from compressbench.report.report import Report


def say(text: str = "", *, error: bool = False) -> None:
    """Print, with escapes for control characters and for whatever the stream cannot encode."""
    stream = sys.stderr if error else sys.stdout
    encoding = stream.encoding or "utf-8"
    print(visible(text).encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)


LIMITS_NOT_MET, INTERRUPTED = 3, 130


@dataclass(frozen=True)
class Gate:
    """A command's limits, as the arguments of `Report.require`. With none, any report passes."""

    max_loss: float | None = None
    min_savings: float | None = None
    min_cost_savings: float | None = None
    side: str | None = None
    allow: list[str] | None = None

    def __post_init__(self) -> None:
        from compressbench.analysis.decision import kinds

        kinds(self.allow or ())
        if self.max_loss is not None and self.max_loss < 0:
            raise ConfigError(f"--max-fact-loss must be from 0 to 1, not {self.max_loss:g}")

    def applied_to(self, report: "Report") -> "Report":
        """The report, with an answer that names no side which these limits would fail."""
        from compressbench.analysis.decision import Policy

        policy = Policy.for_advice(report.tolerance, self.max_loss, self.allow or ())
        return report._under(
            replace(policy, min_savings=self.min_savings, min_cost_savings=self.min_cost_savings)
        )

    def unmet(self, report: "Report") -> str:
        limits = (self.max_loss, self.min_savings, self.min_cost_savings)
        try:
            if self.side is not None or any(limit is not None for limit in limits):
                report.require(*limits, side=self.side, allow=self.allow or ())
        except RequirementError as error:
            return str(error)
        return ""

    def exit(self, report: "Report", *, just_ran: bool = True) -> None:
        """Exit with the status that the report deserves."""
        unmet = self.unmet(report)
        if unmet:
            say(unmet, error=True)
        if just_ran and any(section.stopped for section in report.sections):
            raise typer.Exit(INTERRUPTED)
        if unmet:
            raise typer.Exit(LIMITS_NOT_MET)
        if not report.pairs["complete"].any():
            raise CompressbenchError("no pair is complete, so nothing was measured")


def run_and_save(study: Callable[[], "Report"], out: Path, gate: Gate) -> tuple["Report", Path]:
    """Run a study, then print and save its report. One that an error stops still saves what had finished."""
    from compressbench.files import check_writable
    from compressbench.report.history import new_folder

    check_writable(out)
    try:
        report = gate.applied_to(study())
    except CompressbenchError as error:
        if error.report and error.report.runs["status"].eq("completed").any():
            error.report.save((folder := new_folder(out)) / "report.json")
            _draw(error.report, folder)
            say(f"What had finished is in {folder}", error=True)
        raise
    report.save((folder := new_folder(out)) / "report.json")
    if report._results.answer.recommended and gate.unmet(report):
        others = "Another side fails the limits. To hold only one side to them, pass --side."
        say(f"! {gate.side} fails the limits.\n" if gate.side else f"! {others}\n")
    say(repr(report))
    files = ["report.json", *_draw(report, folder)]
    say(f"\nSaved {joined(files)} in {folder}")
    return report, folder


def _draw(report: "Report", folder: Path) -> list[str]:
    """Save the page and the picture, and name them. This is slow, so it comes after the verdict."""
    report.save(folder / "report.html")
    try:
        report.save(folder / "report.svg")
    except ChartError as error:
        say(f"No chart was drawn: {error}.", error=True)
        return ["report.html"]
    return ["report.svg", "report.html"]
