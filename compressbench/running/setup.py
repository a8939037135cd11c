"""Checks a study's settings and writes them down, all before any model is called."""

import dataclasses
import math
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from numbers import Real
from typing import Any, TypeGuard

from compressbench.engine.records import SideRecord
from compressbench.engine.side import Side
from compressbench.errors import ConfigError
from compressbench.fingerprint import fingerprint
from compressbench.models.base import Model
from compressbench.reducers.simple import Control
from compressbench.scrub import is_secret, scrub
from compressbench.session.tokens import Estimator, PieceEstimator

_before_use: dict[str, str] = {}


def as_estimator(estimator: Estimator | None) -> Estimator:
    if estimator is not None and (
        isinstance(estimator, type) or not hasattr(estimator, "count") or isinstance(estimator, str)
    ):
        raise ConfigError(f"estimator must be an Estimator, such as PieceEstimator(), not {estimator!r}")
    return estimator or PieceEstimator()


def helper_models(sides: Iterable[Side]) -> list[Model]:
    """The models that the sides' reducers call."""
    return [model for side in sides if side.reducer for model in side.reducer.models()]


def side_secrets(sides: Sequence[Side]) -> tuple[str, ...]:
    models = [*helper_models(sides), *filter(None, (side.proxy for side in sides))]
    return tuple(secret for model in models for secret in model.secrets())


def side_records(sides: Sequence[Side], secrets: Sequence[str]) -> list[SideRecord]:
    plain = [
        side.model is None and (side.reducer is None or isinstance(side.reducer, Control)) for side in sides
    ]
    return [
        SideRecord(
            name=side.name,
            fingerprint=_fingerprint(side),
            reducer=scrub(side.reducer.label, secrets) if side.reducer else None,
            proxy=side.proxy.label if side.proxy else None,
            control=index > 0 and plain[0] and plain[index],
            settings=_numbers(side.reducer),
            details=_shareable(side.reducer.details(), secrets) if side.reducer else {},
        )
        for index, side in enumerate(sides)
    ]


def note_use(sides: Sequence[Side], records: Sequence[SideRecord]) -> None:
    """A reducer that filled a memo or a counter as it ran is still the same reducer."""
    for side, record in zip(sides, records, strict=True):
        _before_use[_fingerprint(side)] = record.fingerprint


def _fingerprint(side: Side) -> str:
    digest = fingerprint(side.reducer, side.reducer and side.reducer.details(), side.proxy)
    return _before_use.get(digest, digest)


def _shareable(value: Any, secrets: Sequence[str], name: str = "") -> Any:
    """As JSON values, with no key and no absolute path."""
    if isinstance(value, Mapping):
        return {scrub(str(key), secrets): _shareable(item, secrets, str(key)) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_shareable(item, secrets, name) for item in value]
    if isinstance(value, int | None) or (isinstance(value, float) and math.isfinite(value)):
        return value
    return "[secret]" if is_secret(name, value) else scrub(str(value), secrets)


def _numbers(reducer: object) -> dict[str, float]:
    fields = dataclasses.fields(reducer) if dataclasses.is_dataclass(reducer) else ()
    values = {field.name: getattr(reducer, field.name) for field in fields}
    return {name: float(value) for name, value in values.items() if _is_number(value)}


def _is_number(value: object) -> TypeGuard[float]:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")
