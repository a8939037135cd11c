"""Small value objects for settings: keyword-only, checked at once, and named by their repr."""

import dataclasses
import inspect
import math
import re
from numbers import Integral, Real
from typing import Any, TypeVar, dataclass_transform

from compressbench.errors import ConfigError

T = TypeVar("T")

_SECRET_FIELD = re.compile(r"(^|_)(api_?key|key|token|secret|password)$", re.IGNORECASE)


@dataclass_transform(kw_only_default=True, frozen_default=True, field_specifiers=(dataclasses.field,))
def settings(cls: type[T]) -> type[T]:
    """Make a frozen, keyword-only dataclass whose repr omits defaults."""
    if "__repr__" not in vars(cls):
        cls.__repr__ = describe  # type: ignore[method-assign]
    return dataclasses.dataclass(cls, frozen=True, kw_only=True, repr=False)


def describe(value: Any) -> str:
    """`Name(field=...)`, with the dataclass fields that differ from their defaults."""
    fields = dataclasses.fields(value) if dataclasses.is_dataclass(value) else ()
    shown = [
        f"{field.name}={text}"
        for field in fields
        if field.repr and (text := _show(field.name, getattr(value, field.name))) != repr(field.default)
    ]
    return f"{type(value).__name__}({', '.join(shown)})"


def is_secret(name: str, value: object) -> bool:
    return isinstance(value, str) and bool(value and _SECRET_FIELD.search(name))


def _show(name: str, value: object) -> str:
    """The same in every process, since it names a side."""
    if is_secret(name, value):
        return "'[secret]'"
    if inspect.isroutine(value):
        return value.__name__
    if isinstance(value, set | frozenset):
        return "{" + ", ".join(sorted(map(repr, value))) + "}"
    return str(value) if isinstance(value, Real) else re.sub(r" (object )?at 0x\w+>", ">", repr(value))


def parse_value(text: str) -> object:
    """A setting as typed in a shell: a number, true, false or none, and otherwise the text."""
    if re.fullmatch(r"0|-?[1-9]\d*(_\d+)*", text):
        return int(text)
    if re.fullmatch(r"-?\d*\.\d+", text):
        return float(text)
    return {"true": True, "false": False, "none": None}.get(text.lower(), text)


def check_name(what: str, name: object) -> None:
    """A name keys frames and files, so it must be text that UTF-8 can hold."""
    if not isinstance(name, str) or not name.strip() or re.search("[\ud800-\udfff]", name):
        raise ConfigError(f"{what} must be valid text, and not empty; got {name!r}")


def check_int(name: str, value: object, *, minimum: int = 1) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise ConfigError(f"{name} must be a whole number of at least {minimum}, not {value!r}")


def check_number(name: str, value: object, *, allow_zero: bool = False) -> None:
    number = float(value) if isinstance(value, Real) and not isinstance(value, bool) else math.nan
    if not (math.isfinite(number) and (number > 0 or (allow_zero and number == 0))):
        raise ConfigError(f"{name} must be a number {'from' if allow_zero else 'above'} 0, not {value!r}")


def check_fraction(name: str, value: object) -> None:
    if not isinstance(value, Real) or not 0 < float(value) < 1:
        raise ConfigError(f"{name} must be a fraction between 0 and 1, not {value!r}")


def check_choice(name: str, value: object, choices: tuple[object, ...]) -> None:
    if value not in choices:
        raise ConfigError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")
