"""A report as plain text, for the repr and the shell."""

import math
import shutil
from collections.abc import Iterator, Sequence

from rich.cells import cell_len

from compressbench.analysis.results import Results
from compressbench.analysis.verdict_text import verdict_text
from compressbench.analysis.verdicts import Evidence
from compressbench.analysis.wording import percent, with_interval
from compressbench.report.labels import one_line, source, unit, wrap
from compressbench.stats import CONFIDENCE

_GAP = "  "


def report_text(results: Results, width: int | None = None) -> str:
    """Verdicts, effects and warnings. Left out, `width` is the terminal's, from 80 to 100 columns."""
    width = width or min(max(shutil.get_terminal_size().columns, 80), 100)
    blocks: list[list[str]] = []
    for section in results.sections:
        sides = [side for side in results.evidence if side.section is section]
        blocks.append(wrap(f"{section.scenario} · {source(sides)}", width))
        blocks += (
            [*wrap(f"{side.side.name}: {side.verdict}", width), *wrap(verdict_text(side), width, _GAP)]
            for side in sides
        )
        blocks.append(list(_table(sides, width)))
    if not blocks:
        return "An empty report."
    if any(side.contrast.pairs > 1 for side in results.evidence):
        blocks[-1].append(f"In brackets: {percent(CONFIDENCE)} intervals.")
    if results.warnings:
        blocks.append(["Warnings", *(line for text in results.warnings for line in wrap(text, width, "- "))])
    return "\n\n".join("\n".join(block) for block in blocks)


def _table(sides: Sequence[Evidence], width: int) -> Iterator[str]:
    metrics = {"token_savings": "Tokens saved", "fact_loss": "Facts lost"}
    if any(not math.isnan(side.effects["cost_savings"].estimate) for side in sides):
        metrics["cost_savings"] = "Cost saved"
    names = ["Side", *(one_line(side.side.name, width) for side in sides)]
    columns = [
        [title, *(with_interval(s.effects[metric]) for s in sides)] for metric, title in metrics.items()
    ]
    columns.append([f"{unit([sides[0].section]).title()}s", *(f"{side.contrast.pairs:,}" for side in sides)])
    padded = [[_pad(cell, max(map(cell_len, column))) for cell in column] for column in columns]
    figures = [_GAP.join(row) for row in zip(*padded, strict=True)]
    room = min(max(map(cell_len, names)), width - cell_len(figures[0]) - len(_GAP))
    # A name that does not fit beside its figures stands above them.
    stacked = room < max(map(cell_len, names))
    for name, row in zip(names, figures, strict=True):
        if stacked and name is not names[0]:
            yield name
        yield f"{'' if stacked else _pad(name, room)}{_GAP}{row}".rstrip()


def _pad(text: str, width: int) -> str:
    return text + " " * (width - cell_len(text))
