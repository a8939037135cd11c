"""A user's DSH plugin, as a side."""

import hashlib
import json
import os
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Any

from compressbench.dsh.runtime import Row, insert
from compressbench.dsh.sides import HostReducer, check_window
from compressbench.dsh.yaml_file import has_js, read_yaml
from compressbench.errors import ConfigError, FileError
from compressbench.files import StrPath, read_json
from compressbench.models import keys
from compressbench.running.scrub import scrub

MAX_BYTES = 256 * 2**20
_PACKAGE_NAME = re.compile(r"(@\w[\w.-]*/)?\w[\w.-]*", re.ASCII)
_SECRET_NAME = re.compile("(key|token|secret|password|authorization)$", re.IGNORECASE)
_LEFT_OUT = ("node_modules", ".git")


@dataclass(frozen=True, repr=False)
class Plugin(HostReducer):
    """The npm package in `folder`, mounted with `config`. It is code, and runs with your rights.

    DSH's pruner and compactor are there for it to call. They act by themselves only with `compaction=True`.
    `window` is as for `Compaction`.
    """

    folder: StrPath
    _: KW_ONLY
    config: Mapping[str, Any] | None = field(default=None, hash=False)
    compaction: bool = False
    window: int | None = None
    name: str = field(init=False)

    def __post_init__(self) -> None:
        check_window(self.window)
        try:
            config = None if self.config is None else json.loads(json.dumps({**self.config}, allow_nan=False))
        except (TypeError, ValueError):
            raise ConfigError("config must be a dict of JSON values") from None
        if has_js(config):
            raise ConfigError("config holds a JavaScript expression (__jsExpr), which is never evaluated")
        folder = Path(self.folder).expanduser().resolve()
        name = _manifest(folder).get("name")
        if not (isinstance(name, str) and _PACKAGE_NAME.fullmatch(name)) or name == "compressbench":
            raise FileError(f'{folder / "package.json"} needs a "name" of its own, such as "my-plugin"')
        vars(self).update(folder=folder, config=config, name=name)

    @property
    def compactor(self) -> dict[str, Any]:
        return {**super().compactor, "auto": bool(self.compaction)}

    def install(self, packages: Path) -> list[Sequence[Row] | Path]:
        """Copy the package to where its imports of the host resolve, and give the patches that mount it."""
        target = packages / self.name
        for place, file in self._files().items():
            (target / place).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(file, target / place)
        patch = _manifest(target).get("dsh", {}).get("bundle", {}).get("patch")
        if not patch:
            return [[insert("plugin", self.name, **self.config or {})]]
        if self.config is None:
            return [target / patch]
        added = [
            row for entry in read_yaml(Path(self.folder, patch), list) for row in entry.get("insert", ())
        ]
        own = [row for row in added if row.get("name") == self.name and "id" in row]
        if len(own) != 1:
            raise ConfigError(f"config needs one row named {self.name} in {patch}, which has {len(own)}")
        return [target / patch, [{"id": own[0]["id"], "config": self.config}]]

    def _files(self) -> dict[Path, Path]:
        files, size = {}, 0
        for place, file in _package_files(Path(self.folder)):
            files[place] = file
            if (size := size + file.stat().st_size) > MAX_BYTES:
                raise FileError(f"{self.folder} with its dependencies is over {MAX_BYTES // 2**20} MiB")
        return files

    def _digest(self) -> str:
        files = {
            at.as_posix(): hashlib.sha256(file.read_bytes()).hexdigest() for at, file in self._files().items()
        }
        return hashlib.sha256(json.dumps(files, sort_keys=True).encode()).hexdigest()[:16]

    def identity(self) -> object:
        """What its fingerprint is made of: the files as they are now, wherever they lie."""
        return [self._digest(), self.config, self.compactor, self.window]

    def secrets(self) -> tuple[str, ...]:
        """The values in `config` whose names mark them as keys."""
        return keys.real_keys(_secrets(self.config))

    @property
    def label(self) -> str:
        config = keys.scrub(self.config, self.secrets())
        given = {"config": config, "compaction": self.compaction, "window": self.window}
        shown = "".join(f", {name}={value!r}" for name, value in given.items() if value)
        return scrub(f"dsh.Plugin({self.name!r}{shown})")

    def details(self) -> Mapping[str, Any]:
        version = _manifest(Path(self.folder)).get("version")
        return {**super().details(), "package": self.name, "version": version, "digest": self._digest()}


def _manifest(folder: Path) -> dict[str, Any]:
    if not (file := folder / "package.json").is_file():
        raise FileError(f"{folder} is not a plugin's folder: it has no package.json")
    if not isinstance(manifest := read_json(file), dict):
        raise FileError(f"{file} must hold a JSON object")
    return manifest


def _package_files(package: Path, above: tuple[Path, ...] = ()) -> Iterator[tuple[Path, Path]]:
    """Each file's place in a copy, and its source. The runtime supplies its own packages."""
    for folder, folders, names in os.walk(package):
        folders[:] = [name for name in folders if name not in _LEFT_OUT]
        files = (Path(folder, name) for name in names)
        yield from ((file.relative_to(package), file) for file in files if file.is_file())
    manifest = _manifest(package)
    for name in {**manifest.get("dependencies", {}), **manifest.get("optionalDependencies", {})}:
        if _PACKAGE_NAME.fullmatch(name) and not name.startswith("@deepseek-ai/"):
            places = (parent / "node_modules" / name for parent in (package, *package.parents))
            found = next((place.resolve() for place in places if place.is_dir()), None)
            if found and found not in above:
                for place, file in _package_files(found, (*above, package)):
                    yield Path("node_modules", name, place), file


def _secrets(value: Any, name: str = "") -> Iterator[str]:
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else ((name, item) for item in value):
            yield from _secrets(item, key)
    elif isinstance(value, str) and _SECRET_NAME.search(name):
        yield value
