"""One model call through DSH's own adapters, for a route that only they can serve."""

import asyncio
import os
import time
import uuid
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

from tenacity import AsyncRetrying, retry_if_exception_type, stop_after_attempt

from compressbench.blocking import in_thread
from compressbench.context.message import Message
from compressbench.dsh.forms import from_dsh, to_dsh
from compressbench.dsh.runtime import Runtime, RuntimeFault, insert
from compressbench.dsh.shared import shared_runtime
from compressbench.dsh.user_settings import DEEPSEEK, PACKAGES
from compressbench.errors import ContextOverflowError, ModelAccessError, ModelError, SetupError
from compressbench.logs.dsh_messages import usage_from_dsh
from compressbench.models import keys, transport
from compressbench.models.base import Reply, Request

_KEY = "COMPRESSBENCH_ROUTE_KEY"  # never the user's own name for it, which could be NODE_OPTIONS
_NETWORK = ("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "NODE_EXTRA_CA_CERTS")
_ATTEMPTS = 11


class _PassingError(ModelError):
    """Worth another attempt."""


_ERRORS: dict[str, type[ModelError]] = {
    "CONTEXT_WINDOW_EXCEEDED": ContextOverflowError,
    **dict.fromkeys(("EMPTY_RESPONSE", "RATE_LIMIT", "SERVER", "TIMEOUT", "TRANSPORT"), _PassingError),
    **dict.fromkeys(
        ("AUTH", "QUOTA", "ACCOUNT_QUOTA", "MISSING_CREDENTIAL", "INVALID_CREDENTIAL"), ModelAccessError
    ),
    **dict.fromkeys(("NO_ADAPTER", "UNKNOWN_MODEL", "INVALID_CONFIG"), ModelAccessError),
}


@dataclass(frozen=True, repr=False)
class RouteCall:
    """The runtime is handed this one route and this one key."""

    route: str
    model: str
    settings: Mapping[str, Any]
    key: str
    secrets: tuple[str, ...]

    async def send(self, request: Request) -> Reply:
        started = time.perf_counter()
        retrying = AsyncRetrying(
            retry=retry_if_exception_type(_PassingError),
            wait=transport.BACKOFF,
            stop=stop_after_attempt(_ATTEMPTS),
            reraise=True,
        )
        try:
            async for attempt in retrying:
                with attempt:
                    runtime = await in_thread(self._runtime)
                    waited = time.perf_counter() - started
                    reply = await self._attempt(runtime, request)
        except (_PassingError, RuntimeFault) as error:
            raise ModelError(keys.scrub(str(error), self.secrets)) from None
        return replace(reply, waited=waited, retries=attempt.retry_state.attempt_number - 1)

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
            result = keys.scrub(await runtime.ask("complete", call=call, options=given), self.secrets)
        except asyncio.CancelledError:
            runtime.notify("abort", call=call)
            raise
        if failure := result["finish"].get("failure"):
            raise _ERRORS.get(failure["code"], ModelError)(f"{self.route}/{self.model}: {failure['message']}")
        message = from_dsh({"role": "assistant", "content": result["content"]}) or Message("assistant")
        native = {"dsh": {"content": result["content"], "replayState": result.get("replayState")}}
        usage = usage_from_dsh(result.get("usage"))
        return Reply(
            message=replace(message, native=native),
            finish="length" if result["finish"]["kind"] == "max-tokens" else "stop",
            usage=usage if usage.input_tokens else usage_from_dsh(None),  # 0 is how it says unknown
        )

    def _to_dsh(self, message: Message) -> dict[str, Any]:
        """With its signatures, unless a reducer has changed what they sign."""
        data, native = to_dsh(message, self.route, self.model), (message.native or {}).get("dsh")
        if native and native["replayState"] and from_dsh(data | native) == replace(message, native=None):
            data["content"], data["source"]["replayState"] = native["content"], native["replayState"]
        return data
