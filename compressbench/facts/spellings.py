"""Other ways in which an answer may write a value: dates, times, quantities and phrases. Texts are folded."""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from itertools import islice

from compressbench.facts.labels import words_in
from compressbench.facts.matching import GROUPED, Span, fold, holds, is_whole, overlaps, spans

Unit = tuple[int, Decimal]
"""The number of a measure, such as time, and the unit's size in that measure."""

TRUTH = dict.fromkeys(("yes", "true", "是", "是的"), True)
TRUTH |= dict.fromkeys(("no", "false", "否", "不是"), False)
_TRUTH_WORD = re.compile(r"\b(?:yes|true|no|false)\b|不是|是的|是(?!否)|(?<!是)否", re.ASCII)

_ENGLISH = """zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen
sixteen seventeen eighteen nineteen twenty thirty forty fifty sixty seventy eighty ninety"""
_RANKS = "first second third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth"
_ORDINALS = {word: number for number, word in enumerate(_RANKS.split(), 1)}
_HAN = "零一二三四五六七八九两"
_NUMERALS = dict(zip(_ENGLISH.split(), [*range(20), *range(20, 100, 10)], strict=True))
_NUMERALS |= zip(_HAN, [*range(10), 2], strict=True)
_NUMERALS |= {"twice": 2, "a single": 1, "a dozen": 12}
_NONE = ("none", "no", "nil", "没有", "无")
_POWERS = {"十": 1, "百": 2, "千": 3, "万": 4, "亿": 8}
_POWERS |= {"hundred": 2, "thousand": 3, "million": 6, "billion": 9}
_TIMES = {"百万": 6, "千万": 7, "万亿": 12, **_POWERS, "k": 3, "mn": 6, "bn": 9}
_LETTERS = {"m": 6, "b": 9}  # these may as well be units
_NUMERAL = "|".join(sorted({*_NUMERALS, *_POWERS}, key=len, reverse=True))
# A line for each measure. Each unit has its size, and then its names.
_MEASURES = """1 %,percent,per cent,pct,百分之;0.1 ‰
0.001 ms,milliseconds,毫秒;1 s,sec,secs,second,seconds,秒;60 min,mins,minute,minutes,分钟;\
3600 h,hr,hrs,hour,hours,小时,个小时;86400 d,day,days,天;604800 week,weeks,周
1 mo,month,months,个月;12 year,years,yr,yrs,年
1 bytes,字节;1e3 kb,kib,kilobytes;1e6 mb,mib,megabytes;1e9 gb,gib,gigabytes;1e12 tb,tib,terabytes
0.000001 mcg,ug,μg,micrograms,微克;0.001 mg,milligrams,毫克;\
1 g,grams,克;1000 kg,kilos,kilograms,千克,公斤;1000000 tonnes,吨
0.001 mm,毫米;0.01 cm,厘米;1 m,metres,meters,米;1000 km,kilometres,kilometers,千米,公里
1 w,watts,瓦;1000 kw,kilowatts,千瓦
1 ml,millilitres,milliliters,毫升;1000 l,litres,liters,升
1 $,usd,dollar,dollars,美元\n1 €,eur,euro,euros,欧元\n1 £,gbp,pounds,英镑\n1 ¥,￥,cny,rmb,yuan,元,块,人民币
1 °c,℃,c,degrees celsius,摄氏度,度\n1 °f,℉,degrees fahrenheit,华氏度\n1 lb,lbs\n1 mi,miles,英里"""
_UNITS = {
    name: (measure, Decimal(size))
    for measure, line in enumerate(_MEASURES.split("\n"))
    for size, names in (unit.split(" ", 1) for unit in line.split(";"))
    for name in names.split(",")
}
_BYTES = _UNITS["bytes"][0]
_UNIT_NAME = "|".join(map(re.escape, sorted(_UNITS, key=len, reverse=True)))
_ANY_GROUPS = (
    r"[1-9]\d{0,2}(?:(?:[ _'\u00a0\u2009\u202f]\d{3})+|(?:,\d\d)+,\d{3}|(?:\.\d{3}){2}(?!\.\d))(?!\d)"
)
_QUANTITY = re.compile(
    r"(?<![a-z\d_])(?<![a-z\d][.-])(?P<money>(?:[$€£¥￥]|usd|eur|gbp|cny|rmb) ?|百分之)?"
    rf"(?P<number>(?P<digits>-?(?:{_ANY_GROUPS}|{GROUPED}|\d+|(?=\.\d))(?:\.\d+)?)"
    r"(?:(?:e| ?[x×] ?10(?:\^|(?=[⁻⁰¹²³⁴-⁹])))(?P<power>[-+⁻]?[\d⁰¹²³⁴-⁹]{1,2})(?![a-z\d]))?(?![.,-]?\d)"
    rf"|(?P<words>(?:{_NUMERAL})(?>(?:(?:[ -]| and )?(?:{_NUMERAL})){{0,20}}))"
    rf"(?:(?: point|点)(?P<decimals>(?: ?(?:{'|'.join(_NUMERALS)})(?![a-z]))+))?(?![a-z]))"
    rf"(?: ?(?P<times>{'|'.join(_TIMES)})(?![a-z克米瓦]))?"
    rf"(?:[ -]?(?P<unit>(?:{_UNIT_NAME})(?![a-z])|[a-z]++(?![\d_])|[^\W\d_a-z]))?"
)
_DECIMAL_COMMA = re.compile(r"(?<![\d.,])\d+(?:[. ]\d{3})*,\d\d?(?![.,]?\d)")
# A multiplier with no number of its own, as in a heading, is that of the bare numbers.
_SCALE = re.compile(rf"(?<![\d{_HAN}十百千万])(?<!\d )(百万|[千万亿]|thousand|[mb]illion)(?![克米瓦一])")
# One Chinese numeral, as in 一般 or 十分, is a number only before a measure word or at the end.
_COUNTED = re.compile(
    r"[到至或个件次人名位条台份项天周年月秒元张家页轮层倍批笔例组种间辆楼号站级岁晚箱片本]|小时|分钟|\W|\Z"
)
_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_MONTH = rf"(?:{'|'.join(_MONTHS)})(?:r?uary|ch|il|e|y|ust|t?(?:[eo]m?ber)?)"
_PART = rf"(\d{{4}}|\d\d?|{_MONTH}|[{_HAN}十]{{1,4}}|{'|'.join(_ORDINALS)})(?:st|nd|rd|th)?"
_GAP = r"(?: of | ?[-/.,年月] ?| )"
_DATE = re.compile(rf"(?=(?<![a-z\d])({_PART}{_GAP}{_PART}{_GAP}{_PART}(?:t[\d:.]+z?| ?[日号])?)(?![a-z\d]))")
_DAY = re.compile(
    rf"(?<![a-z\d])(?=\S+ (?:of )?{_MONTH}|{_MONTH}|\w{{1,2}} ?月)({_PART}{_GAP}{_PART})(?![a-z\d])"
)
_ANY_YEAR = 2000
_TIME = re.compile(
    rf"(?:(?<![a-z\d.十])|(?<=\dt))(?<!\d:)((?:([上中下]午|[早晚]上|凌晨|傍晚) ?)?(\d\d?|[{_HAN}十]{{1,3}})"
    r"(?:[:h](?=\d\d)| ?[点时] ?| o'clock|\.?(?=(?:\d\d)? ?[ap]\.?m\b))"
    rf"(\d\d?|半|[{_HAN}十]{{2,3}})?(?::(\d\d)| ?分)?"
    r"(?: ?([ap])\.?m\b)?)(?!:?\d)"
)
_FALL = re.compile(
    r"(?:(?:fell|down|dropped|decreased?|declined?|loss|minus)(?: by| of)? "
    r"|(?:下[降跌滑]|减少|亏损|零下)了? ?)\Z"
)
_PHONE_GAP = "[-. ()]{0,2}"
_PHONE = re.compile(r"1[3-9]\d{9}|(?=.*[- ])[+(]?(?:\d[- ()]{0,2}){9,15}")  # bare, only a Chinese mobile's
_SWITCH = ("on|enabled|true|开启|启用", "off|disabled|false|关闭|禁用")
_IDENTIFIER = re.compile(r"\b[a-z]++(?:[-_][a-z]++)++(?![./]\w)")
_PLACE_NUMBER = rf"(?<![{_HAN}十百])[{_HAN}](?=[号楼层期级栋区])"
_ADDRESS = re.compile(r"[/\\@=]|\.[a-z]|^\W")  # in a path or an address, every mark matters
_OPTIONAL = re.compile(
    r"^(?:the |(?:dr|mr|ms|mrs|prof)\.? |https?://)|(?:,? (?:inc|ltd|limited|llc|gmbh)\.?|[市区县省]|/)$"
)
_LIST_GAP = re.compile(r",? and |, ?|、|和")


def is_spelling(given: str, value: str, name: str = "", source: str = "", quoted: str = "") -> bool:
    """Whether `given` is the value and no more, but for words of its name and the word for what it counts.

    That is the word after the value in the `source`, or in the text from which `given` was `quoted`.
    """
    given = given.rstrip(" .。!;,").removeprefix("./")
    if given == value:
        return True
    allowed = {"the", "v", "version", "license", *"个日号", *re.split(r"[\W_]+", name)}
    for text in (source, quoted):
        for _, end in islice(spans(text, value), 20):
            allowed.update(re.findall(r"\A ?([a-z]+|\w)", text[end : end + 20]))
    for text in (given, _OPTIONAL.sub("", given)):
        for start, end in spellings(text, value, name, source):
            if allowed.issuperset(f"{text[:start]} {text[end:]}".split()):
                return True
    return False


def spellings(text: str, value: str, name: str = "", source: str = "") -> Iterator[Span]:
    """Each place where the text gives the value, compared by its type.

    The value's `name` and its `source`, the files, may say what its unit, its multiplier or its year is.
    """
    if value in TRUTH:
        return _same_truths(text, value)
    if _full_date(value) or _day_without_year(value):
        return _same_dates(text, value, source)
    if wanted := _TIME.fullmatch(value):
        return _same_times(text, wanted)
    if _PHONE.fullmatch(value):
        return _same_phones(text, value)
    if re.fullmatch(r"\d+\.\d+", value) and re.search("version|release|版本", name):
        return spans(text, value)
    if wanted := _quantity(_DECIMAL_COMMA.sub(_with_point, value)):
        return _Amount.read(wanted, name, source).places(text)
    if same := next((words for words in _SWITCH if value in words.split("|")), None):
        return (found.span() for found in re.finditer(rf"(?<![a-z])已?(?:{same})(?![a-z])", text))
    if _ADDRESS.search(value):
        return _same_addresses(text, value)
    return _same_phrases(text, value, name, source)


def look_alikes(text: str, value: str, source: str = "") -> list[Span]:
    """Where the text has something of the value's shape: any number for `30`, `onyx-2` for `cobalt-9145`."""
    if any(span == (0, len(value)) for span, _ in _dates(value)):
        return [span for span, _ in _dates(text)]
    if wanted := _quantity(value):
        return _like_quantities(text, wanted)
    if shape := _shape(value):
        return [found.span() for found in re.finditer(shape, text)]
    if not _IDENTIFIER.fullmatch(value):
        return []
    # Words have no shape, but the files may have names that are built alike.
    names = _IDENTIFIER.finditer(text)
    return [
        found.span() for found in names if holds(source, found[0]) or words_in(found[0]) & words_in(value)
    ]


def _like_quantities(text: str, wanted: re.Match[str]) -> list[Span]:
    moments = [*(span for span, _ in _dates(text)), *(found.span() for found in _TIME.finditer(text))]
    found = (_span(number, wanted) for number in _QUANTITY.finditer(text) if _may_compete(wanted, number))
    return [span for span in found if not overlaps(span, moments)]


def _may_compete(wanted: re.Match[str], found: re.Match[str]) -> bool:
    """Not a quantity of another measure. "One" is mostly a pronoun or an article."""
    measures = {unit[0] for unit in (_unit(wanted), _unit(found)) if unit}
    is_share = _unit(found) == _UNITS["%"] != _unit(wanted)
    is_bare_word = found["words"] and _unit(wanted) and not _unit(found)  # the "twice" of "twice for 10 days"
    is_number = bool(found["digits"] or _number(found) not in (None, 1))
    return len(measures) < 2 and is_number and not (is_share or is_bare_word)


def _shape(value: str) -> str | None:
    """A pattern for values that are built like this one, unless it is made of words."""
    for pattern in (_TIME.pattern, "|".join(_ORDINALS)):
        if re.fullmatch(pattern, value):
            return pattern
    if re.fullmatch(r"(?=.*\d)[\da-f]{6,}", value):
        shape = r"(?=[a-f]*\d)[\da-f]{6,}"
    elif "@" in value:
        shape = r"[\w.-]+@[\w.-]*\w"
    elif value.startswith("/") or "://" in value:
        shape = r"(?:https?:/)?/[a-z\d_./-]*[a-z\d]"
    elif re.search(r"\d", value):
        shape = re.sub(r"[a-z]+|\d+|.", _piece_shape, value.removeprefix("v"))
    else:
        return None
    return rf"(?<![a-z\d.])v?{shape}"


def _piece_shape(piece: re.Match[str]) -> str:
    if piece[0].isdigit():
        return r"\d++"
    return "[a-z]++" if piece[0].isalpha() else re.escape(piece[0])


def _same_truths(text: str, value: str) -> Iterator[Span]:
    return (found.span() for found in _TRUTH_WORD.finditer(text) if TRUTH[found[0]] == TRUTH[value])


def _full_date(value: str) -> tuple[int, ...] | None:
    found = _DATE.match(value)
    return _date(*found.group(2, 3, 4)) if found and found[1] == value else None


def _same_dates(text: str, value: str, source: str) -> Iterator[Span]:
    yield from spans(text, value)
    if date := _full_date(value):
        yield from (span for span, given in _dates(text, date[0], source) if given == date)
        yield from spans(text, "{}{:02}{:02}".format(*date))
    else:
        day = _day_without_year(value)
        yield from (span for span, given in _dates(text, _ANY_YEAR) if given and given[1:] == day)


def _same_times(text: str, wanted: re.Match[str]) -> Iterator[Span]:
    yield from (found.span() for found in _TIME.finditer(text) if _time(found) == _time(wanted))
    if not re.fullmatch(r"(?:0\d|1[3-9]|2\d):\d\d", wanted[0]):  # 2:30 may be in the afternoon; 02:30 is not
        yield from spans(text, wanted[0])


def _same_phones(text: str, value: str) -> Iterator[Span]:
    yield from spans(text, value)
    digits = _PHONE_GAP.join(re.findall(r"\d", value))
    for found in re.finditer(rf"(?<![\w.-])(?:\+\d{{1,3}} ?)?[+(]?{digits}(?![.-]?\d)", text, re.ASCII):
        yield found.span()


def _same_addresses(text: str, value: str) -> Iterator[Span]:
    """A path is not given by a longer one that holds it."""
    for start, end in spans(text, _OPTIONAL.sub("", value) or value):
        has_parent = value[0] == "/" and re.match("[a-z]", text[start - 1 : start])
        has_child = "/" in value and re.match(r"/\w", text[end : end + 2], re.ASCII)
        if not (has_parent or has_child):
            yield start, end


def loose_spans(text: str, phrase: str) -> Iterator[Span]:
    """Where the phrase stands whatever its accents and word gaps: `admin port`, `admin_port`, `adminport`."""
    places = [at for at, character in enumerate(text) if character not in " _-"]
    letters, wanted = (_unaccented(re.sub("[ _-]", "", each)) for each in (text, phrase))
    at = letters.find(wanted) if wanted else -1
    while at >= 0:
        yield places[at], places[at + len(wanted) - 1] + 1
        at = letters.find(wanted, at + 1)


def _unaccented(text: str) -> str:
    if text.isascii():
        return text
    return "".join(unicodedata.normalize("NFD", letter)[0] if letter < "ɐ" else letter for letter in text)


def _same_phrases(text: str, value: str, name: str, source: str) -> Iterator[Span]:
    """Words that only say what kind of thing it is make no difference: `Room C117`, `Apache License 2.0`."""
    yield from spans(text, value)
    yield from _same_list(text, value)
    kinds, core = {"version", "license", "licence", *re.split(r"[\W_]+", name)}, _OPTIONAL.sub("", value)
    if re.search(r"\d", value):
        text = re.sub(r"[a-z]{3,}|[()]", lambda w: " " * len(w[0]) if w[0] in {*kinds, *"()"} else w[0], text)
        core = " ".join(word for word in core.split() if word not in kinds)
        kind, _, number = core.partition("-")
        core = number if kind in kinds and number.isdigit() else core  # the batch `batch-77` is 77
    if not value.isascii():  # 3楼 is 三楼
        text, core = (re.sub(_PLACE_NUMBER, lambda n: str(_NUMERALS[n[0]]), each) for each in (text, core))
    for form in _phrase_forms(core):
        for start, end in loose_spans(text, form):
            if _is_same_phrase(text[start:end], core, source) and is_whole(text, (start, end), form):
                yield start, end


def _phrase_forms(core: str) -> set[str]:
    """The phrase, with a person's names in either order, and a weekday's short name and plural."""
    if len(core) < 2:
        return set()
    forms = {core, core.replace("&", "and"), core.replace(":", "-")}
    first, _, last = core.rpartition(" ")
    if first and not re.search(r"\d", core):
        forms.add(f"{last} {first[:-1]}" if first.endswith(",") else f"{last},{first}")
    if re.fullmatch("[a-z]{3,6}day", core):
        forms |= {core[:3], f"{core}s"}
    return forms


def _is_same_phrase(given: str, core: str, source: str) -> bool:
    """Other word gaps must not regroup its digits, nor spell another thing that the files name."""
    if " " not in given and given != core and holds(source, given):
        return False
    is_phone = re.fullmatch(r"[+a-z]*(?:\d[- ]?){9,}", core)
    return bool(is_phone) or re.findall(r"\d+", given) == re.findall(r"\d+", core)


def _same_list(text: str, value: str) -> Iterator[Span]:
    """A list may come in any order."""
    items = _LIST_GAP.split(value)
    if len(items) < 2:
        return
    if places := sorted(span for item in items for span in islice(spans(text, item or value), 1)):
        start, end = places[0][0], places[-1][1]
        if sorted(_LIST_GAP.split(text[start:end].replace("\n", ","))) == sorted(items):
            yield start, end


def _dates(text: str, year: int = 0, source: str = "") -> list[tuple[Span, tuple[int, ...] | None]]:
    """A date with no year has `year`, unless the source has dates of another."""
    full = [(found.span(1), _date(*found.group(2, 3, 4))) for found in _DATE.finditer(text)]
    full = [
        (span, date) for span, date in full if date or re.fullmatch(r"\d\d?/\d\d?/\d{4}", text[slice(*span)])
    ]
    days = [found for found in _DAY.finditer(text) if not overlaps(found.span(), (span for span, _ in full))]
    if days and set(re.findall(r"(?<![\d-])(?:19|20)\d\d(?=[-/年]|\b)", f"{source} {text}")) - {str(year)}:
        year = 0
    parts = (
        found.group(3, 2) if found[3].isascii() and found[3].isalpha() else found.group(2, 3)
        for found in days
    )
    return full + [(found.span(), _date(str(year), *part)) for found, part in zip(days, parts, strict=True)]


def _day_without_year(value: str) -> tuple[int, ...] | None:
    if not _DAY.fullmatch(value.rstrip("日号")) or re.search(r"\d{4}", value):
        return None
    return next((date[1:] for _, date in _dates(value, _ANY_YEAR) if date), None)


def _date(*parts: str) -> tuple[int, ...] | None:
    """The year, month and day, unless their order is open, as in 03/04/2025."""
    a, b, c = (_MONTHS.index(part[:3]) + 1 if part[:3] in _MONTHS else _whole(part) for part in parts)
    if a > 999:
        return (a, b, c) if b <= 12 and c <= 31 else None
    if c > 999 and (parts[0][:3] in _MONTHS or b > 12):
        return c, a, b
    return (c, b, a) if c > 999 and (parts[1].isalpha() or a > 12 or a == b) else None


def _time(found: re.Match[str]) -> tuple[int, int, int]:
    hour, half = _whole(found[3]), found[2] or found[6]
    hour = hour % 12 + 12 * (half in ("p", "中午", "下午", "傍晚", "晚上")) if half else hour
    return hour, 30 if found[4] == "半" else _whole(found[4] or "0"), int(found[5] or 0)


def _whole(text: str) -> int:
    return int(text) if text.isdigit() else _ORDINALS.get(text) or _spelled(text) or 0


def _quantity(value: str) -> re.Match[str] | None:
    found = _QUANTITY.fullmatch(value)
    is_id = re.fullmatch(r"\d+[a-z]", value) and value[-1] in "abcef"  # seat 23A
    is_quantity = (
        found
        and not is_id
        and (found["digits"] or found["unit"] in _UNITS or _COUNTED.match(found["unit"] or ""))
    )
    return found if found and is_quantity and _number(found) is not None else None


@dataclass(frozen=True)
class _Amount:
    """A fact's value as a quantity. `numbers` has its own, and that times any multiplier in the files."""

    written: re.Match[str]
    number: Decimal
    numbers: frozenset[Decimal]
    unit: Unit | None

    @classmethod
    def read(cls, written: re.Match[str], name: str, source: str) -> "_Amount":
        number = _number(written) or Decimal()
        places = (_QUANTITY.match(source, at) for at, _ in islice(spans(source, written[0]), 20))
        in_source = list(filter(None, places))
        scales = []
        if not written["times"]:
            scales = [found["times"] for found in in_source if found["times"]]
            if not _unit(written):
                scales += _SCALE.findall(f"{name} {source}")
        numbers = frozenset({number, *(number.scaleb(_TIMES[scale]) for scale in scales)})
        return cls(written, number, numbers, _unit(written) or _implied_unit(name, in_source))

    def places(self, text: str) -> Iterator[Span]:
        value = self.written[0]
        if "." in value or re.search(r",00\b", text):
            text = _DECIMAL_COMMA.sub(_with_point, text)
        may_be_version = re.fullmatch(r"\d\.[1-3]0", value) and not self.unit  # 3.10 is not 3.1
        other: set[int] = set()
        for found in _QUANTITY.finditer(text):
            if not self._equals(found):
                other.update(range(*found.span()))
            elif _unit(found) or not may_be_version:
                yield _span(found, self.written)
        yield from (span for span in spans(text, value) if span[0] not in other)
        yield from self._as_words(text)

    def _as_words(self, text: str) -> Iterator[Span]:
        """Where it stands as "none", or as an ordinal, such as the "third" of "the third floor"."""
        for found in re.finditer(r"\b(?:[a-z]+|\d+(?:st|nd|rd|th))\b|没有|无", text):
            number = 0 if found[0] in _NONE else _ORDINALS.get(found[0])
            if number == self.number or found[0][:-2] == self.written[0]:
                yield found.span()

    def _equals(self, found: re.Match[str]) -> bool:
        if (amount := _number(found)) is None:
            return False
        if self.number < 0 < amount and _FALL.search(found.string, max(0, found.start() - 20), found.start()):
            amount = -amount
        word, given = found["unit"], self._unit_of(found)
        if word in _LETTERS and amount.scaleb(_LETTERS[word]) in self.numbers:
            return True
        if word in (f"{self.written['unit']}b", f"{self.written['unit']}ib"):  # 120G
            return amount in self.numbers
        if self.unit and given:
            return any(_is_same_size(amount, given, number, self.unit) for number in self.numbers)
        if _UNITS["%"] in (self.unit, given) and amount not in self.numbers:  # 12.5% is 0.125
            return min(amount, self.number) < 1 and (amount / 100 if given else amount * 100) == self.number
        return amount in self.numbers and self._counts_the_same(word, given)

    def _unit_of(self, found: re.Match[str]) -> Unit | None:
        """A lone letter, as in 64G or 15m, stands for the unit that fits this amount's measure."""
        if self.unit and found["unit"] in ("k", "m", "g", "t"):
            for rest in ("b", "in"):
                if (meant := _UNITS.get(found["unit"] + rest)) and meant[0] == self.unit[0]:
                    return meant
        return _unit(found)

    def _counts_the_same(self, word: str | None, given: Unit | None) -> bool:
        """Of units that are not in the table, 3件 is 3个 and MPa is megapascals."""
        words = sorted({one.rstrip("s") for one in (self.written["unit"], word) if one}, key=len)
        if len(words) < 2:
            return True
        short, long = words
        return not (self.unit or given) and (not long.isascii() or bool(re.match(".*".join(short), long)))


def _implied_unit(name: str, in_source: list[re.Match[str]]) -> Unit | None:
    """The unit that a fact's name has, or else the one that all the value's places in the files agree on."""
    for word in re.findall(r"\b(?!min )[a-z]{2,}|毫?秒|分钟|小时|天", name.replace("_", " ")):
        if word in _UNITS:
            return _UNITS[word]
    units = set(map(_unit, in_source))
    return units.pop() if len(units) == 1 else None


def _is_same_size(amount: Decimal, unit: Unit, other: Decimal, other_unit: Unit) -> bool:
    if unit[0] != other_unit[0]:
        return False
    if unit[0] == _BYTES:  # a kilobyte is 1,000 bytes, or 1,024
        binary, other_binary = (Decimal(1024) ** (size.adjusted() // 3) for _, size in (unit, other_unit))
        if amount * binary == other * other_binary:
            return True
    return amount * unit[1] == other * other_unit[1]


def _with_point(found: re.Match[str]) -> str:
    return found[0].replace(".", " ").replace(",", ".")


def _span(found: re.Match[str], wanted: re.Match[str]) -> Span:
    """With the word after the number only if that is a unit."""
    is_unit = found["unit"] in _UNITS or (wanted["unit"] and found["unit"] == wanted["unit"])
    return found.start(), found.end() if is_unit else max(found.end("number"), found.end("times"))


def _unit(found: re.Match[str]) -> Unit | None:
    return _UNITS.get((found["money"] or found["unit"] or "").strip())


def _number(found: re.Match[str]) -> Decimal | None:
    """What a quantity comes to. An id such as 007 is no number."""
    power = int(fold(unicodedata.normalize("NFKC", found["power"] or "0"))) + _TIMES.get(found["times"], 0)
    if digits := found["digits"]:
        digits = re.sub(r"[^\d-]" if digits.count(".") > 1 else r"[^\d.-]", "", digits)
        return None if re.match(r"0\d", digits) else Decimal(f"{digits}e{power}")
    is_number = len(found["number"]) > 1 or found["money"] or _COUNTED.match(found.string, found.end("words"))
    if not is_number or (total := _spelled(found["words"])) is None:
        return None
    decimals = "".join(str(_NUMERALS.get(word, 0)) for word in re.findall(_NUMERAL, found["decimals"] or ""))
    return Decimal(f"{total}.{decimals}e{power}")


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
