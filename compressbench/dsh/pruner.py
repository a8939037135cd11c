"""DSH's own tool-result pruner, as a reducer for the library's loop and for replay."""

import time
from collections.abc import Mapping
from typing import Any

from compressbench.blocking import in_thread
from compressbench.dsh.install import VERSION, executable
from compressbench.dsh.runtime import Runtime, insert
from compressbench.dsh.shared import shared_runtime
from compressbench.errors import MissingExtraError
from compressbench.logs.dsh_messages import text_of
from compressbench.reducers.base import Reducer, TextReducer
from compressbench.reducers.context import Context
from compressbench.reducers.head_tail import HeadTailPruner
from compressbench.reducers.lines import LineReducer
from compressbench.settings import describe, settings

PACKAGE = "@deepseek-ai/dsh-compaction-tool-result-pruner"


@settings
class Pruner(TextReducer):
    """Passes each tool result, as it arrives, through the runtime's `toolResultPruner.pruneContent`.

    A result over `threshold` code points keeps its first `head` and last `tail`. The defaults are DSH's.
    """

    threshold: int = 8192
    head: int = 4096
    tail: int = 1024

    def __post_init__(self) -> None:
        HeadTailPruner(threshold=self.threshold, head=self.head, tail=self.tail)  # the same limits hold

    @property
    def config(self) -> dict[str, int]:
        """The settings under DSH's names."""
        return {"thresholdChars": self.threshold, "headChars": self.head, "tailChars": self.tail}

    def _runtime(self) -> Runtime:
        return shared_runtime([insert("tool-result-pruner", PACKAGE, **self.config)])

    async def shorten(self, text: str, context: Context) -> str:
        started = time.perf_counter()
        runtime = await in_thread(self._runtime)
        context.waited += time.perf_counter() - started  # starting the runtime is no part of pruning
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
