"""The one rule for whether a text holds a value. It takes time linear in the text."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from functools import cached_property, lru_cache
from itertools import pairwise

Span = tuple[int, int]

# Scripts that put no spaces between words, so a neighbouring letter does not make a longer word.
UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\uf900-\ufaff\U00020000-\U0003ffff"
LETTER_OR_DIGIT = rf"[^\W_{UNSPACED}]"

_PLAIN_FORMS = {
    **{chr(code): chr(code - 0xFEE0) for code in range(0xFF01, 0xFF5F)},
    **dict.fromkeys("\u2010\u2011\u2012\u2013\u2043\u2212\ufe63", "-"),
    **dict.fromkeys("\u2015\ufe58", "—"),  # a long dash may stand for a hyphen, but never joins two words
    **dict.fromkeys("\u00ad\u200b\u2060\ufeff", ""),
    "\u2019": "'",
    "\u3000": " ",
}
_ODD_FORM = re.compile(f"[{''.join(_PLAIN_FORMS)}]")
_TERMINAL_COLOUR = re.compile(r"\x1b\[[0-9;]*+m")

GROUPED = r"(?<![\d.,])[1-9]\d{0,2}(?:,\d{3})+(?!,?\d)"
_PIECE = re.compile(rf"(\s*)(?:({GROUPED}|{LETTER_OR_DIGIT}+)|(\S))")
_NUMBER = re.compile(rf"-?(?:{GROUPED}|\d+)(?:\.\d+)?")
_VERSION = re.compile(r"v?(\d+\.\d.*)")
_THOUSANDS = "[,_'\u00a0\u2009\u202f]?"
_WORD_CHARACTER = re.compile(LETTER_OR_DIGIT)

# What continues a value on its left (matched against the reversed text) and on its right.
_JOINED = re.compile(rf"(?:-|_{{0,2}}){LETTER_OR_DIGIT}")
_ESCAPE = re.compile(r"[nrt]\\")  # in JSON, "\n" before a value is a line break
_JOINED_BY_DOT = re.compile(rf"\.{LETTER_OR_DIGIT}")
_SIGN_OR_POINT = re.compile(r"-(?!-)|\.(?:\d|\s|$)")
_DECIMALS = re.compile(r"\.\d")
_UNIT = re.compile(r"-[a-z]{2}")
_FIRST_GROUPS = re.compile(r"(?<![\w.])\d{1,3}[,'\u2009\u202f]\d{3}(?!\d)", re.ASCII)


def fold(text: str) -> str:
    """The text without the differences that matching ignores: case, width, kinds of hyphen and colour."""
    if "\x1b" in text:
        text = _TERMINAL_COLOUR.sub("", text)
    if text.isascii():
        return text.lower()
    for character in set(_ODD_FORM.findall(text)):
        text = text.replace(character, _PLAIN_FORMS[character])
    return text.casefold()


def anchors(value: str) -> tuple[str, ...]:
    """Two pieces that any folded text with the value has, however it spells the value."""
    return _needle(value).anchors


def holds(folded: str, value: str) -> bool:
    """Whether folded text holds the whole value."""
    return next(spans(folded, value), None) is not None


def spans(folded: str, value: str) -> Iterator[Span]:
    """Each place where folded text holds the whole value. An exact spelling may come out of order."""
    needle = _needle(value)
    # Compiling a pattern costs far more than a search, and callers mostly stop at the first place.
    first = folded.find(needle.text)
    if first < 0 and not all(map(folded.__contains__, needle.anchors)):
        return
    if first >= 0 and needle.is_whole(folded, first, first + len(needle.text)):
        yield first, first + len(needle.text)
    position = 0
    while match := needle.pattern.search(folded, position):
        start, end = match.span()
        whole = needle.is_whole(folded, start, end)
        if whole and start != first:
            yield start, end
        position = end if whole else start + 1


def is_whole(folded: str, span: Span, value: str) -> bool:
    """Whether the span, which spells the value some other way, is no part of something longer."""
    return _needle(value).is_whole(folded, *span)


def overlaps(span: Span, others: Iterable[Span]) -> bool:
    return any(start < span[1] and span[0] < end for start, end in others)


class _Needle:
    """A value, ready to be searched for."""

    def __init__(self, value: str) -> None:
        text = fold(value).strip().replace("—", "-")
        version = _VERSION.fullmatch(text)
        self.is_version = version is not None
        self.text = version[1] if version else text
        self.is_number = _NUMBER.fullmatch(self.text) is not None
        # Most texts lack the value, and a literal search shows that without compiling a pattern.
        pieces = (re.findall(kind, self.text) for kind in (r"\d{1,3}(?!\d)", r"[a-z]+|[\u4e00-\u9fff]"))
        longest = (max(reversed(parts), key=len, default="") for parts in pieces)
        has_accents = unicodedata.normalize("NFC", text) != unicodedata.normalize("NFD", text)
        self.anchors = ("", "") if has_accents else tuple(longest)  # they may be stored composed or apart

    @cached_property
    def pattern(self) -> re.Pattern[str]:
        forms = [self.text, *(unicodedata.normalize(form, self.text) for form in ("NFC", "NFD"))]
        pattern = "|".join(map(_pattern, dict.fromkeys(forms)))
        if self.text.isdigit():  # a short number is part of many longer ones, which the engine skips fastest
            pattern = rf"{pattern[0]}(?<!\d\d){pattern[1:]}(?!\d)"
        return re.compile(pattern)

    def is_whole(self, text: str, start: int, end: int) -> bool:
        return self.starts_at(text, start) and self.ends_at(text, end)

    def starts_at(self, text: str, start: int) -> bool:
        first = self.text[0]
        if first != "-" and not _WORD_CHARACTER.match(first):
            return True
        before = text[max(0, start - 4) : start][::-1]
        if _ESCAPE.match(before):
            return True
        if self.is_version and before.startswith("v"):
            return not _WORD_CHARACTER.match(before, 1)
        if _JOINED.match(before) or ("." in self.text and _JOINED_BY_DOT.match(before)):
            return False
        return not (first.isdigit() and (_SIGN_OR_POINT.match(before) or _is_separator(text, start - 1)))

    def ends_at(self, text: str, end: int) -> bool:
        last = self.text[-1]
        if not _WORD_CHARACTER.match(last) or (self.is_number and _UNIT.match(text, end)):
            return True
        if _JOINED.match(text, end) or ("." in self.text and _JOINED_BY_DOT.match(text, end)):
            return False
        return not (last.isdigit() and (_DECIMALS.match(text, end) or _is_separator(text, end)))


_needle = lru_cache(maxsize=4096)(_Needle)


def _is_separator(text: str, at: int) -> bool:
    """Whether the character here separates thousands."""
    groups = (_FIRST_GROUPS.match(text, start) for start in range(max(0, at - 3), at))
    return any(found and found.end() == at + 4 for found in groups)


def _pattern(value: str) -> str:
    pieces = _PIECE.findall(value)
    parts = [_piece_pattern(*pieces[0][1:], after="")]
    for index, ((_, last_word, last_mark), (space, word, mark)) in enumerate(pairwise(pieces)):
        if space:
            parts.append(r"\s++" if word and last_word else r"\s*+")
        elif not (index == 0 and last_mark == "-"):  # "- 5" is a bullet, not minus five
            parts.append(r"[^\S\r\n]*+")
        parts.append(_piece_pattern(word, mark, after=last_word or last_mark))
    return "".join(parts)


def _piece_pattern(word: str, mark: str, *, after: str) -> str:
    if mark:
        return "[-—]" if mark == "-" and after else re.escape(mark)
    digits = word.replace(",", "")
    if not digits.isdigit() or after == "." or digits.startswith("0"):
        return word
    groups = [digits[max(0, end - 3) : end] for end in range(len(digits), 0, -3)]
    return (f"(?: ?, ?|{_THOUSANDS})" if "," in word else _THOUSANDS).join(reversed(groups))
