"""The entry points. Each checks its arguments, sets up a study, and gives back its report."""

import inspect
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import KW_ONLY, asdict, dataclass, replace
from datetime import UTC, datetime
from functools import partial
from itertools import zip_longest
from typing import TYPE_CHECKING, Annotated, Any, ParamSpec, TypeVar

from compressbench.agents.loop import Cases, Loop, check_budget, dry_run, load_case, sized_budget
from compressbench.agents.own import AgentFunction, OwnAgent
from compressbench.agents.recorded import load_log_with_text
from compressbench.agents.replay import Replay
from compressbench.blocking import run_blocking
from compressbench.engine.bill import priced
from compressbench.engine.cached_runs import CachedRuns, entry_names, is_self_contained
from compressbench.engine.cost_cap import CostCap
from compressbench.engine.judge import Judge
from compressbench.engine.pair import Setup
from compressbench.engine.records import Section
from compressbench.engine.schedule import Fixed, Order, Settling, UntilSettled, case_seeds
from compressbench.engine.side import Side, Sides, as_sides, refuse_settings, side_records
from compressbench.engine.store import Store
from compressbench.engine.study import Experiment, Study, Transcripts, Watcher
from compressbench.errors import ConfigError
from compressbench.files import StrPath, check_writable
from compressbench.fingerprint import declared, fingerprint
from compressbench.logs.cache import LogCache, trim
from compressbench.logs.folders import GivenFolders
from compressbench.logs.read import LogSource
from compressbench.logs.selection import Projects, Selection, When
from compressbench.logs.workers import workers
from compressbench.models.base import Model
from compressbench.models.ideal import IdealReader
from compressbench.models.resolve import resolve_model
from compressbench.pricing.prices import Catalogue, PricesArgument, Tariff, billed_names
from compressbench.profiling import Logs, profiled_logs, selected_logs
from compressbench.report.report import Report
from compressbench.scenarios import about
from compressbench.scenarios.case import Budget, Case
from compressbench.scenarios.scenario import Scenario
from compressbench.scrub import scrub
from compressbench.session.session import Session
from compressbench.session.tokens import Estimator, PieceEstimator, TokenCounter, is_own_estimator
from compressbench.settings import (
    UNCHECKED,
    Count,
    CountOrZero,
    Name,
    Positive,
    check,
    check_fields,
    checked,
    listed,
)
from compressbench.text import count

if TYPE_CHECKING:
    from compressbench.report.profile import Profile

P = ParamSpec("P")
T = TypeVar("T")

REVISION = 4
"""Raise it when a change to the engine or to scoring makes new runs unlike old ones, to keep them apart."""

_EXECUTOR_CONCURRENCY = 32  # pairs handed to an executor at once, where no model sets the pace

Scenarios = Annotated[Scenario | Iterable[Scenario], UNCHECKED]
_Sides = Annotated[Sides, UNCHECKED]
_Prices = Annotated[PricesArgument, UNCHECKED]
_Executor = Annotated[Executor, "a concurrent.futures.Executor (for Dask, client.get_executor())"]
_Progress = Annotated[bool | Watcher | None, "True, False or a function"]
_Estimator = Annotated[Estimator, "an Estimator, such as PieceEstimator()"]
_Budget = Annotated[Budget, "a Budget, such as Budget(input_tokens=100_000)"]


@dataclass(repr=False)
class Comparison:
    """The arguments of `compare`, which documents them, and the study that they describe."""

    scenarios: Scenarios
    sides: _Sides
    _: KW_ONLY
    model: Annotated[Model | Loop | str | None, UNCHECKED] = None
    agent: Annotated[AgentFunction, "a function of (case, endpoint)"] | None = None
    repetitions: Count | UntilSettled = 1
    order: Order = "alternate"
    seed: CountOrZero = 0
    estimator: _Estimator | None = None
    budget: _Budget | None = None
    prices: _Prices = None
    max_cost: Positive | None = None
    concurrency: Count | None = None
    store: Annotated[StrPath, "a folder's path"] | None = None
    executor: _Executor | None = None
    transcripts: Transcripts = False
    progress: _Progress = None
    isolate_cache: bool = False

    def __post_init__(self) -> None:
        check_fields(self)
        self.all_scenarios, self.all_sides = as_scenarios(self.scenarios), as_sides(self.sides)
        self._estimator, model = self.estimator or PieceEstimator(), self.model
        self.loop = (
            model
            if isinstance(model, Loop)
            else Loop(IdealReader() if model is None else resolve_model(model))
        )
        self._until = self.repetitions if isinstance(self.repetitions, UntilSettled) else None
        self._most = self.repetitions.max if isinstance(self.repetitions, UntilSettled) else self.repetitions
        if self.agent:
            if isinstance(model, Loop):
                raise ConfigError(f"{model.label} is an agent already; with agent=, pass the model itself")
            self.loop = OwnAgent(self.loop.model, function=self.agent, any_form=isinstance(model, str))
        else:
            refuse_settings(self.all_sides)
        self._ideal = self.loop.player == "ideal reader"
        checks = (scenario.case(0).check for scenario in self.all_scenarios if not scenario.built_in)
        self._judges = [one.model for one in checks if isinstance(one, Judge)]
        self.tariffs = _tariffs(
            Catalogue(self.prices), self.loop.model, self.all_sides, self.max_cost, self._judges
        )

    def study(self) -> Study:
        """Everything that can be checked is checked here, before any model is called."""
        agent, sides = self.loop, self.all_sides
        if self.isolate_cache and agent.player == "host":
            raise ConfigError(f"isolate_cache cannot change the requests of {agent.label}")
        for side in sides:
            agent.check(side)
        for judge in self._judges:
            judge.check()
        holders: list[Model | Side] = [agent.model, *sides, *self._judges]
        setup = Setup(
            agent=agent,
            estimator=self._estimator,
            secrets=tuple(key for holder in holders for key in holder.secrets()),
            transcripts=bool(self.transcripts),
            isolate_cache=self.isolate_cache,
        )

        async def experiments() -> list[Experiment]:
            return [await self._experiment(scenario, setup) for scenario in self.all_scenarios]

        prepared = run_blocking(experiments())
        if self.store is not None:
            check_writable(self.store)
        usual = _EXECUTOR_CONCURRENCY if self.executor and self._ideal else agent.concurrency
        return Study(
            prepared,
            sides,
            setup,
            make_report=partial(Report, transcripts=self.transcripts is True),
            concurrency=self.concurrency or usual,
            executor=self.executor,
            cap=CostCap(self.max_cost, self.tariffs) if self.max_cost else None,
            progress=self.progress,
        )

    async def _experiment(self, scenario: Scenario, setup: Setup) -> Experiment:
        agent, given = self.loop, self.budget or scenario.budget
        seeds, cases = self.seeds(scenario), Cases(scenario, self._estimator, keep=not self.executor)
        case, counter = cases.prepare(seeds[0])
        agent.check_case(scenario.name, case)
        budget, own_code = await self.budget_for(scenario, case, counter), [scenario.identity_of(case)]
        users_own = scenario.varies and not scenario.built_in
        for seed in seeds[1:] if users_own else ():
            case, counter = cases.prepare(seed)  # a bad one must not waste paid calls
            agent.check_case(scenario.name, case)
            own_code.append(scenario.identity_of(case))
            if given:
                await self.budget_for(scenario, case, counter)
        # The case of seed 0 stands for the scenario, so that studies with other seeds can be pooled.
        sample, identity = scenario.case(0), declared(agent)
        sides = side_records(
            self.all_sides, setup.secrets, setup_declared=bool(identity) and None not in own_code
        )
        shared = (identity or agent.label, self._estimator, given, self.isolate_cache, sides[0].fingerprint)
        code = [scenario.identity_of(sample)] if sample.tools or sample.check else []
        section = Section(
            scenario=scenario.name,
            fingerprint=fingerprint(REVISION, sample.fingerprint, *shared, *code),
            about=about(scenario, sample),
            player=agent.player,
            model=scrub(agent.label, setup.secrets),
            estimator=scrub(repr(self._estimator), setup.secrets),
            varies=scenario.varies,
            order=self.order,
            settling_tolerance=self._until.tolerance if self._until else None,
            budget={limit: float(value) for limit, value in asdict(budget).items()},
            files=list(sample.files),
            sides=sides,
            tariffs=self.tariffs,
            notes=list(self._row_notes(scenario)),
            created=_now(),
        )
        key = fingerprint(scenario.name, self.order, self.seed)
        load = partial(load_case, agent, scenario, given if users_own else budget)
        return Experiment(
            section=section,
            schedule=Settling(
                section,
                replace(self._until, max=len(seeds)),
                self.order,
                self.seed,
                among_others=len(self.all_scenarios) > 1,
            )
            if self._until
            else Fixed(total=len(seeds), sides=len(sides), order=self.order, seed=self.seed),
            loader=lambda repetition: partial(load, seeds[repetition], cases.take(seeds[repetition])),
            store=None
            if self.store is None
            else Store(self.store, key, section, transcripts=self.transcripts is True),
        )

    def seeds(self, scenario: Scenario) -> list[int]:
        return case_seeds(self.seed, self._most, len(scenario.data_set.rows) if scenario.data_set else None)

    def _row_notes(self, scenario: Scenario) -> Iterator[str]:
        if (data := scenario.data_set) and data.repeats:
            yield f"{scenario.name}: left out {count(data.repeats, 'row')} that only repeated an earlier one."
        if data and len(data.rows) < self._most and not self._until:
            yield (
                f"{scenario.name} has {count(len(data.rows), 'row')}, so it ran that many pairs and not "
                f"{self._most:,}: repeating a row is no new evidence."
            )

    async def budget_for(self, scenario: Scenario, case: Case, counter: TokenCounter) -> Budget:
        """The budget that was given, if the baseline fits it, or else one sized to the case."""
        if not (budget := self.budget or scenario.budget):
            return await sized_budget(self.loop, scenario, case, counter)
        if self.all_sides[0].reducer is None and not (self.agent or case.tools):
            check_budget(scenario.name, budget, await dry_run(case, counter), ideal=self._ideal)
        return budget


def takes_arguments_of(source: Callable[P, Any]) -> Callable[[Callable[..., T]], Callable[P, T]]:
    """Give a function the parameters of `source`, for type checkers and for `help`."""

    def decorate(function: Callable[..., T]) -> Callable[P, T]:
        returned = inspect.signature(function).return_annotation
        vars(function)["__signature__"] = inspect.signature(source).replace(return_annotation=returned)
        return function

    return decorate


@takes_arguments_of(Comparison)
def compare(*args: Any, **kwargs: Any) -> Report:
    """Run the same task with compression off and on, and report savings against lost facts.

    It works inside Jupyter's running loop. An interrupt returns what has finished. An error that stops the
    study, such as an empty balance, carries what had finished as its `report`.

    Args:
        scenarios: One `Scenario` or several.
        sides: A reducer or a `Side`, a list of them, or a dict of them by name. A baseline named `off` is
            added, unless the first side has no reducer or the list holds only several `Side`.
        model: A model, or a name such as `"deepseek:deepseek-flash"`. Left out, the ideal reader.
        agent: Your own agent, as a function `(case, endpoint)`, sync or async, that calls its model at the
            `Endpoint` and returns its answer. Left out, the built-in loop.
        repetitions: Pairs for each scenario, or `UntilSettled()`. Each gets a new case where the scenario
            can make one.
        order: Which side runs first: `alternate` (rotating), `fixed` or `random`.
        seed: Decides the cases, and a random order.
        estimator: The ruler for tokens. Left out, `PieceEstimator()`.
        budget: Limits for each run. Left out, the scenario's own, or one sized to it.
        prices: `Prices` or a model's name for the conversation's model, or a mapping of them by model.
        max_cost: Dollars. No call starts that is expected to pass them, and the report holds what is done.
        concurrency: Pairs at once. The sides of one pair always run one after the other.
        store: A folder that keeps each reply and run, so that no later study pays for them again.
        executor: Any `concurrent.futures.Executor`, to run pairs in other processes or machines.
        transcripts: Keep each run's conversation, in the report and in what is saved. With `"memory"`,
            nothing that is saved or stored holds them.
        progress: Whether to show a bar, or a function that is given a `Progress` after each pair.
        isolate_cache: Start each run's requests with a nonce, so that no side warms another's cache.

    Examples:
        >>> report = cb.compare(cb.scenarios.large_read(size=4000), cb.LineReducer(limit=1000))
        >>> report.runs[["side", "facts_correct"]].values.tolist()
        [['off', 3], ['on', 2]]
    """
    return Comparison(*args, **kwargs).study().run()


@takes_arguments_of(Comparison)
async def acompare(*args: Any, **kwargs: Any) -> Report:
    """`compare` on the caller's own event loop, with the same arguments.

    Examples:
        >>> import asyncio
        >>> len(asyncio.run(cb.acompare(cb.scenarios.large_read(size=2000), cb.Control())).runs)
        2
    """
    return await Comparison(*args, **kwargs).study().play()


@checked
def replay(
    sessions: Logs,
    sides: _Sides,
    *,
    since: When = None,
    until: When = None,
    project: Projects = None,
    prices: _Prices = None,
    estimator: _Estimator | None = None,
    max_cost: Positive | None = None,
    timeout: Positive = 180,
    executor: _Executor | None = None,
    transcripts: Transcripts = False,
    progress: _Progress = None,
) -> Report:
    """Apply reducers at every recorded call of real agent logs, and report tokens, cost and lost values.

    No model is called unless a reducer does so. A session that cannot be read is listed and skipped.

    Args:
        sessions: Log files, folders of them or `Session`s. Each session is one pair.
        sides: As for `compare`.
        since: As for `profile`, and so are `until` and `project`.
        prices: Left out, the list prices of the logs' models.
        estimator: Sizes what the logs' usage does not.
        max_cost: Dollars that the reducers' own model calls may spend.
        timeout: The seconds that a reducer may take over one call, apart from its model calls.
        executor: Any `concurrent.futures.Executor`, to replay logs in other processes or machines.
        transcripts: As for `compare`. Without them, a saved report holds no text from the logs.
        progress: As for `compare`.

    Examples:
        >>> report = cb.replay("fixtures/logs/slow-stock-query.jsonl", cb.MaskOldResults(keep=2))
        >>> report.runs["input_tokens"].is_monotonic_decreasing
        True
    """
    arms, agent, catalogue = as_sides(sides), Replay(), Catalogue(prices)
    refuse_settings(arms)
    sources, unread = selected_logs(
        sessions, Selection.of(since, until, project), prices, estimator, progress
    )
    for side in arms:
        agent.check(side)
    setup = Setup(
        agent=agent,
        estimator=estimator or PieceEstimator(),
        secrets=tuple(key for side in arms for key in side.secrets()),
        transcripts=bool(transcripts),
        timeout=timeout,
    )
    records = side_records(arms, setup.secrets, setup_declared=True)
    section = Section(
        scenario="replay",
        fingerprint=fingerprint(REVISION, "replay", setup.estimator, records[0].fingerprint),
        player="replay",
        model="as recorded",
        estimator=scrub(repr(setup.estimator), setup.secrets),
        varies=True,
        order="fixed",
        sides=records,
        notes=unread,
        created=_now(),
    )
    experiment = Experiment(
        section=section,
        schedule=Fixed(total=len(sources), sides=len(arms)),
        loader=lambda repetition: partial(load_log_with_text, sources[repetition]),
        cached=_cached_runs(sources, section, arms, setup),
    )

    def make_report(sections: list[Section]) -> Report:
        # Only now are the logs' models known.
        return Report([priced(one, catalogue) for one in sections], transcripts=transcripts is True)

    can_move = is_own_estimator(setup.estimator) and all(map(is_self_contained, arms))
    unseen = _unseen(sources, experiment.cached) if can_move and not executor else []
    with workers(unseen, passes=2 + len(arms)) as pool:
        report = Study(
            [experiment],
            arms,
            setup,
            make_report=make_report,
            # Each process takes one log at a time, so that memory follows the largest and not their total.
            concurrency=_EXECUTOR_CONCURRENCY if executor or pool else 1,
            executor=executor or pool,
            cap=CostCap(max_cost, _tariffs(catalogue, None, arms, max_cost)) if max_cost else None,
            progress=progress,
        ).run()
    trim()
    return report


def _cached_runs(
    sources: Sequence[LogSource | Session], section: Section, sides: Sequence[Side], setup: Setup
) -> list[CachedRuns | None]:
    if setup.transcripts or not is_own_estimator(setup.estimator):
        return []
    names, list_prices = entry_names(section, sides), Catalogue()
    return [CachedRuns(cache, names, list_prices) if cache else None for cache in map(LogCache.of, sources)]


def _unseen(sources: Sequence[LogSource | Session], cached: Sequence[CachedRuns | None]) -> list[LogSource]:
    """The log files that have a side still to play."""
    return [
        source
        for source, runs in zip_longest(sources, cached)
        if isinstance(source, LogSource) and (runs is None or runs.missing)
    ]


@checked
def profile(
    logs: Logs,
    *,
    since: When = None,
    until: When = None,
    project: Projects = None,
    prices: _Prices = None,
    estimator: _Estimator | None = None,
    progress: _Progress = None,
) -> "Profile":
    """Show where the tokens and dollars of real agent logs went. It needs no reducer and no key.

    Each message is charged for its write and for every later read, so the parts add up to the bill of a
    replay's baseline. A session that cannot be read is listed and skipped.

    Args:
        logs: Log files, folders of them or `Session`s.
        since: Take only sessions that began then or later, each of them whole. It is a date, a datetime, or
            text such as `"2026-03-04"`, `"2026-03"`, `"7d"` or `"yesterday"`, in this machine's time zone.
        until: Take only sessions that began by then. A day or a month is included to its end.
        project: Take only sessions of this project, or of these. A project is a folder's last name.
        prices: Left out, the list prices of the logs' models.
        estimator: Sizes what the logs' usage does not.
        progress: Whether to show a bar, or a function that is given a `Progress` after each log. Its `stop()`
            ends the work with an error.

    Examples:
        >>> profile = cb.profile("fixtures/logs/slow-stock-query.jsonl")
        >>> bool(profile.by("tool")["tokens"].sum() == profile.tokens)
        True
    """
    from compressbench.analysis.profile import Spending
    from compressbench.report.profile import Profile

    catalogue, given = Catalogue(prices), list[Any](listed(logs))
    selected = profiled_logs(given, Selection.of(since, until, project), catalogue, estimator, progress)
    folders = GivenFolders(item for item in given if isinstance(item, str | os.PathLike))
    names = [folders.name(one.path) if isinstance(one, LogSource) else None for one in selected.profiles]
    spending = Spending.of_logs(list(selected.profiles.values()), names, catalogue)
    models = {model for log in selected.profiles.values() for model in log.models}
    return Profile(spending, [*selected.warnings, *catalogue.unused(models)])


def _tariffs(
    catalogue: Catalogue,
    main: Model | None,
    sides: Sequence[Side],
    max_cost: float | None,
    judges: Sequence[Model] = (),
) -> dict[str, Tariff]:
    """For the models that a study calls. A cap on the cost needs them all."""
    models = {
        model.label: model
        for model in [main, *judges, *(m for side in sides for m in side.models())]
        if model
    }
    found: Mapping[str, Tariff | None] = {
        name: catalogue.tariff(name, main=main is not None and label == main.label)
        for label in models
        for name in billed_names(label)  # only a reply tells the mode
    }
    unpriced = [name for name, model in models.items() if not (found[name] or isinstance(model, IdealReader))]
    if max_cost and unpriced:
        raise ConfigError(f"max_cost needs a price for {', '.join(unpriced)}; pass prices=")
    return {label: tariff for label, tariff in found.items() if tariff}


def as_scenarios(given: Scenarios) -> list[Scenario]:
    scenarios: list[Scenario] = []
    for scenario in listed(given):
        if not isinstance(scenario, Scenario):
            name = getattr(scenario, "__name__", None)
            hint = f"call it: {name}()" if name else "use Scenario.from_file or a function of cb.scenarios"
            raise ConfigError(f"expected a Scenario, not {name or scenario!r}; {hint}")
        if check("a scenario's name", Name, scenario.name) in (other.name for other in scenarios):
            raise ConfigError(f"two scenarios are named {scenario.name!r}, and unlike ones are never pooled")
        scenarios.append(scenario)
    if not scenarios:
        raise ConfigError("a comparison needs at least one scenario")
    return scenarios


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")
