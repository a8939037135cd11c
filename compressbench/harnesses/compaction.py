"""A harness's own compaction as a reducer, so that a replay can play it at any setting."""

import math
from collections.abc import Sequence
from typing import Literal

from compressbench.engine.records import HarnessRecord
from compressbench.harnesses.known import HARNESSES
from compressbench.reducers.compact import Compact
from compressbench.reducers.context import Context
from compressbench.reducers.what_if import KEPT, USUAL_SIZE, Keeps, Reading, SummarySize, WhatIf
from compressbench.settings import Count, CountOrZero, Positive, settings

LEAST_CALIBRATED_WINDOW = 130_000
"""Below this, compactions follow so closely that the rereads measured after real ones no longer apply."""

_PRECISION = 0.01  # of a size that a log shows


@settings
class HarnessCompact(Compact):
    """The harness's own compaction, which comes at a size that depends on each conversation's model.

    A log that compacted just where this would is left as it was recorded.

    Args:
        at: Where it compacts on the model of the latest log.
        harness: The format of the harness's logs.
        window: The value of its compaction setting. Left out, what is in force today.
        shown: With no `window`, pairs of a model and the size at which its latest logs compacted.
        usual: What the user's own compactions wrote and put back, for a log that has none.
        prefix_tokens: What is turned off of the fixed prefix.
        caution: A factor on the rereads.
    """

    version = 1
    harness: Literal["claude-code", "codex"]
    window: Count | None = None
    shown: Sequence[Sequence[str | int]] = ()
    usual: Sequence[int] = ()
    prefix_tokens: CountOrZero = 0
    caution: Positive = 1

    @property
    def label(self) -> str:
        window = f"a window of {self.window:,}" if self.window else "today's window"
        parts = [f"{HARNESSES[self.harness].NAME}'s own compaction with {window}"]
        if self.prefix_tokens:
            parts.append(f"{self.prefix_tokens:,} tokens less prefix")
        if self.caution != 1:
            parts.append(f"rereads times {self.caution:g}")
        return ", ".join(parts)

    def harness_record(self, *, limits_output: bool) -> HarnessRecord:
        harness, window = HARNESSES[self.harness], self.window or math.inf
        return HarnessRecord(
            name=harness.NAME,
            small_window=window < harness.SMALL_MODEL_WINDOW,
            uncalibrated=window < LEAST_CALIBRATED_WINDOW,
            limits_output=limits_output,
            caution=self.caution,
        )

    @property
    def prefix_cut(self) -> int:
        return self.prefix_tokens

    def trigger(self, model: str | None, log: WhatIf) -> float:
        at = self.size_for(model, log.largest, log.capacity)
        earliest = at * (1 - HARNESSES[self.harness].EARLY_BY)
        is_as_logged = log.largest <= at * (1 + _PRECISION) and min(log.logged_at, default=0) >= earliest
        return math.inf if is_as_logged else at

    def replaces(self, logged_at: int, model: str | None, log: WhatIf) -> bool:
        return self.trigger(model, log) < math.inf

    def size_for(self, model: str | None, largest: int, capacity: int | None) -> int:
        """Where it compacts on this model, given a thread's `largest` request and its logged `capacity`."""
        at = self._size_set((model or "").partition(" ")[0], largest)  # a mode may follow the name
        return min(at, capacity or at)

    def _size_set(self, model: str, largest: int) -> int:
        harness = HARNESSES[self.harness]
        for name, at in self.shown:
            if name == model and not self.window:
                most = harness.trigger(model, int(at) * 2, largest=largest)  # what the model can hold
                return min(int(at), max(most, largest))
        return harness.trigger(model, self.window, largest=largest)

    def _keeps(self, context: Context) -> Keeps:
        """What today's version keeps, whichever wrote the log."""
        return KEPT[self.harness]

    def _usual_size(self) -> SummarySize:
        return SummarySize(*self.usual) if self.usual else USUAL_SIZE

    def _own_reading(self, model: str | None, removed: int) -> Reading:
        return self.reading(model, removed).scaled(self.caution)
