"""Keeps keys and absolute paths out of what is recorded."""

import os
import re
import traceback
from collections.abc import Iterable
from pathlib import Path

from compressbench.models import keys

_SECRET_VARIABLE = re.compile(r"(KEY|TOKEN|SECRET|PASSWORD)(_|$)", re.IGNORECASE)
_LONGEST_MESSAGE = 1000
# Folder names may hold spaces, so a quoted path runs to its closing quote.
_FOLDERS = re.compile(
    r"""(?<=['"])(?:[A-Za-z]:[\\/]|/|\\\\)[^'"\n]*[\\/]"""
    r"""|(?<![\w.:/\\~-])(?:[A-Za-z]:[\\/]|/(?!\s)|\\\\)[^\s'"]*[\\/]"""
)


def scrub(text: str, secrets: Iterable[str] = ()) -> str:
    """The text without keys, from `secrets` or the environment, and with paths cut to their last part."""
    from_environment = [value for name, value in os.environ.items() if _SECRET_VARIABLE.search(name)]
    text = str(keys.scrub(text, keys.real_keys(secret.strip() for secret in (*secrets, *from_environment))))
    for folder in map(str, (Path.cwd(), Path.home())):
        text = text.replace(folder, folder.replace(" ", "_"))  # or an unquoted path would end at the space
    return _FOLDERS.sub("", text)


def describe_error(error: BaseException, secrets: Iterable[str] = ()) -> str:
    return f"{type(error).__name__}: {scrub(str(error), secrets)[:_LONGEST_MESSAGE]}"


def trace(error: BaseException) -> str:
    """The traceback's places. Source lines are left out, since a key may be written in one."""
    places = [
        f'  File "{Path(frame.f_code.co_filename).name}", line {line}, in {frame.f_code.co_name}'
        for frame, line in traceback.walk_tb(error.__traceback__)
    ]
    return "\n".join(["Traceback (most recent call last):", *places[-20:]])
