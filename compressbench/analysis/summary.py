"""The summary table of a frame of runs, which may come from another harness."""

from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd

from compressbench.analysis import CONFIDENCE
from compressbench.analysis.contrast import Contrast, contrast, effects, numbers
from compressbench.errors import ConfigError
from compressbench.settings import Fraction, check

_PAIR = ["scenario", "side", "repetition"]
_NEEDED = [*_PAIR, "status", "input_tokens", "fact_coverage"]
_SUMMARY_COLUMNS = {
    "scenario": "str",
    "side": "str",
    "metric": "str",
    "estimate": "float64",
    "low": "float64",
    "high": "float64",
    "pairs": "int64",
}


def summarize(runs: pd.DataFrame, baseline: str = "off", confidence: float = CONFIDENCE) -> pd.DataFrame:
    """Estimate each side's token savings, fact loss and cost savings, with confidence intervals.

    A pair counts only when both of its runs are `completed`. One pair has no interval.

    Args:
        runs: A row per run, such as `report.runs`. It needs the columns scenario, side, repetition, status,
            input_tokens and fact_coverage, and may have cost.
        baseline: The side that the others are compared with.
        confidence: The level of the intervals.

    Returns:
        A row per scenario, side and `metric`, with `estimate`, `low` and `high` as fractions, and `pairs`.

    Examples:
        >>> import pandas as pd
        >>> runs = pd.DataFrame({"side": ["off", "on"], "input_tokens": [1000, 600], "fact_coverage": 1.0})
        >>> summary = cb.summarize(runs.assign(scenario="task", repetition=0, status="completed"))
        >>> summary.set_index("metric")["estimate"].round(2).to_dict()
        {'token_savings': 0.4, 'fact_loss': 0.0, 'cost_savings': nan}
    """
    return summary_frame(contrasts(runs, check("baseline", str, baseline)), confidence)


def summary_frame(compared: Iterable[Contrast], confidence: float) -> pd.DataFrame:
    confidence = check("confidence", Fraction, confidence)
    rows = [
        (contrast.scenario, contrast.side, metric, *effect)
        for contrast in compared
        for metric, effect in effects(contrast, confidence).items()
    ]
    return pd.DataFrame(rows, columns=list(_SUMMARY_COLUMNS)).astype(_SUMMARY_COLUMNS)


def contrasts(runs: pd.DataFrame, baseline: str) -> Iterator[Contrast]:
    """Every side but the baseline, in order of appearance."""
    _check(runs, baseline)
    for scenario, of_scenario in runs.groupby("scenario", sort=False, observed=True):
        sides = [str(side) for side in of_scenario["side"].unique()]
        yield from (
            contrast(str(scenario), of_scenario, baseline, side) for side in sides if side != baseline
        )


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
