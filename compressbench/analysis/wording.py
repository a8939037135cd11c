"""Numbers as words. Rounding happens here and nowhere else."""

import math
from typing import Literal

from compressbench.stats.effects import Effect
from compressbench.text import count

By = Literal["cost", "tokens"]
"""What savings are measured in."""

UNKNOWN = "–"
METRIC: dict[By, str] = {"cost": "cost_savings", "tokens": "token_savings"}
HEADING: dict[By, str] = {"cost": "Bill saved", "tokens": "Tokens saved"}
_CHANGES = {
    "cost": ("lower bill", "higher bill", "the same bill"),
    "tokens": ("fewer tokens", "more tokens", "no change in tokens"),
}


def percent(fraction: float) -> str:
    """As few digits as tell the truth: nothing rounds to 0% or 100% unless it is."""
    if math.isnan(fraction):
        return UNKNOWN
    size, sign = abs(fraction) * 100, "-" if fraction < 0 else ""
    if size < 1e-9:
        return "0%"
    if size < 0.05:
        return f"{sign}{size:.1g}%" if size >= 0.001 else f"{sign}0.001%"
    if 99.95 <= size < 100 - 1e-9:
        return f"{sign}99.9%"
    if size > 1e6:
        return f"{sign}∞"
    decimals = 1 if size < 9.95 or 99.5 <= size < 100 else 0
    return f"{sign}{size:,.{decimals}f}".removesuffix(".0") + "%"


def span(effect: Effect) -> str:
    """The interval's ends. A lower end that is barely over 0 is given as 0%."""
    low = 0 if 0 < effect.low < 0.0005 < effect.high else effect.low
    return f"{percent(low)} to {percent(effect.high)}"


def interval(effect: Effect) -> str:
    """Empty where there is none, or where its ends look the same and so would say nothing."""
    return "" if math.isnan(effect.low) or percent(effect.low) == percent(effect.high) else span(effect)


def with_interval(effect: Effect) -> str:
    return percent(effect.estimate) + (f" ({ends})" if (ends := interval(effect)) else "")


def dollars(amount: float) -> str:
    if math.isnan(amount):
        return UNKNOWN
    if amount >= 0.995 or amount == 0:
        return f"${amount:,.2f}"
    decimals = 2 - math.floor(math.log10(amount))  # three significant digits
    return f"${amount:.{decimals}f}"


def rounded(number: float) -> str:
    """Such as "950", "12.3k" or "170M"."""
    short = float(f"{number:.3g}")
    size, letter = next((unit for unit in ((1e9, "B"), (1e6, "M"), (1e3, "k")) if short >= unit[0]), (1, ""))
    return f"{short / size:g}{letter}"


def duration(seconds: float) -> str:
    """Such as "5 minutes" or "7 days"."""
    units = ((86_400, "day"), (3600, "hour"))
    size, unit = next((unit for unit in units if seconds >= unit[0]), (60, "minute"))
    return count(round(seconds / size), unit)


def savings_text(saved: float, by: By) -> str:
    """Such as "12% fewer tokens" or "3% higher bill"."""
    less, more, same = _CHANGES[by]
    return same if percent(saved) == "0%" else f"{percent(abs(saved))} {less if saved > 0 else more}"
