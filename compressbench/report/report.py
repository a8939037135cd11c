"""The result of a study. Its methods import what they need, so a study that only saves loads no pandas."""

from collections.abc import Collection, Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, cast

from annotated_types import Ge, Le

from compressbench.engine.bill import priced
from compressbench.engine.records import Section
from compressbench.errors import ConfigError, RequirementError
from compressbench.facts.fact import Fact
from compressbench.files import StrPath, write_atomic
from compressbench.pricing.prices import Catalogue, PricesArgument
from compressbench.report.file import Saved, to_json, without_private_text
from compressbench.scenarios.scenario import Scenario
from compressbench.scenarios.tools import Function
from compressbench.session.session import Session, session_from_data
from compressbench.settings import Fraction, check, checked
from compressbench.stats import CONFIDENCE, DEFAULT_TOLERANCE, as_tolerance

if TYPE_CHECKING:
    import altair as alt
    import pandas as pd

    from compressbench.analysis.decision import Policy
    from compressbench.analysis.overall import Overall
    from compressbench.analysis.results import Results
    from compressbench.analysis.verdicts import SideResult

Picture = Literal["tradeoff", "comparison"]
Suffix = Literal[".json", ".html", ".svg", ".png", ".pdf", ".csv", ".md", ".tex"]
Pixels = Annotated[int, Ge(300), "a whole number from 300"]
MostLoss = Annotated[float, Ge(0), Le(1), "a fraction from 0 to 1, such as 0.05"]
LeastSavings = Annotated[float, Le(1), "a fraction of at most 1, such as 0.2"]
Allowed = Annotated[str | Collection[str], "kinds of objection, such as ['untested']"]


class Report:
    """A study's runs, with their frames, verdicts and charts. `compare`, `replay` and `load` return one.

    In a notebook it displays as the answer, the ranking and a chart. Each frame or list that it gives is a
    copy, which you may edit freely.

    Args:
        sections: The records: for each scenario its settings, prices and runs. All else follows from them.
            Or a frame of runs, as for `from_frame`.
        tolerance: The fact loss under which a side that saves is called `saves`. Left out, the one that the
            study settled against, or else 0.10.
        transcripts: Whether `save` writes conversations and text from replayed logs.

    Examples:
        >>> report = cb.compare(cb.scenarios.large_read(size=4000), cb.LineReducer(limit=1000), repetitions=6)
        >>> report.verdicts["verdict"].tolist()
        ['saves-with-loss']
        >>> report.runs.groupby("side")["facts_correct"].sum().to_dict()
        {'off': 18, 'on': 12}
    """

    def __init__(
        self,
        sections: "Iterable[Section] | pd.DataFrame",
        *,
        tolerance: float | None = None,
        transcripts: bool = False,
    ) -> None:
        if hasattr(sections, "columns"):
            limit = DEFAULT_TOLERANCE if tolerance is None else tolerance
            sections = self.from_frame(cast("pd.DataFrame", sections), tolerance=limit).sections
        self.sections: tuple[Section, ...] = tuple(sections)
        if not all(isinstance(section, Section) for section in self.sections):
            raise ConfigError("a Report is made from a DataFrame of runs; open a saved one with load")
        if tolerance is None:
            settled = (one.settling_tolerance for one in self.sections if one.settling_tolerance)
            tolerance = next(settled, DEFAULT_TOLERANCE)
        self.tolerance: float = check("tolerance", Fraction, tolerance)
        self.transcripts: bool = check("transcripts", bool, transcripts)
        self._gate: Policy | None = None

    @staticmethod
    def from_frame(
        runs: "pd.DataFrame", baseline: str = "off", *, tolerance: float = DEFAULT_TOLERANCE
    ) -> "Report":
        """A report of another harness's runs, with verdicts, ranking, charts and saving.

        Args:
            runs: A row per run, with the columns scenario, side, repetition, status, input_tokens and
                fact_coverage, which may be any score from 0 to 1. Other columns of `report.runs`, such as
                cost, are used where they are given.
            baseline: The side that the others are compared with.
            tolerance: As for `Report`.

        Examples:
            >>> import pandas as pd
            >>> tokens = {"off": 1000, "on": 600}
            >>> rows = [(side, n, sent) for side, sent in tokens.items() for n in range(30)]
            >>> runs = pd.DataFrame(rows, columns=["side", "repetition", "input_tokens"])
            >>> cb.Report.from_frame(runs.assign(scenario="qa", status="completed", fact_coverage=1.0)).best()
            'on'
        """
        from compressbench.analysis.summary import sections_from_frame

        return Report(sections_from_frame(runs, baseline, tolerance), tolerance=tolerance)

    @property
    def runs(self) -> "pd.DataFrame":
        """A row per run, finished or not. A value that is unknown is missing, never 0.

        - `scenario`, `side`, `repetition`, `reducer`, `model`: What ran.
        - `seed`, `case`, `position`: The case's seed and fingerprint, and the run's place in its pair, from
          0.
        - `status`, `error`, `answer`: How it ended, why, and its final answer.
        - `input_tokens`, `output_tokens`: Over all calls to the conversation's model: local estimates or, in
          a replay, recorded sizes. `other_input_tokens` and `other_output_tokens` are those of other models.
        - `provider_input_tokens`, `provider_output_tokens`, `provider_cache_read_tokens`: The provider's
          counts for the conversation's model. Input includes cached tokens.
        - `turns`, `tool_calls`, `tool_failures`: The agent's model calls, its tool calls, and those that
          failed.
        - `repeated_calls`: Tool calls made again after their result was compressed.
        - `reductions`: The calls before which the reducer changed something. `characters_before` and
          `characters_after` are the size of the messages that it changed, and of what took their place.
        - `facts`, `facts_correct`, `fact_coverage`: Facts at stake, those right, and their share. Only a
          completed run has them.
        - `judge_input_tokens`, `judge_output_tokens`, `judge_cost`: The calls that graded the answer, if any.
        - `cost`, `provider_cost`: Dollars by the model of the cache, and by the provider's usage.
        - `rereads`, `input_tokens_with_rereads`, `cost_with_rereads`: In a replay, the calls that would fetch
          lost facts again, and the totals with them.
        - `relative_cost`, `relative_provider_cost`: The bill in fresh input tokens, rereads included, with
          the usual ratios for any model that has no price.
        - `system_tokens`, `prompts_tokens`, `agent_tokens`, `results_tokens`: The agent's input, by part.
        - `cut_parts`, `untestable_parts`, `tested_parts`: The parts that lost content, those of them that a
          replay cannot judge, and the parts in which a right fact lay.
        - `seconds`, `reducer_seconds`, `retries`: Time less waits on retries and queues, the reducer's part
          of it (less imports and loading a model), and further attempts at calls.
        - `log`, `time`, `project`, `outcome`: In a replay, those of the session.
        - `unit`, `proxy`, `sampling`: For `summarize`. Runs with one `unit` are copies and count once, and a
          `proxy` side is measured by the provider's columns. `sampling` decides the intervals: it is `fixed`,
          `until-settled` or `replay`.
        """
        return self._results.runs.copy()

    @property
    def steps(self) -> "pd.DataFrame":
        """A row per model call, a reducer's own included. Columns that `runs` has too mean the same.

        - `thread`, `turn`: 0 is the main thread, and turns count from 1.
        - `purpose`: `agent`, a reducer's (`picker`, `summary`, `digest`), or `retry` for an attempt that was
          billed and gave no reply.
        - `hidden_tokens`: In a replay, the part of the input that the log omits.
        - `reduced`, `removed_tokens`: Whether the reducer acted just before this call, and its net cut.
        - `prefix_tokens`, `idle_seconds`: How much repeats the start of the last request, and how long ago
          that was.
        - `cache_read_tokens`, `cache_write_tokens`: By the model of the cache. `provider_cache_write_tokens`
          is the provider's count.
        - `payback_calls`: The later calls that this rewrite needs to pay back. Missing if it never does, or
          has no price.
        - `failed`: A logged request that got no reply. It counts as sent, and costs nothing unless it is a
          `retry`.
        """
        return self._results.steps.copy()

    @property
    def facts(self) -> "pd.DataFrame":
        """A row per `fact` of each completed run, with its `kind` and `value`.

        - `outcome`, `score`: How it was answered, and what that adds to coverage. Between 0 and 1 the outcome
          is `partial`.
        - `fate`, `removed_at`: What became of its evidence, and the first call that went without it.
        - `part`, `depth`: The part of the context in which it lay, and where it stands in its file or
          conversation, from 0 to 1.
        - `compactions`: The rounds of replacement that it went through.
        - `log`, `thread`, `tool`: In a replay, where it came from.
        """
        return self._results.facts.copy()

    @property
    def pairs(self) -> "pd.DataFrame":
        """A row per repetition of each side, compared with the baseline.

        It tells whether the pair is `complete` and ran `baseline_first`, and has its `token_savings`,
        `cost_savings` and `fact_loss`. The two answers are compared in `answer_similarity` (of character
        bigrams, from 0 to 1), `lines_only_in_baseline` and `lines_only_in_side`.
        """
        return self._results.pairs.copy()

    @property
    def verdicts(self) -> "pd.DataFrame":
        """A row per scenario and side, with the `verdict` and its `text`."""
        return self._results.verdicts.copy()

    @property
    def ranking(self) -> "pd.DataFrame":
        """A row per side over all scenarios, best first, with its reducer's settings as further columns.

        It has the `verdict`, `token_savings`, `cost_savings`, `fact_loss` (the mean of the scenarios),
        `worst_fact_loss` and `worst_scenario`. The savings are before rereads; a replay adds
        `token_savings_after_rereads` and `cost_savings_after_rereads`.
        """
        return self._results.ranking.copy()

    @property
    def objections(self) -> "pd.DataFrame":
        """A row for each reason not to use a side: `side`, `kind` and `text`. One with none may be used."""
        from compressbench.analysis.ranking import objections_frame

        return objections_frame(self._results.judged)

    @property
    def removed(self) -> "pd.DataFrame":
        """For each `side`, the `share` of the tokens of each `part` that it removed, over all calls.

        The parts are `system` (with the tools and a harness's reminders), `prompts`, `agent` and `results`.
        """
        from compressbench.analysis.ranking import removed_frame

        return removed_frame(self._results.ranked)

    @property
    def warnings(self) -> list[str]:
        """Limits of the study's design, failures, and costs that tokens do not show."""
        return [caveat.warning for caveat in self._results.caveats]

    @property
    def created(self) -> str:
        """When the first of its studies began, in ISO 8601."""
        return min((section.created for section in self.sections), default="")

    @checked
    def best(
        self,
        max_loss: MostLoss | None = None,
        by: Literal["cost", "tokens"] | None = None,
        *,
        allow: Allowed = (),
    ) -> str | None:
        """The name of the side to use: the one that saves most, of those with no `objections`. Or None.

        Args:
            max_loss: The most fact loss to accept, in every scenario where the side acts. Left out, the
                report's tolerance.
            by: What to save the most of. It only ranks, so a side that raises the bill is never named. Left
                out, the bill.
            allow: Kinds of objection to overlook.

        Examples:
            >>> sides = {"short": cb.LineReducer(limit=1000), "idle": cb.LineReducer(limit=9000)}
            >>> report = cb.compare(cb.scenarios.large_read(size=4000), sides, repetitions=10)
            >>> report.best(), report.best(max_loss=0.6), report.best(allow=["loss"])
            (None, 'short', 'short')
        """
        from compressbench.analysis.decision import Policy
        from compressbench.analysis.ranking import best, rank

        policy = Policy.for_advice(self.tolerance, max_loss, allow)
        chosen = best(rank(self._results.overall, policy, by))
        return chosen.name if chosen else None

    @checked
    def require(
        self,
        max_loss: MostLoss | None = None,
        min_savings: LeastSavings | None = None,
        min_cost_savings: LeastSavings | None = None,
        *,
        side: str | None = None,
        allow: Allowed = (),
    ) -> None:
        """Assert that no side has an objection, as in a test.

        With limits, only those are checked, in every scenario where the side acts; a loss that the study
        could not have caught does not meet `max_loss`. A side that raises the bill or changed nothing always
        fails, and so does a study that was stopped by hand. Limits hold a replay to the totals of its own
        logs, after rereads.

        Args:
            max_loss: The most fact loss.
            min_savings: The least share of tokens saved.
            min_cost_savings: The least share of the bill saved.
            side: The one side to check. Left out, all but A/A controls.
            allow: Kinds of objection to overlook.

        Raises:
            RequirementError: An `AssertionError` with a line for each objection.

        Examples:
            >>> scenario = cb.scenarios.large_read(size=4000)
            >>> report = cb.compare(scenario, cb.LineReducer(limit=1000), repetitions=10)
            >>> report.require(min_savings=0.2)
            >>> report.require(max_loss=0.05)  # doctest: +ELLIPSIS
            Traceback (most recent call last):
            compressbench.errors.RequirementError: not met: on: It loses 33% ...
        """
        from compressbench.analysis.decision import Policy, objections

        __tracebackhide__ = True
        policy = Policy.for_advice(self.tolerance, None, allow)
        if (max_loss, min_savings, min_cost_savings) != (None, None, None):
            policy = Policy(
                max_loss=max_loss,
                min_savings=min_savings,
                min_cost_savings=min_cost_savings,
                must_save=False,
                margin=0,
                binds_compaction=True,
                allow=policy.allow,
            )
        gated = self._gated(side)
        unmet = [f"{one.name}: {objection.text}" for one in gated for objection in objections(one, policy)]
        if not gated:
            unmet = ["no side has a reducer, so nothing was measured"]
        if unmet:
            raise RequirementError("\n".join(f"not met: {reason}" for reason in unmet))

    def _gated(self, name: str | None) -> list["Overall"]:
        sides = self._results.overall
        if name is None:
            return [side for side in sides if not side.record.control]
        if named := [side for side in sides if name in (side.name, side.title)]:
            return named
        raise ConfigError(f"side must be one of {', '.join(repr(side.name) for side in sides)}, not {name!r}")

    def _under(self, gate: "Policy") -> "Report":
        """The same runs, with the answer that a shell command's limits give. Its tolerance is their loss."""
        report = self.with_tolerance(as_tolerance(gate.max_loss or 0))
        report._gate = gate
        return report

    def summary(self, baseline: str | None = None, confidence: float = CONFIDENCE) -> "pd.DataFrame":
        """Token savings, fact loss and cost savings with intervals: a row per scenario, side and metric.

        Each `metric` has an `estimate`, its `low` and `high` end, and the `pairs` that it rests on.

        Args:
            baseline: Another side to compare with, to rank two reducers. Left out, the study's baseline.
            confidence: The level of the intervals.

        Examples:
            >>> report = cb.compare(cb.scenarios.large_read(size=4000), cb.LineReducer(limit=1000))
            >>> report.summary()["metric"].tolist()
            ['token_savings', 'fact_loss', 'cost_savings']
        """
        from compressbench.analysis.summary import summarize, summary_frame

        if baseline is None:
            return summary_frame((side.contrast for side in self._results.evidence), confidence)
        return summarize(self._results.runs, baseline, confidence)

    @checked
    def chart(self, x: Literal["tokens", "cost"] | None = None) -> "alt.TopLevelMixin":
        """Savings against fact loss: a point for each side, and a star for the one to use.

        A triangle at the edge stands for savings below -100%. A chart that is joined to another with `|` or
        `&` goes back to Altair's own renderer, which needs the network.

        Args:
            x: Which savings go on the horizontal axis. Left out, the bill, which decides.

        Examples:
            >>> report = cb.compare(cb.scenarios.large_read(size=4000), cb.LineReducer(limit=1000))
            >>> report.chart().title.text
            ['Cost savings against fact loss']
        """
        from compressbench.report.charts.tradeoff import tradeoff_chart

        return tradeoff_chart(self._results, x)

    def comparison_chart(self, scenario: str | None = None) -> "alt.TopLevelMixin":
        """Bars of tokens, turns, tool success and fact coverage for each side, at 880 by 560 pixels.

        Args:
            scenario: Its name. Left out, the first.
        """
        from compressbench.report.charts.comparison import comparison_chart

        return comparison_chart(self._sides_of(scenario))

    @checked
    def sweep_chart(self, setting: str | None = None) -> "alt.TopLevelMixin":
        """The bill, tokens and loss as curves over one numeric setting of a reducer.

        Args:
            setting: Its name. Left out, the one in which the reducers differ most.
        """
        from compressbench.report.charts.sweep import sweep_chart

        return sweep_chart(self._results, setting)

    @checked
    def survival_chart(
        self,
        by: Literal["depth", "kind", "compactions"] = "depth",
        *,
        scenario: str | None = None,
        width: Pixels = 760,
    ) -> "alt.TopLevelMixin":
        """The share of facts that each side got right.

        Args:
            by: How facts are grouped: by depth in the text, by kind, or by the compactions that they passed.
            scenario: Its name. Left out, each in which a fact was lost.
            width: About how many pixels. At 340 or less, panels stand one under another.
        """
        from compressbench.report.charts.survival import survival_chart

        evidence = self._results.evidence if scenario is None else self._sides_of(scenario)
        return survival_chart(evidence, by, width)

    @checked
    def context_chart(
        self,
        scenario: str | None = None,
        repetition: int | None = None,
        *,
        sides: Sequence[str] = (),
        width: Pixels = 760,
    ) -> "alt.TopLevelMixin":
        """Context size and cache hits, call by call.

        Args:
            scenario: Its name. Left out, the first.
            repetition: Which one to draw. Left out, the mean of all.
            sides: The names of those to draw beside the baseline. Left out, all.
            width: As for `survival_chart`.
        """
        from compressbench.report.charts.context import context_chart

        found = {one.side.name: one for one in self._sides_of(scenario)}
        if unknown := [name for name in sides if name not in found]:
            raise ConfigError(f"sides must be among {', '.join(map(repr, found))}, not {unknown[0]!r}")
        return context_chart([found[name] for name in sides or found], repetition, width)

    @checked
    def transcript(
        self, *, scenario: str | None = None, side: str | None = None, repetition: int = 0
    ) -> Session:
        """One run's conversation, if the study ran with `transcripts=True`.

        Args:
            scenario: Its name. Left out, the first.
            side: Its name. Left out, the last.
            repetition: Counted from 0.

        Examples:
            >>> report = cb.compare(cb.scenarios.large_read(size=4000), cb.LineReducer(), transcripts=True)
            >>> report.transcript(side="off").messages[-1].role
            'assistant'
        """
        sections = (section for section in self.sections if scenario in (None, section.scenario))
        for section in sections:
            wanted = (side or section.sides[-1].name, repetition)
            if run := next((run for run in section.runs if (run.side, run.repetition) == wanted), None):
                if run.transcript is None:
                    raise ConfigError("this run's transcript was not kept; run it with transcripts=True")
                return session_from_data(run.transcript, "the transcript")
        raise ConfigError(f"no run has scenario={scenario!r}, side={side!r} and repetition={repetition!r}")

    def with_tolerance(self, tolerance: float) -> "Report":
        """The same runs, judged against another tolerance.

        Args:
            tolerance: The fact loss, as a fraction, under which a side that saves is called `saves`.
        """
        return Report(self.sections, tolerance=tolerance, transcripts=self.transcripts)

    def with_prices(self, prices: PricesArgument) -> "Report":
        """The same runs at other prices.

        Args:
            prices: As for `compare`: `Prices`, a model whose list prices to use, or a dict by model.

        Examples:
            >>> report = cb.compare(cb.scenarios.large_read(size=4000), cb.LineReducer(limit=1000))
            >>> report.with_prices(cb.Prices(input=3, output=15)).runs["cost"].notna().tolist()
            [True, True]
        """
        if any(run.totals for section in self.sections for run in section.runs):
            raise ConfigError("runs from a frame have no calls to price; give the frame a cost column")
        catalogue = Catalogue(prices)
        return self._with([priced(section, catalogue) for section in self.sections])

    def rescore(
        self,
        facts: Scenario | Sequence[Fact] | Function = (),
        *,
        check: Function | None = None,
        scenario: str | None = None,
    ) -> "Report":
        """The saved answers, scored again. No model is called.

        A fact with a new value has no fate.

        Args:
            facts: Facts that correct those of their names or are added, or a scenario that replaces them all,
                and the check too. A function here is taken for `check`.
            check: A function that replaces the scores of the check before, also where that one failed. It
                gets `result.case` only if a scenario is passed, and `result.session` only with transcripts.
            scenario: Which scenario of the report to score, if it has several.

        Examples:
            >>> report = cb.compare(cb.scenarios.large_read(size=4000), cb.LineReducer(limit=1000))
            >>> report.rescore(check=lambda result: len(result.answer) < 500).runs["facts_correct"].tolist()
            [4, 3]
        """
        from compressbench.analysis.rescore import rescore

        if callable(facts):
            check, facts = facts, ()
        return self._with(rescore(self.sections, facts, check, scenario))

    def shareable(self) -> "Report":
        """The same report without transcripts, and without any text from replayed logs."""
        return self._shareable

    @cached_property
    def _shareable(self) -> "Report":
        """Kept, so that saving several files works out its frames once."""
        report = Report(without_private_text(self.sections), tolerance=self.tolerance)
        report._gate = self._gate
        return report

    @checked
    def render(self, suffix: str, *, chart: Picture | None = None) -> bytes:
        """The bytes that `save` would write.

        Args:
            suffix: One of those that `save` takes, such as `.html`.
            chart: As for `save`.
        """
        suffix = check("the file's suffix", Suffix, suffix.lower())
        if chart is not None:
            check("a chart's suffix", Literal[".svg", ".png", ".pdf"], suffix)
        report = self if self.transcripts else self.shareable()
        if suffix in (".csv", ".md", ".tex"):
            from compressbench.report.ranking_files import ranking_file

            return ranking_file(report._results, suffix)
        if suffix != ".json":
            from compressbench.report.page import export

            return export(report._results, suffix, chart)
        saved = Saved(tolerance=self.tolerance, transcripts=self.transcripts, sections=list(report.sections))
        return to_json(saved)

    def save(self, path: StrPath, *, chart: Picture | None = None) -> Path:
        """Write the report to a file, and give its path.

        Args:
            path: Its suffix decides. `.json` is what `load` reopens, and `.html` is one offline page.
                `.svg`, `.png` and `.pdf` hold a chart. `.csv`, `.md` and `.tex` hold the ranking, with each
                side's objections.
            chart: Which picture. Left out, `comparison` for a single off/on pair, and else `tradeoff`.

        Examples:
            >>> report = cb.compare(cb.scenarios.large_read(size=4000), cb.LineReducer(limit=1000))
            >>> len(cb.load(report.save("report.json")).runs)
            2
        """
        return write_atomic(path, self.render(Path(path).suffix, chart=chart))

    @cached_property
    def _results(self) -> "Results":
        from compressbench.analysis.results import Results

        return Results(self.sections, self.tolerance, self._gate)

    def _sides_of(self, scenario: str | None) -> list["SideResult"]:
        names = [section.scenario for section in self.sections]
        if scenario is not None and scenario not in names:
            raise ConfigError(f"scenario must be one of {', '.join(map(repr, names))}, not {scenario!r}")
        return self._results.sides_of(scenario)

    def _with(self, sections: Iterable[Section]) -> "Report":
        return Report(sections, tolerance=self.tolerance, transcripts=self.transcripts)

    def __repr__(self) -> str:
        from compressbench.report.text import report_text

        return report_text(self._results)

    def _repr_html_(self) -> str:
        from compressbench.report.page import report_fragment

        return report_fragment(self._results)
