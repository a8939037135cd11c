"""The views of a finished comparison: its overview, each side, and a run's map."""

import base64
from collections.abc import Callable, Iterable, Mapping

import ipywidgets as w

from compressbench.analysis.facts import Loss
from compressbench.api import compare
from compressbench.engine.records import Run, Section
from compressbench.errors import CompressbenchError, ConfigError
from compressbench.models.ideal import IdealReader
from compressbench.pages import render
from compressbench.panel.widgets import box, button, field, markup, reveal
from compressbench.reducers.base import Reducer
from compressbench.report.labels import one_line
from compressbench.report.page import SideView, report_html
from compressbench.report.report import Report
from compressbench.report.session_map import SessionMap
from compressbench.scenarios.scenario import Scenario
from compressbench.session.session import Session

NOT_KEPT = (
    "This run's conversation was not kept: the panel never writes one to disk, and this run came from there. "
    "To see a map, start a comparison with another seed."
)


def conversation(
    report: Report, section: Section, run: Run, scenarios: Iterable[Scenario], reducers: Iterable[Reducer]
) -> Session:
    """The run's transcript. Where none was kept, the ideal reader can play that one run again for free."""
    if run.transcript is not None:
        return report.transcript(scenario=section.scenario, side=run.side, repetition=run.repetition)
    label = next(side.reducer for side in section.sides if side.name == run.side)
    scenario = next((one for one in scenarios if one.name == section.scenario), None)
    reducer = next((one for one in reducers if one.label == label and not one.models()), None)
    if section.traits.deterministic and scenario and reducer and run.seed is not None:
        case, refetches = scenario.case(run.seed), section.model == IdealReader(refetch=True).label
        fixed = Scenario.generated(scenario.name, lambda _: case, budget=scenario.budget)
        again = compare(
            fixed, reducer, model=IdealReader(refetch=refetches), transcripts=True, progress=False
        )
        if any(one.side == "on" and _outcome(one) == _outcome(run) for one in again.sections[0].runs):
            session = again.transcript()
            session.name = f"{section.scenario}, {run.side}, repetition {run.repetition}, played again"
            return session
    raise ConfigError(NOT_KEPT)


def _outcome(run: Run) -> object:
    return run.case, run.answers, [step.input_tokens for step in run.steps]


MEDIA = {".json": "application/json", ".svg": "image/svg+xml", ".html": "text/html"}
_MOST_LOSSES = 200
_LARGEST_DOWNLOAD = 20 * 2**20  # a download travels inside the page

Later = Callable[[Callable[[], object]], object]
Finder = Callable[[Report, Section, Run], Session]


class Result:
    """Drawing is slow, so the controls hand theirs to `later`, which runs it off the kernel's thread."""

    def __init__(self, later: Later, find_conversation: Finder) -> None:
        self._find_conversation = find_conversation
        self._report, self._sides = Report([]), list[SideView]()
        self.overview, self.details, self.map, self.ending, self.downloads = (markup() for _ in range(5))
        self.side, self.lost = w.Dropdown(), w.Dropdown()
        self.open_map = button("Open its map", lambda: later(self._show_map))
        self.side.observe(lambda _: later(self._show_side), "value")
        self._side_field = field("Look closer at", self.side)
        self._lost_field = field("See where a fact was lost", box("row", self.lost, self.open_map))
        parts = (self.overview, self._side_field, self.details, self._lost_field, self.map, self.ending)
        self.widget = box("column", *parts, self.downloads).add_class("cb-part")
        self.clear()

    def clear(self) -> None:
        self._sides = []
        for part in (self.widget, *self.widget.children):
            reveal(part, False)

    def show_so_far(self, report: Report) -> None:
        self.overview.show(report_html("panel_overview.html", report._results, finished=False))
        reveal(self.widget, True)

    def show(self, report: Report, code: str) -> None:
        overview = report_html("panel_overview.html", report._results, finished=True)
        self.clear()
        self._report, self._sides = report, [SideView(side) for side in report._results.evidence]
        self.overview.show(overview)
        self.side.options = [
            (one_line(f"{side.section.scenario} · {side.name}"), number)
            for number, side in enumerate(self._sides)
        ]
        self.side.index = 0 if self._sides else None
        reveal(self._side_field, len(self._sides) > 1)
        self._show_side()
        self.ending.show(report_html("panel_ending.html", report._results, code=code))
        self.downloads.say("Preparing the downloads…")
        reveal(self.widget, True)

    def offer(self, files: Mapping[str, bytes], place: str) -> None:
        """Links that download these files, by suffix."""
        links = {
            suffix: f"data:{MEDIA[suffix]};base64,{base64.b64encode(content).decode()}"
            for suffix, content in files.items()
            if len(content) <= _LARGEST_DOWNLOAD
        }
        self.downloads.show(render("panel_downloads.html", suffixes=list(files), links=links, place=place))

    def _show_side(self) -> None:
        if not self._sides:
            return
        side = self._sides[self.side.value]
        self.details.show(report_html("panel_side.html", self._report._results, side=side))
        at_hand_first = sorted(enumerate(side.losses), key=lambda item: item[1].run.transcript is None)
        self.lost.options = [(_describe(loss), number) for number, loss in at_hand_first[:_MOST_LOSSES]]
        self.lost.index = 0 if side.losses else None
        reveal(self._lost_field, side.losses)
        self.map.show("")

    def _show_map(self) -> None:
        if not self._sides or self.lost.value is None:
            return
        side = self._sides[self.side.value]
        try:
            session = self._find_conversation(self._report, side.section, side.losses[self.lost.value].run)
        except CompressbenchError as error:
            self.map.say(str(error))
        else:
            self.map.show(SessionMap(session)._repr_html_())


def _describe(loss: Loss) -> str:
    where = loss.run.log or f"repetition {loss.run.repetition}"
    return one_line(f"{loss.fact.fact} · {where} · {loss.fact.fate or loss.fact.outcome}")
