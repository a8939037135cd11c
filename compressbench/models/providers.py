"""The makers that a model string can name: where they listen, and which variable holds their key."""

import os
from dataclasses import dataclass

import httpx

from compressbench.errors import ConfigError

CUSTOM = "custom"
CUSTOM_KEY = "COMPRESSBENCH_API_KEY"  # for an address that is no maker's


@dataclass(frozen=True)
class Provider:
    """One maker. It needs a key if it has `key_variables`."""

    name: str
    home: str
    key_variables: tuple[str, ...] = ()

    def address(self) -> httpx.URL:
        """Its own address, unless its `*_BASE_URL` variable moves it."""
        variable = f"{self.name.upper()}_BASE_URL"
        return parse_address(os.environ.get(variable, "").strip() or self.home, variable)

    def is_home(self, address: httpx.URL) -> bool:
        home = httpx.URL(self.home)
        host = "127.0.0.1" if address.host == "localhost" else address.host
        return (address.scheme, host, address.port) == (home.scheme, home.host, home.port)


PROVIDERS = {
    provider.name: provider
    for provider in (
        Provider("anthropic", "https://api.anthropic.com/v1", ("ANTHROPIC_API_KEY",)),
        Provider("deepseek", "https://api.deepseek.com", ("DEEPSEEK_API_KEY",)),
        Provider(
            "gemini",
            "https://generativelanguage.googleapis.com/v1beta/openai",
            ("GEMINI_API_KEY", "GOOGLE_API_KEY"),
        ),
        Provider("ollama", "http://127.0.0.1:11434/v1"),
        Provider("openai", "https://api.openai.com/v1", ("OPENAI_API_KEY",)),
        Provider("openrouter", "https://openrouter.ai/api/v1", ("OPENROUTER_API_KEY",)),
    )
}


def provider_at(address: httpx.URL) -> Provider | None:
    return next((provider for provider in PROVIDERS.values() if provider.is_home(address)), None)


def parse_address(text: str, field: str) -> httpx.URL:
    """The error does not repeat the text, because an address can hold a password."""
    try:
        address = httpx.URL(str(text).strip())
    except (httpx.InvalidURL, UnicodeError):
        address = httpx.URL()
    if address.scheme not in ("http", "https") or not address.host or not 0 <= (address.port or 0) < 2**16:
        raise ConfigError(f"{field} must be an address such as http://127.0.0.1:8080/v1")
    return address
