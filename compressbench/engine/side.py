"""The arms of a comparison."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from compressbench.errors import ConfigError
from compressbench.models.base import Model
from compressbench.models.resolve import resolve_model
from compressbench.reducers.base import Reducer
from compressbench.scrub import scrub
from compressbench.settings import check_name

BASELINE = "off"


@dataclass(frozen=True, repr=False)
class Side:
    """One arm of a comparison. `model` is for a compressor that is a proxy in front of the same model.

    A side with neither a reducer nor a model is the baseline or, after the first, an A/A control.
    """

    name: str
    reducer: Reducer | None = None
    model: Model | str | None = None

    def __post_init__(self) -> None:
        check_name("a side's name", self.name)
        if self.reducer is not None:
            _check_reducer(self.reducer)

    @property
    def proxy(self) -> Model | None:
        return None if self.model is None else resolve_model(self.model)

    def __repr__(self) -> str:
        parts = [repr(part) for part in (self.name, self.reducer) if part is not None]
        return f"Side({', '.join(parts)}{f', model={self.proxy!r}' if self.model else ''})"


Sides = Reducer | Iterable[Reducer] | Iterable[Side]


def as_sides(given: Sides) -> tuple[Side, ...]:
    """The baseline, then the other sides."""
    if isinstance(given, str) or not isinstance(given, Iterable):
        return Side(BASELINE), Side("on", _check_reducer(given))
    items = list(given)
    sides = [item for item in items if isinstance(item, Side)]
    if not sides:
        sides = [Side(BASELINE)]
        uses = Counter([BASELINE])
        for reducer in map(_check_reducer, items):
            name = scrub(reducer.label).replace("()", "")
            uses[name] += 1
            sides.append(Side(name if uses[name] == 1 else f"{name} #{uses[name]}", reducer))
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
    raise ConfigError(f"expected a reducer, not {value!r}{hint}")
