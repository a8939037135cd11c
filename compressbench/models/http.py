"""The HTTP client for model calls: kept-open connections, TLS, proxies, the timeout and the size limit."""

import asyncio
import io
import ipaddress
import socket
import ssl
import urllib.request
from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple

import aiohttp
from aiohttp.http import HttpProcessingError
from yarl import URL

from compressbench.models.failures import Failure, Kind

DEFAULT_TIMEOUT = 600.0
MAX_REPLY_BYTES = 64 * 2**20

_CONNECT_TIMEOUT = 10.0
_MAX_HEADER_BYTES = 2**16
_KEEPALIVE_SECONDS = 15
_PROXY_ERRORS = aiohttp.ClientHttpProxyError, aiohttp.ClientProxyConnectionError


class Response(NamedTuple):
    status: int
    headers: Mapping[str, str]
    content: bytes


class Client:
    """Posts to one address. It follows no redirect and keeps no cookie. Make it on the loop that uses it."""

    def __init__(self, url: URL) -> None:
        self._url = url.with_user(None)  # a login travels in the headers
        self._proxy_errors: tuple[type[Exception], ...] = _PROXY_ERRORS
        options: dict[str, Any] = {"limit": 0, "ssl": _tls() if url.scheme == "https" else True}
        try:
            proxy = proxy_for(url)
            if proxy and proxy.scheme not in ("http", "https"):
                import aiohttp_socks as socks

                self._proxy_errors = socks.ProxyError, socks.ProxyConnectionError, socks.ProxyTimeoutError
                address = str(proxy).replace(
                    "socks5h:", "socks5:"
                )  # it leaves host names to the proxy anyway
                connector: aiohttp.TCPConnector = socks.ProxyConnector.from_url(address, **options)
                proxy = None
            else:
                connector = aiohttp.TCPConnector(socket_factory=_socket_with_keepalive, **options)
        except (ImportError, ValueError):
            text = (
                "the proxy in the environment cannot be used; a SOCKS proxy needs the aiohttp-socks package"
            )
            raise Failure(Kind.NO_ACCESS, text) from None
        self._session = aiohttp.ClientSession(
            connector=connector,
            proxy=proxy,
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(sock_connect=_CONNECT_TIMEOUT),
            max_field_size=_MAX_HEADER_BYTES,
        )

    async def post(self, headers: Mapping[str, str], content: bytes, timeout: float | None) -> Response:
        """Post, and read the whole reply. One timeout covers it all, since a body can drip for ever."""
        try:
            async with (
                asyncio.timeout(timeout or DEFAULT_TIMEOUT),
                self._session.post(
                    self._url, headers=headers, data=io.BytesIO(content), allow_redirects=False
                ) as response,
            ):
                return Response(response.status, response.headers, await _read(response))
        except self._proxy_errors:
            failure = Failure(Kind.UNREACHABLE, "nothing answers at its address (the proxy refused)")
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
            failure = Failure(Kind.UNREACHABLE, f"nothing answers at its address ({_cause(error)})")
        except TimeoutError:
            # A slow answer is billed too, so only the user's own limit has a request sent again.
            late = f"no whole reply after {timeout or DEFAULT_TIMEOUT:g} s"
            advice = "it was not sent again, since it may be billed; timeout= sets a limit that retries"
            failure = (
                Failure(Kind.TIMED_OUT, late) if timeout else Failure(Kind.REJECTED, f"{late}; {advice}")
            )
        except (aiohttp.ClientError, HttpProcessingError, OSError, EOFError) as error:
            # Only the error's name: its text can quote the bytes on the wire.
            failure = Failure(Kind.UNREADABLE, f"the connection broke ({type(error).__name__})")
        raise failure  # out here, so that the error with the address is not kept as its context

    async def close(self) -> None:
        await self._session.close()


async def _read(response: aiohttp.ClientResponse) -> bytes:
    body = bytearray()
    while chunk := await response.content.readany():
        body += chunk
        if len(body) > MAX_REPLY_BYTES:
            raise Failure(Kind.REJECTED, f"the reply is over {MAX_REPLY_BYTES // 2**20} MiB")
    return bytes(body)


def _socket_with_keepalive(address: aiohttp.AddrInfoType) -> socket.socket:
    """The system finds a dead connection by probing it, so silence alone need never be taken for a fault."""
    made = socket.socket(*address[:3])
    made.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name in ("TCP_KEEPIDLE", "TCP_KEEPALIVE", "TCP_KEEPINTVL"):
        if hasattr(socket, name):
            made.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), _KEEPALIVE_SECONDS)
    return made


@cache
def _tls() -> ssl.SSLContext:
    """The system's certificates, as in the makers' SDKs. Loading them takes as long as many calls."""
    import httpx2

    try:
        return httpx2.create_ssl_context()
    except OSError:
        raise Failure(Kind.NO_ACCESS, "SSL_CERT_FILE does not name a file of certificates") from None


def proxy_for(url: URL) -> URL | None:
    """The system's proxy for this address. This machine's own servers never go through one."""
    try:
        address = ipaddress.ip_address(url.host or "")
        local = address.is_loopback or address.is_unspecified
    except ValueError:
        local = f".{url.host}".endswith(".localhost")
    if local or urllib.request.proxy_bypass(url.host_port_subcomponent or ""):
        return None
    proxies = urllib.request.getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    return URL(proxy if "://" in proxy else f"http://{proxy}") if proxy else None


def _cause(error: aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError) -> str:
    """Why a connection failed, in words that name no host."""
    if isinstance(error, aiohttp.ConnectionTimeoutError):
        return "the connection timed out"
    if isinstance(error, aiohttp.ClientSSLError):
        return f"TLS failed: {getattr(error.__cause__, 'reason', None) or type(error.__cause__).__name__}"
    if isinstance(error, aiohttp.ClientConnectorDNSError):
        return "its host name is unknown"
    return "no connection could be made; is the server running?"
