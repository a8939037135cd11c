"""`Schedule`: which pair is next, which case it gets, and in what order its sides run."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol

from compressbench.engine.records import Run, Section
from compressbench.engine.totals import changed_nothing, run_row
from compressbench.scenarios.rng import Rng
from compressbench.settings import Count, Fraction, settings
from compressbench.stats import DEFAULT_TOLERANCE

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


@settings
class UntilSettled:
    """For `repetitions=`: each side runs until its verdict is settled, in each scenario.

    The report's intervals allow for stopping early, so they are wider than a fixed study's of that size.

    Args:
        max: The most pairs for a side. One that reaches it may still be `inconclusive`.
        tolerance: The fact loss to settle against. It becomes the report's.

    Examples:
        >>> scenario, reducer = cb.scenarios.large_read(size=4000), cb.LineReducer(limit=1000)
        >>> report = cb.compare(scenario, reducer, repetitions=cb.UntilSettled(max=200))
        >>> report.verdicts["verdict"].item(), len(report.pairs)
        ('saves-with-loss', 6)
    """

    max: Count = 200
    tolerance: Fraction = DEFAULT_TOLERANCE


class Settling:
    """The schedule of `UntilSettled`. It plays in rounds, and looks at a side only when a round has ended.

    A side's next look follows from its own pairs so far. So where it stops depends neither on the other
    sides, nor on concurrency or a resume, and no pair is played past the stop.
    """

    def __init__(
        self, section: Section, until: UntilSettled, order: Order, seed: int, *, among_others: bool
    ) -> None:
        self._among_others = among_others
        self._section, self._until, self._order, self._seed = section, until, order, seed
        sides = range(1, len(section.sides))
        # An A/A control has no verdict to reach, so it runs for as long as any other side does.
        judged = [side for side in sides if not section.sides[side].control] or list(sides)
        self._controls = set(sides) - set(judged)
        self._looks = dict.fromkeys(judged, 0)  # for each unsettled side, the pairs at its next look
        self._rows: dict[tuple[str, int], dict[str, Any]] = {}
        self._given = self._runs = 0

    @property
    def total(self) -> int:
        return self._until.max if self._looks else self._given

    def next(self, done: Sequence[Run]) -> Slot | None:
        if due := [side for side, look in self._looks.items() if look == self._given]:
            if len(done) < self._runs:
                return None
            sides = {side.name: side for side in self._section.sides}
            for run in done[len(self._rows) :]:
                self._rows[run.side, run.repetition] = run_row(self._section, sides[run.side], run)
            for side in due:
                self._looks[side] = min(self._given + self._more_pairs(side), self._until.max)
                if self._looks[side] == self._given:
                    del self._looks[side]
        if not self._looks:
            return None
        playing = [side for side in self._sides_in_order() if side in (0, *self._looks, *self._controls)]
        self._given, self._runs = self._given + 1, self._runs + len(playing)
        return Slot(self._given - 1, playing)

    def _sides_in_order(self) -> list[int]:
        """Every second order mirrors the one before, so any two sides stay balanced as others stop."""
        odd = self._given % 2 if self._order == "alternate" else 0
        order = side_order(self._order, len(self._section.sides), self._given - odd, self._seed)
        return order[::-1] if odd else order

    def _more_pairs(self, index: int) -> int:
        import numpy as np

        from compressbench.stats.pairs import Pairs
        from compressbench.stats.sequential import FIRST_LOOK, Sequential, more_pairs

        if not self._given:
            return FIRST_LOOK
        baseline, side = self._section.sides[0], self._section.sides[index]
        off, on = (
            {
                column: np.array([self._rows[name, n][column] for n in range(self._given)], dtype=object)
                for column, value in self._rows[name, 0].items()
                if not isinstance(value, list | dict)
            }
            for name in (baseline.name, side.name)
        )
        pairs = Pairs(off=off, on=on, method=Sequential())
        idle = changed_nothing(self._section, side, pairs)
        return more_pairs(pairs, self._until.tolerance, idle=idle, among_others=self._among_others)


def case_seeds(seed: int, most: int, rows: int | None) -> list[int]:
    """Each repetition's seed. In a data set of so many `rows` it is a row's number, and none comes twice."""
    if rows is None:
        return [case_seed(seed, repetition) for repetition in range(most)]
    return Rng("rows", seed).shuffled(range(rows))[:most]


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
