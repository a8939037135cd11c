"""Reads a user's folder into memory, without the files that a model should not be sent."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from compressbench.errors import FileError, ScenarioError
from compressbench.files import RESULTS, StrPath, is_result_file, read_text
from compressbench.paths import is_absolute, split
from compressbench.scenarios.secret_files import SECRET_NAMES, holds_key
from compressbench.text import count

if TYPE_CHECKING:
    from pathspec import RegexPattern

MAX_FILE_BYTES = 32 * 2**20
MAX_FOLDER_BYTES = 256 * 2**20
MAX_FILES = 50_000
MAX_DEPTH = 64

# Why something is left out, in the order that people need to hear it.
HOLDS_KEY, SECRET_NAME, IGNORED = "holds a key or password", "named like a secret", "ignored by git"
DEPENDENCIES, HISTORY, HIDDEN, EXCLUDED = "installed packages", "version control", "hidden", "excluded"
_REASONS = (HOLDS_KEY, SECRET_NAME, IGNORED, DEPENDENCIES, HISTORY, HIDDEN, EXCLUDED)

# An earlier study's reports hold the answers, and would also change the case from one run to the next.
_NEVER_READ = ("__pycache__", RESULTS.name)
_DEPENDENCY_FOLDERS = ("node_modules", "bower_components", "site-packages", ".tox", ".nox", ".terraform")
_DEPENDENCY_MARKERS = ("pyvenv.cfg", "conda-meta")
_VENDOR_MARKERS = ("modules.txt", "autoload.php", "bundle")  # of Go, Composer and Bundler


class FolderContents(NamedTuple):
    """A folder's texts by relative path, and why each other path is `unreadable` or was `left_out`."""

    files: dict[str, str]
    unreadable: dict[str, str]
    left_out: dict[str, str]


def snapshot(
    folder: StrPath, *, hidden: bool, exclude: Sequence[str], include: Sequence[str]
) -> FolderContents:
    """Read the folder. Its size is checked first, so that one that is too large is refused quickly."""
    root = Path(os.path.realpath(Path(folder).expanduser()))
    if not os.path.isdir(root):  # noqa: PTH112 (Path.is_dir raises for a name that is too long)
        raise FileError(f"{folder} is not a folder")
    walk = _FolderWalk(root, hidden, exclude, include)
    found: dict[str, Path] = {}
    total = 0
    for name, file, size in walk.files(root):
        found[name] = file
        total += size if size <= MAX_FILE_BYTES else 0
        if total > MAX_FOLDER_BYTES or len(found) > MAX_FILES:
            raise ScenarioError(
                f"{folder} is over the limit of {MAX_FILES:,} files or {MAX_FOLDER_BYTES // 2**20} MiB; "
                "name a subfolder, or leave parts out with exclude"
            )
    files = {}
    for name, file in found.items():
        try:
            if _is_binary(file):
                raise FileError(f"{file} is a binary file, not UTF-8 text")
            text = read_text(file, max_bytes=MAX_FILE_BYTES)
        except FileError as error:
            # The model sees this message, and must not learn where the folder is.
            walk.unreadable[name] = str(error).replace(str(file), name)
            continue
        if name not in walk.include and holds_key(text):  # a wildcard never asks for a key
            walk.left_out[name] = HOLDS_KEY
        else:
            files[name] = text
    return FolderContents(files, dict(sorted(walk.unreadable.items())), dict(sorted(walk.left_out.items())))


def as_list(patterns: str | Sequence[str]) -> list[str]:
    return [patterns] if isinstance(patterns, str) else list(patterns)


def describe_left_out(left_out: Mapping[str, str]) -> str:
    """One line, such as "Left out 1 path: id_rsa (named like a secret). ..."."""
    ranks = {reason: rank for rank, reason in enumerate(_REASONS)}
    paths = sorted(left_out, key=lambda path: ranks.get(left_out[path], 0))
    shown = ", ".join(f"{path} ({left_out[path]})" for path in paths[:5])
    more = f" and {len(paths) - 5:,} more" if len(paths) > 5 else ""
    return f"Left out {count(len(paths), 'path')}: {shown}{more}. To use one, name its path in include."


def _is_binary(file: Path) -> bool:
    try:
        with file.open("rb") as stream:
            start = stream.read(8192)
    except OSError as error:
        raise FileError(f"cannot read {file}: {error.strerror}") from None
    # UTF-16 is full of zero bytes too, but its owner needs to hear that it can be saved as UTF-8.
    return b"\0" in start and not start.startswith((b"\xff\xfe", b"\xfe\xff"))


class _IgnoreRule(NamedTuple):
    base: str  # the folder that it is relative to, with a closing slash
    pattern: "RegexPattern"
    folders_only: bool


class _GitIgnore:
    """Git's ignore rules: the last one that matches decides, and a deeper file's come later."""

    def __init__(self, root: Path) -> None:
        self._top = next((up for up in (root, *root.parents) if os.path.lexists(up / ".git")), root)
        self._rules: dict[Path, list[_IgnoreRule]] = {}

    def ignores(self, entry: Path, is_folder: bool) -> bool:
        path = entry.as_posix()
        for base, pattern, folders_only in reversed(self._rules_in(entry.parent)):
            found = (is_folder or not folders_only) and pattern.match_file(path.removeprefix(base))
            if found and not found.match.lastgroup:  # with a group, it matched only a folder above
                return bool(pattern.include)
        return False

    def _rules_in(self, folder: Path) -> list[_IgnoreRule]:
        if folder not in self._rules:
            at_top = folder == self._top
            above = self._read(folder, ".git/info/exclude") if at_top else self._rules_in(folder.parent)
            self._rules[folder] = [*above, *self._read(folder, ".gitignore")]
        return self._rules[folder]

    @staticmethod
    def _read(folder: Path, name: str) -> Iterator[_IgnoreRule]:
        from pathspec.patterns.gitignore.spec import GitIgnoreSpecPattern

        if not (file := folder / name).is_file():
            return
        for line in file.read_text(encoding="utf-8-sig", errors="surrogateescape").split("\n"):
            folders_only = line.rstrip().endswith("/")
            with suppress(ValueError, re.error):  # git skips a malformed line too
                pattern = GitIgnoreSpecPattern(line.rstrip()[:-1] if folders_only else line)
                yield _IgnoreRule(folder.as_posix().rstrip("/") + "/", pattern, folders_only)


class _FolderWalk:
    def __init__(self, root: Path, hidden: bool, exclude: Sequence[str], include: Sequence[str]) -> None:
        self.root, self.hidden, self.git = root, hidden, _GitIgnore(root)
        self.exclude, self.include = (["/".join(split(p)) for p in given] for given in (exclude, include))
        self.unreadable: dict[str, str] = {}
        self.left_out: dict[str, str] = {}
        self._reasons: dict[Path, str | None] = {root: None}
        self._included: set[Path] = set()

    def files(self, folder: Path) -> Iterator[tuple[str, Path, int]]:
        try:
            entries = sorted(folder.iterdir())
        except OSError as error:
            if folder == self.root:
                raise FileError(f"cannot read {folder}: {error.strerror}") from None
            self.unreadable[self._name(folder)] = f"cannot read {self._name(folder)}: {error.strerror}"
            return
        for entry in entries:
            if entry.name in _NEVER_READ:
                continue
            try:
                yield from self._files_at(entry)
            except OSError as error:
                self.unreadable[self._name(entry)] = f"cannot read {self._name(entry)}: {error.strerror}"

    def _files_at(self, entry: Path) -> Iterator[tuple[str, Path, int]]:
        name, target = self._name(entry), Path(os.path.realpath(entry))
        reason = self._reason(entry) or self._reason_of_target(entry, target)
        if reason and not any(pattern.startswith(f"{name}/") for pattern in self.include):
            self.left_out[f"{name}/" if target.is_dir() else name] = reason
        elif fault := self._fault(entry, target):
            self.unreadable[name] = f"{name} {fault}"
        elif target.is_dir():
            yield from self.files(entry)
        elif not reason and not is_result_file(target):
            yield name, target, target.stat().st_size

    def _reason(self, entry: Path) -> str | None:
        """Why the entry is left out, if it is. `include` undoes all but `exclude`."""
        if entry not in self._reasons:
            inherited = self._reason(entry.parent)
            if inherited == EXCLUDED or entry.name in _NEVER_READ or self._matches(entry, self.exclude):
                self._reasons[entry] = EXCLUDED
            elif self._matches(entry, self.include):
                self._included.add(entry)
                self._reasons[entry] = None
            else:
                self._reasons[entry] = inherited or self._default_reason(entry)
        return self._reasons[entry]

    def _default_reason(self, entry: Path) -> str | None:
        name, is_folder = entry.name, os.path.isdir(entry)  # noqa: PTH112 (it never raises)
        if SECRET_NAMES.fullmatch(name):
            return SECRET_NAME
        if name in (".git", ".hg", ".svn"):
            return HISTORY
        markers = _VENDOR_MARKERS if name == "vendor" else _DEPENDENCY_MARKERS
        if is_folder and (name in _DEPENDENCY_FOLDERS or any(os.path.lexists(entry / m) for m in markers)):
            return DEPENDENCIES
        if name.startswith(".") and not self.hidden:
            return HIDDEN
        is_wanted = self._included and not self._included.isdisjoint(entry.parents)
        return IGNORED if not is_wanted and self.git.ignores(entry, is_folder) else None

    def _reason_of_target(self, entry: Path, target: Path) -> str | None:
        if target == entry:
            return None
        if target.is_relative_to(self.root):
            return self._reason(target)
        return SECRET_NAME if SECRET_NAMES.fullmatch(target.name) else None

    def _fault(self, entry: Path, target: Path) -> str | None:
        if not target.is_relative_to(self.root):
            return "is a link that leaves the folder"
        if is_absolute(self._name(entry)) or ".." in split(self._name(entry)):
            return "has a name that reads as a path outside the folder"
        if not target.is_dir():
            return None if target.is_file() else "is a broken link, or not a regular file"
        if target != entry:
            return f"is a link to the folder {self._name(target) or '.'}; use that path"
        return f"is over {MAX_DEPTH} folders deep" if self._name(entry).count("/") >= MAX_DEPTH else None

    def _matches(self, entry: Path, patterns: Sequence[str]) -> bool:
        if not patterns:
            return False
        name = self._name(entry)
        forms = (name, name.rpartition("/")[2])
        return any(form == pattern or fnmatchcase(form, pattern) for pattern in patterns for form in forms)

    def _name(self, entry: Path) -> str:
        name = entry.relative_to(self.root).as_posix()
        return "/".join(split(name.encode("utf-8", "backslashreplace").decode()))
