"""One side set against the baseline, pair by pair."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from compressbench.analysis import intervals
from compressbench.analysis.intervals import Effect, Values
from compressbench.errors import ConfigError

_PAIR = ["scenario", "side", "repetition"]
_NEEDED = [*_PAIR, "status", "input_tokens", "fact_coverage"]
# A proxy shrinks a request after it has left us, so only the provider can measure it.
_THROUGH_PROXY = {"input_tokens": "provider_input_tokens", "cost": "provider_cost"}


@dataclass(frozen=True)
class Contrast:
    """`off` and `on` are the baseline's and the side's runs, row for row, finished or not."""

    scenario: str
    baseline: str
    side: str
    off: pd.DataFrame
    on: pd.DataFrame

    @cached_property
    def complete(self) -> "pd.Series[bool]":
        return (self.off["status"].eq("completed") & self.on["status"].eq("completed")).fillna(False)

    @cached_property
    def counted(self) -> "pd.Series[bool]":
        """The complete pairs, less those that only copy another: the ones that share a `unit`."""
        if "unit" not in self.on:
            return self.complete
        units = self.on["unit"].where(self.complete)
        return self.complete & (units.isna() | ~units.duplicated())

    @property
    def pairs(self) -> int:
        return int(self.counted.sum())

    @cached_property
    def through_proxy(self) -> bool:
        return "proxy" in self.on and bool(self.on["proxy"].any() or self.off["proxy"].any())

    def measured(self, column: str) -> tuple[Values, Values]:
        """The baseline's and the side's values in every pair, by the ruler that this contrast uses."""
        column = _THROUGH_PROXY.get(column, column) if self.through_proxy else column
        return numbers(self.off, column), numbers(self.on, column)

    def values(self, column: str) -> tuple[Values, Values]:
        """The same, in the counted pairs."""
        off, on = self.measured(column)
        counted = self.counted.to_numpy(dtype=bool)
        return off[counted], on[counted]

    @cached_property
    def losses(self) -> Values:
        off, on = self.values("fact_coverage")
        return off - on

    def savings(self, column: str, confidence: float) -> Effect:
        return intervals.savings(*self.values(column), confidence)


def numbers(frame: pd.DataFrame, column: str) -> Values:
    if column not in frame:
        return np.full(len(frame), np.nan)
    try:
        return frame[column].to_numpy(dtype="float64", na_value=np.nan)
    except (TypeError, ValueError):
        raise ConfigError(f"the column {column} must hold numbers") from None


def contrasts(runs: pd.DataFrame, baseline: str) -> Iterator[Contrast]:
    """Every side but the baseline, in order of appearance."""
    _check(runs, baseline)
    for scenario, of_scenario in runs.groupby("scenario", sort=False, observed=True):
        sides = [str(side) for side in of_scenario["side"].unique()]
        yield from (
            contrast(str(scenario), of_scenario, baseline, side) for side in sides if side != baseline
        )


def contrast(scenario: str, runs: pd.DataFrame, baseline: str, side: str) -> Contrast:
    """From one scenario's runs."""
    off, on = (runs[runs["side"].astype("str").eq(name)].set_index("repetition") for name in (baseline, side))
    return Contrast(scenario, baseline, side, off.reindex(on.index), on)


def _check(runs: pd.DataFrame, baseline: str) -> None:
    if not isinstance(runs, pd.DataFrame):
        raise ConfigError(f"runs must be a DataFrame, such as report.runs, not {type(runs).__name__}")
    if missing := [column for column in _NEEDED if column not in runs]:
        raise ConfigError(f"runs lacks the columns {', '.join(missing)}")
    if runs[_PAIR].isna().any(axis=None):
        raise ConfigError("every run needs a scenario, a side and a repetition")
    sides = [str(side) for side in runs["side"].unique()]
    if sides and baseline not in sides:
        raise ConfigError(f"the baseline {baseline!r} is none of the sides: {', '.join(sides)}")
    if (twice := runs.duplicated(_PAIR)).any():
        scenario, side, repetition = runs.loc[twice, _PAIR].iloc[0]
        raise ConfigError(
            f"{scenario!r} has side {side!r} twice in repetition {repetition}; join reports with combine"
        )
    for setting in ("reducer", "model"):
        if setting in runs and (runs.groupby(_PAIR[:2], observed=True)[setting].nunique() > 1).any():
            raise ConfigError(
                f"one side holds runs with different values of {setting}, which are never pooled"
            )
    coverage, tokens = numbers(runs, "fact_coverage"), numbers(runs, "input_tokens")
    if ((coverage < 0) | (coverage > 1)).any():
        raise ConfigError("fact_coverage must be a fraction from 0 to 1")
    if ((tokens < 0) | np.isinf(tokens)).any():
        raise ConfigError("input_tokens must be counts")
