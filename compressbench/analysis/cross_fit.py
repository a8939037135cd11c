"""Whether a choice among replayed sides holds: make it on each half of the tasks, measure on the other."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from statistics import median
from typing import NamedTuple

import numpy as np

from compressbench.analysis.decision import Objection, Policy, objections
from compressbench.analysis.overall import Overall
from compressbench.analysis.verdicts import SideResult
from compressbench.analysis.wording import By, percent, savings_text


class HeldOut(NamedTuple):
    """Over the splits: the median saving and loss, and in how many of them there was no objection."""

    saving: float
    loss: float
    held: int
    splits: int

    def objection(self, by: By) -> Objection | None:
        if 2 * self.held > self.splits:
            return None
        return Objection(
            "unconfirmed",
            f"A choice made on half of the sessions held up on the other half in only {self.held} of "
            f"{self.splits} splits, with {savings_text(self.saving, by)} and {percent(self.loss)} of facts "
            "lost; add more logs.",
        )


def cross_fit(
    sides: Sequence[SideResult], policy: Policy, by: By, halves: Sequence[Collection[int]]
) -> HeldOut:
    """`halves` has, for each split, the repetitions on one side of it. Every side ran on all repetitions."""
    savings, losses, held = [], [], 0
    for half in halves:
        first = np.isin(sides[0].contrast.repetitions, list(half))
        for_first, for_second = (_choice(sides, policy, by, rows) for rows in (~first, first))
        chosen = for_first or for_second
        if not chosen:
            savings.append(0.0)
            losses.append(0.0)
            continue
        on = {
            column: np.where(first, _column(for_first, chosen, column), _column(for_second, chosen, column))
            for column in chosen.contrast.on
            if column != "repetition"
        }
        contrast = replace(chosen.contrast, on={**chosen.contrast.on, **on})
        result = Overall(chosen.side.name, [replace(chosen, contrast=contrast)])
        savings.append(result.savings(by).estimate)
        losses.append(result.loss)
        held += not objections(result, replace(_on_a_part(policy), margin=0))
    return HeldOut(median(savings), median(losses), held, len(halves))


def _choice(sides: Sequence[SideResult], policy: Policy, by: By, rows: np.ndarray) -> SideResult | None:
    """The side that these rows alone would choose."""

    def change(side: SideResult) -> float:
        contrast = side.contrast
        off, on = contrast.measured(contrast.cost_column if by == "cost" else contrast.token_column)
        return float(np.nansum((on - off)[rows & contrast.counted]))

    # Half of the sessions have a larger standard error, so this is the margin that all of them get.
    policy = replace(_on_a_part(policy), margin=policy.margin / 2**0.5)
    for side in sorted(sides, key=change):
        if change(side) >= 0:
            break
        on_rows = replace(side, contrast=side.contrast.rows(rows))
        if not objections(Overall(side.side.name, [on_rows]), policy):
            return side
    return None


def _on_a_part(policy: Policy) -> Policy:
    """The policy for a part of the logs. Whether a side is `untested` was judged on all of them."""
    return replace(policy, allow=[*policy.allow, "untested"])


def _column(side: SideResult | None, other: SideResult, column: str) -> np.ndarray:
    """A column of the chosen side's runs. Where none was chosen, the baseline's runs stand in."""
    return side.contrast.on[column] if side else other.contrast.off[column]
