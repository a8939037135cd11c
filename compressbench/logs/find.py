"""The sessions in some files and folders, each once."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from compressbench.errors import FileError
from compressbench.files import StrPath
from compressbench.logs import claude_code
from compressbench.logs.base import Head, LogFormat
from compressbench.logs.claude_code import SubagentFiles, is_session_id
from compressbench.logs.dsh import file_version
from compressbench.logs.read import LogSource, detect, short_name
from compressbench.logs.records import Records

_SUFFIXES = (".jsonl", ".jsonl.zstd", ".jsonl.zst", ".json", ".traj")
_NOT_WALKED = (".git", ".ipynb_checkpoints", ".venv", "__MACOSX", "node_modules")


@dataclass(eq=False, slots=True)
class _Found:
    path: Path
    format: LogFormat | None = None
    head: Head = field(default_factory=Head)
    threads: list[tuple[str, Path]] = field(default_factory=list)
    earlier: list[Path] = field(default_factory=list)


def find_logs(paths: StrPath | Iterable[StrPath]) -> list[LogSource]:
    """The files as given, and the logs under the folders, in a stable order.

    A subagent's log becomes a thread of its parent if that is found too. A file that cannot be read is
    listed, and raises when it is read.

    Args:
        paths: A file or folder, or several.

    Examples:
        >>> source = find_logs("fixtures/logs")[0]
        >>> source.name, source.read().format
        ('audit-with-subagent.jsonl', 'claude-code')
    """
    found: dict[str, _Found] = {}
    for given in [paths] if isinstance(paths, str | os.PathLike) else paths:
        root = Path(given).expanduser().absolute()
        is_folder = os.path.isdir(root)  # noqa: PTH112 (the method raises where access is denied)
        for path in _walk(root) if is_folder else [root]:
            if (real := os.path.realpath(path)) not in found and (log := _look(path, wanted=not is_folder)):
                found[real] = log
    logs = _link_by_parent(_link_claude_files(_newest_versions(list(found.values()))))
    _link_resumed(logs)
    return [
        LogSource(name, log.path, tuple(log.threads), tuple(log.earlier))
        for name, log in zip(_names(logs), logs, strict=True)
    ]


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
            if name.lower().endswith(_SUFFIXES) and not name.startswith("."):
                yield Path(folder, name)
    yield from (Path(error.filename) for error in refused)


def _look(path: Path, *, wanted: bool) -> _Found | None:
    try:
        found = detect(Records(path))
    except FileError:
        return _Found(path)
    if found is None:
        return _Found(path) if wanted else None
    return _Found(path, *found)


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
    """Claude Code can resume a session into a new file that starts with unmarked copies of the old lines."""
    named = {log.path.stem: log for log in logs if log.head.opening and is_session_id(log.path.stem)}
    families = defaultdict(list)
    for stem, log in named.items():
        origin = named.get(log.head.id or stem, log)
        if origin is not log:
            log.earlier.append(origin.path)
        families[log.head.opening].append(((origin is not log, log.path.stat().st_size), log))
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
