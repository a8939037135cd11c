"""One HTTP exchange with a model's address, over connections that a study keeps open."""

import asyncio
import ipaddress
import socket
import ssl
import time
import urllib.request
from collections.abc import Mapping
from functools import cache

import httpx

from compressbench.models import pacing
from compressbench.models.failures import Failure, Kind

MAX_REPLY_BYTES = 64 * 2**20
_TIMEOUTS = {"timeout": {"connect": 10.0}}


class Endpoint:
    """One model at one address, for the length of a study.

    `reached` says whether an API has ever answered there. `lessons` is what its refusals have taught.
    """

    def __init__(self, url: httpx.URL) -> None:
        self.url = url
        self.gate = pacing.Gate()
        self.pace = pacing.Pace()
        self.reached = False
        self.lessons: set[str] = set()
        self._proxy = proxy_for(url)
        # A pool for each call in flight: one shared pool costs three times the CPU. These are bare
        # transports, so nothing follows a redirect, keeps a cookie or logs the address.
        self._pools: list[httpx.AsyncHTTPTransport] = []
        self._idle: list[httpx.AsyncHTTPTransport] = []

    async def exchange(
        self, headers: Mapping[str, str], content: bytes, timeout: float | None, stalls: int
    ) -> tuple[httpx.Response, bytes]:
        """Post, and read the whole reply. One deadline covers it all, since a body can drip for ever."""
        request = httpx.Request("POST", self.url, headers=headers, content=content, extensions=_TIMEOUTS)
        loop, started = asyncio.get_running_loop(), time.monotonic()
        alarm: asyncio.TimerHandle

        def watch() -> None:
            # The patience is asked for anew, because other calls are answered while this one waits.
            nonlocal alarm
            if time.monotonic() - started >= (timeout or self.pace.patience(len(content), stalls)):
                deadline.reschedule(0)
            else:
                alarm = loop.call_later(pacing.SHORTEST_PATIENCE / 10, watch)

        pool = self._idle.pop() if self._idle else self._new_pool()
        alarm = loop.call_later(timeout or pacing.SHORTEST_PATIENCE, watch)
        try:
            async with asyncio.timeout(None) as deadline:
                response = await pool.handle_async_request(request)
                return response, await _read(response)
        except TimeoutError:
            failure = Failure(Kind.STALLED, f"no whole reply after {time.monotonic() - started:.3g} s")
        except (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError) as error:
            failure = Failure(Kind.UNREACHABLE, f"nothing answers at its address ({_cause(error)})")
        except (httpx.RequestError, OSError) as error:
            # Only the error's name: its text can quote the bytes on the wire.
            failure = Failure(Kind.PASSING, f"the connection broke ({type(error).__name__})")
        finally:
            alarm.cancel()
            self._idle.append(pool)
        raise failure

    def _new_pool(self) -> httpx.AsyncHTTPTransport:
        tls = _tls(self.url.scheme == "https")
        try:
            self._pools.append(httpx.AsyncHTTPTransport(verify=tls, proxy=self._proxy))
        except (ImportError, ValueError, httpx.InvalidURL):
            text = "the proxy in the environment cannot be used; a SOCKS proxy needs the socksio package"
        else:
            return self._pools[-1]
        raise Failure(Kind.NO_ACCESS, text)

    async def close(self) -> None:
        for pool in self._pools:
            await pool.aclose()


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
    return httpx.create_ssl_context() if needed else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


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
