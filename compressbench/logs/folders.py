"""Folders of logs: where agent programs keep theirs, and what to call those that a user gives."""

import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from compressbench.errors import FileError
from compressbench.files import StrPath
from compressbench.text import joined

# Each program's variable for its own folder, that folder without the variable, and its logs' folder in it.
_USUAL = (
    ("CLAUDE_CONFIG_DIR", "~/.claude", "projects"),
    ("CODEX_HOME", "~/.codex", "sessions"),
    ("CODEX_HOME", "~/.codex", "archived_sessions"),
    ("DSH_HOME", "~/.dsh", "sessions"),
    ("PI_CODING_AGENT_DIR", "~/.pi/agent", "sessions"),
    ("GEMINI_CLI_HOME", "~", ".gemini/tmp"),
    ("CLINE_DIR", "~/.cline", "data/sessions"),
)
HOME_VARIABLES = tuple(dict.fromkeys(variable for variable, _, _ in _USUAL))


def usual_folders() -> list[Path]:
    """The folders of logs that the installed agent programs have made."""
    places = [Path(os.environ.get(variable) or home, logs).expanduser() for variable, home, logs in _USUAL]
    if not (found := list(filter(os.path.isdir, places))):
        raise FileError(f"name a log or a folder of logs. None is in {joined(list(map(str, places)))}")
    return found


class GivenFolders:
    """Tells which of the given folders holds a log. For a file that was given, that is its own folder."""

    def __init__(self, given: Iterable[StrPath]) -> None:
        paths = (Path(path).expanduser().absolute() for path in given)
        self._roots = {path if os.path.isdir(path) else path.parent for path in paths}  # noqa: PTH112
        parts = {root: Path(os.path.normpath(root)).parts for root in self._roots}
        names = _last_differing(list(set(parts.values())))
        self._names = {root: names[parts[root]] for root in self._roots}

    def name(self, log: Path) -> str | None:
        return next((self._names[folder] for folder in log.parents if folder in self._roots), None)


def _last_differing(paths: Sequence[tuple[str, ...]], depth: int = 1) -> dict[tuple[str, ...], str]:
    """Each path's last name or, where others end alike, the last that tells it from them.

    So `alice/.claude/projects` and `bob/.claude/projects` become `alice` and `bob`.
    """
    alike = defaultdict(list)
    for path in paths:
        alike[path[-min(depth, len(path))]].append(path)
    names: dict[tuple[str, ...], str] = {}
    for name, group in alike.items():
        if len(group) == 1 or depth > max(map(len, group)):
            names |= dict.fromkeys(group, name)
        else:
            names |= _last_differing(group, depth + 1)
    return names
