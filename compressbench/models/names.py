"""What a model's name tells: how to show it, and which settings it takes."""

import re
from collections.abc import Mapping
from pathlib import PureWindowsPath
from typing import Any

_REASONING_GPT = re.compile(r"(?:^|/)(?:o\d|gpt-(?:[5-9]|[1-2]\d))(?!.*-chat)")
_CLAUDE = re.compile(r"claude-([a-z]+)-(\d+)(?:[-.](\d{1,2})(?!\d))?")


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


def accepts_temperature(provider: str, name: str, body: Mapping[str, Any]) -> bool:
    """Whether a temperature in this request would be both accepted and used."""
    thinking = (body.get("thinking") or {}).get("type")
    effort = body.get("reasoning_effort") or (body.get("reasoning") or {}).get("effort")
    if provider == "deepseek":
        return bool(thinking == "disabled")
    if is_reasoning_gpt(name):
        return bool(effort == "none")
    if "claude" in name:
        return _claude(name)[1] < (4, 7) and thinking in (None, "disabled") and effort in (None, "none")
    return True
