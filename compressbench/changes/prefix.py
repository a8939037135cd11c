"""Whether the fixed prefix differs between two periods, and by how much.

A prefix also varies with the project and the model's tokenizer, so sessions are compared within a project.
There its sizes lie in tight clusters, one for each person's tools and each version. A change moves all of
them, and so shows in sessions being nearer to those of their own period than to those of the other.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import median
from typing import Any, NamedTuple

import numpy as np

from compressbench.analysis.log_profile import ThreadProfile
from compressbench.changes.periods import CHANCE, ENOUGH_APART, RECENT, Difference, Periods, SeenLog, Support
from compressbench.pricing.prices import tokenizer_scale
from compressbench.stats import CONFIDENCE
from compressbench.stats.effects import Effect, Values

_LEAST_SHIFT, _LEAST_SHARE = 200, 0.01  # in tokens, and of the prefix
_NOTABLE_SHARE = 0.05  # of the prefix; a result says so where a change of this size could hide
_MOST_SESSIONS = 30  # of a project, in each period
_SHIFTS_TRIED, _MOST_SHUFFLES = 41, 20_000
_PROBE = 1000  # tokens, which are replayed to price a shift of unknown size
_UNSURE_SIZE = (
    "The prefix varies between sessions, so the later ones could have from {} to {} tokens. The saving is as "
    "unsure as that."
)
_OTHER_PROJECTS = "No project has sessions in both periods, so the prefix may differ for that reason alone."


class _Prefix(NamedTuple):
    """One session's. `scale` is its model's tokens for each estimated one."""

    tokens: float
    scale: float


class _ProjectPrefixes(NamedTuple):
    before: Sequence[_Prefix]
    after: Sequence[_Prefix]

    def less(self, shift: float) -> "_ProjectPrefixes":
        return self._replace(before=[_Prefix(one.tokens - shift, one.scale) for one in self.before])


def prefix_difference(periods: Periods) -> Difference | None:
    before, after = map(_by_project, periods.both)
    if not before or not after:
        return None
    projects = _shared_projects(before, after)
    everyone = _ProjectPrefixes(_latest(periods.before), _latest(periods.after))
    compared = list(projects.values()) or [everyone]
    now = round(median(one.tokens for one in everyone.after))
    least = max(_LEAST_SHIFT, _LEAST_SHARE * now)

    measured, support = _measured(compared, everyone), _support(compared, everyone)
    if not projects and min(len(before), len(after)) < ENOUGH_APART:  # two projects differ as a rule
        support = min(support, Support.APART)
    is_clear = abs(measured.estimate) >= least and periods.is_clear("prefix", support)
    pooled = measured if is_clear else Effect(0, 0, 0)
    own = _own_shifts(projects, pooled.estimate, least)
    if is_clear or own:
        return _shifted(periods, now, pooled, own, shares_projects=bool(projects))
    if listed := _listed_shift(periods):
        return _shifted(periods, now, Effect(listed, listed, listed), {})
    return _unclear(now, measured.low, measured.high)


def _unclear(now: int, low: float, high: float) -> Difference | None:
    """The prefix may have been larger by anything from `low` to `high` tokens."""
    if max(-low, high) < max(_LEAST_SHIFT, _NOTABLE_SHARE * now):
        return None
    low, high = min(0, low), max(0, high)
    ends = " or ".join(_fewer(end) for end in (round(low, -2), round(high, -2)) if end)
    text = f"Its size varies between sessions, and the later ones could have up to {ends} tokens."
    doubt = low / _PROBE, high / _PROBE
    return Difference(
        "prefix", now, now, text, lambda _: {"more_prefix": _PROBE}, is_clear=False, doubt=doubt
    )


def _shifted(
    periods: Periods,
    now: int,
    pooled: Effect,
    own: Mapping[str | None, Effect],
    *,
    shares_projects: bool = True,
) -> Difference:
    """The prefix was larger by `pooled` tokens before, or by a project's `own` number."""

    def shift_of(log: SeenLog) -> Effect:
        return own.get(log.profile.info.project, pooled)

    def undo(log: SeenLog) -> dict[str, Any]:
        return {"more_prefix": max(round(shift_of(log).estimate), 1 - (log.signs.prefix or now))}

    shift, low, high = np.mean([shift_of(log)[:3] for log in periods.after], axis=0).tolist()
    average = " on average, by different amounts in different projects" if own else ""
    text = f"Each request starts with {_fewer(shift)} tokens{average}."
    caveats = [] if shares_projects else [_OTHER_PROJECTS]
    if high - low > _NOTABLE_SHARE * now:
        caveats.append(_UNSURE_SIZE.format(_fewer(round(low, -2)), _fewer(round(high, -2))))
    less, more = sorted((end - shift) / (shift or 1) for end in (low, high))
    return Difference(
        "prefix", now + round(shift), now, text, undo, doubt=(less, more), caveat=" ".join(caveats)
    )


def _fewer(shift: float) -> str:
    return f"{abs(round(shift)):,} {'fewer' if shift > 0 else 'more'}"


def _by_project(sessions: Sequence[SeenLog]) -> dict[str | None, list[_Prefix]]:
    projects = defaultdict(list)
    for log in sessions:
        if log.signs.prefix:
            projects[log.profile.info.project].append(_prefix_of(log))
    return projects


def _shared_projects(
    before: Mapping[str | None, list[_Prefix]], after: Mapping[str | None, list[_Prefix]]
) -> dict[str | None, _ProjectPrefixes]:
    return {
        name: _ProjectPrefixes(before[name][-_MOST_SESSIONS:], later[-_MOST_SESSIONS:])
        for name, later in after.items()
        if name in before
    }


def _latest(sessions: Sequence[SeenLog]) -> list[_Prefix]:
    return [_prefix_of(log) for log in sessions if log.signs.prefix][-_MOST_SESSIONS:]


def _prefix_of(log: SeenLog) -> _Prefix:
    return _Prefix(log.signs.prefix or 0, tokenizer_scale(log.profile.threads[0].calls[0].model))


def _own_shifts(
    projects: Mapping[str | None, _ProjectPrefixes], pooled: float, least: float
) -> dict[str | None, Effect]:
    """The shifts of the projects that clearly did not move with the others."""
    if len(projects) == 1:
        return {}
    own = {}
    for name, project in projects.items():
        # Each project is one more test that chance could pass, so each asks for more.
        if _fewest_sessions([project]) <= ENOUGH_APART:
            continue
        rest = project.less(pooled)
        if _support([rest], rest, CHANCE / len(projects)) == Support.BEYOND_CHANCE:
            own[name] = _measured([project], project)
    return {name: shift for name, shift in own.items() if abs(shift.estimate - pooled) >= least}


def _gaps(first: Sequence[_Prefix], second: Sequence[_Prefix]) -> Values:
    """How much larger each of `first` is than each of `second`, less what a tokenizer could explain."""
    tokens, scales = np.array(first, float).T[:, :, np.newaxis]
    others, other_scales = np.array(second, float).T
    counted, converted = tokens - others, tokens * other_scales / scales - others
    return np.asarray(np.median([counted, converted, np.zeros_like(counted)], axis=0))


def _all_gaps(projects: Sequence[_ProjectPrefixes]) -> Values:
    return np.concatenate([_gaps(*project).ravel() for project in projects])


def _fewest_sessions(projects: Sequence[_ProjectPrefixes]) -> int:
    return min(sum(len(one.before) for one in projects), sum(len(one.after) for one in projects))


def _support(
    projects: Sequence[_ProjectPrefixes], everyone: _ProjectPrefixes, chance: float = CHANCE
) -> Support:
    if _are_separated(projects, chance):
        return Support.BEYOND_CHANCE
    # With sessions too few for that test, every gap between the periods must be far beyond every gap in one.
    gaps, spread = _all_gaps(projects), _spread(projects, everyone)
    if gaps.min() <= 2 * spread and gaps.max() >= -2 * spread:
        return Support.NONE
    return Support.BEYOND_CHANCE if _fewest_sessions(projects) >= ENOUGH_APART else Support.APART


def _spread(projects: Sequence[_ProjectPrefixes], everyone: _ProjectPrefixes) -> float:
    """The widest gap within a period: in a project if one has several sessions there, or else across all."""
    samples = [period for project in projects for period in project if len(period) > 1] or list(everyone)
    return max(float(np.abs(_gaps(period, period)).max()) for period in samples)


def _are_separated(projects: Sequence[_ProjectPrefixes], chance: float) -> bool:
    """A kernel two-sample test (Gretton and others, 2012), with the periods shuffled within each project."""
    sessions = [[*project.before, *project.after] for project in projects]
    distances = [np.abs(_gaps(both, both)) for both in sessions]
    pairs = np.concatenate([one[np.triu_indices_from(one, 1)] for one in distances])
    cluster_width = max(1, float(np.quantile(pairs, 0.25)))
    shuffles = min(round(100 / chance), _MOST_SHUFFLES)  # enough to know such a chance to a tenth of itself
    generator, scores = np.random.default_rng(0), np.zeros(shuffles)
    for project, distance in zip(projects, distances, strict=True):
        nearness = np.exp(-distance / cluster_width) - np.eye(len(distance))
        is_earlier = np.arange(len(distance)) < len(project.before)
        labels = np.tile(is_earlier - is_earlier.mean(), (shuffles, 1))
        labels[1:] = generator.permuted(labels[1:], axis=1)  # the first row stays as it was observed
        scores += ((labels @ nearness) * labels).sum(axis=1)
    return bool(np.mean(scores >= scores[0] - 1e-9) <= chance)


def _measured(projects: Sequence[_ProjectPrefixes], everyone: _ProjectPrefixes) -> Effect:
    """Hodges and Lehmann's estimate of the shift, between the ends of those that the test cannot rule out.

    With sessions too few to test, the ends are as far as the sessions spread.
    """
    shift = float(np.median(_all_gaps(projects)))
    if _fewest_sessions(projects) <= ENOUGH_APART:
        spread = _spread(projects, everyone)
        return Effect(shift, shift - spread, shift + spread)
    possible = [shift]
    for tried in np.quantile(_all_gaps(projects), np.linspace(0, 1, _SHIFTS_TRIED)):
        if not _are_separated([project.less(tried) for project in projects], 1 - CONFIDENCE):
            possible.append(float(tried))
    return Effect(shift, min(possible), max(possible))


def _listed_shift(periods: Periods) -> int:
    """The tokens of the tools and skills that every session of one period lists, and none of the other.

    They show a change that is too small to stand out from the spread of the prefixes.
    """
    before = [log.profile.threads[0] for log in periods.before[-RECENT:]]
    after = [log.profile.threads[0] for log in periods.after]
    if not all(thread.offered for thread in (*before, *after)):
        return 0
    shift = _only_in(before, after) - _only_in(after, before)
    is_enough = min(len(before), len(after)) >= ENOUGH_APART
    is_clear = is_enough or periods.is_clear("definitions", Support.APART)
    return shift if is_clear and abs(shift) >= _LEAST_SHIFT else 0


def _only_in(threads: Sequence[ThreadProfile], others: Sequence[ThreadProfile]) -> int:
    """The tokens of the definitions that all of `threads` were offered, and none of the `others`."""
    always = frozenset.intersection(*(one.offered for one in threads))
    names = always.difference(*(one.offered for one in others))
    sizes = {bill.definition: bill.size for bill in threads[-1].definitions}
    return sum(sizes.get(name, 0) for name in names)
