"""Compression that lives inside the runtime, and the rows that switch it on."""

from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

from compressbench.dsh.install import VERSION
from compressbench.dsh.pruner import PACKAGE, Pruner
from compressbench.dsh.runtime import Row, insert
from compressbench.errors import ConfigError
from compressbench.reducers.base import Reducer
from compressbench.reducers.context import Context
from compressbench.settings import check_int, describe, settings

# DSH's own ratios. Its headroom of 65,536 tokens would keep a small window from ever compacting.
TRIGGER_SHARE = 0.8
_RETAINED_SHARE = 0.16
_SUMMARY_TOKENS = 8192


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

    def rows(self) -> Sequence[Row]:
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
    """DSH's own compression: at 80% of `window` it prunes long tool results and, if need be, summarizes.

    Left out, `window` is sized to each case so that this happens about halfway through it.
    """

    window: int | None = None
    max_summary_tokens: int = _SUMMARY_TOKENS

    def __post_init__(self) -> None:
        check_window(self.window)
        check_int("max_summary_tokens", self.max_summary_tokens)

    @property
    def compactor(self) -> dict[str, Any]:
        return {**super().compactor, "maxTokens": self.max_summary_tokens}

    @property
    def label(self) -> str:
        return f"dsh.{describe(self)}"


def check_window(window: int | None) -> None:
    if window is not None:
        check_int("window", window, minimum=1000)  # the system prompt and tools take most of that
