"""One side's pairs with the baseline: which of them count, what they show, and the verdict that follows."""

import math
from bisect import bisect_left
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from compressbench.errors import ConfigError
from compressbench.stats import CONFIDENCE
from compressbench.stats.effects import Effect, Method, Values

Verdict = Literal[
    "not-applied", "single-run", "costs-more", "no-saving", "saves", "saves-with-loss", "inconclusive"
]
Columns = Mapping[str, NDArray[Any]]
"""Columns of `report.runs` as arrays of objects, with None for what is unknown."""

LEAST_CHANGE = 0.01
"""A change in tokens or in the bill counts only when it is larger than this."""
MOST_PAIRS = 10_000
# A proxy shrinks a request after it has left us, so only the provider can measure it.
_THROUGH_PROXY = {
    "input_tokens": "provider_input_tokens",
    "cost": "provider_cost",
    "relative_cost": "relative_provider_cost",
}
_TOTALS = ("input_tokens", "input_tokens_with_rereads", "cost", "cost_with_rereads", "relative_cost")


class Effects(NamedTuple):
    """Savings are net of a replay's rereads, and the bill is at the usual ratios where it has no price."""

    token_savings: Effect
    fact_loss: Effect
    cost_savings: Effect

    @property
    def saving(self) -> Effect:
        """The saving on the bill. Tokens stand in only where nothing tells of a bill."""
        return self.token_savings if math.isnan(self.cost_savings.estimate) else self.cost_savings

    @property
    def saving_shown(self) -> bool:
        return self.saving.low > LEAST_CHANGE


def verdict_of(shown: Effects, worst_case: Effects, tolerance: float) -> Verdict:
    """The verdict for a side that acted in more than one pair. The first row that fits decides."""
    if shown.cost_savings.high < -LEAST_CHANGE:
        return "costs-more"
    if shown.saving.high <= LEAST_CHANGE:
        return "no-saving"
    if all(effects.saving_shown and effects.fact_loss.high <= tolerance for effects in (shown, worst_case)):
        return "saves"
    if shown.saving_shown and shown.fact_loss.reaches(tolerance):
        return "saves-with-loss"
    return "inconclusive"


@dataclass(frozen=True, kw_only=True, eq=False)
class Pairs:
    """`off` and `on` are the baseline's and the side's runs, row for row, finished or not.

    `exact` is for a replay: its totals are exact, and each session weighs as much as the facts that it holds.
    """

    off: Columns
    on: Columns
    method: Method
    exact: bool = False

    @cached_property
    def complete(self) -> NDArray[np.bool_]:
        return _completed(self.off) & _completed(self.on)

    @cached_property
    def counted(self) -> NDArray[np.bool_]:
        """The complete pairs, less those that only copy another: the ones that share a `unit`."""
        counted = self.complete.copy()
        first: dict[object, int] = {}
        for row, unit in enumerate(self.on.get("unit", ())):
            if counted[row] and unit is not None:
                counted[row] = first.setdefault(unit, row) == row
        return counted

    @cached_property
    def pairs(self) -> int:
        return int(self.counted.sum())

    @cached_property
    def failed_alone(self) -> NDArray[np.bool_]:
        """The pairs in which the baseline finished and the side failed."""
        return _completed(self.off) & failed(self.on)

    @cached_property
    def through_proxy(self) -> bool:
        return any(self.on.get("proxy", ())) or any(self.off.get("proxy", ()))

    def measured(self, column: str) -> tuple[Values, Values]:
        """The baseline's and the side's values in every pair, by the provider's count behind a proxy."""
        column = self._measure(column)
        return numbers(self.off, column), numbers(self.on, column)

    def values(self, column: str) -> tuple[Values, Values]:
        """The baseline's and the side's values in the counted pairs."""
        off, on = self.measured(column)
        return off[self.counted], on[self.counted]

    def known(self, column: str) -> tuple[Values, Values]:
        """The baseline's and the side's values in the counted pairs where both are known."""
        off, on = self.values(column)
        both = ~np.isnan(off + on)
        return off[both], on[both]

    @cached_property
    def losses(self) -> Values:
        off, on = self.values("fact_coverage")
        return off - on

    @cached_property
    def weights(self) -> Values:
        """The weight of each counted pair's loss."""
        return self.values("facts")[0] if self.exact else np.ones(self.pairs)

    @cached_property
    def _losses_at_stake(self) -> tuple[Values, Values]:
        """The losses and weights of the pairs that had a fact to lose."""
        at_stake = ~np.isnan(self.losses) & (self.weights > 0)
        return self.losses[at_stake], self.weights[at_stake]

    @cached_property
    def token_column(self) -> str:
        """The column that token savings are judged by."""
        return self._fullest("input_tokens_with_rereads", "input_tokens")

    @cached_property
    def cost_column(self) -> str:
        """The column that the bill is judged by: dollars, unless more pairs have only a relative cost."""
        return self._fullest("cost_with_rereads", "cost", "relative_cost")

    @property
    def assumes_prices(self) -> bool:
        return self.cost_column == "relative_cost"

    @cached_property
    def loss_error(self) -> float:
        """The standard error of the pooled loss, from the spread between pairs."""
        losses, weights = self._losses_at_stake
        if len(losses) < 2:
            return 0.0
        residuals = (losses - np.average(losses, weights=weights)) * weights
        return float(residuals.std(ddof=1) * math.sqrt(len(losses)) / weights.sum())

    def rows(self, chosen: NDArray[np.bool_]) -> Self:
        """Only some of the pairs."""
        off, on = ({name: values[chosen] for name, values in runs.items()} for runs in (self.off, self.on))
        return replace(self, off=off, on=on)

    def savings(self, column: str, confidence: float = CONFIDENCE, scale: float = 1) -> Effect:
        return self.method.savings(*self.known(column), confidence, scale)

    def effects(self, confidence: float = CONFIDENCE) -> Effects:
        """The estimates and intervals to report."""
        effects = self._effects(confidence, 1)
        if effects.fact_loss.low < 0 and self._cannot_gain():
            return effects._replace(fact_loss=effects.fact_loss._replace(low=0.0))
        return effects

    def shown(self, scale: float = 1) -> Effects:
        """What a verdict may rely on: the intervals or, in a replay, the totals themselves."""
        effects = self._effects(CONFIDENCE, scale)
        if not self.exact:
            return effects
        # Rounded, so that one fact in ten is at a tolerance of 10% whatever the order of the sum.
        return Effects(*(Effect(at := round(e.estimate, 12), at, at, e.pairs) for e in effects))

    @cached_property
    def worst_case(self) -> Self:
        """With each pair in which only the side failed counted as one that lost all and saved nothing."""
        if not (alone := self.failed_alone).any():
            return self
        on = {
            **self.on,
            "status": np.where(alone, "completed", self.on["status"]),
            "fact_coverage": np.where(alone, 0.0, numbers(self.on, "fact_coverage")),
        }
        for column in _TOTALS:
            before, after = self.measured(column)
            on[self._measure(column)] = np.where(alone, np.fmax(before, after), after)
        return replace(self, on=on)

    def verdict(self, tolerance: float, scale: float = 1) -> Verdict:
        """The verdict on a side that changed something."""
        if self.pairs == 1 and not self.exact:
            return "single-run"
        shown = self.shown(scale)
        worst = shown if self.worst_case is self else self.worst_case.shown(scale)
        return verdict_of(shown, worst, tolerance)

    def pairs_to_settle(self, tolerance: float, most: int = MOST_PAIRS) -> int | None:
        """About how many pairs like these would give a verdict, or None if even `most` would not."""
        return self._pairs_until(lambda scale: self.verdict(tolerance, scale) != "inconclusive", most)

    def pairs_to_show_loss_within(self, limit: float) -> int | None:
        return self._pairs_until(lambda scale: self.shown(scale).fact_loss.high <= limit, MOST_PAIRS)

    def _pairs_until(self, is_enough: Callable[[float], bool], most: int) -> int | None:
        if self.pairs < 2:
            return None
        sizes = range(self.pairs + 1, most + 1)
        at = bisect_left(sizes, True, key=lambda size: is_enough(size / self.pairs))
        return sizes[at] if at < len(sizes) else None

    def _measure(self, column: str) -> str:
        return _THROUGH_PROXY.get(column, column) if self.through_proxy else column

    def _effects(self, confidence: float, scale: float) -> Effects:
        loss = self.method.loss(*self._losses_at_stake, confidence, scale)
        tokens = self.savings(self.token_column, confidence, scale)
        return Effects(tokens, loss, self.savings(self.cost_column, confidence, scale))

    def _fullest(self, *columns: str) -> str:
        """The first of the columns that are known in the most pairs."""
        return max(columns, key=lambda column: len(self.known(column)[0]))

    def _cannot_gain(self) -> bool:
        """With no reducer the ideal reader finds every fact, so no side can find more."""
        ideal = any(self.off.get("unit", ())) and "none" in list(self.off.get("reducer", ()))
        return ideal and bool((self.known("fact_coverage")[0] == 1).all())


def _completed(runs: Columns) -> NDArray[np.bool_]:
    return np.asarray(runs["status"] == "completed", dtype=bool)


def failed(runs: Columns) -> NDArray[np.bool_]:
    """Which runs failed. One that was cancelled, or never began, is no side's doing."""
    return np.array([status not in ("completed", "cancelled", None) for status in runs["status"]], dtype=bool)


def numbers(runs: Columns, column: str) -> Values:
    if column not in runs:
        return np.full(len(runs["status"]), np.nan)
    try:
        return runs[column].astype(np.float64)
    except (TypeError, ValueError):
        raise ConfigError(f"the column {column} must hold numbers") from None
