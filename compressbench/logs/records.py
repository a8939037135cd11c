"""The JSON values in a log file: one a line or one in all, plain or in zstd frames."""

import io
import json
from codecs import BOM_UTF8
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import zstandard

from compressbench.errors import FileError
from compressbench.files import MAX_SAVED_BYTES, StrPath
from compressbench.logs.cursor import Cursor

MAX_BYTES = MAX_SAVED_BYTES
MAX_DECOMPRESSED_BYTES = 2**30
_BUFFER = 2**16
_FEED = 2**11  # zstd can grow 32,768-fold, so this keeps one step's output within 64 MiB
_parse = json.JSONDecoder().decode


class Records:
    """Streams a file's JSON values, as often as it is iterated. `notes` says if its end was torn off.

    A file that is unreadable, too large, not UTF-8 or damaged before its last line raises FileError.
    """

    def __init__(self, path: StrPath) -> None:
        self.path = Path(path).expanduser()
        self.cursor = Cursor(str(self.path))
        self.notes: list[str] = []
        self._frames_checked = False

    def __iter__(self) -> Iterator[Any]:
        cursor, first = self.cursor, True
        with self._open() as stream, cursor.blame():
            for cursor.number, line in enumerate(stream, 1):
                if not (line := line.removeprefix(BOM_UTF8)) or line.isspace():
                    continue
                try:
                    value = _parse(line.decode())
                except (UnicodeDecodeError, json.JSONDecodeError) as error:
                    if not first:
                        self._allow_torn_end(line, error, stream)
                        return
                    value = self._document(line, stream)
                first = False
                yield value

    def _document(self, line: bytes, rest: BinaryIO) -> Any:
        """One value that is spread over the whole file."""
        if b"\0" in line:
            raise self._not_text()
        data = line + rest.read() if line.lstrip().startswith((b"{", b"[")) else line
        try:
            return _parse(data.decode())
        except UnicodeDecodeError as error:
            self.cursor.number += data.count(b"\n", 0, error.start)
            raise self._not_text() from None
        except json.JSONDecodeError as error:
            self.cursor.number += error.lineno - 1
            raise FileError(
                f"{self.path} is no log, or is damaged: {self.cursor} is not JSON ({error.msg})"
            ) from None

    def _allow_torn_end(self, line: bytes, error: ValueError, rest: BinaryIO) -> None:
        is_last = all(later.isspace() for later in rest)
        if isinstance(error, json.JSONDecodeError):
            if not is_last:
                raise self.cursor.damaged(f"it is not JSON ({error.msg}, column {error.pos + 1})")
        elif not (is_last and isinstance(error, UnicodeDecodeError) and error.end >= len(line.rstrip())):
            raise self._not_text()
        self.notes = [f"The log is torn: {self.cursor}, its last, is not whole JSON and was left out."]

    def _not_text(self) -> FileError:
        return FileError(f"{self.path} is binary or not UTF-8 text ({self.cursor}); a log must be UTF-8")

    @contextmanager
    def _open(self) -> Iterator[BinaryIO]:
        try:
            if (size := self.path.stat().st_size) > MAX_BYTES:
                raise FileError(f"{self.path} is {size / 2**20:,.0f} MiB; {_limit(MAX_BYTES)}")
            if not self.path.is_file():
                raise FileError(f"{self.path} is not a regular file")
            with self.path.open("rb", buffering=_BUFFER) as file:
                is_zstd = file.read(4) == zstandard.FRAME_HEADER
                if is_zstd and not self._frames_checked:
                    self._check_frames(file)
                file.seek(0)
                if is_zstd:
                    frames = zstandard.ZstdDecompressor().stream_reader(file, read_across_frames=True)
                    yield io.BufferedReader(frames, _BUFFER)
                else:
                    yield file
        except OSError as error:
            raise FileError(f"cannot read {self.path}: {error.strerror}") from None
        except zstandard.ZstdError as error:
            raise self.cursor.damaged(str(error)) from None

    def _check_frames(self, file: BinaryIO) -> None:
        """Size up and verify the frames before any is parsed. The stream reader hides a torn last one."""
        file.seek(0)
        zstd, cursor = zstandard.ZstdDecompressor(), Cursor(str(self.path), "zstd frame")
        frame, start, size, data = zstd.decompressobj(), 0, 0, b""
        while data := data or file.read(_FEED):
            try:
                size += len(frame.decompress(data))
            except zstandard.ZstdError as error:
                raise cursor.damaged(str(error)) from None
            if size > MAX_DECOMPRESSED_BYTES:
                raise FileError(
                    f"{self.path} is too large once decompressed; {_limit(MAX_DECOMPRESSED_BYTES)}"
                )
            data = frame.unused_data
            if frame.eof:
                frame, start = zstd.decompressobj(), file.tell() - len(data)
                cursor.number += 1
        if start < file.tell():
            file.seek(start + 1)
            if zstandard.FRAME_HEADER in file.read():
                raise cursor.damaged("it runs into the next frame")
            self.notes = [f"The log is torn: {cursor}, its last, is cut off. Whole lines were kept."]
        self._frames_checked = True

    def __repr__(self) -> str:
        return f"Records({self.path.name!r})"


def _limit(size: int) -> str:
    return f"the limit is {size / 2**20:,.0f} MiB"
