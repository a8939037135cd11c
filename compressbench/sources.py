"""Where code comes from: an installed library, or the user's own files. Nothing is imported to find out."""

import dis
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from types import CodeType, ModuleType

from compressbench.version import __version__


def library_release(module: str | None) -> str | None:
    """What tells one release of the module's library from another, or None for the user's own code."""
    top = (module or "").partition(".")[0]
    if top in sys.stdlib_module_names:
        return "standard library"
    if top == "compressbench":
        return __version__
    if not (location := _location(top)) or {"site-packages", "dist-packages"}.isdisjoint(location.parts):
        return None
    # Not its `__version__`, which many lack and which only an import would give.
    records = sorted(path.name for path in location.parent.glob(f"{top}-*.dist-info"))
    return " ".join(records) or f"installed at {location.stat().st_mtime_ns}"


def source_of(module: ModuleType) -> bytes:
    file = Path(getattr(module, "__file__", None) or "")
    return file.read_bytes() if file.is_file() else b""


def names_in(code: CodeType) -> list[str]:
    return [name for block in _blocks(code) for name in block.co_names]


def imported_by(code: CodeType, module: str | None) -> set[str]:
    """The top-level packages that this code's import statements name."""
    names = set()
    for block in _blocks(code):
        steps = [step for step in dis.get_instructions(block) if step.opname != "EXTENDED_ARG"]
        for level, step in zip(steps, steps[2:], strict=False):
            if step.opname == "IMPORT_NAME":
                names.add(((module or "") if level.argval else step.argval).partition(".")[0])
    return names


def sources_behind(packages: Iterable[str]) -> list[str | bytes]:
    """Each library's release, and the files of each of the user's packages and of those that they import."""
    found: dict[str, list[str | bytes]] = {}
    pending = set(packages)
    while pending:
        top = pending.pop()
        if release := library_release(top):
            found[top] = [release]
        elif location := _location(top):
            files = sorted(location.rglob("*.py")) if location.is_dir() else [location]
            found[top] = [file.read_bytes() for file in files]
            for source in found[top]:
                with suppress(SyntaxError, ValueError):
                    pending |= imported_by(compile(source, top, "exec"), top) - found.keys()
    return [part for top in sorted(found) for part in (top, *found[top])]


def _blocks(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _blocks(constant)


def _location(top: str) -> Path | None:
    """A package's folder, or a module's file."""
    try:
        spec = find_spec(top) if top and top != "__main__" else None
    except ValueError:  # a module that was made in memory
        return None
    place = spec and next(
        iter(spec.submodule_search_locations or ()), spec.origin if spec.has_location else None
    )
    return Path(place) if place and Path(place).exists() else None
