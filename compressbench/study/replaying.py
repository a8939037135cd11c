"""`replay`: what reducers would have done to conversations that really took place."""

import os
from collections.abc import Iterable
from concurrent.futures import Executor
from typing import TYPE_CHECKING

from compressbench.engine.bill import priced
from compressbench.engine.records import Run, Section
from compressbench.engine.side import Sides, as_sides
from compressbench.errors import ConfigError, FileError
from compressbench.files import StrPath
from compressbench.fingerprint import fingerprint
from compressbench.logs.find import find_logs
from compressbench.logs.read import LogSource
from compressbench.pricing.prices import Catalogue, PricesArgument
from compressbench.running.crew import Keep, Remark
from compressbench.running.dispatch import EXECUTOR_CONCURRENCY, Pair
from compressbench.running.replay.pair import ReplayPair
from compressbench.running.setup import as_estimator, now, side_records, side_secrets
from compressbench.scrub import scrub
from compressbench.session.session import Session
from compressbench.session.tokens import Estimator
from compressbench.study.base import Study, Transcripts
from compressbench.study.progress import ProgressArgument

if TYPE_CHECKING:
    from compressbench.report.report import Report

Logs = StrPath | Session | Iterable[StrPath | Session]
_NAMED = 3


def replay(
    sessions: Logs,
    sides: Sides,
    *,
    prices: PricesArgument = None,
    estimator: Estimator | None = None,
    executor: Executor | None = None,
    transcripts: Transcripts = False,
    progress: ProgressArgument = None,
) -> "Report":
    """Apply reducers at every recorded call of real agent logs, and report tokens, cost and lost values.

    `sessions` is log files, folders of them or `Session`s. Each session is one pair, and one that cannot be
    read is listed and skipped. No model is called unless a reducer does so. The other arguments are those
    of `compare`; without `transcripts`, a saved report holds no text from the logs.
    """
    return _Replay(**locals()).run()


class _Replay(Study):
    unit = "session"

    def __init__(
        self,
        sessions: Logs,
        sides: Sides,
        *,
        prices: PricesArgument,
        estimator: Estimator | None,
        executor: Executor | None,
        transcripts: Transcripts,
        progress: ProgressArgument,
    ) -> None:
        # One log at a time, so that memory follows the largest and not their total.
        concurrency = EXECUTOR_CONCURRENCY if executor else 1
        super().__init__(
            concurrency=concurrency, executor=executor, transcripts=transcripts, progress=progress
        )
        self.sides, self._estimator = as_sides(sides), as_estimator(estimator)
        self._catalogue, self._sources = Catalogue(prices), _sources(sessions)
        self._remarks: list[Remark] = []
        self._skipped = 0

    async def prepare(self) -> Iterable[tuple[Pair, Keep]]:
        for side in self.sides:
            if side.model is not None:
                raise ConfigError(
                    f"side {side.name!r} has a model, and replay calls none; use compare for a proxy"
                )
            if side.reducer:
                side.reducer.check()
        secrets = side_secrets(self.sides)
        sides = side_records(self.sides, secrets)
        section = Section(
            scenario="replay",
            fingerprint=fingerprint("replay", self._estimator, sides[0].fingerprint),
            player="replay",
            model="as recorded",
            estimator=scrub(repr(self._estimator), secrets),
            varies=True,
            order="fixed",
            sides=sides,
            created=now(),
        )
        self.sections, self.total = [section], len(self._sources)
        return (
            (
                ReplayPair(
                    source=source,
                    repetition=repetition,
                    sides=self.sides,
                    estimator=self._estimator,
                    transcripts=self.keeps_transcripts,
                    secrets=secrets,
                ),
                self._keep,
            )
            for repetition, source in enumerate(self._sources)
        )

    def _keep(self, outcome: Run | Remark) -> None:
        if isinstance(outcome, Run):
            self.sections[0].runs.append(outcome)
            return
        self._remarks.append(outcome)
        self._skipped += outcome.skipped
        if self._skipped == self.total:
            raise FileError(f"no log could be replayed. {' '.join(self.notes()[:_NAMED])}")

    def notes(self) -> list[str]:
        """Every skipped log by name, and each other remark once."""
        remarks = sorted(self._remarks, key=lambda remark: (not remark.skipped, remark.log, remark.text))
        logs: dict[tuple[bool, str], list[str]] = {}
        for remark in remarks:
            logs.setdefault((remark.skipped, remark.text), []).append(remark.log)
        notes = super().notes()
        for (skipped, text), names in logs.items():
            shown = names if skipped else names[:_NAMED]
            others = f" and {len(names) - len(shown):,} more" if len(names) > len(shown) else ""
            notes.append(f"{'Skipped ' if skipped else ''}{', '.join(shown)}{others}: {text}")
        return notes

    def priced(self, section: Section) -> Section:
        """Only now are the logs' models known."""
        return priced(section, self._catalogue)


def _sources(given: Logs) -> list[LogSource | Session]:
    items = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    sessions = [item for item in items if isinstance(item, Session)]
    paths = [item for item in items if isinstance(item, str | os.PathLike)]
    if len(sessions) + len(paths) < len(items):
        raise ConfigError(
            "replay takes files, folders or Sessions; wrap a message list in Session.from_messages"
        )
    sources: list[LogSource | Session] = [*dict.fromkeys(sessions), *find_logs(paths)]
    if not sources:
        raise FileError(f"no agent log was found in {', '.join(map(str, paths)) or 'an empty list'}")
    return sources
