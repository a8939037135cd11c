"""`max_cost`: what a study has spent, and what its calls in flight are expected to add."""

import asyncio
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

from compressbench.engine.bill import spent
from compressbench.engine.records import Step
from compressbench.message import Usage
from compressbench.pricing.prices import Tariff


class Estimate(NamedTuple):
    """A call that is about to be sent: its model, and the price of its input with no cache."""

    model: str
    input_cost: float


class CostCap:
    """A call starts only if the money covers it and those in flight.

    A call is expected to cost its input with no cache, plus the most by which any call of its model has
    exceeded that. So the limit is passed only by a call that exceeds it by more than all before it.
    """

    def __init__(self, limit: float, tariffs: Mapping[str, Tariff]) -> None:
        self.limit, self.tariffs = limit, tariffs
        self.spent = 0.0
        self.by_run: dict[object, float] = {}
        self._refused = False
        self._excess: dict[str, float] = {}
        self._in_flight: dict[asyncio.Future[None], Estimate] = {}

    @property
    def reached(self) -> bool:
        return self._refused or self.spent >= self.limit

    def note(self, run: object, dollars: float) -> None:
        """Record what a run has spent so far. `run` is any key for it."""
        self.spent += dollars - self.by_run.get(run, 0.0)
        self.by_run[run] = dollars

    def learn(self, step: Step) -> None:
        """Have later estimates allow for what this call cost."""
        model, input_cost = self.estimate(step.model or "", step.input_tokens)
        self._excess[model] = max(self._excess.get(model, 0.0), spent([step], self.tariffs) - input_cost)

    def estimate(self, model: str, input_tokens: int) -> Estimate:
        tariff = self.tariffs.get(model)
        usage = Usage(input_tokens=input_tokens, output_tokens=0)
        return Estimate(model, tariff.most_cost(usage) if tariff else 0.0)

    async def wait_for_room(self, call: Estimate) -> None:
        """Calls in flight may cost less than is reserved, or show what this model's calls cost."""
        while self._in_flight and not (call.model in self._excess and self._covers(call)):
            await asyncio.wait(self._in_flight, return_when=asyncio.FIRST_COMPLETED)

    def admits(self, *calls: Estimate) -> bool:
        """Whether these calls may start. With none, whether those in flight may make another attempt."""
        covered = self._covers(*calls)
        self._refused |= not covered
        return covered

    def _covers(self, *calls: Estimate) -> bool:
        all_calls = (*calls, *self._in_flight.values())
        expected = sum(input_cost + self._excess.get(model, 0.0) for model, input_cost in all_calls)
        return self.spent < self.limit and self.spent + expected <= self.limit

    @contextmanager
    def reserving(self, call: Estimate) -> Iterator[None]:
        ended: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._in_flight[ended] = call
        try:
            yield
        finally:
            del self._in_flight[ended]
            ended.set_result(None)

    def remainder(self) -> "CostCap":
        """A cap of what is left, for a pair that is played in another process."""
        cap = CostCap(self.limit - self.spent, self.tariffs)
        cap._excess = self._excess.copy()
        return cap

    def merge(self, remainder: "CostCap") -> None:
        """Take in what that pair spent."""
        for run, dollars in remainder.by_run.items():
            self.note(run, dollars)
        for model, excess in remainder._excess.items():
            self._excess[model] = max(excess, self._excess.get(model, 0.0))
        self._refused |= remainder._refused
