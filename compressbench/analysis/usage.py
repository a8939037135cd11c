"""Mean tokens, calls, cost and time for a run of the baseline and of one side."""

import math
from typing import Literal, NamedTuple

import numpy as np

from compressbench.analysis.contrast import Contrast
from compressbench.analysis.wording import UNKNOWN, dollars, percent
from compressbench.stats.effects import Values

Unit = Literal["count", "share", "dollars", "seconds"]

_ITEMS: dict[str, tuple[str, Unit]] = {
    "input_tokens": ("Input tokens", "count"),
    "provider_input_tokens": ("Input tokens, by the provider", "count"),
    "provider_cache_read_tokens": ("Cache reads, by the provider", "count"),
    "output_tokens": ("Output tokens", "count"),
    "provider_output_tokens": ("Output tokens, by the provider", "count"),
    "other_input_tokens": ("Input to other models", "count"),
    "other_output_tokens": ("Output of other models", "count"),
    "turns": ("Turns", "count"),
    "tool_calls": ("Tool calls", "count"),
    "tool_failures": ("Failed tool calls", "count"),
    "repeated_calls": ("Repeated tool calls", "count"),
    "tool_success": ("Tool success", "share"),
    "reductions": ("Reductions", "count"),
    "fact_coverage": ("Fact coverage", "share"),
    "cost": ("Cost", "dollars"),
    "provider_cost": ("Cost, by the provider", "dollars"),
    "seconds": ("Time", "seconds"),
    "reducer_seconds": ("Time in the reducer", "seconds"),
}


class Line(NamedTuple):
    """One item's mean for a run of the baseline and of the side. What is unknown is NaN."""

    label: str
    unit: Unit
    off: float
    on: float

    def show(self, value: float) -> str:
        if math.isnan(value):
            return UNKNOWN
        match self.unit:
            case "share":
                return percent(value)
            case "dollars":
                return dollars(value)
            case "seconds":
                return _duration(value)
        return f"{value:,.0f}" if value >= 100 or value == round(value) else f"{value:.3g}"

    @property
    def change(self) -> str:
        """Shares change by points, and all else in proportion."""
        gap = self.on - self.off
        if math.isnan(gap):
            return UNKNOWN
        if math.isclose(self.on, self.off, abs_tol=1e-12):
            return "same"
        sign = "+" if gap > 0 else "-"
        if self.unit == "share":
            return sign + percent(abs(gap)).replace("%", " pts")
        return sign + (percent(abs(gap) / self.off) if self.off else self.show(abs(gap)))


def _duration(seconds: float) -> str:
    if seconds >= 1:
        return f"{seconds:,.1f} s"
    return f"{seconds * 1000:.0f} ms" if seconds >= 0.01 else f"{seconds * 1000:.1f} ms"


def usage(contrast: Contrast) -> dict[str, Line]:
    """Means over the pairs that the verdict counts, by the name of their column in `runs`."""
    lines = {}
    for column, (label, unit) in _ITEMS.items():
        if column == "tool_success":
            means = tool_success(contrast)
        elif column == "fact_coverage":
            means = _means(*contrast.values(column), contrast.weights)
        else:
            means = _means(*contrast.values(column), np.ones(contrast.pairs))
        lines[column] = Line(label, unit, *means)
    return lines


def tool_success(contrast: Contrast) -> tuple[float, float]:
    """The share of the baseline's and the side's tool calls that worked."""
    off, on = map(_share_that_worked, contrast.values("tool_calls"), contrast.values("tool_failures"))
    return off, on


def _share_that_worked(calls: Values, failures: Values) -> float:
    return float(1 - failures.sum() / calls.sum()) if calls.sum() else math.nan


def _means(off: Values, on: Values, weights: Values) -> tuple[float, float]:
    """The weighted means over the pairs in which both are known, if there are any."""
    if (both := ~np.isnan(off + on)).any():
        off, on, weights = off[both], on[both], weights[both]
    if not weights.sum() > 0:
        return math.nan, math.nan
    return float(np.average(off, weights=weights)), float(np.average(on, weights=weights))
