"""Numbers as words. Rounding happens here and nowhere else."""

import math

from compressbench.stats.effects import Effect

UNKNOWN = "–"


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
    return f"{sign}{size:,.{1 if size < 9.95 or 99.5 <= size < 100 else 0}f}".removesuffix(".0") + "%"


def span(effect: Effect) -> str:
    return "{1} to {2}".format(*_shown(effect))


def interval(effect: Effect) -> str:
    """Empty where there is none, or where its ends look the same and so would say nothing."""
    _, low, high = _shown(effect)
    return "" if math.isnan(effect.low) or low == high else f"{low} to {high}"


def with_interval(effect: Effect) -> str:
    return f"{_shown(effect)[0]} ({ends})" if (ends := interval(effect)) else percent(effect.estimate)


def _shown(effect: Effect) -> list[str]:
    """The estimate and the interval's ends, with a digit more where the ends would look alike."""
    alike = percent(effect.low) == percent(effect.high) and effect.high - effect.low >= 0.0005
    return [f"{value:.1%}" if alike else percent(value) for value in effect[:3]]


def dollars(amount: float) -> str:
    if math.isnan(amount):
        return UNKNOWN
    return f"${amount:,.{2 if amount >= 0.995 or amount == 0 else 2 - math.floor(math.log10(amount))}f}"


def rounded(number: float) -> str:
    """Such as "950", "12.3k" or "170M"."""
    short = float(f"{number:.3g}")
    size, letter = next((unit for unit in ((1e9, "B"), (1e6, "M"), (1e3, "k")) if short >= unit[0]), (1, ""))
    return f"{short / size:g}{letter}"


def change(savings: float, less: str, more: str, same: str) -> str:
    """Such as "12% fewer tokens" or "3% more tokens"."""
    return same if percent(savings) == "0%" else f"{percent(abs(savings))} {less if savings > 0 else more}"
