"""The JSON values in a log file, and the place that a reader has reached among them.

Errors and notes from here reach saved reports, so they name a place and a kind of fault, never a value.
"""

import json
import traceback
from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

import zstandard

from compressbench.errors import ConfigError, FileError, SessionError
from compressbench.files import MAX_SAVED_BYTES, StrPath

T = TypeVar("T")

MAX_DEPTH = 200
MAX_BYTES = MAX_SAVED_BYTES
MAX_DECOMPRESSED_BYTES = 2**30
_MAX_DECOMPRESSED_VALUE = 2**28
_MAX_RATIO = 100  # real logs shrink about tenfold
_MAX_EXCESS = 2**26  # how far any stretch of a file may expand beyond that ratio
_VALUE_BYTES = 256  # what a line or a JSON value costs to parse, as bytes of plain text
_MAX_BLANK_LINES = 100_000
_MAX_TINY_FRAMES = 10_000
_CHUNK = 2**16
_FEED = 2**9  # zstd can grow 32,768-fold, so this keeps one step's output within 16 MiB
_OPENINGS = (b"{", b"[", BOM_UTF8)


class Damage(Exception):
    """A reader's account of what is wrong with a record. It must not quote the log."""


@dataclass(slots=True)
class Cursor:
    """Where in `source` a reader is: at line 12, say, or at step 3."""

    source: str
    unit: str = "line"
    number: int = 1

    def over(self, items: Iterable[T], unit: str) -> Iterator[T]:
        """The items, moving to each in turn, and back afterwards."""
        if isinstance(items, str | dict):
            raise Damage(f"the {unit}s are not a list")
        before = self.unit, self.number
        for number, item in enumerate(items, 1):
            self.unit, self.number = unit, number
            yield item
        self.unit, self.number = before

    @contextmanager
    def locating_errors(self) -> Iterator[None]:
        """Readers take a record's shape on trust; here a wrong shape becomes an error that says where."""
        try:
            yield
        except RecursionError:
            raise FileError(f"{self.source} is nested more than {MAX_DEPTH} levels deep at {self}") from None
        except (Damage, ConfigError, SessionError) as error:
            raise self.damaged(str(error)) from None
        except KeyError as error:
            *_, (frame, _) = traceback.walk_tb(error.__traceback__)
            is_ours = error.args[0] in frame.f_code.co_consts  # any other key came from the log
            raise self.damaged(f"{f'the field {error}' if is_ours else 'a field'} is missing") from error
        except (TypeError, AttributeError, IndexError, OverflowError, ValueError) as error:
            raise self.damaged("a field has the wrong kind of value") from error

    def damaged(self, cause: str) -> FileError:
        return FileError(f"{self.source} is damaged at {self}: {cause}")

    def __str__(self) -> str:
        return f"{self.unit} {self.number}"


class Records:
    """Streams a file's JSON values, one a line or one in all, plain or in zstd frames.

    It can be iterated again. `notes` says what was left out. `counted` holds the ids of replies that
    already count as calls in another file, and a reader adds this file's.
    """

    def __init__(self, path: StrPath, counted: set[str] | None = None) -> None:
        self.path = Path(path).expanduser()
        self.cursor = Cursor(str(self.path))
        self.counted = set() if counted is None else counted
        self.notes: list[str] = []
        self._document: list[Any] = []
        self._max_value = MAX_BYTES

    def __iter__(self) -> Iterator[Any]:
        if self._document:
            yield self._document[0]
            return
        cursor, values, lines = self.cursor, 0, self._lines()
        with cursor.locating_errors():
            for number, line in lines:
                cursor.number = number
                try:
                    value = _parse(line)
                except (UnicodeDecodeError, json.JSONDecodeError) as error:
                    if values:
                        self._allow_torn_end(line, error, is_last=next(lines, None) is None)
                        return
                    self._document = [self._parse_document(line)]
                    yield self._document[0]
                    return
                values += 1
                yield value

    def first(self) -> Any:
        """The first value: the whole of a file that is one JSON document."""
        return next(iter(self))

    def _parse_document(self, first_line: bytes) -> Any:
        if b"\0" in first_line:
            raise self._not_text()
        data = bytearray(first_line)
        if first_line.lstrip().startswith(_OPENINGS):
            data, self.cursor.number = bytearray(), 1
            for chunk in self._chunks():
                data += chunk
                self._check_size(len(data))
        try:
            return _parse(data)
        except UnicodeDecodeError as error:
            self.cursor.number += data.count(b"\n", 0, error.start)
            raise self._not_text() from None
        except json.JSONDecodeError as error:
            self.cursor.number += error.lineno - 1
            raise FileError(
                f"{self.path} is no log, or is damaged: {self.cursor} is not JSON ({error.msg})"
            ) from None

    def _allow_torn_end(self, line: bytes, error: ValueError, *, is_last: bool) -> None:
        if isinstance(error, json.JSONDecodeError):
            if not is_last:
                raise self.cursor.damaged(f"it is not JSON ({error.msg}, column {error.pos + 1})")
        elif not (is_last and isinstance(error, UnicodeDecodeError) and error.end >= len(line.rstrip())):
            raise self._not_text()
        self.notes = [f"The log is torn: {self.cursor}, its last, is not whole JSON and was left out."]

    def _not_text(self) -> FileError:
        return FileError(f"{self.path} is binary or not UTF-8 text ({self.cursor}); a log must be UTF-8")

    def _check_size(self, size: int) -> None:
        if size > self._max_value:
            raise FileError(f"{self.path} holds a JSON value that is too large; {_limit(self._max_value)}")

    def _lines(self) -> Iterator[tuple[int, bytes]]:
        """The lines that are not blank, by number. Of a long one that cannot be JSON, only the start."""
        number = filled = size = 0
        start: list[bytes] = []
        for chunk in self._chunks():
            *lines, rest = chunk.split(b"\n")
            if lines and start:
                lines[0], start, size = b"".join([*start, lines[0]]), [], 0
            for line in lines:
                number += 1
                if line and not line.isspace() and line.rstrip() != BOM_UTF8:
                    filled += 1
                    yield number, line
                elif number - 10 * filled > _MAX_BLANK_LINES:
                    raise FileError(f"{self.path} is no log: up to line {number:,} it is nearly all blank")
            if (rest := rest if start else rest.lstrip()) and (size < _CHUNK or start[0][:1] in b"{[\xef"):
                start.append(rest)
                self._check_size(size := size + len(rest))
        if (last := b"".join(start)).rstrip() not in (b"", BOM_UTF8):
            yield number + 1, last

    def _chunks(self) -> Iterator[bytes]:
        try:
            if (size := self.path.stat().st_size) > MAX_BYTES:
                raise FileError(f"{self.path} is {size / 2**20:,.0f} MiB; {_limit(MAX_BYTES)}")
            if not self.path.is_file():
                raise FileError(f"{self.path} is not a regular file")
            with self.path.open("rb") as file:
                if file.peek(4).startswith(zstandard.FRAME_HEADER):
                    self._max_value = _MAX_DECOMPRESSED_VALUE
                    yield from self._decompressed(file)
                else:
                    yield from iter(partial(file.read, _CHUNK), b"")
        except OSError as error:
            raise FileError(f"cannot read {self.path}: {error.strerror}") from None

    def _decompressed(self, file: BinaryIO) -> Iterator[bytes]:
        """Frame by frame, since zstd's stream reader hides a torn last one and cannot tell a bomb."""
        zstd, cursor = zstandard.ZstdDecompressor(), Cursor(str(self.path), "zstd frame")
        frame, data = zstd.decompressobj(), b""
        frame_start = spent = size = excess = 0
        while data := data or file.read(_FEED):
            try:
                text = frame.decompress(data)
            except zstandard.ZstdError as error:
                raise cursor.damaged(str(error)) from None
            data = frame.unused_data
            if text:
                allowed, spent = (file.tell() - spent) * _MAX_RATIO, file.tell()
                values = sum(map(text.count, b"\n,[{")) if len(text) > allowed else 0
                excess = max(0, excess + len(text) + values * _VALUE_BYTES - allowed)
                if (size := size + len(text)) > MAX_DECOMPRESSED_BYTES:
                    raise FileError(
                        f"{self.path} is too large once decompressed; {_limit(MAX_DECOMPRESSED_BYTES)}"
                    )
                if excess > _MAX_EXCESS:
                    raise FileError(
                        f"{self.path} expands over {_MAX_RATIO}-fold, as junk does; "
                        "if it is a log, decompress it first"
                    )
                yield text
            if frame.eof:
                frame, frame_start = zstd.decompressobj(), file.tell() - len(data)
                cursor.number += 1
                if cursor.number > _MAX_TINY_FRAMES + size // 32:
                    raise FileError(f"{self.path} is no log: its zstd frames hold next to nothing")
        if frame_start < file.tell():
            file.seek(frame_start + 1)
            if zstandard.FRAME_HEADER in file.read():
                raise cursor.damaged("it runs into the next frame")
            self.notes = [f"The log is torn: {cursor}, its last, is cut off. Whole lines were kept."]

    def __repr__(self) -> str:
        return f"Records({self.path.name!r})"


def _parse(data: bytes | bytearray) -> Any:
    return json.loads(data.removeprefix(BOM_UTF8).decode())


def _limit(size: int) -> str:
    return f"the limit is {size / 2**20:,.0f} MiB"
