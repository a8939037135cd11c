"""Runs pairs at once: as tasks on this event loop, or on the user's executor."""

import asyncio
import pickle
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import BrokenExecutor, Executor
from typing import Protocol

from compressbench.blocking import run_blocking
from compressbench.engine.records import Run
from compressbench.errors import CompressbenchError, ConfigError
from compressbench.models.transport import connections
from compressbench.running.crew import Crew, Keep, Purse, Remark

# Pairs handed to an executor at once, where no model sets the pace.
EXECUTOR_CONCURRENCY = 32


class Pair(Protocol):
    async def play(self, crew: Crew, keep: Keep) -> None:
        """Play every side, and hand each run to `keep` as it ends."""


class Dispatcher:
    """Plays pairs until they are done, it is `stopped`, the purse is empty, or one raises."""

    def __init__(self, *, concurrency: int, executor: Executor | None, purse: Purse | None) -> None:
        self.stopped = self.executor_broke = False
        self._concurrency, self._executor = concurrency, executor
        self._crew = Crew(purse, seats=asyncio.Semaphore(concurrency))

    async def run(self, pairs: Iterable[tuple[Pair, Keep]], tell: Callable[[int], None]) -> None:
        """`tell` is given the number of pairs that have just finished, and 0 at the start."""
        queue, purse = deque(pairs), self._crew.purse
        last_wave = 0 if self._executor else len(queue) % self._concurrency
        tell(0)

        async def work() -> None:
            while queue and not self.stopped and not (purse and purse.empty):
                job = queue.popleft()
                if len(queue) == last_wave:
                    # A last, partial wave would leave most seats empty. It shares the wave before instead.
                    for _ in range(last_wave):
                        workers.create_task(work())
                await asyncio.sleep(0)  # pairs that never wait must not shut out a cancellation
                if await self._play_if_funded(*job):
                    tell(1)

        try:
            async with connections(), asyncio.TaskGroup() as workers:
                for _ in range(min(self._concurrency, len(queue))):
                    workers.create_task(work())
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from errors.exceptions[0].__cause__

    async def _play_if_funded(self, pair: Pair, keep: Keep) -> bool:
        if not (purse := self._crew.purse):
            await self._play(pair, keep)
            return True
        runs: list[Run] = []

        def keep_and_list(outcome: Run | Remark) -> None:
            runs.extend([outcome] if isinstance(outcome, Run) else [])
            keep(outcome)

        async with purse.funding(runs):
            if not (purse.empty or self.stopped):
                await self._play(pair, keep_and_list)
        return bool(runs) and all(run.status != "cancelled" for run in runs)

    async def _play(self, pair: Pair, keep: Keep) -> None:
        if self._executor and not self.executor_broke:
            try:
                await self._play_remotely(self._executor, pair, keep)
                return
            except BrokenExecutor:
                self.executor_broke = True  # a process pool does not outlive any of its workers
        await pair.play(self._crew, keep)

    async def _play_remotely(self, executor: Executor, pair: Pair, keep: Keep) -> None:
        purse = self._crew.purse
        future = executor.submit(_play_packed, _pack(pair), purse.limit - purse.spent if purse else None)
        runs, error = await asyncio.wrap_future(future)
        for run in runs:
            keep(run)
        if error:
            raise error


def _pack(pair: Pair) -> bytes:
    """By value, so that lambdas and a notebook's own classes reach the workers."""
    import cloudpickle

    try:
        return bytes(cloudpickle.dumps(pair))
    except (pickle.PicklingError, TypeError) as error:
        raise ConfigError(f"an executor needs scenarios, reducers and models that pickle: {error}") from None


def _play_packed(
    packed: bytes, dollars_left: float | None
) -> tuple[list[Run | Remark], CompressbenchError | None]:
    pair: Pair = pickle.loads(packed)
    runs: list[Run | Remark] = []

    async def play() -> None:
        async with connections():
            await pair.play(Crew(None if dollars_left is None else Purse(dollars_left)), runs.append)

    try:
        run_blocking(play())
    except CompressbenchError as error:
        return runs, error
    return runs, None
