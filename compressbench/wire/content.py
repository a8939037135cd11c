"""What the wire forms share: content that is a string or a list of blocks, and optional counts."""

import math
from collections.abc import Mapping
from typing import Any

from compressbench.errors import ConfigError

_TEXT_TYPES = ("text", "input_text", "output_text")


def split_blocks(content: Any) -> tuple[str, tuple[Mapping[str, Any], ...]]:
    """The content's text, with a line break between blocks, and its other blocks."""
    if content is None or isinstance(content, str):
        return content or "", ()
    if not isinstance(content, list | tuple):
        raise ConfigError(f"a message's content must be text or a list, not {type(content).__name__}")
    texts: list[str] = []
    others: list[Mapping[str, Any]] = []
    for block in content:
        if isinstance(block, str):
            texts.append(block)
        elif not isinstance(block, dict):
            raise ConfigError(f"a content block must be a dict, not {type(block).__name__}")
        elif block.get("type") in _TEXT_TYPES and isinstance(block.get("text"), str):
            texts.append(block["text"])
        else:
            others.append(block)
    return "\n".join(texts), tuple(others)


def part(data: Any, *keys: str) -> Any:
    """The value under these nested keys, or None."""
    for key in keys:
        data = data.get(key) if isinstance(data, dict) else None
    return data


def whole(*candidates: Any) -> int | None:
    """The first candidate that is a count, as a number or in digits."""
    for value in candidates:
        if (type(value) in (int, float) and 0 <= value < math.inf) or (
            type(value) is str and value.isdecimal()
        ):
            return int(value)
    return None
