"""Reads a `scenario.toml`.

A scenario with no `name` takes that of its file or, for `scenario.toml`, of its folder.
"""

import dataclasses
import datetime
import glob
import tomllib
from collections.abc import Callable, Collection
from difflib import get_close_matches
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from compressbench.errors import ConfigError, FileError, ScenarioError
from compressbench.facts.fact import Fact
from compressbench.files import StrPath, read_text
from compressbench.scenarios.case import Budget, Case
from compressbench.scenarios.folder import FolderContents, as_list, snapshot
from compressbench.scenarios.planting import PlantCount, plant
from compressbench.settings import check

MAX_SCENARIO_BYTES = 16 * 2**20

_EXAMPLE = """
    task = "Look through the files of this folder."
    folder = "."
    plant = 5  # hides 5 new values in a copy of the files for each repetition, and asks for them

To test a question of your own, make it the task, and add each value that a good answer holds:

    [[facts]]
    name = "pooler port"
    value = 6432"""
_TABLE = Annotated[dict[str, Any], "a table"]
_TEXTS = Annotated[str | list[str], "text or a list of texts"]
_KEYS: dict[str, Any] = {
    "name": str,
    "task": _TEXTS,
    "system": str,
    "answer_form": Annotated[bool, "true or false"],
    "folder": str,
    "hidden": Annotated[bool, "true or false"],
    "exclude": _TEXTS,
    "include": _TEXTS,
    "files": _TABLE,
    "facts": Annotated[list[Any], "a list of [[facts]] tables"],
    "plant": PlantCount,
    "budget": _TABLE,
    "tool_names": _TABLE,
}


ScenarioParts = tuple[str, Case | Callable[[int], Case], Budget | None]


class _Decimal(float):
    """A number that remembers how it was typed, so that version 3.10 does not become 3.1."""

    def __init__(self, typed: str) -> None:
        self.typed = typed.replace("_", "")


def read_scenario_file(path: StrPath) -> ScenarioParts:
    """The scenario's name, its case or generator, and its budget."""
    file = Path(path).expanduser()
    if file.is_dir():
        file /= "scenario.toml"
        if not file.exists():
            raise FileError(
                f"{path} has no scenario.toml to say what to test. Write {file}, as in:\n{_EXAMPLE}"
            )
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


def _scenario(data: dict[str, Any], file: Path) -> ScenarioParts:
    _check_keys(data, _KEYS, "")
    for key, value in data.items():
        check(key, _KEYS[key], value)
    facts = [_fact(number, table) for number, table in enumerate(data.get("facts", []), 1)]
    budget = _budget(data["budget"]) if "budget" in data else None
    if "task" not in data:
        raise ScenarioError("task is missing")
    if not facts and "plant" not in data:
        raise ScenarioError("there is nothing to score; add a [[facts]] table, or plant = 5")
    files, unreadable, left_out = _folder(data, file) if "folder" in data else FolderContents({}, {}, {})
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
        answer_form=data.get("answer_form", True),
        tool_names=data.get("tool_names"),
        unreadable=unreadable,
        left_out=left_out,
    )
    name = data.get("name", "").strip() or (file.parent.name if file.stem == "scenario" else file.stem)
    if "plant" not in data:
        return name, case, budget
    plant(case, data["plant"], 0)  # refuse now what could not be planted
    return name, partial(plant, case, data["plant"]), budget


def _folder(data: dict[str, Any], file: Path) -> FolderContents:
    folder = file.parent / Path(data["folder"].replace("\\", "/")).expanduser()
    if not data["folder"].isprintable():
        raise ScenarioError(f"folder is {data['folder']!r}; write a Windows path with / or in single quotes")
    exclude, include = as_list(data.get("exclude", [])), as_list(data.get("include", []))
    own = file.resolve()
    name = own.relative_to(folder.resolve()).as_posix() if own.is_relative_to(folder.resolve()) else ""
    exclude.append(glob.escape(name))  # it holds the answers
    found = snapshot(folder, hidden=data.get("hidden", False), exclude=exclude, include=include)
    found.left_out.pop(name, None)
    return found


def _fact(number: int, table: object) -> Fact:
    if not isinstance(table, dict):
        raise ScenarioError(f"fact {number} must be a [[facts]] table with a name and a value")
    _check_keys(table, [field.name for field in dataclasses.fields(Fact) if field.init], f" in fact {number}")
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
