"""`Schedule`: which pair is next, which case it gets, and in what order its sides run."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol

from compressbench.engine.records import Run

Order = Literal["alternate", "fixed", "random"]


class Slot(NamedTuple):
    """A pair to play: its repetition, and the indexes of its sides, first to run first."""

    repetition: int
    sides: list[int]


class Schedule(Protocol):
    """The pairs of one scenario."""

    @property
    def total(self) -> int:
        """The most pairs that it will give in all, as far as it knows now."""

    def next(self, done: Sequence[Run]) -> Slot | None:
        """The next pair, given the runs that have ended. After None, it is asked again as each pair ends."""


@dataclass(kw_only=True)
class Fixed:
    """So many repetitions of every side."""

    total: int
    sides: int
    order: Order = "fixed"
    seed: int = 0
    given: int = 0

    def next(self, done: Sequence[Run]) -> Slot | None:
        if (repetition := self.given) == self.total:
            return None
        self.given += 1
        return Slot(repetition, side_order(self.order, self.sides, repetition, self.seed))


def case_seed(seed: int, repetition: int) -> int:
    """Distinct within a study, far apart between studies, and small enough for any random generator."""
    return (seed * 1_000_003 + repetition) % 2**32


def side_order(order: Order, sides: int, repetition: int, seed: int) -> list[int]:
    """The sides' indexes, first to run first. It never depends on how many repetitions there are."""
    indexes = list(range(sides))
    if order == "random":
        random.Random(f"order {seed} {repetition}").shuffle(indexes)
    elif order == "alternate":
        indexes = indexes[repetition % sides :] + indexes[: repetition % sides]
    return indexes
