"""The sides of a comparison, and how a report records them."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any

from compressbench.engine.records import HarnessRecord, SideRecord
from compressbench.errors import ConfigError
from compressbench.fingerprint import declared, fingerprint
from compressbench.models.base import Model
from compressbench.models.resolve import resolve_model
from compressbench.reducers.base import Reducer, chained, nested, settings_of, wrapped
from compressbench.reducers.compact import Compact
from compressbench.reducers.simple import Control
from compressbench.reducers.wrappers import Recoverable
from compressbench.scrub import scrub, scrub_data, secrets_in
from compressbench.settings import Name, Positive, check
from compressbench.text import distinct, short_label

BASELINE = "off"
AGENT_SETTINGS = "agent_settings"
"""The key in a `SideRecord`'s `details` for the digest of the side's `settings`."""


@dataclass(frozen=True, repr=False)
class Side:
    """One arm of a comparison. If it changes nothing, it is the baseline or an A/A control.

    `cache_ttl` leaves alone a log that has no times, or whose usage shows no cache.

    Args:
        name: What reports call it.
        reducer: What compresses its context.
        model: For a compressor that is a proxy: its address for the same model.
        cache_ttl: In a replay, what if the main conversation's cache lived so many seconds? Its recorded
            pauses then decide the misses. A life over the maker's usual one pays the one-hour write price.
        settings: Plain data for your own agent, which reads it as `endpoint.settings`. A report keeps only
            a digest of it, so give the side a name that says what is set.

    Examples:
        >>> sides = [cb.Side("whole"), cb.Side("cut", cb.LineReducer(limit=1000))]
        >>> cb.compare(cb.scenarios.large_read(size=2000), sides).runs["side"].tolist()
        ['whole', 'cut']
    """

    name: str
    reducer: Reducer | None = None
    model: Model | str | None = None
    cache_ttl: float | None = None
    settings: Mapping[str, Any] = field(default_factory=dict, hash=False)

    def __post_init__(self) -> None:
        check("a side's name", Name, self.name)
        if self.cache_ttl is not None:
            check("cache_ttl", Positive, self.cache_ttl)
        if self.reducer is not None:
            _check_reducer(self.reducer)
        if not isinstance(self.settings, Mapping) or declared(self.settings) is None:
            raise ConfigError(
                f"the settings of side {self.name!r} must be a dict of plain data: text, numbers, "
                "lists and dicts"
            )
        # A copy, since one dict is often changed and passed again for the next side.
        object.__setattr__(self, "settings", deepcopy(dict(self.settings)))

    @property
    def proxy(self) -> Model | None:
        return None if self.model is None else resolve_model(self.model)

    def models(self) -> Sequence[Model]:
        """The models that its reducer calls."""
        return self.reducer.models() if self.reducer else ()

    def secrets(self) -> list[str]:
        keys = [key for part in (self.reducer, self.proxy) if part for key in part.secrets()]
        return [*keys, *secrets_in(self.settings)]

    def __repr__(self) -> str:
        parts = [repr(part) for part in (self.name, self.reducer) if part is not None]
        proxy = f", model={self.proxy!r}" if self.model else ""
        ttl = f", cache_ttl={self.cache_ttl:g}" if self.cache_ttl else ""
        settings = f", settings={scrub_data(self.settings)!r}" if self.settings else ""
        return scrub(f"Side({', '.join(parts)}{proxy}{ttl}{settings})", self.secrets())


Sides = Reducer | Side | Iterable[Reducer | Side] | Mapping[str, Reducer | Side | None]


def as_sides(given: Sides) -> tuple[Side, ...]:
    """The baseline, then the other sides.

    In a list of several `Side` the first is the baseline. Otherwise it is the side named `off`, or a first
    side that has no reducer, or else one that is added.
    """
    items = _listed(given)
    sides = _named(items)
    names_its_baseline = len(items) > 1 and all(isinstance(item, Side) for item in items)
    if isinstance(given, Mapping) or not names_its_baseline:
        sides.sort(key=lambda side: side.name != BASELINE)
        if sides and sides[0].name != BASELINE and _changes_something(sides[0]):
            sides.insert(0, Side(BASELINE))
    if len(sides) < 2:
        raise ConfigError("a comparison needs a baseline and at least one other side")
    name, count = Counter(side.name for side in sides).most_common(1)[0]
    if count > 1:
        raise ConfigError(f"two sides are named {name!r}")
    return tuple(sides)


def _listed(given: Sides) -> list[Reducer | Side]:
    if isinstance(given, Mapping):
        return [
            replace(value, name=name) if isinstance(value, Side) else Side(name, value)
            for name, value in given.items()
        ]
    if isinstance(given, Side):
        return [given]
    if isinstance(given, str) or not isinstance(given, Iterable):
        return [Side("on", _check_reducer(given))]
    return list(given)


def _named(items: Sequence[Reducer | Side]) -> list[Side]:
    """A side for each item. A bare reducer is named after its label."""
    reducers = [_check_reducer(item) for item in items if not isinstance(item, Side)]
    taken = list(dict.fromkeys([BASELINE, *(item.name for item in items if isinstance(item, Side))]))
    labels = (short_label(scrub(reducer.label, reducer.secrets())) for reducer in reducers)
    names = iter(distinct([*taken, *labels])[len(taken) :])
    return [item if isinstance(item, Side) else Side(next(names), item) for item in items]


def _changes_something(side: Side) -> bool:
    return bool(side.reducer or side.model or side.cache_ttl or side.settings)


def refuse_settings(sides: Sequence[Side]) -> None:
    """For a study in which no agent of the user's runs, so that nothing would read a side's `settings`."""
    for side in sides:
        if side.settings:
            raise ConfigError(
                f"side {side.name!r} has settings, which only your own agent can read, as endpoint.settings; "
                "use compare(..., agent=function)"
            )


def _check_reducer(value: object) -> Reducer:
    if isinstance(value, Reducer):
        return value
    if isinstance(value, type) and issubclass(value, Reducer):
        raise ConfigError(f"{value.__name__} is a class; write {value.__name__}()")
    hint = "; wrap a function with Reducer.from_text or Reducer.from_messages" if callable(value) else ""
    raise ConfigError(f"expected a reducer, not {scrub(repr(value))}{hint}")


def side_records(sides: Sequence[Side], secrets: Sequence[str], *, setup_declared: bool) -> list[SideRecord]:
    """`setup_declared` is whether all that the sides have in common declares its identity."""
    baseline = _record(sides[0], secrets, can_declare=setup_declared, control=False)
    records = [baseline]
    for side in sides[1:]:
        control = _is_plain(sides[0]) and _is_plain(side) and side.settings == sides[0].settings
        records.append(_record(side, secrets, can_declare=baseline.declared, control=control))
    return records


def _record(side: Side, secrets: Sequence[str], *, can_declare: bool, control: bool) -> SideRecord:
    reducer, proxy = side.reducer, side.proxy
    ttl = {"cache_ttl": float(side.cache_ttl)} if side.cache_ttl else {}
    # Any value of the settings could be a secret, so only their digest is kept.
    digest = {AGENT_SETTINGS: fingerprint(side.settings)} if side.settings else {}
    identity = declared(reducer, proxy, *ttl.values(), *digest.values())
    label = scrub(reducer.label, secrets) if reducer else None
    proxy_label = scrub(proxy.label, secrets) if proxy else None
    record = SideRecord(
        name=side.name,
        fingerprint=identity or fingerprint(label, proxy_label, *ttl.values(), *digest.values()),
        declared=bool(identity) and can_declare,
        reducer=label,
        proxy=proxy_label,
        control=control,
        settings={**ttl},
        details={**digest},
    )
    if reducer:
        record.settings = _flat_settings(reducer) | record.settings
        record.details = scrub_data(reducer.details(), secrets) | record.details
        record.about = scrub(about_reducer(reducer), secrets)
        parts = nested(reducer)
        record.loss_is_bound = any(isinstance(part, Compact) and not part.summarizer for part in parts)
        record.recoverable = any(isinstance(part, Recoverable) for part in parts)
        record.harness = _harness(reducer)
    return record


def _harness(reducer: Reducer) -> HarnessRecord | None:
    """Whatever is chained before a harness's compaction is taken for its limit on output."""
    *limits, last = chained(reducer)
    describe = getattr(last, "harness_record", None)
    return describe(limits_output=bool(limits)) if describe else None


def settings_differ(side: SideRecord, baseline: SideRecord) -> bool:
    """Whether the two gave the user's agent different `settings`."""
    return bool(side.details.get(AGENT_SETTINGS) != baseline.details.get(AGENT_SETTINGS))


def about_reducer(reducer: Reducer) -> str:
    """The first sentence of its docstring, and of those of the reducers inside it."""
    kind = type(reducer)
    sentence = re.split(r"(?<=\.)\s|\n", (kind.__doc__ or "").strip())[0].replace("`", "")
    # A dataclass with no docstring gets its signature for one, and a chain or a function is plumbing.
    if sentence.startswith(f"{kind.__name__}(") or kind.__module__ == Reducer.__module__:
        sentence = ""
    return " ".join(dict.fromkeys(filter(None, [sentence, *map(about_reducer, wrapped(reducer))])))


def _is_plain(side: Side) -> bool:
    return (
        side.model is None
        and not side.cache_ttl
        and (side.reducer is None or isinstance(side.reducer, Control))
    )


def _flat_settings(reducer: Reducer) -> dict[str, float | bool]:
    """Its numbers and switches, then those of the reducers inside it. A name that repeats gets `#2`."""

    def walk(part: Reducer) -> Iterator[tuple[str, float | bool]]:
        for name, value in settings_of(part).items():
            if name != "version" and isinstance(value, Real) and math.isfinite(value):
                yield name, value if isinstance(value, bool) else float(value)
        for inner in wrapped(part):
            yield from walk(inner)

    found = list(walk(reducer))
    return dict(zip(distinct(name for name, _ in found), (value for _, value in found), strict=True))
