"""What follows the answer in the shell, a notebook and the page alike: its source, caveats and ranking."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from compressbench.analysis.answer import deciding
from compressbench.analysis.caveats import CAUSE, Place
from compressbench.analysis.overall import Overall, usual_measure
from compressbench.analysis.results import Results
from compressbench.analysis.wording import HEADING, By, interval, percent
from compressbench.engine.records import SideRecord
from compressbench.report.labels import player_labels, source, status, subject, unit
from compressbench.stats import CONFIDENCE
from compressbench.stats.effects import Effect
from compressbench.text import count, short_label

_MOST_FAILURES = 3


class Cell(NamedTuple):
    figure: str
    note: str = ""
    is_interval: bool = False


class RankingRow(NamedTuple):
    """`status` is its verdict, or `untested` where that alone stands in its way."""

    title: str
    status: str
    cells: list[Cell]
    about: str
    starred: bool
    objections: list[str]


class RankingTable(NamedTuple):
    headings: list[str]
    rows: list[RankingRow]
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

    failures = at("first")
    shown, rest = failures[:_MOST_FAILURES], failures[_MOST_FAILURES:]
    if place == "folded":
        return [*rest, *at(place)]
    if place != "first":
        return at(place)
    more = [f"The warnings list {count(len(rest), 'more failure')}."] if rest else []
    return [*_without_repeated_causes(shown), *more]


def _without_repeated_causes(failures: Sequence[str]) -> Iterator[str]:
    last_cause = None
    for text in failures:
        failure, _, cause = text.partition(CAUSE)
        yield f"{failure} The cause is the same." if cause and cause == last_cause else text
        last_cause = cause


def ranking_table(results: Results) -> RankingTable:
    """A row for each side over all scenarios, best first."""
    measures = _measures(results.ranked)
    sizes = [sum(one.contrast.pairs for one in side.scenarios) for side in results.ranked]
    rows, described = [], set[str]()
    for (side, against), size in zip(results.judged, sizes, strict=True):
        about = list(_about(side.record, repeated=side.record.about in described))
        described.add(side.record.about)
        if len(set(sizes)) > 1:
            about.append(count(size, unit(results.sections)))
        spoken_of = side is results.answer.side
        in_the_answer = deciding(against) if spoken_of else []
        rows.append(
            RankingRow(
                title=side.title,
                status=status(side, against),
                cells=_cells(side, measures),
                about=" · ".join(about),
                starred=spoken_of and results.answer.recommended,
                objections=[objection.text for objection in against if objection not in in_the_answer],
            )
        )
    return RankingTable(_headings(measures), rows, _footnote(results, rows))


def scenario_table(results: Results, scenario: str) -> RankingTable:
    """The same rows, with one scenario's figures."""
    found = [
        (side, one) for side in results.ranked for one in side.scenarios if one.section.scenario == scenario
    ]
    sides = [Overall(side.name, [one]) for side, one in found]
    measures = _measures(sides)
    rows = [RankingRow(side.title, side.verdict, _cells(side, measures), "", False, []) for side in sides]
    return RankingTable(_headings(measures), rows, "")


def _measures(sides: Sequence[Overall]) -> list[By]:
    return ["cost", "tokens"] if usual_measure(sides) == "cost" else ["tokens"]


def _headings(measures: Sequence[By]) -> list[str]:
    return [*(HEADING[by] for by in measures), "Facts lost"]


def _cells(side: Overall, measures: Sequence[By]) -> list[Cell]:
    return [*(_cell(side.effect(by)) for by in measures), _loss(side)]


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


def _loss(side: Overall) -> Cell:
    worst, scenario = side.worst
    if len(side.scenarios) == 1:
        cell = _cell(side.scenarios[0].effects["fact_loss"])
    else:
        cell = Cell(percent(side.loss), f"{percent(worst)} in {scenario}" if worst > side.loss + 1e-9 else "")
    return cell._replace(figure=f"at most {cell.figure}") if side.record.loss_is_bound and worst > 0 else cell


def _footnote(results: Results, rows: Sequence[RankingRow]) -> str:
    cells, parts = [cell for row in rows for cell in row.cells], []
    if any(side.replayed and side.loss > 0 for side in results.ranked):
        parts.append("A fact is a name or a value that the agent went on to use.")
        parts.append("Savings are after rereads, the calls that would fetch the lost facts again.")
    if len(results.sections) > 1:
        parts.append("Facts lost is the mean over scenarios; the worst one decides the verdict.")
    if any(cell.is_interval for cell in cells):
        replayed = all(section.traits.replayed for section in results.sections)
        others = " for other sessions like these; the totals are exact" if replayed else ""
        parts.append(f"Ranges are {percent(CONFIDENCE)} intervals{others}.")
        if not all(cell.note for cell in cells):
            parts.append("A very narrow one is left out.")
    return " ".join(parts)
