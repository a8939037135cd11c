"""Posting to a model's address with httpx, within a time limit and a size limit."""

import asyncio
import socket
import ssl
from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

import httpx

from compressbench.models.failures import Failure, FailureKind

DEFAULT_TIMEOUT = 600.0
MAX_REPLY_BYTES = 64 * 2**20

_CONNECT_ONLY = httpx.Timeout(None, connect=10.0)
# httpx unpacks a whole chunk at once. In any other encoding, one chunk could grow far past the size limit.
_ENCODINGS = ("identity", "gzip", "deflate")


class HttpResponse(NamedTuple):
    status: int
    headers: Mapping[str, str]
    content: bytes


class _UrlWithHiddenQuery(httpx.URL):
    """httpx logs the URL of each request, and a query can hold a key."""

    @cached_property
    def _shown(self) -> str:
        return str(self.copy_with(query=None))

    def __str__(self) -> str:
        return self._shown


class ClientPool:
    """Posts to one address, with an httpx client for each call in flight. It follows no redirect.

    One shared client would take nearly three times the CPU, since it checks all its connections at each call.
    """

    def __init__(self, url: httpx.URL) -> None:
        self._url = _UrlWithHiddenQuery(url.copy_with(userinfo=b""))  # a login travels in the headers
        self._clients: list[httpx.AsyncClient] = []
        self._idle: list[httpx.AsyncClient] = []

    async def post(self, headers: Mapping[str, str], content: bytes, timeout: float | None) -> HttpResponse:
        """Post, and read the whole reply. One timeout covers it all, since a body can drip for ever."""
        client = self._idle.pop() if self._idle else self._new_client()
        try:
            async with asyncio.timeout(timeout or DEFAULT_TIMEOUT):
                return await self._exchange(client, headers, content)
        except (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError) as error:
            failure = Failure(FailureKind.UNREACHABLE, f"nothing answers at its address ({_cause(error)})")
        except TimeoutError:
            failure = _timed_out(timeout)
        except (httpx.HTTPError, httpx.InvalidURL, OSError, ValueError) as error:
            # Only the error's name: its text can quote the bytes on the wire.
            failure = Failure(FailureKind.UNREADABLE, f"the connection broke ({type(error).__name__})")
        finally:
            self._idle.append(client)
        raise failure  # out here, so that the error with the address is not kept as its context

    async def _exchange(
        self, client: httpx.AsyncClient, headers: Mapping[str, str], content: bytes
    ) -> HttpResponse:
        request = httpx.Request("POST", self._url, headers=headers, content=content)  # it gets no cookie
        request.url = self._url  # the request made a plain copy
        response = await client.send(request, stream=True)
        try:
            return HttpResponse(response.status_code, response.headers, await _read(response))
        finally:
            await response.aclose()
            # The stream points back to its response. That cycle would keep each request's body in memory.
            response.stream = httpx.ByteStream(b"")

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        """The clients share it, since certificates are slow to load. Plain HTTP has none to check."""
        return httpx.create_ssl_context(verify=self._url.scheme == "https")

    def _new_client(self) -> httpx.AsyncClient:
        try:
            client = httpx.AsyncClient(verify=self._tls, timeout=_CONNECT_ONLY, follow_redirects=False)
        except OSError:
            problem = "SSL_CERT_FILE does not name a file of certificates"
        except ImportError:
            problem = 'a SOCKS proxy needs: pip install "httpx[socks]"'
        except (ValueError, httpx.InvalidURL):  # its text can hold the proxy's password
            problem = "httpx cannot read HTTP_PROXY, HTTPS_PROXY, ALL_PROXY or NO_PROXY"
        else:
            self._clients.append(client)
            return client
        raise Failure(FailureKind.NO_ACCESS, problem)

    async def close(self) -> None:
        for client in self._clients:
            await client.aclose()


async def _read(response: httpx.Response) -> bytes:
    if response.headers.get("content-encoding", "identity").lower() not in _ENCODINGS:
        raise Failure(FailureKind.UNREADABLE, "the reply is compressed in a way that was not asked for")
    body = bytearray()
    async for chunk in response.aiter_bytes():
        body += chunk
        if len(body) > MAX_REPLY_BYTES:
            raise Failure(FailureKind.REJECTED, f"the reply is over {MAX_REPLY_BYTES // 2**20} MiB")
    return bytes(body)


def _timed_out(timeout: float | None) -> Failure:
    """A slow answer is billed too, so only the user's own limit has a request sent again."""
    if timeout:
        return Failure(FailureKind.TIMED_OUT, f"no whole reply after {timeout:g} s")
    return Failure(
        FailureKind.REJECTED,
        f"no whole reply after {DEFAULT_TIMEOUT:g} s; it was not sent again, since it may be billed; "
        "timeout= sets a limit that retries",
    )


def _cause(error: httpx.TransportError) -> str:
    """Why a connection failed, in words that name no host."""
    if isinstance(error, httpx.ConnectTimeout):
        return "the connection timed out"
    if isinstance(error, httpx.ProxyError):
        return "the proxy refused"
    link: BaseException | None = error
    while link:
        if isinstance(link, ssl.SSLError):
            return f"TLS failed: {link.reason or type(link).__name__}"
        if isinstance(link, socket.gaierror):
            return "its host name is unknown"
        link = link.__cause__ or link.__context__
    return "no connection could be made; is the server, or its proxy, running?"
