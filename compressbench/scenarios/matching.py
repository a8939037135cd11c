"""The one rule for whether a text holds a value. It takes time linear in the text."""

import re
import unicodedata
from collections.abc import Iterator
from decimal import Decimal
from functools import cached_property, lru_cache
from itertools import islice, pairwise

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
_HAN = "零一二三四五六七八九两"
_NUMERALS = dict(zip(_ENGLISH.split(), [*range(20), *range(20, 100, 10)], strict=True))
_NUMERALS |= zip(_HAN, [*range(10), 2], strict=True)
_POWERS = {"十": 1, "百": 2, "千": 3, "万": 4, "亿": 8}
_POWERS |= {"hundred": 2, "thousand": 3, "million": 6, "billion": 9}
_TIMES = {"百万": 6, "千万": 7, "万亿": 12, **_POWERS, "k": 3, "mn": 6, "bn": 9}
_LETTERS = {"m": 6, "b": 9}  # these may as well be units
_NUMERAL = "|".join(sorted({*_NUMERALS, *_POWERS}, key=len, reverse=True))
_SAME_UNITS = """%,percent,per cent,pct,百分之;s,sec,secs,second,seconds,秒;ms,milliseconds,毫秒;day,d,days,天
min,mins,minute,minutes,分钟;h,hr,hrs,hour,hours,小时;week,weeks,周;month,mo,months,个月;year,years,年
kb,kilobytes;mb,megabytes;gb,gigabytes;tb,terabytes;g,grams,克;mg,毫克;kg,kilograms,千克,公斤;km,千米,公里
$,usd,dollars,美元;€,eur,euros,欧元;£,gbp,pounds,英镑;¥,￥,cny,rmb,yuan,元,人民币
°c,℃,degrees celsius,摄氏度;°f,℉,degrees fahrenheit,华氏度;‰;lb,lbs"""
_UNITS = {word: same.split(",")[0] for same in re.split("[;\n]", _SAME_UNITS) for word in same.split(",")}
_UNIT_NAME = "|".join(map(re.escape, sorted(_UNITS, key=len, reverse=True)))
_ANY_GROUPS = (
    r"[1-9]\d{0,2}(?:(?:[ _'\u00a0\u2009\u202f]\d{3})+|(?:,\d\d)+,\d{3}|(?:\.\d{3}){2}(?!\.\d))(?!\d)"
)
_QUANTITY = re.compile(
    r"(?<![a-z\d_.-])(?P<money>[$€£¥￥]|(?:usd|eur|gbp|cny|rmb) ?|百分之)?"
    rf"(?P<number>(?P<digits>-?(?:{_ANY_GROUPS}|{_GROUPED}|\d+)(?:\.\d+)?)"
    r"(?:(?:e| ?[x×] ?10(?:\^|(?=[⁻⁰¹²³⁴-⁹])))(?P<power>[-+⁻]?[\d⁰¹²³⁴-⁹]{1,2})(?![a-z\d]))?(?![.,-]?\d)"
    rf"(?: ?(?P<times>{'|'.join(_TIMES)})(?![a-z克米瓦]))?"
    rf"|(?P<words>(?:{_NUMERAL})(?>(?:(?:[ -]| and )?(?:{_NUMERAL})){{0,20}}))(?![a-z]))"
    rf"(?: ?(?P<unit>(?:{_UNIT_NAME})(?![a-z])|[a-z]++(?![\d_])|[^\W\d_a-z]))?"
)
# A multiplier with no number of its own, as in a heading, is that of the bare numbers.
_SCALE = re.compile(rf"(?<![\d{_HAN}十百千万])(?<!\d )(百万|[千万亿]|thousand|[mb]illion)(?![克米瓦一])")
# One Chinese numeral, as in 一般 or 十分, is a number only before a measure word or at the end.
_MEASURE = re.compile(r"[到至或个件次人名位条台份项天周年月秒元张家页轮层倍批笔例组种间辆楼]|小时|分钟|\W|\Z")
_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_PART = rf"(\d{{4}}|\d\d?|(?:{'|'.join(_MONTHS)})(?:r?uary|ch|il|e|y|ust|t?(?:[eo]m?ber)?))(?:st|nd|rd|th)?"
_GAP = r"(?: of | ?[-/.,年月] ?| )"
_DATE = re.compile(rf"(?=(?<![a-z\d])({_PART}{_GAP}{_PART}{_GAP}{_PART}(?:t[\d:.]+z?| ?[日号])?)(?![a-z\d]))")
_TIME = re.compile(
    rf"(?<![a-z\d.十])(?<!\d:)((?:([上下]午|[早晚]上|凌晨) ?)?(\d\d?|[{_HAN}十]{{1,3}})"
    r"(?::(?=\d\d)| ?[点时] ?|\.?(?=(?:\d\d)? ?[ap]\.?m\b))(\d\d?|半)?(?::00| ?分)?"
    r"(?: ?([ap])\.?m\b)?)(?!:?\d)"
)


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


def typed_spans(folded: str, value: str, name: str = "", source: str = "") -> Iterator[Span]:
    """Like `spans`, but a date, a time, a quantity or a phrase may be written another way.

    The value's `name` and its folded `source` may say what its unit and its multiplier are.
    """
    for pattern, read in ((_DATE, _date), (_TIME, _time)):
        if (wanted := pattern.match(value)) and wanted[1] == value and (meant := read(wanted)):
            yield from (found.span(1) for found in pattern.finditer(folded) if read(found) == meant)
            if not re.fullmatch(
                r"(?:0\d|1[3-9]|2\d):\d\d", value
            ):  # 2:30 may be in the afternoon, and 02:30 is not
                yield from spans(folded, value)
            return
    wanted = _QUANTITY.fullmatch(value)
    if wanted and (wanted["digits"] or wanted["unit"] in (None, *_UNITS)) and _number(wanted) is not None:
        yield from _quantity_spans(folded, wanted, name, source)
        return
    yield from spans(folded, value)
    if not re.search(r"[/\\@=]|\.[a-z]|^\W", value):  # in a path or an address, every mark matters
        # Digits that run together make another number, unless they are as many as a phone's.
        gap = "[-_ .]?" if re.fullmatch(r"(?:\d[- ]?){9,}", value) else r"(?:[-_ ]|(?<!\d)|(?!\d))"
        joined = gap.join(map(re.escape, re.split("[-_ ]+", value))).replace(r"\&", "(?:&|and)")
        for found in re.finditer(joined, folded):
            is_twin = " " not in found[0] and holds(source, found[0])  # the source has it as another thing
            if _needle(value).is_whole(folded, *found.span()) and not is_twin:
                yield found.span()


def _date(found: re.Match[str]) -> tuple[int, ...] | None:
    """The year, month and day, unless their order is open, as in 03/04/2025."""
    parts = found.group(2, 3, 4)
    a, b, c = (int(part) if part.isdigit() else _MONTHS.index(part[:3]) + 1 for part in parts)
    if a > 999:
        return a, b, c
    if c > 999 and (parts[0].isalpha() or b > 12):
        return c, a, b
    return (c, b, a) if c > 999 and (parts[1].isalpha() or a > 12 or a == b) else None


def _time(found: re.Match[str]) -> tuple[int, ...] | None:
    hour, half = int(found[3]) if found[3].isdigit() else _spelled(found[3]) or 0, found[2] or found[5]
    hour = hour % 12 + 12 * (half in ("p", "下午", "晚上")) if half else hour
    return hour, 30 if found[4] == "半" else int(found[4] or 0)


def _quantity_spans(folded: str, wanted: re.Match[str], name: str, source: str) -> Iterator[Span]:
    value, number = wanted[0], _number(wanted) or Decimal()
    written = [found for at, _ in islice(spans(source, value), 20) if (found := _QUANTITY.match(source, at))]
    units = {_unit(found) or "" for found in written}  # the source tells only if all its places agree
    named = map(_UNITS.get, re.findall(r"\b(?!min )[a-z]{2,}|毫?秒|分钟|小时", name.replace("_", " ")))
    unit = _unit(wanted) or next(filter(None, named), _UNITS.get("|".join(units)))
    scales = [] if _unit(wanted) or wanted["times"] else _SCALE.findall(f"{name} {source}")
    scales += [found["times"] for found in written if found["times"] and not wanted["times"]]
    same = {number, *(number.scaleb(_TIMES[scale]) for scale in scales)}
    may_be_version, other = re.fullmatch(r"\d\.[1-3]0", value) and not unit, set[int]()  # 3.10 is not 3.1
    for found in _QUANTITY.finditer(folded):
        given, amount = _unit(found), _number(found)
        is_same_unit = given == unit or not (wanted["unit"] and found["unit"])
        if found["unit"] in _LETTERS and amount and amount.scaleb(_LETTERS[found["unit"]]) in same:
            yield found.span("number")
        elif amount not in same or (unit and given != unit and given in _UNITS):
            other.update(range(*found.span("number")))
        elif is_same_unit and (given in _UNITS or not may_be_version):
            yield found.start("number"), found.end(0 if wanted["unit"] else "number")
    yield from (span for span in spans(folded, value) if span[0] not in other)


def _unit(found: re.Match[str]) -> str | None:
    return _UNITS.get(unit := (found["money"] or found["unit"] or "").strip(), unit) or None


def _number(found: re.Match[str]) -> Decimal | None:
    """What a quantity comes to. An id such as 007 is no number."""
    if digits := found["digits"]:
        power = int(fold(unicodedata.normalize("NFKC", found["power"] or "0")))
        digits = re.sub(r"[^\d-]" if digits.count(".") > 1 else r"[^\d.-]", "", digits)
        power += _TIMES.get(found["times"], 0)
        return None if re.match(r"0\d", digits) else Decimal(f"{digits}e{power}")
    is_number = len(found["words"]) > 1 or _MEASURE.match(found.string, found.end("words"))
    return Decimal(total) if is_number and (total := _spelled(found["words"])) is not None else None


def _spelled(text: str) -> int | None:
    words, parts = re.findall(_NUMERAL, text), list[int]()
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
    return sum(parts)


def look_alikes(folded: str, value: str) -> Iterator[Span]:
    """Where the text has something of the value's shape: any number for `30`, `onyx-2` for `COBALT-9145`."""
    value = fold(value).removeprefix("v")
    if (wanted := _QUANTITY.fullmatch(value)) and wanted["digits"]:
        for found in _QUANTITY.finditer(folded):  # "one" is mostly a pronoun or an article
            is_other_kind = len({_unit(wanted), _unit(found)} & _UNITS.keys()) > 1
            if not is_other_kind and (found["digits"] or _number(found) not in (None, 1)):
                yield found.start("number"), found.end(0 if _unit(found) == _unit(wanted) else "number")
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
