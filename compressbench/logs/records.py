"""The JSON values in a log file, and the place that a reader has reached among them.

Errors and notes from here reach saved reports, so they name a place and a kind of fault, never a value.
"""

import io
import json
import re
import traceback
from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

import msgspec
import zstandard

from compressbench.errors import ConfigError, FileError, SessionError
from compressbench.files import MAX_SAVED_BYTES, StrPath
from compressbench.text import count

T = TypeVar("T")

MAX_DEPTH = 200
_SAVED_LEVELS = 16  # what a saved session may wrap around a value from a log
MAX_BYTES = MAX_SAVED_BYTES
MAX_DECOMPRESSED_BYTES = 2**30
_MAX_DECOMPRESSED_VALUE = 2**28
_MAX_RATIO = 100  # real logs shrink about tenfold
_MAX_EXCESS = 2**26  # how far any stretch of a file may expand beyond that ratio
_VALUE_BYTES = 64  # what a line or a JSON value costs to parse, as bytes of plain text
_MAX_BLANK_LINES = 100_000
_MAX_BROKEN_LINES = 1_000  # more than there are whole ones
_MAX_TEARS = 10  # on one line
_MAX_TINY_FRAMES = 10_000
_CHUNK = 2**16
_FEED = 2**9  # zstd can grow 32,768-fold, so this keeps one step's output within 16 MiB
_OPENINGS = (b"{", b"[", BOM_UTF8)
_BLANK = (b"", BOM_UTF8)
_SPACE = re.compile(r"[\s\ufeff]*")
_DECODER = json.JSONDecoder()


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
        except (Damage, ConfigError, SessionError, msgspec.ValidationError) as error:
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
    """Streams a file's records: one a line, the items of one JSON array, or one document. zstd is undone.

    It can be iterated again. `counted` holds the ids of replies that already count as calls in another
    file, and a reader adds this file's.
    """

    def __init__(self, path: StrPath, counted: set[str] | None = None) -> None:
        self.path = Path(path).expanduser()
        self.cursor = Cursor(str(self.path))
        self.counted = set() if counted is None else counted
        self.broken: list[int] = []  # the lines so far of which something was lost
        self._torn_frame = False
        self._whole: list[Any] | None = None  # a file that had to be parsed at once is not parsed again
        self._unit = "record"
        self._max_value = MAX_BYTES

    def __iter__(self) -> Iterator[Any]:
        return self.of(Any)

    def of(self, kind: Any) -> Iterator[Any]:
        """The records as this type. The fields that a `msgspec.Struct` leaves out are quick to pass over."""
        cursor = self.cursor
        with cursor.locating_errors():
            if self._whole is None:
                yield from self._from_lines(kind)
            if self._whole is not None:
                for number, record in enumerate(self._whole, 1):
                    cursor.unit, cursor.number = self._unit, number
                    yield msgspec.convert(record, kind)

    @property
    def notes(self) -> list[str]:
        """What was left out."""
        notes = []
        if self.broken:
            others = f", and so are {count(len(self.broken) - 1, 'later line')}" if self.broken[1:] else ""
            notes.append(
                f"The log is torn: line {self.broken[0]} is not whole JSON{others}. The rest was read."
            )
        if self._torn_frame:
            notes.insert(0, "The log is torn: its last zstd frame is cut off. Whole lines were kept.")
        return notes

    def _from_lines(self, kind: Any) -> Iterator[Any]:
        """Yields nothing, and sets `_whole`, if the file is one array or is not written line by line."""
        cursor, lines, self.broken = self.cursor, self._lines(), []
        if not (opening := list(islice(lines, 1))):
            return
        cursor.unit, (cursor.number, line) = "line", opening[0]
        if len(line) > _CHUNK:
            opening += islice(lines, 1)
        is_document = len(line) > _CHUNK and not opening[1:]  # parsed once, however often it is iterated
        if is_document or not _is_object(line):
            opening += islice(lines, 2 - len(opening))
            if (values := self._parse_whole([line for _, line in opening])) is not None:
                self._keep_whole(values)
                return
        decode = msgspec.json.Decoder(kind).decode
        for read, (cursor.number, line) in enumerate(chain(opening, lines)):
            try:
                record = decode(line)
            except ValueError:
                yield from (msgspec.convert(record, kind) for record in self._salvage(line))
                if 2 * len(self.broken) - read > _MAX_BROKEN_LINES:
                    raise cursor.damaged("most of the lines up to here are not JSON") from None
            else:
                if _may_be_too_deep(line):
                    _check_record_depth(record if kind is Any else _with_every_field(line))
                yield record

    def _keep_whole(self, values: list[Any]) -> None:
        """Keep the records of a file that was parsed at once: its values, or the items of its one array."""
        if len(values) == 1 and isinstance(values[0], list):
            values = values[0]
            if values and isinstance(values[0], dict) and "role" in values[0]:
                self._unit = "message"
        self._whole = values

    def _parse_whole(self, opening: list[bytes]) -> list[Any] | None:
        """The file's values, or None if it is to be read line by line though its first line is unusual."""
        first, *second = opening
        if second and _is_json(first):
            return None
        goes_on_in_lines = bool(second) and second[0].startswith(b'{"') and _is_json(second[0])
        if goes_on_in_lines and not first.rstrip().endswith(b"["):
            return None
        if b"\0" in first:
            raise self._not_text()
        data = bytearray(first)
        if second and first.lstrip().startswith(_OPENINGS):
            data, self.cursor.number = bytearray(), 1
            for chunk in self._chunks():
                data += chunk
                self._check_size(len(data))
        try:
            return list(map(_check_record_depth, _document(data)))
        except UnicodeDecodeError as error:
            self.cursor.number += data.count(b"\n", 0, error.start)
            raise self._not_text() from None
        except json.JSONDecodeError as error:
            self.cursor.number += error.lineno - 1
            raise FileError(
                f"{self.path} is no log, or is damaged: {self.cursor} is not JSON ({error.msg})"
            ) from None

    def _salvage(self, line: bytes) -> list[Any]:
        """The whole records on a line that the fast parser refused.

        A crash can cut a record short, and the next is then written behind it. JSON that only Python's
        parser takes, such as half a surrogate pair, is read here too.
        """
        text, records, is_broken = line.decode(errors="surrogateescape").lstrip("\0"), list[Any](), False
        for _ in range(_MAX_TEARS):
            try:
                records += map(_check_record_depth, _values(text))
                break
            except json.JSONDecodeError as error:
                is_broken = True
                # The parser stumbles within a few characters of where the next record starts.
                if (start := text.find('{"', max(error.pos - 2, 1), error.pos + 8)) < 0:
                    break
                text = text[start:]
        if is_broken:
            self.broken.append(self.cursor.number)
            return list(filter(_is_record, records))
        if line.decode(errors="ignore").encode() != line:
            raise self._not_text()
        return records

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
            lines = io.BytesIO(chunk).readlines()  # much faster than `split`
            rest = b"" if chunk.endswith(b"\n") else lines.pop()
            if lines and start:
                lines[0], start, size = b"".join([*start, lines[0]]), [], 0
            for line in lines:
                number += 1
                if line[:1] == b"{" or line.strip() not in _BLANK:
                    filled += 1
                    yield number, line
                elif number - 10 * filled > _MAX_BLANK_LINES:
                    raise FileError(f"{self.path} is no log: up to line {number:,} it is nearly all blank")
            if (rest := rest if start else rest.lstrip()) and (size < _CHUNK or start[0][:1] in b"{[\xef"):
                start.append(rest)
                self._check_size(size := size + len(rest))
        if (last := b"".join(start)).rstrip() not in _BLANK:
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
            self._torn_frame = True

    def __repr__(self) -> str:
        return f"Records({self.path.name!r})"


def _with_every_field(line: bytes) -> Any:
    try:
        return msgspec.json.decode(line)
    except ValueError:  # a field that is not read may hold anything
        return json.loads(line.decode(errors="replace"), parse_int=str)


def _document(data: bytearray) -> Iterable[Any]:
    """The fast parser takes one plain value. Python's takes the rest, and says where the damage is."""
    try:
        return [msgspec.json.decode(data)]
    except ValueError:
        return _values(data.decode())


def _values(text: str) -> Iterator[Any]:
    """JSON values that follow one another."""
    at = 0
    while (at := _SPACE.match(text, at).end()) < len(text):  # type: ignore[union-attr]
        value, at = _DECODER.raw_decode(text, at)
        yield value
        if not isinstance(value, dict | list) and text[at:].strip():
            raise json.JSONDecodeError("Extra data", text, at)


def check_depth(values: Iterable[Any], limit: int = MAX_DEPTH) -> None:
    """Raise `RecursionError`, as a parser would, if any of these JSON values is nested too deeply."""
    for _ in range(limit + 1):
        containers = [value for value in values if type(value) in (dict, list)]
        if not containers:
            return
        values = chain.from_iterable(one.values() if type(one) is dict else one for one in containers)
    raise RecursionError


def _check_record_depth(record: T) -> T:
    is_saved = isinstance(record, dict) and str(record.get("schema")).startswith("compressbench/session@")
    check_depth([record], MAX_DEPTH + _SAVED_LEVELS if is_saved else MAX_DEPTH)
    return record


def _may_be_too_deep(line: bytes) -> bool:
    """Whether the line has enough opening brackets. `replace` counts them twice as fast as `count`."""
    if len(line) <= 2 * MAX_DEPTH:
        return False
    return len(line) - len(line.replace(b"{", b"").replace(b"[", b"")) > MAX_DEPTH


def _is_object(line: bytes) -> bool:
    return line.startswith(b"{") and line.rstrip().endswith(b"}") and _is_json(line)


def _is_json(line: bytes) -> bool:
    try:
        msgspec.json.decode(line.removeprefix(BOM_UTF8), type=msgspec.Raw)
    except ValueError:
        try:
            return bool(list(_values(line.decode())))
        except ValueError:
            return False
    return True


def _is_record(value: Any) -> bool:
    return isinstance(value, dict)


def _limit(size: int) -> str:
    return f"the limit is {size / 2**20:,.0f} MiB"
