"""Other ways in which an answer may write a value: dates, times, quantities and phrases. Texts are folded."""

import re
import unicodedata
from collections.abc import Iterator
from decimal import Decimal
from itertools import islice

from compressbench.facts.matching import GROUPED, Span, fold, holds, is_whole, overlaps, spans
from compressbench.facts.wording import stems

_ENGLISH = """zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen
sixteen seventeen eighteen nineteen twenty thirty forty fifty sixty seventy eighty ninety"""
_RANKS = "first second third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth"
_ORDINALS = {word: number for number, word in enumerate(_RANKS.split(), 1)}
_HAN = "零一二三四五六七八九两"
_NUMERALS = dict(zip(_ENGLISH.split(), [*range(20), *range(20, 100, 10)], strict=True))
_NUMERALS |= zip(_HAN, [*range(10), 2], strict=True)
_NUMERALS |= {"twice": 2, "a single": 1, "a dozen": 12}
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


def spellings(text: str, value: str, name: str = "", source: str = "") -> Iterator[Span]:
    """Each place where the text gives the value, compared by its type.

    The value's `name` and its `source`, the files, may say what its unit, its multiplier or its year is.
    """
    if (wanted := _DATE.match(value)) and wanted[1] == value and (date := _date(*wanted.group(2, 3, 4))):
        yield from (span for span, given in _dates(text, date[0], source) if given == date)
        yield from spans(text, value)
        yield from spans(text, "{}{:02}{:02}".format(*date))
    elif day := _day_without_year(value):
        yield from (span for span, given in _dates(text, _ANY_YEAR) if given and given[1:] == day)
        yield from spans(text, value)
    elif wanted := _TIME.fullmatch(value):
        yield from (found.span() for found in _TIME.finditer(text) if _time(found) == _time(wanted))
        if not re.fullmatch(r"(?:0\d|1[3-9]|2\d):\d\d", value):  # 2:30 may be in the afternoon; 02:30 is not
            yield from spans(text, value)
    elif _PHONE.fullmatch(value):
        digits = _PHONE_GAP.join(re.findall(r"\d", value))
        found = re.finditer(rf"(?<![\w.-])(?:\+\d{{1,3}} ?)?[+(]?{digits}(?![.-]?\d)", text, re.ASCII)
        yield from (*spans(text, value), *(number.span() for number in found))
    elif wanted := _quantity(_DECIMAL_COMMA.sub(_with_point, value)):
        yield from _quantities(text, wanted, name, source)
    elif same := next((words for words in _SWITCH if value in words.split("|")), None):
        yield from spans(text, value)
        yield from (found.span(1) for found in re.finditer(rf"(?m): ?已?({same})(?: ?\(.*)?\W*$", text))
    elif _ADDRESS.search(value):
        for start, end in spans(text, _OPTIONAL.sub("", value) or value):
            is_deeper = value[0] == "/" and re.match("[a-z]", text[start - 1 : start])
            if not (is_deeper or ("/" in value and re.match(r"/\w", text[end : end + 2], re.ASCII))):
                yield start, end
    else:
        yield from _phrases(text, value, name, source)


def look_alikes(text: str, value: str, source: str = "") -> list[Span]:
    """Where the text has something of the value's shape: any number for `30`, `onyx-2` for `cobalt-9145`."""
    if any(span == (0, len(value)) for span, _ in _dates(value)):
        return [span for span, _ in _dates(text)]
    if _TIME.fullmatch(value):
        return [found.span() for found in _TIME.finditer(text)]
    if re.fullmatch("|".join(_ORDINALS), value):
        return [found.span() for found in re.finditer("|".join(_ORDINALS), text)]
    if wanted := _quantity(value):
        moments = [*(span for span, _ in _dates(text)), *(found.span() for found in _TIME.finditer(text))]
        found = (number for number in _QUANTITY.finditer(text) if _may_compete(wanted, number))
        return [span for span in (_span(number, wanted) for number in found) if not overlaps(span, moments)]
    if re.fullmatch(r"(?=.*\d)[\da-f]{6,}", value):
        shape = r"(?=[a-f]*\d)[\da-f]{6,}"
    elif value.startswith("/") or "://" in value or "@" in value:
        shape = r"[\w.-]+@[\w.-]*\w" if "@" in value else r"(?:https?:/)?/[a-z\d_./-]*[a-z\d]"
    elif re.search(r"\d", value):
        parts = re.findall(r"[a-z]+|\d+|.", value.removeprefix("v"))
        shape = "".join("[a-z]++" if p.isalpha() else r"\d++" if p.isdigit() else re.escape(p) for p in parts)
    else:  # words have no shape, but the files may have names that are built alike
        names = _IDENTIFIER.finditer(text) if _IDENTIFIER.fullmatch(value) else ()
        return [found.span() for found in names if holds(source, found[0]) or stems(found[0]) & stems(value)]
    return [found.span() for found in re.finditer(rf"(?<![a-z\d.])v?{shape}", text)]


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


def _phrases(text: str, value: str, name: str, source: str) -> Iterator[Span]:
    """Words that only say what kind of thing it is make no difference: `Room C117`, `Apache License 2.0`."""
    yield from spans(text, value)
    kinds, core = {"version", "license", "licence", *re.split(r"[\W_]+", name)}, _OPTIONAL.sub("", value)
    if re.search(r"\d", value):
        text = re.sub(r"[a-z]{3,}|[()]", lambda w: " " * len(w[0]) if w[0] in {*kinds, *"()"} else w[0], text)
        core = " ".join(word for word in core.split() if word not in kinds)
    if not value.isascii():  # 3楼 is 三楼
        text, core = (re.sub(_PLACE_NUMBER, lambda n: str(_NUMERALS[n[0]]), each) for each in (text, core))
    if len(core) < 2:
        return
    first, _, last = core.rpartition(" ")
    digits, is_phone = re.findall(r"\d+", core), re.fullmatch(r"[+a-z]*(?:\d[- ]?){9,}", core)
    forms = {core, core.replace("&", "and"), core.replace(":", "-")}
    if first and not digits:
        forms.add(f"{last} {first[:-1]}" if first.endswith(",") else f"{last},{first}")
    for form in forms | ({core[:3], f"{core}s"} if re.fullmatch("[a-z]{3,6}day", core) else set()):
        for start, end in loose_spans(text, form):
            given = text[start:end]
            is_twin = " " not in given and given != core and holds(source, given)  # another thing there
            is_same = is_phone or re.findall(r"\d+", given) == digits
            if is_same and not is_twin and is_whole(text, (start, end), form):
                yield start, end
    if len(items := _LIST_GAP.split(value)) > 1:  # a list may come in any order
        places = sorted(span for item in items for span in islice(spans(text, item or value), 1))
        start, end = (places[0][0], places[-1][1]) if places else (0, 0)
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


def _quantities(text: str, wanted: re.Match[str], name: str, source: str) -> Iterator[Span]:
    value, number = wanted[0], _number(wanted) or Decimal()
    written = [found for at, _ in islice(spans(source, value), 20) if (found := _QUANTITY.match(source, at))]
    named = map(_UNITS.get, re.findall(r"\b(?!min )[a-z]{2,}|毫?秒|分钟|小时|天", name.replace("_", " ")))
    units = {_unit(found) for found in written}  # the source tells only if all its places agree
    unit = _unit(wanted) or next(filter(None, named), units.pop() if len(units) == 1 else None)
    scales = [] if _unit(wanted) or wanted["times"] else _SCALE.findall(f"{name} {source}")
    scales += [found["times"] for found in written if found["times"] and not wanted["times"]]
    same = {number, *(number.scaleb(_TIMES[scale]) for scale in scales)}
    may_be_version, other = re.fullmatch(r"\d\.[1-3]0", value) and not unit, set[int]()  # 3.10 is not 3.1
    if "." in value or re.search(r",00\b", text):
        text = _DECIMAL_COMMA.sub(_with_point, text)
    for found in _QUANTITY.finditer(text):
        given, amount = _unit(found), _number(found) or Decimal()
        if number < 0 < amount and _FALL.search(text, max(0, found.start() - 20), found.start()):
            amount = -amount
        if unit and found["unit"] in ("k", "m", "g", "t"):  # 64G or 15m
            meant = (_UNITS.get(found["unit"] + rest) for rest in ("b", "in"))
            given = next((other for other in meant if other and other[0] == unit[0]), given)
        if _number(found) is None:
            is_same = False
        elif found["unit"] in _LETTERS and amount.scaleb(_LETTERS[found["unit"]]) in same:
            is_same = True
        elif found["unit"] in (f"{wanted['unit']}b", f"{wanted['unit']}ib"):  # 120G
            is_same = amount in same
        elif unit and given:
            sizes = [(given[1], unit[1])]
            if unit[0] == _BYTES:  # a kilobyte is 1,000 bytes, or 1,024
                sizes.append(
                    (Decimal(1024) ** (given[1].adjusted() // 3), Decimal(1024) ** (unit[1].adjusted() // 3))
                )
            is_same = unit[0] == given[0] and any(amount * a == one * b for one in same for a, b in sizes)
        elif _UNITS["%"] in (unit, given) and amount not in same:  # 12.5% is 0.125
            is_same = min(amount, number) < 1 and (amount / 100 if given else amount * 100) == number
        else:
            words = [word.rstrip("s") for word in (wanted["unit"], found["unit"]) if word]
            # Of units that are not in the table, 3件 is 3个 and MPa is megapascals.
            short, long = sorted([*words, "", ""][:2], key=len)
            is_counter = not (unit or given) and (
                not long.isascii() or bool(re.match(".*".join(short), long))
            )
            is_same = amount in same and (len(set(words)) < 2 or is_counter or bool(unit and given == unit))
            if is_same and may_be_version and not given:
                continue  # only its own spelling counts
        if is_same:
            yield _span(found, wanted)
        else:
            other.update(range(*found.span()))
    yield from (span for span in spans(text, value) if span[0] not in other)
    for found in re.finditer(r"\b([a-z]+)(?=[ -](?!part)([a-z]{3})|\W*$)", text, re.MULTILINE):
        if _ORDINALS.get(found[1]) == number and (
            number > 2 or (found[2] or "") in f"{name} place"
        ):  # the third floor
            yield found.span()


def _with_point(found: re.Match[str]) -> str:
    return found[0].replace(".", " ").replace(",", ".")


def _span(found: re.Match[str], wanted: re.Match[str]) -> Span:
    """With the word after the number only if that is a unit."""
    is_unit = found["unit"] in _UNITS or (wanted["unit"] and found["unit"] == wanted["unit"])
    return found.start(), found.end() if is_unit else max(found.end("number"), found.end("times"))


def _may_compete(wanted: re.Match[str], found: re.Match[str]) -> bool:
    """Not a quantity of another measure. "One" is mostly a pronoun or an article."""
    measures = {unit[0] for unit in (_unit(wanted), _unit(found)) if unit}
    is_share = _unit(found) == _UNITS["%"] != _unit(wanted)
    is_bare_word = found["words"] and _unit(wanted) and not _unit(found)  # the "twice" of "twice for 10 days"
    return (
        len(measures) < 2
        and not (is_share or is_bare_word)
        and bool(found["digits"] or _number(found) not in (None, 1))
    )


def _unit(found: re.Match[str]) -> tuple[int, Decimal] | None:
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
