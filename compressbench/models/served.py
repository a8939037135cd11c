"""What the three wire protocols share: settings, the address, the key and the shape of a call."""

import base64
import json
import math
import os
import re
from abc import abstractmethod
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, field, fields, replace
from functools import cached_property
from typing import Annotated, Any, ClassVar

from annotated_types import Ge, Lt, Predicate
from httpx import URL

from compressbench.errors import ConfigError, ModelAccessError
from compressbench.fingerprint import fingerprint
from compressbench.message import Usage
from compressbench.models.base import Model, Reply, Request
from compressbench.models.failures import Failure, FailureKind, check_reply
from compressbench.models.http import ClientPool, HttpResponse
from compressbench.models.providers import (
    CUSTOM,
    CUSTOM_KEY,
    OPTIONAL_KEYS,
    PROVIDERS,
    Provider,
    accepts_temperature,
    parse_address,
    path_of,
    provider_at,
    public_name,
    thinking_off,
)
from compressbench.models.transport import RETRIES, RetriedCall, Upstream
from compressbench.scrub import is_secret_name, real_keys, without_keys
from compressbench.session.events import NO_USAGE
from compressbench.settings import UNCHECKED, Count, CountOrZero, Positive, check_fields
from compressbench.version import __version__
from compressbench.wire.content import json_bytes
from compressbench.wire.history import Form
from compressbench.wire.openai import with_tier

_NO_TEMPERATURE = "no temperature"
_BETA = "anthropic-beta"
_HEADERS = {
    "accept": "application/json",
    "accept-encoding": "gzip",
    "content-type": "application/json",
    "user-agent": f"compressbench/{__version__}",
}
_MALFORMED = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)
_SAMPLING = {
    *("temperature", "top_p", "top_k", "min_p", "seed", "frequency_penalty", "presence_penalty"),
    *("max_tokens", "max_completion_tokens", "max_output_tokens"),
    *("reasoning", "reasoning_effort", "thinking", "output_config"),
}


def _is_plain(text: str) -> bool:
    return text.isascii() and text.isprintable()


def _is_json(body: Mapping[str, Any]) -> bool:
    try:
        return bool(json.dumps(dict(body), allow_nan=False))
    except (TypeError, ValueError):
        return False


def _are_headers(headers: Mapping[str, str]) -> bool:
    return all(
        re.fullmatch(r"(?a)[\w-]+", name) and _is_plain(text.strip()) for name, text in headers.items()
    )


_ModelName = Annotated[
    str,
    Predicate(lambda name: bool(name.strip()) and "://" not in name),
    "the model's name, such as 'deepseek-flash'",
]
_ProviderName = Annotated[str, Predicate(lambda name: name in PROVIDERS), f"one of {', '.join(PROVIDERS)}"]
_Temperature = Annotated[int | float, Ge(0), Lt(math.inf), "a number from 0"]
_Body = Annotated[Mapping[str, Any], Predicate(_is_json), "a dict of JSON values"]
_Headers = Annotated[Mapping[str, str], Predicate(_are_headers), "a dict of plain ASCII names and values"]


@dataclass(frozen=True, repr=False)
class ServedModel(Model):
    """A model behind an HTTP API. `OpenAIChat` describes the settings."""

    # A field that is kept out of the repr is never repeated in an error.
    name: _ModelName = field(repr=False)
    _: KW_ONLY
    base_url: Annotated[str | None, UNCHECKED] = field(default=None, repr=False)
    api_key: str | None = field(default=None, repr=False)
    provider: _ProviderName | None = None
    temperature: _Temperature | None = 0
    max_tokens: Count | None = None
    reasoning_effort: str | None = None
    timeout: Positive | None = None
    retries: CountOrZero = RETRIES
    extra_body: _Body | None = field(default=None, repr=False, hash=False)
    headers: _Headers | None = field(default=None, repr=False, hash=False)
    _maker: str = field(init=False, repr=False)
    _address: URL = field(init=False, repr=False)
    _key_variables: tuple[str, ...] = field(init=False, repr=False)

    _DEFAULT_PROVIDER: ClassVar[str] = "openai"
    _PATH: ClassVar[str]
    form: ClassVar[Form]

    def __post_init__(self) -> None:
        check_fields(self)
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
        path = path_of(address).rstrip("/").removesuffix(self._PATH)
        if (name == "ollama" or self._PATH == "/messages") and not path.endswith("/v1"):
            path += "/v1"  # their own clients take the address without it
        object.__setattr__(self, "_maker", name)
        object.__setattr__(self, "_address", address.copy_with(path=path + self._PATH))
        object.__setattr__(self, "_key_variables", owner.key_variables if owner else (CUSTOM_KEY,))
        self._check_effort(self.reasoning_effort, ConfigError)

    def _check_effort(self, effort: str | None, error: type[Exception]) -> None:
        # DeepSeek answers to Claude's names too.
        if effort == "none" and self._maker != "deepseek" and not thinking_off(self.name):
            raise error(
                f"{self.label} always thinks, so reasoning_effort cannot be 'none'; 'low' is the least"
            )

    @abstractmethod
    def _body(self, request: Request, amendments: set[str]) -> dict[str, Any]:
        """The request in this protocol, but for its model, its temperature and `extra_body`."""

    @abstractmethod
    def _parse(self, data: Any, request: Request) -> Reply:
        """Read a reply. It may raise `Failure`; any error from a wrong shape means that it is unreadable."""

    @abstractmethod
    def _usage(self, usage: Mapping[str, Any]) -> Usage:
        """Read the `usage` field of a reply."""

    def _protocol_headers(self, key: str, source: str, body: Mapping[str, Any]) -> dict[str, str]:
        return {"authorization": f"Bearer {key}"} if key else {}

    def _cache_control(self) -> Any:
        """The marker for both of Claude's cache breakpoints: a long-lived one may not follow a short one."""
        given = (self.extra_body or {}).get("cache_control", {})
        return None if given is None else {"type": "ephemeral", **given}

    def _with_breakpoint(self, system: str) -> str | list[dict[str, Any]]:
        """The system prompt, marked so that it is still read from the cache once the history is edited."""
        if (marker := self._cache_control()) and system.strip():
            return [{"type": "text", "text": system, "cache_control": marker}]
        return system

    def _amendment_for(self, refusal: str) -> str | None:
        """The name of a change to later requests that would avoid this refusal, if there is one."""
        about_temperature = re.search("temperature|handle the requested parameters", refusal, re.IGNORECASE)
        return _NO_TEMPERATURE if about_temperature and self.temperature == 0 else None

    async def complete(self, request: Request) -> Reply:
        self.check()
        self._check_effort(request.reasoning_effort, ModelAccessError)
        request = replace(
            request,
            max_tokens=request.max_tokens or self.max_tokens,
            reasoning_effort=request.reasoning_effort or self.reasoning_effort,
        )
        tried: set[str] = set()
        return await RetriedCall(
            label=self.label,
            address=str(self._address),
            attempt=lambda upstream: self._attempt(upstream, request, tried),
            on_wasted=request.on_wasted,
            retries=self.retries,
        ).send()

    async def _attempt(self, upstream: Upstream, request: Request, tried: set[str]) -> Reply:
        """One HTTP request. `tried` gathers the amendments that this call's refusals have led to."""
        amendments = upstream.amendments | tried
        body = self._whole_body(request, amendments)
        # Providers refuse half a surrogate pair even when it is escaped, so it becomes "?".
        content = json_bytes(body, errors="replace")
        upstream.clients = upstream.clients or ClientPool(self._address)
        response = await upstream.clients.post(self._headers(body, request.headers), content, self.timeout)
        data, usage = _decoded(response.content, self.secrets()), NO_USAGE
        with suppress(*_MALFORMED):  # an answer is not bought again for its counts
            usage = with_tier(self._usage(data["usage"]), data.get("service_tier"))
        try:
            reply = self._reply(response, data, request)
        except Failure as failure:
            failure.usage, failure.response = usage, (response.status, data)
            refused = failure.kind in (FailureKind.REJECTED, FailureKind.NO_ACCESS) and request.body is None
            if refused and (amendment := self._amendment_for(str(failure))) and amendment not in amendments:
                tried.add(amendment)
                failure.kind = FailureKind.AMENDED
            raise
        upstream.amendments |= tried  # only now, since a refusal can quote a setting by chance
        return replace(
            reply,
            usage=NO_USAGE if usage.input_tokens == 0 else usage,  # no request is empty, so 0 is no count
            sent={name: body[name] for name in body if name in _SAMPLING},
            body=None if request.body is None else data,
        )

    def _reply(self, response: HttpResponse, data: Any, request: Request) -> Reply:
        check_reply(response.status, response.headers, data)
        try:
            return self._parse(data, request)
        except _MALFORMED:
            raise Failure(FailureKind.UNREADABLE, "the reply is cut off, or not in this API's form") from None

    def _whole_body(self, request: Request, amendments: set[str]) -> dict[str, Any]:
        is_ours = request.body is None
        body: dict[str, Any] = {"model": self.name, **(request.body or self._body(request, amendments))}
        body["model"] = self.name
        extra = self.extra_body or {}
        if is_ours and self._sends_temperature({**body, **extra}, amendments):
            body["temperature"] = self.temperature
        for name, value in extra.items():
            both_dicts = isinstance(value, Mapping) and isinstance(body.get(name), Mapping)
            body[name] = {**body[name], **value} if both_dicts else value
        removable = body if is_ours else extra  # an agent's own nulls are sent as they came
        return {name: value for name, value in body.items() if value is not None or name not in removable}

    def _sends_temperature(self, body: Mapping[str, Any], amendments: set[str]) -> bool:
        """A temperature that the user set is always sent, and the default only to a model that takes it."""
        if self.temperature:
            return True
        return _NO_TEMPERATURE not in amendments and accepts_temperature(self._maker, self.name, body)

    def _headers(self, body: Mapping[str, Any], given: Mapping[str, str] | None = None) -> dict[str, str]:
        """A later source replaces a header, except that all their beta flags are sent."""
        sources = [
            self._protocol_headers(*self._key_and_source(), body),
            given or {},
            {"authorization": f"Basic {self._login}"} if self._login else {},
            self.headers or {},
        ]
        headers = dict(_HEADERS)
        flags: list[str] = []
        for source in sources:
            for name, value in source.items():
                if name.lower() == _BETA:
                    flags += value.replace(",", " ").split()
                else:
                    headers[name.lower()] = value.strip()
        if flags:
            headers[_BETA] = ",".join(dict.fromkeys(flags))
        return headers

    def may_serve(self, form: Form) -> bool:
        """False if this model's maker is known not to serve that API."""
        return self._maker == CUSTOM or (self._maker == "openai" and form != "anthropic")

    def settings(self) -> dict[str, Any]:
        """The arguments that make this model again, in any of the three APIs."""
        settings = {item.name: getattr(self, item.name) for item in fields(self) if item.init}
        if self.base_url:
            path = path_of(self._address).removesuffix(self._PATH)
            settings["base_url"] = str(self._address.copy_with(path=path))
        return settings

    @cached_property
    def _login(self) -> str:
        user, password = self._address.username, self._address.password
        return base64.b64encode(f"{user}:{password}".encode()).decode() if user or password else ""

    def _key_and_source(self) -> tuple[str, str]:
        """The key and its source. It is read at each call, so it can be set late and is not pickled."""
        variables = [(os.environ.get(name, ""), name) for name in self._key_variables]
        given = variables if self.api_key is None else [(self.api_key, "api_key")]
        for pasted, source in given:
            if key := pasted.strip(" \t\r\n\ufeff\"'"):
                return key, source
        return "", ""

    def check(self) -> None:
        key, source = self._key_and_source()
        if not (key or self.headers or self._key_variables[0] in OPTIONAL_KEYS):
            raise ModelAccessError(
                f"{self.label} needs a key: set {self._key_variables[0]}, or pass api_key="
            )
        if not _is_plain(key):
            raise ModelAccessError(
                f"{source} holds a line break or a character outside ASCII; paste it again"
            )

    @cached_property
    def _query(self) -> list[tuple[str, str]]:
        return self._address.params.multi_items()

    @cached_property
    def _bare_address(self) -> str:
        return str(self._address.copy_with(userinfo=b"", query=None))

    def _options(self, *, secret: bool) -> list[tuple[str, str]]:
        """The headers and query parameters that hold a secret, or those that do not."""
        pairs = [*(self.headers or {}).items(), *self._query]
        return [pair for pair in pairs if is_secret_name(pair[0], in_request=True) == secret]

    def secrets(self) -> tuple[str, ...]:
        key, _ = self._key_and_source()
        values = (value.strip().rpartition(" ")[2] for _, value in self._options(secret=True))
        return real_keys([key, self._login, self._address.password or self._address.username, *values])

    @cached_property
    def label(self) -> str:
        return f"{self._maker}:{public_name(self.name)}"

    @property
    def concurrency(self) -> int:
        return 1 if self._maker == "ollama" else 8

    def identity(self) -> object:
        private = [
            self.name,
            self._bare_address,
            sorted(self._options(secret=False)),
            dict(self.extra_body or {}),
        ]
        return {
            "api": type(self).__name__,
            "model": self.label,
            "temperature": None if self.temperature is None else float(self.temperature),
            "max_tokens": self.max_tokens,
            "reasoning_effort": self.reasoning_effort,
            # A digest, because reports are shared and these can be private.
            "route": fingerprint(*private),
        }

    def __repr__(self) -> str:
        shown = [repr(public_name(self.name))]
        for item in fields(self)[1:]:
            if item.init and (value := getattr(self, item.name)) != item.default:
                shown.append(f"{item.name}={value!r}" if item.repr else f"{item.name}=...")
        return f"{type(self).__name__}({', '.join(shown)})"


def _decoded(raw: bytes, keys: tuple[str, ...]) -> Any:
    """A reply's JSON, or else its text, without these keys."""
    try:
        return without_keys(json.loads(raw), keys)
    except (ValueError, RecursionError):
        return without_keys(raw.decode("utf-8-sig", "replace").strip(), keys)
