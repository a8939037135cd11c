"""DeepSeek Harness's compression: its pruner as a reducer, and its compactor and plugins as sides."""

import hashlib
import json
import os
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Annotated, Any, NoReturn

from annotated_types import Ge

from compressbench.blocking import in_thread
from compressbench.dsh.process import VERSION, PatchRow, Runtime, executable, insert, shared_runtime
from compressbench.dsh.settings import has_js, read_yaml
from compressbench.errors import ConfigError, FileError, MissingExtraError
from compressbench.files import StrPath, read_json
from compressbench.reducers.base import Reducer, TextReducer
from compressbench.reducers.context import Context, conversation_of
from compressbench.reducers.simple import HeadTailPruner, LineReducer
from compressbench.scrub import scrub, secrets_in, without_keys
from compressbench.settings import Count, CountOrZero, check, describe, settings
from compressbench.wire.dsh import text_of

PACKAGE = "@deepseek-ai/dsh-compaction-tool-result-pruner"


@settings
class Pruner(TextReducer):
    """Passes each tool result, as it arrives, through the runtime's `toolResultPruner.pruneContent`.

    Args:
        threshold: A result over this many code points is cut. The defaults are DSH's.
        head: How many it keeps from the start.
        tail: How many it keeps from the end.

    Examples:
        >>> cb.dsh.Pruner(threshold=6000)
        dsh.Pruner(threshold=6000)
    """

    version = 1
    threshold: Count = 8192
    head: CountOrZero = 4096
    tail: CountOrZero = 1024

    def __post_init__(self) -> None:
        HeadTailPruner(threshold=self.threshold, head=self.head, tail=self.tail)  # the same limits hold

    @property
    def config(self) -> dict[str, int]:
        """The settings under DSH's names."""
        return {"thresholdChars": self.threshold, "headChars": self.head, "tailChars": self.tail}

    def _runtime(self) -> Runtime:
        return shared_runtime([insert("tool-result-pruner", PACKAGE, **self.config)])

    async def shorten(self, text: str, context: Context) -> str:
        with conversation_of(context).stopwatch.paused():  # starting the runtime is no part of pruning
            runtime = await in_thread(self._runtime)
        pruned = await runtime.ask("prune", blocks=[{"type": "text", "text": text}])
        return text if pruned is None else text_of(pruned)

    def check(self) -> None:
        executable()
        self._runtime()

    @property
    def label(self) -> str:
        return f"dsh.{describe(self)}"

    def details(self) -> Mapping[str, Any]:
        return {"package": PACKAGE, "version": VERSION, **self.config}


def reducer() -> Reducer:
    """`Pruner()` where the runtime is installed, and `LineReducer()` elsewhere. Reports name which it was."""
    try:
        executable()
    except MissingExtraError:
        return LineReducer()
    return Pruner()


# DSH's own ratios. Its headroom of 65,536 tokens would keep a small window from ever compacting.
TRIGGER_SHARE = 0.8
_RETAINED_SHARE = 0.16
_SUMMARY_TOKENS = 8192
# The system prompt and tools take most of the smallest.
Window = Annotated[int, Ge(1000), "a whole number of at least 1000"]


class HostReducer(Reducer):
    """A side that only `Harness` can play. `window` is the context window that the runtime is told of."""

    window: int | None

    @property
    def compactor(self) -> dict[str, Any]:
        """The settings of DSH's `compaction-basic`."""
        return {
            "thresholdRatio": TRIGGER_SHARE,
            "retainRatio": _RETAINED_SHARE,
            "headroomTokens": 0,
            "maxTokens": _SUMMARY_TOKENS,
        }

    def rows(self) -> Sequence[PatchRow]:
        compactor = {"id": "compaction-basic", "disabled": False, "config": self.compactor}
        return [compactor, insert("tool-result-pruner", PACKAGE, **Pruner().config)]

    def details(self) -> Mapping[str, Any]:
        return {"runtime": VERSION, "compactor": self.compactor, "pruner": Pruner().config}

    def check(self) -> NoReturn:
        raise ConfigError(
            f"{self.label} runs only inside DeepSeek Harness: pass model=cb.dsh.Harness(...) to compare. "
            "For its pruner alone, anywhere, use cb.dsh.reducer()."
        )

    def reduce(self, context: Context) -> NoReturn:
        self.check()


@settings
class Compaction(HostReducer):
    """DSH's own compression: at 80% of the window it prunes long tool results and, if need be, summarizes.

    Args:
        window: The context window that the runtime is told of. Left out, it is sized to each case so that
            compaction happens about halfway through.
        max_summary_tokens: A summary that is cut off here is rejected.

    Examples:
        >>> cb.dsh.Compaction(window=20_000)
        dsh.Compaction(window=20000)
    """

    version = 1
    window: Window | None = None
    max_summary_tokens: Count = _SUMMARY_TOKENS

    @property
    def compactor(self) -> dict[str, Any]:
        return {**super().compactor, "maxTokens": self.max_summary_tokens}

    @property
    def label(self) -> str:
        return f"dsh.{describe(self)}"


MAX_BYTES = 256 * 2**20
_PACKAGE_NAME = re.compile(r"(@\w[\w.-]*/)?\w[\w.-]*", re.ASCII)
_LEFT_OUT = ("node_modules", ".git")


@dataclass(frozen=True, repr=False)
class Plugin(HostReducer):
    """Your DSH plugin, as a side. It is code, and runs with your rights.

    If it names a bundle patch (`dsh.bundle.patch`), that mounts it. It can call only the study's model, and
    slash commands do not run. Its files and dependencies, up to 256 MiB, are part of its fingerprint, so an
    edit never reuses stored runs.

    Args:
        folder: The npm package.
        config: The plugin's config, as JSON values.
        compaction: Whether DSH's pruner and compactor also act by themselves. It can always call them.
        window: As for `Compaction`.

    Examples:
        >>> cb.dsh.Plugin("fixtures/dsh-plugin", config={"keep": 2000}).config
        {'keep': 2000}
    """

    folder: StrPath
    _: KW_ONLY
    config: Mapping[str, Any] | None = field(default=None, hash=False)
    compaction: bool = False
    window: int | None = None
    name: str = field(init=False)

    def __post_init__(self) -> None:
        check("window", Window | None, self.window)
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

    def install(self, packages: Path) -> list[Sequence[PatchRow] | Path]:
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
        """The plugin's settings and its files' present contents. The folder's path plays no part."""
        return [VERSION, self._digest(), self.config, self.compactor, self.window]

    def secrets(self) -> tuple[str, ...]:
        """The values in `config` whose names mark them as keys."""
        return secrets_in(self.config)

    @property
    def label(self) -> str:
        config = without_keys(self.config, self.secrets())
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
    """Each file of a package and its dependencies: its place in a copy, and where it is now."""
    for folder, folders, names in os.walk(package):
        folders[:] = [name for name in folders if name not in _LEFT_OUT]
        for name in names:
            if (file := Path(folder, name)).is_file():
                yield file.relative_to(package), file
    for name, installed in _dependencies(package):
        if installed not in above:
            for place, file in _package_files(installed, (*above, package)):
                yield Path("node_modules", name, place), file


def _dependencies(package: Path) -> Iterator[tuple[str, Path]]:
    """The name and folder of each installed dependency, but for those that the runtime supplies."""
    manifest = _manifest(package)
    for name in {**manifest.get("dependencies", {}), **manifest.get("optionalDependencies", {})}:
        if not _PACKAGE_NAME.fullmatch(name) or name.startswith("@deepseek-ai/"):
            continue
        for parent in (package, *package.parents):
            if (folder := parent / "node_modules" / name).is_dir():
                yield name, folder.resolve()
                break
