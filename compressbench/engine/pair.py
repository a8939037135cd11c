"""One pair: an agent plays the same task on every side, one side after the other."""

import asyncio
import inspect
import secrets
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

from compressbench.engine import removal
from compressbench.engine.cached_runs import CachedRuns
from compressbench.engine.judge import Judging
from compressbench.engine.recorder import Limits, Recorder, StopRun
from compressbench.engine.records import RAN_LATER, Run
from compressbench.engine.side import Side
from compressbench.engine.store import Replies, StoredPair, StoredReply
from compressbench.errors import ConfigError, ContextOverflowError, ModelError, SetupError
from compressbench.models.base import Model
from compressbench.scenarios.case import Budget, Case
from compressbench.scenarios.checks import Check, RunView
from compressbench.scenarios.scoring import answers, repeated_calls
from compressbench.scrub import describe_error, scrub, scrub_data, scrubber, trace
from compressbench.session.session import Session, session_to_data
from compressbench.session.tokens import Estimator, TokenCounter

T = TypeVar("T")


class Agent(ABC, Generic[T]):
    """What plays a run: the built-in loop, a recorded log, or a harness. `T` is what it works on."""

    model: Model | None = None
    patience: ClassVar[float] = 1.0
    """The seconds that it may go without a call once its time budget is spent."""

    @abstractmethod
    async def run(self, task: T, recorder: Recorder) -> None:
        """Play one run. A `SetupError` stops the study; any other error ends only the run."""

    def check(self, side: Side) -> None:
        """Raise now if this side could not be played."""
        if side.cache_ttl and self.model:
            raise ConfigError(f"side {side.name!r} has a cache_ttl, which needs a log's pauses; use replay")
        if side.reducer:
            side.reducer.check()


@dataclass(frozen=True)
class LogNote:
    """Something about a log for the report's warnings. One that is `skipped` has no runs."""

    log: str
    text: str
    skipped: bool = False


@dataclass(frozen=True, kw_only=True)
class Task:
    """What every side of a pair gets. `work` goes to the agent, and `id` is its fingerprint.

    `renew` gives one run its own copy, where tools or a check have state.
    """

    work: Any
    id: str
    name: str
    checks: Sequence[Check]
    seed: int | None = None
    log: str | None = None
    budget: Budget | None = None
    notes: Sequence[LogNote] = ()
    sources: Sequence[Path] = ()
    question: str | None = None
    columns: Mapping[str, Any] = field(default_factory=dict)
    renew: Callable[["Task", Recorder], Awaitable["Task"]] | None = None


Loader = Callable[[TokenCounter], Awaitable[Task | LogNote]]
Record = Run | StoredReply | LogNote
Keep = Callable[[Record], None]


@dataclass(frozen=True, kw_only=True)
class Setup:
    """What all pairs of a study have in common. `timeout` replaces the agent's own patience."""

    agent: Agent[Any]
    estimator: Estimator
    secrets: tuple[str, ...]
    transcripts: bool
    isolate_cache: bool = False
    timeout: float | None = None


@dataclass(frozen=True, kw_only=True)
class Pair:
    """It can be pickled, so an executor's worker can play it. `key` tells it from a study's other pairs."""

    setup: Setup
    key: object
    repetition: int
    sides: Sequence[Side]
    load: Loader
    stored: StoredPair | None = None
    cached: CachedRuns | None = None

    @property
    def is_stored(self) -> bool:
        return bool(self.stored) and all(self.stored and side.name in self.stored.runs for side in self.sides)

    async def play(self, limits: Limits, keep: Keep) -> None:
        """Hand each reply and each run to `keep` as soon as it exists."""
        counter = TokenCounter(self.setup.estimator)
        if isinstance(task := await self.load(counter), LogNote):
            keep(task)
            return
        for note in task.notes:
            keep(note)
        ran = list(self.stored.first_study) if self.stored else []
        sides = sorted(self.sides, key=lambda side: ran.index(side.name) if side.name in ran else len(ran))
        for position, side in enumerate(sides):
            if (run := self.stored and self.stored.runs.get(side.name)) and run.case == task.id:
                keep(replace(run, position=position))
                continue
            run = Run(
                side=side.name,
                repetition=self.repetition,
                seed=task.seed,
                position=position,
                case=task.id,
                log=task.log,
                question=task.question,
                columns=dict(task.columns),
                status="cancelled",
            )
            try:
                async with limits.running:
                    await self._play(run, task, self._recorder(run, task, side, counter, limits, keep))
            finally:
                keep(run)
            if self.cached:
                self.cached.save(run, [note.text for note in task.notes], task.sources)

    def _recorder(
        self, run: Run, task: Task, side: Side, counter: TokenCounter, limits: Limits, keep: Keep
    ) -> Recorder:
        main = self.setup.agent.model
        model = side.proxy or main
        nonce = self.stored.nonce(run) if self.stored else secrets.randbits(64)
        return Recorder(
            reducer=side.reducer,
            model=model.for_case(task.work) if model else None,
            label=main.label if main else None,
            counter=counter,
            budget=task.budget,
            limits=limits,
            replies=Replies(self.stored, run, keep) if self.stored else None,
            through_proxy=side.model is not None,
            cache_ttl=side.cache_ttl,
            settings=side.settings,
            # Digits only, so that every nonce takes the same number of tokens.
            nonce=f"[run {nonce % 10**12:012}] " if self.setup.isolate_cache else "",
            key=(self.key, side.name),
            secrets=[*self.setup.secrets],
        )

    async def _play(self, run: Run, task: Task, recorder: Recorder) -> None:
        setup, case = self.setup, task.work if isinstance(task.work, Case) else None
        try:
            with recording_failure(run, recorder.secrets):
                async with recorder.time_limit(setup.timeout or setup.agent.patience):
                    task = await task.renew(task, recorder) if task.renew else task
                    await setup.agent.run(task.work, recorder)
                session = _session(recorder)
                run.answers = recorder.answers or (answers(session) if case else [])
                await _score(run, task, session, recorder, setup.agent.model)
                run.status = "completed"
        finally:
            session = _session(recorder)
            session.name = (
                session.name if run.log else f"{task.name}, {run.side}, repetition {run.repetition}"
            )
            run.repeated_calls = repeated_calls(session) if case else 0
            run.transcript = session_to_data(session) if setup.transcripts else None
            self._fill_in(run, recorder)
            recorder.close()

    def _fill_in(self, run: Run, recorder: Recorder) -> None:
        keys, public = recorder.secrets, scrubber(recorder.secrets)
        recorder.note_cost()
        run.steps, run.retries, run.sent = recorder.steps(), recorder.retries, scrub_data(recorder.sent, keys)
        run.seconds = recorder.stopwatch.seconds if recorder.model else None
        run.reducer_seconds = recorder.reducer_seconds
        removals = [thread.meter.removal() for thread in recorder.threads]
        run.parts, by_tool = removal.total(removals), removal.tool_total(removals)
        run.tool_tokens = {public(tool): tokens for tool, tokens in by_tool.items()}
        notes = {public(n): private for thread in recorder.threads for n, private in thread.notes.items()}
        run.notes, run.private_notes = list(notes), [note for note, private in notes.items() if private]
        if self.stored:
            self._relate_to_store(run, self.stored, recorder.replies)

    def _relate_to_store(self, run: Run, stored: StoredPair, replies: Replies | None) -> None:
        """Note if the run ended in a later study than another side of its pair began in."""
        study = stored.first_study.get(run.side, stored.study)
        if replies and (last := replies.last):
            run.id = last.run if run.settled else run.id  # played again from the store, it is the same run
            study = last.study
        others = (stored.first_study.get(side.name, study) for side in self.sides if side.name != run.side)
        if run.settled and any(other < study for other in others):
            run.notes.append(RAN_LATER)


async def _score(run: Run, task: Task, session: Session, recorder: Recorder, model: Model | None) -> None:
    """Checks have a recorder of their own, so that neither their time nor their calls are the side's."""
    case, judging = task.work if isinstance(task.work, Case) else None, Judging(recorder)
    view = RunView(session=session, case=case, answers=run.answers[:], call=judging.call, ask=judging.ask)
    try:
        with recorder.stopwatch.paused():
            if case and model:
                coined = case.with_coined(run.answers)
                run.restated = await judging.restatements(model, coined, run.answers)
                view = replace(view, restated=run.restated)
            for check in task.checks:
                scores = check.score(view)
                run.facts += await scores if inspect.isawaitable(scores) else scores
    finally:
        run.judge_steps = judging.steps()


def _session(recorder: Recorder) -> Session:
    """The run's main conversation, with the others as its threads."""
    main, *others = [thread.session for thread in recorder.threads] or [Session()]
    main.threads = {other.name: other for other in others}
    return main


@contextmanager
def recording_failure(run: Run, secrets: Sequence[str] = ()) -> Iterator[None]:
    """Write a failure into the run. Only a cancellation or a `SetupError` goes on, to stop the study."""
    try:
        yield
    except BaseException as raised:
        error, run.facts = raised, run.facts if run.answers else []
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, StopRun):
            run.status, run.error = error.status, scrub(str(error), secrets)
        elif isinstance(error, asyncio.CancelledError | KeyboardInterrupt):
            run.status, run.error = "cancelled", "the study was stopped"
            raise
        else:
            run.status = "overflow" if isinstance(error, ContextOverflowError) else "error"
            run.error = ("the check failed with " if run.answers else "") + describe_error(error, secrets)
            run.traceback = None if isinstance(error, ModelError) else trace(error)
            if isinstance(error, SetupError):
                raise error from None
