"""Telling a person, or their code, how far a study has got."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

from compressbench.errors import ConfigError

if TYPE_CHECKING:
    from compressbench.report.report import Report


@dataclass(frozen=True, repr=False)
class Progress:
    """What a `progress` function is given: once at the start, then after each pair.

    `report()` is the report so far. `stop()` ends the study, which returns what has finished. Both work
    from any thread.
    """

    done: int
    total: int
    report: Callable[[], "Report"]
    stop: Callable[[], None]

    def __repr__(self) -> str:
        return f"<Progress: {self.done} of {self.total} pairs>"


Watcher = Callable[[Progress], object]
ProgressArgument = bool | Watcher | None


@contextmanager
def watching(progress: ProgressArgument, unit: str) -> Iterator[Watcher]:
    """The user's function or a bar. Left to itself, a bar shows in a notebook and in a terminal."""
    if callable(progress):
        yield progress
        return
    if not isinstance(progress, bool | None):
        raise ConfigError(f"progress must be True, False or a function, not {progress!r}")
    if not (progress or (progress is None and ("ipykernel" in sys.modules or sys.stderr.isatty()))):
        yield lambda _: None
        return
    from tqdm.auto import tqdm

    with tqdm(total=1, unit=unit, leave=False) as bar:

        def show(state: Progress) -> None:
            if bar.total != state.total:
                bar.reset(state.total)
            bar.update(state.done - bar.n)

        yield show
