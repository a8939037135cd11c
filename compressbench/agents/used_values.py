"""The facts of a log: values that a tool or the user supplied, and that the agent went on to use."""

import json
import re
import string
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from compressbench.engine.meter import RECORDED
from compressbench.message import Message
from compressbench.scenarios.checks import FactRecord, RunView
from compressbench.scenarios.fact import Fact
from compressbench.session.events import Append, Replace
from compressbench.session.session import Session

_WORD = frozenset(string.ascii_letters + string.digits + "_")
_LONGEST = 300


def _keeping(characters: frozenset[str]) -> bytes:
    return bytes(code if chr(code) in characters else ord(" ") for code in range(256))


# Every other character parts two values. That includes Chinese, which is written without spaces.
_WORDS, _TOKENS = _keeping(_WORD), _keeping(_WORD | set("./-"))
_EXTENSIONS = (
    "c cc cfg conf cpp cs css csv go h hpp html ini ipynb java js json jsonl jsx kt lock log md mjs php png "
    "py rb rs rst scss sh sql svg swift toml ts tsx txt vue xml yaml yml"
)
_FILE = re.compile(rf"[\w.-]*\w\.(?:{_EXTENSIONS.replace(' ', '|')})")
_DOTTED_NUMBER = re.compile(r"v?\d+(?:\.\d+){2,}|(?=.{5})\d+\.\d+")
_KINDS = (
    # Years and round numbers are as likely made up as looked up.
    ("number", re.compile(r"(?!(?:19|20)\d\d$|\d{1,3}0{3,}$)\d{4,}(?:-\d+)*|\d{4}(?:-\d+)+")),
    ("hash", re.compile(r"(?=.*\d)(?=.*[a-f])[\da-f]{7,}(?:-[\da-f]{4,})*", re.IGNORECASE)),
    ("identifier", re.compile(r"(?=.{6})(?:.*[A-Za-z\d]_+[A-Za-z\d]|.*[a-z][A-Z]|(?=.*[A-Za-z]).*\d\d).*")),
)


class Value(NamedTuple):
    """A value, in the `forms` that it may have been seen in, longest first. Each holds the word `anchor`."""

    kind: str
    forms: tuple[str, ...]
    anchor: bytes


def written(message: Message) -> str:
    """A message's text and its calls' arguments, less the names and escapes of JSON."""
    if not message.tool_calls:
        return message.text
    parts = [message.text]
    for call in message.tool_calls:
        try:
            parts += _leaves(json.loads(call.arguments))
        except (ValueError, RecursionError):
            parts.append(call.arguments)
    return "\n".join(parts)


def _leaves(data: Any) -> Iterator[str]:
    if isinstance(data, dict | list):
        for item in data.values() if isinstance(data, dict) else data:
            yield from _leaves(item)
    else:
        yield str(data)


def words(text: str) -> list[bytes]:
    return text.encode("ascii", "replace").translate(_WORDS).split()


def values_in(text: str) -> list[Value]:
    tokens = dict.fromkeys(text.encode("ascii", "replace").translate(_TOKENS).split())
    unusual = (token for token in tokens if not (token.isalpha() and (token.islower() or token.istitle())))
    return [value for token in unusual if 4 <= len(token) <= _LONGEST for value in _classify(token)]


@lru_cache(maxsize=2**14)
def _classify(raw: bytes) -> tuple[Value, ...]:
    token = raw.decode().rstrip("./-").lstrip("-")
    parts = [part for part in token.split("/") if part.strip(".")]
    if not parts:
        return ()
    is_file = bool(_FILE.fullmatch(parts[-1]))
    if is_file or len(parts) > 2:
        # An agent joins a folder that it knows to a name that it was shown.
        tails = ["/".join(parts[start:]) for start in range(len(parts) - (not is_file))]
        forms = tuple(dict.fromkeys([token, *tails] if token[0] == "/" else tails))
        return _value("path", forms)
    return tuple(value for part in parts for value in _plain(part))


def _plain(token: str) -> Iterator[Value]:
    if _DOTTED_NUMBER.fullmatch(token):
        yield from _value("number", (token, token[1:]) if token[0] == "v" else (token,))
        return
    for part in token.split("."):
        if kind := next((kind for kind, pattern in _KINDS if pattern.fullmatch(part)), None):
            yield from _value(kind, (part,))


def _value(kind: str, forms: tuple[str, ...]) -> tuple[Value, ...]:
    if forms[0].isidentifier() or forms[0].isdigit():
        return (Value(kind, forms, forms[0].encode()),)
    shared = set(words(forms[0]))
    anchor = max((word for word in words(forms[-1]) if word in shared), key=len, default=None)
    return (Value(kind, forms, anchor),) if anchor else ()


def position(value: str, text: str) -> int | None:
    """Where the value first stands in the text, exactly and whole."""
    start = text.find(value)
    while start >= 0:
        if (
            text[start - 1 : start] not in _WORD
            and text[start + len(value) : start + len(value) + 1] not in _WORD
        ):
            return start
        start = text.find(value, start + 1)
    return None


class Supplied(NamedTuple):
    """A value as it was supplied. `depth` is how far into its message it stood, from 0 to 1."""

    text: str
    kind: str
    anchor: str
    depth: float


class Use(NamedTuple):
    """A value in a reply. Of the nodes that the call saw, `witness` holds it and only `candidates` might."""

    value: Supplied
    witness: int
    candidates: tuple[int, ...]


class Uses:
    """`at[n]` lists the uses in the reply to a thread's call `n`, from 0. `texts` is by node."""

    def __init__(self, thread: Session) -> None:
        self.texts = [written(message) for message in thread.nodes]
        self.at: list[list[Use]] = []
        self.node_of: dict[int, list[int]] = {}  # by the `id` of a message
        for node, message in enumerate(thread.nodes):
            self.node_of.setdefault(id(message), []).append(node)
        self._nodes = thread.nodes
        self._holders: defaultdict[bytes, list[int]] = defaultdict(list)
        self._known: dict[tuple[str, ...], Supplied | None] = {}
        self._live: set[int] = set()
        self._walk(thread)

    def _walk(self, thread: Session) -> None:
        said = {
            node: values_in(self.texts[node])
            for node, message in enumerate(thread.nodes)
            if message.role == "assistant"
        }
        anchors = {value.anchor for values in said.values() for value in values}
        for moment in thread.timeline():
            if moment.call:
                self.at.append([])
            elif isinstance(moment.event, Append) and self.at:
                self.at[-1] += filter(None, map(self._use, said.get(moment.added[0], ())))
            self._live.difference_update(moment.removed)
            for node in moment.added:
                self._live.add(node)
                for anchor in anchors.intersection(words(self.texts[node])):
                    self._holders[anchor].append(node)

    def _use(self, value: Value) -> Use | None:
        if value.forms in self._known and self._known[value.forms] is None:
            return None
        holders = self._holders[value.anchor]
        holders[:] = filter(self._live.__contains__, holders)
        # The first use decides: what the agent made up itself is no fact, though a tool may echo it.
        if value.forms not in self._known:
            self._known[value.forms] = self._supplied(value, holders)
        if supplied := self._known[value.forms]:
            for node in reversed(holders):
                if position(supplied.text, self.texts[node]) is not None:
                    return Use(supplied, node, tuple(holders))
        return None

    def _supplied(self, value: Value, holders: list[int]) -> Supplied | None:
        suppliers = [node for node in reversed(holders) if self._nodes[node].role in ("tool", "user")]
        for form in value.forms:
            for node in suppliers:
                if (start := position(form, self.texts[node])) is not None:
                    return Supplied(form, value.kind, value.anchor.decode(), start / len(self.texts[node]))
        return None


class UsedValues:
    """The check of a replay. A value is lost if, at a call that used it, it was nowhere in the context."""

    def __init__(self, threads: Sequence[Session]) -> None:
        self._uses = [Uses(thread) for thread in threads]

    def score(self, run: RunView) -> list[FactRecord]:
        threads = zip(self._uses, [run.session, *run.session.threads.values()], strict=True)
        facts = [fact for uses, thread in threads for fact in _Survival(uses, thread).facts.values()]
        numbers: Counter[str] = Counter()
        for fact in facts:
            numbers[fact.kind] += 1
            fact.fact = f"{fact.kind} {numbers[fact.kind]}"
        return facts


class _Survival:
    """Follows one side's copy of a recorded thread, and tests each use against what its call saw."""

    def __init__(self, uses: Uses, thread: Session) -> None:
        self.facts: dict[str, FactRecord] = {}
        self._texts, self._nodes = uses.texts, thread.nodes
        self._recorded = uses.node_of
        self._intact: Counter[int] = Counter()  # by recorded node
        self._made: dict[int, str] = {}  # the texts of the reducer's nodes on the surface
        self._removals: list[tuple[int, Message]] = []
        for moment in thread.timeline():
            by_reducer = isinstance(moment.event, Replace) and moment.event.by != RECORDED
            for node in moment.removed:
                self._remove(node)
                self._removals += [(moment.turn + 1, thread.nodes[node])] if by_reducer else []
            for node in moment.added:
                self._add(node)
            for use in uses.at[moment.turn - 1] if moment.call else ():
                self._score(use)

    def _add(self, node: int) -> None:
        if originals := self._recorded.get(id(self._nodes[node])):
            self._intact.update(originals)
        else:
            self._made[node] = written(self._nodes[node])

    def _remove(self, node: int) -> None:
        if self._made.pop(node, None) is None:
            self._intact.subtract(self._recorded[id(self._nodes[node])])

    def _score(self, use: Use) -> None:
        value = use.value
        if (fact := self.facts.get(value.text)) is None:
            fact = self.facts[value.text] = FactRecord(
                fact="", kind=value.kind, value=value.text, outcome="correct", fate="kept", depth=value.depth
            )
        if fact.outcome == "correct" and not self._holds(use):
            fact.outcome, fact.fate, fact.removed_at = "missing", "removed", self._removed_at(value)

    def _holds(self, use: Use) -> bool:
        if self._intact[use.witness]:
            return True
        text, anchor = use.value.text, use.value.anchor
        reworded = [made for made in self._made.values() if anchor in made]
        intact = (self._texts[node] for node in use.candidates if self._intact[node])
        if any(position(text, held) is not None for held in (*reworded, *intact)):
            return True
        # A compressor may respace a value, as LLMLingua does, and still keep it.
        return bool(reworded) and any(map(Fact(name=use.value.kind, value=text).found_in, reworded))

    def _removed_at(self, value: Supplied) -> int | None:
        """The call before which the reducer took the value's last copy."""
        for turn, message in reversed(self._removals):
            originals = self._recorded.get(id(message))
            if position(value.text, self._texts[originals[0]] if originals else written(message)) is not None:
                return turn
        return None
