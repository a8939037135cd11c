"""The built-in agent loop, and the dry run of it that sizes a case's budget before any model is called."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar, NamedTuple

from compressbench.engine.meter import Meter
from compressbench.engine.pair import Agent, Task
from compressbench.engine.recorder import Recorder
from compressbench.engine.records import Player
from compressbench.engine.side import Side
from compressbench.errors import ConfigError, ScenarioError, SetupError
from compressbench.fingerprint import fingerprint
from compressbench.message import Message
from compressbench.models.base import Model
from compressbench.models.ideal import IdealReader
from compressbench.reducers.base import Reducer
from compressbench.scenarios.case import Budget, Case
from compressbench.scenarios.checks import Check, FunctionCheck
from compressbench.scenarios.qa import AnswerScore
from compressbench.scenarios.scenario import Scenario
from compressbench.scenarios.scoring import CaseFacts
from compressbench.scenarios.workspace import Workspace
from compressbench.session.events import OfferTools
from compressbench.session.tokens import Estimator, TokenCounter

_LAST_CALL_OVERRUN = 1.25  # a run may end this far over its budget of tokens
_KEPT_CHARACTERS = 100_000_000
_WITH_OWN_TOOLS = Budget(input_tokens=1_000_000, turns=25, tool_calls=50, seconds=600)  # for each prompt


@dataclass(frozen=True, repr=False)
class Loop(Agent[Case]):
    """Calls the model, runs its tools, and again, for each prompt. Other agents of cases extend it."""

    model: Model
    least_budget: ClassVar[Budget] = Budget()

    @property
    def player(self) -> Player:
        return "ideal reader" if isinstance(self.model, IdealReader) else "model"

    @property
    def label(self) -> str:
        """As reports name it."""
        return self.model.label

    @property
    def concurrency(self) -> int:
        return self.model.concurrency

    def identity(self) -> object:
        return [self.label, self.model]

    def checks(self, case: Case) -> list[Check]:
        return [case.check if isinstance(case.check, AnswerScore) else CaseFacts(case)]

    def check(self, side: Side) -> None:
        if side.proxy and self.player != "model":
            raise ConfigError("a side with a model of its own is a proxy; pass the model behind it as model=")
        (side.proxy or self.model).check()
        super().check(side)

    def check_case(self, name: str, case: Case) -> None:
        """Raise now if this case could not be played."""
        if self.player == "ideal reader" and _has_own_code(case):
            raise ConfigError(
                f"the ideal reader cannot play {name!r}, which has tools or a check of its own. Pass a "
                'language model, such as model="deepseek:deepseek-flash" or model="local".'
            )

    async def run(self, task: Case, recorder: Recorder) -> None:
        thread = recorder.thread()
        session, workspace = thread.session, Workspace(task, thread.stash, recorder.call)
        if workspace.tools:
            first, *others = workspace.tools
            first = replace(first, description=recorder.nonce + first.description)
            session.record(OfferTools((first, *others)))
        if system := recorder.nonce + task.system:
            session.append(Message("system", system))
        if task.context is not None:
            session.append(Message("user", task.context, origin="observation"))
        with session.hold("the agent"):
            for prompt in task.prompts:
                session.append(Message("user", prompt))
                while calls := (await recorder.complete(thread)).message.tool_calls:
                    if recorder.budget:
                        calls = calls[: recorder.budget.tool_calls - thread.meter.tool_calls]
                    for call in calls:
                        session.append(await workspace.run(call))
                    thread.notes |= dict.fromkeys(workspace.notes(), False)
        if thread.stash and not task.has_file_tools:
            thread.notes["the scenario has no read tool, so the model could not fetch what was cut"] = False


class Prepared(NamedTuple):
    """A case that was made before the study, and the counter that sized it."""

    case: Case
    counter: TokenCounter


class Cases:
    """Makes a scenario's cases for the checks before a study, and keeps them so that none is made twice.

    With `keep`, generated cases wait for their pairs as far as memory allows.
    """

    def __init__(self, scenario: Scenario, estimator: Estimator, *, keep: bool) -> None:
        self._scenario, self._estimator = scenario, estimator
        self._room = _KEPT_CHARACTERS if keep else 0
        self._kept: dict[int, Prepared] = {}
        self._only: Prepared | None = None

    def prepare(self, seed: int) -> Prepared:
        case = self._scenario.case(seed)
        prepared = Prepared(case, TokenCounter(self._estimator))
        self._room -= case.characters
        if not self._scenario.varies:
            self._only = prepared
        elif self._room > 0 and not _has_own_code(case):  # its tools may hold connections
            self._kept[seed] = prepared
        return prepared

    def take(self, seed: int) -> Prepared | None:
        return self._kept.pop(seed, self._only)


async def load_case(
    agent: Loop,
    scenario: Scenario,
    budget: Budget | None,
    seed: int,
    prepared: Prepared | None,
    counter: TokenCounter,
) -> Task:
    """With no `budget`, the case gets one of its own."""
    case = prepared.case if prepared else scenario.case(seed)
    if prepared:
        counter.learn(prepared.counter)
    return Task(
        work=case,
        # Cases that read alike may differ in their tools' state.
        id=fingerprint(case.fingerprint, seed) if case.tools and scenario.varies else case.fingerprint,
        name=scenario.name,
        checks=agent.checks(case),
        seed=seed,
        budget=budget or await sized_budget(agent, scenario, case, counter),
        renew=partial(_renew, scenario) if _has_own_code(case) else None,
        question=case.question_fingerprint if scenario.data_set else None,
        columns=scenario.data_set.columns(seed) if scenario.data_set else {},
    )


def _has_own_code(case: Case) -> bool:
    return bool(case.tools) or not isinstance(case.check, AnswerScore | None)


async def _renew(scenario: Scenario, task: Task, recorder: Recorder) -> Task:
    """The task with tools and a check that no other run has touched, made on the thread that uses them."""
    try:
        case: Case = await recorder.call(partial(scenario.case, task.seed or 0))
        if case.fingerprint != task.work.fingerprint:
            raise ScenarioError("its generator gave two different cases for one seed")
        tools = await recorder.call(case.tools) if callable(case.tools) else case.tools
        if callable(tools) or (case.tools and not tools):
            raise ScenarioError("the function that is passed as tools= must give a list of functions")
        case = case.replace(tools=tools) if callable(case.tools) else case
    except ScenarioError as error:
        raise SetupError(f"{scenario.name}: {error}") from None
    own_checks = [FunctionCheck(case.check)] if case.check else []
    return replace(task, work=case, checks=[*task.checks, *own_checks])


async def dry_run(
    case: Case, counter: TokenCounter, label: str | None = None, reducer: Reducer | None = None
) -> Meter:
    """The ideal reader's calls on this case, as if the model named `label` had made them."""
    reader = IdealReader()
    recorder = Recorder(reducer=reducer, model=reader.for_case(case), label=label, counter=counter)
    await Loop(reader).run(case, recorder)
    recorder.steps()
    return recorder.threads[0].meter


async def sized_budget(agent: Loop, scenario: Scenario, case: Case, counter: TokenCounter) -> Budget:
    """The default budget, grown until a model can take twice the baseline's path."""
    default = agent.least_budget
    if case.tools:  # no dry run may call them
        generous = {limit: most * len(case.task) for limit, most in vars(_WITH_OWN_TOOLS).items()}
        return Budget(**{limit: max(most, getattr(default, limit)) for limit, most in generous.items()})
    baseline = await dry_run(case, counter)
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
    fits_with_overrun = baseline.input_tokens <= budget.input_tokens * _LAST_CALL_OVERRUN
    if before_last_call < budget.input_tokens and fits_with_overrun:
        del needs["input_tokens"]
    for limit, need in needs.items():
        if (allowed := getattr(budget, limit)) < need:
            raise ScenarioError(
                f"the baseline of {name!r} cannot fit the budget: it needs {limit}={need:,} and has "
                f"{allowed:,}. Raise that limit, or leave the budget out to have one sized to the scenario."
            )
