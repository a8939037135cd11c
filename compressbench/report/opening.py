"""What follows the answer in the shell, a notebook and the page alike: its source, caveats and ranking."""

import math
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from compressbench.analysis.caveats import CAUSE, Place
from compressbench.analysis.ranking import Overall, usual_measure
from compressbench.analysis.results import Results
from compressbench.analysis.wording import HEADING, By, interval, percent
from compressbench.engine.records import SideRecord
from compressbench.report.labels import player_labels, source, subject, unit
from compressbench.stats import CONFIDENCE
from compressbench.stats.effects import Effect
from compressbench.text import count, short_label

_MOST_FAILURES = 3


class Cell(NamedTuple):
    figure: str
    note: str = ""
    is_interval: bool = False


class Row(NamedTuple):
    title: str
    verdict: str
    cells: list[Cell]
    about: str
    starred: bool


class Table(NamedTuple):
    headings: list[str]
    rows: list[Row]
    footnote: str


def context(results: Results) -> list[str]:
    """What was measured on, and by what reader. The ideal reader's label names it, so nothing else does."""
    sections = results.sections
    facts = f"{subject(sections)} · {source(results.evidence)}"
    facts = facts.replace(" · ideal reader · ", " · ").removeprefix("replay · ")
    about = sections[0].about if len(sections) == 1 else ""
    return [f"{facts}. {about}".strip(), *player_labels(sections)]


def caveats(results: Results, place: Place) -> list[str]:
    """The warnings for one place. Only a few failures precede the answer, and the rest are folded."""

    def at(place: Place) -> list[str]:
        found = (caveat for caveat in results.caveats if caveat.place == place)
        return [caveat.shown for caveat in sorted(found, key=lambda caveat: bool(caveat.sides))]

    failures, last_cause = [], None
    for text in at("first"):
        failure, _, cause = text.partition(CAUSE)
        failures.append(f"{failure} The cause is the same." if cause and cause == last_cause else text)
        last_cause = cause
    first, rest = failures[:_MOST_FAILURES], at("first")[_MOST_FAILURES:]
    if place == "first":
        return first + ([f"The warnings list {count(len(rest), 'more failure')}."] if rest else [])
    return rest + at(place) if place == "folded" else at(place)


def ranking_table(results: Results, scenario: str | None = None, *, intervals: bool = True) -> Table:
    """A row for each side, best first: over all scenarios, or in one."""
    sides = results.ranked
    if scenario is not None:
        sides = [Overall(s.name, [e]) for s in sides for e in s.scenarios if e.section.scenario == scenario]
    measures: list[By] = ["cost", "tokens"] if usual_measure(sides) == "cost" else ["tokens"]
    sizes = [sum(one.contrast.pairs for one in side.scenarios) for side in sides]
    chosen = results.answer.side if results.answer.recommended else None
    rows, described = [], set[str]()
    for side, size in zip(sides, sizes, strict=True):
        record = side.scenarios[0].side
        about = [] if scenario else list(_about(record, repeated=record.about in described))
        about += [count(size, unit(results.sections))] if len(set(sizes)) > 1 else []
        described.add(record.about)
        cells = [*(_savings(side, by, rereads=by == measures[0]) for by in measures), _loss(side)]
        cells = [cell if intervals or not cell.is_interval else Cell(cell.figure) for cell in cells]
        rows.append(Row(side.title, side.verdict, cells, " · ".join(about), side is chosen))
    headings = [*(HEADING[by] for by in measures), "Facts lost"]
    return Table(headings, rows, "" if scenario else _footnote(results, rows))


def _about(side: SideRecord, *, repeated: bool) -> Iterator[str]:
    """What it does, and the settings that its label leaves out, which are the defaults."""
    if side.reducer and not side.title.startswith(short_label(side.reducer)):
        yield short_label(side.reducer)
    if side.proxy:
        yield f"through {side.proxy}"
    if side.about and not repeated:
        yield side.about.removesuffix(".")
    settings = (f"{name}={str(value).removesuffix('.0')}" for name, value in side.settings.items())
    if unnamed := [text for text in settings if text not in re.split(r"[(), ]", side.reducer or "")]:
        yield f"with {', '.join(unnamed)}"


def _cell(effect: Effect) -> Cell:
    return Cell(percent(effect.estimate), ends := interval(effect), bool(ends))


def _savings(side: Overall, by: By, *, rereads: bool) -> Cell:
    if rereads and side.loss > 0 and not math.isnan(left := side.savings_after_rereads(by)):
        return Cell(percent(side.savings(by).estimate), f"{percent(left)} after rereads")
    return _cell(side.effect(by))


def _loss(side: Overall) -> Cell:
    if len(side.scenarios) == 1:
        return _cell(side.scenarios[0].effects["fact_loss"])
    worst, scenario = side.worst
    return Cell(percent(side.loss), f"{percent(worst)} in {scenario}" if worst > side.loss + 1e-9 else "")


def _footnote(results: Results, rows: Sequence[Row]) -> str:
    cells, parts = [cell for row in rows for cell in row.cells], []
    if len(results.sections) > 1:
        parts.append("Facts lost is the mean over scenarios; the worst one decides the verdict.")
    if any(cell.is_interval for cell in cells):
        replayed = all(section.traits.replayed for section in results.sections)
        others = " for other sessions like these; the totals are exact" if replayed else ""
        parts.append(f"Ranges are {percent(CONFIDENCE)} intervals{others}.")
        parts += ["A very narrow one is left out."] if not all(cell.note for cell in cells) else []
    if any(cell.note.endswith("after rereads") for cell in cells):
        parts.append("Rereads are the calls that would fetch the lost facts again.")
    return " ".join(parts)
