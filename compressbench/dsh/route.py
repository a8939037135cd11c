"""A model route from the user's DSH settings, as a `Model`."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from compressbench.dsh.install import executable
from compressbench.dsh.route_call import RouteCall
from compressbench.dsh.user_settings import DEEPSEEK, find_home, find_key, find_route
from compressbench.errors import ConfigError, ModelAccessError
from compressbench.files import StrPath
from compressbench.fingerprint import fingerprint
from compressbench.models.anthropic import AnthropicMessages
from compressbench.models.base import Model, Reply, Request
from compressbench.models.keys import real_keys
from compressbench.models.names import public_name
from compressbench.models.openai_chat import OpenAIChat
from compressbench.models.openai_responses import OpenAIResponses
from compressbench.models.providers import CUSTOM
from compressbench.models.served import ServedModel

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

    `home` defaults to `$DSH_HOME` or `~/.dsh`. Name a `profile` where two set the route differently.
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
        return kind(
            self.name,
            base_url=settings.get("baseURL"),
            api_key=key,
            provider="deepseek" if official else None,
            max_tokens=entry.get("maxTokens")
            or settings.get("maxTokens")
            or settings.get("defaultMaxTokens"),
            headers=settings.get("headers"),
        )

    def _key(self) -> str:
        """Read at each call, so that it travels in no pickle."""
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
