"""All retries of model calls, and what a study's calls share: HTTP clients and rate limits.

Backoff runs from 0.1 to 20 s, or as `Retry-After` says. If a server's first replies are unusable, calls go
one at a time, and two or four failed retries in all stop the study.
"""

import asyncio
import math
import random
import time
from collections import Counter, deque
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, NoReturn

from compressbench.errors import ContextOverflowError, ModelAccessError, ModelError
from compressbench.message import Usage
from compressbench.models.base import Reply
from compressbench.models.failures import Failure, FailureKind

if TYPE_CHECKING:
    from compressbench.models.http import ClientPool

RETRIES = 10
LONGEST_RATE_LIMIT = 600.0

_FINAL = {
    FailureKind.REJECTED: ModelError,
    FailureKind.OVERFLOW: ContextOverflowError,
    FailureKind.NO_ACCESS: ModelAccessError,
}
# The retries that all calls share, while a server has yet to give one usable reply.
_RETRIES_UNTIL_ANSWERED = {FailureKind.UNREACHABLE: 2, FailureKind.UNREADABLE: 4}
_SENT_AGAIN = "a call timed out and was sent again; what the provider billed for the cut attempt is unknown"


def backoff(attempt: int) -> float:
    """The seconds to wait after this attempt: random, under a limit that doubles up to 20."""
    return random.uniform(0.1, min(20, 2 ** min(attempt, 8) / 8))


class RateLimiter:
    """Limits the calls in flight. A 429 pauses all and halves the limit; each answer raises it a little."""

    def __init__(self) -> None:
        self.one_at_a_time = False
        self._limit = math.inf
        self._in_flight = 0
        self._paused_until = 0.0
        self._queue: deque[asyncio.Future[None]] = deque()

    async def __aenter__(self) -> None:
        while True:
            if (pause := self._paused_until - time.monotonic()) > 0:
                await asyncio.sleep(pause)
            elif self._in_flight + 1 > (1 if self.one_at_a_time else self._limit):
                self._queue.append(asyncio.get_running_loop().create_future())
                await self._queue[-1]
            else:
                self._in_flight += 1
                return

    async def __aexit__(self, *_: object) -> None:
        self._in_flight -= 1
        while self._queue:
            if not (waiter := self._queue.popleft()).done():
                waiter.set_result(None)

    def slow_down(self, pause: float) -> None:
        now = time.monotonic()
        if now >= self._paused_until:  # the calls of one burst are all refused, and count once
            self._limit = max(1, min(self._limit, self._in_flight + 1) / 2)
        self._paused_until = max(self._paused_until, now + pause)

    def speed_up(self) -> None:
        self.one_at_a_time = False
        self._limit += 0.25


@dataclass
class Upstream:
    """What a study's calls to one model at one address share.

    `amendments` name the changes that requests need, such as no temperature, as learned from refusals.
    """

    clients: "ClientPool | None" = None
    limiter: RateLimiter = field(default_factory=RateLimiter)
    amendments: set[str] = field(default_factory=set)
    last_answer: float | None = None
    failed_retries: Counter[FailureKind] = field(default_factory=Counter)


@dataclass
class Connections:
    """The upstreams that one study has called. They belong to its event loop."""

    loop: asyncio.AbstractEventLoop | None
    upstreams: dict[tuple[str, str], Upstream] = field(default_factory=dict, repr=False)


_current: ContextVar[Connections | None] = ContextVar("connections", default=None)
on_attempt: ContextVar[Callable[[str | None], object]] = ContextVar("on_attempt", default=lambda _: None)
"""A callback that gets each failed attempt's cause, or None after a success, for showing progress."""


@asynccontextmanager
async def connections() -> AsyncIterator[Connections]:
    """Within this, calls reuse connections and share what they learn of rate limits. It can be nested."""
    loop = asyncio.get_running_loop()
    if (outer := _current.get()) and outer.loop is loop:
        yield outer
        return
    token = _current.set(opened := Connections(loop))
    try:
        yield opened
    finally:
        _current.reset(token)
        opened.loop = None  # a task that outlives this opens its own
        for upstream in list(opened.upstreams.values()):
            if upstream.clients:
                await upstream.clients.close()


@dataclass(kw_only=True, repr=False, slots=True)
class RetriedCall:
    """One model call, through all its attempts. `attempt` makes one, and raises `Failure` if it fails."""

    label: str
    address: str
    attempt: Callable[[Upstream], Awaitable[Reply]]
    on_wasted: Callable[[Usage], None] | None
    retries: int = RETRIES
    _started: float = field(default_factory=time.monotonic)
    _failures: Counter[FailureKind] = field(default_factory=Counter)

    async def send(self) -> Reply:
        async with connections() as opened:
            if (upstream := opened.upstreams.get((self.address, self.label))) is None:
                upstream = opened.upstreams[self.address, self.label] = Upstream()
            while True:
                try:
                    return await self._try(upstream)
                except Failure as error:
                    failure = error
                await asyncio.sleep(self._pause(upstream, failure))

    async def _try(self, upstream: Upstream) -> Reply:
        async with upstream.limiter:
            waited = time.monotonic() - self._started
            try:
                reply = await self.attempt(upstream)
            except Failure as failure:
                billed = failure.usage
                if self.on_wasted and (billed.input_tokens or billed.output_tokens or billed.cost):
                    self.on_wasted(billed)
                raise
            upstream.limiter.speed_up()
        upstream.last_answer = time.monotonic()
        on_attempt.get()(None)
        notes = (*reply.notes, _SENT_AGAIN) if self._failures[FailureKind.TIMED_OUT] else reply.notes
        return replace(reply, waited=waited, retries=self._failures.total(), notes=notes)

    def _pause(self, upstream: Upstream, failure: Failure) -> float:
        """The seconds until the next attempt. Raises when there is to be none."""
        kind, problem = failure.kind, f"{self.label}: {failure}"

        def give_up(error: type[ModelError], why: str = "") -> NoReturn:
            final = error(problem + why)
            final.response = failure.response
            raise final

        self._failures[kind] += 1
        if kind is FailureKind.AMENDED:
            return 0
        on_attempt.get()(problem)
        if kind in _FINAL:
            give_up(_FINAL[kind])
        if kind in _RETRIES_UNTIL_ANSWERED and upstream.last_answer is None:
            upstream.limiter.one_at_a_time = True  # calls in flight end first, and may show that it works
            upstream.failed_retries[kind] += self._failures[kind] > 1
            if upstream.failed_retries[kind] >= min(self.retries, _RETRIES_UNTIL_ANSWERED[kind]):
                give_up(ModelAccessError, "; no call has had a usable reply")
        attempts = self._failures.total()
        pause = max(failure.retry_after or 0, backoff(attempts))
        if pause > LONGEST_RATE_LIMIT:
            give_up(ModelAccessError, f"; it asks for a wait of {pause / 60:,.0f} minutes")
        if kind is FailureKind.RATE_LIMITED and self.retries:
            if time.monotonic() - max(self._started, upstream.last_answer or 0) > LONGEST_RATE_LIMIT:
                give_up(ModelAccessError, ", and no call gets through")
            upstream.limiter.slow_down(failure.retry_after or pause)
            return pause
        spent = attempts - self._failures[FailureKind.RATE_LIMITED] - self._failures[FailureKind.AMENDED]
        if spent > self.retries or not self.retries:
            give_up(ModelError, f"; gave up at attempt {attempts}")
        return pause
