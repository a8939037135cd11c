"""The sides of a comparison, and how a report records them."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from numbers import Real

from compressbench.engine.records import SideRecord
from compressbench.errors import ConfigError
from compressbench.fingerprint import declared, fingerprint
from compressbench.models.base import Model
from compressbench.models.resolve import resolve_model
from compressbench.reducers.base import Reducer, settings_of
from compressbench.reducers.simple import Control
from compressbench.scrub import scrub, scrub_data
from compressbench.settings import Name, check
from compressbench.text import distinct

BASELINE = "off"


@dataclass(frozen=True, repr=False)
class Side:
    """One arm of a comparison. With neither a reducer nor a model, it is the baseline or an A/A control.

    Args:
        name: What reports call it.
        reducer: What compresses its context.
        model: For a compressor that is a proxy: its address for the same model.

    Examples:
        >>> sides = [cb.Side("whole"), cb.Side("cut", cb.LineReducer(limit=1000))]
        >>> cb.compare(cb.scenarios.large_read(size=2000), sides).runs["side"].tolist()
        ['whole', 'cut']
    """

    name: str
    reducer: Reducer | None = None
    model: Model | str | None = None

    def __post_init__(self) -> None:
        check("a side's name", Name, self.name)
        if self.reducer is not None:
            _check_reducer(self.reducer)

    @property
    def proxy(self) -> Model | None:
        return None if self.model is None else resolve_model(self.model)

    def models(self) -> Sequence[Model]:
        """The models that its reducer calls."""
        return self.reducer.models() if self.reducer else ()

    def secrets(self) -> list[str]:
        return [key for part in (self.reducer, self.proxy) if part for key in part.secrets()]

    def __repr__(self) -> str:
        parts = [repr(part) for part in (self.name, self.reducer) if part is not None]
        proxy = f", model={self.proxy!r}" if self.model else ""
        return scrub(f"Side({', '.join(parts)}{proxy})", self.secrets())


Sides = Reducer | Iterable[Reducer] | Iterable[Side]


def as_sides(given: Sides) -> tuple[Side, ...]:
    """The baseline, then the other sides."""
    if isinstance(given, str) or not isinstance(given, Iterable):
        return Side(BASELINE), Side("on", _check_reducer(given))
    items = list(given)
    sides = [item for item in items if isinstance(item, Side)]
    if not sides:
        reducers = list(map(_check_reducer, items))
        labels = (scrub(reducer.label, reducer.secrets()).replace("()", "") for reducer in reducers)
        sides = list(map(Side, distinct([BASELINE, *labels]), [None, *reducers]))
    elif len(sides) < len(items):
        raise ConfigError("sides must be all reducers, or all Side objects with the baseline first")
    if len(sides) < 2:
        raise ConfigError("a comparison needs a baseline and at least one other side")
    name, count = Counter(side.name for side in sides).most_common(1)[0]
    if count > 1:
        raise ConfigError(f"two sides are named {name!r}")
    return tuple(sides)


def _check_reducer(value: object) -> Reducer:
    if isinstance(value, Reducer):
        return value
    if isinstance(value, type) and issubclass(value, Reducer):
        raise ConfigError(f"{value.__name__} is a class; write {value.__name__}()")
    hint = "; wrap a function with Reducer.from_text or Reducer.from_messages" if callable(value) else ""
    raise ConfigError(f"expected a reducer, not {scrub(repr(value))}{hint}")


def side_records(sides: Sequence[Side], secrets: Sequence[str], *, setup_declared: bool) -> list[SideRecord]:
    """`setup_declared` is whether all that the sides have in common declares its identity."""
    records: list[SideRecord] = []
    for side in sides:
        reducer, identity = side.reducer, declared(side.reducer, side.proxy)
        label = scrub(reducer.label, secrets) if reducer else None
        proxy = scrub(side.proxy.label, secrets) if side.proxy else None
        records.append(
            SideRecord(
                name=side.name,
                fingerprint=identity or fingerprint(label, proxy),
                declared=bool(identity) and (records[0].declared if records else setup_declared),
                reducer=label,
                proxy=proxy,
                control=bool(records) and _is_plain(sides[0]) and _is_plain(side),
                settings=_numbers(reducer) if reducer else {},
                details=scrub_data(reducer.details(), secrets) if reducer else {},
            )
        )
    return records


def _is_plain(side: Side) -> bool:
    return side.model is None and (side.reducer is None or isinstance(side.reducer, Control))


def _numbers(reducer: Reducer) -> dict[str, float]:
    return {
        name: float(value)
        for name, value in settings_of(reducer).items()
        if name != "version"
        and isinstance(value, Real)
        and not isinstance(value, bool)
        and math.isfinite(value)
    }
