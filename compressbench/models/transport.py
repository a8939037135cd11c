"""How a model call travels: the connection pool, the timeout, the rate limiter, and all retries.

Backoff runs from 0.1 to 20 s, or as `Retry-After` says. Until an endpoint has given one usable reply, calls
go one at a time, and two or four failed retries in all stop the study.
"""

import asyncio
import ipaddress
import math
import socket
import ssl
import time
import urllib.request
from collections import Counter, deque
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import cache

import httpx
from tenacity import AsyncRetrying, RetryCallState, retry_if_exception_type, wait_random_exponential

from compressbench.errors import ContextOverflowError, ModelAccessError, ModelError
from compressbench.message import Usage
from compressbench.models.base import Reply
from compressbench.models.failures import Failure, Kind

RETRIES = 10
BACKOFF = wait_random_exponential(multiplier=0.25, min=0.1, max=20)
DEFAULT_TIMEOUT = 600.0
LONGEST_RATE_LIMIT = 600.0
MAX_REPLY_BYTES = 64 * 2**20

_CONNECT_TIMEOUT = {"timeout": {"connect": 10.0}}
# The system finds a dead connection by probing it, so silence alone need never be taken for a fault.
_KEEPALIVE = [
    (socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1),
    *(
        (socket.IPPROTO_TCP, getattr(socket, name), 15)
        for name in ("TCP_KEEPIDLE", "TCP_KEEPALIVE", "TCP_KEEPINTVL")
        if hasattr(socket, name)
    ),
]
_FINAL = {Kind.REJECTED: ModelError, Kind.OVERFLOW: ContextOverflowError, Kind.NO_ACCESS: ModelAccessError}
# The retries that all calls share, while an endpoint has yet to give one usable reply.
_RETRIES_UNTIL_ANSWERED = {Kind.UNREACHABLE: 2, Kind.UNREADABLE: 4}
_SENT_AGAIN = "a call timed out and was sent again; what the provider billed for the cut attempt is unknown"


class ConnectionPool:
    """Connections to one address, kept open from call to call."""

    def __init__(self) -> None:
        # A transport for each call in flight: sharing one costs three times the CPU. They are bare,
        # so nothing follows a redirect, keeps a cookie or logs the address.
        self._all: list[httpx.AsyncHTTPTransport] = []
        self._idle: list[httpx.AsyncHTTPTransport] = []

    async def post(
        self, url: httpx.URL, headers: Mapping[str, str], content: bytes, timeout: float | None
    ) -> tuple[httpx.Response, bytes]:
        """Post, and read the whole reply. One timeout covers it all, since a body can drip for ever."""
        request = httpx.Request("POST", url, headers=headers, content=content, extensions=_CONNECT_TIMEOUT)
        connection = self._idle.pop() if self._idle else self._open(url)
        try:
            async with asyncio.timeout(timeout or DEFAULT_TIMEOUT):
                response = await connection.handle_async_request(request)
                return response, await _read(response)
        except TimeoutError:
            # A slow answer is billed too, so only the user's own limit has a request sent again.
            late = f"no whole reply after {timeout or DEFAULT_TIMEOUT:g} s"
            advice = "it was not sent again, since it may be billed; timeout= sets a limit that retries"
            failure = (
                Failure(Kind.TIMED_OUT, late) if timeout else Failure(Kind.REJECTED, f"{late}; {advice}")
            )
        except (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError) as error:
            failure = Failure(Kind.UNREACHABLE, f"nothing answers at its address ({_cause(error)})")
        except (httpx.RequestError, OSError) as error:
            # Only the error's name: its text can quote the bytes on the wire.
            failure = Failure(Kind.UNREADABLE, f"the connection broke ({type(error).__name__})")
        finally:
            self._idle.append(connection)
        raise failure

    def _open(self, url: httpx.URL) -> httpx.AsyncHTTPTransport:
        try:
            tls = _tls(url.scheme == "https")
            self._all.append(
                httpx.AsyncHTTPTransport(verify=tls, proxy=proxy_for(url), socket_options=_KEEPALIVE)
            )
        except OSError:
            text = "SSL_CERT_FILE does not name a file of certificates"
        except (ImportError, ValueError, httpx.InvalidURL):
            text = "the proxy in the environment cannot be used; a SOCKS proxy needs the socksio package"
        else:
            return self._all[-1]
        raise Failure(Kind.NO_ACCESS, text)

    async def close(self) -> None:
        for connection in self._all:
            await connection.aclose()


async def _read(response: httpx.Response) -> bytes:
    body = bytearray()
    try:
        async for chunk in response.aiter_bytes():
            body += chunk
            if len(body) > MAX_REPLY_BYTES:
                raise Failure(Kind.REJECTED, f"the reply is over {MAX_REPLY_BYTES // 2**20} MiB")
    finally:
        await response.aclose()
    return bytes(body)


@cache
def _tls(needed: bool) -> ssl.SSLContext:
    """Loading certificates takes as long as many calls. Plain HTTP gets a context that trusts nobody."""
    if not needed:
        return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    import httpx2

    return httpx2.create_ssl_context()  # the system's certificates, as in the makers' SDKs


def proxy_for(url: httpx.URL) -> str | None:
    """The system's proxy for this address. This machine's own servers never go through one."""
    try:
        address = ipaddress.ip_address(url.host)
        local = address.is_loopback or address.is_unspecified
    except ValueError:
        local = f".{url.host}".endswith(".localhost")
    if local or urllib.request.proxy_bypass(url.netloc.decode()):
        return None
    proxies = urllib.request.getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    return proxy if not proxy or "://" in proxy else f"http://{proxy}"


def _cause(error: BaseException) -> str:
    """Why a connection failed, in words that name no host."""
    if isinstance(error, httpx.ConnectTimeout):
        return "the connection timed out"
    if isinstance(error, httpx.ProxyError):
        return "the proxy refused"
    cause: BaseException | None = error
    while cause:
        if isinstance(cause, ssl.SSLError):
            return f"TLS failed: {getattr(cause, 'reason', None) or type(cause).__name__}"
        if isinstance(cause, socket.gaierror):
            return "its host name is unknown"
        cause = cause.__cause__ or cause.__context__
    return "no connection could be made; is the server running?"


class RateLimiter:
    """No limit until the server sets one. Then all calls pause, half as many go on, and answers add more."""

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
class Endpoint:
    """What a study's calls to one model at one address share.

    `amendments` name the changes to requests that its refusals have called for.
    """

    pool: ConnectionPool = field(default_factory=ConnectionPool)
    limiter: RateLimiter = field(default_factory=RateLimiter)
    amendments: set[str] = field(default_factory=set)
    last_answer: float | None = None
    failed_retries: Counter[Kind] = field(default_factory=Counter)


@dataclass
class Connections:
    """The endpoints that one study has called. They belong to its event loop."""

    loop: asyncio.AbstractEventLoop | None
    endpoints: dict[tuple[str, str], Endpoint] = field(default_factory=dict, repr=False)


_current: ContextVar[Connections | None] = ContextVar("connections", default=None)
on_attempt: ContextVar[Callable[[str | None], object]] = ContextVar("on_attempt", default=lambda _: None)
"""It is told why each attempt failed, or None for one that worked. Retries can last for minutes."""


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
            await endpoint.pool.close()


@dataclass(kw_only=True, repr=False, slots=True)
class RetriedCall:
    """One model call, through all its attempts. `attempt` makes one, and raises `Failure` if it fails."""

    label: str
    address: str
    attempt: Callable[[Endpoint], Awaitable[Reply]]
    on_wasted: Callable[[Usage], None] | None
    retries: int = RETRIES
    _started: float = field(default_factory=time.monotonic)
    _failures: Counter[Kind] = field(default_factory=Counter)
    _response: tuple[int, object] | None = None

    async def send(self) -> Reply:
        async with connections() as opened:
            if (endpoint := opened.endpoints.get((self.address, self.label))) is None:
                endpoint = opened.endpoints[self.address, self.label] = Endpoint()
            retrying = AsyncRetrying(
                retry=retry_if_exception_type(Failure), wait=lambda state: self._pause(endpoint, state)
            )
            try:
                return await retrying(self._try, endpoint)
            except ModelError as error:
                error.response = self._response
                raise

    async def _try(self, endpoint: Endpoint) -> Reply:
        async with endpoint.limiter:
            waited = time.monotonic() - self._started
            try:
                reply = await self.attempt(endpoint)
            except Failure as failure:
                billed = failure.usage
                if self.on_wasted and (billed.input_tokens or billed.output_tokens or billed.cost):
                    self.on_wasted(billed)
                raise
            endpoint.limiter.speed_up()
        endpoint.last_answer = time.monotonic()
        on_attempt.get()(None)
        notes = (*reply.notes, _SENT_AGAIN) if self._failures[Kind.TIMED_OUT] else reply.notes
        return replace(reply, waited=waited, retries=self._failures.total(), notes=notes)

    def _pause(self, endpoint: Endpoint, state: RetryCallState) -> float:
        """The seconds until the next attempt. Raises when there is to be none."""
        failure = state.outcome and state.outcome.exception()
        assert isinstance(failure, Failure)
        kind, problem = failure.kind, f"{self.label}: {failure}"
        self._failures[kind] += 1
        self._response = failure.response
        if kind is Kind.AMENDED:
            return 0
        on_attempt.get()(problem)
        if kind in _FINAL:
            raise _FINAL[kind](problem)
        if kind in _RETRIES_UNTIL_ANSWERED and endpoint.last_answer is None:
            endpoint.limiter.one_at_a_time = True  # calls in flight end first, and may show that it works
            endpoint.failed_retries[kind] += self._failures[kind] > 1
            if endpoint.failed_retries[kind] >= min(self.retries, _RETRIES_UNTIL_ANSWERED[kind]):
                raise ModelAccessError(f"{problem}; no call has had a usable reply")
        pause = max(failure.retry_after or 0, BACKOFF(state))
        if pause > LONGEST_RATE_LIMIT:
            raise ModelAccessError(f"{problem}; it asks for a wait of {pause / 60:,.0f} minutes")
        if kind is Kind.RATE_LIMITED and self.retries:
            if time.monotonic() - max(self._started, endpoint.last_answer or 0) > LONGEST_RATE_LIMIT:
                raise ModelAccessError(f"{problem}, and no call gets through")
            endpoint.limiter.slow_down(failure.retry_after or pause)
            return pause
        spent = self._failures.total() - self._failures[Kind.RATE_LIMITED] - self._failures[Kind.AMENDED]
        if spent > self.retries or not self.retries:
            raise ModelError(f"{problem}; gave up at attempt {state.attempt_number}")
        return pause
