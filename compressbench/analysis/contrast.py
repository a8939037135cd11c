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
        """The baseline's and the side's values in every pair, by the provider's count behind a proxy."""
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


def contrast(scenario: str, runs: pd.DataFrame, baseline: str, side: str) -> Contrast:
    """From one scenario's runs."""
    off, on = (runs[runs["side"].astype("str").eq(name)].set_index("repetition") for name in (baseline, side))
    return Contrast(scenario, baseline, side, off.reindex(on.index), on)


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
        effects = (_saved(*sent), found[0] - found[1], _saved(*paid), *_answer_difference(*said))
        known = effects if complete else [None] * len(effects)
        yield contrast.scenario, contrast.side, repetition, complete, bool(ran[0] < ran[1]), *known


def _saved(off: float, on: float) -> float:
    return 1 - on / off if off > 0 else math.nan


def _answer_difference(off: object, on: object) -> tuple[float | None, int | None, int | None]:
    if not (isinstance(off, str) and isinstance(on, str)):
        return None, None, None
    if off == on:
        return 1.0, 0, 0
    changes = [change for change, _ in line_diff(off, on)]
    return similarity(off, on), changes.count("removed"), changes.count("added")
