"""The JSON form of a profile: its frames, without any text from the logs."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, get_args

import pandas as pd

from compressbench.analysis.profile import (
    LIMIT_COLUMNS,
    NO_PRICE,
    PRICE_COLUMNS,
    SESSION_COLUMNS,
    UNPRICED,
    By,
    SavedSpending,
    Spending,
)
from compressbench.errors import FileError
from compressbench.files import StrPath, check_schema, validate
from compressbench.report.tables import as_records, from_records
from compressbench.version import __version__

SCHEMA = "compressbench/profile@2"

_THREAD = {"session": "str", "thread": "str"}
_FIGURES = {"tokens": "int64", "cost": "float64"}
_FRAMES = {
    "sessions": SESSION_COLUMNS,
    "limits": LIMIT_COLUMNS,
    "prices": PRICE_COLUMNS,
    "calls": {
        **_THREAD,
        "call": "int64",
        "purpose": "str",
        "model": "str",
        **dict.fromkeys(("input_tokens", "cache_read_tokens", "output_tokens"), "int64"),
        "cost": "float64",
        "time": "float64",
        "output_estimated": "boolean",
    },
    "misses": {
        **_THREAD,
        "call": "int64",
        "model": "str",
        "cause": "str",
        "idle_seconds": "float64",
        **_FIGURES,
    },
    "items": {
        **_THREAD,
        "model": "str",
        "source": "str",
        "tool": "str",
        "size": "int64",
        "call": "int64",
        "repeat": "str",
        "sends": "int64",
        **_FIGURES,
        "has_text": "bool",
    },
    "by_definition": {
        "definition": "str",
        "size": "int64",
        "sessions": "int64",
        "calls": "Int64",
        **_FIGURES,
        "share": "float64",
        UNPRICED: "Int64",
    },
}


@dataclass
class _ProfileHead:
    warnings: list[str] = field(default_factory=list)
    prefix_price: float | None = None
    next_steps: list[str] | None = None


def profile_json(spending: Spending, notes: Sequence[str], next_steps: Sequence[str]) -> str:
    """The groupings are for other programs. All but `by_definition` are worked out again on opening."""
    frames = {f"by_{key}": spending.by(key).reset_index() for key in get_args(By)}
    frames |= {"sessions": spending.about, "limits": spending.limits, "prices": spending.prices}
    frames |= {"misses": spending.misses, "calls": spending.calls}
    frames["items"] = spending.ranked_items.drop(columns="opening")
    head = {
        "schema": SCHEMA,
        "written_by": f"compressbench {__version__}",
        "warnings": [*spending.warnings, *notes],
        "next_steps": next_steps,
        "prefix_price": None if math.isnan(spending.prefix_price) else spending.prefix_price,
    }
    rows = {name: as_records(frame) for name, frame in frames.items()}
    return json.dumps(head | rows, ensure_ascii=False, allow_nan=False, separators=(",", ":"))


def read_profile(data: Any, source: StrPath) -> tuple[Spending, list[str], list[str] | None]:
    """The frames, notes and steps of a saved profile. What `profile@1` lacked, such as times, is missing."""
    check_schema(data, SCHEMA, source)
    head = validate(_ProfileHead, data, source)
    if data["schema"] != SCHEMA:
        data = {"limits": [], "prices": [], "by_definition": [], "sessions": data.get("by_session"), **data}
    frames = {name: from_records(data, name, columns, source) for name, columns in _FRAMES.items()}
    _check_sessions(frames, source)
    spending = SavedSpending(frames, math.nan if head.prefix_price is None else head.prefix_price)
    notes = [warning for warning in head.warnings if not warning.startswith(NO_PRICE)]
    return spending, notes, head.next_steps


def _check_sessions(frames: Mapping[str, pd.DataFrame], source: StrPath) -> None:
    names = frames["sessions"]["session"]
    named = (frames[name]["session"] for name in ("calls", "items", "misses", "limits"))
    if names.empty or not names.is_unique or not all(column.isin(names).all() for column in named):
        raise FileError(f"{source} is damaged: its rows do not match its sessions")
