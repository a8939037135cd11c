"""The Recorder, which every agent talks through: it reduces, checks the limits, sends, logs and meters."""

import asyncio
import inspect
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from compressbench.blocking import Worker
from compressbench.engine.bill import spent
from compressbench.engine.cost_cap import CostCap, PlannedCall
from compressbench.engine.meter import Meter
from compressbench.engine.records import Status, Step
from compressbench.engine.store import Exchange, Replies
from compressbench.errors import SetupError
from compressbench.message import Usage
from compressbench.models.base import Model, Reply, Request
from compressbench.models.truncation import TruncationCheck
from compressbench.reducers.apply import prepare_call
from compressbench.reducers.base import Reducer
from compressbench.reducers.context import Conversation, NextCall, Stopwatch
from compressbench.scenarios.case import Budget
from compressbench.session.events import AGENT, Call
from compressbench.session.learning import LearningCounter
from compressbench.session.session import Session
from compressbench.session.tokens import PieceEstimator, TokenCounter

T = TypeVar("T")

_CAPPED = "max_cost was reached"


class StopRun(BaseException):
    """Ends a run with this status. Like a cancellation, it passes through a reducer's `except Exception`."""

    def __init__(self, status: Status, reason: str) -> None:
        super().__init__(reason)
        self.status = status


def unusable(reply: Reply) -> StopRun | None:
    """What ends the run, if this reply is not whole."""
    if reply.finish == "length":
        return StopRun("truncated", "the reply was cut off at the output limit; raise max_tokens")
    return StopRun("error", "the provider withheld the reply") if reply.finish == "refused" else None


@dataclass
class Limits:
    """What a study's runs share: the cost cap, the number that run at once, and the lock on users' code."""

    cap: CostCap | None = None
    running: asyncio.Semaphore = field(default_factory=asyncio.Semaphore)
    user_code_lock: asyncio.Lock = field(default_factory=asyncio.Lock)


@dataclass(kw_only=True, eq=False, repr=False)
class Recorder:
    """Records one run. An agent opens a `thread` for each conversation, and makes every call through it.

    `label` names the conversation's model, for which `model` may be a proxy. A `nonce` belongs at the very
    front of each request. `key` stands for the run in the cost cap. `sent` is the settings really used.
    An agent sets `answers` where they are not simply the replies to its prompts, and adds to `secrets` any
    key that it makes.
    """

    reducer: Reducer | None
    model: Model | None
    label: str | None
    counter: TokenCounter
    budget: Budget | None = None
    limits: Limits = field(default_factory=Limits)
    replies: Replies | None = None
    through_proxy: bool = False
    cache_ttl: float | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)  # the side's, for a user's agent
    nonce: str = ""
    key: object = None
    threads: list["Thread"] = field(default_factory=list)
    stopwatch: Stopwatch = field(default_factory=Stopwatch)
    sent: dict[str, Any] = field(default_factory=dict)
    paid: list[Step] = field(default_factory=list)
    secrets: list[str] = field(default_factory=list)
    answers: list[str] | None = None
    retries: int = 0
    reducer_seconds: float | None = None
    calls_in_flight: int = 0
    last_activity: float = 0.0
    worker: Worker = field(default_factory=Worker)

    def thread(
        self, session: Session | None = None, *, label: str | None = None, counter: TokenCounter | None = None
    ) -> "Thread":
        """A conversation with reducer state of its own. The first is the run's main one."""
        session, counter = session or Session(), counter or self.counter
        meter = Meter(session, counter, label or self.label, thread=len(self.threads))
        # The user's estimator may be on any scale, and a proxy is meant to send less than it got.
        pieces = self.counter if isinstance(self.counter.estimator, PieceEstimator) else TokenCounter()
        thread = Thread(
            session=session,
            counter=counter,
            sizes=LearningCounter(self.counter),
            stopwatch=self.stopwatch,
            user_code_lock=self.limits.user_code_lock,
            next_call=NextCall(label or self.label),
            recorder=self,
            meter=meter,
            truncation=None if self.through_proxy else TruncationCheck(pieces),
        )
        if self.threads:
            main = self.threads[0]
            thread.notes, thread.idle, thread.labels = main.notes, main.idle, main.labels
        self.threads.append(thread)
        return thread

    async def complete(self, thread: "Thread") -> Reply:
        """One turn of the agent: reduce the thread, send it, and append the reply."""
        self.check_budget()
        await self.reduce(thread)
        reply = await self.send(thread, Request(thread.session.messages, thread.session.tools))
        thread.session.append(reply.message)
        return reply

    async def reduce(self, thread: "Thread") -> None:
        """Apply the side's reducer, if it has one, for the agent's next call."""
        if self.reducer:
            await self.timing_reducer(prepare_call(self.reducer, thread))

    async def timing_reducer(self, work: Awaitable[T]) -> T:
        """Count the work's time as the reducer's, if the side has one."""
        started = self.last_activity = self.stopwatch.seconds
        try:
            return await work
        finally:
            if self.reducer:
                self.reducer_seconds = (self.reducer_seconds or 0) + max(0, self.stopwatch.seconds - started)

    async def send(self, thread: "Thread", request: Request) -> Reply:
        """Make and log one of the agent's calls. A reply that cannot be used ends the run."""
        assert self.model
        reply = await thread.send(self.model, request, AGENT, self.label)
        if stop := thread.review(request, reply) or unusable(reply):
            thread.session.append(reply.message)  # it is paid for
            raise stop
        if self.reducer:
            thread.learn(reply.usage)
        return reply

    async def call(self, function: Callable[[], Any]) -> Any:
        """Call a scenario's own code. If it is sync, on this run's thread, one call at a time in a study."""
        if inspect.iscoroutinefunction(function):
            return await function()
        with self.stopwatch.paused():
            await self.limits.user_code_lock.acquire()
        try:
            result = await self.worker.call(function)
        finally:
            self.limits.user_code_lock.release()
        return await result if inspect.isawaitable(result) else result

    def close(self) -> None:
        """The threads point back here, so without this a log would stay until a full garbage collection."""
        self.worker.close()
        self.threads.clear()

    def steps(self) -> list[Step]:
        """Every call so far, thread by thread."""
        return [step for meter in self._meters() for step in meter.steps]

    def check_budget(self, turns_in_flight: int = 0) -> None:
        """End the run if no further call may start."""
        self.last_activity = self.stopwatch.seconds
        if self.budget:
            meters = self._meters()
            if reason := self.budget.reached(
                input_tokens=sum(meter.input_tokens for meter in meters),
                turns=sum(meter.turns for meter in meters) + turns_in_flight,
                tool_calls=sum(meter.tool_calls for meter in meters),
                seconds=self.last_activity,
            ):
                raise StopRun("budget-stopped", reason)

    @asynccontextmanager
    async def within_cap(self, model: Model, request: Request) -> AsyncIterator[None]:
        """Reserve the money for a call while it is made, or end the run if too little is left."""
        if not (cap := self.limits.cap):
            yield
            return
        self.note_cost()
        label = model.label if model.label in cap.tariffs else self.label or ""  # a proxy has no price
        call = PlannedCall(label, self.counter.request(request.messages, request.tools))
        with self.stopwatch.paused():
            await cap.wait_for_room(call)
        if not cap.admits(call):
            raise StopRun("cancelled", _CAPPED)
        with cap.reserving(call):
            yield

    def note_cost(self) -> None:
        if (cap := self.limits.cap) and self.paid:
            self._meters()
            cap.note(self.key, spent(self.paid, cap.tariffs))
            cap.learn(self.paid[-1])

    def _meters(self) -> list[Meter]:
        for thread in self.threads:
            thread.meter.read()
        return [thread.meter for thread in self.threads]

    @asynccontextmanager
    async def time_limit(self, patience: float) -> AsyncIterator[None]:
        """End a run that is past its time budget, and has not moved for `patience` seconds.

        A model call is never cut: it is paid for, and has a timeout of its own.
        """
        allowed = self.budget.seconds if self.budget else 0

        async def watch() -> None:
            while True:
                left = max(allowed, self.last_activity + patience) - self.stopwatch.seconds
                if left <= 0 and not self.calls_in_flight:
                    break
                await asyncio.sleep(max(left, 0.05))
            timeout.reschedule(0)

        watching = asyncio.create_task(watch())
        try:
            async with asyncio.timeout(None) as timeout:
                yield
        except TimeoutError:
            if not timeout.expired():
                raise
            limit = f"the budget of seconds={allowed:g}" if self.budget else f"timeout={patience:g}"
            raise StopRun("budget-stopped", f"the run was still busy at {limit}") from None
        finally:
            watching.cancel()


@dataclass(kw_only=True, eq=False, repr=False)
class Thread(Conversation):
    """One conversation of a run. Its model calls, a reducer's too, pass the limits and the store."""

    recorder: Recorder
    meter: Meter
    truncation: TruncationCheck | None

    async def _complete(self, model: Model, request: Request) -> tuple[Reply, float]:
        recorder, replies, log_wasted = self.recorder, self.recorder.replies, request.on_wasted
        assert log_wasted
        recorder.check_budget()
        digest = replies.digest(model, request) if replies else None
        if replies and digest and (stored := replies.take(digest)):
            for usage in stored.wasted:
                log_wasted(usage)
            self.stopwatch.add(max(0, stored.run_seconds - self.stopwatch.seconds))
            recorder.retries += stored.reply.retries
            recorder.last_activity = self.stopwatch.seconds
            return stored.reply, stored.seconds
        wasted: list[Usage] = []

        def on_wasted(usage: Usage) -> None:
            wasted.append(usage)
            log_wasted(usage)
            if (cap := recorder.limits.cap) and not cap.admits():
                raise StopRun("cancelled", _CAPPED)

        async with recorder.within_cap(model, request):
            recorder.calls_in_flight += 1
            try:
                reply, seconds = await super()._complete(model, replace(request, on_wasted=on_wasted))
            finally:
                recorder.calls_in_flight -= 1
                recorder.last_activity = self.stopwatch.seconds
        recorder.retries += reply.retries
        if replies and digest and reply.finish != "refused":  # that ends in an error, which a resume retries
            replies.add(
                digest,
                Exchange(reply=reply, seconds=seconds, wasted=wasted, run_seconds=self.stopwatch.seconds),
            )
        return reply, seconds

    def review(self, request: Request, reply: Reply) -> StopRun | None:
        """Note the settings of an agent's call. Gives what ends the run if the server cut the request."""
        self.recorder.sent |= reply.sent
        evidence = self.truncation and self.truncation.evidence(request, reply.usage)
        return StopRun("truncated", evidence) if evidence else None

    def record(self, call: Call) -> None:
        super().record(call)
        self.meter.read()
        self.recorder.paid.append(step := self.meter.steps[-1])
        self.recorder.note_cost()
        cap = self.recorder.limits.cap
        if cap and step.provider_input_tokens and step.billed is None and step.model not in cap.tariffs:
            raise SetupError(
                f"max_cost has no price for {step.model}, which was called. Pass prices=, and have a reducer "
                "of your own list the models that it asks in models()."
            )
