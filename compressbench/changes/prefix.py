"""Whether the fixed prefix differs between two sets of sessions, and by how much.

A prefix also varies with the project and the model's tokenizer, so sessions are compared within a project.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from compressbench.stats.effects import Effect, Values

LEAST_SHIFT, _LEAST_SHARE = 200, 0.01  # in tokens, and of the prefix
_ERRORS = 2.58  # a rank test at 1%
_OWN_SHIFT = 3  # sessions on each side, from which a project is not taken to be like the others
_MOST_SESSIONS = 30  # of a project, on each side
_RESAMPLES = 400


class SeenPrefix(NamedTuple):
    """One session's. `scale` is its model's tokens for each estimated one."""

    project: str | None
    tokens: int
    scale: float


class PrefixShift(NamedTuple):
    """The tokens by which the prefix was larger before: `pooled`, and in projects with enough sessions."""

    pooled: Effect
    by_project: dict[str | None, float]
    shares_projects: bool

    def of(self, project: str | None) -> int:
        return round(self.by_project.get(project, self.pooled.estimate))


def prefix_shift(before: Sequence[SeenPrefix], after: Sequence[SeenPrefix]) -> PrefixShift | None:
    """None unless the sessions show a shift beyond their own spread. Each list runs from oldest to latest."""
    if not before or not after:
        return None
    shared = _shared_projects(before, after)
    groups = {
        name: (earlier[-_MOST_SESSIONS:], later[-_MOST_SESSIONS:])
        for name, (earlier, later) in (shared or {None: (list(before), list(after))}).items()
    }
    gaps = {name: _gaps(*sides) for name, sides in groups.items()}
    shift = _median(list(gaps.values()))
    if abs(shift) < max(LEAST_SHIFT, _LEAST_SHARE * float(np.median([one.tokens for one in after]))):
        return None
    if not (
        _ranks_differ(list(groups.values())) or _lie_apart(list(groups.values()), shift, (before, after))
    ):
        return None
    own = {name: float(np.median(gap)) for name, gap in gaps.items() if min(gap.shape) >= _OWN_SHIFT}
    return PrefixShift(Effect(shift, *_interval(list(gaps.values()))), own, bool(shared))


def _shared_projects(
    before: Sequence[SeenPrefix], after: Sequence[SeenPrefix]
) -> dict[str | None, tuple[list[SeenPrefix], list[SeenPrefix]]]:
    """The earlier and the later sessions of each project that has both."""
    projects: defaultdict[str | None, tuple[list[SeenPrefix], list[SeenPrefix]]] = defaultdict(
        lambda: ([], [])
    )
    for side, sessions in enumerate((before, after)):
        for session in sessions:
            projects[session.project][side].append(session)
    return {name: sides for name, sides in projects.items() if all(sides)}


def _gaps(first: Sequence[SeenPrefix], second: Sequence[SeenPrefix]) -> Values:
    """How much larger each of `first` is than each of `second`, less what a tokenizer could explain."""
    tokens, scales = (
        np.array([[getattr(one, name)] for one in first], float) for name in ("tokens", "scale")
    )
    others, other_scales = np.array([(one.tokens, one.scale) for one in second], float).T
    counted, converted = tokens - others, tokens * other_scales / scales - others
    return np.asarray(np.median([counted, converted, np.zeros_like(counted)], axis=0))


def _median(gaps: Sequence[Values]) -> float:
    """Hodges and Lehmann's estimate of a shift."""
    return float(np.median(np.concatenate([gap.ravel() for gap in gaps])))


def _ranks_differ(groups: Sequence[tuple[list[SeenPrefix], list[SeenPrefix]]]) -> bool:
    """Van Elteren's test: Wilcoxon's, within each project."""
    total = variance = 0.0
    for earlier, later in groups:
        sessions, size = [*earlier, *later], len(earlier) + len(later)
        ranks = np.sign(_gaps(sessions, sessions)).sum(axis=1) / (size + 1)
        total += ranks[: len(earlier)].sum()
        variance += len(earlier) * len(later) / (size * (size - 1)) * np.square(ranks).sum()
    return abs(total) > _ERRORS * math.sqrt(variance)


def _lie_apart(
    groups: Sequence[tuple[list[SeenPrefix], list[SeenPrefix]]],
    shift: float,
    periods: Sequence[Sequence[SeenPrefix]],
) -> bool:
    """For sessions too few to rank: every gap between the sides is far beyond every gap within one."""
    samples = [side for sides in groups for side in sides if len(side) > 1] or periods
    within = max(np.abs(_gaps(side, side)).max() for side in samples)
    return all((_gaps(*sides) * np.sign(shift)).min() > 2 * within for sides in groups)


def _interval(gaps: Sequence[Values]) -> tuple[float, float]:
    """From a bootstrap of the sessions."""
    generator = np.random.default_rng(0)

    def resampled(gap: Values) -> Values:
        rows, columns = (generator.integers(size, size=size) for size in gap.shape)
        return gap[np.ix_(rows, columns)]

    shifts = [_median(list(map(resampled, gaps))) for _ in range(_RESAMPLES)]
    low, high = np.quantile(shifts, [0.025, 0.975])
    return float(low), float(high)
