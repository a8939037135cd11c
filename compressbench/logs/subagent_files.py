"""Where Claude Code keeps the logs of a session's subagents."""

from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from compressbench.errors import FileError
from compressbench.logs.base import Head, file_stem, is_session_id
from compressbench.logs.claude_code import sniff
from compressbench.logs.records import Records

_PATTERNS = ("agent-*.jsonl", "agent-*.jsonl.zst", "agent-*.jsonl.zstd")


class SubagentFiles:
    """Finds a session's subagent logs, looking through each project folder only once."""

    def __init__(self) -> None:
        self._beside: dict[Path, dict[str | None, list[Path]]] = {}

    def of(self, log: Path, session_id: str | None) -> tuple[tuple[str, Path], ...]:
        """Each thread's name and file: under the session's own folder or, as in version 2.0, beside it."""
        log = log.resolve()
        if log.parent not in self._beside:
            self._beside[log.parent] = _by_session(log.parent)
        beside = self._beside[log.parent]
        # A log's name is its id unless it was renamed. Its first line may have the id of one that it resumed.
        stem = file_stem(log)
        own_id = stem if is_session_id(stem) or not session_id else session_id
        folders = {stem, own_id} if is_session_id(own_id) else {stem}
        nested = sorted(
            file
            for name in folders
            for pattern in _PATTERNS
            for file in (log.parent / name / "subagents").rglob(pattern)
        )
        files = [*beside.get(own_id, ()), *filter(_has_conversation, nested)]
        return tuple((file_stem(file).removeprefix("agent-"), file) for file in files)


def _by_session(folder: Path) -> dict[str | None, list[Path]]:
    found = defaultdict(list)
    for file in sorted(file for pattern in _PATTERNS for file in folder.glob(pattern)):
        with suppress(FileError):  # nothing says whose it is, so a walk of the folder lists it by itself
            if head := _head(file):
                found[head.parent].append(file)
    return found


def _has_conversation(file: Path) -> bool:
    try:
        return _head(file) is not None
    except FileError:
        return True  # reading it will say what is wrong


def _head(file: Path) -> Head | None:
    return next(filter(None, map(sniff, Records(file))), None)
