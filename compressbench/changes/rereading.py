"""The calls with which a recorded agent read again what it had been shown before.

A call is a reread if it changes no file, and half or more of its results are lines that it had been shown.
"""

import re
from bisect import bisect_right
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

from compressbench.agents.recorded import RecordedThread
from compressbench.session.events import Append

SPAN_ENDS = (2, 5, 10, 20, 40, 80)
"""The calls after a compaction are counted in spans that end here. No later reread is put down to it."""

_HORIZON = SPAN_ENDS[-1]
_SHORTEST_LINE = 12  # characters; shorter lines, such as "}", are alike by nature
_FEWEST_LINES = 3  # fewer are a tool's usual words, such as that all tests passed
_SHORTEST_CONTROL = 4  # calls
_LINE_NUMBER = re.compile(r"^ *\d+[→\t:]", re.MULTILINE)
_changes_files = re.compile(r"edit|write|patch", re.IGNORECASE).search


class Rereads(NamedTuple):
    """Of some `calls`, how many were `rereads`, and the `tokens` that those added to the context."""

    calls: int = 0
    rereads: int = 0
    tokens: int = 0


def summed(parts: Iterable[Rereads]) -> Rereads:
    return Rereads(*map(sum, zip(*parts, strict=True)))


@dataclass
class Round:
    """One call's reply and results, as `nodes` and as the hashes of their `lines`."""

    nodes: list[int] = field(default_factory=list)
    lines: set[int] = field(default_factory=set)
    results: set[int] = field(default_factory=set)
    only_reads: bool = True
    tokens: int = 0


class ThreadRounds:
    """A thread's `rounds`, by the number of their call. Round 0 is what came before the first call."""

    def __init__(self, thread: RecordedThread) -> None:
        self.rounds = [Round()]
        self._compactions: dict[int, bool] = {}  # whether each was automatic, by the first call after it
        for moment in thread.session.timeline():
            if moment.call:
                self.rounds.append(Round())
            elif compaction := thread.compactions.get(id(moment.event)):
                self._compactions[len(self.rounds)] = not compaction.manual
            elif isinstance(moment.event, Append):
                self._add(thread, moment.added[0])
        self._ends = sorted({0, *self._compactions, len(self.rounds)})

    def _add(self, thread: RecordedThread, node: int) -> None:
        message, current = thread.session.nodes[node], self.rounds[-1]
        lines = _lines(message.text)
        current.lines |= lines
        if message.is_result:
            current.results |= lines
        if message.is_result or message.role == "assistant":
            current.nodes.append(node)
            current.tokens += thread.counter.message(message)
        current.only_reads &= not any(_changes_files(call.name) for call in message.tool_calls)

    def all_rereads(self) -> list[int]:
        seen, found = set[int](), []
        for call, one in enumerate(self.rounds):
            if _is_reread(one, one.results & seen):
                found.append(call)
            seen |= one.lines
        return found

    def after_compactions(self) -> list[range]:
        """For each automatic compaction, the calls that it may have affected."""
        automatic = (point for point, is_automatic in self._compactions.items() if is_automatic)
        return [self._horizon(point) for point in automatic if point < len(self.rounds)]

    def controls(self) -> list[range]:
        """Stretches of calls that no compaction can have affected, to show the usual rate of rereads."""
        spans = []
        for start, end in pairwise(self._ends):
            point = max((start + end) // 2, end - _HORIZON, start + _HORIZON if start else 0)
            if end - point >= _SHORTEST_CONTROL:
                spans.append(self._horizon(point))
        return spans

    def rereads_in(self, calls: range) -> list[int]:
        """Those of these calls that read what had last been shown before the first of them."""
        gone = set[int]().union(*(one.lines for one in self.rounds[: calls.start]))
        found = []
        for call in calls:
            if _is_reread(one := self.rounds[call], one.results & gone):
                found.append(call)
            gone -= one.lines
        return found

    def by_span(self, stretches: Collection[range]) -> list[Rereads]:
        """The rereads in these stretches of calls, for each span of calls from a stretch's start."""
        spans: list[list[Rereads]] = [[] for _ in SPAN_ENDS]
        for calls in stretches:
            rereads = set(self.rereads_in(calls))
            for call in calls:
                counts = Rereads(1, 1, self.rounds[call].tokens) if call in rereads else Rereads(1)
                spans[bisect_right(SPAN_ENDS, call - calls.start)].append(counts)
        return list(map(summed, spans))

    def _horizon(self, point: int) -> range:
        return range(point, min(point + _HORIZON, self._ends[bisect_right(self._ends, point)]))


def _is_reread(one: Round, repeated: set[int]) -> bool:
    return one.only_reads and len(repeated) >= max(_FEWEST_LINES, len(one.results) / 2)


def _lines(text: str) -> set[int]:
    stripped = map(str.strip, _LINE_NUMBER.sub("", text).splitlines())
    return {hash(line) for line in stripped if len(line) >= _SHORTEST_LINE}
