"""One harness's earlier and later sessions, and when they count as differing in a setting.

Sessions vary by themselves, so a difference is clear only in one of these cases:

- Chance would give such a gap less than once in a hundred times.
- The periods lie wholly apart, and either each has three sessions that show it or nothing else varies.
- Two in three sessions of each period agree with it, and the user says that the setting was applied.
"""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple

from scipy.stats import hypergeom

from compressbench.analysis.log_profile import LogProfile
from compressbench.changes.signs import Signs
from compressbench.harnesses.known import HARNESSES
from compressbench.profiling import Source

MARGIN = 1.1
"""A size is clearly past a limit from this many times the limit, since a harness acts a call late."""
RECENT = 20
"""Of the sessions that show a setting, the latest so many stand for it."""
CHANCE = 0.01
ENOUGH_APART = 3
"""The sessions in each period from which it is enough that the periods lie wholly apart."""


class SeenLog(NamedTuple):
    source: Source
    profile: LogProfile
    signs: Signs


@dataclass(frozen=True)
class Difference:
    """One setting, with its values and a sentence on them.

    `undo` gives, for a later session, the fields of `EarlierSettings` that take the change back. What that
    adds to the bill counts in the saving only if the difference `is_clear`. `doubt` is how much lower and
    higher the truth could be than what is counted, in multiples of that amount. Left out, a clear difference
    is certain, and any other is anything from none to all of it.
    """

    setting: str
    before: float | str
    after: float | str
    text: str
    undo: Callable[[SeenLog], dict[str, Any]] | None = None
    is_clear: bool = True
    doubt: tuple[float, float] | None = None
    caveat: str = ""


class Support(IntEnum):
    """How well the sessions show a difference."""

    NONE = 0
    MAJORITY = 1
    APART = 2
    BEYOND_CHANCE = 3


class Tally(NamedTuple):
    """How many of some sessions show a thing, and how many show that it is not so."""

    yes: int
    no: int

    @classmethod
    def of(cls, answers: Sequence[bool]) -> "Tally":
        return cls(sum(answers), len(answers) - sum(answers))

    def exceeds(self, other: "Tally") -> Support:
        """How well the counts show that the thing is more common in these sessions than in the `other`."""
        if not self.yes:
            return Support.NONE
        sessions = sum(self) + sum(other)
        if hypergeom.sf(self.yes - 1, sessions, self.yes + other.yes, sum(self)) < CHANCE:  # Fisher's test
            return Support.BEYOND_CHANCE
        if other.no and not (self.no or other.yes):
            return Support.BEYOND_CHANCE if min(self.yes, other.no) >= ENOUGH_APART else Support.APART
        if self.yes >= 2 * self.no and other.no >= 2 * other.yes:
            return Support.MAJORITY
        return Support.NONE


class Periods:
    """The sessions `before` and `after`, each from the oldest to the latest.

    `applied` names the settings, such as "window", that the user says were changed between them.
    """

    def __init__(
        self, format: str, before: Sequence[SeenLog], after: Sequence[SeenLog], applied: Collection[str] = ()
    ) -> None:
        self.format, self.before, self.after, self._applied = format, before, after, applied
        self.harness = HARNESSES.get(format)
        self._largest: Counter[str] = Counter()
        for log in (*before, *after):
            self._largest |= {log.signs.model: log.signs.largest}

    def trigger(self, model: str, window: int | None) -> int:
        """Where this model compacts with that window set, or with none. An unknown harness may never."""
        if not self.harness:
            return max(self._largest.values(), default=0)
        return self.harness.trigger(model, window, largest=self._largest[model])

    def is_clear(self, setting: str, support: Support) -> bool:
        if setting in self._applied:
            return support >= Support.MAJORITY
        if self._are_uniform():
            return support >= Support.APART
        return support == Support.BEYOND_CHANCE

    def _are_uniform(self) -> bool:
        """Whether each period keeps to one version and model. A lone session cannot show that by itself."""
        before, after = ([(log.signs.version, log.signs.model) for log in logs] for logs in self.both)
        if min(len(before), len(after)) == 1:
            return len({*before, *after}) == 1
        return len(set(before)) == len(set(after)) == 1

    @property
    def both(self) -> tuple[Sequence[SeenLog], Sequence[SeenLog]]:
        return self.before, self.after


def shown(sessions: Sequence[SeenLog], sign: str) -> list[Any]:
    """The values of one field of `Signs`, from the sessions that show it."""
    return [value for log in sessions if (value := getattr(log.signs, sign)) is not None]
