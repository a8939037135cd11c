"""Confidence intervals for a number of pairs that was chosen beforehand, and for replayed sessions."""

import math
from functools import partial

import numpy as np
from scipy.special import bdtrc, betaincinv, ndtri, stdtr, stdtrit

from compressbench.stats.effects import Effect, Values, degrees_of_freedom, effective_size, ratio_savings

# A few very long sessions hold much of a history's tokens, reducers act differently on them, and a dozen
# sessions will often include none. So a replay's intervals allow for one that was not seen.
_UNSEEN_SIZE = 10  # for savings: its size, in mean sessions
_UNSEEN_LOSS = 0.25  # for loss: how far its share of lost facts lies from the rest


class FixedSize:
    """For live pairs."""

    def savings(self, baseline: Values, side: Values, confidence: float, scale: float = 1) -> Effect:
        return ratio_savings(baseline, side, partial(_t, confidence), scale)

    def loss(self, losses: Values, weights: Values, confidence: float, scale: float = 1) -> Effect:
        """The mean of per-pair losses in [-1, 1], with a t interval that counts pseudo-pairs at -1 and +1.

        Losses are rare and all-or-nothing, so a sample often shows no spread at all. The pseudo-pairs keep
        the interval from collapsing to a point. It starts no lower than 0 where a sign test shows a loss.
        """
        if len(losses) < 2:
            return Effect(float(losses[0]), pairs=1) if len(losses) else Effect()
        size = len(losses) * scale + 2
        centre = float(losses.sum()) * scale / size
        variance = (float(np.square(losses).sum()) * scale + 2 - size * centre**2) / (size - 1)
        margin = _t(confidence, size - 1) * math.sqrt(variance / size)
        estimate = float(losses.mean())
        low = max(centre - margin, 0.0 if signs_show_loss(losses, confidence, scale) else -1.0)
        return Effect(estimate, min(low, estimate), min(max(centre + margin, estimate), 1.0), len(losses))


class Replayed:
    """For a replay, whose intervals speak of other sessions like these."""

    def savings(self, baseline: Values, side: Values, confidence: float, scale: float = 1) -> Effect:
        return ratio_savings(baseline, side, partial(_t, confidence), scale, _UNSEEN_SIZE)

    def loss(self, losses: Values, weights: Values, confidence: float, scale: float = 1) -> Effect:
        """Lost facts over all facts. Against another reducer, less the facts that only this side kept."""
        lost = _pooled_share(np.maximum(losses, 0), weights, confidence)
        if not (losses < 0).any():
            return lost
        gained = _pooled_share(np.maximum(-losses, 0), weights, confidence)
        estimate = lost.estimate - gained.estimate
        below = math.hypot(lost.estimate - lost.low, gained.high - gained.estimate)
        above = math.hypot(lost.high - lost.estimate, gained.estimate - gained.low)
        return Effect(estimate, estimate - below, estimate + above, lost.pairs)


def _pooled_share(shares: Values, weights: Values, confidence: float) -> Effect:
    """Korn and Graubard's interval: Clopper and Pearson's, at the sample size that the spread is worth."""
    if (sessions := len(shares)) < 2:
        return Effect(float(shares[0]), pairs=1) if sessions else Effect()
    hits, tail = shares * weights, (1 - confidence) / 2
    share = float(hits.sum() / weights.sum())
    without_each = (hits.sum() - hits) / (weights.sum() - weights)
    unseen = _UNSEEN_LOSS / (effective_size(weights) + 1)
    variance = (sessions - 1) * without_each.var() + unseen**2
    inner = min(max(share, unseen), 1 - unseen)
    size = inner * (1 - inner) / variance * (ndtri(tail) / _t(confidence, degrees_of_freedom(weights))) ** 2
    size = min(size, weights.sum())
    low = betaincinv(share * size, (1 - share) * size + 1, tail) if share > 0 else 0
    high = betaincinv(share * size + 1, (1 - share) * size, 1 - tail) if share < 1 else 1
    return Effect(share, float(low), float(high), sessions)


def signs_show_loss(losses: Values, confidence: float, scale: float = 1) -> bool:
    """An exact two-sided sign test: whether more pairs lost than gained, beyond chance."""
    lost, gained = round(int((losses > 0).sum()) * scale), round(int((losses < 0).sum()) * scale)
    return lost > gained and bool(bdtrc(lost - 1, lost + gained, 0.5) <= (1 - confidence) / 2)


def chance_of_gap(first: Values, second: Values) -> float:
    """The p-value of a two-sample t test on the groups' means; 1 where they are too small to tell."""
    if min(len(first), len(second)) < 3 or math.isclose(first.mean(), second.mean(), abs_tol=1e-12):
        return 1.0
    freedom = len(first) + len(second) - 2
    pooled = (len(first) * first.var() + len(second) * second.var()) / freedom
    error = math.sqrt(pooled * (1 / len(first) + 1 / len(second)))
    return float(2 * stdtr(freedom, -abs(first.mean() - second.mean()) / error)) if error else 0.0


def _t(confidence: float, freedom: float) -> float:
    return float(stdtrit(freedom, (1 + confidence) / 2))
