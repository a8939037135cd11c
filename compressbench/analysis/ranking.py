"""Each side over all scenarios: the ranking, the side to use, and whether every side meets given limits."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from compressbench.analysis.frames import typed_frame
from compressbench.analysis.verdicts import Evidence
from compressbench.analysis.wording import METRIC, By, percent
from compressbench.stats.effects import Effect
from compressbench.stats.pairs import LEAST_CHANGE, Effects, Pairs, Verdict, decide
from compressbench.text import distinct

_COLUMNS = {
    "side": "str",
    "verdict": "str",
    "token_savings": "float64",
    "cost_savings": "float64",
    "fact_loss": "float64",
    "worst_fact_loss": "float64",
    "worst_scenario": "str",
}
_TOTALS: dict[By, str] = {"tokens": "input_tokens", "cost": "cost"}
_LAST: list[Verdict] = ["no-saving", "not-applied", "costs-more"]


@dataclass(frozen=True)
class Overall:
    """One side's evidence from every scenario in which it ran."""

    name: str
    scenarios: Sequence[Evidence]

    @property
    def title(self) -> str:
        return self.scenarios[0].side.title

    @cached_property
    def acting(self) -> list[Evidence]:
        return [side for side in self.scenarios if side.verdict != "not-applied"]

    @cached_property
    def shown(self) -> Effects:
        """Savings over all scenarios, and the loss in the one that decides whether it is safe."""
        return self._combined([side.contrast for side in self.scenarios])

    @cached_property
    def worst_case(self) -> Effects:
        return self._combined([side.contrast.worst_case for side in self.scenarios])

    @cached_property
    def verdict(self) -> Verdict:
        if len(verdicts := {side.verdict for side in self.acting}) < 2:
            return verdicts.pop() if verdicts else "not-applied"
        return decide(self.shown, self.worst_case, self.scenarios[0].tolerance)

    @cached_property
    def loss(self) -> float:
        """Live scenarios weigh alike, and a replay as much as its facts."""
        losses = [
            (loss, np.nansum(side.contrast.weights) if side.contrast.exact else 1)
            for side in self.scenarios
            if not math.isnan(loss := side.effects["fact_loss"].estimate)
        ]
        return sum(loss * w for loss, w in losses) / sum(w for _, w in losses) if losses else math.nan

    @cached_property
    def worst(self) -> tuple[float, str | None]:
        """The largest loss in a scenario where it acts, and that scenario."""
        losses = [(side.effects["fact_loss"].estimate, side.section.scenario) for side in self.acting]
        if not (known := [loss for loss in losses if not math.isnan(loss[0])]):
            return math.nan, None
        return max(known, key=lambda loss: loss[0])

    def savings(self, by: By) -> Effect:
        return self.shown.cost_savings if by == "cost" else self.shown.token_savings

    def effect(self, by: By) -> Effect:
        """The savings as views show them. Only a lone scenario's interval is exactly at its level."""
        if len(self.scenarios) > 1:
            return Effect(self.savings(by).estimate)
        return self.scenarios[0].effects[METRIC[by]]

    @property
    def replayed(self) -> bool:
        return any(side.contrast.exact for side in self.scenarios)

    def savings_after_rereads(self, by: By) -> float:
        """Once a replay's lost facts are fetched again. A live agent's reads are in its totals already."""
        if not self.replayed:
            return math.nan
        contrasts, total = [side.contrast for side in self.scenarios], _TOTALS[by]
        savings = [pairs.savings(f"{total}_with_rereads" if pairs.exact else total) for pairs in contrasts]
        return _total(savings, contrasts, total).estimate

    def net_savings(self, by: By) -> float:
        """What its user would be left with: the savings after rereads, where those are known."""
        return self.savings(by).estimate if math.isnan(left := self.savings_after_rereads(by)) else left

    def rereads_undo(self, by: By) -> bool:
        return self.savings(by).estimate > LEAST_CHANGE >= self.net_savings(by)

    def is_usable(self, max_loss: float, by: By) -> bool:
        """Whether it is shown to save, also after rereads, and to stay within the limit wherever it acts."""
        if self.scenarios[0].side.control or not self.acting or self.rereads_undo(by):
            return False
        return all(
            getattr(effects, METRIC[by]).low > LEAST_CHANGE and effects.fact_loss.high <= max_loss
            for effects in (self.shown, self.worst_case)
        )

    def _combined(self, contrasts: Sequence[Pairs]) -> Effects:
        # Where the side did nothing, any difference is the model's noise.
        acted = [side.verdict != "not-applied" for side in self.scenarios]
        nothing = Effects(*[Effect(0, 0, 0)] * 3)
        shown = [pairs.shown() if acts else nothing for pairs, acts in zip(contrasts, acted, strict=True)]
        tolerance = self.scenarios[0].tolerance
        losses = [effects.fact_loss for effects in shown]
        loss = max(losses, key=lambda e: (e.low >= 0 and e.estimate >= tolerance, math.isnan(e.high), e.high))
        return Effects(
            _total([effects.token_savings for effects in shown], contrasts, "input_tokens"),
            loss._replace(high=float(np.max([each.high for each in losses]))),
            _total([effects.cost_savings for effects in shown], contrasts, "cost"),
        )


def _total(savings: Sequence[Effect], contrasts: Sequence[Pairs], column: str) -> Effect:
    """The savings on one case of each scenario, or on all replayed logs. Each end assumes the worst of all.

    Scenarios that stopped at different sizes still weigh alike, and one without a price leaves it unknown.
    """
    rows, sizes = [], []
    for effect, pairs in zip(savings, contrasts, strict=True):
        if pairs.pairs:
            baseline = pairs.known(column)[0]
            rows.append(effect[:3])
            sizes.append(baseline.sum() / (1 if pairs.exact else len(baseline)) if len(baseline) else np.nan)
    if not sum(sizes) > 0:
        return Effect()
    return Effect(*np.average(rows, axis=0, weights=sizes).tolist())


def overall(evidence: Iterable[Evidence]) -> list[Overall]:
    sides: dict[str, list[Evidence]] = {}
    for side in evidence:
        sides.setdefault(side.side.name, []).append(side)
    return [Overall(name, scenarios) for name, scenarios in sides.items()]


def best(sides: Sequence[Overall], max_loss: float, by: By | None) -> str | None:
    by = by or usual_measure(sides)
    usable = [side for side in sides if side.is_usable(max_loss, by)]
    return max(usable, key=lambda side: _merit(side, by)).name if usable else None


def usual_measure(sides: Sequence[Overall]) -> By:
    return "cost" if any(not math.isnan(side.savings("cost").estimate) for side in sides) else "tokens"


def _merit(side: Overall, by: By) -> tuple[float, float]:
    """The larger saving wins, and then the smaller loss."""
    saved, kept = np.nan_to_num([side.savings(by).estimate, -side.loss], nan=-math.inf)
    return round(float(saved), 9), float(kept)


def rank(sides: Sequence[Overall], tolerance: float) -> list[Overall]:
    """First the sides that can be used, then the others that save by their loss, then those that do not."""
    by = usual_measure(sides)

    def place(side: Overall) -> tuple[float, ...]:
        group = _LAST.index(side.verdict) + 1 if side.verdict in _LAST else 0
        excess = math.inf if math.isnan(loss := side.worst[0]) else round(max(loss, tolerance), 9)
        return not side.is_usable(tolerance, by), group, excess, *(-merit for merit in _merit(side, by))

    return sorted(sides, key=place)


def ranking_frame(ranked: Sequence[Overall]) -> pd.DataFrame:
    rows = [
        (s.name, s.verdict, s.savings("tokens").estimate, s.savings("cost").estimate, s.loss, *s.worst)
        for s in ranked
    ]
    settings = pd.DataFrame([side.scenarios[0].side.settings for side in ranked]).convert_dtypes()
    settings.columns = pd.Index(distinct([*_COLUMNS, *settings.columns])[len(_COLUMNS) :], dtype="str")
    after_rereads = pd.DataFrame(
        {f"{METRIC[by]}_after_rereads": side.savings_after_rereads(by) for by in _TOTALS if side.replayed}
        for side in ranked
    )
    return pd.concat([typed_frame(rows, _COLUMNS), after_rereads, settings], axis="columns")


def unmet_limits(
    sides: Sequence[Overall],
    *,
    max_loss: float | None,
    min_savings: float | None,
    min_cost_savings: float | None,
) -> Iterator[str]:
    """Why each side fails. A limit must be shown to hold in every scenario, so too few pairs fail too."""
    if any(side.section.stopped for one in sides for side in one.scenarios):
        yield "the study was stopped by hand, so its intervals may not hold"
    if not (judged := [one for one in sides if not one.scenarios[0].side.control]):
        yield "no side has a reducer, so nothing was measured"
    floors = {"token_savings": min_savings, "cost_savings": min_cost_savings}
    for one in judged:
        if one.savings("cost").estimate < -LEAST_CHANGE:
            yield f"{one.name}: the bill rises by {percent(-one.savings('cost').estimate)}"
        for side in one.scenarios:
            where = f"{side.section.scenario}, {one.name}:"
            if side.verdict != "not-applied":
                yield from (f"{where} {reason}" for reason in _unmet(side, max_loss, floors))
            elif not one.acting or any(floor and floor > 0 for floor in floors.values()):
                yield f"{where} the reducer changed nothing"


def _unmet(side: Evidence, max_loss: float | None, floors: dict[str, float | None]) -> list[str]:
    contrast = side.contrast
    if contrast.pairs < (1 if contrast.exact else 2):
        return ["there are too few complete pairs for an interval"]
    verb = "is" if contrast.exact else "could be"

    def reasons(shown: Effects) -> Iterator[str]:
        if max_loss is not None and math.isnan(shown.fact_loss.high):
            yield "too few facts were at stake to judge the loss"
        elif max_loss is not None and shown.fact_loss.high > max_loss:
            yield f"fact loss {verb} {percent(shown.fact_loss.high)}, over {percent(max_loss)}"
        for metric, floor in floors.items():
            low, name = getattr(shown, metric).low, metric.replace("_", " ")
            if floor is not None and math.isnan(low):
                yield f"{name} are unknown" + ("; give prices" if metric == "cost_savings" else "")
            elif floor is not None and low < floor:
                yield f"{name} {'are' if contrast.exact else verb} {percent(low)}, under {percent(floor)}"

    return list(reasons(contrast.shown())) or [
        f"with the runs that only this side failed counted as total losses, {reason}"
        for reason in reasons(contrast.worst_case.shown())
    ]
