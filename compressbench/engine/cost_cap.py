"""`max_cost`: what a study has spent, and what its calls in flight are expected to add."""

import asyncio
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

from compressbench.engine.bill import spent
from compressbench.engine.records import Step
from compressbench.pricing.prices import Tariff, billed_names


class PlannedCall(NamedTuple):
    model: str
    input_tokens: int


class CostCap:
    """A call starts only if the money covers it and those in flight.

    A call is expected to cost its input with no cache hit, plus the most by which any call of its model has
    exceeded that. So the limit is passed only by a call that exceeds it by more than all before it.
    """

    def __init__(self, limit: float, tariffs: Mapping[str, Tariff]) -> None:
        self.limit, self.tariffs = limit, tariffs
        self.spent = 0.0
        self.by_run: dict[object, float] = {}
        self._refused = False
        self._excess: dict[str, float] = {}
        self._in_flight: dict[asyncio.Future[None], PlannedCall] = {}

    @property
    def reached(self) -> bool:
        return self._refused or self.spent >= self.limit

    def note(self, run: object, dollars: float) -> None:
        """Record what a run has spent so far. `run` is any key for it."""
        self.spent += dollars - self.by_run.get(run, 0.0)
        self.by_run[run] = dollars

    def learn(self, step: Step) -> None:
        """Have later estimates allow for what this call cost."""
        model = step.model or ""
        excess = spent([step], self.tariffs) - self._input_cost(model, step.input_tokens)
        self._excess[model] = max(self._excess.get(model, 0.0), excess)

    async def wait_for_room(self, call: PlannedCall) -> None:
        """Calls in flight may cost less than is reserved, or show what this model's calls cost."""
        while self._in_flight and not (self._as_billed(call.model) in self._excess and self._covers(call)):
            await asyncio.wait(self._in_flight, return_when=asyncio.FIRST_COMPLETED)

    def admits(self, *calls: PlannedCall) -> bool:
        """Whether these calls may start. With none, whether those in flight may make another attempt."""
        covered = self._covers(*calls)
        self._refused |= not covered
        return covered

    def _covers(self, *calls: PlannedCall) -> bool:
        expected = sum(map(self._expected, (*calls, *self._in_flight.values())))
        return self.spent < self.limit and self.spent + expected <= self.limit

    def _expected(self, call: PlannedCall) -> float:
        model = self._as_billed(call.model)
        return self._input_cost(model, call.input_tokens) + self._excess.get(model, 0.0)

    def _as_billed(self, model: str) -> str:
        """A model that has answered in a dearer mode is taken to do so again."""
        return next((name for name in reversed(billed_names(model)) if name in self._excess), model)

    def _input_cost(self, model: str, tokens: int) -> float:
        tariff = self.tariffs.get(model)
        return tariff.cost(tariff.cache.split(tokens, 0)) if tariff else 0.0

    @contextmanager
    def reserving(self, call: PlannedCall) -> Iterator[None]:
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
