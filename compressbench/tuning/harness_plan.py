"""One harness's plan: the best change of each kind, each measured on top of those before it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from compressbench.analysis.cross_fit import HeldOut
from compressbench.analysis.decision import Objection
from compressbench.analysis.overall import Overall
from compressbench.analysis.profile import Spending
from compressbench.analysis.ranking import Ranked
from compressbench.engine.records import Section
from compressbench.engine.side import Side
from compressbench.harnesses import known
from compressbench.harnesses.base import Adjustment, AdjustmentKind, merged_settings
from compressbench.harnesses.compaction import LEAST_CALIBRATED_WINDOW, HarnessCompact
from compressbench.report.advice import Star, Trial
from compressbench.report.harness_plan import HarnessPlan, PlanStep
from compressbench.session.events import AGENT
from compressbench.tuning.choosing import Chooser, Work
from compressbench.tuning.replays import Replays
from compressbench.tuning.tasks import SurveyedLog

_CAUTION = 2
_BOLD: dict[AdjustmentKind, str] = {"window": "small-window", "output": "untested"}
_DAY, _LEAST_DAYS, _MONTH_DAYS = 86_400, 7, 30


@dataclass(frozen=True)
class _Configuration:
    """A harness as it is set `today`, with some `changes` on top."""

    today: Side
    changes: tuple[Adjustment, ...] = ()

    def plus(self, change: Adjustment) -> "_Configuration":
        return _Configuration(self.today, (*self.changes, change))

    def side(self, *, cautious: bool = False) -> Side:
        compact, ttl, limit = self.today.reducer, self.today.cache_ttl, None
        assert isinstance(compact, HarnessCompact)
        for change in self.changes:
            if change.window:
                at = known.HARNESSES[compact.harness].trigger("", change.window, largest=change.window)
                compact = replace(compact, at=at, window=change.window, shown=())
            compact = replace(compact, prefix_tokens=compact.prefix_tokens + change.prefix_tokens)
            ttl, limit = change.cache_ttl or ttl, change.reducer or limit
        name = " + ".join(change.name for change in self.changes) or self.today.name
        if cautious:
            name, compact = f"{name}, rereads doubled", replace(compact, caution=_CAUTION)
        return Side(name, limit | compact if limit else compact, cache_ttl=ttl)

    def sides(self) -> list[Side]:
        return [self.side(), self.side(cautious=True)]


class _Figures(NamedTuple):
    """One configuration against another, as expected and with rereads doubled."""

    expected: Overall
    cautious: Overall


class _Pick(NamedTuple):
    change: Adjustment
    held_out: HeldOut | None = None


class _BoldPick(NamedTuple):
    """A change that is too bold to advise, and whether the search would choose it if that were allowed."""

    change: Adjustment
    is_chosen_if_allowed: bool


class Planned(NamedTuple):
    """A plan and, unless it is to change nothing, its side and that side's runs beside today's."""

    plan: HarnessPlan
    side: Side | None = None
    section: Section | None = None


class PlanSearch:
    """Replay its `candidates` on the searched logs, put its `section` in the search, and ask for a `plan`."""

    def __init__(self, format: str, work: Work) -> None:
        self.work, self._format, self._harness = work, format, known.HARNESSES[format]
        self._spending = Spending.of_logs([log.profile for log in work.logs])
        model, ttl = known.latest_model(self._spending), known.cache_ttl_today(self._harness, self._spending)
        self._shown = known.triggers_shown(self._harness, self._spending)
        compact = HarnessCompact(
            at=self._shown.get(model) or self._harness.trigger(model),
            harness=format,  # type: ignore[arg-type]
            shown=tuple(self._shown.items()),
            usual=tuple(known.usual_size(self._spending) or ()),
        )
        is_mixed = len({thread.long_cache for thread in self._spending.main_threads} - {None}) > 1
        today = Side(f"{self._harness.NAME} today", compact, cache_ttl=ttl if is_mixed else None)
        self._today, self._compact = _Configuration(today), compact
        self._trims = known.unused(self._harness, self._spending)
        windows = self._windows_that_act()
        self._calibrated = [one for one in windows if (one.window or 0) >= LEAST_CALIBRATED_WINDOW]
        kinds = [
            windows,
            [known.as_one(self._trims)] if self._trims else [],
            [life for life in self._harness.cache_lives() if life.cache_ttl != ttl],
            self._harness.output_limits(model),
        ]
        self._kinds = [changes for changes in kinds if changes]

    def _windows_that_act(self) -> list[Adjustment]:
        """Those under which some request of the logs would have been compacted."""
        largest: dict[str, int] = {}
        for call in (call for thread in self._spending.threads for call in thread.calls):
            if call.purpose == AGENT:
                largest[call.model] = max(largest.get(call.model, 0), call.input_tokens)

        def acts(window: int, model: str, size: int) -> bool:
            name = model.partition(" ")[0]
            today = self._shown.get(name) or self._harness.trigger(name, largest=size)
            at = self._harness.trigger(name, window, largest=size)
            return at != today and min(at, today) < size * 1.1

        windows = (one for one in self._harness.WINDOWS if any(acts(one, *pair) for pair in largest.items()))
        return list(map(self._harness.window, windows))

    def candidates(self) -> list[Side]:
        return [*self._alone(), *self._cautious_windows()]

    def _alone(self) -> list[Side]:
        changes = (change for changes in self._kinds for change in changes)
        return [self._today.side(), *(self._today.plus(change).side() for change in changes)]

    def _cautious_windows(self) -> list[Side]:
        """Only a window changes how often a harness compacts, so only there can caution change the choice."""
        windows = [self._today.plus(window).side(cautious=True) for window in self._calibrated]
        return [self._today.side(cautious=True), *windows] if windows else []

    def section(self, replays: Replays) -> Section:
        return replays.section(self.work.searched_logs, self._alone(), self._harness.NAME)

    def plan(self, chooser: Chooser, searched: Sequence[Overall]) -> Planned:
        sides = {side.name: side for side in searched}
        doubled = self._overall(chooser, self.work.searched_logs, self._cautious_windows())
        cautious = dict(zip((window.name for window in self._calibrated), doubled, strict=True))
        judged: dict[str, Ranked] = {}
        picks, bolder = list[_Pick](), list[_BoldPick]()
        for changes in self._kinds:
            named = {change.name: change for change in changes}
            candidates = [sides[name] for name in named]
            ranked, held_out = chooser.choose(candidates, self.work.searched, cautious)
            judged |= {one.side.name: one for one in ranked}
            if not ranked[0].objections:
                picks.append(_Pick(named[ranked[0].side.name], held_out))
            if name := _bolder(ranked, cautious, chooser):
                allowed, _ = _allowing(chooser, named[name]).choose(candidates, self.work.searched, cautious)
                is_chosen = allowed[0].side.name == name and not allowed[0].objections
                bolder.append(_BoldPick(named[name], is_chosen))
        figures = self._stack(chooser, picks, [bold.change for bold in bolder], judged)
        return self._finish(chooser, picks, figures, bolder, list(judged.values()))

    def _stack(
        self, chooser: Chooser, picks: list[_Pick], bolder: Sequence[Adjustment], judged: dict[str, Ranked]
    ) -> list[_Figures]:
        """Each pick's figures on top of those before it. One with an objection there leaves `picks`."""
        while True:
            stack = [self._with(picks[:length]) for length in range(len(picks) + 1)]
            extra = [self._under(change, picks).plus(change) for change in bolder]
            sides = (side for one in (*stack, *extra) for side in one.sides())
            if picks or bolder:
                chooser.replays.play(self.work.logs, sides, "Confirming the choice")
            figures = []
            for pick, before in zip(picks, stack, strict=False):
                figures.append(self._figures(chooser, before, pick.change))
                if against := self._doubts(chooser, figures[-1]):
                    judged[pick.change.name] = Ranked(judged[pick.change.name].side, against)
                    picks.remove(pick)
                    break
            else:
                return figures

    def _with(self, picks: Sequence[_Pick]) -> _Configuration:
        return _Configuration(self._today.today, tuple(pick.change for pick in picks))

    def _under(self, bold: Adjustment, picks: Sequence[_Pick]) -> _Configuration:
        """A bolder window is measured in place of the plan's own, and an output limit on top of the plan."""
        return self._today if bold.window else self._with([pick for pick in picks if not pick.change.reducer])

    def _figures(self, chooser: Chooser, before: _Configuration, change: Adjustment) -> _Figures:
        pairs = zip(before.sides(), before.plus(change).sides(), strict=True)
        return _Figures(*(self._overall(chooser, self.work.logs, pair)[0] for pair in pairs))

    def _overall(self, chooser: Chooser, logs: Sequence[SurveyedLog], sides: Sequence[Side]) -> list[Overall]:
        if not sides:
            return []
        return chooser.replays.compared(logs, sides, self._harness.NAME)

    def _doubts(self, chooser: Chooser, figures: _Figures) -> list[Objection]:
        """On all the logs, and on those that were not searched."""
        if (against := chooser.doubts(*figures)) or not (others := self.work.other_logs):
            return against
        return chooser.doubts(chooser.part(figures.expected, others), chooser.part(figures.cautious, others))

    def _finish(
        self,
        chooser: Chooser,
        picks: Sequence[_Pick],
        figures: Sequence[_Figures],
        bolder: Sequence[_BoldPick],
        judged: Sequence[Ranked],
    ) -> Planned:
        plan = self._empty_plan([Trial.of(one, chooser.by) for one in judged])
        if not (picks or bolder):
            return Planned(plan)
        first = (picks or bolder)[0].change
        today = figures[0] if picks else self._figures(chooser, self._today, first)
        plan.today_dollars = float(today.expected.scenarios[0].contrast.known("cost_with_rereads")[0].sum())
        plan.steps = [self._step(pick, one, today) for pick, one in zip(picks, figures, strict=True)]
        bold_steps = (self._bolder_step(chooser, bold, picks, today) for bold in bolder)
        plan.bolder = [step for step in bold_steps if step]
        plan.settings = merged_settings(pick.change.settings for pick in picks)
        plan.text = self._harness.settings_text(plan.settings) if picks else ""
        if not picks:
            return Planned(plan)
        side = self._with(picks).side()
        whole = self._overall(chooser, self.work.logs, [self._today.side(), side])[0]
        plan.star = Star.of(f"In {plan.name}", whole, chooser.by)
        plan.confirmed = all(pick.held_out and not pick.held_out.objection(chooser.by) for pick in picks)
        plan.chosen = [*(pick.change.name for pick in picks), side.name]
        return Planned(plan, side, whole.scenarios[0].section)

    def _bolder_step(
        self, chooser: Chooser, bold: _BoldPick, picks: Sequence[_Pick], today: _Figures
    ) -> PlanStep | None:
        """None if the plan leaves it nothing to save. It names an `allow` only if that has it advised."""
        change = bold.change
        figures = self._figures(chooser, self._under(change, picks), change)
        if any(one.kind in ("no-saving", "bill-rises") for one in chooser.doubts(figures.expected)):
            return None
        step = self._step(_Pick(change), figures, today)
        if bold.is_chosen_if_allowed and not self._doubts(_allowing(chooser, change), figures):
            return replace(step, allow=_BOLD[change.kind])
        return step

    def _sizes_today(self) -> list[int]:
        """Where the main conversations would be compacted as the harness is set today."""
        sizes: set[int] = set()
        for thread in self._spending.main_threads:
            calls = [call for call in thread.calls if call.purpose == AGENT]
            largest = max((call.input_tokens for call in calls), default=0)
            for model in {call.model for call in calls}:
                sizes.add(self._compact.size_for(model, largest, thread.program.context_window))
        return sorted(sizes)

    def _empty_plan(self, trials: list[Trial]) -> HarnessPlan:
        costs = [
            sum(call.cost for one in log.profile.threads for call in one.calls) for log in self.work.logs
        ]
        priced = [cost for cost in costs if not math.isnan(cost)]
        times = [call.time for thread in self._spending.main_threads for call in thread.calls if call.time]
        days = (max(times) - min(times)) / _DAY if times else 0
        return HarnessPlan(
            harness=self._format,
            name=self._harness.NAME,
            file=self._harness.SETTINGS_FILE,
            sessions=len(costs),
            priced_sessions=len(priced),
            logged_dollars=sum(priced),
            today_dollars=sum(priced),
            months=days / _MONTH_DAYS if days >= _LEAST_DAYS else math.nan,
            shows_setting=bool(self._shown or self._today.today.cache_ttl),
            prefix_price=math.nan if self._trims else self._spending.prefix_price,
            version_note=known.version_note(self._harness, self._spending),
            dates=self._spending.dates,
            compacts_at=self._sizes_today(),
            trials=trials,
        )

    def _step(self, pick: _Pick, figures: _Figures, today: _Figures) -> PlanStep:
        change, result = pick.change, figures.expected.scenarios[0]
        contrast = result.contrast
        off, on = contrast.known(contrast.cost_column)
        before, after = contrast.known("cost_with_rereads")
        section = result.section
        compactions = _compactions(section, contrast.side) - _compactions(section, contrast.baseline)
        rereads_before, rereads_after = contrast.known("rereads")
        interval = figures.expected.effect("cost")
        share = off.sum() / _bills(today.expected)[0]
        saving = _saved(figures.expected, today.expected)
        return PlanStep(
            setting=change.setting or change.name,
            kind=change.kind,
            does=change.does,
            undo=change.undo,
            text=self._harness.settings_text(change.settings),
            saving=saving,
            cautious_saving=min(saving, _saved(figures.cautious, today.cautious)),
            low=float(interval.low * share),
            high=float(interval.high * share),
            held_out_saving=pick.held_out.saving if pick.held_out else math.nan,
            dollars=float((before - after).sum()) if len(before) else math.nan,
            sessions=int((~np.isclose(off, on, rtol=1e-4)).sum()),
            compactions=compactions,
            minutes=compactions * self._harness.COMPACTION_SECONDS / 60,
            calls=compactions + int((rereads_after - rereads_before).sum()),
            fact_loss=figures.expected.loss,
        )


def _allowing(chooser: Chooser, bold: Adjustment) -> Chooser:
    policy = replace(chooser.policy, allow=[*chooser.policy.allow, _BOLD[bold.kind]])
    return chooser._replace(policy=policy)


def _bolder(ranked: Sequence[Ranked], cautious: dict[str, Overall], chooser: Chooser) -> str | None:
    """Of those that only their boldness keeps out of the plan, the best, if it saves more than the choice."""

    def saved(side: Overall) -> float:
        return side.savings(chooser.by).estimate

    chosen = 0 if ranked[0].objections else saved(ranked[0].side)
    kinds = set(_BOLD.values())
    bold = [side for side, against in ranked if against and {one.kind for one in against} <= kinds]
    better = [side for side in bold if saved(side) > chosen]
    figures = {side.name: saved(cautious.get(side.name, side)) for side in better}
    return max(figures, key=figures.__getitem__, default=None)


def _bills(side: Overall) -> tuple[float, float]:
    contrast = side.scenarios[0].contrast
    off, on = contrast.known(contrast.cost_column)
    return float(off.sum()), float(on.sum())


def _saved(side: Overall, today: Overall) -> float:
    """As a share of today's bill, so that the steps add up."""
    off, on = _bills(side)
    return (off - on) / _bills(today)[0]


def _compactions(section: Section, side: str) -> int:
    return sum(step.compacted is not None for run in section.runs if run.side == side for step in run.steps)
