"""When a value counts as kept: only where it still stands with its label, the words that say what it is.

A label is the few words beside the value where it first stood, and half of them must still be beside it.
Where look-alikes stood with much the same words, those that tell it from them must be beside it, and the
rest may be said once, as in a heading. "Beside" is on either side, past at most three new words, and never
past another value of its kind. Every text here is folded first, with `matching.fold`.
"""

import re
from collections.abc import Container, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import islice, pairwise
from typing import NamedTuple

from compressbench.facts.matching import LETTER_OR_DIGIT, UNSPACED, Span, fold, spans

_LABEL_WORDS = 4
_NEW_WORDS = 3
_CLAUSE_CHARACTERS, _RECORD_CHARACTERS = 160, 640
_PLACES = 200
# How many look-alikes a label is checked against on each side, and within how many characters.
_NEARBY, _THOROUGH = (2, 1_000), (40, 200_000)

_SMALL_WORDS = """
a an the of to in on at by for from with as into is are was were be been being has have had do does did it its
this that these those which we our you your i will shall can should now also then there s t
的 是 了 为 在 到 已 把 被 其 这 该
"""
_STOP_WORDS = frozenset(_SMALL_WORDS.split())
_SENTENCE_ENDS = frozenset(".。;!?\n")
_BREAKS = _SENTENCE_ENDS | {",", ",\n", "、", "|", "and", "和"}
_KEY_ENDS = frozenset({":", "=", ":\n", "=\n"})
_MARKS = _BREAKS | _KEY_ENDS | {"}"}
_TOKEN = re.compile(rf"{LETTER_OR_DIGIT}+|[^\W_]|[,:=]\s*|[\n;。、!?|}}]|\.(?=\s(?!\d))")
_ESCAPE = re.compile(r"\\(?:u([\da-f]{4})|[nrt])")
_ENDING = re.compile(r"(?<=[a-z]{3})(?:(?<=([a-z]))\1)?(?:ing|i?e[ds]|e|y|(?<!s)s)?$")
_CHARACTER_WORD = re.compile(f"[{UNSPACED}]")
_WITH_DIGIT = re.compile(r"[a-z]*+\d[a-z\d]*+")
_NUMBERED = re.compile(r"\b(?:[a-z]++-)?[a-z]*+\d[a-z\d]*+(?>(?:[.-]\d++)*)", re.ASCII)
_DIGITS_AS_ZERO = bytes.maketrans(b"123456789", b"0" * 9)
_APART = re.compile(r"[^\W\d]|\n")
_FIELD = re.compile(r"""(?:["']\s?:\s?|,|\|\s?)["']?\Z""")


class Label(NamedTuple):
    """What a value needs around it. With no words, the bare value is enough.

    Attributes:
        own: Words that tell it from look-alikes, all needed beside it. `a|b` is either.
        words: Words of which half are needed: beside it or, if it has `own` words, anywhere.
        known: Other words that stood with it, which may come between.
        before: Whether the label stood before the value.
        record: Whether it stood in another field of a record or row, so that punctuation may come between.
    """

    own: tuple[str, ...] = ()
    words: tuple[str, ...] = ()
    known: tuple[str, ...] = ()
    before: bool = True
    record: bool = False

    @classmethod
    def of(
        cls, own: str, words: str = "", known: str = "", before: bool = True, record: bool = False
    ) -> "Label":
        """From plain text, such as `Label.of("billing", "recovery key")`."""
        choices = [[_words(_tokens(fold(text))) for text in part.split("|")] for part in own.split()]
        needed = [c[0] if len(c) == 1 else ["|".join(found[0] for found in c)] for c in choices]
        return cls(
            tuple(word for found in needed for word in found),
            tuple(_words(_tokens(fold(words)))),
            tuple(sorted(set(_tokens(fold(f"{own} {words} {known}"))) - _MARKS)),
            before,
            record,
        )


def labels_of(text: str, value: str) -> Iterator[Label]:
    """The value's label at each place where it stands.

    Examples:
        >>> label = next(labels_of("the pooler listens on port 6432. postgres has port 5432.", "6432"))
        >>> keeps("pooler port: 6432", "6432", label), keeps("pooler 5432, postgres 6432", "6432", label)
        (True, False)
    """
    return (label_at(text, span) for span in spans(text, value))


def label_at(text: str, span: Span) -> Label:
    """The label of the value that stands here."""
    return _derive(text, *span, frozenset(), frozenset(), _NEARBY)


def best_labels(texts: Iterable[str], value: str, name: str, question: str) -> tuple[Label, ...]:
    """The value's labels at the places that best fit a fact's name, and then its question."""
    named, asked = (words_in(fold(hint)) for hint in (name, question))
    fits: dict[tuple[int, int, bool], list[tuple[str, int, int]]] = {}
    for text in texts:
        for start, end in islice(spans(text, value), _PLACES):
            near = [_statement(_side(text, start, end, side)) for side in (True, False)]
            found = {*_all_words(near[0][::-1]), *_all_words(near[1])}
            fit = (len(found & named), len(found & asked), bool(found))
            fits.setdefault(fit, []).append((text, start, end))
    best = fits[max(fits)][:5] if fits else []
    return tuple(dict.fromkeys(_derive(*place, named, asked | named, _THOROUGH) for place in best))


def keeps(text: str, value: str, label: Label) -> bool:
    """Whether the text holds the value with this label."""
    return find(text, value, label) is not None


def find(text: str, value: str, label: Label) -> int | None:
    """Where the value first stands with this label."""
    return next((start for start, end in spans(text, value) if _has_label(text, start, end, label)), None)


def words_in(text: str) -> frozenset[str]:
    """The stems of the words that say something."""
    return frozenset(_all_words(_tokens(text)))


def _has_label(text: str, start: int, end: int, label: Label) -> bool:
    if not (label.own or label.words):
        return True
    size = _digits_size(text[start:end])
    beside: set[str] = set()
    for before in (label.before, not label.before):
        tokens = _side(text, start, end, before, label.record)
        if before and label.record and _is_another_field(tokens, label):
            return False
        near = _beside(tokens, label, size, before)
        beside.update(_all_words(near[::-1] if before else near))
        if all(not beside.isdisjoint(word.split("|")) for word in label.own):
            said = (word in beside or (bool(label.own) and _is_in(word, text)) for word in label.words)
            if 2 * sum(said) >= len(label.words):
                return True
    return False


def _beside(tokens: list[str], label: Label, size: int, before: bool) -> list[str]:
    """Of the tokens on one side of a value, nearest first, those that speak of it."""
    is_usual_side = before == label.before
    if not is_usual_side:
        tokens = _until(tokens, _SENTENCE_ENDS)
    may_be_next_key = not any((before, is_usual_side, label.record))
    taken: list[str] = []
    clause: list[str] = []
    new = 0.0
    crossed = keyed = False
    for token in tokens:
        if token == "}" or new > _NEW_WORDS:
            break
        if token in _KEY_ENDS:
            if clause and may_be_next_key:
                return taken  # these words are the next value's key
            crossed, keyed = crossed or keyed, True
        elif token in _BREAKS:
            taken, clause, crossed = taken + clause, [], True
        elif _is_rival(token, label, size):
            return taken + _between_values(clause, label, is_usual_side, crossed)
        else:
            if label.record or not (crossed and new):
                clause.append(token)
            new += _novelty(token, label)
    return taken + clause


def _is_rival(token: str, label: Label, size: int) -> bool:
    """Whether the token is another value of this one's kind, and did not stand with it at first."""
    return token not in label.known and _is_look_alike(token, size)


def _between_values(clause: list[str], label: Label, is_usual_side: bool, crossed: bool) -> list[str]:
    """The words between a value and its rival, if they stand in its clause and on its label's side."""
    return clause if is_usual_side and (label.record or not crossed) else []


def _novelty(token: str, label: Label) -> float:
    """How many new words the token adds. A Chinese character is half of one."""
    if token in label.known:
        return 0
    return 0.5 if _CHARACTER_WORD.match(token) else 1


def _is_another_field(tokens: list[str], label: Label) -> bool:
    """Whether the value is now under another key of its record."""
    key = tokens[1] if len(tokens) > 1 and tokens[0] in _KEY_ENDS else ""
    is_word = key.isalpha() and not _CHARACTER_WORD.match(key)
    return is_word and bool(label.words) and key in label.known and key not in (*label.own, *label.words)


def _derive(
    text: str, start: int, end: int, named: frozenset[str], asked: frozenset[str], reach: tuple[int, int]
) -> Label:
    """The label of the value at `start:end`. `named` are the words of its name, `asked` of its question."""
    size = _digits_size(text[start:end])
    sides = {before: _statement(_side(text, start, end, before), size) for before in (True, False)}
    found = {before: _words(tokens, backwards=before) for before, tokens in sides.items()}
    before = _is_labelled_before(sides, found, named)
    candidates = [word for word in found[before] if not word.isdigit()]
    candidates.sort(key=lambda word: (word not in named, word not in asked))
    # A fact's name says which of the words matter.
    words = [word for word in candidates if word in named] or candidates[:_LABEL_WORDS]
    known = {*sides[before], *_tokens(" ".join(named))}
    depth = len(sides[before]) + 1
    nearby = {
        twin: _words_by(text, twin, before, depth) for twin in _look_alikes(text, start, end, size, reach)
    }
    own, twins = _own_words(words, candidates, nearby)
    in_row = not _BREAKS.isdisjoint(sides[before])
    label = Label(tuple(own), tuple(words), tuple(sorted(known - _MARKS)), before, in_row)
    if twins or not words:
        label = _with_record(text, start, end, label, twins, asked)
    # A label that fails where it was taken from would count a loss that no reducer caused.
    choices = (label, Label(words=label.words, known=label.known, before=before), Label())
    return next(choice for choice in choices if _has_label(text, start, end, choice))


def _is_labelled_before(
    sides: dict[bool, list[str]], found: dict[bool, list[str]], named: frozenset[str]
) -> bool:
    """Whether the words before a value say more of it than those after. Both dicts are keyed by `before`."""
    is_key = not _KEY_ENDS.isdisjoint(sides[False][:1])  # then what follows says most about it
    is_nearer = {True: not (is_key or "\n" in "".join(sides[True])), False: is_key}
    return max(
        (False, True),
        key=lambda side: (len(named.intersection(found[side])), bool(found[side]), is_nearer[side]),
    )


def _own_words(
    words: list[str], candidates: list[str], nearby: dict[Span, set[str]]
) -> tuple[list[str], list[Span]]:
    """The words that tell a value from look-alikes with much the same label, and the look-alikes left over.

    `nearby` has the words beside each look-alike.
    """
    twins = [twin for twin, beside in nearby.items() if 2 * len(set(words) & beside) >= len(words)]
    own = []
    for word in [*words, *candidates]:
        sharing = [twin for twin in twins if word in nearby[twin]]
        if len(sharing) < len(twins):
            own.append(word)
        twins = sharing
    return own, twins


def _with_record(
    text: str, start: int, end: int, label: Label, twins: list[tuple[int, int]], asked: frozenset[str]
) -> Label:
    """Add what names the value's record, row or section: a word of the question, or its first field."""
    field = _FIELD.search(text, max(0, start - 5), start)
    if not (field or asked):
        return label
    is_keyed = field is not None and ":" in field[0]
    record = _record_before(text, start, end, has_lines=bool(asked) or is_keyed)
    line = _until(record, {"\n"})
    tokens = [token for token in record if token not in _MARKS]
    words = list(filter(asked.__contains__, _words(record, backwards=True)))
    if field and twins:
        words += reversed(_words(line, backwards=True))
    for word in words:
        depth = tokens.index(word if word in tokens else word[0]) + 2
        shared = sum(word in _words_by(text, twin, True, depth, record=True) for twin in twins)
        if 2 * shared <= len(twins) - bool(twins) and word not in label.words:
            rest = _until(_side(text, start, end, False, record=True), {"}", "\n"})
            known = {*label.known, *line, *tokens[:depth], *rest} - _MARKS
            return Label((*label.own, word), label.words, tuple(sorted(known)), record=True)
    return label


def _record_before(text: str, start: int, end: int, *, has_lines: bool) -> list[str]:
    """The tokens from a value back to the start of its record, nearest first."""
    return _until(_side(text, start, end, True, record=True), {"}"} if has_lines else {"}", "\n"})


def _look_alikes(text: str, start: int, end: int, size: int, reach: tuple[int, int]) -> list[tuple[int, int]]:
    """The nearest values of its kind: numbers of about its length, or what follows the same lead-in."""
    most, characters = reach
    value, low, high = text[start:end], max(0, start - characters), end + characters
    lead_in = text[max(0, start - 8) : start].rpartition("\n")[2]
    if size:
        found = [
            match.span()
            for match in _numbered(text, low, high)
            if _is_look_alike(max(_WITH_DIGIT.findall(match[0]), key=len), size) and match[0] not in value
        ]
    else:
        starts = _after_each(lead_in, text, low, high) if lead_in.strip() else ()
        found = [(at, at + len(value)) for at in starts if not text.startswith(value, at)]
    # The other numbers of its row have the same label, and are no rivals for it.
    found = [(a, b) for a, b in found if _APART.search(text, min(b, end), max(a, start))]
    earlier, later = [span for span in found if span[1] <= start], [span for span in found if span[0] >= end]
    return earlier[-most:] + later[:most]


def _numbered(text: str, low: int, high: int) -> Iterator[re.Match[str]]:
    """The pattern is slow, so it is tried only on the lines that have a digit."""
    # A byte for each character, and 0 for each digit: finding a byte is far quicker than any pattern.
    marks, offset = text[low:high].encode("ascii", "replace").translate(_DIGITS_AS_ZERO), low
    while (digit := offset + marks.find(b"0", low - offset)) >= offset:
        start, end = text.rfind("\n", low, digit), text.find("\n", digit, high)
        start, low = max(low, start), high if end < 0 else end
        yield from _NUMBERED.finditer(text, start, low)


def _after_each(part: str, text: str, low: int, high: int) -> Iterator[int]:
    while (low := text.find(part, low, high)) >= 0:
        low += len(part)
        yield low


def _words_by(text: str, span: tuple[int, int], before: bool, depth: int, record: bool = False) -> set[str]:
    tokens = _side(text, *span, before, record)
    near = [t for t in (_until(tokens, {"}"}) if record else _statement(tokens)) if t not in _MARKS][:depth]
    return set(_all_words(near[::-1] if before else near))


def _statement(tokens: list[str], size: int = 0) -> list[str]:
    """The tokens of the value's own clause. In a list or row, that runs on to the first with a word."""
    has_word = False
    for at, token in enumerate(tokens):
        # Only a value that is alone on its line takes its label from the line above.
        if token == "}" or token in _SENTENCE_ENDS or ("\n" in token and (at or token[0] == ",")):
            return tokens[:at]
        if has_word and (token in _BREAKS or _is_look_alike(token, size)):
            return tokens[:at]
        has_word = has_word or not (token in _MARKS or token.isdigit())
    return tokens


def _until(tokens: list[str], stops: Container[str]) -> list[str]:
    return tokens[: next((at for at, token in enumerate(tokens) if token in stops), None)]


def _side(text: str, start: int, end: int, before: bool, record: bool = False) -> list[str]:
    """The tokens before or after a span, nearest first."""
    width = _RECORD_CHARACTERS if record else _CLAUSE_CHARACTERS
    if before:
        return list(reversed(_tokens(text[max(0, start - width) : start])))
    return list(_tokens(text[end : end + width]))


@lru_cache(maxsize=256)  # the text beside a value is read several times over
def _tokens(text: str) -> tuple[str, ...]:
    """Word stems, numbers and punctuation. In scripts without spaces, each character is a token."""
    if "\\" in text:  # text inside JSON
        text = _ESCAPE.sub(lambda found: chr(int(found[1], 16)) if found[1] else "\n", text)
    return tuple(filter(None, map(_stem, _TOKEN.findall(text))))


@lru_cache(maxsize=2**16)
def _stem(token: str) -> str:
    if token[0] in ",:=":  # a line that ends with one of these goes on in the next
        return token[0] + "\n" * ("\n" in token)
    return "" if token in _STOP_WORDS else token if token in _MARKS else _ENDING.sub("", token, count=1)


def _words(tokens: Sequence[str], backwards: bool = False) -> list[str]:
    """Without punctuation. Characters of scripts without spaces pair up, as most such words do."""
    words: list[str] = []
    is_half = False
    for token in tokens:
        is_character = bool(_CHARACTER_WORD.match(token))
        if is_half and is_character:
            words[-1] = token + words[-1] if backwards else words[-1] + token
        elif token not in _MARKS:
            words.append(token)
        is_half = is_character and not is_half
    return list(dict.fromkeys(words))


def _all_words(tokens: Sequence[str]) -> list[str]:
    """Every word that `_words` could make of these tokens, however they pair up."""
    pairs = [a + b for a, b in pairwise(tokens) if len(a) == 1 == len(b) and _CHARACTER_WORD.match(a)]
    return [token for token in tokens if token not in _MARKS] + pairs


def _is_in(word: str, text: str) -> bool:
    return word in text or (not word.isascii() and " ".join(word) in text)


def _digits_size(value: str) -> int:
    """The length of the value's longest part with a digit: 4 for `COBALT-9145`, 0 for a name."""
    return max(map(len, _WITH_DIGIT.findall(value)), default=0)


def _is_look_alike(token: str, size: int) -> bool:
    return bool(size) and abs(len(token) - size) <= 1 and not token.isalpha() and token not in _MARKS
