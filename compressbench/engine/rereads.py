"""What a replayed side would have paid to fetch its lost facts again.

The reads that are due at one call share one more call, which reads the context from the cache and writes a
tool call of 100 tokens for each. Their results are written to the cache, and then carried through later calls
at what those paid for a token of input, until the side would have dropped them.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from compressbench.engine.bill import UNNAMED, Charge
from compressbench.engine.records import Run, Step
from compressbench.pricing.cache import Split
from compressbench.pricing.prices import Tariff
from compressbench.session.events import AGENT

_TOOL_CALL_TOKENS = 100


class Extra(NamedTuple):
    """On top of a run's own totals. The cost leaves out calls with no price, whose run has no cost either."""

    calls: int
    input_tokens: int
    cost: float


def rereads(run: Run, bill: Sequence[Charge], tariffs: Mapping[str, Tariff]) -> Extra:
    due: defaultdict[tuple[int | None, int], list[int]] = defaultdict(list)  # sizes, by thread and call
    dropped: Counter[tuple[int | None, int]] = Counter()
    for fact in run.facts:
        for read in filter(None, (fact.reread, *fact.later_rereads)):
            due[fact.thread, read.first_call].append(read.tokens)
            dropped[fact.thread, read.last_call] += read.tokens
    if not due:
        return Extra(0, 0, 0.0)
    carried: Counter[int] = Counter()
    tokens, cost = 0, 0.0
    for step, charge in zip(run.steps, bill, strict=True):
        if step.purpose != AGENT:
            continue
        held, sizes = carried[step.thread], due.get((step.thread, step.turn), [])
        if tariff := tariffs.get(step.model or UNNAMED):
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
    read, written = charge.cache_read_tokens, charge.cache_write_tokens
    split = Split(read, written, step.input_tokens - read - written)
    return tariff.cost(split, 0, step.long_write_share) / max(1, step.input_tokens)


def _fetch_cost(step: Step, held: int, sizes: Sequence[int], tariff: Tariff) -> float:
    """The cost of the extra call that fetches results of these sizes, if there are any."""
    if not sizes:
        return 0.0
    split = Split(step.input_tokens + held, sum(sizes), 0)
    return tariff.cost(split, _TOOL_CALL_TOKENS * len(sizes), step.long_write_share)
