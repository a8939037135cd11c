"""Digests of what models, reducers and estimators declare about themselves. Code is never inspected."""

import dataclasses
import hashlib
import json
from collections.abc import Mapping
from functools import lru_cache
from numbers import Integral, Real
from pathlib import PurePath
from typing import Any


def fingerprint(*values: object) -> str:
    """A digest of plain data, and of objects whose `identity()` gives some. Others raise `TypeError`."""
    return hashlib.sha256(json.dumps(values, sort_keys=True, default=_plain).encode()).hexdigest()[:16]


def declared(*values: object) -> str | None:
    """The fingerprint, or None where some part does not say what decides its behaviour."""
    try:
        return fingerprint(*values)
    except (TypeError, ValueError):  # JSON also refuses odd keys and cycles
        return None


@lru_cache(maxsize=256)
def _own_fields(kind: type) -> list[str] | None:
    """The names of its fields, if it is one of this library's dataclasses."""
    if kind.__module__.startswith("compressbench.") and dataclasses.is_dataclass(kind):
        return [field.name for field in dataclasses.fields(kind)]
    return None


def _plain(value: Any) -> object:
    if callable(getattr(value, "identity", None)) and not isinstance(value, type):
        if (identity := value.identity()) is None:
            raise TypeError(f"{type(value).__name__} declares no identity")
        return [type(value).__name__, identity]
    if (names := _own_fields(value.__class__)) is not None:
        return {name: getattr(value, name) for name in names}
    if isinstance(value, Real):
        return int(value) if isinstance(value, Integral) else float(value)
    if isinstance(value, PurePath):
        return str(value)
    if isinstance(value, set | frozenset):
        return sorted(map(fingerprint, value))
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"{type(value).__name__} is not plain data")
