"""A digest of settings and of the code behind them, so that unlike runs are never taken for alike."""

import functools
import hashlib
import re
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePath
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

_PLAIN = (str, bytes, int, float, complex, type(None), PurePath, range)
_STANDARD_LIBRARY = sysconfig.get_path("stdlib")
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
    if isinstance(value, property):
        return [value.fget]
    if isinstance(value, ModuleType):
        return [value.__name__, _release(value.__name__) or _source(value)]
    if isinstance(value, type | FunctionType) and (release := _release(value.__module__)):
        return [value.__module__, value.__qualname__, release, *_enclosed(value)]
    if isinstance(value, FunctionType):
        used = {name: value.__globals__[name] for name in _names(value.__code__) if name in value.__globals__}
        return [value.__code__, value.__defaults__, value.__kwdefaults__, used, *_enclosed(value)]
    if isinstance(value, type):
        return [
            value.__bases__,
            [item for item in vars(value).items() if not _BOOKKEEPING.fullmatch(item[0])],
        ]
    if callable(getattr(value, "identity", None)) and hasattr(value, "secrets"):
        return [type(value), value.identity()]  # a model: a new key is not a new setting
    if hasattr(value, "__wrapped__"):
        return [value.__wrapped__]
    if hasattr(type(value), "tobytes"):
        return [value.tobytes()]
    slots = [getattr(value, name, None) for name in getattr(type(value), "__slots__", ())]
    state = getattr(value, "__dict__", None) or slots
    return [type(value), state or re.sub(r" at 0x\w+", "", repr(value))]


def _enclosed(function: Any) -> list[object]:
    values = []
    for cell in getattr(function, "__closure__", None) or ():
        try:
            values.append(cell.cell_contents)
        except ValueError:  # not assigned yet
            continue
    return values


def _names(code: CodeType) -> list[str]:
    inner = (
        name for constant in code.co_consts if isinstance(constant, CodeType) for name in _names(constant)
    )
    return [*code.co_names, *inner]


def _is_library(value: object) -> bool:
    """Whether this is an object of a third party's class."""
    module = type(value).__module__
    return not module.startswith(("builtins", "abc", "compressbench.")) and _release(module) is not None


def _source(module: ModuleType) -> bytes:
    return (
        Path(module.__file__).read_bytes() if getattr(module, "__file__", None) and module.__file__ else b""
    )


def _release(module_name: str | None) -> str | None:
    """The version of the library that a module belongs to, or None for the user's own code."""
    top = (module_name or "").partition(".")[0]
    package = sys.modules.get(top)
    file = getattr(package, "__file__", None) or next(iter(getattr(package, "__path__", ())), "")
    installed = "site-packages" in file or "dist-packages" in file or file.startswith(_STANDARD_LIBRARY)
    if top != "__main__" and (installed or top == "compressbench" or top in sys.builtin_module_names):
        return str(getattr(package, "__version__", "installed"))
    return None
