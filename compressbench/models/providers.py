"""The makers that a model string can name, and what a model's name tells about the settings it takes."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import PureWindowsPath
from typing import Any

from httpx import URL, InvalidURL

from compressbench.errors import ConfigError
from compressbench.wire.history import Form

CUSTOM = "custom"
CUSTOM_KEY = "COMPRESSBENCH_API_KEY"  # for an address that is no maker's
OPTIONAL_KEYS = (CUSTOM_KEY, "OLLAMA_API_KEY")
ANTHROPIC_TOKEN = "ANTHROPIC_AUTH_TOKEN"

_REASONING_GPT = re.compile(r"(?:^|/)(?:o\d|gpt-(?:[5-9]|[1-2]\d))(?!.*-chat)")
_OLDER_GEMINI = re.compile(r"gemini-[12](?!\d)")
_CLAUDE = re.compile(r"claude-([a-z]+)-(\d+)(?:[-.](\d{1,2})(?!\d))?")


@dataclass(frozen=True)
class Provider:
    """One maker. The first of its `key_variables` that is set holds its key. `form` is its main API."""

    name: str
    home: str
    key_variables: tuple[str, ...]
    form: Form = "chat"

    def address(self) -> URL:
        """The maker's address, unless its `*_BASE_URL` variable or `OLLAMA_HOST` moves it."""
        variable = f"{self.name.upper()}_BASE_URL"
        moved = os.environ.get(variable, "").strip()
        if not moved and self.name == "ollama" and (host := os.environ.get("OLLAMA_HOST", "").strip(" \"'")):
            return _ollama_address(host)
        return parse_address(moved or self.home, variable)

    def is_home(self, address: URL) -> bool:
        home = URL(self.home)
        host = "127.0.0.1" if address.host == "localhost" else address.host
        return (address.scheme, host, address.port) == (home.scheme, home.host, home.port)


PROVIDERS = {
    provider.name: provider
    for provider in (
        Provider(
            "anthropic", "https://api.anthropic.com/v1", ("ANTHROPIC_API_KEY", ANTHROPIC_TOKEN), "anthropic"
        ),
        Provider("deepseek", "https://api.deepseek.com", ("DEEPSEEK_API_KEY",)),
        Provider(
            "gemini",
            "https://generativelanguage.googleapis.com/v1beta/openai",
            ("GEMINI_API_KEY", "GOOGLE_API_KEY"),
        ),
        Provider("ollama", "http://127.0.0.1:11434/v1", ("OLLAMA_API_KEY",)),
        Provider("openai", "https://api.openai.com/v1", ("OPENAI_API_KEY",), "responses"),
        Provider("openrouter", "https://openrouter.ai/api/v1", ("OPENROUTER_API_KEY",)),
    )
}


def provider_at(address: URL) -> Provider | None:
    return next((provider for provider in PROVIDERS.values() if provider.is_home(address)), None)


def parse_address(text: str, field: str) -> URL:
    """The text as a web address. The error does not repeat it, because an address can hold a password."""
    with suppress(InvalidURL, ValueError):
        address = URL(str(text).strip()).copy_with(fragment=None)
        has_valid_port = address.port is None or 0 < address.port < 2**16
        if address.scheme in ("http", "https") and address.host and has_valid_port:
            return address
    raise ConfigError(f"{field} must be an address such as http://127.0.0.1:8080/v1")


def path_of(address: URL) -> str:
    """The address's path as it is sent, with its escapes."""
    return address.raw_path.partition(b"?")[0].decode()


def _ollama_address(host: str) -> URL:
    """`OLLAMA_HOST` as Ollama reads it: with no scheme, the host and the port may be left out too."""
    if "://" not in host:
        place, slash, path = host.partition("/")
        name, port = place.rsplit(":", 1) if re.search(r":\d+$", place) else (place, "11434")
        host = f"http://{name or '127.0.0.1'}:{port}{slash}{path}"
    return parse_address(host, "OLLAMA_HOST")


def public_name(name: str) -> str:
    """The name, or only its last part where it is a path. Reports hold no path."""
    path = PureWindowsPath(name)  # it reads both kinds of separator
    return path.name if path.anchor or name.startswith(("~", ".")) else name


def is_reasoning_gpt(name: str) -> bool:
    return bool(_REASONING_GPT.search(name))


def _claude(name: str) -> tuple[str, tuple[int, int]]:
    """The family and version, or ("", (0, 0)) for any other model."""
    match = _CLAUDE.search(name)
    return (match[1], (int(match[2]), int(match[3] or 0))) if match else ("", (0, 0))


def binds_thinking(name: str) -> bool:
    """Whether this Claude refuses its own thinking once the history before it has been edited."""
    family, version = _claude(name)
    return version >= ((5, 1) if family in ("fable", "mythos") else (5, 5))


def thinking_off(name: str) -> str | None:
    """The `thinking` type that turns this model's thinking off, or None for a Claude that always thinks."""
    family, version = _claude(name)
    if family in ("fable", "mythos"):
        return None
    if version < (5, 5) or family == "haiku":
        return "disabled"
    return "between_tools" if (family, version) == ("sonnet", (5, 5)) else None


def accepts_temperature(provider: str, name: str, body: Mapping[str, Any]) -> bool:
    """Whether a temperature in this request would be both accepted and used."""
    thinking = (body.get("thinking") or {}).get("type")
    effort = body.get("reasoning_effort") or (body.get("reasoning") or {}).get("effort")
    if provider == "deepseek":
        return bool(thinking == "disabled")
    if is_reasoning_gpt(name):
        return bool(effort == "none")
    if "gemini" in name:
        return bool(_OLDER_GEMINI.search(name))  # later ones ignore it, or loop when it is under 1
    if "claude" in name:
        return _claude(name)[1] < (4, 7) and thinking in (None, "disabled") and effort in (None, "none")
    return True
