"""Each side's effects against the baseline, with intervals."""

from collections.abc import Iterable

import pandas as pd

from compressbench.analysis import intervals
from compressbench.analysis.contrast import Contrast, contrasts
from compressbench.analysis.intervals import Effect
from compressbench.settings import check_fraction

_COLUMNS = {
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
    return pd.DataFrame(rows, columns=list(_COLUMNS)).astype(_COLUMNS)


def effects(contrast: Contrast, confidence: float) -> dict[str, Effect]:
    return {
        "token_savings": contrast.savings("input_tokens", confidence),
        "fact_loss": intervals.loss(contrast.losses, confidence),
        "cost_savings": contrast.savings("cost", confidence),
    }
