"""One side against the baseline, in the words and rows that the pages and the panel show."""

import math
from functools import cached_property
from typing import NamedTuple

from compressbench.analysis.facts import Likeness, Loss, fates, likeness, losses
from compressbench.analysis.ledger import Line, ledger
from compressbench.analysis.verdicts import Evidence
from compressbench.analysis.wording import percent, with_interval
from compressbench.scenarios.answers import Change, line_diff
from compressbench.views.labels import VERDICTS, finding

_HEADLINES = ("input_tokens", "turns", "tool_success", "fact_coverage")


class Diff(NamedTuple):
    repetition: int
    similarity: str
    lines: list[tuple[Change, str]]


class SideView:
    def __init__(self, evidence: Evidence) -> None:
        self.evidence, self.section, self.record = evidence, evidence.section, evidence.side
        self.name, self.baseline = evidence.side.name, evidence.contrast.baseline
        self.verdict, self.label = evidence.verdict, VERDICTS[evidence.verdict]
        self.text, self.pairs = finding(evidence), evidence.contrast.pairs

    def effect(self, metric: str) -> tuple[str, str]:
        """The estimate, and its interval if it has one."""
        estimate, _, interval = with_interval(self.evidence.effects[metric]).partition(" ")
        return estimate, interval

    @property
    def priced(self) -> bool:
        return not math.isnan(self.evidence.effects["cost_savings"].estimate)

    @property
    def headlines(self) -> list[Line]:
        return [self._ledger[name] for name in (*_HEADLINES, *(["cost"] if self.priced else []))]

    @property
    def ledger(self) -> list[Line]:
        """Without the items that neither side has any of."""
        always = (*_HEADLINES, "cost", "tool_failures")
        lines = dict(self._ledger)
        if self.section.player == "ideal reader":
            del lines["seconds"]  # it would time this library, and no model
        return [line for name, line in lines.items() if name in always or line.off > 0 or line.on > 0]

    @property
    def similarity(self) -> str:
        return percent(self._likeness.mean if self._likeness else math.nan)

    @property
    def diff(self) -> Diff | None:
        """Of the pair whose answers are least alike."""
        if not (alike := self._likeness):
            return None
        off, on = alike.least_alike
        return Diff(on.repetition, percent(alike.least), line_diff(off.answers[-1], on.answers[-1]))

    @property
    def fates(self) -> list[tuple[str, str, int, int]]:
        return fates(self.evidence)

    @cached_property
    def losses(self) -> list[Loss]:
        return losses(self.evidence)

    @cached_property
    def _ledger(self) -> dict[str, Line]:
        return ledger(self.evidence.contrast)

    @cached_property
    def _likeness(self) -> Likeness | None:
        return likeness(self.evidence)
