"""What a replayed side would have paid to fetch its lost facts again.

Each read is one more call, which reads the context from the cache and writes a tool call of 100 tokens. Its
result is written to the cache, and then carried through later calls at what they paid for a token of input,
until the log itself dropped that message. Facts in one message share a read.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from compressbench.engine.bill import UNNAMED, Charge
from compressbench.engine.records import Run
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


def rereads(run: Run, bill: Sequence[Charge], tariffs: Mapping[str, Tariff]) -> Extra:
    due: defaultdict[tuple[int | None, int], list[Reread]] = defaultdict(list)
    dropped: Counter[tuple[int | None, int]] = Counter()
    for fact in run.facts:
        if read := fact.reread:
            due[fact.thread, read.first_call].append(read)
            dropped[fact.thread, read.last_call] += read.tokens
    carried: Counter[int] = Counter()
    tokens, cost = 0, 0.0
    for step, charge in zip(run.steps, bill, strict=True) if due else ():
        if step.purpose != AGENT:
            continue
        held, fresh = carried[step.thread], step.input_tokens - charge.cache_read_tokens
        tariff, share = tariffs.get(step.model or UNNAMED), step.long_write_share
        if tariff and step.input_tokens:
            split = Split(
                charge.cache_read_tokens, charge.cache_write_tokens, fresh - charge.cache_write_tokens
            )
            cost += tariff.cost(split, 0, share) * held / step.input_tokens
        for read in due.get((step.thread, step.turn), ()):
            context = step.input_tokens + held
            cost += tariff.cost(Split(context, read.tokens, 0), _TOOL_CALL_TOKENS, share) if tariff else 0
            tokens += context
            held += read.tokens
        tokens += held
        carried[step.thread] = held - dropped[step.thread, step.turn]
    return Extra(sum(map(len, due.values())), tokens, cost)
