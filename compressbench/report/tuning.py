"""`Tuning`: what a search chose and how that held up, as advice, a frame, a chart and a page."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

import pandas as pd

from compressbench.analysis.answer import figures
from compressbench.analysis.caveats import assumed_prices
from compressbench.analysis.cross_fit import HeldOut
from compressbench.analysis.decision import loss_text
from compressbench.analysis.overall import Overall
from compressbench.analysis.ranking import Ranked, objections_frame
from compressbench.analysis.wording import HEADING, By, percent, savings_text, with_interval
from compressbench.engine.side import Side
from compressbench.errors import ConfigError
from compressbench.files import StrPath, write_atomic
from compressbench.pages import render
from compressbench.reducers.base import Reducer
from compressbench.report.labels import TONES, wrap
from compressbench.report.report import Report
from compressbench.report.tables import csv_text
from compressbench.scrub import scrub
from compressbench.settings import check, checked
from compressbench.stats.effects import Effect
from compressbench.text import count, visible

if TYPE_CHECKING:
    import altair as alt

OWN_CODE = "your code"
_MEASURES = {"cost": "the bill", "tokens": "the tokens"}


class Setting(NamedTuple):
    """Something to change: the side that stands for it in a study, and what to paste where.

    `allow` has the kinds of objection that do not apply to it.
    """

    side: Side
    where: str
    lines: str
    note: str = ""
    allow: Sequence[str] = ()


class Choice(NamedTuple):
    """The answer to one question: its candidates with their objections, and the `setting` of the first."""

    title: str
    ranked: Sequence[Ranked]
    setting: Setting
    held_out: HeldOut | None = None

    @property
    def nearest(self) -> Ranked:
        return self.ranked[0]

    @property
    def advised(self) -> bool:
        return not self.nearest.objections

    def effects(self, by: By) -> tuple[Effect, Effect]:
        """Savings, and the loss in the worst scenario. Only a lone scenario has intervals at their level."""
        side = self.nearest.side
        one, *others = side.scenarios
        return side.effect(by), Effect(side.worst[0]) if others else one.effects["fact_loss"]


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
        report: The chosen sides alone: on all the logs, or on new cases. None if nothing could be confirmed.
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
    unconfirmed: str = ""
    stopped: bool = False
    notes: Sequence[str] = ()
    _choices: Sequence[Choice] = ()

    @property
    def best(self) -> Side | None:
        """The advised side that saves most. None means change nothing."""
        chosen = max(self._advised, key=self._saved, default=None)
        return chosen.setting.side if chosen else None

    @property
    def reducer(self) -> Reducer | None:
        """The reducer that is advised for your own code, if any. A harness's setting is none."""
        settings = (choice.setting for choice in self._advised if choice.setting.where == OWN_CODE)
        return next((setting.side.reducer for setting in settings), None)

    @property
    def objections(self) -> pd.DataFrame:
        """A row for each reason not to use a candidate: `side`, `kind` and `text`."""
        return objections_frame([ranked for choice in self._choices for ranked in choice.ranked])

    @property
    def trials(self) -> pd.DataFrame:
        """A row for each candidate: its settings, the `stage` that it reached, and its figures there."""
        stages = {"search": self.search, "screen": self.screen}
        frames = [report.ranking.assign(stage=stage) for stage, report in stages.items() if report]
        trials = pd.concat(frames).drop_duplicates("side").reset_index(drop=True)
        chosen = [choice.setting.side.name for choice in self._advised]
        trials.insert(1, "stage", trials.pop("stage").mask(trials["side"].isin(chosen), "chosen"))
        return trials

    @property
    def advice(self) -> str:
        """What to change, with the lines to paste."""
        blocks = [wrap(self._headline, 100)]
        for title, text, lines, note in self._answers():
            blocks.append(wrap(f"{title}: {text}", 100))
            blocks.append([f"    {line}".rstrip() for line in lines.splitlines()])
            blocks.append(wrap(note, 100))
        blocks += (wrap(text, 100) for text in self._caveats)
        return "\n\n".join("\n".join(block) for block in blocks if any(block))

    def chart(self) -> "alt.TopLevelMixin":
        """The search's frontier of savings against loss, and the choices with their intervals."""
        from compressbench.report.charts.frontier import frontier_chart

        return frontier_chart(self)

    @checked
    def save(self, path: StrPath) -> Path:
        """Write it to a file, and give its path. `report.save` keeps the chosen sides' runs.

        Args:
            path: Its suffix decides: `.html` (one offline page), `.svg` or `.png` (the chart), `.csv` (the
                trials), or `.json` (the advised `reducer`, for `load_reducer`).
        """
        from compressbench.report.charts.drawing import picture_file

        suffix = check(
            "the file's suffix", Literal[".html", ".svg", ".png", ".csv", ".json"], Path(path).suffix.lower()
        )
        if suffix == ".html":
            return write_atomic(path, self._html("tuning.html"))
        if suffix == ".json":
            if self.reducer is None:
                raise ConfigError("no reducer is advised, so there is none to save; see tuning.advice")
            return self.reducer.save(path)
        if suffix == ".csv":
            return write_atomic(path, csv_text(self.trials))
        return write_atomic(path, picture_file(self.chart(), suffix, "report"))

    def __repr__(self) -> str:
        return self.advice

    def _repr_html_(self) -> str:
        return self._html("tuning_inline.html")

    @property
    def _advised(self) -> list[Choice]:
        return [choice for choice in self._choices if choice.advised]

    def _saved(self, choice: Choice) -> float:
        """Over all the searched work, so that a harness with few of the logs does not seem to save most."""
        name = choice.setting.side.name
        return next(
            side.savings(self.by).estimate for side in self.search._results.overall if side.name == name
        )

    @property
    def _headline(self) -> str:
        if self.unconfirmed:
            return f"{self.unconfirmed} So no setting is advised."
        if not self._advised:
            return "Change nothing: there is an objection to every setting."
        savings = [(one.title, percent(one.effects(self.by)[0].estimate)) for one in self._advised]
        (title, saved), *others = savings
        more = "".join(f"; {title[0].lower()}{title[1:]}, {saved}" for title, saved in others)
        return f"{title}, one setting saves {saved} of {_MEASURES[self.by]}{more}."

    def _answers(self) -> list[_Advice]:
        refused = [choice for choice in self._choices if not choice.advised]
        return [*map(self._advice, self._advised), *map(self._refusal, refused)]

    def _refusal(self, choice: Choice) -> _Advice:
        side, against = choice.nearest
        shown = f": {figures(side, self.by)}" if side.acting else ""
        tried = count(len(choice.ranked), "candidate")
        lead = f"change nothing. Of {tried}, the nearest is {side.name}{shown}."
        return _Advice(choice.title, " ".join([lead, *(objection.text for objection in against)]))

    def _advice(self, choice: Choice) -> _Advice:
        setting, (savings, _) = choice.setting, choice.effects(self.by)
        sentences = [self._result(choice)]
        if held_out := choice.held_out:
            sentences.append(
                "Choosing on one half of the tasks and measuring on the other gives "
                f"{savings_text(held_out.saving, self.by)}, with {percent(held_out.loss)} of facts lost."
            )
        if savings.low <= 0:
            sentences.append("Other sessions may well save nothing.")
        sentences.append(f"Put it in {setting.where}:")
        return _Advice(
            choice.title, " ".join(sentences), scrub(setting.lines, setting.side.secrets()), setting.note
        )

    def _result(self, choice: Choice) -> str:
        side, (savings, loss) = choice.nearest.side, choice.effects(self.by)
        where = (
            f"in {count(side.scenarios[0].contrast.pairs, 'session')}" if side.replayed else "on new cases"
        )
        text = f"{where} this saved {with_interval(savings)} of {_MEASURES[self.by]}"
        if self.by == "tokens" and not pd.isna(bill := side.savings("cost").estimate):
            text += f" and {percent(bill)} of the bill"
        if side.replayed and loss.estimate > 0:
            text += " after rereads"
        if not (side.record.reducer or side.record.proxy):
            return f"{text}, and removes nothing."
        return f"{text}, and lost {loss_text(loss, bound=side.record.loss_is_bound)} of the facts."

    @property
    def _caveats(self) -> list[str]:
        """Of the work, and of the sides that are advised."""
        if not self._choices:
            return list(self.notes)
        report = self.report or self.search
        notes = [report.sections[0].traits.label]
        notes += [note for choice in self._advised for note in _reducer_notes(choice.nearest.side)]
        notes += [
            assumed_prices(one.section) for one in report._results.evidence if one.contrast.assumes_prices
        ]
        notes += [note for section in report.sections for note in section.notes]
        return list(dict.fromkeys(filter(None, [*notes, *self.notes])))

    def _html(self, template: str) -> str:
        from compressbench.report.charts.drawing import Figure
        from compressbench.report.charts.frontier import frontier_chart

        trials = [
            (
                side.name,
                percent(side.savings(self.by).estimate),
                percent(side.loss),
                against[0].kind if against else "",
            )
            for choice in self._choices
            for side, against in choice.ranked
        ]
        page = render(
            template,
            headline=self._headline,
            answers=self._answers(),
            tones=TONES,
            caveats=self._caveats,
            figure=Figure("The candidates' savings against their loss", partial(frontier_chart, self)),
            saved=HEADING[self.by],
            trials=trials,
        )
        return visible(page)


def _reducer_notes(side: Overall) -> list[str]:
    """What its reducer said in the runs where it acted, but for notes that may quote a log."""
    runs = [run for one in side.scenarios for run in one.section.runs if run.side == side.name]
    acted = [run for run in runs if any(step.reduced for step in run.steps)]
    return [note for run in acted for note in run.notes if note not in run.private_notes]
