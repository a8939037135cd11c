"""What `before_after` found, and its intervals. A saved change holds these, so they are a file format."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.special import stdtrit

from compressbench.analysis.intervals import Replayed
from compressbench.stats import CONFIDENCE
from compressbench.stats.effects import Values, degrees_of_freedom

# What each observed rate counts, and in what.
RATES = {
    "calls_per_prompt": ("calls", "prompts"),
    "reread_share": ("rereads", "calls"),
    "tool_error_share": ("errors", "results"),
}


@dataclass(frozen=True)
class SettingChange:
    """`dollars` is what it saved on top of the changes before it, and None for one that is not undone."""

    harness: str
    setting: str
    before: int | float | str
    after: int | float | str
    dollars: float | None
    text: str


@dataclass(frozen=True)
class UnclearSetting:
    """A setting that may have changed. It adds nothing to the saving, and widens that interval."""

    harness: str
    setting: str
    text: str


@dataclass(frozen=True)
class AppliedSetting:
    """A setting that was applied. `took_effect` is None where the logs cannot tell."""

    harness: str
    setting: str
    took_effect: bool | None
    sessions_held: int
    text: str


@dataclass(frozen=True)
class Measured:
    """An estimate with its interval, and the two values that it compares. None is unknown."""

    estimate: float | None
    low: float | None
    high: float | None
    before: float | None
    after: float | None


@dataclass(frozen=True, kw_only=True)
class ChangeData:
    """`before` and `after` describe the two sets of logs. Without `has_prices`, costs are in no currency."""

    before: str
    after: str
    has_prices: bool
    cost: float
    cost_under_earlier: float
    expected: list[AppliedSetting]
    settings: list[SettingChange]
    savings: dict[str, Measured]
    observed: dict[str, Measured]
    warnings: list[str]
    unclear: list[UnclearSetting] = field(default_factory=list)


def saving(earlier: Values, later: Values, doubt: Values) -> Measured:
    """Of each session's total. `doubt` is how much lower and higher the sum of `earlier` could be."""
    whole, paid = float(earlier.sum()), float(later.sum())
    if not paid:
        return Measured(0, 0, 0, whole, paid)
    least, most = 1 - paid / np.maximum(whole + doubt, 1e-12)
    if np.array_equal(earlier, later):
        return _measured(0, least, most, whole, paid)
    estimate, low, high, _ = Replayed().savings(earlier, later, CONFIDENCE)
    low = estimate - math.hypot(estimate - low, estimate - least)
    high = np.minimum(1, estimate + math.hypot(high - estimate, most - estimate))
    return _measured(estimate, low, high, whole, paid)


def observed(before: Sequence[Any], after: Sequence[Any]) -> dict[str, Measured]:
    """How much each rate rose, with Welch's interval. Each session has the counts that `RATES` names."""
    rises = {}
    for metric, counts in RATES.items():
        (first, first_variance, first_freedom) = _rate(before, *counts)
        (second, second_variance, second_freedom) = _rate(after, *counts)
        variance, margin = first_variance + second_variance, math.nan
        if variance > 0:
            freedom = variance**2 / (first_variance**2 / first_freedom + second_variance**2 / second_freedom)
            margin = float(stdtrit(freedom, (1 + CONFIDENCE) / 2)) * math.sqrt(variance)
        elif variance == 0:
            margin = 0
        rise = second - first
        rises[metric] = _measured(rise, rise - margin, rise + margin, first, second)
    if not any(session.errors for session in (*before, *after)):  # many formats cannot mark an error
        rises["tool_error_share"] = Measured(None, None, None, None, None)
    return rises


def _rate(sessions: Sequence[Any], counted: str, among: str) -> tuple[float, float, float]:
    """A ratio of totals, its variance by a jackknife over sessions, and the degrees of freedom of that."""
    hits, sizes = np.array([(getattr(one, counted), getattr(one, among)) for one in sessions], float).T
    hits, sizes = hits[sizes > 0], sizes[sizes > 0]
    if len(sizes) < 2:
        return float(hits[0] / sizes[0]) if len(sizes) else math.nan, math.nan, math.nan
    without_each = (hits.sum() - hits) / (sizes.sum() - sizes)
    variance = (len(sizes) - 1) * float(without_each.var())
    return float(hits.sum() / sizes.sum()), round(variance, 20), degrees_of_freedom(sizes)


def _measured(*values: float) -> Measured:
    return Measured(*(float(value) if math.isfinite(value) else None for value in values))
