"""What `tune` says of reducers: the choice among them, and the same as plain data that can be saved."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Annotated, NamedTuple

from pydantic import BeforeValidator

from compressbench.analysis.answer import figures
from compressbench.analysis.cross_fit import HeldOut
from compressbench.analysis.decision import Objection, loss_text
from compressbench.analysis.overall import Overall
from compressbench.analysis.ranking import Ranked
from compressbench.analysis.wording import By, percent, savings_text, with_interval
from compressbench.engine.side import Side
from compressbench.scrub import scrub
from compressbench.stats.effects import Effect
from compressbench.text import count

MaybeNumber = Annotated[float, BeforeValidator(lambda value: math.nan if value is None else value)]
"""A number that may be unknown: NaN here, and null in a file."""

MEASURES = {"cost": "the bill", "tokens": "the tokens"}


class Setting(NamedTuple):
    """A side, with the `lines` that put it into a user's code and a `note` on them."""

    side: Side
    lines: str
    note: str = ""


@dataclass(frozen=True)
class Trial:
    """One candidate's figures on the work that was searched. `loss` is that of its worst scenario."""

    side: str
    savings: MaybeNumber
    loss: MaybeNumber
    objections: list[Objection]

    @classmethod
    def of(cls, ranked: Ranked, by: By) -> "Trial":
        side = ranked.side
        loss = side.worst[0] if side.acting else side.loss
        return cls(side.name, side.savings(by).estimate, loss, ranked.objections)

    @property
    def objection(self) -> str:
        """The gravest kind, if any."""
        return self.objections[0].kind if self.objections else ""


@dataclass(frozen=True)
class Star:
    """Advised settings as a chart shows them. Each figure is an estimate and the ends of its interval."""

    title: str
    savings: tuple[MaybeNumber, MaybeNumber, MaybeNumber]
    loss: tuple[MaybeNumber, MaybeNumber, MaybeNumber]

    @classmethod
    def of(cls, title: str, side: Overall, by: By) -> "Star":
        return cls(title, side.effect(by)[:3], _loss(side)[:3])


@dataclass(frozen=True, kw_only=True)
class Advice:
    """The answer for some reducers. Where nothing should change, it has no `lines` to paste and no `star`."""

    title: str
    text: str
    trials: list[Trial]
    lines: str = ""
    note: str = ""
    star: Star | None = None
    caveats: list[str] = field(default_factory=list)


class Choice(NamedTuple):
    """Some candidates with their objections, best first, and the `setting` of the first."""

    title: str
    ranked: Sequence[Ranked]
    setting: Setting
    held_out: HeldOut | None = None

    @property
    def advised(self) -> bool:
        return not self.ranked[0].objections

    def advice(self, by: By) -> Advice:
        side, trials = self.ranked[0].side, [Trial.of(ranked, by) for ranked in self.ranked]
        if not self.advised:
            return Advice(title=self.title, text=self._refusal(by), trials=trials)
        return Advice(
            title=self.title,
            text=self._reasons(by),
            trials=trials,
            lines=scrub(self.setting.lines, self.setting.side.secrets()),
            note=self.setting.note,
            star=Star.of(self.title, side, by),
            caveats=_reducer_notes(side),
        )

    def _refusal(self, by: By) -> str:
        side, against = self.ranked[0]
        shown = f": {figures(side, by)}" if side.acting else ""
        lead = (
            f"change nothing. Of {count(len(self.ranked), 'candidate')}, the nearest is {side.name}{shown}."
        )
        return " ".join([lead, *(objection.text for objection in against)])

    def _reasons(self, by: By) -> str:
        side = self.ranked[0].side
        sentences = [_result(side, by)]
        if held_out := self.held_out:
            sentences.append(
                "Choosing on one half of the sessions and measuring on the other gives "
                f"{savings_text(held_out.saving, by)}, with {percent(held_out.loss)} of facts lost."
            )
        if side.effect(by).low <= 0:
            sentences.append("Other sessions may well save nothing.")
        return " ".join([*sentences, "Put it in your code:"])


def _loss(side: Overall) -> Effect:
    """In the worst scenario. Only a lone scenario has intervals at their level."""
    one, *others = side.scenarios
    return Effect(side.worst[0]) if others else one.effects["fact_loss"]


def _result(side: Overall, by: By) -> str:
    loss = _loss(side)
    where = f"in {count(side.scenarios[0].contrast.pairs, 'session')}" if side.replayed else "on new cases"
    text = f"{where} this saved {with_interval(side.effect(by))} of {MEASURES[by]}"
    if by == "tokens" and not math.isnan(bill := side.savings("cost").estimate):
        text += f" and {percent(bill)} of the bill"
    if side.replayed and loss.estimate > 0:
        text += " after rereads"
    if not (side.record.reducer or side.record.proxy):
        return f"{text}, and removes nothing."
    return f"{text}, and lost {loss_text(loss, bound=side.record.loss_is_bound)} of the facts."


def _reducer_notes(side: Overall) -> list[str]:
    """What its reducer said in the runs where it acted, but for notes that may quote a log."""
    runs = [run for one in side.scenarios for run in one.section.runs if run.side == side.name]
    acted = [run for run in runs if any(step.reduced for step in run.steps)]
    return list(dict.fromkeys(note for run in acted for note in run.notes if note not in run.private_notes))
