"""The one place that retries a model call."""

import asyncio
import json
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any

import httpx
from tenacity import AsyncRetrying, RetryCallState, retry_if_exception_type, wait_random_exponential

from compressbench.errors import ConfigError, ContextOverflowError, ModelAccessError, ModelError
from compressbench.models.base import Reply
from compressbench.models.endpoint import Endpoint
from compressbench.models.failures import Failure, Kind, classify
from compressbench.scrub import without_keys

BACKOFF = wait_random_exponential(multiplier=0.25, min=0.1, max=20)
LONGEST_RATE_LIMIT = 600.0
LONGEST_STALLING = 1800.0
_ERRORS = {Kind.OVERFLOW: ContextOverflowError, Kind.NO_ACCESS: ModelAccessError}
_MALFORMED = (ArithmeticError, AttributeError, ConfigError, LookupError, TypeError)


@dataclass
class Connections:
    """The endpoints that one study has called. They belong to its event loop."""

    loop: asyncio.AbstractEventLoop | None
    endpoints: dict[tuple[str, str], Endpoint] = field(default_factory=dict, repr=False)


_current: ContextVar[Connections | None] = ContextVar("connections", default=None)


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
        for endpoint in list(opened.endpoints.values()):
            await endpoint.close()


@dataclass(kw_only=True, repr=False, slots=True)
class Post:
    """One model call, through all its attempts.

    `build` gives the headers and body, in the light of the endpoint's lessons. `learn` draws a lesson from
    a refusal, if it can. `parse` reads the reply's JSON.
    """

    label: str
    url: httpx.URL
    build: Callable[[set[str]], tuple[Mapping[str, str], Mapping[str, Any]]]
    learn: Callable[[str], str | None]
    parse: Callable[[Any], Reply]
    keys: tuple[str, ...]
    timeout: float | None
    retries: int
    _started: float = field(default_factory=time.monotonic)
    _guesses: set[str] = field(default_factory=set)
    _failures: Counter[Kind] = field(default_factory=Counter)

    async def send(self) -> Reply:
        async with connections() as opened:
            place = (str(self.url), self.label)
            if (endpoint := opened.endpoints.get(place)) is None:
                endpoint = opened.endpoints[place] = Endpoint(self.url)
            retrying = AsyncRetrying(
                retry=retry_if_exception_type(Failure), wait=lambda state: self._pause(endpoint, state)
            )
            return await retrying(self._attempt, endpoint)

    async def _attempt(self, endpoint: Endpoint) -> Reply:
        async with endpoint.gate:
            began, known = time.monotonic(), endpoint.lessons | self._guesses
            headers, body = self.build(known)
            # Providers refuse half a surrogate pair even when it is escaped, so it becomes "?".
            content = json.dumps(body, ensure_ascii=False, separators=(",", ":")).encode("utf-8", "replace")
            stalls = self._failures[Kind.STALLED]
            response, raw = await endpoint.exchange(headers, content, self.timeout, stalls)
            try:
                reply = self._read(endpoint, response, raw)
            except Failure as failure:
                lesson = self.learn(str(failure)) if failure.kind in (Kind.REJECTED, Kind.NO_ACCESS) else None
                if lesson and lesson not in known:
                    self._guesses.add(lesson)
                    failure.kind = Kind.AMENDED
                raise
            endpoint.gate.widen()
        endpoint.lessons |= self._guesses  # only now, since a refusal can quote a setting by chance
        endpoint.pace.record(time.monotonic() - began, len(content))
        return replace(reply, waited=began - self._started, retries=self._failures.total())

    def _read(self, endpoint: Endpoint, response: httpx.Response, raw: bytes) -> Reply:
        try:
            data = without_keys(json.loads(raw), self.keys)
        except (ValueError, RecursionError):
            data = without_keys(raw.decode("utf-8", "replace").strip(), self.keys)
        if response.is_success and isinstance(data, str) and data.startswith("<"):
            raise Failure(Kind.UNREACHABLE, "its address serves a web page; an API's mostly ends in /v1")
        endpoint.reached = True
        head = data[0] if isinstance(data, list) and data else data
        if not response.is_success or (isinstance(head, dict) and head.get("error")):
            raise classify(response.status_code, response.headers, data)
        try:
            return self.parse(data)
        except _MALFORMED:
            raise Failure(Kind.PASSING, "the reply is cut off, or not in this API's form") from None

    def _pause(self, endpoint: Endpoint, state: RetryCallState) -> float:
        """The seconds until the next attempt. Raises when there is to be none."""
        failure = state.outcome and state.outcome.exception()
        assert isinstance(failure, Failure)
        kind, now = failure.kind, time.monotonic()
        self._failures[kind] += 1
        pause = max(failure.retry_after or 0, BACKOFF(state))
        if kind is Kind.AMENDED:
            return 0
        if kind in (Kind.REJECTED, *_ERRORS):
            raise _ERRORS.get(kind, ModelError)(f"{self.label}: {failure}")
        if kind is Kind.UNREACHABLE and not endpoint.reached and self._failures[kind] > min(self.retries, 2):
            raise ModelAccessError(f"{self.label}: {failure}")
        if pause > LONGEST_RATE_LIMIT:
            raise ModelAccessError(
                f"{self.label}: {failure}; it asks for a wait of {pause / 60:,.0f} minutes"
            )
        if kind is Kind.RATE_LIMITED and self.retries:
            if now - max(self._started, endpoint.pace.last_answer) > LONGEST_RATE_LIMIT:
                raise ModelAccessError(f"{self.label}: {failure}, and no call gets through")
            endpoint.gate.narrow(failure.retry_after or pause)
            return pause
        spent = self._failures.total() - self._failures[Kind.RATE_LIMITED] - self._failures[Kind.AMENDED]
        stalled_out = kind is Kind.STALLED and now - self._started > LONGEST_STALLING
        if spent > self.retries or not self.retries or stalled_out:
            raise ModelError(f"{self.label}: {failure}; gave up at attempt {state.attempt_number}")
        return pause
