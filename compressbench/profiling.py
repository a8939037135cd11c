"""Profiles each of some logs: from the cache where it can, and else on all cores where that pays."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import as_completed
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from compressbench.agents.replay import load_log
from compressbench.analysis.log_profile import LogProfile, profile_log
from compressbench.blocking import collecting_rarely, run_blocking
from compressbench.engine.pair import LogNote
from compressbench.engine.study import log_warnings
from compressbench.errors import FileError
from compressbench.fingerprint import fingerprint
from compressbench.logs.cache import LogCache, trim
from compressbench.logs.read import LogSource
from compressbench.logs.selection import Selection
from compressbench.logs.workers import workers
from compressbench.pricing.prices import Catalogue
from compressbench.session.session import Session
from compressbench.session.tokens import Estimator, PieceEstimator, TokenCounter, is_own_estimator

Source = LogSource | Session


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


def profile_each(
    sources: Sequence[Source],
    catalogue: Catalogue,
    estimator: Estimator | None = None,
    on_done: Callable[[], object] = lambda: None,
) -> list[LogProfile | LogNote]:
    """For each source, its profile or why it is skipped. `on_done` is called after each, and may raise."""
    estimator = estimator or PieceEstimator()
    results: dict[int, LogProfile | LogNote] = {}
    with collecting_rarely():
        for number, result in _profiles(sources, catalogue, estimator):
            results[number] = result
            on_done()
    return [results[number] for number in range(len(sources))]


def _profiles(
    sources: Sequence[Source], catalogue: Catalogue, estimator: Estimator
) -> Iterator[tuple[int, LogProfile | LogNote]]:
    is_own = is_own_estimator(estimator)
    name = fingerprint("profile", estimator) if is_own else ""
    jobs: dict[int, Callable[[], LogProfile | LogNote]] = {}
    for number, source in enumerate(sources):
        cache = LogCache.of(source) if is_own else None
        kept = cache.get(name, LogProfile, _from_plain) if cache else None
        if kept and kept.prices == catalogue.digest(kept.models, kept.main_models):
            yield number, kept
        else:
            jobs[number] = partial(_profile, source, catalogue, estimator, cache, name)
    files = {number: source for number in jobs if isinstance(source := sources[number], LogSource) and is_own}
    with workers(list(files.values()), passes=1) as pool:
        futures = {pool.submit(jobs[number]): number for number in files} if pool else {}
        for number in sorted(jobs.keys() - futures.values()):
            yield number, jobs[number]()
        for future in as_completed(futures):
            yield futures[future], future.result()
    if jobs:
        trim()


def _profile(
    source: Source, catalogue: Catalogue, estimator: Estimator, cache: LogCache | None, name: str
) -> LogProfile | LogNote:
    async def work() -> LogProfile | LogNote:
        task = await load_log(source, TokenCounter(estimator))
        if isinstance(task, LogNote):
            return task
        result = await profile_log(task, catalogue)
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
