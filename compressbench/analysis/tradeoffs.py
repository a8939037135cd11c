"""Which sides are worth choosing between."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

from compressbench.analysis.intervals import Effect
from compressbench.analysis.verdicts import Evidence

Standing = Literal["best", "other", "unranked"]


class Tradeoff(NamedTuple):
    evidence: Evidence
    savings: Effect
    loss: Effect
    standing: Standing = "other"

    @property
    def known(self) -> bool:
        return not math.isnan(self.savings.estimate + self.loss.estimate)


def tradeoffs(evidence: Sequence[Evidence], metric: str) -> list[Tradeoff]:
    """Each side's savings in `metric` and its loss, judged against the other sides of its scenario.

    A side is `best` when it saves something, keeps something, and no rival is as good on both estimates
    and better on one. One that failed unevenly, changed nothing or is a control is nobody's rival.
    """
    points = [
        Tradeoff(side, side.effects[metric], side.effects["fact_loss"], _start(side)) for side in evidence
    ]
    return [point._replace(standing="best") if _is_best(point, points) else point for point in points]


def _start(side: Evidence) -> Standing:
    unranked = side.fails_unevenly or side.side.control or side.verdict == "not-applied"
    return "unranked" if unranked else "other"


def _is_best(point: Tradeoff, points: Sequence[Tradeoff]) -> bool:
    section, (saved, kept) = point.evidence.section, _merits(point)
    if point.standing == "unranked" or len(section.sides) < 3 or not (saved > 0 and kept > 0):
        return False
    rivals = (_merits(p) for p in points if p.evidence.section is section and p.standing != "unranked")
    return not any(
        more >= saved and safer >= kept and (more, safer) != (saved, kept) for more, safer in rivals
    )


def _merits(point: Tradeoff) -> tuple[float, float]:
    # Rounded, so that the order of a sum cannot break a tie.
    return round(point.savings.estimate, 9), round(1 - point.loss.estimate, 9)
