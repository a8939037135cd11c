"""A run's totals: its row of `report.runs`. A schedule reads them too, so this needs no pandas."""

import math
from collections.abc import Iterable, Mapping
from operator import attrgetter
from typing import TYPE_CHECKING, Any

from compressbench.engine.bill import UNNAMED, charges, provider_cost
from compressbench.engine.records import Run, Section, SideRecord
from compressbench.engine.rereads import rereads
from compressbench.engine.side import settings_differ
from compressbench.facts.record import PARTS
from compressbench.pricing.prices import MILLION, Tariff, usual_tariff
from compressbench.scenarios.checks import CHECK
from compressbench.session.events import AGENT, RETRY

if TYPE_CHECKING:
    from compressbench.stats.pairs import Pairs

PART_TOKENS = {part: f"{part}_tokens" for part in PARTS}
_PROXY_NOISE = 0.005
_SUMMED = (
    "input_tokens",
    "output_tokens",
    "tool_calls",
    "tool_failures",
    "characters_before",
    "characters_after",
)
_REPORTED = ("provider_input_tokens", "provider_output_tokens", "provider_cache_read_tokens")


def run_row(section: Section, side: SideRecord, run: Run) -> dict[str, Any]:
    facts = run.facts if run.status == "completed" else []
    sampling = "until-settled" if section.settling_tolerance else "fixed"
    tokens = _tokens(run)
    row = {
        **vars(run),
        **tokens,
        **_costs(section, side, run, tokens["input_tokens"]),
        **_judging(run, section.tariffs),
        **_parts(section, run),
        "scenario": section.scenario,
        "reducer": side.reducer or "none",
        "model": section.model,
        "facts": len(facts),
        "facts_correct": sum(fact.outcome == "correct" for fact in facts),
        "fact_coverage": sum(fact.credit for fact in facts) / len(facts) if facts else None,
        "answer": run.answers[-1] if run.answers else None,
        "error": "\n".join(filter(None, [run.traceback, run.error])) or None,
        # The ideal reader does the same with the same case, so repeating one adds no observation.
        "unit": run.case if section.traits.deterministic else None,
        "proxy": side.proxy is not None,
        "sampling": "replay" if section.traits.replayed else sampling,
    }
    return row | run.totals


def _tokens(run: Run) -> dict[str, Any]:
    main = [step for step in run.steps if step.main]
    others = [step for step in run.steps if not step.main]
    answered = [step for step in main if not step.failed]
    return {
        **{name: sum(map(attrgetter(name), main)) for name in _SUMMED},
        **{name: _reported(run, map(attrgetter(name), answered)) for name in _REPORTED},
        "other_input_tokens": sum(step.input_tokens for step in others),
        "other_output_tokens": sum(step.output_tokens for step in others),
        "turns": sum(step.purpose == AGENT for step in answered),
        "reductions": sum(step.reduced for step in main),
    }


def _costs(section: Section, side: SideRecord, run: Run, input_tokens: int) -> dict[str, Any]:
    """The `relative_` costs are in fresh input tokens, so that the bill has a say where a price is unknown.

    There a model with no price is taken to cost as much as the dearest that has one, at the usual ratios.
    Only a replay has rereads: a live agent's reads are among its own steps.
    """
    dearest = max((tariff.prices.input for tariff in section.tariffs.values()), default=0) or 1
    unpriced = {step.model or UNNAMED for step in run.steps} - section.tariffs.keys()
    tariffs = section.tariffs | {model: usual_tariff(model, dearest) for model in unpriced}
    bill = list(charges(run.steps, tariffs))
    cost = net = _total(charge.cost for charge in bill)
    row: dict[str, Any] = dict.fromkeys(["rereads", "input_tokens_with_rereads", "cost_with_rereads"])
    if section.traits.replayed:
        extra = rereads(run, bill, tariffs, side.harness.caution if side.harness else 1)
        net = _total([cost, extra.cost])
        row["rereads"] = extra.calls
        row["input_tokens_with_rereads"] = input_tokens + extra.input_tokens
        row["cost_with_rereads"] = None if unpriced else net
    row["cost"] = None if unpriced else cost
    row["provider_cost"] = _provider_cost(run, section.tariffs)
    billed = _provider_cost(run, tariffs) if unpriced else row["provider_cost"]
    for name, amount in (("relative_cost", net), ("relative_provider_cost", billed)):
        row[name] = None if amount is None else amount * MILLION / dearest
    return row


def _provider_cost(run: Run, tariffs: Mapping[str, Tariff]) -> float | None:
    paid = (step for step in run.steps if not step.failed or step.purpose == RETRY)
    return _reported(run, (provider_cost(step, tariffs) for step in paid))


def _reported(run: Run, values: Iterable[float | None]) -> float | None:
    """A long log often has an interrupted call with no usage, which must not blank the rest."""
    if any(step.recorded and step.purpose == AGENT and step.provider_input_tokens for step in run.steps):
        return _total(value for value in values if value is not None)
    return _total(values)


def _judging(run: Run, tariffs: Mapping[str, Tariff]) -> dict[str, Any]:
    costs = []
    for step, charge in zip(run.judge_steps, charges(run.judge_steps, tariffs), strict=True):
        paid = provider_cost(step, tariffs)
        costs.append(charge.cost if paid is None else paid)
    return {
        "judge_input_tokens": sum(step.input_tokens for step in run.judge_steps),
        "judge_output_tokens": sum(step.output_tokens for step in run.judge_steps),
        "judge_cost": _total(costs),
    }


def _parts(section: Section, run: Run) -> dict[str, Any]:
    """The tokens sent of each part and, as names with spaces between, the parts that were cut and tested."""
    if not run.parts:
        return dict.fromkeys([*PART_TOKENS.values(), "cut_parts", "untestable_parts", "tested_parts"])
    found = [fact for fact in run.facts if fact.credit]
    tested = PARTS if any(fact.kind == CHECK for fact in found) else {fact.part for fact in found}
    in_use = [part for part, record in run.parts.items() if record.cut_in_use]
    return {
        **{PART_TOKENS[part]: record.sent for part, record in run.parts.items()},
        "cut_parts": " ".join(part for part, record in run.parts.items() if record.cut),
        "untestable_parts": " ".join(in_use) if section.traits.replayed else "",
        "tested_parts": " ".join(part for part in PARTS if part in tested),
    }


def _total(values: Iterable[float | None]) -> float | None:
    """A sum with an unknown part is unknown."""
    parts = list(values)
    return None if not parts or None in parts else sum(part for part in parts if part is not None)


def changed_nothing(section: Section, side: SideRecord, pairs: "Pairs") -> bool:
    """Whether a side that should compress left the model's input as it was."""
    if "cache_ttl" in side.settings or settings_differ(side, section.sides[0]):
        return False
    if side.control or not (side.reducer or side.proxy) or pairs.measured("reductions")[1].any():
        return False
    if side.proxy:
        # The model's path varies, so compare what it read for each token that was sent.
        read_off, read_on = (tokens.sum() for tokens in pairs.values("input_tokens"))
        sent_off, sent_on = (runs["input_tokens"][pairs.counted].sum() for runs in (pairs.off, pairs.on))
        return pairs.pairs > 0 and math.isclose(read_on / sent_on, read_off / sent_off, rel_tol=_PROXY_NOISE)
    finished = "completed" in list(pairs.on["status"]) and not pairs.failed_alone.any()
    return finished and not (section.traits.external and _plugin_acted(section, side))


def _plugin_acted(section: Section, side: SideRecord) -> bool:
    """Without cutting anything, a host's plugin can still add to the prompt or call a model."""
    openings: dict[int, set[int]] = {}
    for run in section.runs:
        if run.side in (section.sides[0].name, side.name) and run.steps:
            if run.side == side.name and any(step.purpose != AGENT for step in run.steps):
                return True
            openings.setdefault(run.repetition, set()).add(run.steps[0].input_tokens)
    return any(len(sizes) > 1 for sizes in openings.values())
