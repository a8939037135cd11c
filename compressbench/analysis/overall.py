"""One side over all the scenarios in which it ran: its savings, its loss, and what it removed."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean

import numpy as np

from compressbench.analysis.verdicts import SideResult
from compressbench.analysis.wording import METRIC, By
from compressbench.engine.records import SideRecord
from compressbench.engine.totals import PART_TOKENS
from compressbench.facts.record import PARTS, ContextPart
from compressbench.stats.effects import Effect
from compressbench.stats.pairs import Effects, Pairs, Verdict, verdict_of


@dataclass(frozen=True)
class Overall:
    """One side's evidence from every scenario in which it ran. Savings are net of a replay's rereads."""

    name: str
    scenarios: Sequence[SideResult]

    @property
    def record(self) -> SideRecord:
        return self.scenarios[0].side

    @property
    def title(self) -> str:
        return self.record.title

    @cached_property
    def acting(self) -> list[SideResult]:
        return [side for side in self.scenarios if side.verdict != "not-applied"]

    @property
    def replayed(self) -> bool:
        return any(side.contrast.exact for side in self.scenarios)

    @property
    def assumes_prices(self) -> bool:
        return any(side.contrast.assumes_prices for side in self.scenarios)

    @cached_property
    def shown(self) -> Effects:
        """Savings over all scenarios, and the loss in the one that decides whether it is safe."""
        return self._combined([side.contrast for side in self.scenarios])

    @cached_property
    def worst_case(self) -> Effects:
        """As `shown`, with each run that only this side failed counted as a total loss."""
        if not any(side.contrast.failed_alone.any() for side in self.scenarios):
            return self.shown
        return self._combined([side.contrast.worst_case for side in self.scenarios])

    @cached_property
    def verdict(self) -> Verdict:
        verdicts = {side.verdict for side in self.acting}
        # A saving in one scenario can be next to none over all of them.
        if len(verdicts) > 1 or (verdicts == {"saves"} and len(self.scenarios) > 1):
            return verdict_of(self.shown, self.worst_case, self.scenarios[0].tolerance)
        return verdicts.pop() if verdicts else "not-applied"

    @cached_property
    def loss(self) -> float:
        """The mean over scenarios. A replay is one scenario."""
        losses = [side.effects["fact_loss"].estimate for side in self.scenarios]
        known = [loss for loss in losses if not math.isnan(loss)]
        return fmean(known) if known else math.nan

    @cached_property
    def worst(self) -> tuple[float, str | None]:
        """The largest loss in a scenario where it acts, and that scenario."""
        losses = [(side.effects["fact_loss"].estimate, side.section.scenario) for side in self.acting]
        known = [loss for loss in losses if not math.isnan(loss[0])]
        return max(known, key=lambda loss: loss[0], default=(math.nan, None))

    def savings(self, by: By) -> Effect:
        return self.shown.cost_savings if by == "cost" else self.shown.token_savings

    def effect(self, by: By) -> Effect:
        """The savings as views show them. Only a lone scenario's interval is exactly at its level."""
        if len(self.scenarios) > 1:
            return Effect(self.savings(by).estimate)
        return self.scenarios[0].effects[METRIC[by]]

    def total(self, column: str, replay_column: str | None = None) -> float:
        """The share saved of one column of `report.runs`, or of another in replays."""
        columns = [replay_column if replay_column and s.contrast.exact else column for s in self.scenarios]
        savings = [
            side.contrast.savings(name) if side.verdict != "not-applied" else Effect(0)
            for side, name in zip(self.scenarios, columns, strict=True)
        ]
        return _total(savings, [side.contrast for side in self.scenarios], columns).estimate

    def removed(self, part: ContextPart) -> float:
        """The share of the part's tokens that it removed. NaN where the runs do not tell."""
        if not any(side.contrast.pairs for side in self.scenarios):
            return math.nan
        before = taken = 0.0
        for side in self.scenarios:
            off, on = side.contrast.known(PART_TOKENS[part])
            if side.is_opaque or len(off) < side.contrast.pairs:
                return math.nan
            weight = 1 if side.contrast.exact else max(len(off), 1)
            before += off.sum() / weight
            # Two runs of a model differ by chance too, which is no removal.
            if side.contrast.exact or side.section.traits.deterministic or part in side.cut_parts:
                taken += (off.sum() - on.sum()) / weight
        return float(taken / before) if before else 0.0

    @cached_property
    def untested(self) -> list[ContextPart]:
        """The parts that it cuts, though no scenario in which it does so could have caught the harm."""
        cut: set[str] = set()
        tested: set[str] = set()
        untestable: set[str] = set()
        tested_live: set[str] = set()
        for side in self.acting:
            cut |= side.cut_parts
            untestable |= side.contrast.parts("untestable_parts")
            caught = side.cut_parts & side.contrast.tested_parts
            (tested if side.contrast.exact else tested_live).update(caught)
        untested = ((cut - tested) | untestable) - tested_live
        return [part for part in PARTS if part in untested]

    def _combined(self, contrasts: Sequence[Pairs]) -> Effects:
        # Where the side did nothing, any difference is the model's noise.
        nothing = Effects(*[Effect(0, 0, 0)] * 3)
        shown = [
            nothing if side.verdict == "not-applied" else pairs.shown()
            for side, pairs in zip(self.scenarios, contrasts, strict=True)
        ]
        tolerance = self.scenarios[0].tolerance
        losses = [effects.fact_loss for effects in shown]
        loss = max(losses, key=lambda e: (e.reaches(tolerance), math.isnan(e.high), e.high))
        tokens = [pairs.token_column for pairs in contrasts]
        costs = ["relative_cost" if self.assumes_prices else pairs.cost_column for pairs in contrasts]
        return Effects(
            _total([effects.token_savings for effects in shown], contrasts, tokens),
            loss._replace(high=float(np.max([each.high for each in losses]))),
            _total([effects.cost_savings for effects in shown], contrasts, costs),
        )


def _total(savings: Sequence[Effect], contrasts: Sequence[Pairs], columns: Sequence[str]) -> Effect:
    """The savings on one case of each scenario, or on all replayed logs. Each end assumes the worst of all.

    Scenarios that stopped at different sizes still weigh alike, and one with no such total leaves it unknown.
    """
    rows, sizes = [], []
    for effect, pairs, column in zip(savings, contrasts, columns, strict=True):
        if not pairs.pairs:
            continue
        baseline = pairs.known(column)[0]
        if not len(baseline):
            return Effect()
        rows.append(effect[:3])
        sizes.append(baseline.sum() if pairs.exact else baseline.mean())
    if not sum(sizes) > 0:
        return Effect()
    if len(rows) == 1:
        return Effect(*rows[0])
    return Effect(*np.average(rows, axis=0, weights=sizes).tolist())


def overall(evidence: Iterable[SideResult]) -> list[Overall]:
    sides: dict[str, list[SideResult]] = {}
    for side in evidence:
        sides.setdefault(side.side.name, []).append(side)
    return [Overall(name, scenarios) for name, scenarios in sides.items()]


def usual_measure(sides: Sequence[Overall]) -> By:
    """The bill, unless nothing tells of one."""
    return "cost" if any(not math.isnan(side.savings("cost").estimate) for side in sides) else "tokens"
