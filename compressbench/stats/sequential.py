"""Confidence sequences: intervals that hold whenever a study stops, however often it looked before.

The loss is bounded, so its interval comes from betting (Waudby-Smith and Ramdas, "Estimating means of bounded
random variables by betting"). A bet against the true mean is fair, so by Ville's inequality the chance that
its stake ever grows to `1 / alpha` is at most `alpha`. Every mean against which it grew so far is ruled out.
Tokens have no bound, so savings use the t sequence of Wang and Ramdas ("Anytime-valid t-tests and confidence
sequences for Gaussian means with unknown variance").

Nothing here depends on the order of the pairs, so the pairs of several studies can be pooled.
"""

import math
from functools import partial

import numpy as np

from compressbench.stats.effects import Effect, Values, ratio_savings
from compressbench.stats.pairs import Pairs

FIRST_LOOK = 6
"""The pairs before the first look. With fewer, nothing can be shown."""

# The stake is split among bettors who each risk a fixed share of theirs. Bold ones win fast where pairs are
# alike, and careful ones where they are noisy.
_SHARES = np.array([1 - 1e-9, 0.75, 0.4, 0.1])
_STAKES = np.array([0.6, 0.25, 0.1, 0.05])
# Of the error rate. Most goes to the upper end, since showing that a side is safe takes the most pairs.
_UPPER_PART = 0.8
# A side that has done nothing so far may still act on some cases. After this many pairs, it is
# shown to act on fewer than one in seven.
_PATIENCE = 20


class Sequential:
    """For a study that stops when its verdict is settled."""

    def savings(self, baseline: Values, side: Values, confidence: float, scale: float = 1) -> Effect:
        return ratio_savings(baseline, side, partial(_critical, 1 - confidence), scale)

    def loss(self, losses: Values, weights: Values, confidence: float, scale: float = 1) -> Effect:
        """The mean of per-pair losses in [-1, 1]. It starts no lower than 0 once the signs show a loss."""
        if len(losses) < 2:
            return Effect(float(losses[0]), pairs=1) if len(losses) else Effect()
        values, times = np.unique(losses, return_counts=True)
        counts = times.astype(np.float64) * scale
        upper, lower = (1 - confidence) * _UPPER_PART, (1 - confidence) * (1 - _UPPER_PART)
        low, high = -_upper_end(-values, counts, lower), _upper_end(values, counts, upper)
        if _growth(np.sign(values), counts) >= -math.log(upper):
            low = max(low, 0.0)
        estimate = float(losses.mean())
        return Effect(estimate, min(low, estimate), max(high, estimate), len(losses))


def more_pairs(pairs: Pairs, tolerance: float, *, idle: bool = False, among_others: bool = False) -> int:
    """How many more pairs to play before the next look: an even number, or 0 once the side is settled.

    It aims short of the forecast, so few pairs are spare, and yet many can run at once. In a scenario
    `among_others`, a side that saves nothing may still be worth using, so its loss must be settled too.
    """
    played = len(pairs.complete)
    verdict, shown = pairs.verdict(tolerance), pairs.shown()
    patience = min(max(_PATIENCE - played, 0), played)
    if idle or pairs.pairs < 2:
        return patience
    if among_others and verdict in ("no-saving", "costs-more") and _is_open(shown.fact_loss, tolerance):
        return _halfway(pairs, pairs.pairs_to_show_loss_within(tolerance))
    if verdict == "no-saving":
        return patience
    no_facts = shown.saving_shown and math.isnan(shown.fact_loss.estimate)
    fails_too_often = pairs.failed_alone.any() and pairs.worst_case.shown().fact_loss.low > tolerance
    if verdict != "inconclusive" or no_facts or fails_too_often:
        return 0
    return _halfway(pairs, pairs.pairs_to_settle(tolerance, most=2 * pairs.pairs))


def _is_open(loss: Effect, tolerance: float) -> bool:
    """Whether the loss is not yet shown to be within the tolerance, nor to reach it."""
    return loss.high > tolerance and not loss.reaches(tolerance)


def _halfway(pairs: Pairs, forecast: int | None) -> int:
    """Half of the pairs that are forecast to be needed, and at most half as many as were played."""
    most = 2 * pairs.pairs
    return 2 * math.ceil((min(forecast or most, most) / pairs.pairs - 1) * len(pairs.complete) / 4)


def _growth(returns: Values, counts: Values) -> float:
    """The log of what a stake of 1 became, over bets that each returned at least -1."""
    return float(np.logaddexp.reduce(np.log(_STAKES) + np.log1p(np.outer(_SHARES, returns)) @ counts))


def _upper_end(values: Values, counts: Values, alpha: float) -> float:
    """The least mean that is ruled out as too high, for values of at most 1."""
    kept, ruled_out = -1.0, 1.0
    for _ in range(20):
        mean = (kept + ruled_out) / 2
        if _growth((mean - values) / (1 - mean), counts) >= -math.log(alpha):
            ruled_out = mean
        else:
            kept = mean
    return ruled_out


def _critical(alpha: float, freedom: float) -> float:
    """What stands in for Student's t, with a unit normal prior on the effect size. Infinite at first."""
    size = freedom + 1
    root = (alpha**2 / (size + 1)) ** (1 / size)
    room = (size + 1) * root - 1
    return math.sqrt(freedom * (size + 1) * (1 - root) / room) if room > 0 else math.inf
