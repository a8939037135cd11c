"""`Tuning`: what a search chose and how that held up, as advice, frames, a chart and a page."""

import base64
import hashlib
from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import pandas as pd

from compressbench.analysis.frames import typed_frame
from compressbench.analysis.wording import HEADING, By, percent
from compressbench.engine.side import Side
from compressbench.files import StrPath, write_atomic
from compressbench.pages import render
from compressbench.reducers.base import Reducer
from compressbench.report.advice import MEASURES, Advice, Star, Trial
from compressbench.report.harness_plan import HarnessPlan, PlanStep, StepText, money, shared_limits
from compressbench.report.labels import TONES, wrap
from compressbench.report.report import Report
from compressbench.report.tables import csv_text
from compressbench.report.tuning_file import tuning_json
from compressbench.settings import check, checked
from compressbench.text import joined, visible

if TYPE_CHECKING:
    import altair as alt

_WIDTH = 100
_STEP_COLUMNS = {
    "harness": "str",
    "setting": "str",
    **dict.fromkeys(["saving", "cautious_saving", "dollars"], "float64"),
    **dict.fromkeys(["sessions", "compactions"], "int64"),
    "minutes": "float64",
    "calls": "int64",
    "dollars_per_month": "float64",
    "does": "str",
    "undo": "str",
}
_PRICES = (
    "Dollars are at API prices. On a subscription you pay the same as before: a saving may let you reach its "
    "usage limits later, but logs cannot show by how much."
)
_TERMS = (
    "A fact is a name or a value that the agent went on to use, and a reread is a call that fetches a lost "
    "one again. A range in brackets is a 95% interval."
)


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Tuning:
    """The result of `tune`. In a notebook it displays as the plan, with the lines to paste.

    Attributes:
        best: The advised side that saves most, or None for "change nothing". For Claude Code or Codex it is
            the whole plan, if there is one, and only a replay can run it.
        reducer: The reducer that is advised for your own code, if any.
        report: What is advised, alone: on all the logs, or on new cases. A harness's plan is set against that
            harness as it is today. None if nothing could be confirmed.
        search: Every candidate on the work that was searched.
        screen: For scenarios on a model, the ideal reader's trial that decided which candidates were run.
        stopped: Whether it was stopped by hand.
        unconfirmed: Why nothing could be confirmed, if so.

    Examples:
        >>> tuning = cb.tune("fixtures/logs/slow-stock-query.jsonl", [cb.Dedupe()])
        >>> tuning.advice[:32]
        'Too few sessions to hold any out'
    """

    search: Report
    screen: Report | None = None
    max_loss: float
    by: By
    report: Report | None = None
    best: Side | None = None
    reducer: Reducer | None = None
    unconfirmed: str = ""
    stopped: bool = False
    notes: Sequence[str] = ()
    _plans: Sequence[HarnessPlan] = ()
    _advice: Advice | None = None
    _advice_is_aside: bool = False  # every log is of a harness, so few readers have an agent of their own
    _caveats: Sequence[str] = ()

    @property
    def steps(self) -> pd.DataFrame:
        """A row for each change that is advised to Claude Code's or Codex's settings.

        `saving` is a share of that harness's bill as it is set today, on top of the rows before it, so the
        rows add up. `cautious_saving` is the same with rereads doubled. `sessions` counts those in which it
        acts, and `compactions`, `minutes` of waiting and `calls` are those that it adds.
        """
        return _steps_frame([(plan, step) for plan in self._plans for step in plan.steps])

    @property
    def bolder(self) -> pd.DataFrame:
        """As `steps`, for changes that save more but are not advised: a small window, or an output limit.

        A window is measured in place of the plan's, and a limit on top of the plan.
        """
        return _steps_frame([(plan, step) for plan in self._plans for step in plan.bolder])

    @property
    def settings(self) -> dict[str, dict[str, Any]]:
        """For each harness in the logs, a dict to merge into its settings file. It may be empty."""
        return {plan.harness: deepcopy(plan.settings) for plan in self._plans}

    @property
    def objections(self) -> pd.DataFrame:
        """A row for each reason not to use a candidate: `side`, `kind` and `text`."""
        rows = [(trial.side, *objection) for trial in self._trials for objection in trial.objections]
        return typed_frame(rows, dict.fromkeys(["side", "kind", "text"], "str"))

    @property
    def trials(self) -> pd.DataFrame:
        """A row for each candidate: its settings, the `stage` that it reached, and its figures there."""
        stages = [("search", self.search), ("screen", self.screen)]
        if any(plan.steps[1:] for plan in self._plans):  # the steps together were no candidate
            stages.append(("search", self.report))
        frames = [report.ranking.assign(stage=stage) for stage, report in stages if report]
        trials = pd.concat(frames).drop_duplicates("side").reset_index(drop=True)
        trials.insert(1, "stage", trials.pop("stage").mask(trials["side"].isin(self._chosen), "chosen"))
        return trials

    @property
    def headline(self) -> str:
        """The answer in a sentence or two."""
        if self.unconfirmed:
            return f"{self.unconfirmed} So no setting is advised."
        advised = [plan for plan in self._plans if plan.steps]
        sentences = [_joint_headline(advised)] if advised else []
        if unchanged := [plan.name for plan in self._plans if not plan.steps]:
            sentences.append(f"Change nothing in {joined(unchanged)}.")
        star = self._advice and self._advice.star
        if star and not (self._advice_is_aside and advised):
            sentences.append(
                f"{star.title}, one setting saves {percent(star.savings[0])} of {MEASURES[self.by]}."
            )
        return " ".join(sentences) or "Change nothing: there is an objection to every setting."

    @property
    def advice(self) -> str:
        """What to change, with the lines to paste."""
        blocks = [wrap(self.headline, _WIDTH)]
        for plan in self._plans:
            blocks += _plan_blocks(plan)
        blocks += (wrap(text, _WIDTH) for text in (self._prices_note, *shared_limits(self._plans)))
        if advice := self._advice:
            blocks.append(wrap(f"{advice.title}: {advice.text}", _WIDTH))
            blocks += [_indented(advice.lines), wrap(advice.note, _WIDTH)]
        blocks += (wrap(text, _WIDTH) for text in (*self._own_caveats, *self.notes))
        return "\n\n".join("\n".join(block) for block in blocks if any(block))

    def chart(self) -> "alt.TopLevelMixin":
        """The search's frontier of savings against loss, and the choices with their intervals."""
        from compressbench.report.charts.frontier import frontier_chart

        return frontier_chart(self)

    @checked
    def save(self, path: StrPath) -> Path:
        """Write it to a file, and give its path. `reducer.save` keeps the advised reducer alone.

        Args:
            path: Its suffix decides: `.html` (one offline page), `.svg`, `.png` or `.pdf` (the chart),
                `.csv` (the trials), or `.json`, which `load` reopens. That holds no text from the logs, and
                no reducer that is your own code.
        """
        from compressbench.report.charts.drawing import picture_file

        suffix = check(
            "the file's suffix",
            Literal[".html", ".svg", ".png", ".pdf", ".csv", ".json"],
            Path(path).suffix.lower(),
        )
        if suffix == ".html":
            return write_atomic(path, self._html("tuning.html"))
        if suffix == ".json":
            return write_atomic(path, tuning_json(vars(self)))
        if suffix == ".csv":
            return write_atomic(path, csv_text(self.trials))
        return write_atomic(path, picture_file(self.chart(), suffix, "report"))

    def __repr__(self) -> str:
        return self.advice

    def _repr_html_(self) -> str:
        return self._html("tuning_inline.html")

    @property
    def _trials(self) -> list[Trial]:
        own = self._advice.trials if self._advice else []
        return [*(trial for plan in self._plans for trial in plan.trials), *own]

    @property
    def _stars(self) -> list[Star]:
        return [part.star for part in (*self._plans, self._advice) if part and part.star]

    @property
    def _chosen(self) -> list[str]:
        names = [name for plan in self._plans for name in plan.chosen]
        if self._advice and self._advice.star:
            names.append(self._advice.trials[0].side)
        return names

    @property
    def _prices_note(self) -> str:
        return _PRICES if any(plan.priced_sessions for plan in self._plans) else ""

    @property
    def _own_caveats(self) -> list[str]:
        return list(dict.fromkeys([*self._caveats, *(self._advice.caveats if self._advice else ())]))

    def _html(self, template: str) -> str:
        from compressbench.report.charts.drawing import Figure
        from compressbench.report.charts.frontier import frontier_chart

        script = render("copy.js") if self._stars else ""
        page = render(
            template,
            headline=self.headline,
            plans=self._plans,
            prices_note=self._prices_note,
            limits=list(shared_limits(self._plans)),
            advice=self._advice,
            aside=self._advice_is_aside,
            terms=_TERMS,
            tones=TONES,
            caveats=self._own_caveats,
            notes=self.notes,
            figure=Figure("The candidates' savings against their loss", partial(frontier_chart, self)),
            saved=HEADING[self.by],
            trials=self._trials,
            percent=percent,
            script=script,
            script_digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        )
        return visible(page)


def _joint_headline(plans: Sequence[HarnessPlan]) -> str:
    if len(plans) == 1 or not all(plan.priced_sessions for plan in plans):
        return " ".join(plan.headline for plan in plans)
    saved, spent = sum(plan.dollars for plan in plans), sum(plan.today_dollars for plan in plans)
    parts = joined([f"{money(plan.dollars)} in {plan.name}" for plan in plans])
    return f"Save {money(saved)} of {money(spent)} ({percent(saved / spent)}): {parts}."


def _steps_frame(steps: Sequence[tuple[HarnessPlan, PlanStep]]) -> pd.DataFrame:
    rows = []
    for plan, step in steps:
        cells = {**asdict(step), "harness": plan.harness, "dollars_per_month": step.dollars / plan.months}
        rows.append(tuple(cells[column] for column in _STEP_COLUMNS))
    return typed_frame(rows, _STEP_COLUMNS)


def _plan_blocks(plan: HarnessPlan) -> Iterator[list[str]]:
    yield wrap(plan.basis, _WIDTH)
    for number, step in enumerate(plan.advised_texts(), 1):
        yield _step_lines(f"{number}. ", step)
    if plan.steps:
        yield from (wrap(plan.paste, _WIDTH), _indented(plan.text))
    else:
        yield wrap(plan.refusal, _WIDTH)
    for step in plan.bolder_texts():
        yield _step_lines("Bolder, and not advised. ", step)
    yield [line for text in plan.limits for line in wrap(text, _WIDTH, "- ")]


def _step_lines(lead: str, step: StepText) -> list[str]:
    lines = [f"{lead}{step.title}: saves {step.saving}"]
    lines += wrap(", ".join(step.settings), _WIDTH, "   ")
    for label, text in step.facts:
        lines += wrap(text, _WIDTH, f"   {label + ':':7}")
    return lines


def _indented(text: str) -> list[str]:
    return [f"    {visible(line)}".rstrip() for line in text.splitlines()]
