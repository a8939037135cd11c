"""A run's totals: its row of `report.runs`. A schedule reads them too, so this needs no pandas."""

from collections.abc import Iterable
from operator import attrgetter
from typing import Any

from compressbench.engine.bill import charges
from compressbench.engine.records import Run, Section, SideRecord
from compressbench.session.events import AGENT, RETRY


def run_row(section: Section, side: SideRecord, run: Run) -> dict[str, Any]:
    main = [step for step in run.steps if step.main]
    others = [step for step in run.steps if not step.main]
    answered = [step for step in main if not step.failed]
    bill = list(charges(run.steps, section.tariffs))
    correct = sum(fact.outcome == "correct" for fact in run.facts)
    summed = ("tool_calls", "tool_failures", "characters_before", "characters_after")
    reported = ("provider_input_tokens", "provider_output_tokens", "provider_cache_read_tokens")
    return {
        **vars(run),
        **{name: sum(map(attrgetter(name), main)) for name in ("input_tokens", "output_tokens", *summed)},
        **{name: _total(map(attrgetter(name), answered)) for name in reported},
        "scenario": section.scenario,
        "reducer": side.reducer or "none",
        "model": section.model,
        "other_input_tokens": sum(step.input_tokens for step in others),
        "other_output_tokens": sum(step.output_tokens for step in others),
        "turns": sum(step.purpose == AGENT for step in answered),
        "reductions": sum(step.reduced for step in main),
        "facts": len(run.facts),
        "facts_correct": correct,
        "fact_coverage": correct / len(run.facts) if run.facts else None,
        "cost": _total(charge.cost for charge in bill),
        "provider_cost": _total(
            charge.provider_cost
            for step, charge in zip(run.steps, bill, strict=True)
            if not step.failed or step.purpose == RETRY
        ),
        "answer": run.answers[-1] if run.answers else None,
        "error": "\n".join(filter(None, [run.traceback, run.error])) or None,
        # The ideal reader does the same with the same case, so repeating one adds no observation.
        "unit": run.case if section.traits.deterministic else None,
        "proxy": side.proxy is not None,
    }


def _total(values: Iterable[float | None]) -> float | None:
    """A sum with an unknown part is unknown."""
    parts = list(values)
    return None if not parts or None in parts else sum(part for part in parts if part is not None)
