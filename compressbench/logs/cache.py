"""Results for one log, kept in the user's cache folder so that a second look need not read it.

An entry is encrypted with a key that is derived from the log's content, so the cache tells nothing to anyone
who lacks the log, and a damaged entry is never taken for a whole one. A cache that cannot be read or written
costs only time.
"""

import hashlib
import os
import uuid
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import platformdirs
import xxhash
import zstandard
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from compressbench.logs.read import LogSource
from compressbench.session.session import Session

T = TypeVar("T")
VARIABLE = "COMPRESSBENCH_CACHE"
"""Names another folder for the cache, or is `off`."""
MOST_BYTES = 2**30

_SUFFIX = ".entry"
_NONCE_BYTES = 12
_Stamps = dict[str, tuple[int, int] | None]


@dataclass(frozen=True, repr=False)
class LogCache:
    """The entries of one log as it was when `of` looked at it. It can be sent to another process."""

    folder: Path
    secret: bytes
    stamps: _Stamps

    @classmethod
    def of(cls, source: LogSource | Session) -> "LogCache | None":
        """None for a session in memory or a log that cannot be read, and where the cache is off."""
        if isinstance(source, Session) or (folder := cache_folder()) is None:
            return None
        files = [] if source.packed else [source.path, *(path for _, path in source.threads), *source.earlier]
        stamps = _stamps(files)
        content = xxhash.xxh3_128(source.packed.digest if source.packed else b"")
        try:
            for file in files:
                with file.open("rb") as stream:
                    content.update(hashlib.file_digest(stream, xxhash.xxh3_128).digest())
        except OSError:
            return None
        place = ascii([_engine(), source.name, source.path, source.threads, source.earlier])
        return cls(folder, hashlib.sha256(content.digest() + place.encode()).digest(), stamps)

    @classmethod
    def of_path(cls, path: Path) -> "LogCache | None":
        """For a hint that holds whatever the file's content. Its key is no secret, so it takes no result."""
        if (folder := cache_folder()) is None:
            return None
        return cls(folder, hashlib.sha256(ascii([_engine(), path]).encode()).digest(), {})

    def has(self, name: str) -> bool:
        return os.path.exists(self._file(name))  # noqa: PTH110 (the method raises where access is denied)

    def get(self, name: str, kind: type[T], dec_hook: Callable[[Any, Any], Any] | None = None) -> T | None:
        file = self._file(name)
        try:
            data = file.read_bytes()
            packed = AESGCM(self.secret).decrypt(data[:_NONCE_BYTES], data[_NONCE_BYTES:], name.encode())
            os.utime(file)  # the entries that were used last are kept longest
        except (OSError, InvalidTag, ValueError):
            return None
        others, value = msgspec.msgpack.decode(zstandard.decompress(packed), type=tuple[_Stamps, msgspec.Raw])
        if others != _stamps(map(Path, others)):
            return None
        return msgspec.msgpack.decode(value, type=kind, dec_hook=dec_hook)

    def put(
        self,
        name: str,
        value: object,
        consulted: Iterable[Path],
        enc_hook: Callable[[Any], Any] | None = None,
    ) -> None:
        """`consulted` are all files that the reader looked for. A change to any ends the entry."""
        if self.stamps != _stamps(map(Path, self.stamps)):
            return  # the log grew while it was read, so the value is of other content than the key
        others = {file: stamp for file, stamp in _stamps(consulted).items() if file not in self.stamps}
        draft, nonce = self.folder / f"{uuid.uuid4().hex}{_SUFFIX}", os.urandom(_NONCE_BYTES)
        with suppress(OSError, UnicodeError):  # msgpack cannot hold half of a surrogate pair
            packed = zstandard.compress(msgspec.msgpack.encode((others, value), enc_hook=enc_hook), 1)
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            draft.write_bytes(nonce + AESGCM(self.secret).encrypt(nonce, packed, name.encode()))
            draft.replace(self._file(name))

    def _file(self, name: str) -> Path:
        return self.folder / f"{hashlib.sha256(self.secret + name.encode()).hexdigest()[:32]}{_SUFFIX}"


def cache_folder() -> Path | None:
    given = os.environ.get(VARIABLE)
    if given == "off":
        return None
    return Path(given).expanduser() if given else platformdirs.user_cache_path("compressbench") / "logs"


def trim() -> None:
    """Delete the entries that were used longest ago, and any draft that a crash left, down to the limit."""
    if (folder := cache_folder()) is None:
        return
    entries = {file: stamp for file, stamp in _stamps(folder.glob(f"*{_SUFFIX}")).items() if stamp}
    size = 0
    for file, (_, length) in sorted(entries.items(), key=lambda entry: entry[1], reverse=True):
        size += length
        if size > MOST_BYTES:
            with suppress(OSError):
                Path(file).unlink()


def _stamps(files: Iterable[Path]) -> _Stamps:
    """When each file was last written, and its size. None where there is no such file."""
    stamps: _Stamps = {}
    for file in map(os.path.realpath, files):
        try:
            status = os.stat(file)  # noqa: PTH116
            stamps[file] = status.st_mtime_ns, status.st_size
        except OSError:
            stamps[file] = None
    return stamps


@cache
def _engine() -> str:
    """A digest of this library's own files, so that no entry outlives the code that made it."""
    package = Path(__file__).parents[1]
    files = sorted(file for suffix in ("py", "toml") for file in package.rglob(f"*.{suffix}"))
    return xxhash.xxh3_128_hexdigest(b"".join(map(Path.read_bytes, files)))
