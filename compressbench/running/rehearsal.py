"""Plays a case with the ideal reader before any model is called, to learn what budget it needs."""

import math
import sys

from compressbench.engine.meter import Meter
from compressbench.errors import ScenarioError
from compressbench.models.ideal import IdealReader
from compressbench.reducers.base import Reducer
from compressbench.running.episode import Episode, Trial
from compressbench.running.loop import play
from compressbench.scenarios.case import Case
from compressbench.scenarios.scenario import Budget, Scenario
from compressbench.session.tokens import TokenCounter

_UNLIMITED = Budget(input_tokens=sys.maxsize, turns=sys.maxsize, tool_calls=sys.maxsize, seconds=sys.maxsize)
_A_LITTLE_OVER = 1.25


async def rehearse(
    case: Case, counter: TokenCounter, model: str | None = None, reducer: Reducer | None = None
) -> Meter:
    """The steps of the plainest run, as if `model` had made them."""
    trial = Trial(case=case, reducer=reducer, budget=_UNLIMITED, counter=counter, before_call=lambda: None)
    episode, meter = Episode(), Meter(counter, model)
    await play(trial, episode, IdealReader(), meter)
    meter.read(episode.session)
    return meter


def sized_budget(scenario: Scenario, case: Case, baseline: Meter, counter: TokenCounter) -> Budget:
    """The default budget, grown until a model can take twice the baseline's path."""
    default = Budget()
    tokens = 2 * baseline.input_tokens
    if not scenario.built_in:
        # In a user's folder a model opens files that hold no fact, and resends them at each call.
        largest = sorted(case.files.values(), key=len)[-3:]
        tokens += baseline.input_tokens + baseline.turns * sum(map(counter.text, largest))
    turns = max(default.turns, 2 * baseline.turns)
    return Budget(
        input_tokens=max(default.input_tokens, 1000 * math.ceil(tokens / 1000)),
        turns=turns,
        tool_calls=max(default.tool_calls, 2 * baseline.tool_calls + 2),
        seconds=default.seconds * turns / default.turns,
    )


def check_budget(name: str, budget: Budget, baseline: Meter, *, ideal: bool) -> None:
    """Refuse a budget in which the baseline cannot read the evidence and answer."""
    spare = int(not ideal and baseline.tool_calls > 0)  # a real model need not list the folder
    needs = {
        "input_tokens": baseline.input_tokens,
        "turns": baseline.turns - spare,
        "tool_calls": baseline.tool_calls - spare + 1,  # reaching the limit would stop the answer
    }
    before_last_call = baseline.input_tokens - baseline.steps[-1].input_tokens
    if (
        before_last_call < budget.input_tokens
        and baseline.input_tokens <= budget.input_tokens * _A_LITTLE_OVER
    ):
        del needs["input_tokens"]
    for limit, need in needs.items():
        if (allowed := getattr(budget, limit)) < need:
            raise ScenarioError(
                f"the baseline of {name!r} cannot fit the budget: it needs {limit}={need:,} and has "
                f"{allowed:,}. Raise that limit, or leave the budget out to have one sized to the scenario."
            )
