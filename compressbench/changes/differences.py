"""The settings in which one harness's later sessions differ from its earlier ones."""

from collections import Counter
from collections.abc import Sequence
from statistics import median, median_high, mode
from typing import Any

from compressbench.analysis.wording import duration
from compressbench.changes.periods import MARGIN, RECENT, Difference, Periods, SeenLog, Support, Tally, shown
from compressbench.changes.prefix import prefix_difference
from compressbench.changes.window import window_difference
from compressbench.harnesses.known import version_number
from compressbench.text import count, joined

_DEFAULT_OUTPUT = {"claude-code": 30_000, "codex": 40_000}  # characters


def differences(periods: Periods) -> list[Difference]:
    """Those that are not clear come first."""
    finders = window_difference, prefix_difference, _cache_life, _output_limit, _reducer, _model, _version
    found = [difference for find in finders if (difference := find(periods))]
    return sorted(found, key=lambda difference: difference.is_clear)


def _cache_life(periods: Periods) -> Difference | None:
    before, after = shown(periods.before, "cache_ttl")[-RECENT:], shown(periods.after, "cache_ttl")
    if not (support := _has_new_mode(before, after)):
        return None
    earlier, later = mode(before), mode(after)
    text = f"The cache lasts {duration(later)}, and lasted {duration(earlier)}."

    def undo(log: SeenLog) -> dict[str, Any]:
        return {"cache_ttl": earlier} if log.signs.cache_ttl == later else {}

    return Difference("cache life", earlier, later, text, undo, periods.is_clear("cache life", support))


def _output_limit(periods: Periods) -> Difference | None:
    format = periods.format
    lower = _cuts_sooner(periods.after, periods.before, format)
    higher = _cuts_sooner(periods.before, periods.after, format)
    if not (support := max(lower, higher)):
        return None
    before, after = _limit_in(periods.before, format), _limit_in(periods.after, format)
    now, then = round(after, -2), round(before, -2)
    if now == then:
        return None
    text = f"It cuts a tool's output from about {now:,} characters, and did from about {then:,}."
    caveat = "A log has only the size of an output that was cut, and not whether the rest was missed."
    if format == "claude-code":
        caveat += " A failed command's output is cut with no sign of it, so no saving on those is counted."

    def undo(log: SeenLog) -> dict[str, Any]:
        return {"output_limit": before, "cuts_from": round(after / MARGIN**2)}

    is_clear = periods.is_clear("output limit", support)
    return Difference("output limit", before, after, text, undo, is_clear, caveat=caveat)


def _cuts_sooner(sessions: Sequence[SeenLog], others: Sequence[SeenLog], format: str) -> Support:
    """How well the logs show that `sessions` cut outputs of a length that the `others` send whole."""
    if not (cuts := shown(sessions, "cut_at")):
        return Support.NONE
    level = median(cuts[-RECENT:])
    # Codex's limit shows in the length that it keeps, and Claude Code's in the length that it refused.
    too_long = level * MARGIN if format == "codex" else level / 1.01

    def cutting(logs: Sequence[SeenLog]) -> Tally:
        cut = sum(length <= level for length in shown(logs, "cut_at"))
        return Tally(cut, sum(length > too_long for length in shown(logs, "longest_output")))

    return cutting(sessions).exceeds(cutting(others))


def _limit_in(sessions: Sequence[SeenLog], format: str) -> int:
    """The default, or the nearest length to it that these sessions' outputs allow."""
    cuts = shown(sessions, "cut_at")[-RECENT:]
    if format == "codex" and cuts:
        return int(median(cuts))
    if cuts and min(cuts) < _DEFAULT_OUTPUT[format]:
        return int(min(cuts)) - 1
    return int(max(_DEFAULT_OUTPUT[format], *shown(sessions[-RECENT:], "longest_output")))


def _reducer(periods: Periods) -> Difference | None:
    if support := _reduces_more(periods.after, periods.before):
        earlier, later = map(_reread_rate, periods.both)
        caused = 1 - earlier / later if later > earlier else 0.0

        def undo(log: SeenLog) -> dict[str, Any]:
            return {"edits_caused_share": caused} if log.signs.reduced_from is not None else {}

        text = "The later sessions shorten their history between calls, and the earlier ones did not."
        caveat = (
            "A trace does not show what was cut from a result as it arrived, so no saving on that counts."
        )
        is_clear = periods.is_clear("reducer", support)
        return Difference("reducer", "off", "on", text, undo, is_clear, caveat=caveat)
    if periods.is_clear("reducer", _reduces_more(periods.before, periods.after)):
        text = "The earlier sessions shortened their history between calls, and the later ones do not."
        return Difference("reducer", "on", "off", text)
    return None


def _reduces_more(sessions: Sequence[SeenLog], others: Sequence[SeenLog]) -> Support:
    """How well the logs show that `sessions` shorten a history of a size that the `others` leave alone."""
    if not (sizes := shown(sessions, "reduced_from")):
        return Support.NONE

    def reducing(logs: Sequence[SeenLog]) -> Tally:
        whole = [log for log in logs if log.signs.reduced_from is None]
        return Tally(len(logs) - len(whole), sum(log.signs.largest > median(sizes) * MARGIN for log in whole))

    return reducing(sessions).exceeds(reducing(others))


def _reread_rate(sessions: Sequence[SeenLog]) -> float:
    return float(sum(shown(sessions, "rereads")) / sum(shown(sessions, "calls")))


def _model(periods: Periods) -> Difference | None:
    before, after = shown(periods.before, "model"), shown(periods.after, "model")
    if set(before).isdisjoint(after) or _has_new_mode(before[-RECENT:], after) >= Support.APART:
        return _reported("model", before[-RECENT:], after)
    return None


def _version(periods: Periods) -> Difference | None:
    """Nearly every session has another, so it counts only if the periods lie apart in the order of them."""
    before, after = shown(periods.before, "version")[-RECENT:], shown(periods.after, "version")
    if not before or not after:
        return None
    earlier, later = list(map(version_number, before)), list(map(version_number, after))
    if _is_newer(later, earlier) or _is_newer(earlier, later):
        return _reported("version", before, after)
    return None


def _is_newer(versions: Sequence[tuple[int, ...]], others: Sequence[tuple[int, ...]]) -> bool:
    if min(versions) > max(others):
        return True
    middle = median_high([*versions, *others])
    own, theirs = (Tally.of([one >= middle for one in period]) for period in (versions, others))
    return own.exceeds(theirs) >= Support.APART


def _reported(setting: str, before: Sequence[str], after: Sequence[str]) -> Difference:
    """A model or version, which is not undone."""
    text = f"The later sessions use {_shares(after)}; the earlier ones {_shares(before)}."
    return Difference(setting, mode(before), mode(after), text)


def _has_new_mode(before: Sequence[Any], after: Sequence[Any]) -> Support:
    if not before or not after or (new := mode(after)) == mode(before):
        return Support.NONE
    earlier, later = (Tally.of([value == new for value in period]) for period in (before, after))
    return later.exceeds(earlier)


def _shares(values: Sequence[str]) -> str:
    counts = Counter(values).most_common()
    if len(counts) == 1:
        return counts[0][0]
    parts = [f"{value} ({number} of {len(values)})" for value, number in counts[:2]]
    if counts[2:]:
        parts.append(count(len(counts) - 2, "other"))
    return joined(parts)
