"""Takes a snapshot of a user's folder."""

import os
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from compressbench.errors import FileError, ScenarioError
from compressbench.files import RESULTS, StrPath, is_result_file, read_text
from compressbench.scenarios.paths import is_absolute, split

MAX_FILE_BYTES = 32 * 2**20
MAX_FOLDER_BYTES = 256 * 2**20
MAX_FILES = 50_000
MAX_DEPTH = 64

# An earlier study's reports hold the answers, and would also change the case from one run to the next.
_NEVER_READ = ("__pycache__", RESULTS.name)


class Snapshot(NamedTuple):
    """A folder's texts by relative path, and for each other file the message that says why it has none."""

    files: dict[str, str]
    unreadable: dict[str, str]


def snapshot(folder: StrPath, *, hidden: bool, exclude: Sequence[str]) -> Snapshot:
    """Read the folder. Its size is checked first, so that one that is too large is refused quickly."""
    root = Path(os.path.realpath(Path(folder).expanduser()))
    if not os.path.isdir(root):  # noqa: PTH112 (Path.is_dir raises for a name that is too long)
        raise FileError(f"{folder} is not a folder")
    walk = _Walk(root, hidden, ["/".join(split(pattern)) for pattern in exclude])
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
            files[name] = read_text(file, max_bytes=MAX_FILE_BYTES)
        except FileError as error:
            # The model sees this message, and must not learn where the folder is.
            walk.unreadable[name] = str(error).replace(str(file), name)
    return Snapshot(files, dict(sorted(walk.unreadable.items())))


def _is_binary(file: Path) -> bool:
    try:
        with file.open("rb") as stream:
            start = stream.read(8192)
    except OSError as error:
        raise FileError(f"cannot read {file}: {error.strerror}") from None
    # UTF-16 is full of zero bytes too, but its owner needs to hear that it can be saved as UTF-8.
    return b"\0" in start and not start.startswith((b"\xff\xfe", b"\xfe\xff"))


class _Walk:
    def __init__(self, root: Path, hidden: bool, exclude: list[str]) -> None:
        self.root, self.hidden, self.exclude = root, hidden, exclude
        self.unreadable: dict[str, str] = {}

    def files(self, folder: Path) -> Iterator[tuple[str, Path, int]]:
        try:
            entries = sorted(folder.iterdir())
        except OSError as error:
            if folder == self.root:
                raise FileError(f"cannot read {folder}: {error.strerror}") from None
            self.unreadable[self._name(folder)] = f"cannot read {self._name(folder)}: {error.strerror}"
            return
        for entry in entries:
            if self._is_left_out(entry):
                continue
            name, target = self._name(entry), Path(os.path.realpath(entry))
            try:
                if fault := self._fault(entry, target):
                    self.unreadable[name] = f"{name} {fault}"
                elif target.is_dir():
                    yield from self.files(entry)
                elif not is_result_file(target):
                    yield name, target, target.stat().st_size
            except OSError as error:
                self.unreadable[name] = f"cannot read {name}: {error.strerror}"

    def _fault(self, entry: Path, target: Path) -> str | None:
        if not target.is_relative_to(self.root):
            return "is a link that leaves the folder"
        if target != entry and any(map(self._is_left_out, (target, *target.parents))):
            return "is a link to a file that is hidden or excluded"
        if is_absolute(self._name(entry)) or ".." in split(self._name(entry)):
            return "has a name that reads as a path outside the folder"
        if not target.is_dir():
            return None if target.is_file() else "is a broken link, or not a regular file"
        if target != entry:
            return f"is a link to the folder {self._name(target) or '.'}; use that path"
        return f"is over {MAX_DEPTH} folders deep" if self._name(entry).count("/") >= MAX_DEPTH else None

    def _is_left_out(self, entry: Path) -> bool:
        if entry == self.root or not entry.is_relative_to(self.root):
            return False
        if entry.name in _NEVER_READ or (entry.name.startswith(".") and not self.hidden):
            return True
        name = self._name(entry)
        return any(fnmatchcase(form, rule) for rule in self.exclude for form in (name, name.split("/")[-1]))

    def _name(self, entry: Path) -> str:
        name = entry.relative_to(self.root).as_posix()
        return "/".join(split(name.encode("utf-8", "backslashreplace").decode()))
