"""What the pairs that run at once share: the money, the turn at users' blocking code, and a way to report."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from compressbench.engine.records import Run
from compressbench.running.halt import Halt


@dataclass(frozen=True)
class Remark:
    """Something about a log for the report's warnings. One that is `skipped` has no runs."""

    log: str
    text: str
    skipped: bool = False


Keep = Callable[[Run | Remark], None]


class Purse:
    """A cap on a study's spending. Calls in flight when it is reached still finish."""

    def __init__(self, limit: float) -> None:
        self.limit = limit
        self.spent = 0.0
        self._by_run: dict[str, float] = {}
        self._dearest_pair: float | None = None
        self._in_flight = 0
        self._pair_ended = asyncio.Event()

    def note(self, run_id: str, dollars: float) -> None:
        """Record what a run has spent so far."""
        self.spent += dollars - self._by_run.get(run_id, 0.0)
        self._by_run[run_id] = dollars

    @property
    def empty(self) -> bool:
        return self.spent >= self.limit

    def check(self) -> None:
        if self.empty:
            raise Halt("cancelled", "max_cost was reached")

    @asynccontextmanager
    async def funding(self, runs: list[Run]) -> AsyncIterator[None]:
        """Hold a pair back until the money would also finish those under way: half a pair is worth nothing.

        The first pair goes alone, to show what one costs. `runs` is the pair's, by the time that it ends.
        """
        while self._in_flight and not self._covers(self._in_flight + 1):
            await self._pair_ended.wait()
        self._in_flight += 1
        try:
            yield
        finally:
            self._in_flight -= 1
            cost = sum(self._by_run.get(run.id, 0.0) for run in runs)
            self._dearest_pair = max(self._dearest_pair or 0.0, cost)
            self._pair_ended.set()
            self._pair_ended.clear()

    def _covers(self, pairs: int) -> bool:
        return self._dearest_pair is not None and self.spent + pairs * self._dearest_pair <= self.limit


@dataclass
class Crew:
    """A run holds one of the `seats`, and a call of users' blocking code holds the `turnstile`."""

    purse: Purse | None = None
    seats: asyncio.Semaphore = field(default_factory=asyncio.Semaphore)
    turnstile: asyncio.Lock = field(default_factory=asyncio.Lock)
