"""How an answer is laid out: its `name: value` fields, its clauses, and the facts that each one names."""

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from compressbench.scenarios.fact import Fact
from compressbench.scenarios.matching import Span, fold, spans

MARKUP = r"""[ \t*_`"'“”]*+"""
CLAUSE_END = re.compile(r"[\n;。、}]|,(?!\d{3})|[.!?](?!\S)|\b(?:and|but|while|so)\b|而是|但")

_WORD = re.compile(r"[a-z0-9]+|[^\W_a-z0-9]+")
_BETWEEN_NAMES = re.compile(r"""(?:[\s*_`"',、/|&和与-]|\band\b|\bthe\b)*+""")
_LINE_START = re.compile(rf"^[ \t>#|•+*-]*+{MARKUP}(?:the {MARKUP})?\Z", re.MULTILINE)
_ITEM_START = re.compile(rf"(?:[{{,;。]|\.\s){MARKUP}\Z")
_COLON = re.compile(rf"{MARKUP}(?:, in [^\s:]+)?:")
# The name is a heading, or the first cell of a row that is not the table's header.
_HEADING_OR_CELL = re.compile(rf"{MARKUP}(?:(?=\r?\n)|\|(?![^\n]*+\n[ |:]*+---))")
_SHORT_LABEL = re.compile(r"[\W_]*+([^\W_]+)[^\w:]*+:")


class Passage(NamedTuple):
    """A part of the answer, where it starts, and the facts that it speaks of by name."""

    text: str
    start: int
    names: frozenset[str]


class Layout:
    """Of folded text. A field is what follows a label that is a fact's name and nothing more."""

    def __init__(self, answer: str, facts: Sequence[Fact]) -> None:
        self._answer, self._facts = answer, facts
        self._values: set[int] = set()  # positions
        self.owners: dict[str, set[str]] = {}  # for each value as the answer writes it, whose it is
        for fact in facts:
            for start, end in mentions(fact, answer):
                self._values.update(range(start, end))
                self.owners.setdefault(answer[start:end], set()).add(fact.name)
        self._names = list(self._find_names())
        # "billing, search and ledger:" labels no one value.
        self._links = [
            (left, right)
            for (_, left, _), (right, _, _) in pairwise(self._names)
            if _BETWEEN_NAMES.fullmatch(answer, left, right)
        ]
        self.fields: dict[str, list[Passage]] = {}
        for name, field in self._find_fields():
            self.fields.setdefault(name, []).append(field)

    @cached_property
    def clauses(self) -> list[Passage]:
        unbroken = [*self._links, *((start, end) for start, end, _ in self._names)]
        whole = self._values.union(*(range(*span) for span in unbroken))
        ends = [end.end() for end in CLAUSE_END.finditer(self._answer) if end.start() not in whole]
        # Outside a label, a name as short as "a" is likelier to be some other word.
        names = [(at, name) for at, _, name in self._names if len(name) > 2 or not name.isascii()]
        names += [(field.start, name) for name, fields in self.fields.items() for field in fields]
        names.sort()
        clauses = []
        for start, end in pairwise([0, *ends, len(self._answer)]):
            text = self._answer[start:end]
            named = {name for _, name in names[bisect_left(names, (start,)) : bisect_left(names, (end,))]}
            if (label := _SHORT_LABEL.match(text)) and label[1] in self._telling:
                named.add(self._telling[label[1]])
            clauses.append(Passage(text, start, frozenset(named)))
        return clauses

    def hints_at(self, fact: Fact, clause: Passage) -> bool:
        """Whether the clause has the fact's name, or a word of it that no other fact's name has."""
        telling = (self._telling.keys() & words(fact.name)).difference(words(fact.value))
        return fact.name in clause.names or any(len(word) > 2 and word in clause.text for word in telling)

    @cached_property
    def _telling(self) -> dict[str, str]:
        """The words that are in just one fact's name, each with that name."""
        pairs = [(word, fact.name) for fact in self._facts for word in set(words(fact.name))]
        counts = Counter(word for word, _ in pairs)
        return {word: name for word, name in pairs if counts[word] == 1}

    def _find_names(self) -> Iterator[tuple[int, int, str]]:
        """Of "admin port" and "port", the longer counts. `adminPort` and `admin_port` are the same name."""
        spellings: dict[str, list[str]] = {}
        for fact in self._facts:
            parts = re.findall(r"[^\s_-]+", fold(fact.name)) or [fact.name]
            spellings.setdefault("".join(parts), []).append(fact.name)
        forms = ("[ _-]?".join(map(re.escape, key)) for key in sorted(spellings, key=len, reverse=True))
        for match in re.finditer(rf"(?<![a-z0-9])(?:{'|'.join(forms)})(?![a-z0-9])", self._answer):
            names = spellings.get(re.sub("[ _-]", "", match[0]), [])
            start, end = match.span()
            reach = end + self._answer.startswith(":", end)
            if len(names) == 1 and not self._values.issuperset(range(start, reach)):  # not part of a value
                yield start, end, names[0]

    def _find_fields(self) -> Iterator[tuple[str, Passage]]:
        """A field ends at the next label, and with its line, or with the block below a bare label."""
        answer, linked = self._answer, {right: left for left, right in self._links}
        labels = []
        for start, end, name in self._names:
            near = max(0, start - 24), start
            starts_line = _LINE_START.search(answer, *near)
            follows_value = start - 2 in self._values and answer[start - 1] == " "
            tail = _COLON.match(answer, end) or (starts_line and _HEADING_OR_CELL.match(answer, end))
            is_joint = start in linked and linked[start] - 1 not in self._values
            if tail and not is_joint and (starts_line or follows_value or _ITEM_START.search(answer, *near)):
                labels.append((start, tail.end(), name))
        for (_, start, name), (stop, _, _) in pairwise([*labels, (len(answer), 0, "")]):
            line, _, rest = answer[start:stop].partition("\n")
            if not line.strip(" \t\r*_`["):
                line, start = rest.lstrip().partition("\n\n")[0], stop - len(rest.lstrip())
            if re.search(r"\w", line):
                yield name, Passage(line, start, frozenset([name]))


def mentions(fact: Fact, folded: str) -> list[Span]:
    return [span for form in (fact.value, *fact.aliases) for span in spans(folded, form)]


def words(text: str) -> list[str]:
    return _WORD.findall(fold(text))
