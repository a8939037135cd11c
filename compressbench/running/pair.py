"""Plays one pair: the same case on every side, one side after the other."""

import secrets
import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from compressbench.engine.bill import spent
from compressbench.engine.meter import Meter
from compressbench.engine.records import FactRecord, Run
from compressbench.engine.schedule import Order, case_seed, side_order
from compressbench.engine.side import Side
from compressbench.models.base import Model
from compressbench.pricing.prices import Tariff
from compressbench.running import loop
from compressbench.running.crew import Crew, Keep
from compressbench.running.episode import Episode, Host, Trial
from compressbench.running.halt import recording_failure
from compressbench.running.rehearsal import rehearse, sized_budget
from compressbench.scenarios.case import Case
from compressbench.scenarios.scenario import Budget, Scenario
from compressbench.scenarios.scoring import answers, repeated_calls, score
from compressbench.scrub import scrub
from compressbench.session.tokens import Estimator, TokenCounter


@dataclass(frozen=True, kw_only=True)
class Design:
    """All that the pairs of one scenario have in common. With no `budget`, each case gets its own."""

    scenario: Scenario
    sides: tuple[Side, ...]
    model: Model | Host
    estimator: Estimator
    budget: Budget | None
    order: Order
    seed: int
    transcripts: bool
    isolate_cache: bool
    tariffs: Mapping[str, Tariff]
    secrets: tuple[str, ...]


def model_label(model: Model | Host) -> str:
    return model.model_label if isinstance(model, Host) else model.label


@dataclass(frozen=True)
class LivePair:
    """One repetition of a design. The sides in `finished` were played by an earlier study."""

    design: Design
    repetition: int
    finished: Collection[str] = ()

    async def play(self, crew: Crew, keep: Keep) -> None:
        design = self.design
        seed = case_seed(design.seed, self.repetition)
        case, counter = design.scenario.case(seed), TokenCounter(design.estimator)
        budget = design.budget or sized_budget(design.scenario, case, await rehearse(case, counter), counter)
        order = side_order(design.order, len(design.sides), self.repetition, design.seed)
        for position, side in enumerate(design.sides[index] for index in order):
            if side.name in self.finished:
                continue
            run = Run(
                side=side.name,
                repetition=self.repetition,
                seed=seed,
                position=position,
                case=case.fingerprint,
                status="cancelled",
            )
            try:
                async with crew.seats:
                    await self._run(run, side, case, budget, counter, crew)
            finally:
                keep(run)

    async def _run(
        self, run: Run, side: Side, case: Case, budget: Budget, counter: TokenCounter, crew: Crew
    ) -> None:
        design = self.design
        episode, meter = Episode(), Meter(counter, model_label(design.model))
        episode.session.name = f"{design.scenario.name}, {side.name}, repetition {self.repetition}"

        def account() -> None:
            meter.read(episode.session)
            if crew.purse:
                crew.purse.note(run.id, spent(meter.steps, design.tariffs))

        def before_call() -> None:
            if crew.purse:
                account()
                crew.purse.check()

        trial = Trial(
            case=case, reducer=side.reducer, budget=budget, counter=counter, before_call=before_call
        )
        started = time.perf_counter()
        try:
            with recording_failure(episode, design.secrets):
                await self._play(trial, episode, side, meter, crew)
        finally:
            run.seconds = time.perf_counter() - started - episode.waited
            account()
            run.steps = meter.steps
            self._write_down(run, episode, case)

    async def _play(self, trial: Trial, episode: Episode, side: Side, meter: Meter, crew: Crew) -> None:
        design = self.design
        if isinstance(design.model, Host):
            await design.model.play(trial, episode)
            return
        # Digits only, so that every nonce takes the same number of tokens.
        nonce = f"[run {secrets.randbelow(10**12):012}] " if design.isolate_cache else ""
        await loop.play(
            trial,
            episode,
            side.proxy or design.model,
            meter,
            turnstile=crew.turnstile,
            through_proxy=side.model is not None,
            nonce=nonce,
        )

    def _write_down(self, run: Run, episode: Episode, case: Case) -> None:
        session, keys = episode.session, self.design.secrets
        run.status, run.traceback = episode.status, episode.traceback
        run.error = episode.error and scrub(episode.error, keys)
        run.retries, run.reducer_seconds, run.sent = episode.retries, episode.reducer_seconds, episode.sent
        run.notes = [scrub(note, keys) for note in dict.fromkeys(episode.notes)]
        run.repeated_calls = repeated_calls(session)
        if run.status == "completed":
            run.answers = answers(session)
            run.facts = [
                FactRecord(
                    fact=result.name,
                    kind=result.kind,
                    value=result.value,
                    outcome=result.outcome,
                    fate=result.fate,
                    removed_at=result.removed_at,
                    depth=result.depth,
                    compactions=result.compactions,
                )
                for result in score(case, session)
            ]
        if self.design.transcripts:
            from compressbench.session.session import session_to_data

            run.transcript = session_to_data(session)
