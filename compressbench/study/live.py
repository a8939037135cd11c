"""A comparison in which a model, or the ideal reader, plays every run."""

from collections.abc import Iterable, Iterator
from concurrent.futures import Executor
from dataclasses import asdict, dataclass, replace
from functools import partial

from compressbench.engine.bill import spent
from compressbench.engine.records import Run, Section
from compressbench.engine.schedule import ORDERS, Order, case_seed
from compressbench.engine.side import Sides, as_sides
from compressbench.engine.store import Store
from compressbench.errors import ConfigError
from compressbench.files import StrPath, check_writable
from compressbench.fingerprint import fingerprint
from compressbench.models.base import Model
from compressbench.models.ideal import IdealReader
from compressbench.models.resolve import resolve_model
from compressbench.pricing.prices import Catalogue, PricesArgument
from compressbench.running.crew import Keep, Purse, Remark
from compressbench.running.dispatch import EXECUTOR_CONCURRENCY, Pair
from compressbench.running.episode import Host
from compressbench.running.pair import Design, LivePair, model_label
from compressbench.running.rehearsal import check_budget, rehearse, sized_budget
from compressbench.running.setup import as_estimator, helper_models, now, side_records, side_secrets
from compressbench.scenarios.case import Case
from compressbench.scenarios.scenario import Budget, Scenario
from compressbench.scrub import scrub
from compressbench.session.tokens import Estimator, TokenCounter
from compressbench.settings import check_choice, check_int, check_name, check_number
from compressbench.study.base import Study, Transcripts
from compressbench.study.progress import ProgressArgument
from compressbench.version import __version__

Scenarios = Scenario | Iterable[Scenario]


@dataclass(frozen=True)
class _Part:
    """One scenario's share of the study. `key` is what its runs are stored under."""

    design: Design
    section: Section
    key: str


class LiveStudy(Study):
    """Takes the arguments of `compare`, which documents them."""

    def __init__(
        self,
        scenarios: Scenarios,
        sides: Sides,
        *,
        model: Model | Host | str | None = None,
        repetitions: int = 1,
        order: Order = "alternate",
        seed: int = 0,
        estimator: Estimator | None = None,
        budget: Budget | None = None,
        prices: PricesArgument = None,
        max_cost: float | None = None,
        concurrency: int | None = None,
        store: StrPath | None = None,
        executor: Executor | None = None,
        transcripts: Transcripts = False,
        progress: ProgressArgument = None,
        isolate_cache: bool = False,
    ) -> None:
        check_int("repetitions", repetitions)
        check_int("seed", seed, minimum=0)
        check_choice("order", order, ORDERS)
        if max_cost is not None:
            check_number("max_cost", max_cost)
        if not isinstance(budget, Budget | None):
            raise ConfigError(
                f"budget must be a Budget, such as Budget(input_tokens=100_000), not {budget!r}"
            )
        self.scenarios, self.sides = _as_scenarios(scenarios), as_sides(sides)
        self.model = model if isinstance(model, Host) else resolve_model(model or IdealReader())
        self.label, self.ideal = model_label(self.model), isinstance(self.model, IdealReader)
        self.repetitions, self.seed, self.estimator = int(repetitions), int(seed), as_estimator(estimator)
        self._order, self._budget, self._isolate_cache = order, budget, isolate_cache
        self._store = None if store is None else Store(store)
        catalogue = Catalogue(prices)
        labels = dict.fromkeys([self.label, *(helper.label for helper in helper_models(self.sides))])
        found = {label: catalogue.tariff(label, main=label == self.label) for label in labels}
        self.tariffs = {label: tariff for label, tariff in found.items() if tariff}
        unpriced = [
            label
            for label in labels
            if label not in self.tariffs and not (self.ideal and label == self.label)
        ]
        if max_cost is not None and unpriced:
            raise ConfigError(f"max_cost needs a price for {', '.join(unpriced)}; pass prices=")
        usual = EXECUTOR_CONCURRENCY if executor and self.ideal else self.model.concurrency
        super().__init__(
            concurrency=usual if concurrency is None else concurrency,
            executor=executor,
            transcripts=transcripts,
            progress=progress,
            purse=None if max_cost is None else Purse(max_cost),
        )

    async def prepare(self) -> Iterable[tuple[Pair, Keep]]:
        self._check_players()
        parts = [await self._part(scenario) for scenario in self.scenarios]
        for part in parts:
            await self._check_cases_and_resume(part)
        if self._store:
            check_writable(self._store.folder)
        self.sections = [part.section for part in parts]
        self.total = len(parts) * self.repetitions
        pairs = list(self._unfinished(parts))
        self.done = self.total - len(pairs)
        return pairs

    async def budget_for(self, scenario: Scenario, case: Case) -> Budget:
        """The budget that was given, if the baseline fits it, or else one sized to the case."""
        baseline = await rehearse(case, counter := TokenCounter(self.estimator))
        if not (budget := self._budget or scenario.budget):
            return sized_budget(scenario, case, baseline, counter)
        if self.sides[0].reducer is None:
            check_budget(scenario.name, budget, baseline, ideal=self.ideal)
        return budget

    def _check_players(self) -> None:
        proxies = [proxy for side in self.sides if (proxy := side.proxy)]
        if proxies and not (isinstance(self.model, Model) and not self.ideal):
            raise ConfigError("a side with a model of its own is a proxy; pass the model behind it as model=")
        if isinstance(self.model, Host):
            if self._isolate_cache:
                raise ConfigError(f"isolate_cache cannot change the requests of {self.model.label}")
            for side in self.sides:
                self.model.check(side.reducer)
            return
        for model in (self.model, *proxies):
            model.check()
        for side in self.sides:
            if side.reducer:
                side.reducer.check()

    async def _part(self, scenario: Scenario) -> _Part:
        model, secrets = self.model, (*self.model.secrets(), *side_secrets(self.sides))
        budget = await self.budget_for(scenario, scenario.case(case_seed(self.seed, 0)))
        sizes_vary = scenario.varies and not scenario.built_in
        design = Design(
            scenario=scenario,
            sides=self.sides,
            model=model,
            estimator=self.estimator,
            budget=(self._budget or scenario.budget) if sizes_vary else budget,
            order=self._order,
            seed=self.seed,
            transcripts=self.keeps_transcripts,
            isolate_cache=self._isolate_cache,
            tariffs=self.tariffs,
            secrets=secrets,
        )
        # The case of seed 0 stands for the scenario, so that studies with other seeds can be pooled.
        sample, sides = scenario.case(0), side_records(self.sides, secrets)
        given = (model, self.estimator, self._budget or scenario.budget, self._isolate_cache)
        section = Section(
            scenario=scenario.name,
            fingerprint=fingerprint(sample.fingerprint, sides[0].fingerprint, *given),
            player="ideal reader" if self.ideal else "host" if isinstance(model, Host) else "model",
            model=f"{self.label} in {model.label}" if isinstance(model, Host) else self.label,
            estimator=scrub(repr(self.estimator), secrets),
            varies=scenario.varies,
            order=self._order,
            budget={limit: float(value) for limit, value in asdict(budget).items()},
            files=list(sample.files),
            sides=sides,
            tariffs=self.tariffs,
            created=now(),
        )
        arms = [(side.name, side.fingerprint) for side in sides]
        schedule = (self._order, self.seed, self.saves_transcripts, __version__)
        return _Part(design, section, fingerprint(scenario.name, section.fingerprint, arms, schedule))

    async def _check_cases_and_resume(self, part: _Part) -> None:
        """Make each case now where a bad one could waste paid calls, or a stored run could be stale."""
        stored = self._store.section(part.key) if self._store else None
        scenario = part.design.scenario
        runs = (
            [run for run in stored.runs if run.settled and run.repetition < self.repetitions]
            if stored
            else []
        )
        numbers = {run.repetition for run in runs} if scenario.built_in else range(self.repetitions)
        cases = {}
        for number in numbers:
            cases[number] = (case := scenario.case(case_seed(self.seed, number))).fingerprint
            if part.design.budget and scenario.varies and not scenario.built_in:
                await self.budget_for(scenario, case)
        for run in runs:
            if run.case == cases[run.repetition]:
                part.section.runs.append(run)
                self._charge(run)

    def _unfinished(self, parts: list[_Part]) -> Iterator[tuple[Pair, Keep]]:
        finished = [{(run.repetition, run.side) for run in part.section.runs} for part in parts]
        # Repetition by repetition, so that a study that is stopped has covered its scenarios evenly.
        for repetition in range(self.repetitions):
            for part, stored in zip(parts, finished, strict=True):
                done = [side.name for side in self.sides if (repetition, side.name) in stored]
                if len(done) < len(self.sides):
                    yield LivePair(part.design, repetition, done), partial(self._keep, part)

    def _keep(self, part: _Part, run: Run | Remark) -> None:
        assert isinstance(run, Run)
        part.section.runs.append(run)
        self._charge(run)
        if self._store:
            self._store.add(
                part.key, part.section, run if self.saves_transcripts else replace(run, transcript=None)
            )

    def _charge(self, run: Run) -> None:
        if self.purse:
            self.purse.note(run.id, spent(run.steps, self.tariffs))


def _as_scenarios(given: Scenarios) -> list[Scenario]:
    scenarios = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    for scenario in scenarios:
        if not isinstance(scenario, Scenario):
            name = getattr(scenario, "__name__", None)
            hint = f"call it: {name}()" if name else "use Scenario.from_file or a function of cb.scenarios"
            raise ConfigError(f"expected a Scenario, not {name or scenario!r}; {hint}")
        check_name("a scenario's name", scenario.name)
    names = [scenario.name for scenario in scenarios if isinstance(scenario, Scenario)]
    if not names:
        raise ConfigError("a comparison needs at least one scenario")
    if twice := [name for name in names if names.count(name) > 1]:
        raise ConfigError(f"two scenarios are named {twice[0]!r}, and unlike scenarios are never pooled")
    return [scenario for scenario in scenarios if isinstance(scenario, Scenario)]
