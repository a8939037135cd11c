"""A frame of runs, which may come from another harness: its summary, and the records for a report of it."""

import warnings
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from typing import Any, get_args

import numpy as np
import pandas as pd

from compressbench.analysis.contrast import Contrast, columns_of, contrast
from compressbench.analysis.frames import RUN_COLUMNS
from compressbench.engine.records import Player, Run, Section, SideRecord, Status
from compressbench.errors import ConfigError
from compressbench.fingerprint import fingerprint
from compressbench.scrub import scrub
from compressbench.settings import Fraction, check
from compressbench.stats import CONFIDENCE
from compressbench.stats.pairs import numbers

_PAIR = ["scenario", "side", "repetition"]
_NEEDED = [*_PAIR, "status", "input_tokens", "fact_coverage"]
_MEASURES = [
    name
    for name, kind in RUN_COLUMNS.items()
    if kind.lower() in ("int64", "float64") and name != "repetition"
]
_PART_LISTS = ("cut_parts", "untestable_parts", "tested_parts")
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

    A pair counts only when both of its runs are `completed`. One pair has no interval. For verdicts and
    charts too, use `Report.from_frame`.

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
    compared = list(contrasts(runs, baseline))
    if empty := [f"{one.side!r} in {one.scenario!r}" for one in compared if not one.pairs]:
        warnings.warn(f"no repetition has a completed run of both {baseline!r} and {empty[0]}", stacklevel=2)
    return summary_frame(compared, confidence)


def summary_frame(compared: Iterable[Contrast], confidence: float) -> pd.DataFrame:
    confidence = check("confidence", Fraction, confidence)
    rows = [
        (contrast.scenario, contrast.side, metric, *effect)
        for contrast in compared
        for metric, effect in contrast.metrics(confidence).items()
    ]
    return pd.DataFrame(rows, columns=list(_SUMMARY_COLUMNS)).astype(_SUMMARY_COLUMNS)


def contrasts(runs: pd.DataFrame, baseline: str) -> Iterator[Contrast]:
    """Every side but the baseline, in order of appearance."""
    for scenario, of_scenario, sides in _scenarios(runs, baseline):
        yield from (contrast(scenario, of_scenario, baseline, side) for side in sides[1:])


def sections_from_frame(runs: pd.DataFrame, baseline: str, tolerance: float) -> list[Section]:
    """Records whose runs have no steps or facts, only the totals that the frame gives."""
    sections = []
    for scenario, frame, sides in _scenarios(runs, baseline):
        if len(sides) < 2:
            raise ConfigError(f"{scenario!r} has no side to compare with {baseline!r}")
        _check_numbers(frame, _MEASURES)
        if not pd.api.types.is_integer_dtype(frame["repetition"]):  # such as the ids of tasks
            frame = frame.assign(repetition=pd.factorize(frame["repetition"])[0])
        records = [_run(row) for row in frame.to_dict("records")]
        # Nothing says how another harness was set up, so only an equal frame is ever pooled with this one.
        digest = fingerprint([[run.side, run.repetition, run.status, run.totals] for run in records])
        model, sampling = _first(frame, "model") or "unknown model", _first(frame, "sampling")
        player: Player = "ideal reader" if _first(frame, "unit") and model.startswith("ideal") else "model"
        sections.append(
            Section(
                scenario=scenario,
                fingerprint=digest,
                player="replay" if sampling == "replay" else player,
                model=model,
                estimator="as given in the frame",
                varies=True,
                order="as given in the frame",
                settling_tolerance=tolerance if sampling == "until-settled" else None,
                sides=[_side(name, frame, baseline) for name in sides],
                created=datetime.now(UTC).isoformat(timespec="seconds"),
                runs=records,
            )
        )
    return sections


def _first(frame: pd.DataFrame, column: str) -> str | None:
    return next((scrub(str(value)) for value in frame.get(column, ()) if not pd.isna(value)), None)


def _side(name: str, frame: pd.DataFrame, baseline: str) -> SideRecord:
    runs = frame[frame["side"].astype("str").eq(name)]
    reducer = _first(runs, "reducer") or ("none" if name == baseline else name)
    return SideRecord(
        name=name,
        fingerprint=name,
        reducer=None if reducer == "none" else reducer,
        proxy="a proxy" if _first(runs, "proxy") == "True" else None,
        control=reducer == "Control()",
    )


def _run(row: dict[Any, Any]) -> Run:
    given = {name: value for name, value in row.items() if name in RUN_COLUMNS and not pd.isna(value)}
    text = {name: scrub(str(given[name])) for name in ("answer", "error", "log", "unit") if name in given}
    totals: dict[str, float | str | None] = {"unit": text.get("unit")}
    totals |= {name: str(given[name]) for name in _PART_LISTS if name in given}
    for name in _MEASURES:
        whole = RUN_COLUMNS[name] != "float64"
        totals[name] = None if name not in given else (round if whole else float)(float(given[name]))
    return Run(
        side=str(given["side"]),
        repetition=int(given["repetition"]),
        seed=int(given["repetition"]),
        position=0,
        case=str(given.get("case", given["repetition"])),
        log=text.get("log"),
        status=given["status"],
        error=text.get("error"),
        answers=[text["answer"]] if "answer" in text else [],
        totals=totals,
    )


def _scenarios(runs: pd.DataFrame, baseline: str) -> Iterator[tuple[str, pd.DataFrame, list[str]]]:
    """Each scenario's name, runs and sides, the baseline first."""
    _check(runs, check("baseline", str, baseline))
    for scenario, frame in runs.groupby("scenario", sort=False, observed=True):
        yield str(scenario), frame, list(dict.fromkeys([baseline, *map(str, frame["side"].unique())]))


def _check(runs: pd.DataFrame, baseline: str) -> None:
    if not isinstance(runs, pd.DataFrame):
        raise ConfigError(f"runs must be a DataFrame, such as report.runs, not {type(runs).__name__}")
    if missing := [column for column in _NEEDED if column not in runs]:
        raise ConfigError(f"runs lacks the columns {', '.join(missing)}")
    if runs[[*_PAIR, "status"]].isna().any(axis=None):
        raise ConfigError("every run needs a scenario, a side, a repetition and a status")
    if unknown := [status for status in runs["status"].unique().tolist() if status not in get_args(Status)]:
        raise ConfigError(
            f"unknown status {', '.join(map(repr, unknown[:5]))}: a run that finished is 'completed', "
            f"and any other is one of {', '.join(repr(s) for s in get_args(Status) if s != 'completed')}"
        )
    _check_pairing(runs, baseline)
    _check_numbers(runs, ["input_tokens", "fact_coverage", "cost"])


def _check_pairing(runs: pd.DataFrame, baseline: str) -> None:
    sides = [str(side) for side in runs["side"].unique()]
    if sides and baseline not in sides:
        raise ConfigError(f"the baseline {baseline!r} is none of the sides: {', '.join(sides)}")
    if (twice := runs.duplicated(_PAIR)).any():
        scenario, side, repetition = runs.loc[twice, _PAIR].iloc[0]
        raise ConfigError(
            f"{scenario!r} has side {side!r} twice in repetition {repetition}; join reports with combine"
        )
    if len(sides) > 1 and not runs.duplicated(["scenario", "repetition"]).any():
        raise ConfigError("no two sides share a repetition; the runs of one pair need the same one")
    for setting in ("reducer", "model"):
        if setting in runs and (runs.groupby(_PAIR[:2], observed=True)[setting].nunique() > 1).any():
            raise ConfigError(
                f"one side holds runs with different values of {setting}, which are never pooled"
            )


def _check_numbers(runs: pd.DataFrame, names: Iterable[str]) -> None:
    columns = columns_of(runs)
    for column in names:
        values = numbers(columns, column)
        if column == "fact_coverage" and ((values < 0) | (values > 1)).any():
            raise ConfigError("fact_coverage must be a fraction from 0 to 1")
        if np.isinf(values).any() or (column != "seed" and (values < 0).any()):
            raise ConfigError(f"{column} must be counts or amounts, from 0")
