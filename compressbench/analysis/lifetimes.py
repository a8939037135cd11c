"""Shares a recorded thread's bill among the parts of its messages, each for as long as it was sent.

A request is its hidden part and then its messages, in order. The cache serves its start, the next stretch is
written, and the rest is fresh. A part pays, at each call, the price of the stretches that it lies in.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct
from msgspec.structs import astuple
from numpy.typing import NDArray

from compressbench.agents.recorded import RecordedThread
from compressbench.analysis.definitions import UNLOGGED, DefinitionBill, PrefixLayout
from compressbench.engine.bill import UNNAMED, charges, output_tokens
from compressbench.engine.records import Step
from compressbench.logs.selection import time_of
from compressbench.message import Message, Tool, ToolCall
from compressbench.pricing.cache import Split, cache_rules
from compressbench.pricing.prices import MILLION, Tariff
from compressbench.session.events import AGENT, Append, Call, OfferTools, Replace
from compressbench.session.sizes import RecordedCounter

SYSTEM, USER, REPLIES, REASONING = "system and tools", "user", "replies", "reasoning"
UNRECORDED = "input that was not recorded"
ARGUMENTS, RESULTS, OUTPUT = "tool arguments", "tool results", "output"
PAUSE, COMPACTION, MODEL, EDIT, UNEXPLAINED = "pause", "compaction", "change of model", "edit", "unexplained"
REBUILT = "rebuilt prefix"

# A cache that works in steps can fall this far short of the last request without having missed.
_LARGEST_STEP = 2048
_MOST_MARKUP = 100  # tokens around a message; more is text that the harness added and did not log
_SHORTEST_REPEAT = 200  # characters; shorter results, such as "ok", are alike by nature
_OPENING = 300  # characters kept of an item, to name it by
# How the readers name what is no compaction.
_EDITS = ("rewind", "rollback", "branch", "system-prompt", "edit")

Numbers = NDArray[np.float64]


class Part(Struct, gc=False):
    """A message, or the share of one that has a single source. `call` is the first that can have sent it."""

    source: str
    tool: str | None
    size: int
    call: int
    repeat: str | None = None
    opening: str = ""


class Charged(NamedTuple):
    """What one model's calls paid for some parts: a column for each field of `Part`, and their figures.

    `figures` has the sends, tokens and cost of each part. Columns, unlike rows, cost next to nothing to keep.
    """

    model: str
    columns: list[tuple[Any, ...]]
    figures: Numbers


class CallRow(NamedTuple):
    call: int
    purpose: str
    model: str
    input_tokens: int
    cache_read_tokens: int
    output_tokens: int
    cost: float
    time: float | None
    output_estimated: bool


class Miss(NamedTuple):
    call: int
    model: str
    cause: str
    idle_seconds: float | None
    tokens: int
    cost: float


@dataclass
class _Stretch:
    """A run of calls with the same tools and no replacement. Call `n` sent the first `lengths[n]` nodes."""

    steps: list[int] = field(default_factory=list)
    lengths: list[int] = field(default_factory=list)
    surface: list[int] = field(default_factory=list)

    tools: Sequence[Tool] = ()

    def add(self, step: int, surface: list[int], tools: Sequence[Tool]) -> None:
        self.tools = tools
        self.steps.append(step)
        self.lengths.append(len(surface))
        self.surface += surface[len(self.surface) :]


class ThreadBill:
    """A thread's `items`, `calls`, `misses` and `definitions`, from the `steps` of a replay with no reducer.

    `prefix_price` is what the thread paid for each 1,000 tokens of its fixed prefix.
    """

    def __init__(self, thread: RecordedThread, steps: Sequence[Step], tariffs: Mapping[str, Tariff]) -> None:
        self._steps, self._tariffs, self._charges = steps, tariffs, list(charges(steps, tariffs))
        self._parts, self._session = _Parts(thread), thread.session
        self._stretches = [_Stretch()]
        self._replies: dict[int, int] = {}  # a step's reply, as a node
        self.misses: list[Miss] = []
        self._walk(thread)
        times = [time_of(event) for event in thread.session.log if isinstance(event, Call)]
        self.calls = [
            CallRow(
                step.turn,
                step.purpose,
                step.model or UNNAMED,
                round(step.input_tokens * step.scale),
                charge.cache_read_tokens,
                output_tokens(step),
                np.nan if charge.cost is None else charge.cost,
                time,
                output_tokens(step) != (step.provider_output_tokens or 0),
            )
            for step, charge, time in zip(steps, self._charges, times, strict=True)
        ]
        # By call, where the read, written and fresh tokens end, and what a token of each costs.
        self._ends = np.array(
            [(c.cache_read_tokens, c.cache_read_tokens, c.input_tokens) for c in self.calls], float
        )
        self._ends[:, 1] += [charge.cache_write_tokens for charge in self._charges]
        self._prices = np.array(list(map(self._rates, steps, self.calls))) / MILLION
        self.items = list(self._items())
        self._is_priced = np.array([call.model in tariffs for call in self.calls])
        layout = PrefixLayout(thread)
        # Calls with no price get rows of their own, so that they take no dollars from the others.
        self.definitions = [
            *self._definitions(layout, self._is_priced),
            *self._definitions(layout, ~self._is_priced),
        ]
        self.prefix_price = self._prefix_price()
        if not thread.session.nodes:  # without text, nothing tells what its calls have in common
            self.misses, self.definitions, self.prefix_price = [], [], 0.0

    def _walk(self, thread: RecordedThread) -> None:
        parts = self._parts
        number, last, change = 0, None, None
        arrived: list[int] = []
        for moment in thread.session.timeline():
            if isinstance(event := moment.event, Append):
                parts.add(event.message, moment.turn + 1)
                arrived += moment.added
                if last is not None and event.message.role == "assistant":
                    self._replies.setdefault(last, moment.added[0])
            elif isinstance(event, Call):
                self._stretches[-1].add(number, moment.surface, moment.tools)
                if moment.call:
                    if last is not None:
                        new = set(arrived).intersection(moment.surface) if change else arrived
                        self._note_miss(number, self._steps[last], change, new)
                    last, change, arrived = number, None, []
                number += 1
            elif isinstance(event, Replace):
                self._replace(event, moment.turn + 1)
                change = (change or EDIT) if event.by.endswith(_EDITS) else COMPACTION
            elif isinstance(event, OfferTools):
                change = change or EDIT
                self._end_stretch()

    def _replace(self, event: Replace, next_call: int) -> None:
        for message in event.messages:
            self._parts.add(message, next_call, arriving=False)
        self._end_stretch()

    def _end_stretch(self) -> None:
        if self._stretches[-1].steps:
            self._stretches.append(_Stretch())

    def _note_miss(self, number: int, last: Step, change: str | None, new: Collection[int]) -> None:
        """Record a miss if the cache served clearly less than what this call repeats of the last one."""
        step, charge = self._steps[number], self._charges[number]
        repeated = min(last.input_tokens, step.input_tokens - self._parts.size(new))
        if repeated - charge.cache_read_tokens <= min(_LARGEST_STEP, repeated / 2):
            return
        tariff = self._tariffs.get(model := step.model or UNNAMED)
        rules = tariff.cache if tariff else cache_rules(model)
        if (missed := rules.split(step.input_tokens, repeated).read - charge.cache_read_tokens) <= 0:
            return  # it is under the cache's minimum
        if step.model != last.model:
            cause = MODEL
        elif (step.idle_seconds or 0) > (last.cache_ttl or rules.expiry or np.inf):
            cause = PAUSE
        elif change and step.prefix_messages < last.messages:
            cause = change
        else:
            cause = self._unlogged_cause(number, new)
        paid = charge.split(step.input_tokens)
        written = max(0, paid.written - missed)
        hit = Split(paid.read + missed, written, step.input_tokens - paid.read - missed - written)
        share = step.long_write_share
        extra = tariff.cost(paid, 0, share) - tariff.cost(hit, 0, share) if tariff else np.nan
        self.misses.append(Miss(step.turn, model, cause, step.idle_seconds, missed, extra))

    def _unlogged_cause(self, number: int, new: Collection[int]) -> str:
        """Claude Code before 2.1.267 can change its system prompt or tools between two prompts.

        The cache then serves only their start. Elsewhere such a read proves nothing: Codex has as many
        within a turn.
        """
        stops_in_prefix = 0 < self._charges[number].cache_read_tokens <= self._steps[number].system_tokens
        follows_prompt = any(self._session.nodes[node].is_prompt for node in new)
        is_claude_code = self._session.format == "claude-code"
        return REBUILT if is_claude_code and stops_in_prefix and follows_prompt else UNEXPLAINED

    def _definitions(self, layout: PrefixLayout, chosen: NDArray[np.bool_]) -> list[DefinitionBill]:
        if not chosen.any():
            return []
        sizes: dict[str, float] = {}
        paid: defaultdict[str, Numbers] = defaultdict(lambda: np.zeros(3))
        for stretch in self._stretches:
            if not (mine := chosen[stretch.steps]).any():
                continue
            steps = np.array(stretch.steps)[mine]
            spans = layout.spans(stretch.tools, stretch.surface)
            sent = np.array(spans.counts)[stretch.lengths][mine]
            figures = _shares(np.array(spans.sizes, float), sent, self._ends[steps], self._prices[steps])
            paid[UNLOGGED] += figures[0]
            together: defaultdict[str, float] = defaultdict(float)
            for at, definition in spans.definitions.items():
                paid[definition] += figures[1 + at]
                together[definition] += spans.sizes[at]
            sizes |= together
        sizes[UNLOGGED] = paid[UNLOGGED][1] / chosen.sum()
        return [
            DefinitionBill(name, round(sizes[name]), round(tokens), cost)
            for name, (_, tokens, cost) in paid.items()
            if tokens
        ]

    def _prefix_price(self) -> float:
        """The mean price of a token of the system part, summed over the priced calls that sent it."""
        mine = [number for number, step in enumerate(self._steps) if step.purpose in (AGENT, "summary")]
        if not (mine := [number for number in mine if self._is_priced[number]]):
            return np.nan
        size = max(1, min(step.system_tokens for step in self._steps if step.purpose == AGENT))
        inside = np.diff(np.minimum(self._ends[mine], size), prepend=0)
        return float(1000 * (inside * self._prices[mine]).sum() / size)

    def _items(self) -> Iterator[Charged]:
        parts, calls = self._parts.all, self.calls
        sizes, starts = np.array([part.size for part in parts], float), np.array(self._parts.starts)
        ends, rates = self._ends, self._prices
        models = np.array([call.model for call in calls])
        for model in dict.fromkeys(call.model for call in calls):
            figures = np.zeros((1 + len(parts), 3))  # the hidden part comes first
            for stretch in self._stretches:
                if (mine := models[stretch.steps] == model).any():
                    places, offsets = _places(np.array(stretch.surface, int), starts)
                    steps, sent = np.array(stretch.steps)[mine], offsets[stretch.lengths][mine]
                    figures[np.append(0, places + 1)] += _shares(
                        sizes[places], sent, ends[steps], rates[steps]
                    )
            numbers = np.flatnonzero(models == model)
            source = SYSTEM if parts else UNRECORDED
            hidden = Part(source, None, round(figures[0, 1] / len(numbers)), calls[numbers[0]].call)
            yield Charged(model, _columns([hidden, *parts]), figures)
            inputs = (np.diff(ends[numbers], prepend=0) * rates[numbers]).sum(axis=1)
            yield self._outputs(model, zip(numbers.tolist(), inputs.tolist(), strict=True))

    def _rates(self, step: Step, call: CallRow) -> tuple[float, float, float]:
        if (tariff := self._tariffs.get(call.model)) is None:
            return np.nan, np.nan, np.nan
        return (0, 0, 0) if step.failed else tariff.at(call.input_tokens).rates(step.long_write_share)

    def _outputs(self, model: str, input_costs: Iterable[tuple[int, float]]) -> Charged:
        """What each call cost beyond its input. The arguments that it wrote count for their tool."""
        parts, costs = [], []
        for number, input_cost in input_costs:
            call, reply = self.calls[number], self._replies.get(number)
            left, cost = call.output_tokens, max(call.cost - input_cost, 0)
            for part in () if reply is None else self._parts.of(reply):
                if part.source == ARGUMENTS and (size := min(part.size, left)):
                    parts.append(Part(OUTPUT, part.tool, size, call.call, None, part.opening))
                    costs.append(paid := cost * size / left)
                    left, cost = left - size, cost - paid
            parts.append(Part(OUTPUT, None, left, call.call))
            costs.append(cost)
        return Charged(
            model, _columns(parts), np.column_stack([np.ones(len(parts)), [p.size for p in parts], costs])
        )


def _columns(parts: list[Part]) -> list[tuple[Any, ...]]:
    return list(zip(*map(astuple, parts), strict=True))


def _places(nodes: NDArray[Any], starts: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """The parts of these nodes in order, and how many of them the first 0, 1, 2... nodes have."""
    counts = starts[nodes + 1] - starts[nodes]
    offsets = np.append(0, counts.cumsum())
    return np.repeat(starts[nodes] - offsets[:-1], counts) + np.arange(offsets[-1]), offsets


def _shares(sizes: Numbers, sent: NDArray[Any], ends: Numbers, rates: Numbers) -> Numbers:
    """Sends, tokens and cost of the hidden part and of each of `sizes`, of which call `n` sent `sent[n]`.

    A call that was billed for less than those hold, such as a summary of some, pays for each in proportion.
    """
    edges = np.append(0, sizes.cumsum())
    billed, shown = ends[:, -1], edges[sent]
    scale = np.minimum(1, billed / np.maximum(shown, 1))[:, None]
    hidden = np.maximum(0, billed - shown)[:, None]
    # The first x tokens of a request cost the sum over its three ends of weight * min(x, end).
    weights = -np.diff(rates, append=0)
    bends = np.maximum(0, ends - hidden) / np.where(scale, scale, 1)
    tokens = _ramps(edges, shown, scale).round()
    cost = _ramps(edges, bends, weights * scale)
    sends = len(sent) - np.searchsorted(np.sort(sent), np.arange(len(sizes)), "right")
    first = len(sent), billed.sum() - tokens[-1], (weights * np.minimum(hidden, ends)).sum()
    return np.vstack([first, np.column_stack([sends, np.diff(tokens), np.maximum(0, np.diff(cost))])])


def _ramps(places: Numbers, bends: Numbers, weights: Numbers) -> Numbers:
    """For each place, the sum of weight * min(place, bend), by prefix sums."""
    order = np.argsort(bends, axis=None)
    bends, weights = bends.ravel()[order], weights.ravel()[order]
    passed = np.searchsorted(bends, places)
    flat, slope = np.append(0, (weights * bends).cumsum()), np.append(weights[::-1].cumsum()[::-1], 0)
    return np.asarray(flat[passed] + slope[passed] * places)


class _Parts:
    """A thread's nodes, split by source. Those of node `n` are `all[starts[n] : starts[n + 1]]`."""

    def __init__(self, thread: RecordedThread) -> None:
        self.all: list[Part] = []
        self.starts = [0]
        self._counter = thread.counter
        self._recorded = thread.counter if isinstance(thread.counter, RecordedCounter) else None
        self._sizes: list[int] = []
        self._calls: dict[str | None, ToolCall] = {}
        self._seen: set[str | tuple[str, str]] = set()

    def of(self, node: int) -> list[Part]:
        return self.all[self.starts[node] : self.starts[node + 1]]

    def size(self, nodes: Iterable[int]) -> int:
        return sum(map(self._sizes.__getitem__, nodes))

    def add(self, message: Message, call: int, *, arriving: bool = True) -> None:
        """Add a node's parts. `arriving` is false for a replacement, which is never a repeated read."""
        self._sizes.append(size := self._counter.message(message))
        if message.role == "assistant":
            logged = min(size, self._recorded.output(message)) if self._recorded else size
            self._add_reply(message, logged, call)
        else:
            markup = round(self._recorded.size(message).markup) if self._recorded else 0
            logged = size - markup if markup > _MOST_MARKUP else size
            if message.is_result:
                self._add_result(message, logged, call, arriving)
            else:
                source = USER if message.is_prompt else REPLIES if message.origin == "checkpoint" else SYSTEM
                self.all.append(Part(source, None, logged, call, None, message.text[:_OPENING]))
        if logged < size:
            self.all.append(Part(SYSTEM, None, size - logged, call))
        self.starts.append(len(self.all))

    def _add_reply(self, reply: Message, size: int, call: int) -> None:
        counter, recorded = self._counter, self._recorded
        reasoning = round(recorded.size(reply).extra) if recorded else counter.text(reply.reasoning)
        if reasoning := min(reasoning, size):
            self.all.append(Part(REASONING, None, reasoning, call))
        left, weight = size - reasoning, counter.text(reply.text)
        weights = [counter.text(made.arguments) + 1 for made in reply.tool_calls]
        total = weight + sum(weights)
        if weight or not weights:
            share = round(left * weight / total) if weights else left
            self.all.append(Part(REPLIES, None, share, call, None, reply.text[:_OPENING]))
            left, total = left - share, total - weight
        for made, weight in zip(reply.tool_calls, weights, strict=True):
            self._calls[made.id], share = made, round(left * weight / total)
            self.all.append(Part(ARGUMENTS, made.name, share, call, None, made.arguments[:_OPENING]))
            left, total = left - share, total - weight

    def _add_result(self, result: Message, size: int, call: int, arriving: bool) -> None:
        made, text, repeat = self._calls.get(result.tool_call_id), result.text, None
        if arriving:
            if len(text) >= _SHORTEST_REPEAT and text in self._seen:
                repeat = "same content"
            elif made and (made.name, made.arguments) in self._seen:
                repeat = "same call"
            self._seen.update((text, (made.name, made.arguments)) if made else (text,))
        tool, opening = (made.name, made.arguments) if made else (None, text)
        self.all.append(Part(RESULTS, tool, size, call, repeat, opening[:_OPENING]))
