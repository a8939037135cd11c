"""Whether the later sessions compact at another size than the earlier ones, and how to take that back."""

from collections.abc import Sequence
from statistics import median, mode
from typing import Any

from compressbench.changes.periods import MARGIN, RECENT, Difference, Periods, SeenLog, Support, Tally, shown
from compressbench.changes.rereading import SPAN_ENDS, summed
from compressbench.changes.signs import SeenCompaction
from compressbench.changes.undo import EarlierCompact

_NO_WINDOW = 10**9
_LEAST_CONTEXT = 128_000  # tokens; nearly every model holds as many
_UNBILLED = "These logs do not record what their summaries cost, so the saving includes an estimate of that."
_PLACED_BY_CHANCE = (
    "The logs cannot tell at just which calls the earlier window would have compacted the later work. That "
    "can move the saving by a few points when the sessions are few."
)


def window_difference(periods: Periods) -> Difference | None:
    windows = _Windows(periods)
    found = filter(None, [windows.smaller(), windows.larger()])
    return max(found, key=lambda difference: difference.is_clear, default=None)


class _Windows:
    def __init__(self, periods: Periods) -> None:
        self._periods, self._before, self._after = periods, periods.before, periods.after
        self._model = mode(shown(periods.after, "model"))

    def smaller(self) -> Difference | None:
        level, support = self._compacts_sooner(self._after, self._before)
        if not support:
            return None

        def undo(log: SeenLog) -> dict[str, Any]:
            at = self._far_trigger(self._before, level, log.signs.model)
            if any(one.at * MARGIN < at for one in self._early_compactions(log)):
                return self._compacting_at(at, like=self._after)
            return {}

        before = self._far_trigger(self._before, level, self._model)
        is_clear = self._periods.is_clear("window", support)
        caveat = "" if _bills_summaries(self._after) else _UNBILLED
        return Difference("window", before, level, self._text(before, level), undo, is_clear, caveat=caveat)

    def larger(self) -> Difference | None:
        level, support = self._compacts_sooner(self._before, self._after)
        if not support or max(shown(self._after, "largest")) <= level * MARGIN:
            return None

        def undo(log: SeenLog) -> dict[str, Any]:
            return self._compacting_at(level, like=self._before) if log.signs.largest > level else {}

        after = self._far_trigger(self._after, level, self._model)
        is_clear = self._periods.is_clear("window", support)
        caveat = _PLACED_BY_CHANCE if _bills_summaries(self._before) else f"{_UNBILLED} {_PLACED_BY_CHANCE}"
        return Difference("window", level, after, self._text(level, after), undo, is_clear, caveat=caveat)

    def _early_compactions(self, log: SeenLog) -> list[SeenCompaction]:
        """Those that came although the model had room for more, which only a setting explains."""
        room = self._periods.trigger(log.signs.model, _NO_WINDOW)
        return [one for one in log.signs.compactions if one.at * MARGIN < room]

    def _compacts_sooner(self, sessions: Sequence[SeenLog], others: Sequence[SeenLog]) -> tuple[int, Support]:
        """The size at which `sessions` compact, and how well the logs show that the `others` grow past it."""
        by_session = list(filter(None, map(self._early_compactions, sessions)))[-RECENT:]
        if not by_session:
            return 0, Support.NONE
        level = _trigger([one for compactions in by_session for one in compactions])
        return level, self._compacting(sessions, level).exceeds(self._compacting(others, level))

    def _compacting(self, sessions: Sequence[SeenLog], level: int) -> Tally:
        """Of the sessions that reached this size, how many compacted by then and how many grew on."""
        compacted = []
        for log in sessions:
            if log.signs.largest > level * MARGIN:
                compacted.append(False)
            elif self._early_compactions(log):
                compacted.append(True)
            elif log.signs.compactions and log.signs.largest > level:  # only once the model was full
                compacted.append(False)
        return Tally.of(compacted[-RECENT:])

    def _far_trigger(self, sessions: Sequence[SeenLog], level: int, model: str) -> int:
        """Where the sessions that grew past `level` compacted or, if they never did, would have."""
        compactions = [one for log in sessions for one in log.signs.compactions]
        room = self._periods.trigger(model, _NO_WINDOW)
        if beyond := [one for one in compactions if one.last > level * MARGIN]:
            return min(_trigger(beyond[-RECENT:]), room)
        if not self._periods.harness:
            return max(room, _LEAST_CONTEXT)
        default = self._periods.trigger(model, None)
        return min(max(default, *shown(sessions, "largest")), room)

    def _text(self, before: int, after: int) -> str:
        now, then = self._where(after, self._after), self._where(before, self._before)
        return f"It compacts {now}. Before, it did {then}."

    def _where(self, trigger: int, sessions: Sequence[SeenLog]) -> str:
        size = f"about {round(trigger, -3):,} tokens"
        if max(shown(sessions, "largest")) * MARGIN >= trigger:
            return f"at {size}"
        if self._periods.harness:
            return f"at {size}, a size that no session reached"
        return f"at no size that a session reached, so {size} stand in"

    def _compacting_at(self, at: int, like: Sequence[SeenLog]) -> dict[str, Any]:
        """Compactions at this size, which keep, cost and cause what those of the sessions `like` did."""
        compactions = [one for log in like for one in log.signs.compactions]
        by_span = list(map(summed, zip(*shown(like, "after_compactions"), strict=True)))
        following = summed(by_span)
        usual = summed(shown([*self._before, *self._after], "controls"))
        # Agents read things again without any compaction, and that rate is not the compaction's doing.
        expected = usual.tokens / max(1, usual.calls) * following.calls
        caused = max(0, 1 - expected / max(1, following.tokens))
        spans = []
        for start, end, seen in zip((0, *SPAN_ENDS), SPAN_ENDS, by_span, strict=False):
            # A span can be cut short by the next compaction, so this counts whole ones.
            whole_spans = max(1, seen.calls / (end - start))
            spans.append((end, caused * seen.tokens / whole_spans, caused * seen.rereads / whole_spans))
        compact = EarlierCompact(
            at=at,
            summary_tokens=min(max(1, round(median(one.summary for one in compactions))), at // 4),
            put_back_tokens=min(round(median(one.put_back for one in compactions)), at // 4),
            instruction_tokens=round(median(one.instructions for one in compactions)),
            keeps_last_round=any(one.kept_last_round for one in compactions),
            rereads=tuple(spans),
        )
        return {"compact": compact, "caused_share": caused}


def _trigger(compactions: Sequence[SeenCompaction]) -> int:
    """It lies above each request that was let through, and below each that was not. This fits that best."""
    return round(median(size for one in compactions for size in (one.last, one.at)))


def _bills_summaries(sessions: Sequence[SeenLog]) -> bool:
    return any(one.billed for log in sessions for one in log.signs.compactions)
