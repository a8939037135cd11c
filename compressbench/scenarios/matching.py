"""The one rule for whether a text holds a value. It takes time linear in the text."""

import re
import unicodedata
from collections.abc import Iterator
from decimal import Decimal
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

_GROUPED = r"(?<![\d.,])[1-9]\d{0,2}(?:,\d{3})+(?!,?\d)"
_PIECE = re.compile(rf"(\s*)(?:({_GROUPED}|{LETTER_OR_DIGIT}+)|(\S))")
_NUMBER = re.compile(rf"-?(?:{_GROUPED}|\d+)(?:\.\d+)?")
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

_ENGLISH = """zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen
sixteen seventeen eighteen nineteen twenty thirty forty fifty sixty seventy eighty ninety"""
_NUMERALS = {
    **dict(zip(_ENGLISH.split(), [*range(20), *range(20, 100, 10)], strict=True)),
    **dict(zip("零一二三四五六七八九两", [*range(10), 2], strict=True)),
}
_POWERS = {
    "十": 1,
    "百": 2,
    "千": 3,
    "万": 4,
    "亿": 8,
    "hundred": 2,
    "thousand": 3,
    "million": 6,
    "billion": 9,
}
_LETTERS = {"m": 6, "b": 9, "bn": 9}  # these may as well be units
_NUMERAL = "|".join(sorted({*_NUMERALS, *_POWERS}, key=len, reverse=True))
_UNITS = {
    word: line.split()[0]
    for line in (
        *(
            "% percent",
            "s sec secs second seconds 秒",
            "ms milliseconds 毫秒",
            "min mins minute minutes 分钟",
        ),
        *("h hr hrs hour hours 小时", "day d days 天", "week weeks 周", "month months 个月", "year years 年"),
        *(
            "kb kilobytes",
            "mb megabytes",
            "gb gigabytes",
            "tb terabytes",
            "$ usd dollars 美元",
            "€ eur euros 欧元",
        ),
        *("g grams 克", "mg 毫克", "kg 千克 公斤", "km 千米 公里", "£ gbp", "¥ cny rmb yuan 元"),
    )
    for word in line.split()
}
_UNIT_NAME = "|".join(map(re.escape, sorted(_UNITS, key=len, reverse=True)))
_QUANTITY = re.compile(
    rf"(?<![a-z\d_.-])(?P<money>[$€£¥]|百分之)?(?P<number>(?P<digits>{_NUMBER.pattern})"
    r"(?:(?:e| ?[x×] ?10(?:\^|(?=[⁻⁰¹²³⁴-⁹])))(?P<power>[-+⁻]?[\d⁰¹²³⁴-⁹]{1,2})(?![a-z\d]))?(?![.,-]?\d)"
    rf"(?: ?(?P<times>k|{'|'.join(_POWERS)})(?![a-z克米瓦]))?"
    rf"|(?P<words>(?:{_NUMERAL})(?:(?:[ -]| and )?(?:{_NUMERAL})){{0,20}}+)(?![a-z]))"
    rf"(?: ?(?P<unit>(?:{_UNIT_NAME})(?![a-z])|[a-z]++(?![\d_])|[^\W\d_a-z]))?"
)
# One Chinese numeral, as in 一般 or 十分, is a number only before a measure word or at the end.
_MEASURE = re.compile(r"[到至或个件次人名位条台份项天周年月秒元张家页轮层倍批笔例组种间辆]|小时|分钟|\W|\Z")
_DATE = re.compile(r"(\d{4})[-/年](0?[1-9]|1[0-2])[-/月](\d\d?)日?")
_MONTHS = "january february march april may june july august september october november december"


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
    if not all(map(folded.__contains__, needle.anchors)):
        return
    # Compiling a pattern costs far more than a search, and callers mostly stop at the first place.
    first = folded.find(needle.text)
    if first >= 0 and needle.is_whole(folded, first, first + len(needle.text)):
        yield first, first + len(needle.text)
    position = 0
    while match := needle.pattern.search(folded, position):
        start, end = match.span()
        whole = needle.is_whole(folded, start, end)
        if whole and start != first:
            yield start, end
        position = end if whole else start + 1


def typed_spans(folded: str, value: str, name: str = "") -> Iterator[Span]:
    """Like `spans`, but a number, a quantity, a date or a time may be written another way.

    The `name` of the value may say what its unit is.
    """
    value = fold(value)
    if date := _DATE.fullmatch(value):
        year, month, day = map(int, date.groups())
        word = _MONTHS.split()[month - 1]
        word, nth = f"{word[:3]}(?:{word[3:]})?\\.?", f"0?{day}(?:st|nd|rd|th)?"
        forms = [f"{year} ?[-/.年] ?0?{month} ?[-/.月] ?0?{day}(?:t[\\d:.]+z?| ?日)?"]
        forms += [f"{word} {nth},? {year}", f"{nth} (?:of )?{word},? {year}"]
        pattern = rf"(?<![a-z\d])(?:{'|'.join(forms)})(?![a-z\d])"
        yield from (found.span() for found in re.finditer(pattern, folded))
        return
    if time := re.fullmatch(r"([01]?\d|2[0-3]):([0-5]\d)", value):
        hour, minute = map(int, time.groups())
        past = f"(?::{minute:02})" + "?" * (not minute)
        pattern = rf"0?{hour} ?[点时] ?0?{minute} ?分|{hour % 12 or 12}{past} ?{'ap'[hour > 11]}\.?m\b"
        yield from (found.span() for found in re.finditer(rf"(?<!\d)(?:{pattern})", folded))
    wanted = _QUANTITY.fullmatch(value)
    if (
        not wanted
        or (wanted["words"] and wanted["unit"] not in (None, *_UNITS))
        or (number := _number(wanted)) is None
    ):
        yield from spans(folded, value)
        return
    named = (_UNITS[word] for word in re.findall(r"[a-z]{2,}|毫?秒|分钟|小时", name) if word in _UNITS)
    unit, other = _unit(wanted) or next(named, None), []
    # 3.10 is likely a version, which 3.1 is not.
    may_be_version = re.fullmatch(r"\d\.[1-3]0", value) and not unit
    for found in _QUANTITY.finditer(folded):
        given = _unit(found)
        is_same_unit = given == unit or not (wanted["unit"] and found["unit"])
        is_other_unit = unit and given != unit and given in _UNITS
        if is_other_unit or ((found["times"] or found["power"]) and _number(found) != number):
            other.append(found.start("number"))
        elif given in _LETTERS and _number(found) == number.scaleb(-_LETTERS[given]):
            yield found.span("number")
        elif _number(found) == number and is_same_unit and (given in _UNITS or not may_be_version):
            yield found.start("number"), found.end(0 if wanted["unit"] else "number")
    yield from (span for span in spans(folded, value) if span[0] not in other)


def _unit(found: re.Match[str]) -> str | None:
    unit: str | None = "%" if found["money"] == "百分之" else found["money"] or found["unit"]
    return _UNITS.get(unit or "", unit)


def _number(found: re.Match[str]) -> Decimal | None:
    """What a quantity comes to. An id such as 007 is no number."""
    if digits := found["digits"]:
        power = int(fold(unicodedata.normalize("NFKC", found["power"] or "0")))
        power += {**_POWERS, "k": 3}.get(found["times"], 0)
        return None if re.match(r"0\d", digits) else Decimal(f"{digits.replace(',', '')}e{power}")
    words = re.findall(_NUMERAL, found["words"])
    if len(found["words"]) == 1 and not _MEASURE.match(found.string, found.end("words")):
        return None
    parts: list[int] = []
    for word in words:
        if word in _POWERS:  # it multiplies the smaller parts before it
            scale = 10 ** _POWERS[word]
            larger = [part for part in parts if part >= scale]
            parts = [*larger, (sum(parts) - sum(larger) or 1) * scale]
        elif parts and 0 < parts[-1] < 20 and parts[-1] != 10:  # 三四 is three or four
            return None
        else:
            parts.append(_NUMERALS[word])
    if len(words) > 2 and words[-2] in "百千万" and words[-1] in _NUMERALS:  # 两百五 is 250
        parts[-1] *= 10 ** (_POWERS[words[-2]] - 1)
    return Decimal(sum(parts))


def look_alikes(folded: str, value: str) -> Iterator[Span]:
    """Where the text has something of the value's shape: any number for `30`, `onyx-2` for `COBALT-9145`."""
    value = fold(value).removeprefix("v")
    if (wanted := _QUANTITY.fullmatch(value)) and wanted["digits"]:
        for found in _QUANTITY.finditer(folded):  # "one" is mostly a pronoun or an article
            if found["digits"] or _number(found) not in (None, 1):
                yield found.span("number")
    elif re.search(r"\d", value):
        parts = re.findall(r"[a-z]+|\d+|.", value)
        shape = (
            "[a-z]++" if part.isalpha() else r"\d++" if part.isdigit() else re.escape(part) for part in parts
        )
        yield from (found.span() for found in re.finditer(rf"(?<![a-z\d.])v?{''.join(shape)}", folded))


class _Needle:
    """A value, ready to be searched for."""

    def __init__(self, value: str) -> None:
        text = fold(value).strip().replace("—", "-")
        version = _VERSION.fullmatch(text)
        self.is_version = version is not None
        self.text = version[1] if version else text
        self.is_number = _NUMBER.fullmatch(self.text) is not None
        # Most texts lack the value, and a literal search shows that without compiling a pattern.
        words, digits = (
            re.findall(r"[a-z]+|[\u4e00-\u9fff]", self.text),
            re.findall(r"\d{1,3}(?!\d)", self.text),
        )
        longest = (max(reversed(parts), key=len, default="") for parts in (digits, words))
        self.anchors = tuple(longest) if _is_stable(text) else ("", "")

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


def _is_stable(text: str) -> bool:
    """Whether the text has no accents, which can be stored composed or apart."""
    return unicodedata.normalize("NFC", text) == unicodedata.normalize("NFD", text)


def _is_separator(text: str, at: int) -> bool:
    """Whether the character here separates thousands."""
    return at > 0 and any(
        (match := _FIRST_GROUPS.match(text, start)) and match.end() == at + 4
        for start in range(max(0, at - 3), at)
    )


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
