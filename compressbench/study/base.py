"""What a live comparison and a replay have in common: running pairs, and stopping with what is done."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Iterable
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Literal

from compressbench.blocking import run_blocking
from compressbench.engine.records import Section
from compressbench.engine.side import Side
from compressbench.errors import ConfigError
from compressbench.running.crew import Keep, Purse
from compressbench.running.dispatch import Dispatcher, Pair
from compressbench.running.setup import note_use
from compressbench.settings import check_choice, check_int
from compressbench.study.progress import Progress, ProgressArgument, watching

if TYPE_CHECKING:
    from compressbench.report.report import Report

Transcripts = bool | Literal["memory"]


class Study(ABC):
    unit = "pair"
    sides: tuple[Side, ...]

    def __init__(
        self,
        *,
        concurrency: int,
        executor: Executor | None,
        transcripts: Transcripts,
        progress: ProgressArgument,
        purse: Purse | None = None,
    ) -> None:
        check_int("concurrency", concurrency)
        check_choice("transcripts", transcripts, (False, True, "memory"))
        if executor is not None and not isinstance(executor, Executor):
            hint = "; for Dask, pass client.get_executor()" if hasattr(executor, "get_executor") else ""
            raise ConfigError(
                f"executor must be a concurrent.futures.Executor, not {type(executor).__name__}{hint}"
            )
        self.sections: list[Section] = []
        self.total = self.done = 0
        self.keeps_transcripts, self.saves_transcripts = bool(transcripts), transcripts is True
        self.purse = purse
        self._progress = progress
        self._dispatcher = Dispatcher(concurrency=concurrency, executor=executor, purse=purse)

    @abstractmethod
    async def prepare(self) -> Iterable[tuple[Pair, Keep]]:
        """Check everything, fill in `sections` and the counts, and give the pairs still to play."""

    def run(self) -> "Report":
        """Block until the study ends. An interrupt returns what has finished."""
        try:
            run_blocking(self.play())
        except KeyboardInterrupt:
            if not self.sections:
                raise
            self._dispatcher.stopped = True
        return self.report()

    async def play(self) -> None:
        pairs = await self.prepare()
        loop = asyncio.get_running_loop()

        def stop() -> None:
            self._dispatcher.stopped = True
            with suppress(RuntimeError):  # the study has ended, and its loop with it
                loop.call_soon_threadsafe(playing.cancel)

        with watching(self._progress, self.unit) as watcher:

            def tell(finished: int) -> None:
                self.done += finished
                watcher(Progress(self.done, self.total, self.report, stop))

            playing = asyncio.ensure_future(self._dispatcher.run(pairs, tell))
            try:
                await playing
            except asyncio.CancelledError:
                if not self._dispatcher.stopped:
                    raise
            except Exception as error:
                vars(error)["report"] = self.report()
                raise
            finally:
                note_use(self.sides, self.sections[0].sides)

    def report(self) -> "Report":
        from compressbench.report.report import Report

        notes = self.notes()
        sections = [
            replace(section, notes=[*notes, *section.notes], runs=section.runs[:])
            for section in self.sections
        ]
        return Report(map(self.priced, sections), transcripts=self.saves_transcripts)

    def priced(self, section: Section) -> Section:
        return section

    def notes(self) -> list[str]:
        notes, reached = [], f"after {self.done:,} of {self.total:,} {self.unit}s."
        if self._dispatcher.stopped and self.done < self.total:
            notes.append(f"The study was stopped {reached}")
        elif self.purse and self.purse.empty and self.done < self.total:
            notes.append(f"The study reached max_cost=${self.purse.limit:g} {reached}")
        if self._dispatcher.executor_broke:
            notes.append(f"The executor broke, so the remaining {self.unit}s ran in this process.")
        return notes
