"""Keeping keys out of what a server sends back."""

from collections.abc import Iterable, Sequence
from typing import Any

# What people type for a server that needs no key. Scrubbing these would garble ordinary text.
_DUMMIES = {
    *("anything", "api-key", "api_key", "apikey", "dummy-key", "example", "ignored", "lm-studio", "lmstudio"),
    *("no-key", "not-needed", "nothing", "ollama", "password", "placeholder", "secret", "unused", "whatever"),
}
_SHORTEST_KEY = 6


def real_keys(candidates: Iterable[str]) -> tuple[str, ...]:
    """Those that are no dummies, longest first so that none is left half scrubbed."""
    keys = {key for key in candidates if len(key) >= _SHORTEST_KEY and key.lower() not in _DUMMIES}
    return tuple(sorted(keys, key=lambda key: (-len(key), key)))


def scrub(data: Any, keys: Sequence[str]) -> Any:
    """Parsed JSON with these keys replaced in every text."""
    if isinstance(data, str):
        for key in keys:
            data = data.replace(key, "[key]")
    elif keys and isinstance(data, list):
        return [scrub(item, keys) for item in data]
    elif keys and isinstance(data, dict):
        return {scrub(name, keys): scrub(value, keys) for name, value in data.items()}
    return data
