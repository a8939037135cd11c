"""Estimates with confidence intervals that hold in small samples.

`scale` projects an interval to that many times the pairs, as if more of them looked like these.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import bdtrc, stdtr, stdtrit

Values = NDArray[np.float64]


class Effect(NamedTuple):
    """An estimate and its interval. What cannot be known is NaN, which fails every comparison."""

    estimate: float = math.nan
    low: float = math.nan
    high: float = math.nan
    pairs: int = 0


def savings(baseline: Values, side: Values, confidence: float, scale: float = 1) -> Effect:
    """`1 - sum(side) / sum(baseline)`, with a jackknife t interval on the log of the ratio.

    Real sessions differ in size a hundredfold, and then a few of them decide the ratio. So the degrees of
    freedom come from the effective number of pairs (Kish's), which is the plain number when sizes are equal.
    """
    known = ~np.isnan(baseline + side)
    baseline, side, pairs = baseline[known], side[known], int(known.sum())
    if not pairs or baseline.sum() <= 0:
        return Effect(pairs=pairs)
    ratio = float(side.sum() / baseline.sum())
    if min(np.count_nonzero(baseline), np.count_nonzero(side)) < 2:
        return Effect(1 - ratio, pairs=pairs)
    without_each = np.log((side.sum() - side) / (baseline.sum() - baseline))
    error = math.sqrt((pairs - 1) * without_each.var() / scale)
    effective_pairs = float(baseline.sum() ** 2 / np.square(baseline).sum()) * scale
    freedom = min(pairs * scale - 1, max(effective_pairs - 1, 2))
    factor = math.exp(min(_t(confidence, freedom) * error, 700))
    return Effect(1 - ratio, 1 - ratio * factor, 1 - ratio / factor, pairs)


def loss(losses: Values, confidence: float, scale: float = 1) -> Effect:
    """The mean of per-pair losses in [-1, 1], with a t interval that counts pseudo-pairs at -1 and +1.

    Losses are rare and all-or-nothing, so a sample often shows no spread at all. The pseudo-pairs keep the
    interval from collapsing to a point that the data cannot support.
    """
    losses = losses[~np.isnan(losses)]
    if len(losses) < 2:
        return Effect(float(losses[0]), pairs=1) if len(losses) else Effect()
    size = len(losses) * scale + 2
    centre = float(losses.sum()) * scale / size
    variance = (float(np.square(losses).sum()) * scale + 2 - size * centre**2) / (size - 1)
    margin = _t(confidence, size - 1) * math.sqrt(variance / size)
    estimate = float(losses.mean())
    low, high = min(centre - margin, estimate), max(centre + margin, estimate)
    return Effect(estimate, max(low, -1.0), min(high, 1.0), len(losses))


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
