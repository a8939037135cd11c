"""The JSON form of a tuning: its advice as plain data, and its reports without any text from the logs."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import msgspec

from compressbench.analysis.wording import By
from compressbench.engine.side import Side
from compressbench.errors import ConfigError, FileError
from compressbench.files import StrPath, check_schema, validate
from compressbench.harnesses.claude_code import OutputPreview
from compressbench.harnesses.compaction import HarnessCompact
from compressbench.reducers.base import Reducer
from compressbench.reducers.names import SAVED_KINDS
from compressbench.reducers.saving import reducer_data, reducer_from_data
from compressbench.report.advice import Advice
from compressbench.report.file import from_data
from compressbench.report.harness_plan import HarnessPlan
from compressbench.report.report import Report
from compressbench.version import __version__

SCHEMA = "compressbench/tuning@1"

_REPORTS = ("search", "screen", "report")


@dataclass
class _SavedSide:
    name: str
    cache_ttl: float | None
    reducer: Any


@dataclass(kw_only=True)
class _SavedTuning:
    schema: str = SCHEMA
    written_by: str = f"compressbench {__version__}"
    max_loss: float
    by: By
    unconfirmed: str
    stopped: bool
    notes: list[str]
    caveats: list[str]
    plans: list[HarnessPlan]
    advice: Advice | None
    advice_is_aside: bool
    best: _SavedSide | None
    reducer: Any
    search: dict[str, Any]
    screen: dict[str, Any] | None
    report: dict[str, Any] | None


def tuning_json(fields: Mapping[str, Any]) -> str:
    """From the fields of a `Tuning`. An unknown number is written as null."""
    data = {name.lstrip("_"): value for name, value in fields.items()}
    reports = {name: data.pop(name) for name in _REPORTS}
    if best := data["best"]:
        data["best"] = _SavedSide(best.name, best.cache_ttl, _plain(best.reducer))
    data["reducer"] = _plain(data["reducer"])
    advice = msgspec.to_builtins(_SavedTuning(**data, search={}, screen=None, report=None))
    advice = json.loads(json.dumps(advice), parse_constant=lambda _: None)
    values = {name: json.dumps(value).encode() for name, value in advice.items()}
    # A search can take many megabytes, so each report goes in as it is written, without being parsed again.
    values |= {name: report.shareable().render(".json") for name, report in reports.items() if report}
    return msgspec.json.encode({name: msgspec.Raw(value) for name, value in values.items()}).decode()


def _plain(reducer: Reducer | None) -> Any:
    """None for one that is a user's code or holds a key."""
    try:
        return reducer and reducer_data(reducer, more=(HarnessCompact, OutputPreview))
    except ConfigError:
        return None


def read_tuning(data: Any, source: StrPath) -> dict[str, Any]:
    """The fields of the `Tuning` that was saved."""
    check_schema(data, SCHEMA, source)
    saved = validate(_SavedTuning, data, source)

    def reducer(plain: Any) -> Any:
        return reducer_from_data(plain, [*SAVED_KINDS, HarnessCompact, OutputPreview], source)

    def report(plain: Any) -> Report | None:
        if plain is None:
            return None
        opened = from_data(plain, source)
        return Report(opened.sections, tolerance=opened.tolerance)

    try:
        best = saved.best and Side(
            saved.best.name, reducer(saved.best.reducer), cache_ttl=saved.best.cache_ttl
        )
    except ConfigError as error:
        raise FileError(f"{source} is damaged: {error}") from None
    return {
        **{name: getattr(saved, name) for name in ("max_loss", "by", "unconfirmed", "stopped", "notes")},
        **{f"_{name}": getattr(saved, name) for name in ("caveats", "plans", "advice", "advice_is_aside")},
        **{name: report(getattr(saved, name)) for name in _REPORTS},
        "best": best,
        "reducer": reducer(saved.reducer),
    }
