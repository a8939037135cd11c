"""Paths inside a scenario's folder, as people and models write them."""

import re
import unicodedata

from compressbench.errors import ScenarioError

_ABSOLUTE = re.compile(r"/|~(?:/|$)|[A-Za-z]:")


def split(path: str) -> list[str]:
    """The path's names, whichever slash it uses."""
    names = unicodedata.normalize("NFC", path).replace("\\", "/").split("/")
    return [name for name in names if name not in ("", ".")]


def is_absolute(path: str) -> bool:
    return _ABSOLUTE.match(path.replace("\\", "/")) is not None


def relative(path: str) -> str:
    """The path in the one form that a case uses. The folder itself is the empty string."""
    names = split(path)
    if is_absolute(path) or ".." in names:
        raise ScenarioError(f"{path!r} is outside the folder; use a relative path without '..'")
    return "/".join(names)


def is_within(path: str, place: str) -> bool:
    """Whether `path` is the file or folder `place`, or lies under it."""
    return not place or path == place or path.startswith(f"{place}/")
