"""The facts of a log, and whether a side still had each in its context when the agent used it.

The log is indexed once. A side then costs little more than a look at each use, unless the message that
held the fact has gone.
"""

import re
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import NamedTuple

from compressbench.engine.meter import RECORDED
from compressbench.facts.labels import Label, keeps, labels_of
from compressbench.facts.matching import fold, holds
from compressbench.facts.record import FactRecord, Reread, part_of
from compressbench.facts.values import Value, position, read_reply, words, written
from compressbench.scenarios.checks import RunView
from compressbench.session.events import Append, Replace
from compressbench.session.session import Session
from compressbench.session.tokens import TokenCounter

_SHORTEST_PASSAGE = 24
_LONGEST_PREFIX = 200  # between two lines of a passage: line numbers, or a search's file name
_VERBATIM = 100  # a value with this many characters unchanged on each side needs no test of its label
_PLACES = 12  # of a value in one message, whose labels are tried
_LINE_NUMBER = re.compile(r"^ *(\d{1,6})[\t→]", re.MULTILINE)
_TELLING_WORDS = 3
_BARE_VALUE = r"(?=[\w./-]*?(?:[_/\d]|\w[.-]\w|[a-z][A-Z]))[\w./-]++"
_LIST = re.compile(rf"(?<![^\s,]){_BARE_VALUE}(?:[\s,]++{_BARE_VALUE}){{4,}}(?![^\s,])", re.ASCII)


@dataclass(eq=False)
class _Needle:
    """A value, or the `lines` of a passage, for the thread's `fact`. Whatever holds it holds `anchor`."""

    fact: int
    anchor: bytes
    value: str = ""
    lines: tuple[str, ...] = ()

    @cached_property
    def keys(self) -> tuple[bytes, ...]:
        """Words of which a rewritten text must hold one, though it changed case, spacing or thousands."""
        key = max(fold(self.anchor.decode()).encode().split(b"_"), key=len)
        return (key, key[-3:]) if self.value.isdigit() else (key,)


class _Use(NamedTuple):
    """A fact in the node `reply`. The call saw it in the node `witness`, and perhaps in others."""

    needle: _Needle
    reply: int
    witness: int


class _Holders(defaultdict[bytes, list[int]]):
    """For each wanted word, the nodes that hold it, in order. The empty word stands for any other script."""

    def __init__(self, wanted: Iterable[bytes]) -> None:
        super().__init__(list)
        self._wanted = set(wanted)

    def add(self, node: int, text: str) -> None:
        for word in self._wanted.intersection(words(text)):
            self[word].append(node)
        if not text.isascii():
            self[b""].append(node)

    def rarest(self, wanted: Iterable[bytes]) -> bytes:
        return min(filter(None, wanted), key=lambda word: (len(self[word]), -len(word)), default=b"")


class _Index:
    """A recorded thread's facts. `uses[n]` lists those in the reply to its call `n`, from 0."""

    def __init__(self, thread: Session, counter: TokenCounter, number: int) -> None:
        self.facts: list[FactRecord] = []
        self.uses: list[list[_Use]] = []
        self.nodes, self._counter, self._number = thread.nodes, counter, number
        self._last_call: dict[int, int] = {}  # that saw a node which the log itself then dropped
        self.node_of: dict[int, list[int]] = {}  # by the `id` of a message
        for node, message in enumerate(self.nodes):
            self.node_of.setdefault(id(message), []).append(node)
        replies = {node: read_reply(m) for node, m in enumerate(self.nodes) if m.role == "assistant"}
        self.texts = [replies[node].text if node in replies else m.text for node, m in enumerate(self.nodes)]
        self._tools = {call.id: call.name for node in replies for call in self.nodes[node].tool_calls}
        self._offered = "\n".join([*set(self._tools.values()), *map(repr, thread.tools)])
        quoted = {node: list(map(_lines, reply.passages)) for node, reply in replies.items()}
        quotes = {line for passages in quoted.values() for lines in passages for line in lines}
        self._anchors = {line: max(words(line), key=_rarity, default=b"") for line in quotes}
        forms = {form for reply in replies.values() for value in reply.values for form in value.forms}
        self.holders = _Holders([*self._anchors.values(), *words(" ".join(forms))])
        self._live: set[int] = set()
        self._needles: dict[object, _Needle] = {}
        self._witness: dict[_Needle, int] = {}
        self._no_fact: dict[tuple[str, ...], int] = {}  # while this node is in the context
        self._sources: dict[int, _Text] = {}
        for moment in thread.timeline():
            if moment.call:
                self.uses.append([])
            elif self.uses and isinstance(moment.event, Append) and (node := moment.added[0]) in replies:
                self.uses[-1] += filter(None, [self._use(value, node) for value in replies[node].values])
                for lines in quoted[node]:
                    self.uses[-1] += self._quote(lines, node)
            for node in moment.removed:
                self._live.remove(node)
                self._last_call[node] = moment.turn
            for node in moment.added:
                self._live.add(node)
                self.holders.add(node, self.texts[node])

    def _use(self, value: Value, reply: int) -> _Use | None:
        needle = self._needles.get(value.forms)
        if needle is None:
            if self._no_fact.get(value.forms) in self._live:
                return None
            if (needle := self._supplied(value, reply)) is None:
                return None
        witness: int | None = self._witness[needle]
        if witness not in self._live:
            witness = next(self.holding(needle, reply, self._live), None)
        if witness is None:
            return None
        self._witness[needle] = witness if self.place(needle, reply) is None else reply
        return _Use(needle, reply, witness)

    def _supplied(self, value: Value, reply: int) -> _Needle | None:
        """It is a fact unless the agent wrote it first, or the system prompt or a tool's schema has it."""
        self._no_fact[value.forms] = reply
        for form in value.forms:
            needle = self._needles.get(form)
            if needle is None:
                anchor = self.holders.rarest(words(form))
                holders = filter(self._live.__contains__, self.holders[anchor])
                needle = _Needle(len(self.facts), anchor, form)
                first = next((node for node in holders if self.place(needle, node) is not None), None)
                if first is None or self.nodes[first].role == "assistant":
                    continue
                if self.nodes[first].role == "system" or position(form, self._offered) is not None:
                    return None
                self._witness[needle] = self._add(value.kind, form, needle)
            self._needles[form] = self._needles[value.forms] = needle
            return needle
        return None

    def _quote(self, lines: tuple[str, ...], reply: int) -> list[_Use]:
        known = self._needles.get(("passage", lines))
        uses = list(self._parts(lines, known.fact if known else len(self.facts), reply))
        if uses and not known:
            needle = self._needles["passage", lines] = uses[0].needle
            self._add("passage", "\n".join(lines), needle)
        return uses

    def _parts(self, lines: tuple[str, ...], fact: int, reply: int) -> Iterator[_Use]:
        """A passage that no one message holds, as after an edit inside it, is followed in halves."""
        if sum(map(len, lines)) < _SHORTEST_PASSAGE:
            return
        needle = _Needle(fact, self.holders.rarest(map(self._anchors.__getitem__, lines)), lines=lines)
        if (witness := next(self.holding(needle, reply, self._live), None)) is not None:
            yield _Use(needle, reply, witness)
        elif half := len(lines) // 2:
            yield from self._parts(lines[:half], fact, reply)
            yield from self._parts(lines[half:], fact, reply)

    def _add(self, kind: str, text: str, needle: _Needle) -> int:
        holders = list(filter(self._live.__contains__, self.holders[needle.anchor]))
        first = next(node for node in holders if self.place(needle, node) is not None)
        node, start = self._supplier(needle, reversed(holders))
        message = self.nodes[node]
        calls = [message.tool_call_id or "", *(call.id for call in message.tool_calls)]
        self.facts.append(
            FactRecord(
                fact="",
                kind=kind,
                value=text,
                outcome="correct",
                fate="kept",
                depth=start / len(self.texts[node]),
                thread=self._number,
                tool=next(filter(None, map(self._tools.get, calls)), None),
                part=part_of(self.nodes[first]),
            )
        )
        return node

    def _supplier(self, needle: _Needle, newest_first: Iterable[int]) -> tuple[int, int]:
        """The newest message that held it, but the agent's own only if there is no other; and where."""
        own = []
        for node in newest_first:
            if (start := self.place(needle, node)) is not None:
                if self.nodes[node].role != "assistant":
                    return node, start
                own.append((node, start))
        return own[0]

    def reread(self, use: _Use, call: int, fetched: set[int]) -> Reread | None:
        """Add the message that supplied a lost fact to those `fetched`, unless one of them holds it."""
        holders = reversed(self.holders[use.needle.anchor])
        seen = [node for node in holders if node < use.reply and self._last_call.get(node, call) >= call]
        if any(self.place(use.needle, node) is not None for node in fetched.intersection(seen)):
            return None
        fetched.add(node := self._supplier(use.needle, seen)[0])
        last_call = self._last_call.get(node, len(self.uses))
        return Reread(first_call=call, last_call=last_call, tokens=self._counter.message(self.nodes[node]))

    def holding(self, needle: _Needle, before: int, among: Container[int]) -> Iterator[int]:
        """Those of some nodes that hold it, newest first."""
        holders = self.holders[needle.anchor]
        for at in reversed(range(bisect_left(holders, before))):
            if holders[at] in among and self.place(needle, holders[at]) is not None:
                yield holders[at]

    def place(self, needle: _Needle, node: int) -> int | None:
        if needle.lines:
            return _passage_position(needle.lines, self.texts[node])
        text = self.source(node).unnumbered if needle.value.isdigit() else self.texts[node]
        return position(needle.value, text)

    def source(self, node: int) -> "_Text":
        if node not in self._sources:
            self._sources[node] = _Text(self.texts[node])
        return self._sources[node]

    @cached_property
    def keys(self) -> set[bytes]:
        return {key for needle in {use.needle for uses in self.uses for use in uses} for key in needle.keys}


def _rarity(word: bytes) -> int:
    """A guess, made before any word is counted: digits tell lines apart better than letters."""
    return len(word) * (1 if word.isalpha() else 4)


def _lines(passage: str) -> tuple[str, ...]:
    return tuple(filter(None, map(str.strip, passage.split("\n"))))


def _passage_position(lines: Sequence[str], text: str) -> int | None:
    """Where the lines stand in order, with no more between them than a tool puts before each line."""
    if max(lines, key=len) not in text:
        return None
    start = -1
    while (start := text.find(lines[0], start + 1)) >= 0:
        end = start
        for line in lines:
            if (at := text.find(line, end, end + _LONGEST_PREFIX + len(line))) < 0:
                break
            end = at + len(line)
        else:
            return start
    return None


def _size(label: Label) -> int:
    return len({*label.own, *label.words})


class _Text:
    """A message's text, in the forms that are made only if a fact in it is in doubt."""

    def __init__(self, text: str) -> None:
        self.text = text
        self._labels: dict[str, list[Label]] = {}

    @cached_property
    def unnumbered(self) -> str:
        numbers = [found[1] for found in islice(_LINE_NUMBER.finditer(self.text), 2)]
        is_numbered = len(numbers) == 2 and int(numbers[1]) == int(numbers[0]) + 1
        return _LINE_NUMBER.sub("", self.text) if is_numbered else self.text

    @cached_property
    def folded(self) -> str:
        return fold(self.unnumbered)

    @cached_property
    def marked(self) -> str:
        """With a mark at each end, so that a cut cannot pass for one."""
        return f"\0{self.text}\0"

    @cached_property
    def unspaced(self) -> str:
        return "".join(self.text.split())

    @cached_property
    def lists(self) -> str:
        """Its runs of bare values, where no value says what the next one is."""
        return "\n".join(_LIST.findall(self.unnumbered))

    @cached_property
    def unlisted(self) -> str:
        return fold(_LIST.sub("\n", self.unnumbered))

    def labels(self, value: str) -> list[Label]:
        if value not in self._labels:
            self._labels[value] = list(dict.fromkeys(islice(labels_of(self.folded, value), _PLACES)))
        return self._labels[value]


class UsedValues:
    """The check of a replay. A fact is lost if, at a call that used it, the context no longer told it."""

    def __init__(self, threads: Sequence[tuple[Session, TokenCounter]]) -> None:
        self._threads = threads

    @cached_property
    def _indexes(self) -> list[_Index]:
        indexes = [_Index(*thread, number) for number, thread in enumerate(self._threads)]
        numbers: Counter[str] = Counter()
        for fact in (fact for index in indexes for fact in index.facts):
            numbers[fact.kind] += 1
            fact.fact = f"{fact.kind} {numbers[fact.kind]}"
        return indexes

    def score(self, run: RunView) -> list[FactRecord]:
        threads = zip(self._indexes, [run.session, *run.session.threads.values()], strict=True)
        return [fact for index, thread in threads for fact in _Survival(index, thread).facts()]


class _Rewrite(_Text):
    """A `node` that a reducer made in a side's `thread`. `made_from` has what each such node replaced."""

    def __init__(
        self, index: _Index, thread: Session, node: int, made_from: dict[int, Sequence[int]]
    ) -> None:
        super().__init__(written(thread.nodes[node]))
        self._index, self._nodes, self._node, self._made_from = index, thread.nodes, node, made_from

    @cached_property
    def _originals(self) -> set[int]:
        """The recorded nodes that it stands for. A summary that the log itself wrote is one of them."""
        pending, seen = [self._node], set[int]()
        while pending:
            if (node := pending.pop()) not in seen:
                seen.add(node)
                pending += self._made_from.get(node, ())
        return {original for node in seen for original in self._index.node_of.get(id(self._nodes[node]), ())}

    def keeps(self, use: _Use) -> bool:
        """A passage must stand whole. A value needs a label that it had in what this message replaced."""
        needle, index = use.needle, self._index
        if needle.lines:
            lines = ["".join(line.split()) for line in needle.lines]
            return _passage_position(lines, self.unspaced) is not None
        sources = list(islice(index.holding(needle, use.reply, self._originals), _PLACES)) or [use.witness]
        if any(part in index.source(node).marked for part in self._around(needle.value) for node in sources):
            return True
        if position(needle.value, self.text) is None and not holds(self.folded, needle.value):
            return False
        labels = [label for node in sources for label in index.source(node).labels(needle.value)]
        if not labels:  # it stood only inside a longer name
            return True
        # Of a value's many places, one that says next to nothing of it must not set the standard.
        enough = min(_TELLING_WORDS, max(map(_size, labels), default=0))
        was_listed = not enough or any(needle.value in index.source(node).lists for node in sources)
        text = self.folded if was_listed else self.unlisted
        return any(keeps(text, needle.value, label) for label in labels if _size(label) >= enough)

    def _around(self, value: str) -> Iterator[str]:
        end = 0
        for _ in range(_PLACES):
            if (start := position(value, self.marked, end)) is None:
                return
            end = start + len(value)
            yield self.marked[max(0, start - _VERBATIM) : end + _VERBATIM]


class _Survival:
    """Follows one side's copy of a recorded thread, and tests each use against what its call saw."""

    def __init__(self, index: _Index, thread: Session) -> None:
        self._index, self._thread = index, thread
        self._intact: dict[int, int] = {}  # how many copies of each recorded node are in the context
        self._taken: dict[int, int] = {}  # the call before which the reducer took a recorded node
        self._made: set[int] = set()  # the reducer's own nodes in the context
        self._made_from: dict[int, Sequence[int]] = {}
        self._made_taken: dict[int, int] = {}
        self._unread: list[int] = []
        self._rewrites: dict[int, _Rewrite] = {}
        self._keeper: dict[_Needle, int] = {}
        self._fetched: set[int] = set()

    def facts(self) -> list[FactRecord]:
        facts = self._index.facts.copy()
        if all(checkpoint.by == RECORDED for checkpoint in self._thread.checkpoints):
            return facts
        for moment in self._thread.timeline():
            for node in moment.removed:
                by_reducer = isinstance(moment.event, Replace) and moment.event.by != RECORDED
                self._remove(node, moment.turn + 1 if by_reducer else 0)
            for node in moment.added:
                self._add(node, moment.removed)
            for use in self._index.uses[moment.turn - 1] if moment.call else ():
                if use.witness in self._intact or (fact := facts[use.needle.fact]).fate != "kept":
                    continue
                if not self._holds(use):
                    facts[use.needle.fact] = replace(
                        fact,
                        outcome="missing",
                        fate="removed",
                        removed_at=self._removed_at(use),
                        reread=self._index.reread(use, moment.turn, self._fetched),
                    )
        return facts

    def _add(self, node: int, replaced: Sequence[int]) -> None:
        originals = self._index.node_of.get(id(self._thread.nodes[node]), ())
        for original in originals:
            self._intact[original] = self._intact.get(original, 0) + 1
        if not originals:
            self._made.add(node)
            self._made_from[node] = replaced
            self._unread.append(node)

    def _remove(self, node: int, turn: int) -> None:
        if node in self._made:
            self._made.remove(node)
            self._made_taken[node] = turn
        for original in self._index.node_of.get(id(self._thread.nodes[node]), ()):
            self._taken[original] = turn
            if copies := self._intact.pop(original) - 1:
                self._intact[original] = copies

    def _holds(self, use: _Use) -> bool:
        if self._keeper.get(use.needle) in self._made:
            return True
        if next(self._index.holding(use.needle, use.reply, self._intact), None) is not None:
            return True
        keeper = next(self._rewrites_keeping(use, self._made), None)
        if keeper is not None:
            self._keeper[use.needle] = keeper
        return keeper is not None

    @cached_property
    def _holders(self) -> _Holders:
        return _Holders(self._index.keys)

    def _rewrites_keeping(self, use: _Use, among: Container[int]) -> Iterator[int]:
        for node in self._unread:
            self._rewrites[node] = _Rewrite(self._index, self._thread, node, self._made_from)
            self._holders.add(node, fold(self._rewrites[node].text).replace("_", " "))
        self._unread.clear()
        for key in use.needle.keys:
            for node in reversed(self._holders[key]):
                if node in among and self._rewrites[node].keeps(use):
                    yield node

    def _removed_at(self, use: _Use) -> int | None:
        """The call before which the reducer took the fact's last copy."""
        index, needle, taken = self._index, use.needle, self._taken
        latest = sorted(taken.keys() & index.holders[needle.anchor], key=taken.__getitem__, reverse=True)
        turns = list(islice((taken[node] for node in latest if index.place(needle, node) is not None), 1))
        turns += [self._made_taken[node] for node in islice(self._rewrites_keeping(use, self._made_taken), 1)]
        return max(turns, default=0) or None
