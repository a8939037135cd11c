"""The settings, prices and sampling settings of a study, as rows of text."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from compressbench.pricing.prices import Prices
from compressbench.running.records import Section


def settings_rows(sections: Sequence[Section]) -> list[tuple[str, str]]:
    """What all scenarios share stands once. The rest names the scenarios that had it."""
    users: dict[str, dict[str, list[str]]] = {}
    for section in sections:
        for name, text in _rows(section):
            users.setdefault(name, {}).setdefault(text, []).append(section.scenario)
    return [
        (name, text if len(scenarios) == len(sections) else f"{', '.join(scenarios)}: {text}")
        for name, texts in users.items()
        for text, scenarios in texts.items()
    ]


def _rows(section: Section) -> Iterator[tuple[str, str]]:
    yield "Model", section.model
    for side in section.sides:
        about = [side.reducer, side.proxy and f"through {side.proxy}", _listed(side.details)]
        text = "; ".join(filter(None, about)) or "no reducer"
        named = "" if text.replace("()", "").startswith(side.name) else f"{side.name}: "
        yield "Baseline" if side is section.sides[0] else "Side", named + text
    for sent in dict.fromkeys(_listed(run.sent) for run in section.runs if run.sent):
        yield "Sampling settings sent", sent
    yield "Token estimator", section.estimator
    if section.player != "replay":
        yield "Order", section.order
        yield "Cases", "a new one for each repetition" if section.varies else "the same in every repetition"
    if section.budget:
        limits = (f"{value:,.10g} {name.replace('_', ' ')}" for name, value in section.budget.items())
        yield "Budget for a run", ", ".join(limits)
    for model, tariff in section.tariffs.items():
        tiers = (f"; above {start:,} tokens {_prices(prices)}" for start, prices in tariff.above.items())
        yield (
            f"Prices of {model}",
            f"{_prices(tariff.prices)}{''.join(tiers)} per million tokens ({tariff.source})",
        )


def _prices(prices: Prices) -> str:
    known = ((name, price) for name, price in vars(prices).items() if price is not None)
    return ", ".join(f"${price:.6g} {name.replace('_', ' ')}" for name, price in known)


def _listed(values: Mapping[str, Any]) -> str:
    return ", ".join(f"{name} = {json.dumps(value, ensure_ascii=False)}" for name, value in values.items())
