"""One of the many sessions in a file, kept small in memory so that the file is parsed only once."""

import pickle
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import xxhash

from compressbench.session.session import Session


@dataclass(frozen=True)
class PackedSession:
    """`digest` and `size` are those of the bytes that `load` gives. It may have to parse files for them."""

    digest: bytes
    size: int
    load: Callable[[], bytes] = field(compare=False)

    def read(self) -> Session:
        session: Session = pickle.loads(zlib.decompress(self.load()))
        return session

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process is sent the bytes, and so parses no file."""
        return PackedSession, (self.digest, self.size, partial(bytes, self.load()))


def pack(session: Session) -> PackedSession:
    data = zlib.compress(pickle.dumps(session), 1)
    return PackedSession(xxhash.xxh3_128_digest(data), len(data), partial(bytes, data))
