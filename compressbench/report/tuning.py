"""`Tuning`: what a search chose and how that held up, as advice, a frame, a chart and a page."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

import pandas as pd

from compressbench.agents.replay import UNSIZED
from compressbench.analysis.caveats import unpriced_models
from compressbench.analysis.ranking import Overall
from compressbench.analysis.wording import HEADING, METRIC, By, percent, with_interval
from compressbench.engine.side import Side
from compressbench.files import StrPath, write_atomic
from compressbench.pages import render
from compressbench.report.labels import TONES, wrap
from compressbench.report.report import Report
from compressbench.scrub import scrub
from compressbench.settings import check, checked
from compressbench.stats.effects import Effect
from compressbench.text import count, visible

if TYPE_CHECKING:
    import altair as alt


_ALLOWANCES = " That allows for the spread between sessions, and for fetching lost facts again."


class Setting(NamedTuple):
    """Something to change: the side that stands for it in a study, and what to paste where."""

    side: Side
    where: str
    lines: str
    note: str = ""


class Choice(NamedTuple):
    """The best of so many candidates in the search, if any would do, and its `result` on held-out work."""

    title: str
    candidates: int
    setting: Setting | None = None
    result: Overall | None = None

    @property
    def side(self) -> Side | None:
        return self.setting and self.setting.side

    def effects(self, by: By) -> tuple[Effect, Effect]:
        """Savings, and the loss in the worst scenario. Only a lone scenario has intervals at their level."""
        assert self.result
        one, *others = self.result.scenarios
        return self.result.effect(by), Effect(self.result.worst[0]) if others else one.effects["fact_loss"]


class _Advice(NamedTuple):
    """What to do about one choice. `lines` are for pasting, and empty where nothing should change."""

    title: str
    text: str
    lines: str = ""
    note: str = ""


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Tuning:
    """The result of `tune`. In a notebook it displays as advice and a chart.

    Attributes:
        report: The chosen sides on the held-out work alone. None if nothing could be held out.
        search: Every candidate on the work that was searched. Its figures flatter whichever is best.
        screen: For scenarios on a model, the ideal reader's trial that decided which candidates were run.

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
    choices: Sequence[Choice] = ()
    order: Sequence[str] = ()
    """The chosen sides' names, as the search ranked them."""
    basis: str = ""
    """What was searched and what was held out, in a sentence."""
    unconfirmed: str = ""
    """Why nothing could be confirmed, if so."""
    stopped: bool = False
    notes: Sequence[str] = ()

    @property
    def best(self) -> Side | None:
        """The side to use: the search's first choice among those that held up. None means change nothing."""
        held = {
            choice.side.name: choice.side for choice in self.choices if choice.side and self.holds(choice)
        }
        return next((held[name] for name in self.order if name in held), None)

    @property
    def trials(self) -> pd.DataFrame:
        """A row for each candidate: its settings, the `stage` that it reached, and its figures there."""
        stages = {"search": self.search, "screen": self.screen}
        frames = [report.ranking.assign(stage=stage) for stage, report in stages.items() if report]
        trials = pd.concat(frames).drop_duplicates("side").reset_index(drop=True)
        trials.insert(1, "stage", trials.pop("stage").mask(trials["side"].isin(self.order), "chosen"))
        return trials

    @property
    def advice(self) -> str:
        """What to change, with the lines to paste. Its figures are from the held-out work alone."""
        blocks = [wrap(self._headline, 100)]
        for title, text, lines, note in self._answers():
            blocks += [wrap(f"{title}: {text}", 100), *([[f"    {lines}"]] * bool(lines)), wrap(note, 100)]
        blocks += (wrap(text, 100) for text in (self._basis, *self._caveats))
        return "\n\n".join("\n".join(block) for block in blocks if any(block))

    def chart(self) -> "alt.TopLevelMixin":
        """The search's frontier of savings against loss, and the choices with their held-out intervals."""
        from compressbench.report.charts.frontier import frontier_chart

        return frontier_chart(self)

    @checked
    def save(self, path: StrPath) -> Path:
        """Write it to a file, and give its path. `report.save` keeps the held-out runs.

        Args:
            path: Its suffix decides: `.html` (one offline page), `.svg` or `.png` (the chart), or `.csv`
                (the trials).
        """
        from compressbench.report.charts.drawing import picture_file

        suffix = check(
            "the file's suffix", Literal[".html", ".svg", ".png", ".csv"], Path(path).suffix.lower()
        )
        if suffix == ".html":
            return write_atomic(path, self._html("tuning.html"))
        if suffix == ".csv":
            return write_atomic(path, self.trials.to_csv(index=False))
        return write_atomic(path, picture_file(self.chart(), suffix, "report"))

    def __repr__(self) -> str:
        return self.advice

    def _repr_html_(self) -> str:
        return self._html("tuning_inline.html")

    def holds(self, choice: Choice) -> bool:
        """Whether the held-out work confirmed it."""
        return choice.result is not None and choice.result.is_usable(self.max_loss, self.by)

    @property
    def _headline(self) -> str:
        if self.unconfirmed or self.stopped:
            return f"{self.unconfirmed or 'The search was stopped.'} So no setting is advised."
        if not (held := list(filter(self.holds, self.choices))):
            return f"Change nothing: no setting is shown to save and lose at most {percent(self.max_loss)}."
        (title, saved), *others = ((one.title, percent(one.effects(self.by)[0].estimate)) for one in held)
        more = "".join(f"; {title[0].lower()}{title[1:]}, {saved}" for title, saved in others)
        return f"{title}, one setting saves {saved} of {self._measure}{more}."

    @property
    def _measure(self) -> str:
        return "the bill" if self.by == "cost" else "the tokens"

    def _answers(self) -> list[_Advice]:
        return sorted(map(self._answer, self.choices), key=lambda answer: not answer.lines)

    def _answer(self, choice: Choice) -> _Advice:
        if not (setting := choice.setting):
            tried, limit = count(choice.candidates, "candidate"), percent(self.max_loss)
            text = f"change nothing. Of {tried}, none saved with a loss safely under {limit}."
            return _Advice(choice.title, text + _ALLOWANCES * self.search.sections[0].traits.replayed)
        if not choice.result:
            return _Advice(choice.title, "change nothing. It has too few sessions to confirm a setting.")
        savings, loss = choice.effects(self.by)
        figures = f"saved {with_interval(savings)} of {self._measure}"
        removes = setting.side.reducer or setting.side.model
        figures += f" and lost {with_interval(loss)} of the facts." if removes else ", and removes nothing."
        if not math.isnan(after := choice.result.savings_after_rereads(self.by)) and loss.estimate > 0:
            figures += f" With those fetched again, the saving is {percent(after)}."
        if not self.holds(choice):
            doubt = f"The search chose {setting.side.name}, which the held-out work did not confirm"
            return _Advice(choice.title, f"change nothing. {doubt}: it {figures}")
        if savings.low <= 0:
            figures += " Other sessions may well save nothing."
        lines = scrub(setting.lines, setting.side.secrets())
        return _Advice(choice.title, f"this {figures} Put it in {setting.where}:", lines, setting.note)

    @property
    def _basis(self) -> str:
        return self.basis and f"{self.basis} {(self.report or self.search).sections[0].traits.label}".strip()

    @property
    def _caveats(self) -> list[str]:
        """Of the logs, and of the sides that are advised."""
        advised = {choice.side.name for choice in self.choices if choice.side and self.holds(choice)}
        sections = self.report.sections if self.report else ()
        runs = [run for section in sections for run in section.runs if run.side in advised]
        acted = (run for run in runs if any(step.reduced for step in run.steps))
        notes = [note for run in acted for note in run.notes if note not in run.private_notes]
        notes += [note for section in sections for note in section.notes if UNSIZED in note]
        if failed := ", ".join(self.search.runs.query("status == 'error'")["side"].unique()):
            notes.append(f"Runs of {failed} failed in the search; see tuning.search.")
        return list(dict.fromkeys([*notes, *self._unpriced, *self.notes]))

    @property
    def _unpriced(self) -> list[str]:
        sections = (one for report in (self.search, self.report) if report for one in report.sections)
        models = {model for section in sections for model in unpriced_models(section)}
        if self.by != "cost" or not models:
            return []
        return [
            f"No price is known for {', '.join(sorted(models))}, so the bill's figures leave out all work "
            "that called it. Pass prices, or go by tokens."
        ]

    def _html(self, template: str) -> str:
        from compressbench.report.charts.drawing import Figure
        from compressbench.report.charts.frontier import frontier_chart

        trials = self.trials[["side", METRIC[self.by], "fact_loss"]].itertuples(index=False)
        page = render(
            template,
            headline=self._headline,
            answers=self._answers(),
            tones=TONES,
            basis=self._basis,
            caveats=self._caveats,
            figure=Figure("The candidates' savings against their loss", partial(frontier_chart, self)),
            saved=HEADING[self.by],
            trials=[(side, percent(savings), percent(loss)) for side, savings, loss in trials],
        )
        return visible(page)
