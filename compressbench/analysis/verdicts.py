"""One side's effects against the baseline, and the verdict that follows from them."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property

from compressbench.analysis.contrast import Contrast
from compressbench.engine.records import Section, SideRecord
from compressbench.engine.totals import changed_nothing
from compressbench.stats.effects import Effect
from compressbench.stats.pairs import Verdict, failed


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
        return self.contrast.effects()._asdict()

    @cached_property
    def failures(self) -> tuple[Counter[str], Counter[str]]:
        """The baseline's and the side's failed runs, by status."""
        off, on = (Counter(runs["status"][failed(runs)]) for runs in (self.contrast.off, self.contrast.on))
        return off, on

    @property
    def fails_unevenly(self) -> bool:
        """Whether the sides failed in different ways, or in different pairs."""
        off, on = self.failures
        return off != on or bool(self.contrast.failed_alone.any())

    @cached_property
    def verdict(self) -> Verdict:
        if changed_nothing(self.section, self.side, self.contrast):
            return "not-applied"
        return self.contrast.verdict(self.tolerance)
