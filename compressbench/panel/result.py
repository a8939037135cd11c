"""The views of a result: its summary, its page, the map of a run that lost a fact, its Python and files."""

import base64
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import ipywidgets as w

from compressbench.analysis.breakdowns import Loss, losses
from compressbench.analysis.results import Results
from compressbench.analysis.verdicts import SideResult
from compressbench.api import compare
from compressbench.engine.records import Run, Section
from compressbench.errors import ChartError, CompressbenchError, ConfigError
from compressbench.models.ideal import IdealReader
from compressbench.pages import macros
from compressbench.panel.widgets import Markup, box, button, field, markup, reveal
from compressbench.reducers.base import Reducer
from compressbench.report.labels import one_line, subject
from compressbench.report.opening import ranking_table
from compressbench.report.report import Report
from compressbench.report.session_map import SessionMap
from compressbench.report.tuning import Tuning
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
    if not (section.traits.deterministic and scenario and reducer):
        raise ConfigError(NOT_KEPT)
    return _played_again(section, run, scenario, reducer)


def _played_again(section: Section, run: Run, scenario: Scenario, reducer: Reducer) -> Session:
    """It is refused unless it ends as the run did."""
    case, refetches = scenario.case(run.seed or 0), section.model == IdealReader(refetch=True).label
    fixed = Scenario.generated(scenario.name, lambda _: case, budget=scenario.budget)
    again = compare(fixed, reducer, model=IdealReader(refetch=refetches), transcripts=True, progress=False)
    if not any(one.side == "on" and _outcome(one) == _outcome(run) for one in again.sections[0].runs):
        raise ConfigError(NOT_KEPT)
    session = again.transcript()
    session.name = f"{section.scenario}, {run.side}, repetition {run.repetition}, played again"
    return session


def _outcome(run: Run) -> object:
    return run.case, run.answers, [step.input_tokens for step in run.steps]


_HTML = macros("panel.html")
_MEDIA = {".json": "application/json", ".csv": "text/csv", ".svg": "image/svg+xml", ".html": "text/html"}
_MOST_LOSSES = 200
_LARGEST_DOWNLOAD = 20 * 2**20  # a download travels inside the page

Later = Callable[[Callable[[], object]], object]
Finder = Callable[[Report, Section, Run], Session]


def save_files(result: Any, stem: Path) -> None:
    """Write the files of a result that are not there yet."""
    suffixes = [".json", ".svg", ".html"]
    if isinstance(result, Tuning):
        suffixes.append(".csv")
    for file in map(stem.with_suffix, suffixes):
        with suppress(ChartError):  # the page says why
            if not file.exists():
                result.save(file)


def read_files(stem: Path) -> dict[str, bytes]:
    return {file.name: file.read_bytes() for file in map(stem.with_suffix, _MEDIA) if file.is_file()}


class Result:
    """The panel's view of a result. Drawing is slow, so `later` runs it off the kernel's thread."""

    def __init__(self, later: Later, find_conversation: Finder) -> None:
        self._find_conversation = find_conversation
        self._report, self._sides = Report([]), list[tuple[SideResult, list[Loss]]]()
        self.overview = Markup(styled=False).add_class("jp-RenderedHTMLCommon")
        self.so_far, self.page, self.map, self.ending, self.downloads = (markup() for _ in range(5))
        self.side, self.lost = w.Dropdown(), w.Dropdown()
        self.open_map = button("Open its map", lambda: later(self._show_map))
        self.side.observe(lambda _: self._list_losses(), "value")
        self._lost_field = field("See where a fact was lost", box("row", self.side, self.lost, self.open_map))
        parts = (self.so_far, self.overview, self.page, self._lost_field, self.map, self.ending)
        self.widget = box("column", *parts, self.downloads).add_class("cb-part")
        self.clear()

    def clear(self) -> None:
        self._sides = []
        for part in (self.so_far, self.overview, self.page, self.map, self.ending, self.downloads):
            part.show("")
        for part in (self.widget, self._lost_field):
            reveal(part, False)

    def show_so_far(self, report: Report) -> None:
        """Only figures, in order of name: a verdict would not hold if its reader could stop on seeing it."""
        headings, rows, _ = ranking_table(Results(report.sections, report.tolerance))
        self.so_far.show(_HTML.so_far(subject(report.sections), headings, sorted(rows)))
        reveal(self.widget, True)

    def show(self, result: Any, code: str) -> None:
        """`result` is a report, profile, tuning or change. Without one, only what `offer` is given shows."""
        overview = result._repr_html_() if result else ""
        self.clear()
        self.overview.show(overview)
        if isinstance(result, Report):
            played = (side for side in result._results.evidence if not side.section.traits.replayed)
            self._report, self._sides = result, [(side, lost) for side in played if (lost := losses(side))]
            self.side.options = [
                (one_line(f"{side.section.scenario} · {side.side.title}"), number)
                for number, (side, _) in enumerate(self._sides)
            ]
            self.side.index = 0 if self._sides else None
            self._list_losses()
            reveal(self._lost_field, self._sides)
        self.ending.show(code and _HTML.code(code))
        self.downloads.say("Preparing the page and the downloads…")
        reveal(self.widget, True)

    def offer(self, files: Mapping[str, bytes], place: str) -> None:
        """Links that download these files, and the page among them, folded."""
        small = {name: content for name, content in files.items() if len(content) <= _LARGEST_DOWNLOAD}
        links = {
            name: f"data:{_MEDIA[Path(name).suffix]};base64,{base64.b64encode(content).decode()}"
            for name, content in small.items()
        }
        for name in (name for name in small if name.endswith(".html")):
            page = small[name].decode(errors="replace")
            self.page.show(_HTML.page(page, folded=bool(self.overview.value)))
        self.downloads.show(_HTML.downloads(list(files), links, place))

    def _list_losses(self) -> None:
        lost = self._sides[self.side.value or 0][1] if self._sides else []
        at_hand_first = sorted(enumerate(lost), key=lambda item: item[1].run.transcript is None)
        self.lost.options = [(_describe(loss), number) for number, loss in at_hand_first[:_MOST_LOSSES]]
        self.lost.index = 0 if lost else None
        self.map.show("")

    def _show_map(self) -> None:
        if not self._sides or self.lost.value is None:
            return
        side, lost = self._sides[self.side.value]
        try:
            session = self._find_conversation(self._report, side.section, lost[self.lost.value].run)
        except CompressbenchError as error:
            self.map.say(str(error))
        else:
            self.map.show(SessionMap(session)._repr_html_())


def _describe(loss: Loss) -> str:
    fact = loss.fact
    return one_line(f"{fact.fact} · repetition {loss.run.repetition} · {fact.fate or fact.outcome}")
