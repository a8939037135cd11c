"""Reads a `scenario.toml`."""

import dataclasses
import datetime
import glob
import tomllib
from collections.abc import Callable, Collection
from difflib import get_close_matches
from functools import partial
from pathlib import Path
from typing import Any

from compressbench.errors import ConfigError, FileError, ScenarioError
from compressbench.files import StrPath, read_text
from compressbench.scenarios.case import Case
from compressbench.scenarios.fact import Fact
from compressbench.scenarios.folder import Snapshot, snapshot
from compressbench.scenarios.planting import plant
from compressbench.scenarios.scenario import Budget
from compressbench.settings import check_int

MAX_SCENARIO_BYTES = 16 * 2**20

_TEXT, _TEXTS, _TABLE = ((str,), "text"), ((str, list), "text or a list of texts"), ((dict,), "a table")
_KEYS: dict[str, tuple[tuple[type, ...], str]] = {
    "name": _TEXT,
    "task": _TEXTS,
    "system": _TEXT,
    "folder": _TEXT,
    "hidden": ((bool,), "true or false"),
    "exclude": _TEXTS,
    "files": _TABLE,
    "facts": ((list,), "a list of [[facts]] tables"),
    "plant": ((int,), "a whole number"),
    "budget": _TABLE,
    "tool_names": _TABLE,
}


class _Decimal(float):
    """A number that remembers how it was typed, so that version 3.10 does not become 3.1."""

    def __init__(self, typed: str) -> None:
        self.typed = typed.replace("_", "")


def read_scenario_file(path: StrPath) -> tuple[str, Case | Callable[[int], Case], Budget | None]:
    """The scenario's name, its case or generator, and its budget."""
    file = Path(path).expanduser()
    if file.is_dir():
        file /= "scenario.toml"
    try:
        data = tomllib.loads(read_text(file, max_bytes=MAX_SCENARIO_BYTES), parse_float=_Decimal)
    except ValueError as error:
        raise FileError(f"{file} is not valid TOML: {error}") from None
    except RecursionError:
        raise FileError(f"{file} is nested too deeply") from None
    try:
        return _scenario(data, file.absolute())
    except (ConfigError, FileError) as error:
        raise type(error)(f"{file}: {error}") from None


def _scenario(data: dict[str, Any], file: Path) -> tuple[str, Case | Callable[[int], Case], Budget | None]:
    _check_keys(data, _KEYS, "")
    for key, value in data.items():
        if type(value) not in _KEYS[key][0]:
            raise ScenarioError(f"{key} must be {_KEYS[key][1]}, not {value!r}")
    facts = [_fact(number, table) for number, table in enumerate(data.get("facts", []), 1)]
    budget = _budget(data["budget"]) if "budget" in data else None
    if "task" not in data:
        raise ScenarioError("task is missing")
    if not facts and "plant" not in data:
        raise ScenarioError("there is nothing to score; add a [[facts]] table, or plant = 5")
    files, unreadable = _folder(data, file) if "folder" in data else Snapshot({}, {})
    for name, text in data.get("files", {}).items():
        if isinstance(text, dict):
            raise ScenarioError(
                f'under [files], put a name with a dot in quotes: "{name}.{min(text, default="")}"'
            )
        files[name] = text
    case = Case(
        task=data["task"],
        files=files,
        facts=facts,
        system=data.get("system"),
        tool_names=data.get("tool_names"),
        unreadable=unreadable,
    )
    name = data.get("name", "").strip() or (file.parent.name if file.stem == "scenario" else file.stem)
    if "plant" not in data:
        return name, case, budget
    check_int("plant", data["plant"])
    plant(case, data["plant"], 0)  # refuse now what could not be planted
    return name, partial(plant, case, data["plant"]), budget


def _folder(data: dict[str, Any], file: Path) -> Snapshot:
    folder = file.parent / Path(data["folder"].replace("\\", "/")).expanduser()
    if not data["folder"].isprintable():
        raise ScenarioError(f"folder is {data['folder']!r}; write a Windows path with / or in single quotes")
    given = data.get("exclude", [])
    exclude = [given] if isinstance(given, str) else list(map(str, given))
    if file.resolve().is_relative_to(folder.resolve()):  # it holds the answers
        exclude.append(glob.escape(file.resolve().relative_to(folder.resolve()).as_posix()))
    return snapshot(folder, hidden=data.get("hidden", False), exclude=exclude)


def _fact(number: int, table: object) -> Fact:
    if not isinstance(table, dict):
        raise ScenarioError(f"fact {number} must be a [[facts]] table with a name and a value")
    _check_keys(table, [field.name for field in dataclasses.fields(Fact)], f" in fact {number}")
    if "name" not in table:
        raise ScenarioError(f"fact {number} has no name")
    return Fact(**{key: _as_typed(value) for key, value in table.items()})


def _budget(table: dict[str, Any]) -> Budget:
    _check_keys(table, [field.name for field in dataclasses.fields(Budget)], " in [budget]")
    limits: dict[str, Any] = {key: float(n) if isinstance(n, _Decimal) else n for key, n in table.items()}
    return Budget(**limits)


def _as_typed(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_as_typed, value))
    if isinstance(value, datetime.datetime):
        raise ScenarioError(f"put the time {value} in quotes, written as it stands in the files")
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    return value.typed if isinstance(value, _Decimal) else value


def _check_keys(table: dict[str, Any], known: Collection[str], where: str) -> None:
    for key in table:
        if key in known:
            continue
        if key in _KEYS:
            hint = "move it above the first table"
        elif close := get_close_matches(key.lower(), known, n=1):
            hint = f"did you mean {close[0]!r}?"
        else:
            hint = f"the keys are {', '.join(known)}"
        raise ScenarioError(f"unknown key {key!r}{where}; {hint}")
