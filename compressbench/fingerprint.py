"""A digest of settings and of the code behind them, so that unlike runs are never taken for alike."""

import functools
import hashlib
import logging
import re
from collections.abc import Iterator, Mapping
from pathlib import PurePath
from types import BuiltinMethodType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from compressbench.sources import imported_by, library_release, names_in, source_of, sources_behind

_PLAIN = (str, bytes, int, float, complex, type(None), PurePath, range)
# Deep enough for a client's settings, and too shallow to walk a loaded model.
_LIBRARY_DEPTH = 2
# Entries of a class that change with its use or its place in a file, not with what it does.
_BOOKKEEPING = re.compile(r"_abc_impl|__(dataclass_\w+|firstlineno|slotnames|pydantic_\w+|annotat\w+|doc)__")


def fingerprint(*values: object) -> str:
    """Changes with the values and with the user's code in them, down through its helpers and constants.

    Installed libraries count by name and version. What code reads from files or servers is not seen.
    """
    digest = hashlib.sha256()
    for part in _parts(values, {}, _LIBRARY_DEPTH):
        digest.update(f"{len(part)}:{part}".encode("utf-8", "surrogatepass"))
    return digest.hexdigest()[:16]


def _parts(value: Any, seen: dict[int, object], depth: int) -> Iterator[str]:
    if isinstance(value, _PLAIN):
        yield repr(value)
    elif isinstance(value, re.Pattern):
        yield repr((value.pattern, value.flags))
    elif isinstance(value, set | frozenset):
        yield from sorted("".join(_parts(item, dict(seen), depth)) for item in value)
    elif id(value) not in seen:
        if not isinstance(value, tuple):  # equal tuples are one object or several, by chance
            seen[id(value)] = value
        if _is_library(value) and not isinstance(value, Mapping | list | tuple | functools.partial):
            depth -= 1
        yield type(value).__qualname__
        for item in _contents(value) if depth >= 0 else ():
            yield from _parts(item, seen, depth)
        yield "end"


def _contents(value: Any) -> list[object]:
    if isinstance(value, list | tuple):
        return list(value)
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, CodeType):
        return [value.co_code, value.co_consts, value.co_names]
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, BuiltinMethodType):
        return [value.__qualname__, value.__self__]
    if isinstance(value, property):
        return [value.fget]
    if isinstance(value, logging.Logger):
        return [value.name]
    if isinstance(value, ModuleType):
        return [value.__name__, library_release(value.__name__) or source_of(value)]
    if isinstance(value, type | FunctionType) and (release := library_release(value.__module__)):
        return [value.__module__, value.__qualname__, release, *_enclosed(value)]
    if isinstance(value, FunctionType):
        return [value.__code__, value.__defaults__, value.__kwdefaults__, *_reached(value)]
    if isinstance(value, type):
        entries = [item for item in vars(value).items() if not _BOOKKEEPING.fullmatch(item[0])]
        return [value.__bases__, entries]
    if callable(getattr(value, "identity", None)) and hasattr(value, "secrets"):
        return [type(value), value.identity()]  # a model: a new key is not a new setting
    if hasattr(value, "__wrapped__"):
        return [value.__wrapped__]
    if hasattr(type(value), "tobytes"):
        return [value.tobytes()]
    slots = [getattr(value, name, None) for name in getattr(type(value), "__slots__", ())]
    state = getattr(value, "__dict__", None) or slots
    return [type(value), state or re.sub(r" at 0x\w+", "", repr(value))]


def _reached(function: FunctionType) -> list[object]:
    """What a function can get at: its closure, globals, attributes of the user's modules, and imports."""
    names = names_in(function.__code__)
    reached = [*_enclosed(function), *(function.__globals__[n] for n in names if n in function.__globals__)]
    opened: set[str] = set()
    for value in reached:  # it grows as modules are opened
        if (
            isinstance(value, ModuleType)
            and value.__name__ not in opened
            and not library_release(value.__name__)
        ):
            opened.add(value.__name__)
            reached += (vars(value)[name] for name in names if name in vars(value))
    return [*reached, sources_behind(imported_by(function.__code__, function.__module__))]


def _enclosed(function: Any) -> list[object]:
    values = []
    for cell in getattr(function, "__closure__", None) or ():
        try:
            values.append(cell.cell_contents)
        except ValueError:  # not assigned yet
            continue
    return values


def _is_library(value: object) -> bool:
    """Whether this is an object of a third party's class."""
    module = type(value).__module__
    return not module.startswith(("builtins", "abc", "compressbench.")) and bool(library_release(module))
