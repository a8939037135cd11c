"""The sessions in some files and folders, each once."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import accumulate, islice
from pathlib import Path

from compressbench.errors import FileError
from compressbench.files import StrPath, is_result_file
from compressbench.logs import claude_code, unsupported
from compressbench.logs.base import Head, file_stem, is_session_id
from compressbench.logs.dsh import file_version
from compressbench.logs.packed import PackedSession, pack
from compressbench.logs.read import Format, LogSource, detect, sessions_in, short_name
from compressbench.logs.records import Records
from compressbench.logs.subagent_files import SubagentFiles
from compressbench.logs.trace_files import TraceFiles
from compressbench.logs.traces.spans import TraceFormat
from compressbench.session.session import Session
from compressbench.text import count

_is_log_name = re.compile(r".*\.(jsonl|ndjson|json|traj)(\.zstd?)?", re.IGNORECASE | re.DOTALL).fullmatch
# What Claude Code and Cline keep beside their logs.
_is_side_file = re.compile(
    r"/(tool-results/[^/]*|memory/.*\.md|sessions-index\.json|agent-[^/]*\.meta\.json|calls\.jsonl\.record"
    r"|(ui_messages|task_metadata|context_history)\.json(\.zst)?|focus_chain_taskid_\d+\.md"
    r"|\d{13}_\w{5}(\.compaction)?\.json)$"
).search
_KINDS_SHOWN = 6
_NOT_WALKED = (".git", ".ipynb_checkpoints", ".venv", "__MACOSX", "node_modules")


@dataclass(eq=False, slots=True)
class _Found:
    path: Path
    format: Format | None = None
    head: Head = field(default_factory=Head)
    first_record: int | None = None  # its hash
    packed: list[PackedSession] = field(default_factory=list)
    threads: list[tuple[str, Path]] = field(default_factory=list)
    earlier: list[Path] = field(default_factory=list)
    is_trace: bool = False


class FoundLogs(list[LogSource]):
    """The sessions that were found, and how many files were left out: `unread`, by kind, and `copies`."""

    def __init__(self) -> None:
        self.unread: Counter[str] = Counter()
        self.copies = 0

    @property
    def warnings(self) -> list[str]:
        """Sentences on the files that were left out. They name no file."""
        warnings = []
        if self.unread:
            kinds = [f"{number:,} {kind}" for kind, number in self.unread.most_common(_KINDS_SHOWN)]
            more = ", and others" if len(self.unread) > _KINDS_SHOWN else ""
            warnings.append(
                f"{count(self.unread.total(), 'file')} could not be read as a log: {', '.join(kinds)}{more}."
            )
        if self.copies:
            warnings.append(
                f"Left out {count(self.copies, 'file')} that another log holds whole; a copy counts once."
            )
        return warnings


def read_sessions(path: StrPath | Iterable[StrPath]) -> Iterator[Session]:
    """Read the sessions of a folder, or of a file that holds many, one at a time.

    Each session comes once, with its subagents as threads. A log that cannot be read raises FileError in
    its turn; to go on past one, use `compressbench.logs.find.find_logs`.

    Args:
        path: A file or folder, or several.

    Examples:
        >>> sum(1 for session in cb.read_sessions("fixtures/logs"))
        22
    """
    if not (sources := find_logs(path)):
        raise FileError(" ".join([f"no agent log was found in {path}.", *sources.warnings]))
    return (source.read() for source in sources)


def find_logs(paths: StrPath | Iterable[StrPath]) -> FoundLogs:
    """The files as given, and the logs under the folders, in a stable order.

    A subagent's log becomes a thread of its parent if that is found too, and the calls of one
    conversation are joined across the files of a trace. A file that cannot be read is
    listed, and raises when it is read.

    Args:
        paths: A file or folder, or several.

    Examples:
        >>> source = find_logs("fixtures/logs")[0]
        >>> source.name, source.read().format
        ('add-gift-cards.jsonl.zst', 'claude-code')
    """
    sources = FoundLogs()
    found: dict[str, _Found | str] = {}
    traces = TraceFiles()
    for given in [paths] if isinstance(paths, str | os.PathLike) else paths:
        root = Path(given).expanduser().absolute()
        is_folder = os.path.isdir(root)  # noqa: PTH112 (the method raises where access is denied)
        for path in _walk(root) if is_folder else [root]:
            if not isinstance(found.get(real := os.path.realpath(path)), _Found):
                found[real] = _look(path, traces, wanted=not is_folder)
    sources.unread.update(kind for kind in found.values() if isinstance(kind, str) and kind)
    logs = _link_claude_files(_newest_versions([log for log in found.values() if isinstance(log, _Found)]))
    originals = _without_copies(logs)
    sources.copies = len(logs) - len(originals)
    logs = _link_by_parent(originals)
    _link_resumed(logs)
    logs = _join_traces(logs, traces)
    for name, log in zip(_names(logs), logs, strict=True):
        for at, packed in enumerate(log.packed, 1):
            sources.append(LogSource(f"{name} #{at}" if log.packed[1:] else name, log.path, packed=packed))
        if not log.packed:
            sources.append(LogSource(name, log.path, tuple(log.threads), tuple(log.earlier)))
    return sources


def _walk(root: Path) -> Iterator[Path]:
    seen: set[str] = set()
    refused: list[OSError] = []
    for folder, folders, files in os.walk(root, onerror=refused.append, followlinks=True):
        if (real := os.path.realpath(folder)) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if name not in _NOT_WALKED)
        for name in sorted(files):
            if not name.startswith("."):
                yield Path(folder, name)
    yield from (Path(error.filename) for error in refused)


def _look(path: Path, traces: TraceFiles, *, wanted: bool) -> _Found | str:
    """The log at this path, or else the file's kind for a warning. "" needs no warning."""
    if not wanted and not os.path.isdir(path):  # noqa: PTH112 (a folder here is one that refused the walk)
        with suppress(OSError):
            if _is_side_file(path.as_posix()) or is_result_file(path):
                return ""
        if not _is_log_name(path.name):
            return _kind(path)
    try:
        return _opened(path, traces, wanted=wanted)
    except unsupported.UnsupportedLog as error:
        return _Found(path) if wanted else f"of JSON ({error.kind})"
    except (FileError, RecursionError):
        return _Found(path)


def _opened(path: Path, traces: TraceFiles, *, wanted: bool) -> _Found | str:
    if traces.recalls(path):
        return _Found(path, is_trace=True)
    records = Records(path)
    if (found := detect(records)) is None:
        if wanted:
            return _Found(path)
        return "of JSON in no known log format" if list(islice(records, 1)) else "empty"
    format, head = found
    if isinstance(format, TraceFormat):
        return _Found(path, is_trace=traces.parse(records, format))
    opening = list(islice(records, 2 if head.is_document else 1))
    packed = list(map(pack, sessions_in(records, format))) if opening[1:] else []
    return _Found(path, format, head, hash(repr(opening[0])), packed if packed[1:] else [])


def _kind(path: Path) -> str:
    if not re.fullmatch(r"\.[A-Za-z0-9]{1,8}", path.suffix):
        return "of no known type"
    known = unsupported.name_of(path)
    return f"{path.suffix.lower()} ({known[0]})" if known else path.suffix.lower()


def _join_traces(logs: list[_Found], traces: TraceFiles) -> list[_Found]:
    """Give each traced session to the file of its first call, and leave out the other trace files."""
    files = {log.path: log for log in logs if log.is_trace}
    if not files or not (sessions := traces.sessions(list(files))):
        return logs  # reading a trace says that it holds no call
    for path, session in sessions:
        files[path].packed.append(session)
    return [log for log in logs if log.packed or not log.is_trace]


def _without_copies(logs: list[_Found]) -> list[_Found]:
    """Leave out each log whose records are the same as another log's, or as its first records."""
    alike = defaultdict(list)
    for log in logs:
        if log.first_record is not None:
            alike[log.first_record].append(log)
    copies = set()
    for group in (group for group in alike.values() if group[1:]):
        records = {log: Records(log.path) for log in group}
        starts = {log: _running_hashes(records[log]) for log in group}
        holders: dict[int, _Found] = {}
        for log in sorted(group, key=lambda log: (-len(starts[log]), len(records[log].broken))):
            if starts[log] and (holder := holders.get(starts[log][-1])):
                copies.add(log)
                holder.threads += [thread for thread in log.threads if thread[0] not in dict(holder.threads)]
            else:
                holders.update(dict.fromkeys(starts[log], log))
    return [log for log in logs if log not in copies]


def _running_hashes(records: Records) -> list[int]:
    try:
        return list(accumulate((hash(repr(record)) for record in records), lambda *pair: hash(pair)))
    except (FileError, RecursionError):
        return []


def _newest_versions(logs: list[_Found]) -> list[_Found]:
    versions = {log: version for log in logs if (version := file_version(log.path)) is not None}
    newest = {os.path.realpath(log.path.parent): log for log in sorted(versions, key=versions.__getitem__)}
    superseded = versions.keys() - newest.values()
    return [log for log in logs if log not in superseded]


def _link_claude_files(logs: list[_Found]) -> list[_Found]:
    files = SubagentFiles()
    claimed: set[str] = set()
    for log in logs:
        if log.format is claude_code and not log.head.parent:
            log.threads += files.of(log.path, log.head.id)
            claimed.update(os.path.realpath(path) for _, path in log.threads)
    return [log for log in logs if os.path.realpath(log.path) not in claimed]


def _link_by_parent(logs: list[_Found]) -> list[_Found]:
    by_id = {(log.format, log.head.id): log for log in reversed(logs) if log.head.id}
    sessions = []
    for log in logs:
        root, seen = log, {log}
        while parent := by_id.get((root.format, root.head.parent or "")):
            if parent in seen:
                root = log  # logs that name each other have no root, and stay apart
                break
            seen.add(root := parent)
        if root is log:
            sessions.append(log)
        else:
            root.threads.append((log.head.id or log.path.stem, log.path))
    return sessions


def _link_resumed(logs: list[_Found]) -> None:
    """Claude Code and pi can go on in a new file that starts with unmarked copies of the old lines."""
    named = {file_stem(log.path)[-36:]: log for log in logs}
    families = defaultdict(list)
    for at, log in enumerate(logs):
        stem = file_stem(log.path)[-36:]
        if log.head.opening and (is_session_id(stem) or is_session_id(log.head.opening)):
            origin = named.get(log.head.origin or "", log) if is_session_id(stem) else log
            if origin is not log:
                log.earlier.append(origin.path)
            families[log.head.opening].append(((origin is not log, log.path.stat().st_size, at), log))
    for family in families.values():
        for age, log in family:
            log.earlier += [
                other.path for rank, other in family if rank < age and other.path not in log.earlier
            ]


def _names(logs: list[_Found]) -> list[str]:
    """File names, with folders only where they are needed to tell logs apart: folders can be private."""
    names = [short_name(log.path, log.format, log.head) for log in logs]
    folders = [list(log.path.parent.parts[1:]) for log in logs]
    while True:
        counts = Counter(names)
        if not (alike := [at for at, name in enumerate(names) if counts[name] > 1]):
            return names
        for at in alike:
            names[at] = f"{folders[at].pop()}/{names[at]}" if folders[at] else f"{names[at]} ({at + 1})"
