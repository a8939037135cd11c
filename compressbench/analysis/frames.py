"""Run records as frames at three grains: runs, steps and facts."""

from collections.abc import Iterator, Sequence
from operator import attrgetter
from typing import Any

import pandas as pd
from msgspec.structs import astuple

from compressbench.engine.bill import paybacks, provider_cost
from compressbench.engine.records import Run, Section, SideRecord
from compressbench.engine.totals import PART_TOKENS, run_row

_KEY = {"scenario": "str", "side": "str", "repetition": "int64"}
RUN_COLUMNS = {
    **_KEY,
    "seed": "Int64",
    "position": "int64",
    "status": "str",
    "reducer": "str",
    "model": "str",
    "input_tokens": "int64",
    "output_tokens": "int64",
    "provider_input_tokens": "Int64",
    "provider_output_tokens": "Int64",
    "provider_cache_read_tokens": "Int64",
    "other_input_tokens": "int64",
    "other_output_tokens": "int64",
    "turns": "int64",
    "tool_calls": "int64",
    "tool_failures": "int64",
    "repeated_calls": "int64",
    "reductions": "int64",
    "characters_before": "int64",
    "characters_after": "int64",
    "facts": "int64",
    "facts_correct": "int64",
    "fact_coverage": "float64",
    "cost": "float64",
    "provider_cost": "float64",
    "rereads": "Int64",
    "input_tokens_with_rereads": "Int64",
    "cost_with_rereads": "float64",
    "relative_cost": "float64",
    "relative_provider_cost": "float64",
    **dict.fromkeys(PART_TOKENS.values(), "Int64"),
    "cut_parts": "str",
    "untestable_parts": "str",
    "tested_parts": "str",
    "seconds": "float64",
    "reducer_seconds": "float64",
    "retries": "int64",
    "answer": "str",
    "error": "str",
    "log": "str",
    "case": "str",
    "unit": "str",
    "proxy": "bool",
    "sampling": "str",
}
_JUDGE_COLUMNS = {"judge_input_tokens": "int64", "judge_output_tokens": "int64", "judge_cost": "float64"}
_RECORDED_STEP = {
    "thread": "int64",
    "turn": "int64",
    "purpose": "str",
    "model": "str",
    "input_tokens": "int64",
    "output_tokens": "int64",
    "hidden_tokens": "int64",
    "prefix_tokens": "int64",
    "reduced": "bool",
    "removed_tokens": "int64",
    "tool_calls": "int64",
    "tool_failures": "int64",
    "failed": "bool",
    "seconds": "float64",
    "idle_seconds": "float64",
    "provider_input_tokens": "Int64",
    "provider_cache_read_tokens": "Int64",
    "provider_cache_write_tokens": "Int64",
    "provider_output_tokens": "Int64",
}
STEP_COLUMNS = {
    **_KEY,
    **_RECORDED_STEP,
    "cache_read_tokens": "int64",
    "cache_write_tokens": "int64",
    "cost": "float64",
    "payback_calls": "Int64",
    "provider_cost": "float64",
}
_RECORDED_FACT = {
    "fact": "str",
    "kind": "str",
    "value": "str",
    "outcome": "str",
    "fate": "str",
    "removed_at": "Int64",
    "depth": "float64",
    "compactions": "Int64",
    "thread": "Int64",
    "tool": "str",
    "part": "str",
}
FACT_COLUMNS = {**_KEY, **_RECORDED_FACT, "log": "str", "score": "float64"}


def runs_frame(sections: Sequence[Section]) -> pd.DataFrame:
    """The judge's columns are there only if one was called. A data set's or a log's own come last."""
    rows = [run_row(*one) for one in _ordered(sections)]
    columns = RUN_COLUMNS | (_JUDGE_COLUMNS if any(row["judge_steps"] for row in rows) else {})
    frame = typed_frame([[row[column] for column in columns] for row in rows], columns)
    own = pd.DataFrame([row["columns"] for row in rows])
    if "time" in own and all(section.traits.replayed for section in sections):
        own["time"] = as_times(own["time"])
    names = list(columns)
    for name in map(str, own):
        while name in names:
            name = f"row_{name}"
        names.append(name)
    return frame.join(own.set_axis(names[len(columns) :], axis="columns")) if len(own.columns) else frame


def as_times(seconds: "pd.Series[Any]") -> "pd.Series[Any]":
    """Epoch seconds as times in UTC, to the millisecond."""
    milliseconds = (seconds.astype("float64") * 1000).round()
    return pd.to_datetime(milliseconds, unit="ms", utc=True).dt.as_unit("ms")


def steps_frame(sections: Sequence[Section]) -> pd.DataFrame:
    recorded = attrgetter(*_RECORDED_STEP)
    rows = [
        (
            section.scenario,
            run.side,
            run.repetition,
            *recorded(step),
            *astuple(charge),
            payback,
            provider_cost(step, section.tariffs),
        )
        for section, _, run in _ordered(sections)
        for step, (charge, payback) in zip(run.steps, paybacks(run.steps, section.tariffs), strict=True)
    ]
    return typed_frame(rows, STEP_COLUMNS)


def facts_frame(sections: Sequence[Section]) -> pd.DataFrame:
    recorded = attrgetter(*_RECORDED_FACT)
    rows = [
        (section.scenario, run.side, run.repetition, *recorded(fact), run.log, fact.credit)
        for section, _, run in _ordered(sections)
        if run.status == "completed"
        for fact in run.facts
    ]
    return typed_frame(rows, FACT_COLUMNS)


def typed_frame(rows: Sequence[Sequence[Any]], columns: dict[str, str]) -> pd.DataFrame:
    """A frame whose types do not depend on the values. Only another harness's counts can be missing."""

    # Arrow, which pandas uses for text where it is installed, refuses half of a surrogate pair.
    def series(values: Sequence[Any], kind: str) -> Any:
        if kind == "str":
            values = [
                v if v is None or v.isascii() else v.encode("utf-8", "replace").decode() for v in values
            ]
        return pd.Series(values, dtype="Int64" if kind == "int64" and None in values else kind)

    values = zip(*rows, strict=True) if rows else [()] * len(columns)
    return pd.DataFrame(
        {name: series(column, kind) for (name, kind), column in zip(columns.items(), values, strict=True)}
    )


def _ordered(sections: Sequence[Section]) -> Iterator[tuple[Section, SideRecord, Run]]:
    for section in sections:
        places = {side.name: place for place, side in enumerate(section.sides)}
        for run in sorted(section.runs, key=lambda run: (run.repetition, places[run.side])):
            yield section, section.sides[places[run.side]], run
