"""A run's totals: its row of `report.runs`. A schedule reads them too, so this needs no pandas."""

import math
from collections.abc import Iterable
from operator import attrgetter
from typing import TYPE_CHECKING, Any

from compressbench.engine.bill import Charge, charges, provider_cost
from compressbench.engine.records import Run, Section, SideRecord
from compressbench.engine.rereads import rereads
from compressbench.session.events import AGENT, RETRY

if TYPE_CHECKING:
    from compressbench.stats.pairs import Pairs

_PROXY_NOISE = 0.005


def run_row(section: Section, side: SideRecord, run: Run) -> dict[str, Any]:
    main = [step for step in run.steps if step.main]
    others = [step for step in run.steps if not step.main]
    answered = [step for step in main if not step.failed]
    bill = list(charges(run.steps, section.tariffs))
    facts = run.facts if run.status == "completed" else []
    judged = [
        charge.cost if (paid := provider_cost(step, section.tariffs)) is None else paid
        for step, charge in zip(run.judge_steps, charges(run.judge_steps, section.tariffs), strict=True)
    ]
    summed = ("tool_calls", "tool_failures", "characters_before", "characters_after")
    reported = ("provider_input_tokens", "provider_output_tokens", "provider_cache_read_tokens")
    live_sampling = "until-settled" if section.settling_tolerance else "fixed"
    billed = [provider_cost(s, section.tariffs) for s in run.steps if not s.failed or s.purpose == RETRY]

    as_recorded = any(s.recorded and s.purpose == AGENT and s.provider_input_tokens for s in run.steps)

    def known(values: Iterable[float | None]) -> Iterable[float | None]:
        """A long log often has an interrupted call with no usage, which must not blank the rest."""
        return [value for value in values if value is not None] if as_recorded else values

    row = {
        **vars(run),
        **{name: sum(map(attrgetter(name), main)) for name in ("input_tokens", "output_tokens", *summed)},
        **{name: _total(known(map(attrgetter(name), answered))) for name in reported},
        "scenario": section.scenario,
        "reducer": side.reducer or "none",
        "model": section.model,
        "other_input_tokens": sum(step.input_tokens for step in others),
        "other_output_tokens": sum(step.output_tokens for step in others),
        "turns": sum(step.purpose == AGENT for step in answered),
        "reductions": sum(step.reduced for step in main),
        "facts": len(facts),
        "facts_correct": sum(fact.outcome == "correct" for fact in facts),
        "fact_coverage": sum(fact.credit for fact in facts) / len(facts) if facts else None,
        "cost": _total(charge.cost for charge in bill),
        "provider_cost": _total(known(billed)),
        "judge_input_tokens": sum(step.input_tokens for step in run.judge_steps),
        "judge_output_tokens": sum(step.output_tokens for step in run.judge_steps),
        "judge_cost": _total(judged),
        "answer": run.answers[-1] if run.answers else None,
        "error": "\n".join(filter(None, [run.traceback, run.error])) or None,
        # The ideal reader does the same with the same case, so repeating one adds no observation.
        "unit": run.case if section.traits.deterministic else None,
        "proxy": side.proxy is not None,
        "sampling": "replay" if section.traits.replayed else live_sampling,
    }
    return row | _with_rereads(section, run, row, bill) | run.totals


def _with_rereads(section: Section, run: Run, row: dict[str, Any], bill: list[Charge]) -> dict[str, Any]:
    """Only for a replay. A live agent's reads are among its own steps."""
    if not section.traits.replayed:
        return dict.fromkeys(["rereads", "input_tokens_with_rereads", "cost_with_rereads"])
    extra = rereads(run, bill, section.tariffs)
    return {
        "rereads": extra.calls,
        "input_tokens_with_rereads": row["input_tokens"] + extra.input_tokens,
        "cost_with_rereads": _total([row["cost"], extra.cost]),
    }


def _total(values: Iterable[float | None]) -> float | None:
    """A sum with an unknown part is unknown."""
    parts = list(values)
    return None if not parts or None in parts else sum(part for part in parts if part is not None)


def changed_nothing(section: Section, side: SideRecord, pairs: "Pairs") -> bool:
    """Whether a side that should compress left the model's input as it was."""
    if "cache_ttl" in side.settings:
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
