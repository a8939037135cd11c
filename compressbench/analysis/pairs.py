"""The frame with one row per pair."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

import pandas as pd

from compressbench.analysis.contrast import Contrast
from compressbench.analysis.frames import typed_frame
from compressbench.scenarios.answers import line_diff, similarity

_COLUMNS = {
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
    return typed_frame([row for contrast in contrasts for row in _rows(contrast)], _COLUMNS)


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
