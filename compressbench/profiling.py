"""Chooses the logs, and works through them: from the cache where it can, and else on all cores."""

import os
import threading
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import as_completed
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import count, islice
from pathlib import Path
from typing import Annotated, Any, Generic, NamedTuple, TypeVar

import numpy as np

from compressbench.agents.recorded import load_log
from compressbench.analysis.log_profile import LogProfile, profile_log
from compressbench.blocking import collecting_rarely, run_blocking
from compressbench.engine.pair import LogNote, Task
from compressbench.engine.study import Progress, Watcher, log_warnings, watching
from compressbench.errors import CompressbenchError, ConfigError, FileError
from compressbench.files import StrPath
from compressbench.fingerprint import fingerprint
from compressbench.logs.cache import LogCache, trim
from compressbench.logs.find import find_logs
from compressbench.logs.read import LogSource
from compressbench.logs.selection import Selection
from compressbench.logs.workers import workers
from compressbench.pricing.prices import Catalogue, PricesArgument
from compressbench.report.report import Report
from compressbench.scrub import scrub
from compressbench.session.session import Session
from compressbench.session.tokens import Estimator, PieceEstimator, TokenCounter, is_own_estimator
from compressbench.settings import UNCHECKED, listed

T = TypeVar("T")
Source = LogSource | Session
Logs = Annotated[StrPath | Session | Iterable[StrPath | Session | LogSource], UNCHECKED]


class SelectedLogs(NamedTuple):
    """The sessions that a selection takes, the logs that could not be read, and sentences on the others."""

    profiles: dict[Source, LogProfile]
    skipped: list[LogNote]
    notes: list[str]

    @property
    def warnings(self) -> list[str]:
        """All of that, with what the readers left out of the sessions that are taken."""
        of_readers = (note for log in self.profiles.values() for note in log.notes)
        return [*log_warnings([*self.skipped, *of_readers]), *self.notes]


def as_logs(given: Logs) -> tuple[list[LogSource | Session], list[str]]:
    """The sessions, and warnings about the files that were left out."""
    items = listed(given)
    sessions = [item for item in items if isinstance(item, Session | LogSource)]
    paths = [item for item in items if isinstance(item, str | os.PathLike)]
    if len(sessions) + len(paths) < len(items):
        raise ConfigError("logs are files, folders or Sessions; wrap a message list in Session.from_messages")
    missing = list(filter(_is_missing, paths))
    if missing and len(missing) == len(items):
        raise FileError(f"no such file or folder: {', '.join(map(str, missing))}")
    if not (found := find_logs(path for path in paths if path not in missing)) and not sessions:
        where = ", ".join(map(str, paths)) or "an empty list"
        raise FileError(". ".join([f"no agent log was found in {where}", *found.warnings]))
    skipped = (scrub(f"Skipped {path}: no such file or folder.") for path in missing)
    return [*dict.fromkeys(sessions), *found], [*skipped, *found.warnings]


def _is_missing(path: StrPath) -> bool:
    try:
        Path(path).expanduser().stat()
    except OSError as error:
        return isinstance(error, FileNotFoundError)
    return False


def selected_logs(
    given: Logs,
    selection: Selection,
    prices: PricesArgument,
    estimator: Estimator | None,
    progress: bool | Watcher | None = False,
) -> tuple[list[LogSource | Session], list[str]]:
    """As `as_logs`, of the sessions that the selection takes."""
    if selection.takes_all:
        return as_logs(given)
    selected = profiled_logs(given, selection, Catalogue(prices), estimator, progress)
    return list(selected.profiles), [*log_warnings(selected.skipped), *selected.notes]


def profiled_logs(
    given: Logs,
    selection: Selection,
    catalogue: Catalogue,
    estimator: Estimator | None,
    progress: bool | Watcher | None,
) -> SelectedLogs:
    sources, unread = as_logs(given)
    with counting(progress, len(sources), "Reading the logs") as on_done:
        selected = select(sources, selection, catalogue, estimator, on_done)
    selected.notes.extend(unread)
    return selected


def select(
    sources: Sequence[Source],
    selection: Selection,
    catalogue: Catalogue,
    estimator: Estimator | None = None,
    on_done: Callable[[], object] = lambda: None,
) -> SelectedLogs:
    """Apply `since`, `until` and `project`, for every entry point. It raises if no session is left."""
    results = dict(zip(sources, profile_each(sources, catalogue, estimator, on_done), strict=True))
    profiles = {source: log for source, log in results.items() if isinstance(log, LogProfile)}
    skipped = [result for result in results.values() if isinstance(result, LogNote)]
    if not profiles:
        raise FileError(f"no log could be profiled. {' '.join(islice(log_warnings(skipped), 3))}")
    notes = selection.notes([log.info for log in profiles.values()])
    taken = {source: log for source, log in profiles.items() if selection.takes(log.info)}
    return SelectedLogs(taken, skipped, notes)


@contextmanager
def counting(progress: bool | Watcher | None, total: int, stage: str) -> Iterator[Callable[[], None]]:
    """Gives a function to call after each of `total` logs. It raises once a watcher has called `stop`."""
    stopped, done = threading.Event(), count()
    with watching(progress, "session") as watch:

        def on_done() -> None:
            watch(Progress(next(done), total, 0, lambda: Report([]), stopped.set, stage))
            if stopped.is_set():
                raise CompressbenchError("stopped before every log was read")

        on_done()
        yield on_done


def profile_each(
    sources: Sequence[Source],
    catalogue: Catalogue,
    estimator: Estimator | None = None,
    on_done: Callable[[], object] = lambda: None,
) -> list[LogProfile | LogNote]:
    """For each source, its profile or why it is skipped. `on_done` is called after each, and may raise."""

    def has_same_prices(kept: LogProfile) -> bool:
        return kept.prices == catalogue.digest(kept.models, kept.main_models)

    work = partial(profile_log, catalogue=catalogue)
    jobs = [LogJob(source, "profile", work) for source in sources]
    return run_jobs(jobs, LogProfile, estimator, on_done, has_same_prices)


@dataclass(frozen=True)
class LogJob(Generic[T]):
    """Some `work` on one log, which can be sent to another process. Its result is cached under `name`."""

    source: Source
    name: str
    work: Callable[[Task], Awaitable[T]]


def run_jobs(
    jobs: Sequence[LogJob[T]],
    kind: type[T],
    estimator: Estimator | None,
    on_done: Callable[[], object],
    is_current: Callable[[T], bool] = lambda _: True,
) -> list[T | LogNote]:
    """Each job's result, or why its log is skipped. A cached result is used if it `is_current`."""
    estimator = estimator or PieceEstimator()
    is_own = is_own_estimator(estimator)
    ruler = fingerprint(estimator) if is_own else ""
    results: dict[int, T | LogNote] = {}
    due: dict[int, Callable[[], T | LogNote]] = {}
    with collecting_rarely():
        for number, job in enumerate(jobs):
            cache, name = LogCache.of(job.source) if is_own else None, f"{job.name} {ruler}"
            kept = cache.get(name, kind, _from_plain) if cache else None
            if kept is not None and is_current(kept):
                results[number] = kept
                on_done()
            else:
                due[number] = partial(_run, job, estimator, cache, name)
        files = {at: source for at in due if is_own and isinstance(source := jobs[at].source, LogSource)}
        for number, result in _finished(due, files):
            results[number] = result
            on_done()
    return [results[number] for number in range(len(jobs))]


def _finished(due: Mapping[int, Callable[[], T]], files: Mapping[int, LogSource]) -> Iterator[tuple[int, T]]:
    """Those that have one of the `files` may run in other processes."""
    with workers(list(files.values()), passes=1) as pool:
        futures = {pool.submit(due[number]): number for number in files} if pool else {}
        for number in sorted(due.keys() - futures.values()):
            yield number, due[number]()
        for future in as_completed(futures):
            yield futures[future], future.result()
    if due:
        trim()


def _run(job: LogJob[T], estimator: Estimator, cache: LogCache | None, name: str) -> T | LogNote:
    async def work() -> T | LogNote:
        task = await load_log(job.source, TokenCounter(estimator))
        if isinstance(task, LogNote):
            return task
        result = await job.work(task)
        if cache:
            cache.put(name, result, task.sources, _to_plain)
        return result

    with collecting_rarely():
        return run_blocking(work())


def _to_plain(value: Any) -> object:
    """A numpy number, or an array of floats."""
    return value.item() if isinstance(value, np.generic) else (value.shape, value.tobytes())


def _from_plain(kind: type, plain: Any) -> object:
    return np.frombuffer(plain[1]).reshape(plain[0])
