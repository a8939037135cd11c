"""What the three wire protocols share: settings, the address, the key and the shape of a call."""

import base64
import hashlib
import json
import os
import re
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field, fields, replace
from functools import cached_property
from typing import Any, ClassVar

import httpx

from compressbench.errors import ConfigError, ModelAccessError
from compressbench.models.base import Model, Reply, Request
from compressbench.models.names import accepts_temperature, public_name
from compressbench.models.providers import CUSTOM, CUSTOM_KEY, PROVIDERS, Provider, parse_address, provider_at
from compressbench.models.transport import Post
from compressbench.scrub import real_keys
from compressbench.session.events import NO_USAGE
from compressbench.settings import check_choice, check_int, check_number
from compressbench.version import __version__

_NO_TEMPERATURE = "no temperature"
_HEADERS = {"content-type": "application/json", "user-agent": f"compressbench/{__version__}"}
_SECRET_NAME = re.compile(
    "auth|key|token(?!s)|secret|cookie|password|credential|sig(nature)?$", re.IGNORECASE
)
_SAMPLING = {
    *("temperature", "top_p", "top_k", "min_p", "seed", "frequency_penalty", "presence_penalty"),
    *("max_tokens", "max_completion_tokens", "max_output_tokens"),
    *("reasoning", "reasoning_effort", "thinking", "output_config"),
}


@dataclass(frozen=True, repr=False)
class ServedModel(Model):
    """A model behind an HTTP API.

    `provider` names the maker whose dialect and prices apply; it is known from a maker's own address.
    `temperature` 0 is left out for a model that refuses it, and None always is. `timeout` is the seconds
    for one whole attempt; left out, it follows the server's pace, up to ten minutes. `extra_body` is laid
    over each request, and a None in it removes that field.
    """

    name: str
    _: KW_ONLY
    base_url: str | None = field(default=None, repr=False)
    api_key: str | None = field(default=None, repr=False)
    provider: str | None = None
    temperature: float | None = 0
    max_tokens: int | None = None
    reasoning_effort: str | None = None
    timeout: float | None = None
    retries: int = 10
    extra_body: Mapping[str, Any] | None = field(default=None, repr=False, hash=False)
    headers: Mapping[str, str] | None = field(default=None, repr=False, hash=False)
    _maker: str = field(init=False, repr=False)
    _url: str = field(init=False, repr=False)
    _key_variables: tuple[str, ...] = field(init=False, repr=False)

    _DEFAULT_PROVIDER: ClassVar[str] = "openai"
    _PATH: ClassVar[str]

    def __post_init__(self) -> None:
        self._check_settings()
        maker: Provider | None
        owner: Provider | None
        if self.base_url is None:
            maker = owner = PROVIDERS[self.provider or self._DEFAULT_PROVIDER]
            address = maker.address()
        else:
            address = parse_address(self.base_url, "base_url")
            owner = provider_at(address)  # only the maker whose address this is gets its key
            maker = PROVIDERS[self.provider] if self.provider else owner
        name = maker.name if maker else CUSTOM
        path = address.path.rstrip("/").removesuffix(self._PATH)
        if (name == "ollama" or self._PATH == "/messages") and not path.endswith("/v1"):
            path += "/v1"  # their own clients take the address without it
        object.__setattr__(self, "_maker", name)
        object.__setattr__(self, "_url", str(address.copy_with(path=path + self._PATH)))
        object.__setattr__(self, "_key_variables", owner.key_variables if owner else (CUSTOM_KEY,))

    def _check_settings(self) -> None:
        if not isinstance(self.name, str) or not self.name.strip() or "://" in self.name:
            raise ConfigError("name must be the model's name, such as 'deepseek-flash'")
        for name in ("api_key", "reasoning_effort"):
            if not isinstance(getattr(self, name), str | None):
                raise ConfigError(f"{name} must be text")
        if self.provider is not None:
            check_choice("provider", self.provider, tuple(PROVIDERS))
        if self.temperature is not None:
            check_number("temperature", self.temperature, allow_zero=True)
        if self.max_tokens is not None:
            check_int("max_tokens", self.max_tokens)
        if self.timeout is not None:
            check_number("timeout", self.timeout)
        check_int("retries", self.retries, minimum=0)
        try:
            json.dumps({**(self.extra_body or {})}, allow_nan=False)
        except (TypeError, ValueError):
            raise ConfigError("extra_body must be a dict of JSON values") from None
        if not isinstance(self.headers or {}, Mapping) or not all(
            re.fullmatch(r"[\w-]+", str(name), re.ASCII)
            and isinstance(value, str)
            and _is_plain(value.strip())
            for name, value in (self.headers or {}).items()
        ):
            raise ConfigError("headers must be a dict of plain ASCII names and values")

    @abstractmethod
    def _body(self, request: Request, lessons: set[str]) -> dict[str, Any]:
        """The request in this protocol, but for its model, its temperature and `extra_body`."""

    @abstractmethod
    def _parse(self, data: Any, request: Request) -> Reply:
        """Read a reply. It may raise `Failure`; any error from a wrong shape counts as a passing fault."""

    def _protocol_headers(self, key: str, body: Mapping[str, Any]) -> dict[str, str]:
        return {"authorization": f"Bearer {key}"} if key else {}

    def _learn(self, refusal: str) -> str | None:
        """What to do otherwise from now on, if this refusal says."""
        about_temperature = re.search("temperature|handle the requested parameters", refusal, re.IGNORECASE)
        return _NO_TEMPERATURE if about_temperature and self.temperature == 0 else None

    async def complete(self, request: Request) -> Reply:
        self.check()
        request = replace(
            request,
            max_tokens=request.max_tokens or self.max_tokens,
            reasoning_effort=request.reasoning_effort or self.reasoning_effort,
        )
        body: dict[str, Any] = {}

        def build(lessons: set[str]) -> tuple[dict[str, str], dict[str, Any]]:
            nonlocal body
            body = self._whole_body(request, lessons)
            return self._headers(body), body

        def parse(data: Any) -> Reply:
            reply = self._parse(data, request)
            # No request is empty, so a server that says 0 has not counted.
            usage = NO_USAGE if reply.usage.input_tokens == 0 else reply.usage
            return replace(reply, usage=usage, sent={name: body[name] for name in body if name in _SAMPLING})

        return await Post(
            label=self.label,
            url=self._address,
            build=build,
            learn=self._learn,
            parse=parse,
            keys=self.secrets(),
            timeout=self.timeout,
            retries=self.retries,
        ).send()

    def _whole_body(self, request: Request, lessons: set[str]) -> dict[str, Any]:
        body = {"model": self.name, **self._body(request, lessons)}
        extra = self.extra_body or {}
        if self.temperature or (
            _NO_TEMPERATURE not in lessons and accepts_temperature(self._maker, self.name, {**body, **extra})
        ):
            body["temperature"] = self.temperature
        for name, value in extra.items():
            both_dicts = isinstance(value, Mapping) and isinstance(body.get(name), Mapping)
            body[name] = {**body[name], **value} if both_dicts else value
        return {name: value for name, value in body.items() if value is not None}

    def _headers(self, body: Mapping[str, Any]) -> dict[str, str]:
        headers = _HEADERS | self._protocol_headers(self._key(), body)
        if login := self._login():
            headers["authorization"] = f"Basic {login}"
        for name, value in (self.headers or {}).items():
            adds = name.lower() == "anthropic-beta" and "anthropic-beta" in headers
            headers[name.lower()] = f"{headers['anthropic-beta']},{value.strip()}" if adds else value.strip()
        return headers

    @cached_property
    def _address(self) -> httpx.URL:
        return httpx.URL(self._url)

    def _login(self) -> str:
        address = self._address
        return (
            base64.b64encode(f"{address.username}:{address.password}".encode()).decode()
            if address.userinfo
            else ""
        )

    def _key(self) -> str:
        """Read at each call, so that it can be set after the model is made and travels in no pickle."""
        given = map(os.environ.get, self._key_variables) if self.api_key is None else [self.api_key]
        return next(filter(None, ((key or "").strip(" \t\r\n\ufeff\"'") for key in given)), "")

    def check(self) -> None:
        key = self._key()
        needs_key = self._key_variables not in ((), (CUSTOM_KEY,))
        if needs_key and not (key or self.headers):
            raise ModelAccessError(
                f"{self.label} needs a key: set {self._key_variables[0]}, or pass api_key="
            )
        if not _is_plain(key):
            source = "api_key" if self.api_key else self._key_variables[0]
            raise ModelAccessError(
                f"{source} holds a line break or a character outside ASCII; paste it again"
            )

    def secrets(self) -> tuple[str, ...]:
        named = [*(self.headers or {}).items(), *self._address.params.multi_items()]
        values = (value.strip().rpartition(" ")[2] for name, value in named if _SECRET_NAME.search(name))
        return real_keys(
            [self._key(), self._login(), self._address.password or self._address.username, *values]
        )

    @property
    def label(self) -> str:
        return f"{self._maker}:{public_name(self.name)}"

    @property
    def concurrency(self) -> int:
        return 1 if self._maker == "ollama" else 8

    def identity(self) -> object:
        address = self._address
        options = [*(self.headers or {}).items(), *address.params.multi_items()]
        private = [
            self.name,
            str(address.copy_with(userinfo=b"", query=None)),
            sorted(pair for pair in options if not _SECRET_NAME.search(pair[0])),
            dict(self.extra_body or {}),
        ]
        return {
            "api": type(self).__name__,
            "model": self.label,
            "temperature": None if self.temperature is None else float(self.temperature),
            "max_tokens": self.max_tokens,
            "reasoning_effort": self.reasoning_effort,
            # A digest, because reports are shared and these can be private.
            "route": hashlib.sha256(json.dumps(private, sort_keys=True).encode()).hexdigest()[:16],
        }

    def __repr__(self) -> str:
        given = [item for item in fields(self)[1:] if item.init and getattr(self, item.name) != item.default]
        shown = (f"{item.name}={repr(getattr(self, item.name)) if item.repr else '...'}" for item in given)
        return f"{type(self).__name__}({', '.join([repr(public_name(self.name)), *shown])})"


def _is_plain(text: str) -> bool:
    return text.isascii() and text.isprintable()
