"""Text for any view: names made safe and short, and the words that say where figures came from."""

import shutil
from collections.abc import Sequence
from typing import TYPE_CHECKING

from rich.cells import cell_len, chop_cells
from rich.console import Console
from rich.text import Text

from compressbench.engine.records import Section
from compressbench.text import count, visible

if TYPE_CHECKING:
    from compressbench.analysis.decision import Objection
    from compressbench.analysis.overall import Overall
    from compressbench.analysis.verdicts import SideResult

VERDICTS = {
    "saves": "Saves",
    "saves-with-loss": "Saves, with loss",
    "costs-more": "Costs more",
    "no-saving": "No saving",
    "inconclusive": "Inconclusive",
    "single-run": "Single run",
    "untested": "Untested",
    "not-applied": "Not applied",
}
_GREEN, _ORANGE, _RED, _BLUE, _GREY = "23,160,94", "224,134,26", "229,83,61", "61,143,209", "125,134,142"
TONES = dict(zip(VERDICTS, (_GREEN, _ORANGE, _RED, _RED, _BLUE, _BLUE, _BLUE, _GREY), strict=True))
"""Each verdict's colour, as red, green and blue."""


def status(side: "Overall", against: Sequence["Objection"]) -> str:
    """A side's verdict as views show it: one that has an objection is never labelled `saves`."""
    if side.verdict != "saves" or not against:
        return side.verdict
    return "untested" if against[0].kind == "untested" else "inconclusive"


def one_line(text: str, most: int | None = None) -> str:
    """Visible, on one line, and at most so many columns wide. It is cut in the middle."""
    text = " ".join(visible(text).split())
    if most is None or cell_len(text) <= most:
        return text
    head, tail = chop_cells(text, most // 2)[0], chop_cells(text[::-1], (most - 1) // 2)[0]
    return f"{head}…{tail[::-1]}"


def wrap(text: str, width: int, lead: str = "") -> list[str]:
    """Visible lines of at most so many columns. `lead` starts the first, and indents the rest."""
    lines = Text(one_line(text)).wrap(Console(), width - len(lead))
    return [(" " * len(lead) if number else lead) + line.plain.rstrip() for number, line in enumerate(lines)]


def terminal_width() -> int:
    return min(max(shutil.get_terminal_size().columns, 80), 100)


def unit(sections: Sequence[Section]) -> str:
    """What one observation is called: a pair or a session."""
    units = {section.traits.unit for section in sections}
    return units.pop() if len(units) == 1 else "pair"


def player_labels(sections: Sequence[Section]) -> list[str]:
    """What every view must say when no model played the runs."""
    return sorted({section.traits.label for section in sections} - {""})


def subject(sections: Sequence[Section]) -> str:
    """Such as "large_read" or "7 scenarios"."""
    return one_line(sections[0].scenario, 60) if len(sections) == 1 else count(len(sections), "scenario")


def source(evidence: Sequence["SideResult"]) -> str:
    """Such as "deepseek-flash · 30 pairs"."""
    sections = [side.section for side in evidence]
    models = dict.fromkeys(one_line(section.model, 40) for section in sections if not section.traits.replayed)
    replayed = all(section.traits.replayed for section in sections)
    sizes = [side.contrast.pairs for side in evidence] or [0]
    size = count(max(sizes), unit(sections))
    if min(sizes) < max(sizes):
        size = f"{min(sizes):,} to {size}"
    return " · ".join([*models, f"{size} each" if len(sizes) > 1 and not replayed else size])
