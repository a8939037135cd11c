"""An estimate with its interval, and what every way of working out intervals has in common."""

import math
from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

Values = NDArray[np.float64]

# Both were chosen so that a replay's intervals hold on real sessions; see docs/evidence/statistics.md.
_UNSEEN_PULL, _FEW_SESSIONS = 0.35, 6


class Effect(NamedTuple):
    """An estimate and its interval. What cannot be known is NaN, which fails every comparison."""

    estimate: float = math.nan
    low: float = math.nan
    high: float = math.nan
    pairs: int = 0

    def reaches(self, limit: float) -> bool:
        """Whether the estimate is at the limit or over it, and the interval has nothing below 0."""
        return self.low >= 0 and self.estimate >= limit


class Method(Protocol):
    """Intervals for one way of choosing pairs. The values hold no NaN.

    `scale` projects an interval to that many times the pairs, as if more of them looked like these.
    """

    def savings(self, baseline: Values, side: Values, confidence: float, scale: float) -> Effect: ...

    def loss(self, losses: Values, weights: Values, confidence: float, scale: float) -> Effect: ...


def effective_size(sizes: Values) -> float:
    """Kish's effective number of pairs: the plain number when sizes are equal, and else fewer."""
    return float(sizes.sum() ** 2 / np.square(sizes).sum())


def degrees_of_freedom(sizes: Values, scale: float = 1) -> float:
    """Real sessions differ in size a hundredfold, and then a few of them decide a ratio of totals."""
    return min(len(sizes) * scale - 1, max(effective_size(sizes) * scale - 1, 1.75))


def ratio_savings(
    baseline: Values, side: Values, critical: Callable[[float], float], scale: float, unseen: float = 0
) -> Effect:
    """`1 - sum(side) / sum(baseline)`, with a jackknife interval on the log of the ratio.

    `critical` gives the number of standard errors for so many degrees of freedom. `unseen` widens each
    end by the pull of that many more pairs of mean size, each like the most extreme on that side, and the
    end of less saving by twice that.
    """
    pairs = len(baseline)
    if not pairs or baseline.sum() <= 0:
        return Effect(pairs=pairs)
    ratio = float(side.sum() / baseline.sum())
    if min(np.count_nonzero(baseline), np.count_nonzero(side)) < 2:
        return Effect(1 - ratio, pairs=pairs)
    without_each = np.log((side.sum() - side) / (baseline.sum() - baseline))
    errors = critical(degrees_of_freedom(baseline, scale))
    margin = errors * math.sqrt((pairs - 1) * without_each.var() / scale) if errors < math.inf else errors
    upwards, downwards = _pulls(baseline, side, ratio)
    # A long session can cost several times as much, but can never save more than all of itself.
    above = min(margin + 2 * unseen / pairs * upwards, 50)
    below = margin + unseen / pairs * downwards
    # On the side of more savings the log scale is too narrow, so that end takes the plain scale.
    return Effect(1 - ratio, 1 - ratio * math.exp(above), 1 - ratio * max(1 - below, 0), pairs)


def _pulls(baseline: Values, side: Values, ratio: float) -> tuple[float, float]:
    """How far one pair of mean size could pull the log of the ratio up, and down."""
    both = side * baseline > 0
    # A pair that is smaller than the mean says less about what a large one could do.
    pulls = np.log(side[both] / baseline[both] / ratio) * np.minimum(baseline[both] / baseline.mean(), 1)
    least = _least_pull(~np.isclose(side, baseline, rtol=1e-9, atol=0))
    return float(pulls.max(initial=least)), float((-pulls).max(initial=least))


def _least_pull(changed: NDArray[np.bool_]) -> float:
    """A reducer that has changed few sessions may act on a long one in a way that none of these shows."""
    if not changed.any():
        return 0
    doubt = min(1, _FEW_SESSIONS / int(changed.sum())) ** 2
    return _UNSEEN_PULL * doubt * float(1 - changed.mean())
