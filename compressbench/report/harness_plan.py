"""The plan for one harness's settings, as plain data that can be saved, and in words."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import date
from typing import Any, NamedTuple

from compressbench.analysis.decision import RECIPE
from compressbench.analysis.wording import dollars, percent
from compressbench.harnesses.base import AdjustmentKind
from compressbench.report.advice import MaybeNumber, Star, Trial
from compressbench.text import count

_LEAST_NOTICEABLE = 0.05  # in paired live runs, a change of the agent's path moves the bill by about this
_BOLD = {"uncalibrated", "small-window", "untested"}
_SAME_BILL = 0.005
_TITLES: dict[AdjustmentKind, str] = {
    "window": "Compact sooner",
    "prefix": "Turn off what you never use",
    "cache": "Change how long the cache lasts",
    "output": "Cut long tool output",
}
_RISKS: dict[AdjustmentKind, str] = {
    "window": "This is sooner than {name}'s default on any of its main models, and the work may get worse.",
    "output": "It is untested: it cuts output that the model has not yet seen, so logs cannot show the harm.",
}
_ALLOW_IN_SHELL = 'add --allow {kind} to the tune command, or allow="{kind}" to cb.tune'
_ALLOW_IN_NOTEBOOK = 'add allow="{kind}" to cb.tune, or tick {kind} in the panel'


@dataclass(frozen=True, kw_only=True)
class PlanStep:
    """One change, measured on top of the steps before it. Savings are shares of today's bill.

    `text` is the change as it is written in the settings file. `low` and `high` are the 95% interval of the
    `saving`. `held_out_saving` is what choosing it on half of the tasks saved on the other half.
    `compactions`, `minutes` and `calls` are those that it adds, and `fact_loss` the further facts lost.
    For a bolder step, `allow` is the kind of objection that alone keeps it from being advised, if one does.
    """

    setting: str
    kind: AdjustmentKind
    does: str
    undo: str
    text: str
    saving: MaybeNumber
    cautious_saving: MaybeNumber
    low: MaybeNumber
    high: MaybeNumber
    held_out_saving: MaybeNumber
    dollars: MaybeNumber
    sessions: int
    compactions: int
    minutes: float
    calls: int
    fact_loss: MaybeNumber
    allow: str = ""


class StepText(NamedTuple):
    """A step as it is shown: a title, its `settings` one by one, what it saves, and labelled sentences."""

    title: str
    settings: list[str]
    saving: str
    facts: list[tuple[str, str]]


@dataclass(kw_only=True)
class HarnessPlan:
    """What to change in one harness. `harness` is the format of its logs, and `file` holds its settings.

    Dollars are over the `priced_sessions`: as `logged`, and as the same work would cost `today`. That is
    at the defaults, unless a log `shows_setting`. `months` is the length of their `dates`, if that is enough
    to give a pace. `bolder` has changes that are not advised. `prefix_price` is given where no trim is known.
    `chosen` names the sides of its steps, and that of all of them together. `compacts_at` has the sizes at
    which the sessions' models compact today. It is `confirmed` if each step held up on other sessions.
    """

    harness: str
    name: str
    file: str
    sessions: int
    priced_sessions: int
    logged_dollars: float
    today_dollars: float
    months: MaybeNumber
    shows_setting: bool
    prefix_price: MaybeNumber
    version_note: str
    trials: list[Trial]
    dates: tuple[date, date] | None = None
    compacts_at: list[int] = field(default_factory=list)
    steps: list[PlanStep] = field(default_factory=list)
    bolder: list[PlanStep] = field(default_factory=list)
    settings: dict[str, Any] = field(default_factory=dict)
    text: str = ""
    star: Star | None = None
    chosen: list[str] = field(default_factory=list)
    confirmed: bool = True

    @property
    def saving(self) -> float:
        return sum(step.saving for step in self.steps)

    @property
    def dollars(self) -> float:
        return sum(step.dollars for step in self.steps)

    @property
    def headline(self) -> str:
        if not self.steps:
            return f"Change nothing in {self.name}."
        if not self.priced_sessions:
            return f"Save {percent(self.saving)} of the bill in {self.name}."
        share = percent(self.dollars / self.today_dollars)
        return f"Save {money(self.dollars)} of {money(self.today_dollars)} ({share}) in {self.name}."

    @property
    def basis(self) -> str:
        """Which sessions were measured, and the bill that savings are taken from."""
        sessions = count(self.sessions, f"{self.name} session")
        if self.dates:
            sessions += f" from {' to '.join(dict.fromkeys(map(str, self.dates)))}"
        today = "its defaults"
        if self.shows_setting:
            today += " and the settings that your latest logs show"
        opening = (
            f"The figures are totals over your {sessions}. Savings are against {self.name} as it is set "
            f"today: {today}."
        )
        return " ".join([opening, *self._sizes(), *self._bills()])

    def _sizes(self) -> Iterator[str]:
        if not self.compacts_at:
            return
        *others, last = (f"{size:,}" for size in self.compacts_at)
        if others:
            yield f"Today it compacts at {', '.join(others)} or {last} tokens, depending on the model."
        else:
            yield f"Today it compacts at {last} tokens."

    def _bills(self) -> Iterator[str]:
        if not self.priced_sessions:
            yield "No price is known for them, so there are no dollars."
            return
        if unpriced := self.sessions - self.priced_sessions:
            yield f"The dollars leave out {count(unpriced, 'session')} with no known price."
            yield "A setting's percentages are of all sessions."
        if math.isclose(self.today_dollars, self.logged_dollars, rel_tol=_SAME_BILL):
            yield f"The work cost {money(self.today_dollars)}."
            return
        yield f"Set like that, the work costs {money(self.today_dollars)}."
        yield (
            f"It cost {money(self.logged_dollars)} when it ran, because {self.name} compacted or cached "
            "differently then. That difference is in none of the savings."
        )

    @property
    def refusal(self) -> str:
        """Why there is no step."""
        safe = [trial for trial in self.trials if _BOLD.isdisjoint(one.kind for one in trial.objections)]
        best = max((trial for trial in safe if trial.savings > 0), key=lambda one: one.savings, default=None)
        if not best:
            tried = count(len(self.trials), "setting")
            return f"The search tried {tried}, and found none that is both safe and cheaper."
        reasons = " ".join(objection.text for objection in best.objections)
        return f"The nearest setting is {best.side}, which saves {percent(best.savings)}. {reasons}"

    @property
    def paste(self) -> str:
        """The sentence before the block of settings."""
        if self.file.endswith(".toml"):
            return f"Merge this into {self.file}, with plain keys above the first [table]:"
        return f"Merge this into {self.file}:"

    def advised_texts(self) -> list[StepText]:
        return [self._text(step, [("Risk", _risk(step)), ("Undo", step.undo)]) for step in self.steps]

    def bolder_texts(self, *, in_notebook: bool = False) -> list[StepText]:
        how = _ALLOW_IN_NOTEBOOK if in_notebook else _ALLOW_IN_SHELL
        return [
            self._text(step, [("Risk", self._bolder_risk(step)), ("Allow", _allowing(step, how))])
            for step in self.bolder
        ]

    def _bolder_risk(self, step: PlanStep) -> str:
        reason = _RISKS[step.kind].format(name=self.name)
        return f"{_left_out(step)} {reason}".lstrip()

    def _text(self, step: PlanStep, last: list[tuple[str, str]]) -> StepText:
        saving = percent(step.saving)
        if not math.isnan(step.dollars):
            saving = f"{money(step.dollars)} ({saving})"
        facts = [
            ("Does", step.does),
            ("Saves", " ".join(self._savings(step))),
            ("Costs", _costs(step)),
            *last,
        ]
        title = _TITLES[step.kind]
        if step.kind == "window" and step.compactions < 0:
            title = "Compact later"
        return StepText(title, step.setting.split(", "), saving, [fact for fact in facts if fact[1]])

    def _savings(self, step: PlanStep) -> Iterator[str]:
        has_window = any(one.kind == "window" for one in self.steps)
        replaces = has_window and step.kind == "window" and step in self.bolder
        instead = ", in place of the value above" if replaces else ""
        yield f"It acts in {step.sessions:,} of {count(self.sessions, 'session')}{instead}."
        if (monthly := step.dollars / self.months) > 0:
            yield f"At the pace of these logs it saves {money(monthly)} a month."
        if percent(step.cautious_saving) != percent(step.saving):
            cautious = step.cautious_saving
            outcome = f"saves {percent(cautious)}" if cautious >= 0 else f"costs {percent(-cautious)} more"
            yield f"That includes reading files again; if the agent rereads twice as much, it {outcome}."
        if percent(step.low) != percent(step.high):
            yield f"In other sessions like these it could {_outcomes(step)}."
        if step.saving < _LEAST_NOTICEABLE:
            yield f"A saving under {percent(_LEAST_NOTICEABLE)} may not show in practice."

    @property
    def limits(self) -> list[str]:
        """What a reader must know of this harness before following it."""
        sentences = []
        if self.prefix_price > 0:
            sentences.append(
                "Every call starts with the system prompt, the tools and your instruction files. Each "
                f"1,000 tokens cut from those would have saved {money(self.prefix_price)} in these sessions."
            )
        return [*sentences, self.version_note]


def shared_limits(plans: Sequence[HarnessPlan]) -> Iterator[str]:
    """What a reader must know of any plan. It is said once, however many there are."""
    steps = [step for plan in plans for step in (*plan.steps, *plan.bolder)]
    if any(step.kind in _RISKS for step in steps):
        yield (
            "Logs cannot show whether the work stays as good. A week or two after a change, before_after "
            "shows from your logs what it saved, and whether calls, rereads or tool errors rose. For a "
            f"controlled test, follow {RECIPE}."
        )
    advised = [plan for plan in plans if plan.steps]
    if advised and all(plan.confirmed for plan in advised):
        yield (
            "As a check, your sessions were split in two, many times. Most times, a choice made on one half "
            "also saved on the other."
        )


def _allowing(step: PlanStep, how: str) -> str:
    if not step.allow:
        return ""
    return f"To have it advised all the same, {how.format(kind=step.allow)}."


def _outcomes(step: PlanStep) -> str:
    """The interval of its saving, with no negative saving for a reader to puzzle over."""
    if step.low < 0 < step.high:
        return f"save up to {percent(step.high)}, or cost up to {percent(-step.low)} more"
    return f"save {percent(step.low)} to {percent(step.high)}"


def _left_out(step: PlanStep) -> str:
    if step.kind != "window" or not step.fact_loss > 0:
        return ""
    return (
        "Of the file names, ids and other values that the agent later used, its summaries leave out up to "
        f"a further {percent(step.fact_loss)}."
    )


def _risk(step: PlanStep) -> str:
    if step.kind == "output":
        return "The model does not see what is cut, and logs cannot show the harm of that."
    if left_out := _left_out(step):
        return f"{left_out} The saving allows for reading them again, but the work may get worse."
    return ""


def _costs(step: PlanStep) -> str:
    calls = count(max(0, step.calls), "more model call")
    if step.compactions > 0:
        compactions, wait = count(step.compactions, "more compaction"), count(round(step.minutes), "minute")
        return f"{compactions}, about {wait} of waiting, and {calls} in all."
    return f"{calls} to read again what was cut." if step.calls > 0 else ""


def money(amount: float) -> str:
    """Cents would claim more than a prediction knows."""
    if amount < 0:
        return f"-{money(-amount)}"
    if amount >= 20:
        return f"${amount:,.0f}"
    return f"${amount:.2f}" if amount >= 0.1 else dollars(amount)
