"""The sessions in some trace files, which are parsed only when that is needed.

The cache tells which files are traces and how many sessions they hold, with a digest of each. So a second
look, which finds each session's results in the cache too, parses no trace.
"""

from functools import cached_property, partial
from pathlib import Path

from compressbench.blocking import collecting_rarely
from compressbench.errors import FileError
from compressbench.logs.cache import LogCache
from compressbench.logs.packed import PackedSession, pack
from compressbench.logs.read import LogSource, detect
from compressbench.logs.records import Records
from compressbench.logs.traces.bodies import BodyReader
from compressbench.logs.traces.join import sessions_of
from compressbench.logs.traces.spans import Span, TraceFormat

_IS_TRACE, _SESSIONS = "is a trace", "traced sessions"


class TraceFiles:
    """Collects the trace files of one search."""

    def __init__(self) -> None:
        self._bodies = BodyReader()
        self._parsed: dict[Path, tuple[list[Span], list[str]]] = {}
        self._paths: list[Path] = []
        self._cache: LogCache | None = None

    def recalls(self, path: Path) -> bool:
        """Whether an earlier look found spans in just this content."""
        marks = LogCache.of_path(path)
        if marks is None or not marks.has(_IS_TRACE):  # most logs are none, and need not be read to tell
            return False
        cache = LogCache.of(LogSource(_IS_TRACE, path))
        return cache is not None and cache.has(_IS_TRACE)

    def parse(self, records: Records, format: TraceFormat) -> bool:
        """Keep the file's spans, and tell whether it has any."""
        cache = LogCache.of(LogSource(_IS_TRACE, records.path))
        with collecting_rarely():
            spans = format.read(records, self._bodies)
        self._parsed[records.path] = spans, records.notes
        if spans:
            for one in filter(None, (cache, LogCache.of_path(records.path))):
                one.put(_IS_TRACE, True, ())
        return bool(spans)

    def sessions(self, paths: list[Path]) -> list[tuple[Path, PackedSession]]:
        """Each session in these files, with the file of its first call. A span in two files counts once."""
        self._paths = paths
        self._cache = cache = self._cache_now()
        if cache and (kept := cache.get(_SESSIONS, list[tuple[int, bytes, int]])):
            return [
                (paths[file], PackedSession(digest, size, partial(self._load, number)))
                for number, (file, digest, size) in enumerate(kept)
            ]
        is_current = cache is not None and all(map(self.recalls, paths))  # none grew since it was parsed
        if cache and is_current:
            cache.put(_SESSIONS, [(file, one.digest, one.size) for file, one in self._joined], ())
        return [(paths[file], session) for file, session in self._joined]

    def _cache_now(self) -> LogCache | None:
        first, *others = self._paths
        return LogCache.of(LogSource(_SESSIONS, first, earlier=tuple(others)))

    def _load(self, number: int) -> bytes:
        return self._joined_again[number][1].load()

    @cached_property
    def _joined_again(self) -> list[tuple[int, PackedSession]]:
        joined = self._joined
        if self._cache_now() != self._cache:
            raise FileError("a trace changed while it was read; try again")
        return joined

    @cached_property
    def _joined(self) -> list[tuple[int, PackedSession]]:
        """The sessions, each with the number of its file."""
        for path in self._paths:
            if path not in self._parsed:
                self._parse_again(path)
        files = [self._parsed[path] for path in self._paths]
        numbers = {path.resolve(): number for number, path in enumerate(self._paths)}
        joined = []
        with collecting_rarely():
            for session in sessions_of(span for spans, _ in files for span in spans):
                holders = [numbers[path] for path in session.sources]
                session.notes += dict.fromkeys(note for number in holders for note in files[number][1])
                joined.append((holders[0], pack(session)))
        self._parsed, self._bodies = {}, BodyReader()  # the packed sessions take far less memory
        return joined

    def _parse_again(self, path: Path) -> None:
        records = Records(path)
        format, _ = detect(records) or (None, None)
        if not isinstance(format, TraceFormat):
            raise FileError(f"{path} changed while it was read; try again")
        self.parse(records, format)
