"""A model route from the user's DeepSeek Harness settings, as a `Model`."""

import asyncio
import os
import re
import time
import uuid
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from compressbench.blocking import in_thread
from compressbench.dsh.process import Runtime, RuntimeFault, executable, insert, shared_runtime
from compressbench.dsh.settings import DEEPSEEK, PACKAGES, find_home, find_key, find_route
from compressbench.errors import ConfigError, ModelAccessError, ModelError, SetupError
from compressbench.files import StrPath
from compressbench.fingerprint import fingerprint
from compressbench.message import Message
from compressbench.models.anthropic import AnthropicMessages
from compressbench.models.base import Model, Reply, Request
from compressbench.models.failures import Failure, FailureKind
from compressbench.models.openai_chat import OpenAIChat
from compressbench.models.openai_responses import OpenAIResponses
from compressbench.models.providers import CUSTOM, public_name
from compressbench.models.served import ServedModel
from compressbench.models.transport import RetriedCall
from compressbench.scrub import real_keys, without_keys
from compressbench.wire.dsh import from_dsh, to_dsh, usage_from_dsh

_CLIENTS: dict[str, type[ServedModel]] = {
    "openai-completions": OpenAIChat,
    "openai-responses": OpenAIResponses,
    "anthropic-messages": AnthropicMessages,
}
# Settings that our own clients honour, or that do not change what is sent. Any other needs the runtime.
_PLAIN = {
    *("api", "baseURL", "apiKeyEnv", "headers", "models", "defaultMaxTokens", "maxTokens", "id", "name"),
    *("displayName", "contextWindow", "defaultContextWindow", "input", "defaultInput"),
    *("retryPolicy", "timeoutMs", "streamIdleTimeoutMs"),
}


def model(name: str, *, home: StrPath | None = None, profile: str | None = None) -> Model:
    """The model `"ROUTE/MODEL"` from DSH's settings. The string `"dsh:ROUTE/MODEL"` means the same.

    The library's own client calls `deepseek-official` at its stock address, and a route with a `baseURL` and
    an `api` of `openai-completions`, `openai-responses` or `anthropic-messages`. One that relies on DSH's
    catalogue, or has settings such as `compat` or `reasoning`, goes through DSH's adapter at the provider's
    default temperature. That runtime gets only this route, its key and your proxy variables.

    `.env` files and browser sign-ins are not read, and a route that uses `!!js` is refused.

    Args:
        name: The route and the model, as "ROUTE/MODEL".
        home: DSH's folder. Left out, `$DSH_HOME` or `~/.dsh`.
        profile: Which profile to read, where two set the route differently.

    Examples:
        >>> cb.dsh.model("deepseek-official/deepseek-flash").label  # doctest: +SKIP
        'deepseek:deepseek-flash'
    """
    if not (parts := re.fullmatch(r"\s*([^/:\s]+)[/:](\S+)\s*", str(name))):
        raise ConfigError("name a DSH model as ROUTE/MODEL, such as deepseek-official/deepseek-flash")
    folder = find_home(home)
    settings = find_route(folder, parts[1], profile)
    if parts[1] == DEEPSEEK:
        moved = {"baseURL": address} if (address := os.environ.get("DEEPSEEK_BASE_URL")) else {}
        settings = {"apiKeyEnv": "DEEPSEEK_API_KEY", **moved, **settings}
    return Route(parts[1], parts[2], settings, folder)


@dataclass(frozen=True, repr=False)
class Route(Model):
    """Calls through the library's own client where the settings say enough, and else through the runtime."""

    route: str
    name: str
    settings: Mapping[str, Any] = field(hash=False)
    home: Path

    def __post_init__(self) -> None:
        self._client()  # a bad address fails now

    def _client(self, key: str = "") -> ServedModel | None:
        """The library's own client for this route, or None if the route needs the runtime."""
        settings, official = self.settings, self.route == DEEPSEEK
        listed = (entry for entry in settings.get("models") or () if isinstance(entry, dict))
        entry = next((entry for entry in listed if str(entry.get("id")) == self.name), {})
        if not _PLAIN.issuperset([*settings, *entry]):
            return None
        if official and "baseURL" not in settings:
            kind: type[ServedModel] = OpenAIChat
        elif "baseURL" in settings and settings.get("api") in _CLIENTS:
            kind = _CLIENTS[settings["api"]]
        else:
            return None
        limit = entry.get("maxTokens") or settings.get("maxTokens") or settings.get("defaultMaxTokens")
        return kind(
            self.name,
            base_url=settings.get("baseURL"),
            api_key=key,
            provider="deepseek" if official else None,
            max_tokens=limit,
            headers=settings.get("headers"),
        )

    def _key(self) -> str:
        """The route's key. It is read at each call, so that it is never pickled."""
        variable = self.settings.get("apiKeyEnv")
        return find_key(self.home, str(variable)) if variable else ""

    @property
    def label(self) -> str:
        client = self._client()
        if client and not client.label.startswith(f"{CUSTOM}:"):
            return client.label  # a maker's own address, so its prices apply
        return f"{'deepseek' if self.route == DEEPSEEK else self.route}:{public_name(self.name)}"

    def check(self) -> None:
        key = self._key()
        if not key and (variable := self.settings.get("apiKeyEnv")):
            # Its name is repeated only if it looks like one: people paste the key itself there.
            shown = variable if re.fullmatch(r"[A-Z][A-Z0-9_]*", str(variable)) else "its apiKeyEnv"
            raise ModelAccessError(
                f"the DSH route {self.route!r} needs a key: save {shown} in DSH, or set it"
            )
        if client := self._client(key):
            client.check()
        else:
            executable()

    async def complete(self, request: Request) -> Reply:
        self.check()
        if client := self._client(key := self._key()):
            return await client.complete(request)
        return await RouteCall(self.route, self.name, self.settings, key, self.secrets()).send(request)

    def secrets(self) -> tuple[str, ...]:
        settings = self.settings
        address, headers = settings.get("baseURL", "http://127.0.0.1"), settings.get("headers")
        others = OpenAIChat(self.name, base_url=address, api_key="", headers=headers).secrets()
        return real_keys([self._key(), *others])

    def identity(self) -> object:
        if client := self._client():
            return client.identity()
        return {"model": self.label, "route": fingerprint(self.name, self.settings)}

    def __repr__(self) -> str:
        return f"dsh.model({f'{self.route}/{public_name(self.name)}'!r})"


_KEY = "COMPRESSBENCH_ROUTE_KEY"  # never the user's own name for it, which could be NODE_OPTIONS
_NETWORK = ("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "NODE_EXTRA_CA_CERTS")
_KINDS = {
    "CONTEXT_WINDOW_EXCEEDED": FailureKind.OVERFLOW,
    "RATE_LIMIT": FailureKind.RATE_LIMITED,
    "TIMEOUT": FailureKind.TIMED_OUT,
    "TRANSPORT": FailureKind.UNREADABLE,
    **dict.fromkeys(("EMPTY_RESPONSE", "SERVER"), FailureKind.TRANSIENT),
    **dict.fromkeys(
        ("AUTH", "QUOTA", "ACCOUNT_QUOTA", "MISSING_CREDENTIAL", "INVALID_CREDENTIAL"), FailureKind.NO_ACCESS
    ),
    **dict.fromkeys(("NO_ADAPTER", "UNKNOWN_MODEL", "INVALID_CONFIG"), FailureKind.NO_ACCESS),
}


@dataclass(frozen=True, repr=False)
class RouteCall:
    """A call through the runtime, which is handed only this route and this key."""

    route: str
    model: str
    settings: Mapping[str, Any]
    key: str
    secrets: tuple[str, ...]

    async def send(self, request: Request) -> Reply:
        started = time.perf_counter()
        try:
            runtime = await in_thread(self._runtime)
            start_up = time.perf_counter() - started
            reply = await RetriedCall(
                label=f"{self.route}/{public_name(self.model)}",
                address=str(self.settings.get("baseURL")),
                attempt=lambda _: self._attempt(runtime, request),
                on_wasted=request.on_wasted,
            ).send()
        except RuntimeFault as error:
            raise ModelError(without_keys(str(error), self.secrets)) from None
        return replace(reply, waited=start_up + reply.waited)

    def _runtime(self) -> Runtime:
        settings = {**self.settings, **({"apiKeyEnv": _KEY} if self.key else {})}
        if self.route == DEEPSEEK:
            if settings.pop("api", None):
                raise SetupError(
                    f"{DEEPSEEK} has a baseURL for an older DSH; open DSH to migrate its settings"
                )
            row = insert("route", PACKAGES["llm-deepseek"], **settings)
        else:
            row = insert("route", PACKAGES["llm-pi-ai"], providers={self.route: settings})
        network = {name: value for name, value in os.environ.items() if name.upper() in _NETWORK}
        return shared_runtime([row], {**network, _KEY: self.key})

    async def _attempt(self, runtime: Runtime, request: Request) -> Reply:
        options = {
            "provider": self.route,
            "model": self.model,
            "messages": [self._to_dsh(message) for message in request.messages],
            "tools": [asdict(tool) for tool in request.tools],
            "maxTokens": request.max_tokens,
            "reasoningEffort": "off" if request.reasoning_effort == "none" else request.reasoning_effort,
        }
        call, given = uuid.uuid4().hex, {name: value for name, value in options.items() if value}
        try:
            result = without_keys(await runtime.ask("complete", call=call, options=given), self.secrets)
        except asyncio.CancelledError:
            runtime.notify("abort", call=call)
            raise
        usage = usage_from_dsh(result.get("usage"))
        if failure := result["finish"].get("failure"):
            retry_after = failure.get("providerRetryAfterMs", 0) / 1000
            raise Failure(
                _KINDS.get(failure["code"], FailureKind.REJECTED), failure["message"], retry_after, usage
            )
        message = from_dsh({"role": "assistant", "content": result["content"]}) or Message("assistant")
        native = {"dsh": {"content": result["content"], "replayState": result.get("replayState")}}
        return Reply(
            message=replace(message, native=native),
            finish="length" if result["finish"]["kind"] == "max-tokens" else "stop",
            usage=usage if usage.input_tokens else usage_from_dsh(None),  # 0 is how it says unknown
        )

    def _to_dsh(self, message: Message) -> dict[str, Any]:
        """The message in DSH's form. It keeps the provider's signatures unless a reducer changed it."""
        data, native = to_dsh(message, self.route, self.model), (message.native or {}).get("dsh")
        if native and native["replayState"] and from_dsh(data | native) == replace(message, native=None):
            data["content"], data["source"]["replayState"] = native["content"], native["replayState"]
        return data
