"""Prices a run's steps, live or replayed, on every side alike."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, lru_cache

from msgspec import Struct

from compressbench.engine.records import Section, Step
from compressbench.message import Usage
from compressbench.pricing.cache import Cache, CacheRules, Prefix, Split, cache_rules
from compressbench.pricing.prices import Catalogue, Tariff
from compressbench.session.events import AGENT, RETRY

UNNAMED = "an unnamed model"


class Charge(Struct, gc=False):
    """One step's line on the bill."""

    cache_read_tokens: int
    cache_write_tokens: int
    cost: float | None

    def split(self, tokens: int) -> Split:
        """Of a request of so many tokens."""
        read, written = self.cache_read_tokens, self.cache_write_tokens
        return Split(read, written, tokens - read - written)


def priced(section: Section, catalogue: Catalogue) -> Section:
    """The section with the catalogue's tariff for each model that it called, where there is one."""
    steps = (step for run in section.runs for step in (*run.steps, *run.judge_steps))
    return replace(section, tariffs=tariffs_for(steps, catalogue))


def tariffs_for(steps: Iterable[Step], catalogue: Catalogue) -> dict[str, Tariff]:
    called = {(step.model or UNNAMED, step.main) for step in steps}
    models = sorted({model for model, _ in called})
    found = {model: catalogue.tariff(model, main=(model, True) in called) for model in models}
    return {model: tariff for model, tariff in found.items() if tariff}


def charges(steps: Iterable[Step], tariffs: Mapping[str, Tariff]) -> Iterator[Charge]:
    caches: defaultdict[int, _ThreadCache] = defaultdict(_ThreadCache)

    @cache
    def terms(model: str, ttl: float | None) -> tuple[Tariff | None, CacheRules]:
        tariff = tariffs.get(model)
        return tariff, _rules(tariff.cache if tariff else model, ttl)

    for step in steps:
        tariff, rules = terms(step.model or UNNAMED, step.cache_ttl)
        split = caches[step.thread].split(step, rules)
        if tariff is None:
            cost = None
        elif step.purpose == RETRY:
            cost = provider_cost(step, tariffs)
        else:
            cost = 0.0 if step.failed else tariff.cost(split, output_tokens(step), step.long_write_share)
        yield Charge(split.read, split.written, cost)


def paybacks(steps: Sequence[Step], tariffs: Mapping[str, Tariff]) -> Iterator[tuple[Charge, int | None]]:
    """Each step's charge and, if it follows a rewrite that ever pays back, after how many calls."""
    fee: float | None = 0.0  # for the reducer's own calls since the agent's last one
    for step, charge in zip(steps, charges(steps, tariffs), strict=True):
        calls = None
        if step.reduced and fee is not None and (tariff := tariffs.get(step.model or UNNAMED)):
            split = charge.split(round(step.input_tokens * step.scale))
            untouched = _untouched(step, split, _rules(tariff.cache, step.cache_ttl))
            calls = tariff.payback(untouched, split, fee, step.long_write_share)
        if step.purpose == AGENT:
            fee = 0.0
        elif fee is not None:
            fee = None if charge.cost is None else fee + charge.cost
        yield charge, calls


def provider_cost(step: Step, tariffs: Mapping[str, Tariff]) -> float | None:
    """What the provider billed, or else its own counts at the tariff. A wasted attempt is never free."""
    if step.billed is not None or not (tariff := tariffs.get(step.model or UNNAMED)):
        return step.billed
    if step.purpose == RETRY:
        return tariff.most_cost(_usage(step))
    return None if step.provider_input_tokens is None else tariff.reported_cost(_usage(step))


def output_tokens(step: Step) -> int:
    """As billed. Only the provider can count reasoning that it never shows."""
    if step.recorded and step.recorded.output is not None:
        return step.recorded.output
    if step.provider_output_tokens is not None:
        return step.provider_output_tokens
    return round(step.output_tokens * step.scale)


def spent(steps: list[Step], tariffs: Mapping[str, Tariff]) -> float:
    """What a cap on spending assumes: for each step, the higher of our figure and the provider's."""
    total = 0.0
    for step, charge in zip(steps, charges(steps, tariffs), strict=True):
        reported = provider_cost(step, tariffs)
        if reported is None and (tariff := tariffs.get(step.model or UNNAMED)):
            reported = tariff.most_cost(_usage(step))
        total += max(charge.cost or 0.0, reported or 0.0)
    return total


class _ThreadCache:
    """Splits each call of one thread, in the provider's tokens."""

    def __init__(self) -> None:
        self._cache, self._last_scale = Cache(), 1.0
        self._unsent: list[tuple[Step, CacheRules]] = []  # the model of the cache runs only if it is asked

    def split(self, step: Step, rules: CacheRules) -> Split:
        tokens, recorded, by_agent = (
            round(step.input_tokens * step.scale),
            step.recorded,
            step.purpose == AGENT,
        )
        if by_agent:
            self._unsent.append((step, rules))
        if recorded is None or recorded.read is None:
            return rules.split(tokens, self._stored(), step.idle_seconds) if by_agent else Split(0, 0, tokens)
        # The log says what the cache served. Past a reducer's change, only the maker's rules can.
        read = min(recorded.read, tokens if recorded.intact else rules.split(tokens, self._stored()).read)
        fresh = tokens - read if recorded.fresh is None else min(recorded.fresh, tokens - read)
        return Split(read, tokens - read - fresh, fresh)

    def _stored(self) -> int:
        """How much of the latest of the agent's calls was in the cache."""
        stored = 0
        for step, rules in self._unsent:
            tokens, scale = round(step.input_tokens * step.scale), self._last_scale
            repeated = Prefix(min(tokens, round(step.prefix_tokens * scale)), step.prefix_messages)
            request, system = Prefix(tokens, step.messages, step.blocks), round(step.system_tokens * scale)
            stored = self._cache.send(rules, request, repeated, system, step.idle_seconds)
            self._last_scale = step.scale
        self._unsent.clear()
        return stored


def _untouched(step: Step, split: Split, rules: CacheRules) -> Split:
    """The same call, had the reducer not acted just before it."""
    tokens = sum(split) + round(step.removed_tokens * step.scale)
    repeated = min(tokens, round((step.prefix_tokens + step.broken_tokens) * step.scale))
    if (recorded := step.recorded) is None or recorded.read is None:
        return rules.split(tokens, repeated, step.idle_seconds)
    read = min(tokens, split.read) if recorded.intact else repeated
    return Split(read, 0, tokens - read) if recorded.fresh is None else Split(read, tokens - read, 0)


@lru_cache(maxsize=256)
def _rules(known: CacheRules | str, ttl: float | None) -> CacheRules:
    rules = cache_rules(known) if isinstance(known, str) else known
    return rules if ttl is None else replace(rules, expiry=ttl)


def _usage(step: Step) -> Usage:
    return Usage(
        input_tokens=step.provider_input_tokens,
        cache_read_tokens=step.provider_cache_read_tokens,
        cache_write_tokens=step.provider_cache_write_tokens,
        cache_write_1h_tokens=round((step.provider_cache_write_tokens or 0) * step.long_write_share),
        output_tokens=step.provider_output_tokens,
    )
