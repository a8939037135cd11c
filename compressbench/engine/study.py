"""The study: it plays the pairs that its schedules give, here or on an executor, and keeps their runs."""

import asyncio
import pickle
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

from compressbench.blocking import collecting_rarely, run_blocking
from compressbench.engine.bill import spent
from compressbench.engine.cached_runs import CachedRuns
from compressbench.engine.cost_cap import CostCap
from compressbench.engine.pair import Keep, Loader, LogNote, Pair, Record, Setup
from compressbench.engine.recorder import Limits
from compressbench.engine.records import Run, Section
from compressbench.engine.schedule import Schedule
from compressbench.engine.side import Side
from compressbench.engine.store import Store, StoredReply
from compressbench.errors import ConfigError, FileError
from compressbench.models.transport import connections
from compressbench.scrub import describe_error

if TYPE_CHECKING:
    from compressbench.report.report import Report

Transcripts = bool | Literal["memory"]

_LOGS_NAMED = 3


@dataclass(frozen=True, repr=False)
class Progress:
    """What a `progress` function is given: once at the start, then after each pair.

    `reused` counts the pairs among those `done` that came whole from the store. `report()` is the report so
    far. `stop()` ends the study, which returns what has finished. Both work from any thread. `stage`
    names the pass, for work that has several and counts each from 0, as `tune` does.
    """

    done: int
    total: int
    reused: int
    report: Callable[[], "Report"]
    stop: Callable[[], None]
    stage: str = ""

    def __repr__(self) -> str:
        return f"<Progress: {self.done} of {self.total} pairs>"


Watcher = Callable[[Progress], object]


@dataclass(frozen=True, kw_only=True)
class Experiment:
    """One scenario, or one set of logs, in a study. `loader` says how a repetition gets its task.

    In a replay, `cached` has each repetition's runs from earlier studies.
    """

    section: Section
    schedule: Schedule
    loader: Callable[[int], Loader]
    store: Store | None = None
    cached: Sequence[CachedRuns | None] = ()


class Study:
    """`make_report` turns the sections, as they stand, into a report."""

    def __init__(
        self,
        experiments: Sequence[Experiment],
        sides: Sequence[Side],
        setup: Setup,
        *,
        make_report: Callable[[list[Section]], "Report"],
        concurrency: int,
        executor: Executor | None,
        cap: CostCap | None,
        progress: bool | Watcher | None,
    ) -> None:
        self._experiments, self._sides, self._setup = experiments, sides, setup
        self._make_report, self._progress = make_report, progress
        self._concurrency, self._executor = concurrency, executor
        self._limits = Limits(cap, asyncio.Semaphore(concurrency))
        self._unit = experiments[0].section.traits.unit
        self._started = self._done = self._reused = self._turn = 0
        self._stopped = False
        self._error = ""
        self._costliest_pair: float | None = None
        self._executor_error: str | None = None
        self._log_notes: list[LogNote] = []
        if cap:
            self._charge_stored_runs(cap)

    def _charge_stored_runs(self, cap: CostCap) -> None:
        for index, experiment in enumerate(self._experiments):
            for repetition, stored in experiment.store.pairs.items() if experiment.store else ():
                for run in stored.runs.values() if repetition < experiment.schedule.total else ():
                    steps = [*run.steps, *run.judge_steps]
                    cap.note(((index, repetition), run.side), spent(steps, cap.tariffs))
                    for step in steps:
                        cap.learn(step)

    @property
    def total(self) -> int:
        return sum(experiment.schedule.total for experiment in self._experiments)

    def run(self) -> "Report":
        """Block until the study ends. An interrupt returns what has finished."""
        try:
            return run_blocking(self.play())
        except KeyboardInterrupt:
            self._stopped = True
            return self.report()

    async def play(self) -> "Report":
        """An error that ends the study carries what had finished as its `report`."""
        loop = asyncio.get_running_loop()

        def stop() -> None:
            self._stopped = True
            with suppress(RuntimeError):  # the study has ended, and its loop with it
                loop.call_soon_threadsafe(playing.cancel)

        def tell() -> None:
            watcher(Progress(self._done, self.total, self._reused, self.report, stop))

        with collecting_rarely(), watching(self._progress, self._unit) as watcher:
            playing = asyncio.ensure_future(self._play_all(tell))
            try:
                await playing
            except asyncio.CancelledError:
                if not self._stopped:
                    raise
            except Exception as error:
                private = self._experiments[0].section.traits.replayed  # a message can quote the log
                self._error = type(error).__name__ if private else describe_error(error, self._setup.secrets)
                vars(error)["report"] = self.report()
                raise
        for experiment in self._experiments:
            if experiment.store and not (self._stopped and self._done < self.total):
                experiment.store.finish()
        return self.report()

    def report(self) -> "Report":
        notes, stopped = self._notes(), self._stopped and self._done < self.total
        sections = [
            replace(
                one, notes=[*notes, *one.notes], runs=_in_order(one), stopped=stopped, endings=self._endings()
            )
            for one in (experiment.section for experiment in self._experiments)
        ]
        return self._make_report(sections)

    async def _play_all(self, tell: Callable[[], None]) -> None:
        tell()
        running: set[asyncio.Task[None]] = set()
        try:
            async with connections(), asyncio.TaskGroup() as tasks:
                while True:
                    total = self.total
                    while self._has_room(len(running)) and (job := self._next()):
                        running.add(tasks.create_task(self._play(*job, tell)))
                    if self.total != total:
                        tell()
                    if not running:
                        return
                    _, running = await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from errors.exceptions[0].__cause__

    def _has_room(self, running: int) -> bool:
        if self._stopped:
            return False
        # Half a pair is worth nothing, so one starts only if the money would also finish those under way.
        # The first goes alone, to show what one costs.
        cap, costliest = self._limits.cap, self._costliest_pair
        if running and cap and (costliest is None or cap.spent + (running + 1) * costliest > cap.limit):
            return False
        # With 100 pairs at 32 at once, the last 4 would run alone. They start early instead, and the limit
        # on runs lets them take turns with the others.
        last_wave = 0 if self._executor else self.total % self._concurrency
        return running < self._concurrency + (last_wave if self.total - self._started <= last_wave else 0)

    def _next(self) -> tuple[Experiment, Pair] | None:
        """The scenarios take turns, so that a study that is stopped has covered them evenly."""
        idle = 0
        while idle < len(self._experiments):
            index, self._turn = self._turn % len(self._experiments), self._turn + 1
            experiment = self._experiments[index]
            if (slot := experiment.schedule.next(experiment.section.runs)) is None:
                idle += 1
                continue
            pair = Pair(
                setup=self._setup,
                key=(index, slot.repetition),
                repetition=slot.repetition,
                sides=[self._sides[side] for side in slot.sides],
                load=experiment.loader(slot.repetition),
                stored=experiment.store.pair(slot.repetition) if experiment.store else None,
                cached=experiment.cached[slot.repetition] if experiment.cached else None,
            )
            if pair.is_stored or not (self._limits.cap and self._limits.cap.reached):
                self._started += 1
                return experiment, pair
        return None

    async def _play(self, experiment: Experiment, pair: Pair, tell: Callable[[], None]) -> None:
        kept: list[Record] = []

        def keep(record: Record) -> None:
            kept.append(record)
            self._keep(experiment, record)

        left = _without_cached(pair, keep)
        if left.sides and (pair.is_stored or not await self._play_remotely(left, keep)):
            await left.play(self._limits, keep)
        self._note_cost(pair)
        runs = [record for record in kept if isinstance(record, Run)]
        if pair.cached:  # some may have been played without the others
            for run in runs:
                run.position = [side.name for side in pair.sides].index(run.side)
        if all(run.status != "cancelled" for run in runs):
            self._done += 1
            self._reused += all(pair.stored and pair.stored.has_run(run) for run in runs) and bool(runs)
            tell()

    def _note_cost(self, pair: Pair) -> None:
        if cap := self._limits.cap:
            cost = sum(cap.by_run.get((pair.key, side.name), 0.0) for side in pair.sides)
            self._costliest_pair = max(self._costliest_pair or 0.0, cost)

    def _keep(self, experiment: Experiment, record: Record) -> None:
        if isinstance(record, LogNote):
            self._log_notes.append(record)
            if sum(note.skipped for note in self._log_notes) == self.total:
                raise FileError(f"no log could be replayed. {' '.join(self._notes()[:_LOGS_NAMED])}")
        elif isinstance(record, StoredReply):
            assert experiment.store
            experiment.store.add_reply(record)
        else:
            experiment.section.runs.append(record)
            if experiment.store:
                experiment.store.add_run(record)

    async def _play_remotely(self, pair: Pair, keep: Keep) -> bool:
        """False if there is no executor that works."""
        if not self._executor or self._executor_error:
            return False
        cap, packed = self._limits.cap, _pack(pair)
        try:
            future = self._executor.submit(_play_packed, packed, cap and cap.remainder())
            records, remainder, error = await asyncio.wrap_future(future)
        except Exception as failure:  # the pair's own errors come back as values, so this is the executor's
            self._executor_error = type(failure).__name__
            return False
        if cap and remainder:
            cap.merge(remainder)
        for record in records:
            keep(record)
        if error:
            raise error
        return True

    def _endings(self) -> list[str]:
        cap, reached = self._limits.cap, f"after {self._done:,} of {self.total:,} {self._unit}s."
        if self._stopped and self._done < self.total:
            return [f"The study was stopped {reached}"]
        if self._error:
            return [f"The study failed {reached} {self._error}"]
        if cap and cap.reached and self._done < self.total:
            return [f"The study reached max_cost=${cap.limit:g} {reached}"]
        return []

    def _notes(self) -> list[str]:
        notes = []
        if self._executor_error:
            cause = f"The executor broke ({self._executor_error})"
            notes.append(f"{cause}, so the remaining {self._unit}s ran in this process.")
        return [*notes, *log_warnings(self._log_notes)]


def _in_order(section: Section) -> list[Run]:
    """By repetition and declared side, whichever finished first."""
    places = {side.name: place for place, side in enumerate(section.sides)}
    return sorted(section.runs, key=lambda run: (run.repetition, places[run.side]))


def _without_cached(pair: Pair, keep: Keep) -> Pair:
    """Hand over the runs that the cache has, and give the pair of the sides that are still to play."""
    if not pair.cached:
        return pair
    runs, notes = pair.cached.load(pair.repetition)
    for run in runs:
        keep(run)
    done = {run.side for run in runs}
    left = [side for side in pair.sides if side.name not in done]
    if not left:  # or else reading the log gives them
        for note in notes:
            keep(LogNote(runs[0].log or "", note))
    return replace(pair, sides=left)


def log_warnings(notes: Sequence[LogNote]) -> Iterator[str]:
    """Every skipped log by name, and each other note once."""
    logs: dict[tuple[bool, str], list[str]] = {}
    for note in sorted(notes, key=lambda note: (not note.skipped, note.log, note.text)):
        logs.setdefault((note.skipped, note.text), []).append(note.log)
    for (skipped, text), names in logs.items():
        shown = names if skipped else names[:_LOGS_NAMED]
        others = f" and {len(names) - len(shown):,} more" if len(names) > len(shown) else ""
        yield f"{'Skipped ' if skipped else ''}{', '.join(shown)}{others}: {text}"


def _pack(pair: Pair) -> bytes:
    """By value, so that lambdas and a notebook's own classes reach the workers."""
    import cloudpickle

    try:
        return bytes(cloudpickle.dumps(pair))
    except (pickle.PicklingError, TypeError) as error:
        raise ConfigError(f"an executor needs scenarios, reducers and models that pickle: {error}") from None


def _play_packed(packed: bytes, cap: CostCap | None) -> tuple[list[Record], CostCap | None, Exception | None]:
    pair: Pair = pickle.loads(packed)
    records: list[Record] = []

    async def play() -> None:
        async with connections():
            await pair.play(Limits(cap), records.append)

    failure = None
    try:
        run_blocking(play())
    except Exception as error:
        failure = error
    return records, cap, failure


@contextmanager
def watching(progress: bool | Watcher | None, unit: str) -> Iterator[Watcher]:
    """The user's function or a bar. Left to itself, a bar shows in a notebook and in a terminal."""
    if callable(progress):
        yield progress
    elif shows_bar(progress):
        from tqdm.auto import tqdm

        with tqdm(total=1, unit=unit, leave=False) as bar:
            yield partial(_show, bar)
    else:
        yield lambda _: None


def shows_bar(progress: bool | None) -> bool:
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return hasattr(shell, "kernel") or sys.stderr.isatty() if progress is None else progress


def _show(bar: Any, state: Progress) -> None:
    if bar.total != state.total:
        bar.reset(state.total)
    bar.update(state.done - bar.n)
