"""One side compared with the baseline, from a frame of runs, and the frame of its pairs."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import pandas as pd
from numpy.typing import NDArray

from compressbench.analysis.frames import typed_frame
from compressbench.analysis.intervals import FixedSize, Replayed
from compressbench.facts.answers import line_diff, similarity
from compressbench.stats import CONFIDENCE
from compressbench.stats.effects import Effect, Method
from compressbench.stats.pairs import Columns, Pairs
from compressbench.stats.sequential import Sequential

_METHODS: dict[str, Method] = {"until-settled": Sequential(), "replay": Replayed()}
_REREAD_METRICS = {
    "token_savings_after_rereads": "input_tokens_with_rereads",
    "cost_savings_after_rereads": "cost_with_rereads",
}


@dataclass(frozen=True, kw_only=True, eq=False)
class Contrast(Pairs):
    """`Pairs`, with the names of their scenario and of both sides."""

    scenario: str
    baseline: str
    side: str

    @property
    def repetitions(self) -> NDArray[Any]:
        return self.on["repetition"]

    def metrics(self, confidence: float = CONFIDENCE) -> dict[str, Effect]:
        """The effects for frames: only at known prices and, in a replay, before and after rereads."""
        metrics = {
            "token_savings": self.savings("input_tokens", confidence),
            "fact_loss": self.effects(confidence).fact_loss,
            "cost_savings": self.savings("cost", confidence),
        }
        if self.exact:
            metrics |= {name: self.savings(column, confidence) for name, column in _REREAD_METRICS.items()}
        return metrics

    def parts(self, column: str) -> set[str]:
        """The parts of the context that a column such as `cut_parts` names in any of the side's runs."""
        return _names(self.on.get(column, ()))

    @property
    def tested_parts(self) -> set[str]:
        """The parts in which lay a fact that the baseline got right."""
        return _names(self.off.get("tested_parts", ()))


def _names(cells: Iterable[str | None]) -> set[str]:
    return {name for cell in set(cells) if cell for name in cell.split()}


def contrast(scenario: str, runs: pd.DataFrame, baseline: str, side: str) -> Contrast:
    """The contrast of two sides in one scenario's runs. Their `sampling` decides which intervals hold."""
    off, on = (runs[runs["side"].astype("str").eq(name)] for name in (baseline, side))
    sampling = next((name for name in _METHODS if name in set(runs.get("sampling", ()))), "fixed")
    return Contrast(
        scenario=scenario,
        baseline=baseline,
        side=side,
        off=columns_of(off.set_index("repetition").reindex(on["repetition"])),
        on=columns_of(on),
        method=_METHODS.get(sampling, FixedSize()),
        exact=sampling == "replay",
    )


def columns_of(runs: pd.DataFrame) -> Columns:
    values = runs.to_numpy(dtype=object, copy=True)
    values[pd.isna(values)] = None
    return dict(zip(map(str, runs.columns), values.T, strict=True))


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
    off_tokens, on_tokens = contrast.measured("input_tokens")
    off_coverage, on_coverage = contrast.measured("fact_coverage")
    off_cost, on_cost = contrast.measured("cost")
    off_position, on_position = contrast.measured("position")
    for at, (repetition, complete) in enumerate(zip(contrast.repetitions, contrast.complete, strict=True)):
        effects = (
            _saved(off_tokens[at], on_tokens[at]),
            off_coverage[at] - on_coverage[at],
            _saved(off_cost[at], on_cost[at]),
            *_answer_difference(contrast.off["answer"][at], contrast.on["answer"][at]),
        )
        known = effects if complete else [None] * len(effects)
        baseline_first = bool(off_position[at] < on_position[at])
        yield contrast.scenario, contrast.side, repetition, complete, baseline_first, *known


def _saved(off: float, on: float) -> float:
    return 1 - on / off if off > 0 else math.nan


def _answer_difference(off: object, on: object) -> tuple[float | None, int | None, int | None]:
    if not (isinstance(off, str) and isinstance(on, str)):
        return None, None, None
    if off == on:
        return 1.0, 0, 0
    changes = [change for change, _ in line_diff(off, on)]
    return similarity(off, on), changes.count("removed"), changes.count("added")
