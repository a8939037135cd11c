"""Settings and arguments: checked by pydantic against their annotations, and named by their repr."""

import dataclasses
import functools
import inspect
import math
import re
from collections.abc import Callable, Iterable
from numbers import Integral, Real
from types import NoneType, UnionType
from typing import (
    Annotated,
    Any,
    Literal,
    ParamSpec,
    TypeVar,
    Union,
    dataclass_transform,
    get_args,
    get_origin,
)

from annotated_types import Ge, Gt, Lt, Predicate

from compressbench.errors import ConfigError
from compressbench.scrub import HIDDEN, is_secret, scrub

T = TypeVar("T")
P = ParamSpec("P")

# The text that ends an annotation says what is wanted, for the error message.
Count = Annotated[int, Ge(1), "a whole number of at least 1"]
CountOrZero = Annotated[int, Ge(0), "a whole number of at least 0"]
Positive = Annotated[float, Gt(0), Lt(math.inf), "a number above 0"]
PositiveOrZero = Annotated[float, Ge(0), Lt(math.inf), "a number from 0"]
Fraction = Annotated[float, Gt(0), Lt(1), "a fraction between 0 and 1"]
# A name keys frames and files, so UTF-8 must be able to hold it.
Name = Annotated[
    str,
    Predicate(lambda name: bool(name.strip()) and not re.search("[\ud800-\udfff]", name)),
    "valid text, and not empty",
]
UNCHECKED = object()
"""In an `Annotated` type: the function checks this argument itself, for a more helpful message."""

_WANTED = {bool: "True or False", str: "text", int: "a whole number", float: "a number"}


def check(name: str, kind: Any, value: Any, *, private: bool = False) -> Any:
    """The value as the type `kind`, or a `ConfigError` that says what `name` must be.

    Nothing is converted but NumPy's numbers. The message repeats the value unless it is `private`.
    """
    if isinstance(kind, str) or UNCHECKED in get_args(kind):
        return value
    from pydantic import ValidationError

    if isinstance(value, Real) and not isinstance(value, bool):
        value = int(value) if isinstance(value, Integral) else float(value)
    try:
        return _adapter(kind).validate_python((value,), strict=True)[0]
    except ValidationError:
        text = _show(name if _may_be_secret(kind) else "", value)
        shown = "" if private else f", not {scrub(text)[:200]}"
    # Raised out here, so that pydantic's error, which quotes the value, is not kept as the context.
    raise ConfigError(f"{name} must be {_wanted(kind)}{shown}")


def _may_be_secret(kind: Any) -> bool:
    """False for a choice or a number, even if its parameter has a name such as `key` or `max_token`."""
    origin, parts = get_origin(kind), get_args(kind)
    if origin is Annotated:
        return _may_be_secret(parts[0])
    if origin in (Union, UnionType):
        return any(map(_may_be_secret, parts))
    return origin is not Literal and kind not in (bool, int, float, NoneType)


def checked(function: Callable[P, T]) -> Callable[P, T]:
    """Check each argument that is given against its annotation."""
    signature = inspect.signature(function)

    @functools.wraps(function)
    def checking(*args: P.args, **kwargs: P.kwargs) -> T:
        bound = signature.bind(*args, **kwargs)
        for name, value in bound.arguments.items():
            parameter = signature.parameters[name]
            if parameter.annotation is not parameter.empty and value is not parameter.default:
                bound.arguments[name] = check(name, parameter.annotation, value)
        return function(*bound.args, **bound.kwargs)

    return checking


def check_fields(instance: Any) -> None:
    """Check a dataclass's fields against their annotations. One that is kept out of the repr is private."""
    for field in dataclasses.fields(instance):
        if field.init and (value := getattr(instance, field.name)) is not field.default:
            vars(instance)[field.name] = check(field.name, field.type, value, private=not field.repr)


@dataclass_transform(kw_only_default=True, frozen_default=True, field_specifiers=(dataclasses.field,))
def settings(cls: type[T]) -> type[T]:
    """Make a frozen, keyword-only dataclass whose fields are checked and whose repr omits defaults."""
    further_checks = getattr(cls, "__post_init__", lambda _: None)

    def __post_init__(self: T) -> None:
        check_fields(self)
        further_checks(self)

    cls.__post_init__ = __post_init__  # type: ignore[attr-defined]
    if cls.__repr__ is object.__repr__:
        cls.__repr__ = describe  # type: ignore[method-assign]
    return dataclasses.dataclass(cls, frozen=True, kw_only=True, repr=False)


@functools.cache
def _adapter(kind: Any) -> Any:
    from pydantic import ConfigDict, TypeAdapter

    # In a tuple, since pydantic takes no config for a bare dataclass.
    return TypeAdapter(tuple[kind], config=ConfigDict(arbitrary_types_allowed=True))


def _wanted(kind: Any) -> str:
    origin, parts = get_origin(kind), get_args(kind)
    if origin is Annotated:
        return parts[-1] if isinstance(parts[-1], str) else _wanted(parts[0])
    if origin is Literal:
        return f"one of {', '.join(map(repr, parts))}"
    if origin in (Union, UnionType):
        return " or ".join(_wanted(part) for part in parts if part is not NoneType)
    name = (origin or kind).__name__
    return _WANTED.get(kind) or f"{'an' if name[0] in 'AEIOU' else 'a'} {name}"


def describe(value: Any, **shown_as: object) -> str:
    """`Name(field=...)`, with the dataclass fields that differ from their defaults, and no secret."""
    fields = dataclasses.fields(value) if dataclasses.is_dataclass(value) else ()
    changed = []
    for field in fields:
        if field.repr:
            text = _show(field.name, shown_as.get(field.name, getattr(value, field.name)))
            if text != _show("", field.default):
                changed.append(f"{field.name}={text}")
    return f"{type(value).__name__}({scrub(', '.join(changed)) if changed else ''})"


def _show(name: str, value: object) -> str:
    """The value as text that is the same in every process, since it may be part of a side's name."""
    if is_secret(name, value):
        return repr(HIDDEN)
    if inspect.isroutine(value):
        return value.__name__
    if isinstance(value, set | frozenset):
        return "{" + ", ".join(sorted(map(repr, value))) + "}"
    if isinstance(value, Real):
        return str(value).removesuffix(".0")
    return re.sub(r" (object )?at 0x\w+>", ">", repr(value))


def parse_value(text: str) -> object:
    """A setting as typed in a shell: a number, true, false or none, and otherwise the text."""
    if re.fullmatch(r"0|-?[1-9]\d*(_\d+)*", text):
        return int(text)
    if re.fullmatch(r"-?\d*\.\d+", text):
        return float(text)
    return {"true": True, "false": False, "none": None}.get(text.lower(), text)


def listed(given: object) -> list[object]:
    """One thing or several, as a list."""
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
