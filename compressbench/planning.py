"""`plan`: the calls, tokens and dollars that a comparison is likely to take. It calls no model."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from statistics import fmean
from typing import Any

import pandas as pd

from compressbench.agents.loop import dry_run
from compressbench.analysis.wording import dollars
from compressbench.api import Comparison, takes_arguments_of
from compressbench.blocking import run_blocking
from compressbench.engine.bill import charges
from compressbench.engine.judge import Judge
from compressbench.engine.records import Step
from compressbench.engine.side import Side
from compressbench.errors import ConfigError
from compressbench.facts.restating import restating_messages
from compressbench.pricing.prices import tokenizer_scale
from compressbench.scenarios.case import Case
from compressbench.scenarios.scenario import Scenario
from compressbench.session.events import AGENT
from compressbench.session.tokens import TokenCounter
from compressbench.text import count

_SUMMARY_SHARE = 0.1
_JUDGE_TOKENS = 200  # its instructions and a short answer
_SHORT_REPLY = 50
_ALIKE_SIZES = 1.5  # rows whose lengths are within this factor are planned as one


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


@takes_arguments_of(Comparison)
def plan(*args: Any, **kwargs: Any) -> Plan:
    """The dry run of `compare`, with the same arguments. It needs no key and calls no model.

    The ideal reader plays one case on each side, through its reducer. Of a data set it plays one row of
    each size. A reducer that calls a model or lives in a harness is not run: its side is taken as
    uncompressed, plus one summary of the whole history. With `UntilSettled`, it plans for the `max`.

    It allows 1.25 tokens for each estimated one on Claude, and 1.6 from Opus 4.7 on: the median ratios for
    tool results in public Claude Code sessions.

    Examples:
        >>> cb.plan(cb.scenarios.large_read(), cb.LineReducer(), repetitions=30).calls
        180
    """
    study = Comparison(*args, **kwargs)

    async def rows() -> list[dict[str, Any]]:
        return [await _row(study, one, side) for one in study.all_scenarios for side in study.all_sides]

    return Plan(pd.DataFrame(run_blocking(rows())))


def _restating_sizes(case: Case, counter: TokenCounter) -> Iterator[int]:
    """The size of a restating call for each scored prompt that does not ask for the form."""
    for number, (question, prompt) in enumerate(zip(case.task, case.prompts, strict=True), 1):
        names = [fact.name for fact in case.values_asked_at(number)]
        if names and prompt == question:
            yield counter.messages(restating_messages(question, names, "")) + _SHORT_REPLY


async def _row(study: Comparison, scenario: Scenario, side: Side) -> dict[str, Any]:
    row: dict[str, Any] = {"scenario": scenario.name, "side": side.name}
    for seed, runs in _typical_seeds(scenario, study.seeds(scenario)).items():
        for column, amount in (await _one_run(study, scenario, side, seed)).items():
            row[column] = row.get(column, 0) + runs * amount
    return row


def _typical_seeds(scenario: Scenario, seeds: list[int]) -> dict[int, int]:
    """The seeds to play, each with the number of runs that it stands for."""
    if not (data := scenario.data_set):
        return {seeds[0]: len(seeds)}
    sizes = {seed: len(data.row(seed).question + data.row(seed).context) for seed in seeds}
    alike: defaultdict[int, list[int]] = defaultdict(list)
    for seed, size in sizes.items():
        alike[round(math.log(size, _ALIKE_SIZES))].append(seed)
    typical = {}
    for group in alike.values():
        mean = fmean(sizes[seed] for seed in group)
        _, nearest = min((abs(sizes[seed] - mean), seed) for seed in group)
        typical[nearest] = len(group)
    return typical


async def _one_run(study: Comparison, scenario: Scenario, side: Side, seed: int) -> dict[str, float]:
    case, counter = scenario.case(seed), TokenCounter(study.estimator)
    if case.tools:
        raise ConfigError(
            f"no dry run can tell what a model does with the tools of {scenario.name!r}. Run one pair to "
            "see its cost, and set max_cost."
        )
    reducer = None if side.models() or study.loop.player == "host" else side.reducer
    steps = (await dry_run(case, counter, study.loop.model.label, reducer)).steps
    history = max(step.input_tokens for step in steps if step.purpose == AGENT)
    summary = partial(Step, turn=len(steps), purpose="summary", main=False, input_tokens=history)
    steps += [summary(model=m.label, output_tokens=round(history * _SUMMARY_SHARE)) for m in side.models()]
    if isinstance(case.check, Judge):
        asked = counter.text(" ".join([case.check.rubric, *case.task])) + _JUDGE_TOKENS
        steps.append(summary(model=case.check.model.label, input_tokens=asked, output_tokens=_SHORT_REPLY))
    if study.loop.player != "ideal reader":
        restate = partial(summary, model=study.loop.model.label, output_tokens=_SHORT_REPLY)
        steps += [restate(input_tokens=tokens) for tokens in _restating_sizes(case, counter)]
    for step in steps:
        step.scale = tokenizer_scale(step.model or "")
    costs = [math.nan if charge.cost is None else charge.cost for charge in charges(steps, study.tariffs)]
    return {
        "runs": 1,
        "calls": len(steps),
        "most_calls": (await study.budget_for(scenario, case, counter)).turns,
        "input_tokens": round(sum(step.input_tokens * step.scale for step in steps)),
        "cost": sum(costs),
    }
