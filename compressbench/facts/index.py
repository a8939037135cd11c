"""Finds the facts of a recorded thread: the values and passages that the agent took from its context."""

import re
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import islice

from msgspec import Struct, field

from compressbench.facts.arguments import Argument, argument_places, plain_arguments, text_beside
from compressbench.facts.labels import Label, labels_of, words_in
from compressbench.facts.matching import Span, fold
from compressbench.facts.record import FactRecord, part_of
from compressbench.facts.values import WrittenValue, coins, position, read_reply, with_keys
from compressbench.facts.word_index import WordIndex, words
from compressbench.message import Message
from compressbench.session.events import Append
from compressbench.session.session import Session

MOST_PLACES = 12
"""How many of a value's places in one message are tried for a label."""

_SHORTEST_PASSAGE = 24
_LONGEST_PREFIX = 200  # between two lines of a passage: line numbers, or a search's file name
_LINE_NUMBER = re.compile(r"\n *+(\d{1,6})[\t→]")  # a line break is found far sooner than a `^`
_BARE_VALUE = r"(?=[\w./-]*?(?:[_/\d]|\w[.-]\w|[a-z][A-Z]))[\w./-]++"
_LIST = re.compile(rf"(?<![^\s,]){_BARE_VALUE}(?:[\s,]++{_BARE_VALUE}){{4,}}(?![^\s,])", re.ASCII)


class FactText(Struct, eq=False, gc=False):
    """What to look for in a message: a `value`, or the `lines` of a passage.

    `fact` is the fact's place in `FactIndex.facts`. Every text that holds it has the word `anchor`. A plain
    argument counts only beside one of the stems `near`. `places` has, for each node that was searched, where
    the fact stands in it.
    """

    fact: int
    anchor: bytes
    value: str = ""
    lines: tuple[str, ...] = ()
    near: frozenset[str] | None = None
    places: dict[int, int | None] = field(default_factory=dict)

    @property
    def keys(self) -> tuple[bytes, ...]:
        """Words of which a rewritten text must hold one, though it changed case, spacing or thousands."""
        key = max(self.anchor.lower().split(b"_"), key=len)
        return (key, key[-3:]) if self.value.isdigit() else (key,)


class FactUse(Struct, gc=False):
    """The agent wrote a fact in the node `reply`. The node `witness` showed it to that call."""

    text: FactText
    reply: int
    witness: int


class MessageText:
    """A message's text, with the forms of it that are made only when a fact's survival is in doubt."""

    def __init__(self, message: Message, text: str) -> None:
        self.message, self.text = message, text
        self._labels: dict[str, list[Label]] = {}

    @cached_property
    def unnumbered(self) -> str:
        """Without the line numbers that a tool put before a file's lines."""
        text = f"\n{self.text}"
        numbers = [found[1] for found in islice(_LINE_NUMBER.finditer(text), 2)]
        is_numbered = len(numbers) == 2 and int(numbers[1]) == int(numbers[0]) + 1
        return _LINE_NUMBER.sub("\n", text)[1:] if is_numbered else self.text

    @cached_property
    def folded(self) -> str:
        return fold(self.unnumbered)

    @cached_property
    def keyed(self) -> str:
        """The folded text, in which each argument of a tool call has its key."""
        return fold(with_keys(self.message)) if self.message.tool_calls else self.folded

    def argument_span(self, value: str, near: frozenset[str]) -> Span | None:
        return next(argument_places(self.keyed, value, near), None)

    @cached_property
    def marked(self) -> str:
        """With a mark at each end, so that the edge of a cut is not taken for the text's own end."""
        return f"\0{self.text}\0"

    @cached_property
    def unspaced(self) -> str:
        return "".join(self.text.split())

    @cached_property
    def lists(self) -> str:
        """The text's runs of bare values, where no value says what the next one is."""
        return "\n".join(_LIST.findall(self.unnumbered))

    @cached_property
    def unlisted(self) -> str:
        """The folded text without its runs of bare values."""
        return fold(_LIST.sub("\n", self.unnumbered))

    def labels(self, value: str) -> list[Label]:
        if value not in self._labels:
            self._labels[value] = list(dict.fromkeys(islice(labels_of(self.folded, value), MOST_PLACES)))
        return self._labels[value]


class FactIndex:
    """A recorded thread's facts, found once for all sides.

    Attributes:
        facts: A record of each fact, as it is for a side that keeps it.
        uses: For each call, from 0, the facts that its reply used.
        holders: The nodes that hold each word of a fact.
        node_of: The nodes of each message, by its `id`. A side's copy of the thread shares the messages.
    """

    def __init__(self, thread: Session, number: int) -> None:
        self.facts: list[FactRecord] = []
        self.uses: list[list[FactUse]] = []
        self.nodes, self._number = thread.nodes, number
        self.node_of: dict[int, list[int]] = {}
        for node, message in enumerate(self.nodes):
            self.node_of.setdefault(id(message), []).append(node)
        self._replies = {node: read_reply(m) for node, m in enumerate(self.nodes) if m.role == "assistant"}
        self.texts = [message.text for message in self.nodes]
        self._passages: dict[int, list[tuple[str, ...]]] = {}
        self._arguments: dict[int, list[Argument]] = {}
        self._tools: dict[str | None, str] = {}  # each call's tool, by its id
        for node, reply in self._replies.items():
            self.texts[node] = reply.text
            self._passages[node] = list(map(_lines, reply.passages))
            self._arguments[node] = plain_arguments(reply.arguments)
            self._tools.update((call.id, call.name) for call in self.nodes[node].tool_calls)
        self._offered = "\n".join([*set(self._tools.values()), *map(repr, thread.tools)])
        self._anchors = _line_anchors(self._passages.values())
        forms = {form for reply in self._replies.values() for value in reply.values for form in value.forms}
        forms |= {argument.value for arguments in self._arguments.values() for argument in arguments}
        self.holders = WordIndex([*self._anchors.values(), *words(" ".join(forms))], self.texts)
        self._live: set[int] = set()
        self._newest = -1  # of the nodes that have been read
        self._known: dict[object, FactText] = {}  # by a value's form or forms, an argument, or lines
        self._witness: dict[FactText, int] = {}
        self._no_fact: dict[object, int] = {}  # a value is none while this node is in the context
        self._sources: dict[int, MessageText] = {}
        self._read(thread)

    def _read(self, thread: Session) -> None:
        for moment in thread.timeline():
            if moment.call:
                self.uses.append([])
            elif self.uses and isinstance(moment.event, Append) and moment.added[0] in self._replies:
                self.uses[-1] += self._uses_in(moment.added[0])
            self._live.difference_update(moment.removed)
            self._live.update(moment.added)
            self._newest += len(moment.added)

    def _uses_in(self, reply: int) -> Iterator[FactUse]:
        for value in self._replies[reply].values:
            text = self._known.get(value.forms) or self._value_fact(value, reply)
            if text and (use := self._use(text, reply)):
                yield use
        for argument in self._arguments[reply]:
            text = self._known.get(("argument", argument)) or self._argument_fact(argument, reply)
            if text and (use := self._use(text, reply)):
                yield use
        for lines in self._passages[reply]:
            yield from self._passage_uses(lines, reply)

    def _use(self, text: FactText, reply: int) -> FactUse | None:
        """None where the log's own context no longer held the fact."""
        witness: int | None = self._witness[text]
        if witness not in self._live:
            witness = next(self.holding(text, reply, self._live.__contains__), None)
        if witness is None:
            return None
        self._witness[text] = witness if self.place(text, reply) is None else reply
        return FactUse(text, reply, witness)

    def _value_fact(self, value: WrittenValue, reply: int) -> FactText | None:
        """A value that a result or the user supplied, or else a name that the agent coined earlier."""
        if self._no_fact.get(value.forms) in self._live:
            return None
        coined = None
        for form in value.forms:
            if known := self._known.get(form):
                self._known[value.forms] = known
                return known
            text = FactText(len(self.facts), self.holders.rarest(words(form)), form)
            if (first := self._first_holder(text)) is None:
                continue
            self._no_fact[value.forms] = reply
            if self.nodes[first].role == "system" or position(form, self._offered) is not None:
                return None
            if first not in self._replies:
                return self._add_value(value, value.kind, text, first)
            if not coined and value.kind not in ("number", "hash") and coins(self._replies[first], form):
                coined = text, first
        return self._add_value(value, "coined", *coined) if coined else None

    def _add_value(self, value: WrittenValue, kind: str, text: FactText, first: int) -> FactText:
        self._witness[text] = self._add(kind, text.value, text, first)
        self._known[text.value] = self._known[value.forms] = text
        return text

    def _argument_fact(self, argument: Argument, reply: int) -> FactText | None:
        """A plain argument that a result or the user supplied, with the words that say what it is."""
        key, value = ("argument", argument), argument.value
        if self._no_fact.get(key) in self._live:
            return None
        self._no_fact[key] = reply
        text = FactText(len(self.facts), self.holders.rarest(words(value)), value, near=argument.key_words)
        if argument.is_distinct and not self._is_supplied(text, reply):
            near = self._words_beside(text, reply, argument.key_words)
            text = FactText(text.fact, text.anchor, value, near=near)
        first = self._first_holder(text)
        if first is None or self.nodes[first].role in ("system", "assistant"):
            return None
        if any(argument_places(fold(self._offered), value, argument.key_words)):
            return None
        self._witness[text] = self._add("argument", value, text, first)
        self._known[key] = text
        return text

    def _is_supplied(self, text: FactText, reply: int) -> bool:
        return any(True for _ in self.holding(text, reply, self._is_supplier))

    def _is_supplier(self, node: int) -> bool:
        return node in self._live and node not in self._replies

    def _words_beside(self, text: FactText, reply: int, key_words: frozenset[str]) -> frozenset[str]:
        """The key's words and those beside the value where it was last supplied, if it had any."""
        anywhere = FactText(text.fact, text.anchor, text.value, near=frozenset())
        if (node := next(self.holding(anywhere, reply, self._is_supplier), None)) is None:
            return key_words
        source = self.source(node)
        span = source.argument_span(text.value, frozenset())
        assert span
        stems = words_in(text_beside(source.keyed, span))
        beside = frozenset(stem for stem in stems if stem.isalpha() and len(stem.encode()) > 2)
        return beside | key_words if beside else frozenset()

    def _passage_uses(self, lines: tuple[str, ...], reply: int) -> list[FactUse]:
        known = self._known.get(("passage", lines))
        uses = list(self._passage_parts(lines, known.fact if known else len(self.facts), reply))
        if uses and not known:
            text = self._known["passage", lines] = uses[0].text
            first = self._first_holder(text)
            assert first is not None
            self._add("passage", "\n".join(lines), text, first)
        return uses

    def _passage_parts(self, lines: tuple[str, ...], fact: int, reply: int) -> Iterator[FactUse]:
        """A passage that no one message holds, as after an edit inside it, is followed in halves."""
        if sum(map(len, lines)) < _SHORTEST_PASSAGE:
            return
        text = FactText(fact, self.holders.rarest([self._anchors[line] for line in lines]), lines=lines)
        if (witness := next(self.holding(text, reply, self._live.__contains__), None)) is not None:
            yield FactUse(text, reply, witness)
        elif half := len(lines) // 2:
            yield from self._passage_parts(lines[:half], fact, reply)
            yield from self._passage_parts(lines[half:], fact, reply)

    def _first_holder(self, text: FactText) -> int | None:
        """The oldest node in the context that contains the fact."""
        for node in self.holders[text.anchor]:
            if node > self._newest:
                break
            if node in self._live and self.place(text, node) is not None:
                return node
        return None

    def _add(self, kind: str, value: str, text: FactText, first: int) -> int:
        """Record a new fact, which came with the node `first`. Gives the node that supplied it."""
        node = self.supplier(text, self._newest + 1, self._live.__contains__)
        message = self.nodes[node]
        calls = [message.tool_call_id, *(call.id for call in message.tool_calls)]
        self.facts.append(
            FactRecord(
                fact="",
                kind=kind,
                value=value,
                outcome="correct",
                fate="kept",
                depth=(self.place(text, node) or 0) / len(self.texts[node]),
                thread=self._number,
                tool=next(filter(None, map(self._tools.get, calls)), None),
                part=part_of(self.nodes[first]),
            )
        )
        return node

    def supplier(self, text: FactText, before: int, among: Callable[[int], bool]) -> int:
        """The newest of those nodes that contains the fact: the agent's own only if there is no other."""
        own = []
        for node in self.holding(text, before, among):
            if self.nodes[node].role != "assistant":
                return node
            own.append(node)
        return own[0]

    def holding(self, text: FactText, before: int, among: Callable[[int], bool]) -> Iterator[int]:
        """The nodes below `before` that `among` accepts and that contain the fact, newest first."""
        holders = self.holders[text.anchor]
        for at in reversed(range(bisect_left(holders, before))):
            if among(holders[at]) and self.place(text, holders[at]) is not None:
                yield holders[at]

    def place(self, text: FactText, node: int) -> int | None:
        """Where the node's text contains the fact, if it does."""
        if node not in text.places:
            text.places[node] = self._search(text, node)
        return text.places[node]

    def _search(self, text: FactText, node: int) -> int | None:
        if text.lines:
            return passage_position(text.lines, self.texts[node])
        if text.near is not None:
            span = self.source(node).argument_span(text.value, text.near)
            return span[0] if span else None
        whole = self.source(node).unnumbered if text.value.isdigit() else self.texts[node]
        return position(text.value, whole)

    def source(self, node: int) -> MessageText:
        if node not in self._sources:
            self._sources[node] = MessageText(self.nodes[node], self.texts[node])
        return self._sources[node]

    @cached_property
    def keys(self) -> set[bytes]:
        """The words by which a fact may be found in a rewritten text."""
        texts = {use.text for uses in self.uses for use in uses}
        return {key for text in texts for key in text.keys}


def _line_anchors(passages: Iterable[list[tuple[str, ...]]]) -> dict[str, bytes]:
    """For each quoted line, the word that is likeliest to be rare."""
    quoted = {line for in_reply in passages for lines in in_reply for line in lines}
    return {line: max(words(line), key=_rarity, default=b"") for line in quoted}


def _rarity(word: bytes) -> int:
    """A guess, made before any word is counted: digits tell lines apart better than letters."""
    return len(word) * (1 if word.isalpha() else 4)


def _lines(passage: str) -> tuple[str, ...]:
    return tuple(filter(None, map(str.strip, passage.split("\n"))))


def passage_position(lines: Sequence[str], text: str) -> int | None:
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
