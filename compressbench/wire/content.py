"""What the wire forms share: JSON, content that is a string or a list of blocks, and optional counts."""

import json
import math
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from numbers import Integral, Real
from typing import Any

import msgspec

from compressbench.errors import ConfigError
from compressbench.message import Message

MARKERS = ("cache_control", "prompt_cache_breakpoint")
_JSON_START = re.compile(r"\s*[\[{]")
_TEXT_TYPES = ("text", "input_text", "output_text")
# msgspec takes no subclass, such as NumPy's numbers and strings.
_BUILTINS: list[tuple[type, Callable[[Any], Any]]] = [
    (Mapping, dict),
    (Integral, int),
    (Real, float),
    (str, str.__str__),
]
_to_json = json.JSONEncoder(ensure_ascii=False).encode


def json_bytes(
    value: Any, *, errors: str = "backslashreplace", other: Callable[[Any], Any] | None = None
) -> bytes:
    """Plain data and dataclasses as compact JSON, many times faster than `json` on long texts.

    UTF-8 cannot hold half of a surrogate pair: `errors` is as for `str.encode`, and by default escapes it.
    `other` converts what JSON has no form for, which is otherwise a `TypeError`. NaN becomes null.
    """

    def as_builtin(item: Any) -> Any:
        for kind, convert in _BUILTINS:
            if isinstance(item, kind):
                return convert(item)
        if other is None:
            raise TypeError(f"JSON cannot hold a {type(item).__name__}")
        return other(item)

    try:
        return msgspec.json.encode(value, enc_hook=as_builtin)
    except UnicodeEncodeError:
        plain = msgspec.to_builtins(value, enc_hook=as_builtin)
        return json.dumps(plain, ensure_ascii=False, separators=(",", ":")).encode("utf-8", errors)


def json_object(text: str | bytes) -> dict[str, Any] | None:
    """The object that this JSON holds, or None if it is malformed or holds something else."""
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def json_value(value: Any) -> Any:
    """What a text holds if it is JSON, and anything else as it is."""
    if not isinstance(value, str):
        return value
    with suppress(ValueError):
        return msgspec.json.decode(value)
    with suppress(ValueError):
        return json.loads(value)  # only the slower one takes NaN and half a surrogate pair
    return value


def fields_of(value: Any) -> Any:
    """An SDK's object as the SDK would send it, and anything else as it is."""
    if type(value) is dict or not hasattr(value, "model_dump"):
        return value
    unsent = getattr(value, "__api_exclude__", None)
    return value.model_dump(mode="json", by_alias=True, exclude_unset=True, exclude=unsent, warnings=False)


def plain_copy(value: Any) -> Any:
    """A deep copy in plain data, SDKs' objects included. It shares its strings, so it compares quickly."""
    return msgspec.to_builtins(value, enc_hook=_as_plain)


def _as_plain(item: Any) -> Any:
    if hasattr(item, "model_dump"):
        return fields_of(item)
    for kind, convert in _BUILTINS:
        if isinstance(item, kind):
            return convert(item)
    return {"object": repr(item)}  # such as an open file, which an SDK reads as it sends


def without_markers(value: Any) -> Any:
    """A plain copy without cache markers: agents move those from call to call, and history is the same."""
    if type(value) is not dict:  # the usual case skips these: each call reads the whole history
        if isinstance(value, list | tuple):
            return list(map(without_markers, value))
        if value is None or not isinstance(value := fields_of(value), Mapping):
            return value
    return {
        key: item if type(item) is str or key == "input" else without_markers(item)
        for key, item in value.items()
        if key not in MARKERS
    }


def split_blocks(content: Any) -> tuple[str, tuple[Mapping[str, Any], ...]]:
    """The content's text, with a line break between blocks, and its other blocks."""
    if content is None or isinstance(content, str):
        return content or "", ()
    if not isinstance(content, (list, tuple)):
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


def as_text(value: Any) -> str:
    """Text as it is, and anything else as JSON."""
    if isinstance(value, str):
        return value
    try:
        return msgspec.json.format(msgspec.json.encode(value), indent=0).decode()
    except (TypeError, UnicodeEncodeError):  # only the slower one takes subclasses and half a surrogate pair
        return _to_json(value)


def minified(text: str) -> str:
    """A JSON object or array without its layout, and any other text as it is. Values keep their spelling."""
    if not _JSON_START.match(text):
        return text
    try:
        return msgspec.json.format(text, indent=-1)
    except (ValueError, RecursionError):
        return text


def merged(parts: Sequence[Message]) -> Message:
    """The parts of one reply as one message."""
    if len(parts) == 1:
        return parts[0]
    return Message(
        "assistant",
        "\n".join([part.text for part in parts if part.text]),
        tool_calls=tuple([call for part in parts for call in part.tool_calls]),
        reasoning="\n".join([part.reasoning for part in parts if part.reasoning]),
        attachments=tuple([block for part in parts for block in part.attachments]),
    )


def part(data: Any, *keys: str) -> Any:
    """The value under these nested keys, or None."""
    for key in keys:
        data = data.get(key) if isinstance(data, dict) else None
    return data


def first_of(data: Mapping[str, Any], *keys: str) -> Any:
    """The first value under these keys that is not empty, or None."""
    return next(filter(None, map(data.get, keys)), None)


def whole(*candidates: Any) -> int | None:
    """The first candidate that is a count, as a number or in digits."""
    for value in candidates:
        if type(value) is int and value >= 0:
            return value
        if (type(value) is float and 0 <= value < math.inf) or (type(value) is str and value.isdecimal()):
            return int(value)
    return None
