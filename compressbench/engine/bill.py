"""Prices a run's steps. The same cache model serves both sides, live runs and replay."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from compressbench.engine.records import Section, Step
from compressbench.message import Usage
from compressbench.pricing.cache import Split, cache_rules
from compressbench.pricing.prices import Catalogue, Tariff
from compressbench.session.events import AGENT, RETRY

UNNAMED = "an unnamed model"


class Charge(NamedTuple):
    """One step's line on the bill. `payback_calls` is for a call that follows a rewrite."""

    cache_read_tokens: int
    cache_write_tokens: int
    cost: float | None
    provider_cost: float | None
    payback_calls: int | None


def priced(section: Section, catalogue: Catalogue) -> Section:
    """The section with the catalogue's tariff for each model that it called, where there is one."""
    steps = [step for run in section.runs for step in run.steps]
    main = {step.model or UNNAMED for step in steps if step.main}
    models = sorted({step.model or UNNAMED for step in steps})
    found = {model: catalogue.tariff(model, main=model in main) for model in models}
    return replace(section, tariffs={model: tariff for model, tariff in found.items() if tariff})


def charges(steps: Iterable[Step], tariffs: Mapping[str, Tariff]) -> Iterator[Charge]:
    fee: float | None = 0.0  # for the reducer's own calls since the agent's last one
    for step in steps:
        tariff = tariffs.get(step.model or UNNAMED)
        rules = tariff.cache if tariff else cache_rules(step.model or UNNAMED)
        by_agent = step.purpose == AGENT
        split = (
            rules.split(step.input_tokens, step.prefix_tokens, step.idle_seconds)
            if by_agent
            else Split(0, 0, step.input_tokens)
        )
        cost, reported, payback = None, step.billed, None
        if tariff:
            # Only the provider can count reasoning that it never shows.
            output = (
                step.output_tokens if step.provider_output_tokens is None else step.provider_output_tokens
            )
            cost = 0.0 if step.failed else tariff.cost(split, output)
            if reported is None and step.provider_input_tokens is not None:
                reported = tariff.reported_cost(_usage(step))
            if step.purpose == RETRY:
                cost = reported = tariff.most_cost(_usage(step)) if reported is None else reported
            if step.reduced and fee is not None:
                untouched = rules.split(
                    step.input_tokens + step.removed_tokens,
                    step.prefix_tokens + step.broken_tokens,
                    step.idle_seconds,
                )
                payback = tariff.payback(untouched, split, fee)
        fee = 0.0 if by_agent else None if fee is None or cost is None else fee + cost
        yield Charge(split.read, split.written, cost, reported, payback)


def spent(steps: list[Step], tariffs: Mapping[str, Tariff]) -> float:
    """What a cap on spending assumes: for each step, the higher of our figure and the provider's."""
    total = 0.0
    for step, charge in zip(steps, charges(steps, tariffs), strict=True):
        reported = charge.provider_cost
        if reported is None and (tariff := tariffs.get(step.model or UNNAMED)):
            reported = tariff.most_cost(_usage(step))
        total += max(charge.cost or 0.0, reported or 0.0)
    return total


def _usage(step: Step) -> Usage:
    return Usage(
        input_tokens=step.provider_input_tokens,
        cache_read_tokens=step.provider_cache_read_tokens,
        cache_write_tokens=step.provider_cache_write_tokens,
        output_tokens=step.provider_output_tokens,
    )
