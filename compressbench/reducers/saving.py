"""A built-in reducer as a JSON file. Each object in it is a class's name, as `type`, and its settings."""

import dataclasses
import json
import pkgutil
from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from compressbench.errors import ConfigError, FileError
from compressbench.files import StrPath, check_schema, read_json, write_atomic

if TYPE_CHECKING:
    from compressbench.reducers.base import Reducer

SCHEMA = "compressbench/reducer@1"
# The public classes, besides reducers, that a setting may hold.
_SETTINGS = ("AnthropicMessages", "IdealReader", "LocalModel", "OpenAIChat", "OpenAIResponses", "Prices")
_TUPLES = ("parts", "tools")


def save_reducer(reducer: "Reducer", path: StrPath) -> Path:
    data = {"schema": SCHEMA, "reducer": reducer_data(reducer)}
    return write_atomic(path, json.dumps(data, indent=2) + "\n")


def reducer_data(reducer: "Reducer", more: Collection[type] = ()) -> Any:
    """The reducer as plain data. `more` has classes that may be saved besides the built-in ones."""
    data = _to_data(reducer, more)
    if any(secret in json.dumps(data) for secret in reducer.secrets()):
        raise ConfigError(
            "the reducer cannot be saved: its model has a key in its address or headers. Give the key "
            "through api_key= or the environment, which are never saved."
        )
    return data


def _to_data(value: Any, more: Collection[type]) -> Any:
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list | tuple):
        return [_to_data(item, more) for item in value]
    if isinstance(value, Mapping):
        return dict(value)
    kind = type(value)
    is_built_in = kind.__module__.startswith("compressbench.reducers.") and not hasattr(value, "function")
    is_setting = kind.__name__ in _SETTINGS and kind.__module__.startswith("compressbench.")
    if not (is_built_in or is_setting or kind in more):
        raise ConfigError(
            f"{value!r} cannot be saved: a reducer's file holds built-in reducers and models, and no code"
        )
    names = [field.name for field in dataclasses.fields(value) if field.init and field.name != "api_key"]
    return {"type": kind.__name__} | {name: _to_data(getattr(value, name), more) for name in names}


def read_saved(path: StrPath, reducers: Iterable[Callable[..., Any]]) -> object:
    """What the file holds, built from these classes alone."""
    data = read_json(path)
    check_schema(data, SCHEMA, path)
    return reducer_from_data(data.get("reducer"), reducers, path)


def reducer_from_data(data: Any, reducers: Iterable[Callable[..., Any]], path: StrPath) -> object:
    try:
        return _from_data(data, {kind.__name__: kind for kind in reducers})
    except (ConfigError, TypeError) as error:
        raise FileError(f"{path} is damaged: {error}") from None
    except RecursionError:
        raise FileError(f"{path} is nested too deeply") from None


def _from_data(data: Any, reducers: Mapping[str, Any]) -> Any:
    if isinstance(data, list):
        return [_from_data(item, reducers) for item in data]
    if not isinstance(data, dict):
        return data
    name = data.get("type")
    kind = pkgutil.resolve_name(f"compressbench:{name}") if name in _SETTINGS else reducers.get(str(name))
    if kind is None:
        raise ConfigError(f"no built-in reducer is named {name!r}")
    defaults = {field.name: field.default for field in dataclasses.fields(kind)}
    settings = {}
    for setting, given in data.items():
        value = given if setting in ("extra_body", "headers") else _from_data(given, reducers)
        if isinstance(value, list) and (setting in _TUPLES or tuple(value) == defaults.get(setting)):
            value = tuple(value)
        settings[setting] = value
    del settings["type"]
    return kind(**settings)
