"""The result of a study. Its methods import what they need, so a study that only saves loads no pandas."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Literal, get_args

from compressbench.analysis import CONFIDENCE, DEFAULT_TOLERANCE
from compressbench.engine.bill import priced
from compressbench.engine.records import Section
from compressbench.errors import ConfigError
from compressbench.files import StrPath, write_atomic
from compressbench.pricing.prices import Catalogue, PricesArgument
from compressbench.report.file import Saved, to_json, without_private_text
from compressbench.scenarios.fact import Fact
from compressbench.scenarios.scenario import Scenario
from compressbench.session.session import Session
from compressbench.settings import check_choice, check_fraction

if TYPE_CHECKING:
    import altair as alt
    import pandas as pd

    from compressbench.analysis.verdicts import Evidence

_SUFFIXES = (".json", ".html", ".svg", ".png")
Picture = Literal["tradeoff", "comparison"]


class Report:
    """Runs and what they show. In a notebook it displays as verdicts, table, chart and warnings.

    `sections` holds the records, with each scenario's settings and prices. All else is worked out from them.
    """

    def __init__(
        self, sections: Iterable[Section], *, tolerance: float = DEFAULT_TOLERANCE, transcripts: bool = False
    ) -> None:
        check_fraction("tolerance", tolerance)
        self.sections = tuple(sections)
        self.tolerance = float(tolerance)
        self.transcripts = bool(transcripts)

    @cached_property
    def runs(self) -> "pd.DataFrame":
        """A row per run, finished or not, by scenario, repetition and declared side."""
        from compressbench.analysis.frames import runs_frame

        return runs_frame(self.sections)

    @cached_property
    def steps(self) -> "pd.DataFrame":
        """A row per model call, a reducer's own included."""
        from compressbench.analysis.frames import steps_frame

        return steps_frame(self.sections)

    @cached_property
    def facts(self) -> "pd.DataFrame":
        """A row per fact of each completed run: its outcome, and the fate of its evidence."""
        from compressbench.analysis.frames import facts_frame

        return facts_frame(self.sections)

    @cached_property
    def pairs(self) -> "pd.DataFrame":
        """A row per repetition of each side, set against the baseline."""
        from compressbench.analysis.contrast import pairs_frame

        return pairs_frame(side.contrast for side in self.evidence)

    @cached_property
    def verdicts(self) -> "pd.DataFrame":
        """A row per scenario and side, with the `verdict` and its `text`."""
        from compressbench.analysis.verdict_text import verdicts_frame

        return verdicts_frame(self.evidence)

    @cached_property
    def warnings(self) -> list[str]:
        """How far the verdicts reach, and costs that tokens hide."""
        from compressbench.analysis.caveats import caveats

        return caveats(self.sections, self.evidence, self.pairs)

    @cached_property
    def evidence(self) -> list["Evidence"]:
        """Each side's pairs, effects and verdict, as the views read them."""
        from compressbench.analysis.contrast import contrast
        from compressbench.analysis.verdicts import Evidence

        found = []
        for section in self.sections:
            runs = self.runs[self.runs["scenario"].eq(section.scenario)]
            baseline, *others = (side.name for side in section.sides)
            found += [
                Evidence(section, contrast(section.scenario, runs, baseline, side), self.tolerance)
                for side in others
            ]
        return found

    @property
    def created(self) -> str:
        """When the first of its studies began, in ISO 8601."""
        return min((section.created for section in self.sections), default="")

    def summary(self, baseline: str | None = None, confidence: float = CONFIDENCE) -> "pd.DataFrame":
        """Effects with intervals. Name another side as the `baseline` to rank two reducers."""
        from compressbench.analysis.contrast import summarize, summary_frame

        if baseline is None:
            return summary_frame((side.contrast for side in self.evidence), confidence)
        return summarize(self.runs, baseline, confidence)

    def chart(self, x: Literal["tokens", "cost"] = "tokens") -> "alt.TopLevelMixin":
        """Savings in tokens or cost against fact loss, with both intervals and the best trade-offs marked."""
        from compressbench.report.charts.tradeoff import tradeoff_chart

        check_choice("x", x, ("tokens", "cost"))
        return tradeoff_chart(self, x)

    def comparison_chart(self, scenario: str | None = None) -> "alt.TopLevelMixin":
        """Tokens, turns, tool success and fact coverage at 880 by 560. Left out, in the first scenario."""
        from compressbench.report.charts.comparison import comparison_chart

        return comparison_chart(self._sides_of(scenario))

    def sweep_chart(self, setting: str | None = None) -> "alt.TopLevelMixin":
        """Savings and loss as curves over a setting. Left out, the one in which the reducers differ most."""
        from compressbench.report.charts.sweep import sweep_chart

        return sweep_chart(self, setting)

    def survival_chart(self, by: Literal["depth", "kind", "compactions"] = "depth") -> "alt.TopLevelMixin":
        """The share of facts that each side got right, by their depth, kind or compactions passed."""
        from compressbench.report.charts.survival import survival_chart

        check_choice("by", by, ("depth", "kind", "compactions"))
        return survival_chart(self, by)

    def context_chart(
        self, scenario: str | None = None, repetition: int | None = None
    ) -> "alt.TopLevelMixin":
        """Context size and cache hits, call by call: for one repetition, or else averaged over them."""
        from compressbench.report.charts.context import context_chart

        return context_chart(self._sides_of(scenario), repetition)

    def transcript(
        self, *, scenario: str | None = None, side: str | None = None, repetition: int = 0
    ) -> Session:
        """One run's conversation, if the study kept it. Left out, the first scenario and its last side."""
        from compressbench.session.session import session_from_data

        for section in self.sections:
            for run in section.runs if scenario in (None, section.scenario) else ():
                if (run.side, run.repetition) == (side or section.sides[-1].name, repetition):
                    if run.transcript is None:
                        raise ConfigError("this run's transcript was not kept; run it with transcripts=True")
                    return session_from_data(run.transcript, "the transcript")
        raise ConfigError(f"no run has scenario={scenario!r}, side={side!r} and repetition={repetition!r}")

    def with_tolerance(self, tolerance: float) -> "Report":
        """The same runs, where `saves` needs the fact-loss interval to lie under this fraction."""
        return Report(self.sections, tolerance=tolerance, transcripts=self.transcripts)

    def with_prices(self, prices: PricesArgument) -> "Report":
        """The same runs at other prices, given as for `compare`."""
        catalogue = Catalogue(prices)
        return self._with([priced(section, catalogue) for section in self.sections])

    def rescore(self, facts: Scenario | Sequence[Fact], *, scenario: str | None = None) -> "Report":
        """The saved answers, scored again with corrected facts or scenario. No model is called."""
        from compressbench.analysis.rescore import rescore

        return self._with(rescore(self.sections, facts, scenario))

    def shareable(self) -> "Report":
        """The same report without transcripts, and without any text from replayed logs."""
        return Report(without_private_text(self.sections), tolerance=self.tolerance)

    def render(self, suffix: str, *, chart: Picture | None = None) -> bytes:
        """The file that `save` would write for `.json`, `.html`, `.svg` or `.png`."""
        check_choice("the file's suffix", suffix := suffix.lower(), _SUFFIXES)
        if chart is not None:
            check_choice("chart", chart, get_args(Picture))
            check_choice("a chart's suffix", suffix, (".svg", ".png"))
        report = self if self.transcripts else self.shareable()
        if suffix != ".json":
            from compressbench.report.page import export

            return export(report, suffix, chart)
        saved = Saved(tolerance=self.tolerance, transcripts=self.transcripts, sections=list(report.sections))
        return to_json(saved).encode("utf-8", "backslashreplace")

    def save(self, path: StrPath, *, chart: Picture | None = None) -> Path:
        """Write by suffix: `.json` (which `load` reopens), `.html` (one offline page), `.svg` or `.png`.

        A picture is the `comparison` for a single off/on pair, and else the `tradeoff`, unless `chart` says.
        """
        return write_atomic(path, self.render(Path(path).suffix, chart=chart))

    def _sides_of(self, scenario: str | None) -> list["Evidence"]:
        names = tuple(section.scenario for section in self.sections)
        if scenario is not None:
            check_choice("scenario", scenario, names)
        return [side for side in self.evidence if side.section.scenario == (scenario or names[0])]

    def _with(self, sections: Iterable[Section]) -> "Report":
        return Report(sections, tolerance=self.tolerance, transcripts=self.transcripts)

    def __repr__(self) -> str:
        from compressbench.report.text import report_text

        return report_text(self)

    def _repr_html_(self) -> str:
        from compressbench.report.page import report_fragment

        return report_fragment(self)
