"""The settings in which one harness's later sessions differ from its earlier ones.

Sessions vary by themselves. So a setting differs only if the two sets lie wholly apart in it, or if chance
would give such a gap less than once in a hundred times.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from statistics import median, median_low
from typing import Any, NamedTuple

from scipy.stats import hypergeom

from compressbench.analysis.log_profile import LogProfile, ThreadProfile
from compressbench.analysis.wording import duration
from compressbench.changes.prefix import LEAST_SHIFT, PrefixShift, SeenPrefix, prefix_shift
from compressbench.changes.rereading import Rereads
from compressbench.changes.signs import Signs
from compressbench.harnesses.known import HARNESSES, version_number
from compressbench.pricing.prices import tokenizer_scale
from compressbench.profiling import Source
from compressbench.reducers.compact import Compact
from compressbench.stats.effects import Effect
from compressbench.text import count, joined

MARGIN = 1.1
"""A size is clearly past a limit from this many times the limit, since a harness acts a call late."""

_CHANCE = 0.01
_RECENT = 20  # of the earlier sessions that show a setting, the latest so many stand for it
_NO_WINDOW = 10**9
_DEFAULT_OUTPUT = {"claude-code": 30_000, "codex": 40_000}  # characters


class SeenLog(NamedTuple):
    source: Source
    profile: LogProfile
    signs: Signs


@dataclass(frozen=True)
class Difference:
    """One setting, with its values and a sentence on them.

    `undo` gives, for a later session, the fields of `EarlierSettings` that take the change back. `doubt` is
    how far, as shares of the change, its size could be lower and higher.
    """

    setting: str
    before: float | str
    after: float | str
    text: str
    undo: Callable[[SeenLog], dict[str, Any]] | None = None
    doubt: tuple[float, float] = (0, 0)
    caveat: str = ""


class _Sample(NamedTuple):
    """How many of some sessions show a thing, and how many show that it is not so."""

    yes: int
    no: int

    def exceeds(self, other: "_Sample") -> bool:
        """Whether it is clearly more common in these, by Fisher's exact test unless they lie wholly apart."""
        if not (self.yes and other.no):
            return False
        chance = hypergeom.sf(self.yes - 1, sum(self) + sum(other), self.yes + other.yes, sum(self))
        return not (self.no or other.yes) or bool(chance < _CHANCE)


class Periods:
    """One harness's sessions `before` and `after`, each from the oldest to the latest.

    `sets_window` says that the user set a window between them, which earlier logs may be too short to show.
    """

    def __init__(
        self, format: str, before: Sequence[SeenLog], after: Sequence[SeenLog], *, sets_window: bool = False
    ) -> None:
        self.format, self.before, self.after, self._sets_window = format, before, after, sets_window
        self._harness = HARNESSES.get(format)
        self._largest: Counter[str] = Counter()
        for log in (*before, *after):
            self._largest |= {log.signs.model: log.signs.largest}

    def differences(self) -> list[Difference]:
        found = [self._window(), self._prefix(), self._cache_life(), self._output_limit()]
        found += [self._named("model"), self._named("version")]
        return [difference for difference in found if difference]

    def trigger(self, model: str, window: int | None) -> int:
        """Where this model compacts with that window set, or with none. An unknown harness may never."""
        if not self._harness:
            return max(self._largest.values(), default=0)
        return self._harness.trigger(model, window, largest=self._largest[model])

    def _window(self) -> Difference | None:
        if level := self._compacts_sooner(self.after, self.before):
            return self._smaller_window(level)
        if level := self._compacts_sooner(self.before, self.after):
            return self._larger_window(level)
        return None

    def _early_compactions(self, log: SeenLog) -> list[float]:
        """Where a session compacted although its model had room for more, which only a setting explains."""
        room = self.trigger(log.signs.model, _NO_WINDOW)
        return [(one.last + one.at) / 2 for one in log.signs.compactions if one.at * MARGIN < room]

    def _compacts_sooner(self, sessions: Sequence[SeenLog], others: Sequence[SeenLog]) -> float | None:
        """The size at which `sessions` compact, if the `others` clearly grow past it."""
        levels = [median(sizes) for log in sessions if (sizes := self._early_compactions(log))]
        if not levels:
            return None
        level = median(levels[-_RECENT:])
        own, theirs = self._compacting(sessions, level), self._compacting(others, level)
        is_known_to_be_set = self._sets_window and sessions is self.after and not (sum(theirs) or own.no)
        return level if own.exceeds(theirs) or is_known_to_be_set else None

    def _compacting(self, sessions: Sequence[SeenLog], level: float) -> _Sample:
        """Of the sessions that reached this size, how many compacted by then and how many grew on."""
        passed = [log.signs.largest > level * MARGIN for log in sessions]
        shown = [
            not grew
            for log, grew in zip(sessions, passed, strict=True)
            if grew or self._early_compactions(log)
        ]
        return _Sample(sum(shown[-_RECENT:]), len(shown[-_RECENT:]) - sum(shown[-_RECENT:]))

    def _far_trigger(self, sessions: Sequence[SeenLog], level: float, model: str) -> int:
        """Where the sessions that grew past `level` compacted or, if they never did, would have."""
        sizes = [(one.last + one.at) / 2 for log in sessions for one in log.signs.compactions]
        room = self.trigger(model, _NO_WINDOW)
        if beyond := [size for size in sizes if size > level * MARGIN]:
            return min(round(median(beyond[-_RECENT:])), room)
        return min(max(self.trigger(model, None), *(log.signs.largest for log in sessions)), room)

    def _smaller_window(self, level: float) -> Difference:
        def undo(log: SeenLog) -> dict[str, Any]:
            at = self._far_trigger(self.before, level, log.signs.model)
            is_undone = any(size * MARGIN < at for size in self._early_compactions(log))
            return self._compacting_at(at, self.after) if is_undone else {}

        before = self._far_trigger(self.before, level, _commonest(self.after, "model"))
        return self._window_difference(before, round(level), undo, self.after)

    def _larger_window(self, level: float) -> Difference:
        def undo(log: SeenLog) -> dict[str, Any]:
            return self._compacting_at(round(level), self.before) if log.signs.largest > level else {}

        after = self._far_trigger(self.after, level, _commonest(self.after, "model"))
        return self._window_difference(round(level), after, undo, self.before)

    def _window_difference(
        self,
        before: int,
        after: int,
        undo: Callable[[SeenLog], dict[str, Any]],
        compacting: Sequence[SeenLog],
    ) -> Difference:
        now, then = self._where(after, self.after), self._where(before, self.before)
        text = f"It compacts {now}. Before, it did {then}."
        caveat = ""
        if not any(one.billed for log in compacting for one in log.signs.compactions):
            caveat = "These logs do not bill their summaries, so the smaller window looks cheaper than it is."
        return Difference("window", before, after, text, undo, caveat=caveat)

    @staticmethod
    def _where(trigger: int, sessions: Sequence[SeenLog]) -> str:
        largest = max(log.signs.largest for log in sessions)
        unreached = ", a size that no session reached" if largest * MARGIN < trigger else ""
        return f"at about {round(trigger, -3):,} tokens{unreached}"

    def _compacting_at(self, at: int, like: Sequence[SeenLog]) -> dict[str, Any]:
        """Compactions at this size, which cost what those of the sessions `like` did."""
        compactions = [one for log in like for one in log.signs.compactions]
        following = _total([log.signs.after_compactions for log in like])
        usual = _total([log.signs.controls for log in (*self.before, *self.after)])
        # Agents read things again without any compaction, and that rate is not the compaction's doing.
        expected = usual.tokens / max(1, usual.calls) * following.calls
        caused = max(0, 1 - expected / max(1, following.tokens))
        compact = Compact(
            at=at,
            summary_tokens=min(max(1, round(median(one.summary for one in compactions))), at // 4),
            put_back_tokens=min(round(median(one.put_back for one in compactions)), at // 4),
            reread_tokens=round(caused * following.tokens / len(compactions)),
            reread_calls=caused * following.rereads / len(compactions),
        )
        pays = any(one.billed for one in compactions)
        return {"compact": compact, "caused_share": caused, "pays_summaries": pays}

    def _prefix(self) -> Difference | None:
        before, after = list(_prefixes(self.before)), list(_prefixes(self.after))
        shift = prefix_shift(before, after) or self._listed_shift()
        if not shift or not after:
            return None
        now, (more, low, high, _) = round(median(one.tokens for one in after)), shift.pooled
        text = f"Each request starts with {abs(round(more)):,} {'fewer' if more > 0 else 'more'} tokens."
        caveat = ""
        if not shift.shares_projects:
            caveat = (
                "No project has sessions in both periods, so the prefix may differ for that reason alone."
            )

        def undo(log: SeenLog) -> dict[str, Any]:
            return {"more_prefix": max(shift.of(log.profile.info.project), 1 - (log.signs.prefix or now))}

        doubt = sorted((low / more - 1, high / more - 1))
        return Difference("prefix", now + round(more), now, text, undo, (doubt[0], doubt[1]), caveat)

    def _listed_shift(self) -> PrefixShift | None:
        """The tools and skills that every session of one period lists, and none of the other.

        They show a change that is too small to stand out from the spread of the prefixes.
        """
        mains = [[log.profile.threads[0] for log in logs] for logs in (self.before[-_RECENT:], self.after)]
        if not all(thread.offered for threads in mains for thread in threads):
            return None
        more = _only_in(*mains) - _only_in(*reversed(mains))
        return PrefixShift(Effect(more, more, more), {}, True) if abs(more) >= LEAST_SHIFT else None

    def _cache_life(self) -> Difference | None:
        before, after = _values(self.before, "cache_ttl")[-_RECENT:], _values(self.after, "cache_ttl")
        if not _has_new_mode(before, after):
            return None
        earlier, later = _mode(before), _mode(after)
        text = f"The cache lasts {duration(later)}, and lasted {duration(earlier)}."

        def undo(log: SeenLog) -> dict[str, Any]:
            return {"cache_ttl": earlier} if log.signs.cache_ttl == later else {}

        return Difference("cache life", earlier, later, text, undo)

    def _output_limit(self) -> Difference | None:
        if not (_cuts_sooner(self.after, self.before) or _cuts_sooner(self.before, self.after)):
            return None
        before, after = self._limit_in(self.before), self._limit_in(self.after)
        now, then = round(after, -2), round(before, -2)
        text = f"It cuts a tool's output from about {now:,} characters, and did from about {then:,}."
        caveat = "A log has only the size of an output that was cut, and not whether the rest was missed."
        if self.format == "claude-code":
            caveat += (
                " A failed command's output is cut with no sign of it, so no saving on those is counted."
            )

        def undo(log: SeenLog) -> dict[str, Any]:
            return {"output_limit": before, "cuts_from": round(after / MARGIN**2)}

        return Difference("output limit", before, after, text, undo, caveat=caveat)

    def _limit_in(self, sessions: Sequence[SeenLog]) -> int:
        """The default, or the nearest length to it that these sessions' outputs allow."""
        cuts = _values(sessions, "cut_at")[-_RECENT:]
        if self.format == "codex" and cuts:
            return int(median(cuts))
        if cuts and min(cuts) < _DEFAULT_OUTPUT[self.format]:
            return int(min(cuts)) - 1
        return max(_DEFAULT_OUTPUT[self.format], *(log.signs.longest_output for log in sessions[-_RECENT:]))

    def _named(self, setting: str) -> Difference | None:
        """A model or version, which is reported and not undone."""
        before, after = _values(self.before, setting), _values(self.after, setting)
        if not before or not after:
            return None
        is_new = not set(before) & set(after)
        if setting == "version":  # nearly every session has another, so only a move beyond them all counts
            numbers = sorted(map(version_number, before))
            is_new = not numbers[0] <= median_low(map(version_number, after)) <= numbers[-1]
        if not (is_new or _has_new_mode(before[-_RECENT:], after)):
            return None
        earlier, later = _mode(before[-_RECENT:]), _mode(after)
        text = f"The later sessions use {_shares(after)}; the earlier ones {_shares(before[-_RECENT:])}."
        return Difference(setting, earlier, later, text)


def _cuts_sooner(sessions: Sequence[SeenLog], others: Sequence[SeenLog]) -> bool:
    """Whether `sessions` cut outputs of a length that the `others` send whole."""
    if not (cuts := _values(sessions, "cut_at")):
        return False
    level = median(cuts[-_RECENT:])

    def cutting(logs: Sequence[SeenLog]) -> _Sample:
        cut = sum((log.signs.cut_at or _NO_WINDOW) <= level for log in logs)
        # Codex's limit shows in the length that it keeps, and Claude Code's in the length that it refused.
        least = level * MARGIN if logs[0].profile.threads[0].format == "codex" else level / 1.01
        return _Sample(cut, sum(log.signs.longest_output > least for log in logs))

    return cutting(sessions).exceeds(cutting(others))


def _has_new_mode(before: Sequence[Any], after: Sequence[Any]) -> bool:
    if not before or not after or (new := _mode(after)) == _mode(before):
        return False
    earlier, later = (
        _Sample(values.count(new), len(values) - values.count(new)) for values in (before, after)
    )
    return later.exceeds(earlier)


def _only_in(threads: Sequence[ThreadProfile], others: Sequence[ThreadProfile]) -> int:
    """The tokens of the definitions that all of `threads` were offered, and none of the `others`."""
    names = frozenset.intersection(*(one.offered for one in threads)).difference(
        *(one.offered for one in others)
    )
    sizes = {bill.definition: bill.size for bill in threads[-1].definitions}
    return sum(sizes.get(name, 0) for name in names)


def _prefixes(sessions: Sequence[SeenLog]) -> Iterator[SeenPrefix]:
    for log in sessions:
        if log.signs.prefix:
            first_model = log.profile.threads[0].calls[0].model
            yield SeenPrefix(log.profile.info.project, log.signs.prefix, tokenizer_scale(first_model))


def _values(sessions: Sequence[SeenLog], sign: str) -> list[Any]:
    return [value for log in sessions if (value := getattr(log.signs, sign)) is not None]


def _mode(values: Sequence[Any]) -> Any:
    return Counter(values).most_common(1)[0][0]


def _commonest(sessions: Sequence[SeenLog], sign: str) -> Any:
    return _mode(_values(sessions, sign))


def _shares(values: Sequence[str]) -> str:
    counts = Counter(values).most_common()
    if len(counts) == 1:
        return counts[0][0]
    rest = [count(len(counts) - 2, "other")] if counts[2:] else []
    return joined([*(f"{value} ({number} of {len(values)})" for value, number in counts[:2]), *rest])


def _total(parts: Sequence[Rereads]) -> Rereads:
    return Rereads(*map(sum, zip(*parts, strict=True)))
