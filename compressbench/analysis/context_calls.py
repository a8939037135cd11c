"""One thread call by call, for its map: what each request held and cost, and what to conclude from that."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from compressbench.analysis.wording import dollars, percent
from compressbench.engine.bill import UNNAMED
from compressbench.facts.record import PARTS, ContextPart, part_of
from compressbench.pricing.prices import Catalogue, billed_as
from compressbench.session.events import Append, Call, Replace
from compressbench.session.session import Session
from compressbench.session.sizes import RecordedCounter
from compressbench.session.tokens import TokenCounter
from compressbench.text import count, joined

_PART_NAMES: dict[ContextPart, str] = {
    "system": "system or unlogged text",
    "prompts": "the user's prompts",
    "agent": "the agent's own words",
    "results": "tool results",
}
_LEAST_NAMED_SHARE = 0.1


class ContextCall(NamedTuple):
    """One of the agent's calls. By then `arrived` messages had come and `changes` replacements were made.

    `parts` splits its `tokens`. The `hidden` ones are in no message, and count as `system`.
    What the log does not tell is None.
    """

    arrived: int
    changes: int
    tokens: int
    hidden: int
    parts: dict[ContextPart, int]
    cached: int | None
    output: int | None
    cost: float | None
    model: str | None
    failed: bool


class MapConclusion(NamedTuple):
    headline: str
    reason: str = ""


def context_calls(session: Session, counter: TokenCounter, catalogue: Catalogue) -> list[ContextCall]:
    calls, held = [], dict.fromkeys(PARTS, 0)
    arrived = changes = 0
    for moment in session.timeline():
        arrived += isinstance(moment.event, Append)
        changes += isinstance(moment.event, Replace)
        for node in moment.added:
            held[part_of(session.nodes[node])] += counter.message(session.nodes[node])
        for node in moment.removed:
            held[part_of(session.nodes[node])] -= counter.message(session.nodes[node])
        if call := moment.call:
            hidden = counter.preamble(moment.tools, moment.turn - 1)
            output = _output(call, moment.turn, counter)
            calls.append(
                ContextCall(
                    arrived=arrived,
                    changes=changes,
                    tokens=hidden + sum(held.values()),
                    hidden=hidden,
                    parts=held | {"system": held["system"] + hidden},
                    cached=call.usage.cache_read_tokens,
                    output=output,
                    cost=_cost(call, output, catalogue),
                    model=call.model,
                    failed=call.failed,
                )
            )
    return calls


def _output(call: Call, turn: int, counter: TokenCounter) -> int | None:
    """As a profile counts it, since some logs hold only a placeholder from the start of the stream."""
    if isinstance(counter, RecordedCounter) and (reply := counter.replies.get(turn - 1)):
        return counter.output(reply)
    return call.usage.output_tokens


def _cost(call: Call, output: int | None, catalogue: Catalogue) -> float | None:
    """Its recorded usage at the model's prices, or else what the log says was billed."""
    model = billed_as(call.model, call.usage) if call.model else UNNAMED
    if tariff := catalogue.tariff(model, main=True):
        return tariff.reported_cost(replace(call.usage, output_tokens=output))
    return call.usage.cost


def conclusion(session: Session, calls: Sequence[ContextCall]) -> MapConclusion:
    if not calls:
        return MapConclusion(f"{count(len(session.surface), 'message')}, and no call to a model yet")
    number, peak = max(enumerate(calls, 1), key=lambda numbered: numbered[1].tokens)
    headline = f"The largest request had {count(peak.tokens, 'token')}, at call {number:,} of {len(calls):,}"
    sentences = [*_make_up(peak), *_bill(calls, has_subagents=bool(session.threads))]
    return MapConclusion(headline, " ".join(sentences))


def _make_up(call: ContextCall) -> Iterator[str]:
    """The parts that fill most of a request, the largest first."""
    if call.tokens <= 0:
        return
    shares = sorted(((tokens / call.tokens, part) for part, tokens in call.parts.items()), reverse=True)
    named = [
        f"{_PART_NAMES[part]} ({percent(share)})" for share, part in shares if share >= _LEAST_NAMED_SHARE
    ]
    yield f"It was mostly {joined(named)}."


def _bill(calls: Sequence[ContextCall], *, has_subagents: bool) -> Iterator[str]:
    costs = {number: call.cost for number, call in enumerate(calls, 1) if call.cost is not None}
    if not costs:
        return
    which = (
        "These calls" if len(costs) == len(calls) else f"The {count(len(costs), 'call')} with a known price"
    )
    apart = ", without those of subagents" if has_subagents else ""
    yield f"{which} cost {dollars(sum(costs.values()))}{apart}."
    if len(costs) > 1:
        dearest = max(costs, key=costs.__getitem__)
        yield f"The dearest was call {dearest:,}, at {dollars(costs[dearest])}."
