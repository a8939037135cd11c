"""`plan`: what a comparison would take, before any of it is paid for."""

import math
from dataclasses import dataclass
from typing import Any

import pandas as pd

from compressbench.analysis.wording import dollars
from compressbench.blocking import run_blocking
from compressbench.engine.bill import charges
from compressbench.engine.records import Step
from compressbench.engine.schedule import case_seed
from compressbench.engine.side import Side, Sides
from compressbench.running.episode import Host
from compressbench.running.rehearsal import rehearse
from compressbench.scenarios.scenario import Scenario
from compressbench.session.events import AGENT
from compressbench.session.tokens import TokenCounter
from compressbench.study.live import LiveStudy, Scenarios
from compressbench.text import count

_SUMMARY_SHARE = 0.1


@dataclass(frozen=True, repr=False)
class Plan:
    """A study's likely size. `frame` has a row per scenario and side; `cost` is NaN without a price.

    `most_calls` is how many calls of the agent's model the budgets allow.
    """

    frame: pd.DataFrame

    @property
    def calls(self) -> int:
        return int(self.frame["calls"].sum())

    @property
    def most_calls(self) -> int:
        return int(self.frame["most_calls"].sum())

    @property
    def input_tokens(self) -> int:
        return int(self.frame["input_tokens"].sum())

    @property
    def cost(self) -> float:
        return float(self.frame["cost"].sum(skipna=False))

    def __repr__(self) -> str:
        cost = "no known price (pass prices=)" if math.isnan(self.cost) else dollars(self.cost)
        return (
            f"{count(int(self.frame['runs'].sum()), 'run')}: about {count(self.calls, 'call')}, "
            f"{self.input_tokens:,} input tokens and {cost}.\n"
            "That is the shortest path with short answers. A model that explores or reasons costs more: "
            f"the budgets allow it {count(self.most_calls, 'call')}. Set max_cost to cap the bill."
        )


def plan(scenarios: Scenarios, sides: Sides, **options: Any) -> Plan:
    """The dry run of `compare`, with the same arguments. It needs no key and calls no model.

    The ideal reader plays one case on each side, through its reducer. A reducer that calls a model or
    lives in a host is not run: its side is taken as uncompressed, plus one summary of the whole history.
    """
    study = LiveStudy(scenarios, sides, **options)

    async def rows() -> list[dict[str, Any]]:
        return [await _row(study, scenario, side) for scenario in study.scenarios for side in study.sides]

    return Plan(pd.DataFrame(run_blocking(rows())))


async def _row(study: LiveStudy, scenario: Scenario, side: Side) -> dict[str, Any]:
    case = scenario.case(case_seed(study.seed, 0))
    budget, runs = await study.budget_for(scenario, case), study.repetitions
    helpers = side.reducer.models() if side.reducer else ()
    reducer = None if helpers or isinstance(study.model, Host) else side.reducer
    steps = (await rehearse(case, TokenCounter(study.estimator), study.label, reducer)).steps
    history = max(step.input_tokens for step in steps if step.purpose == AGENT)
    steps += (
        Step(
            turn=len(steps),
            purpose="summary",
            model=helper.label,
            main=False,
            input_tokens=history,
            output_tokens=round(history * _SUMMARY_SHARE),
        )
        for helper in helpers
    )
    costs = [math.nan if charge.cost is None else charge.cost for charge in charges(steps, study.tariffs)]
    return {
        "scenario": scenario.name,
        "side": side.name,
        "runs": runs,
        "calls": runs * len(steps),
        "most_calls": runs * budget.turns,
        "input_tokens": runs * sum(step.input_tokens for step in steps),
        "cost": runs * sum(costs),
    }
