"""Whether a replayed side still had each of a log's facts in its context when the agent used it.

The log is indexed once. A side then costs little more than a look at each use, unless the message that
held the fact has gone.
"""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import islice
from typing import Protocol

from compressbench.facts.index import (
    MOST_PLACES,
    FactIndex,
    FactText,
    FactUse,
    MessageText,
    passage_position,
)
from compressbench.facts.labels import Label, keeps, label_at
from compressbench.facts.matching import fold, holds
from compressbench.facts.record import FactRecord, Reread
from compressbench.facts.tracker import RECORDED, Tracker
from compressbench.facts.values import position, written
from compressbench.facts.word_index import WordIndex
from compressbench.message import Message
from compressbench.session.session import Session
from compressbench.session.tokens import TokenCounter

_VERBATIM = 100  # a value with this many characters unchanged on each side needs no test of its label
_TELLING_WORDS = 3
_SMALL_RESULT = 200  # characters: a reducer may leave one like this alone, and it may be a placeholder
_NEARBY_RESULTS = 3


class _ReplayedRun(Protocol):
    @property
    def session(self) -> Session: ...


class UsedValues:
    """The check of a replay. A fact is lost if, at a call that used it, the context no longer told it."""

    def __init__(self, threads: Sequence[tuple[Session, TokenCounter]]) -> None:
        self._threads = threads

    @cached_property
    def _logs(self) -> list["_IndexedThread"]:
        logs = [_IndexedThread(*thread, number) for number, thread in enumerate(self._threads)]
        numbers: Counter[str] = Counter()
        for log in logs:
            for fact in log.index.facts:
                numbers[fact.kind] += 1
                fact.fact = f"{fact.kind} {numbers[fact.kind]}"
        return logs

    def score(self, run: _ReplayedRun) -> list[FactRecord]:
        facts: list[FactRecord] = []
        for log, thread in zip(self._logs, [run.session, *run.session.threads.values()], strict=True):
            if all(checkpoint.by == RECORDED for checkpoint in thread.checkpoints):
                facts += log.index.facts
            else:
                facts += _SideThread(log, thread).facts()
        return facts


class _IndexedThread:
    """A thread as its log recorded it."""

    def __init__(self, thread: Session, counter: TokenCounter, number: int) -> None:
        self.index, self.counter, self._thread = FactIndex(thread, number), counter, thread

    @cached_property
    def tracker(self) -> Tracker:
        return Tracker(self._thread)


class _SideThread:
    """One side's copy of a recorded thread, whose nodes are recorded messages or a reducer's rewrites."""

    def __init__(self, log: _IndexedThread, thread: Session) -> None:
        self._log, self._index, self._nodes = log, log.index, thread.nodes
        self._tracker = Tracker(thread)
        self._copies: defaultdict[int, list[int]] = defaultdict(list)  # of each recorded node
        self._rewritten: list[int] = []
        for node, message in enumerate(thread.nodes):
            originals = self._index.node_of.get(id(message), ())
            for original in originals:
                self._copies[original].append(node)
            if not originals:
                self._rewritten.append(node)
        self._rewrites: dict[int, _Rewrite] = {}
        self._keeper: dict[FactText, int] = {}  # the rewrite that last kept a fact
        self._fetched: dict[int, int] = {}  # for each recorded node that was read again, its last call

    def facts(self) -> list[FactRecord]:
        facts = self._index.facts.copy()
        for call, uses in enumerate(self._index.uses, 1):
            for use in uses:
                if not self._is_visible(use, call):
                    facts[use.text.fact] = self._lost(facts[use.text.fact], use, call)
        return facts

    def _lost(self, fact: FactRecord, use: FactUse, call: int) -> FactRecord:
        """The record of a fact that this call went without."""
        read = self._reread(use, call)
        if fact.fate == "kept":
            removed_at = self._removed_at(use, call)
            return replace(fact, outcome="missing", fate="removed", removed_at=removed_at, reread=read)
        return replace(fact, later_rereads=(*fact.later_rereads, read)) if read else fact

    def _is_intact(self, call: int, original: int) -> bool:
        """Whether the call saw this recorded node unchanged."""
        for node in self._copies[original]:  # noqa: SIM110  (`any` takes three times as long)
            if self._tracker.sees(call, node):
                return True
        return False

    def _is_visible(self, use: FactUse, call: int) -> bool:
        if self._is_intact(call, use.witness):
            return True
        if use.text in self._keeper and self._tracker.sees(call, self._keeper[use.text]):
            return True
        if next(self._index.holding(use.text, use.reply, partial(self._is_intact, call)), None) is not None:
            return True
        for node in self._likely_rewrites(use.text, call):
            if self._tracker.sees(call, node) and self._rewrite(node).keeps(use):
                self._keeper[use.text] = node
                return True
        return False

    def _removed_at(self, use: FactUse, call: int) -> int | None:
        """The call before which the reducer took the fact's last copy."""
        index, tracker = self._index, self._tracker
        recorded = {node: one for one in index.holders[use.text.anchor] for node in self._copies[one]}

        def has_fact(node: int) -> bool:
            if node in recorded:
                return index.place(use.text, recorded[node]) is not None
            return self._rewrite(node).keeps(use)

        nodes = {*recorded, *self._likely_rewrites(use.text, call)} - tracker.left_with_log
        last = tracker.last_to_leave(nodes, call, has_fact)
        return None if last is None else tracker.left[last]

    def _reread(self, use: FactUse, call: int) -> Reread | None:
        """The read of the message that supplied a lost fact, unless an earlier read still holds the fact."""
        index, log = self._index, self._log
        if any(
            True for _ in index.holding(use.text, use.reply, lambda one: self._fetched.get(one, 0) >= call)
        ):
            return None
        node = index.supplier(use.text, use.reply, partial(log.tracker.sees, call))
        dropped = self._results.dropped_at(call) or log.tracker.left[node]
        self._fetched[node] = last_call = min(dropped - 1, len(index.uses))
        return Reread(first_call=call, last_call=last_call, tokens=log.counter.message(index.nodes[node]))

    @cached_property
    def _results(self) -> "_SeenResults":
        return _SeenResults(self._nodes, self._tracker)

    @cached_property
    def _rewrite_words(self) -> WordIndex:
        """By place in `_rewritten`."""
        texts = [fold(written(self._nodes[node])).replace("_", " ") for node in self._rewritten]
        return WordIndex(self._index.keys, texts)

    def _likely_rewrites(self, text: FactText, call: int) -> Iterator[int]:
        """The rewrites that were made before the call and have a word of the fact, newest first."""
        for key in text.keys:
            for at in reversed(self._rewrite_words[key]):
                if self._tracker.entered[node := self._rewritten[at]] <= call:
                    yield node

    def _rewrite(self, node: int) -> "_Rewrite":
        if node not in self._rewrites:
            self._rewrites[node] = _Rewrite(self._index, self._tracker, self._nodes, node)
        return self._rewrites[node]


class _SeenResults:
    """A side's results as its calls first saw them. They show how long it would keep one more."""

    def __init__(self, nodes: Sequence[Message], tracker: Tracker) -> None:
        def was_seen(node: int) -> bool:
            return tracker.left[node] > tracker.entered[node]

        self._tracker = tracker
        self._nodes = [
            node
            for node, message in enumerate(nodes)
            if message.is_result
            and len(message.text) > _SMALL_RESULT
            and was_seen(node)
            and not any(map(was_seen, tracker.replaced.get(node, ())))
        ]

    def dropped_at(self, call: int) -> int | None:
        """The first call to go without a result that is read for `call`, or None if nothing shows that.

        It goes with the last of the newest results that `call` sees or, if it sees none, of the next ones.
        A cut on arrival does not count, since the agent would have to read around that.
        """
        tracker = self._tracker
        at = bisect_right(self._nodes, call, key=tracker.entered.__getitem__)
        newest = [node for node in self._nodes[max(0, at - _NEARBY_RESULTS) : at] if tracker.sees(call, node)]
        nearby = newest or self._nodes[at : at + _NEARBY_RESULTS]
        return max((tracker.left[node] for node in nearby), default=None)


class _Rewrite(MessageText):
    """A message that a reducer wrote: the `node` of a side's thread, whose messages are `nodes`."""

    def __init__(self, index: FactIndex, tracker: Tracker, nodes: Sequence[Message], node: int) -> None:
        super().__init__(nodes[node], written(nodes[node]))
        self._index, self._tracker, self._nodes, self._node = index, tracker, nodes, node

    @cached_property
    def _originals(self) -> set[int]:
        """The recorded nodes that it stands for. A summary that the log wrote is one of them."""
        pending, originals, seen = [self._node], set[int](), set[int]()
        while pending:
            if (node := pending.pop()) in seen:
                continue
            seen.add(node)
            if recorded := self._index.node_of.get(id(self._nodes[node])):
                originals.update(recorded)
            else:
                pending += self._tracker.replaced.get(node, ())
        return originals

    def keeps(self, use: FactUse) -> bool:
        """A passage must stand whole. A value needs a label that it had in what this message replaced."""
        if use.text.lines:
            lines = ["".join(line.split()) for line in use.text.lines]
            return passage_position(lines, self.unspaced) is not None
        value, index = use.text.value, self._index
        if use.text.near is None and position(value, self.text) is None and not holds(self.folded, value):
            return False
        nodes = list(islice(index.holding(use.text, use.reply, self._originals.__contains__), MOST_PLACES))
        sources = [index.source(node) for node in nodes or [use.witness]]
        if use.text.near is not None:
            return self._has_argument(value, use.text.near, sources)
        if any(part in source.marked for part in self._around(value) for source in sources):
            return True
        return self._has_label(value, sources)

    def _has_argument(self, value: str, near: frozenset[str], sources: list[MessageText]) -> bool:
        """A plain argument needs the label of the very place that gave it, and not of a chance one."""
        if self.argument_span(value, near) is None:
            return False
        for source in sources:
            span = source.argument_span(value, near)
            if span and keeps(self.keyed, value, label_at(source.keyed, span)):
                return True
        return False

    def _has_label(self, value: str, sources: list[MessageText]) -> bool:
        labels = [label for source in sources for label in source.labels(value)]
        if not labels:  # it stood only inside a longer name
            return True
        # Of a value's many places, one that says next to nothing of it must not set the standard.
        enough = min(_TELLING_WORDS, max(map(_size, labels)))
        text = self.folded
        if enough and self.unlisted != text and not any(value in source.lists for source in sources):
            text = self.unlisted
        return any(keeps(text, value, label) for label in labels if _size(label) >= enough)

    def _around(self, value: str) -> Iterator[str]:
        """The text around each place where the value stands."""
        end = 0
        for _ in range(MOST_PLACES):
            if (start := position(value, self.marked, end)) is None:
                return
            end = start + len(value)
            yield self.marked[max(0, start - _VERBATIM) : end + _VERBATIM]


def _size(label: Label) -> int:
    return len({*label.own, *label.words})
