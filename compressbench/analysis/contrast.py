"""One side set against the baseline: its pairs, and its effects with intervals."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from compressbench.analysis import intervals
from compressbench.analysis.frames import typed_frame
from compressbench.analysis.intervals import Effect, Values
from compressbench.errors import ConfigError
from compressbench.scenarios.answers import line_diff, similarity
from compressbench.settings import check_fraction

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


_SUMMARY_COLUMNS = {
    "scenario": "str",
    "side": "str",
    "metric": "str",
    "estimate": "float64",
    "low": "float64",
    "high": "float64",
    "pairs": "int64",
}


def summarize(runs: pd.DataFrame, baseline: str = "off", confidence: float = 0.95) -> pd.DataFrame:
    """One row per scenario, side and metric, with `estimate`, `low`, `high` and `pairs`.

    The metrics are `token_savings`, `fact_loss` and `cost_savings`, as fractions. `runs` needs the columns
    scenario, side, repetition, status, input_tokens and fact_coverage. A pair counts only when both of its
    runs are `completed`, and one pair has no interval.
    """
    return summary_frame(contrasts(runs, baseline), confidence)


def summary_frame(compared: Iterable[Contrast], confidence: float) -> pd.DataFrame:
    check_fraction("confidence", confidence)
    rows = [
        (contrast.scenario, contrast.side, metric, *effect)
        for contrast in compared
        for metric, effect in effects(contrast, confidence).items()
    ]
    return pd.DataFrame(rows, columns=list(_SUMMARY_COLUMNS)).astype(_SUMMARY_COLUMNS)


def effects(contrast: Contrast, confidence: float) -> dict[str, Effect]:
    return {
        "token_savings": contrast.savings("input_tokens", confidence),
        "fact_loss": intervals.loss(contrast.losses, confidence),
        "cost_savings": contrast.savings("cost", confidence),
    }


_PAIR_COLUMNS = {
    "scenario": "str",
    "side": "str",
    "repetition": "int64",
    "complete": "bool",
    "baseline_first": "bool",
    "token_savings": "float64",
    "fact_loss": "float64",
    "cost_savings": "float64",
    "answer_similarity": "float64",
    "lines_only_in_baseline": "Int64",
    "lines_only_in_side": "Int64",
}


def pairs_frame(contrasts: Iterable[Contrast]) -> pd.DataFrame:
    return typed_frame([row for contrast in contrasts for row in _rows(contrast)], _PAIR_COLUMNS)


def _rows(contrast: Contrast) -> Iterator[tuple[Any, ...]]:
    off, on = contrast.off, contrast.on
    tokens, coverage, cost, position = (
        zip(*contrast.measured(column), strict=True)
        for column in ("input_tokens", "fact_coverage", "cost", "position")
    )
    answers = zip(off["answer"], on["answer"], strict=True)
    for repetition, complete, sent, found, paid, ran, said in zip(
        on.index, contrast.complete, tokens, coverage, cost, position, answers, strict=True
    ):
        effects = (_saved(*sent), found[0] - found[1], _saved(*paid), *_likeness(*said))
        known = effects if complete else [None] * len(effects)
        yield contrast.scenario, contrast.side, repetition, complete, bool(ran[0] < ran[1]), *known


def _saved(off: float, on: float) -> float:
    return 1 - on / off if off > 0 else math.nan


def _likeness(off: object, on: object) -> tuple[float | None, int | None, int | None]:
    if not (isinstance(off, str) and isinstance(on, str)):
        return None, None, None
    if off == on:
        return 1.0, 0, 0
    changes = [change for change, _ in line_diff(off, on)]
    return similarity(off, on), changes.count("removed"), changes.count("added")
