"""One side's effects against the baseline, and the verdict that follows from them."""

import math
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from compressbench.analysis import CONFIDENCE, intervals
from compressbench.analysis.contrast import Contrast, effects, numbers
from compressbench.analysis.intervals import Effect
from compressbench.engine.records import Section, SideRecord
from compressbench.session.events import AGENT

Verdict = Literal["not-applied", "single-run", "no-saving", "saves", "saves-with-loss", "inconclusive"]

MOST_PAIRS = 10_000
_PROXY_NOISE = 0.005


@dataclass(frozen=True)
class Evidence:
    """One side's contrast with the baseline, and how it was set up."""

    section: Section
    contrast: Contrast
    tolerance: float

    @cached_property
    def side(self) -> SideRecord:
        return next(side for side in self.section.sides if side.name == self.contrast.side)

    @cached_property
    def effects(self) -> dict[str, Effect]:
        return effects(self.contrast, CONFIDENCE)

    @cached_property
    def failures(self) -> tuple[Counter[str], Counter[str]]:
        """The baseline's and the side's unfinished runs, by status. A cancellation is no side's doing."""
        off, on = (
            Counter(status for status in runs["status"].dropna() if status not in ("completed", "cancelled"))
            for runs in (self.contrast.off, self.contrast.on)
        )
        return off, on

    @property
    def fails_unevenly(self) -> bool:
        off, on = self.failures
        return off != on

    @cached_property
    def verdict(self) -> Verdict:
        if self._changed_nothing():
            return "not-applied"
        if self.contrast.pairs == 1:
            return "single-run"
        verdict = self._at(scale=1)
        return "inconclusive" if verdict == "saves" and self.fails_unevenly else verdict

    def pairs_to_settle(self) -> int | None:
        """About how many pairs like these would give a verdict, or None if no affordable number would."""
        pairs = self.contrast.pairs
        size = pairs + 1
        while size <= MOST_PAIRS:
            if self._at(scale=size / pairs) != "inconclusive":
                return size
            size = size + 1 if size < 50 else 10 * math.ceil(size * 0.11)
        return None

    def _at(self, scale: float) -> Verdict:
        losses = self.contrast.losses
        savings = intervals.savings(*self._tokens, CONFIDENCE, scale)
        loss = intervals.loss(losses, CONFIDENCE, scale)
        if savings.high <= 0:
            return "no-saving"
        if savings.low > 0 and loss.high < self.tolerance:
            return "saves"
        if savings.low > 0 and (loss.low > 0 or intervals.signs_show_loss(losses, CONFIDENCE, scale)):
            return "saves-with-loss"
        return "inconclusive"

    @cached_property
    def _tokens(self) -> tuple[intervals.Values, intervals.Values]:
        return self.contrast.values("input_tokens")

    def _changed_nothing(self) -> bool:
        side, contrast = self.side, self.contrast
        if side.control or not (side.reducer or side.proxy) or contrast.on["reductions"].any():
            return False
        off, on = self._tokens
        if side.proxy:
            # The model's path varies, so compare what it read for each token that was sent.
            counted = contrast.counted.to_numpy(dtype=bool)
            sent_off, sent_on = (
                numbers(runs, "input_tokens")[counted] for runs in (contrast.off, contrast.on)
            )
            return len(on) > 0 and math.isclose(
                on.sum() / sent_on.sum(), off.sum() / sent_off.sum(), rel_tol=_PROXY_NOISE
            )
        finished = bool(contrast.on["status"].eq("completed").any()) and not self.fails_unevenly
        return finished and not (self.section.traits.external and self._host_plugin_acted())

    def _host_plugin_acted(self) -> bool:
        """Without cutting anything, a plugin can still add to the prompt or call a model."""
        openings: dict[int, set[int]] = {}
        for run in self.section.runs:
            if run.side in (self.contrast.baseline, self.side.name) and run.steps:
                if run.side == self.side.name and any(step.purpose != AGENT for step in run.steps):
                    return True
                openings.setdefault(run.repetition, set()).add(run.steps[0].input_tokens)
        return any(len(sizes) > 1 for sizes in openings.values())
