"""The rules of a run, whoever drives it: the library's own loop or a host runtime."""

import asyncio
import time

from compressbench.engine.meter import Meter
from compressbench.models.base import Model, Reply, Request
from compressbench.models.truncation import TruncationCheck
from compressbench.reducers.context import Context
from compressbench.running.episode import Episode, Trial
from compressbench.running.halt import Halt
from compressbench.session.events import Call
from compressbench.session.tokens import PieceEstimator, TokenCounter


class Referee:
    """Keeps one run's clock and budget, makes its calls, and stops it at a reply that cannot be used."""

    def __init__(
        self,
        trial: Trial,
        episode: Episode,
        meter: Meter,
        *,
        turnstile: asyncio.Lock | None = None,
        through_proxy: bool = False,
    ) -> None:
        self.context = Context(episode.session, trial.counter, turnstile=turnstile, before_call=self.check)
        self._trial, self._episode, self._meter = trial, episode, meter
        # The user's estimator may be on any scale, and a proxy is meant to send less than it got.
        counter = trial.counter if isinstance(trial.counter.estimator, PieceEstimator) else TokenCounter()
        self._truncation = None if through_proxy else TruncationCheck(counter)
        self._started = time.perf_counter()

    @property
    def seconds(self) -> float:
        """The run's time so far, less its waits on retries and queues."""
        return time.perf_counter() - self._started - self._episode.waited - self.context.waited

    def check(self) -> None:
        """Halt if no further call may start."""
        meter = self._meter
        meter.read(self._episode.session)
        self._trial.before_call()
        if reason := self._trial.budget.reached(
            input_tokens=meter.input_tokens,
            turns=meter.turns,
            tool_calls=meter.tool_calls,
            seconds=self.seconds,
        ):
            raise Halt("budget-stopped", reason)

    async def ask(self, model: Model, request: Request) -> tuple[Call, Reply]:
        """One of the agent's calls, and its entry for the log."""
        episode, started = self._episode, time.perf_counter()
        reply = await model.complete(request)
        seconds = time.perf_counter() - started - reply.waited
        episode.waited += reply.waited
        episode.retries += reply.retries
        episode.sent |= reply.sent
        episode.notes += reply.notes
        return Call(model=self._meter.model, usage=reply.usage, seconds=seconds), reply

    def objection(self, request: Request, reply: Reply) -> Halt | None:
        """Why the run cannot go on from this reply."""
        if self._truncation and (evidence := self._truncation.evidence(request, reply.usage)):
            return Halt("truncated", evidence)
        if reply.finish == "length":
            return Halt("truncated", "the reply was cut off at the output limit; raise max_tokens")
        return Halt("error", "the provider withheld the reply") if reply.finish == "refused" else None

    def close(self) -> None:
        """Add what the reducer's side of the run took to the episode."""
        self._episode.waited += self.context.waited
        self._episode.retries += self.context.retries
        self._episode.notes += self.context.notes
