"""The one scrubber: it keeps keys, passwords and absolute paths out of whatever is saved or shown.

Keys under six characters and common dummies such as `ollama` are left alone, so that they garble no text.
"""

import dataclasses
import math
import os
import re
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache, partial
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, unquote

HIDDEN = "[secret]"
_KEY_MARK = "[key]"  # for a key whose value is known

_SECRET_NAME = re.compile(
    r"(?:^|[_.-])(?:\w*(?:key|token|secret|password|passwd)|auth|authorization|bearer|cookie|credentials?"
    r"|passphrase|pwd|sig|signature)(?:[_.-](?:id|value|base|\d+))?$",
    re.IGNORECASE,
)
# Gateways name their headers freely, and a header is no ordinary text, so there a part of a word is enough.
_SECRET_IN_REQUEST = re.compile(
    "auth|key|token(?!s)|secret|cookie|password|credential|sig(nature)?$", re.IGNORECASE
)
# What people type for a server that needs no key. Scrubbing these would garble ordinary text.
_DUMMIES = {
    *("anything", "api-key", "api_key", "apikey", "dummy-key", "example", "ignored", "lm-studio", "lmstudio"),
    *("no-key", "not-needed", "nothing", "ollama", "password", "placeholder", "secret", "unused", "whatever"),
}
_SHORTEST_KEY = 6
_LONGEST_MESSAGE = 1000
_DEEPEST = 6

_ADDRESS = re.compile(
    r"""(?P<scheme>\b[a-z][a-z\d+.-]{0,30}://)(?P<login>[^\s'"/?#]*@)?(?P<place>[^\s'"?#]*)"""
    r"""(?P<query>[?#][^\s'"]*[^\s'".,;:)])?""",
    re.IGNORECASE,
)
_HEADERS = re.compile(r"""(headers?\w*['"]?\s*[=:]\s*(?:\w+\()?)([{\[(].*?['"]\s*[})\]]+)""", re.IGNORECASE)
_HEADER_VALUE = re.compile(r"""(['"][\w-]+['"]\s*[:,]\s*b?)(['"])(?:\\.|(?!\2).)*\2""")
_NAMED_VALUE = re.compile(r"""(?<![\w.-])([\w.-]{1,60})(['"]?\s*[=:]\s*b?)(['"])(?:\\.|(?!\3).)*\3""")
_SCHEME_AND_KEY = re.compile(r"\b(Bearer|Basic) +(?=\S*[\d_=-])[\w.~+/=-]{6,}")
# Folder names may hold spaces, so a quoted path runs to its closing quote.
_FOLDERS = re.compile(
    r"""(?<=['"])(?:[A-Za-z]:[\\/]|/|\\\\)[^'"\n]*[\\/]"""
    r"""|(?<![\w.:/\\~\]-])(?:[A-Za-z]:[\\/]|/(?!\s)|\\\\)[^\s'"]*[\\/]"""
)


@lru_cache(maxsize=4096)
def is_secret_name(name: str, *, in_request: bool = False) -> bool:
    """Whether a field or variable of this name holds a secret; `in_request`, a header or query parameter."""
    return bool(_SECRET_NAME.search(name) or (in_request and _SECRET_IN_REQUEST.search(name)))


def is_secret(name: str, value: object) -> bool:
    return isinstance(value, str | bytes | tuple) and bool(value) and is_secret_name(name)


def real_keys(candidates: Iterable[str]) -> tuple[str, ...]:
    """The candidates that are not dummy keys, longest first so that none is left half scrubbed."""
    keys = {key for key in candidates if len(key) >= _SHORTEST_KEY and key.lower() not in _DUMMIES}
    return tuple(sorted(keys, key=lambda key: (-len(key), key)))


def secrets_in(value: object) -> tuple[str, ...]:
    """The keys in an object's settings: fields named like one, header values, and parts of addresses."""
    return real_keys(_secrets(value, "", _DEEPEST))


def _secrets(value: object, name: str, depth: int) -> Iterator[str]:
    """The possible keys in a value that is held under `name`, to `depth` further levels."""
    is_header = "header" in name.lower()
    if isinstance(value, str):
        if is_header or is_secret_name(name):
            yield value.strip()
            yield value.strip().rpartition(" ")[2]  # without a scheme such as "Bearer"
        yield from _secrets_in_address(value)
    elif depth == 0:
        return
    elif isinstance(value, list | tuple):
        for item in value[:100]:
            yield from _secrets(item, name, depth - 1)
    elif isinstance(value, Mapping) or dataclasses.is_dataclass(value) or depth == _DEEPEST:
        fields = value if isinstance(value, Mapping) else getattr(value, "__dict__", {})
        for key, item in fields.items():
            yield from _secrets(item, name if is_header else str(key), depth - 1)


def _secrets_in_address(text: str) -> Iterator[str]:
    if address := _ADDRESS.fullmatch(text):
        password = (address["login"] or "").rstrip("@").rpartition(":")[2]
        yield password
        yield unquote(password)
        for name, value in parse_qsl((address["query"] or "")[1:]):
            if is_secret_name(name, in_request=True):
                yield value


def without_keys(data: Any, keys: Sequence[str]) -> Any:
    """Text or parsed JSON with exactly these keys replaced, and nothing else touched."""
    if isinstance(data, str):
        for key in keys:
            data = data.replace(key, _KEY_MARK)
    elif keys and isinstance(data, list):
        return [without_keys(item, keys) for item in data]
    elif keys and isinstance(data, dict):
        return {without_keys(name, keys): without_keys(value, keys) for name, value in data.items()}
    return data


def scrub(text: str, secrets: Iterable[str] = ()) -> str:
    """The text without `secrets`, the environment's keys or what is written like a key.

    An address loses its login and query, and an absolute path its folders.
    """
    return scrubber(secrets)(text)


def scrubber(secrets: Iterable[str] = ()) -> Callable[[str], str]:
    """`scrub` for many texts. It reads the environment once."""
    from_environment = [os.environ[name] for name in os.environ if name != "PWD" and is_secret_name(name)]
    keys = real_keys(secret.strip() for secret in (*secrets, *from_environment))
    return partial(_scrub, keys, (str(Path.cwd()), str(Path.home())))


def _scrub(keys: Sequence[str], folders: Sequence[str], text: str) -> str:
    text = without_keys(text, keys)
    text = _HEADERS.sub(lambda found: found[1] + _HEADER_VALUE.sub(rf"\1\2{HIDDEN}\2", found[2]), text)
    text = _NAMED_VALUE.sub(_hide_if_secret, text)
    text = _SCHEME_AND_KEY.sub(rf"\1 {HIDDEN}", text)
    for folder in folders:
        text = text.replace(folder, folder.replace(" ", "_"))  # or an unquoted path would end at the space
    return _FOLDERS.sub("", _ADDRESS.sub(_public_address, text))


def _hide_if_secret(found: re.Match[str]) -> str:
    name, equals, quote = found.groups()
    if is_secret_name(name) and _KEY_MARK not in found[0]:
        return f"{name}{equals}{quote}{HIDDEN}{quote}"
    return found[0]


def _public_address(found: re.Match[str]) -> str:
    if found["place"].startswith("/") or found["scheme"].lower() == "file://":
        return "/" + found["place"].lstrip("/")  # a file's address is a path
    return found["scheme"] + found["place"]


def scrub_data(value: Any, secrets: Sequence[str] = (), name: str = "") -> Any:
    """Any value as scrubbed JSON values. Every value under `headers` is taken for a secret."""
    if isinstance(value, Mapping):
        private = "header" in name.lower()
        return {
            scrub(str(key), secrets): HIDDEN if private else scrub_data(item, secrets, str(key))
            for key, item in value.items()
        }
    if is_secret(name, value):
        return HIDDEN
    if isinstance(value, list | tuple):
        return [HIDDEN if "header" in name.lower() else scrub_data(item, secrets, name) for item in value]
    if isinstance(value, int | None) or (isinstance(value, float) and math.isfinite(value)):
        return value
    return scrub(str(value), secrets)


def describe_error(error: BaseException, secrets: Iterable[str] = ()) -> str:
    return f"{type(error).__name__}: {scrub(str(error), secrets)[:_LONGEST_MESSAGE]}"


def trace(error: BaseException) -> str:
    """The traceback's places. Source lines are left out, since a key may be written in one."""
    places = [
        f'  File "{Path(frame.f_code.co_filename).name}", line {line}, in {frame.f_code.co_name}'
        for frame, line in traceback.walk_tb(error.__traceback__)
    ]
    return "\n".join(["Traceback (most recent call last):", *places[-20:]])
