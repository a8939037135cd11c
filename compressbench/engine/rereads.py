"""What a replayed side would have paid to read again what it removed. There are two kinds, and none is both.

After a what-if compaction the agent reads at the rate that real ones show, and the steps say how much.

Any other lost fact is fetched. The reads that are due at one call share one more call, which reads the
context from the cache and writes a tool call of 100 tokens for each. Their results are written to the cache,
and then carried through later calls at what those paid for a token of input, until the side would have
dropped them.
"""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from compressbench.engine.bill import UNNAMED, Charge
from compressbench.engine.records import BY_WHAT_IF, Run, Step
from compressbench.facts.record import Reread
from compressbench.pricing.cache import Split
from compressbench.pricing.prices import Tariff
from compressbench.session.events import AGENT

_TOOL_CALL_TOKENS = 100


class Extra(NamedTuple):
    """On top of a run's own totals. The cost leaves out calls with no price, whose run has no cost either."""

    calls: int
    input_tokens: int
    cost: float


def rereads(run: Run, bill: Sequence[Charge], tariffs: Mapping[str, Tariff], caution: float = 1) -> Extra:
    """`caution` is a factor on the fetches. The steps of a cautious what-if hold it already."""
    measured, fetched = measured_rereads(run.steps, bill, tariffs), _fetched(run, bill, tariffs)
    return Extra(
        measured.calls + round(caution * fetched.calls),
        measured.input_tokens + round(caution * fetched.input_tokens),
        measured.cost + caution * fetched.cost,
    )


def measured_rereads(steps: Sequence[Step], bill: Sequence[Charge], tariffs: Mapping[str, Tariff]) -> Extra:
    """Those that follow what-if compactions, less those of the log's own that the side left out."""
    calls = tokens = cost = 0.0
    last: dict[int, Step] = {}
    for step, charge in zip(steps, bill, strict=True):
        if step.purpose != AGENT:
            continue
        before, last[step.thread] = last.get(step.thread, step), step
        if not (step.reread_tokens or step.reread_calls):
            continue
        request = step.input_tokens + step.reread_tokens
        calls += step.reread_calls
        tokens += step.reread_tokens + step.reread_calls * request
        if not step.failed and (tariff := tariffs.get(step.model or UNNAMED)):
            cost += _holding_cost(step, before, charge, tariff)
            cost += step.reread_calls * tariff.cost(Split(request, 0, 0), _TOOL_CALL_TOKENS)
    return Extra(round(calls), round(tokens), cost)


def _holding_cost(step: Step, before: Step, charge: Charge, tariff: Tariff) -> float:
    """What its rereads add to a call. Those of the call before meet the same cache as the history does."""
    read, written, fresh = without = charge.split(step.input_tokens)
    history = min(before.input_tokens, step.input_tokens) - step.system_tokens
    served = min(1, max(0, read - step.system_tokens) / history) if history > 0 else 0
    more_read = 0 if step.compacted else round(served * before.reread_tokens)
    unread = step.reread_tokens - more_read
    whole = (
        Split(read + more_read, written + unread, fresh)
        if written
        else Split(read + more_read, 0, fresh + unread)
    )
    return tariff.cost(whole, 0, step.long_write_share) - tariff.cost(without, 0, step.long_write_share)


def _reads(run: Run) -> Iterator[tuple[int | None, Reread]]:
    """Each lost fact's reads with their thread, unless a what-if compaction has come since the loss."""
    compactions: defaultdict[int | None, list[int]] = defaultdict(list)
    for step in run.steps:
        if step.compacted == BY_WHAT_IF:
            compactions[step.thread].append(step.turn)
    for fact in run.facts:
        for read in filter(None, (fact.reread, *fact.later_rereads)):
            turns = compactions[fact.thread]
            earlier = bisect_right(turns, read.first_call)
            if not earlier or turns[earlier - 1] < (fact.removed_at or 0):
                yield fact.thread, read


def _fetched(run: Run, bill: Sequence[Charge], tariffs: Mapping[str, Tariff]) -> Extra:
    due: defaultdict[tuple[int | None, int], list[int]] = defaultdict(list)  # sizes, by thread and call
    dropped: Counter[tuple[int | None, int]] = Counter()
    for thread, read in _reads(run):
        due[thread, read.first_call].append(read.tokens)
        dropped[thread, read.last_call] += read.tokens
    if not due:
        return Extra(0, 0, 0.0)
    carried: Counter[int] = Counter()
    tokens, cost = 0, 0.0
    for step, charge in zip(run.steps, bill, strict=True):
        if step.purpose != AGENT:
            continue
        held, sizes = carried[step.thread], due.get((step.thread, step.turn), [])
        if (held or sizes) and (tariff := tariffs.get(step.model or UNNAMED)):
            cost += held * _token_price(step, charge, tariff)
            cost += _fetch_cost(step, held, sizes, tariff)
        if sizes:
            tokens += step.input_tokens + held
        held += sum(sizes)
        tokens += held
        carried[step.thread] = held - dropped[step.thread, step.turn]
    return Extra(len(due), tokens, cost)


def _token_price(step: Step, charge: Charge, tariff: Tariff) -> float:
    """What a call paid for a token of input, on average."""
    return tariff.cost(charge.split(step.input_tokens), 0, step.long_write_share) / max(1, step.input_tokens)


def _fetch_cost(step: Step, held: int, sizes: Sequence[int], tariff: Tariff) -> float:
    """The cost of the extra call that fetches results of these sizes, if there are any."""
    if not sizes:
        return 0.0
    split = Split(step.input_tokens + held, sum(sizes), 0)
    return tariff.cost(split, _TOOL_CALL_TOKENS * len(sizes), step.long_write_share)
