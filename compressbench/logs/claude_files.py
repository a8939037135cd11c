"""The files that belong to a Claude Code session, besides its own."""

import re
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from compressbench.errors import FileError
from compressbench.logs.detect import detect
from compressbench.logs.records import Records

_PATTERN = "agent-*.jsonl"
is_session_id = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}").fullmatch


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
        own_id = log.stem if is_session_id(log.stem) or not session_id else session_id
        folders = {log.stem, own_id} if is_session_id(own_id) else {log.stem}
        nested = sorted(
            file for name in folders for file in (log.parent / name / "subagents").rglob(_PATTERN)
        )
        files = [*beside.get(own_id, ()), *filter(_has_conversation, nested)]
        return tuple((file.stem.removeprefix("agent-"), file) for file in files)


def _by_session(folder: Path) -> dict[str | None, list[Path]]:
    found = defaultdict(list)
    for file in sorted(folder.glob(_PATTERN)):
        with suppress(FileError):  # nothing says whose it is, so a walk of the folder lists it by itself
            if head := detect(Records(file)):
                found[head.parent].append(file)
    return found


def _has_conversation(file: Path) -> bool:
    try:
        return detect(Records(file)) is not None
    except FileError:
        return True  # reading it will say what is wrong
