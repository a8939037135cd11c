"""Distinctive values in text: paths, identifiers, numbers and hashes."""

import json
import re
import string
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from compressbench.message import Message

_WORD = frozenset(string.ascii_letters + string.digits + "_")
_LONGEST = 300


def _keeping(characters: frozenset[str]) -> bytes:
    return bytes(code if chr(code) in characters else ord(" ") for code in range(256))


# Every other character parts two values. That includes Chinese, which is written without spaces.
_WORDS, _TOKENS = _keeping(_WORD), _keeping(_WORD | set("./-"))
_EXTENSIONS = (
    "c cc cfg conf cpp cs css csv go h hpp html ini ipynb java js json jsonl jsx kt lock log md mjs php png "
    "py rb rs rst scss sh sql svg swift toml ts tsx txt vue xml yaml yml"
)
_FILE = re.compile(rf"[\w.-]*\w\.(?:{_EXTENSIONS.replace(' ', '|')})")
_DOTTED_NUMBER = re.compile(r"v?\d+(?:\.\d+){2,}|(?=.{5})\d+\.\d+")
_KINDS = (
    # Years and round numbers are as likely made up as looked up.
    ("number", re.compile(r"(?!(?:19|20)\d\d$|\d{1,3}0{3,}$)\d{4,}(?:-\d+)*|\d{4}(?:-\d+)+")),
    ("hash", re.compile(r"(?=.*\d)(?=.*[a-f])[\da-f]{7,}(?:-[\da-f]{4,})*", re.IGNORECASE)),
    ("identifier", re.compile(r"(?=.{6})(?:.*[A-Za-z\d]_+[A-Za-z\d]|.*[a-z][A-Z]|(?=.*[A-Za-z]).*\d\d).*")),
)


class Value(NamedTuple):
    """A value, in the `forms` that it may have been seen in, longest first. Each holds the word `anchor`."""

    kind: str
    forms: tuple[str, ...]
    anchor: bytes


def written(message: Message) -> str:
    """A message's text and its calls' arguments, less the names and escapes of JSON."""
    if not message.tool_calls:
        return message.text
    parts = [message.text]
    for call in message.tool_calls:
        try:
            parts += _leaves(json.loads(call.arguments))
        except (ValueError, RecursionError):
            parts.append(call.arguments)
    return "\n".join(parts)


def _leaves(data: Any) -> Iterator[str]:
    if isinstance(data, dict | list):
        for item in data.values() if isinstance(data, dict) else data:
            yield from _leaves(item)
    else:
        yield str(data)


def words(text: str) -> list[bytes]:
    return text.encode("ascii", "replace").translate(_WORDS).split()


def values_in(text: str) -> list[Value]:
    tokens = dict.fromkeys(text.encode("ascii", "replace").translate(_TOKENS).split())
    unusual = (token for token in tokens if not (token.isalpha() and (token.islower() or token.istitle())))
    return [value for token in unusual if 4 <= len(token) <= _LONGEST for value in _classify(token)]


@lru_cache(maxsize=2**14)
def _classify(raw: bytes) -> tuple[Value, ...]:
    token = raw.decode().rstrip("./-").lstrip("-")
    parts = [part for part in token.split("/") if part.strip(".")]
    if not parts:
        return ()
    is_file = bool(_FILE.fullmatch(parts[-1]))
    if is_file or len(parts) > 2:
        # An agent joins a folder that it knows to a name that it was shown.
        tails = ["/".join(parts[start:]) for start in range(len(parts) - (not is_file))]
        forms = tuple(dict.fromkeys([token, *tails] if token[0] == "/" else tails))
        return _value("path", forms)
    return tuple(value for part in parts for value in _plain(part))


def _plain(token: str) -> Iterator[Value]:
    if _DOTTED_NUMBER.fullmatch(token):
        yield from _value("number", (token, token[1:]) if token[0] == "v" else (token,))
        return
    for part in token.split("."):
        if kind := next((kind for kind, pattern in _KINDS if pattern.fullmatch(part)), None):
            yield from _value(kind, (part,))


def _value(kind: str, forms: tuple[str, ...]) -> tuple[Value, ...]:
    if forms[0].isidentifier() or forms[0].isdigit():
        return (Value(kind, forms, forms[0].encode()),)
    shared = set(words(forms[0]))
    anchor = max((word for word in words(forms[-1]) if word in shared), key=len, default=None)
    return (Value(kind, forms, anchor),) if anchor else ()


def position(value: str, text: str) -> int | None:
    """Where the value first stands in the text, exactly and whole."""
    start = text.find(value)
    while start >= 0:
        if (
            text[start - 1 : start] not in _WORD
            and text[start + len(value) : start + len(value) + 1] not in _WORD
        ):
            return start
        start = text.find(value, start + 1)
    return None
