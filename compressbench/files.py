"""Reading and writing the user's files, with errors that name the file and the cause."""

import json
import os
import re
import shutil
import tempfile
import uuid
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

from compressbench.errors import FileError

T = TypeVar("T")
StrPath = str | os.PathLike[str]

RESULTS = Path("compressbench-results")
MAX_SAVED_BYTES = 2 * 2**30
_OPENING_BYTES = 200


def read_text(path: StrPath, *, max_bytes: int) -> str:
    """The file as UTF-8 text, without a BOM and with `\\n` line ends."""
    file = Path(path).expanduser()
    try:
        if (size := file.stat().st_size) > max_bytes:
            raise FileError(f"{file} is {size / 2**20:,.1f} MiB; the limit is {max_bytes / 2**20:,.0f} MiB")
        return file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise FileError(f"{file} is not UTF-8 text (byte {error.start}); save it as UTF-8") from None
    except OSError as error:
        raise FileError(f"cannot read {file}: {error.strerror}") from None


def write_atomic(path: StrPath, content: str | bytes) -> Path:
    """Write the whole file or, on any failure, leave what was there."""
    file = Path(path).expanduser()
    draft = file.with_name(f".{uuid.uuid4().hex}.tmp")
    # Logs can hold half of a surrogate pair. Its backslash form is also its JSON escape.
    data = content.encode("utf-8", "backslashreplace") if isinstance(content, str) else content
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        with draft.open("wb") as stream:
            if file.exists():
                shutil.copymode(file, draft)  # a private file stays private
            stream.write(data)
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(file)
    except OSError as error:
        raise FileError(f"cannot write {file}: {error.strerror}") from None
    finally:
        with suppress(OSError):
            draft.unlink()
    return file


def is_same_file(first: StrPath, second: StrPath) -> bool:
    """Whether both paths lead to one existing file, through any links."""
    try:
        return Path(first).expanduser().resolve().samefile(Path(second).expanduser())
    except (OSError, RuntimeError):  # before Python 3.13, a loop of links raises the latter
        return False


def check_writable(folder: StrPath) -> None:
    """Make the folder, and find out now, before anything is paid for, whether it takes files."""
    folder = Path(folder).expanduser()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise FileError(f"cannot write in {folder}: {error.strerror}") from None


def read_json(path: StrPath) -> Any:
    try:
        return json.loads(read_text(path, max_bytes=MAX_SAVED_BYTES))
    except json.JSONDecodeError as error:
        raise FileError(f"{path} is not JSON: {error.msg} at line {error.lineno}") from None
    except RecursionError:
        raise FileError(f"{path} is nested too deeply") from None


def is_result_file(file: Path, kinds: bytes = b"report|profile|tuning|change|store") -> bool:
    """Whether the file is a saved result of one of these `kinds`, as its first bytes tell."""
    if file.suffix.lower() not in (".json", ".jsonl", ".html", ".svg") or not file.is_file():
        return False
    with file.open("rb") as stream:
        return bool(re.search(rb'"compressbench/(%b)\b' % kinds, stream.read(_OPENING_BYTES)))


def check_schema(data: Any, schema: str, source: StrPath) -> None:
    """Refuse data that is neither of this `family@version` nor of an earlier version."""
    family, _, newest = schema.partition("@")
    found = str(data.get("schema")) if isinstance(data, dict) else ""
    if not found.startswith(f"{family}@"):
        raise FileError(f"{source} is not a {family.replace('/', ' ')}")
    if found.partition("@")[2] not in map(str, range(1, int(newest) + 1)):
        raise FileError(f"{source} is in a newer format than {schema}. Upgrade to open it.")


def validate(kind: type[T], data: Any, source: StrPath) -> T:
    """Plain data as `kind`, or an error that names the first wrong field."""
    from pydantic import ValidationError

    try:
        return cast(T, _adapter(cast(type, kind)).validate_python(data))
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        raise FileError(f"{source} is damaged at {place}: {first['msg']}") from None


@cache
def _adapter(kind: type) -> Any:
    from pydantic import TypeAdapter

    return TypeAdapter(kind)
