"""Turns a folded answer into plain lines, with tables, headings and tags as `name: value`."""

import html
import re
import unicodedata
from collections.abc import Callable, Collection, Sequence
from itertools import takewhile

from compressbench.facts.fact import Fact
from compressbench.facts.matching import fold

# An answer that is longer than this, and than its facts need, is read only at its start and end.
_SPARE_BYTES, _SPARE_LINES = 600, 9

_FORMAL_NUMERALS = str.maketrans("壹贰叁肆伍陆柒捌玖拾佰仟", "一二三四五六七八九十百千")
_MINUTES = "(?:m|mins?|minutes?|分钟?)"
_MARKUP: list[tuple[str, str | Callable[[re.Match[str]], str]]] = [
    (r"\\u(?!00[01]|d[89a-f])([\da-f]{4})", lambda found: chr(int(found[1], 16))),
    # LaTeX's formulas, signs and commands, which may nest
    (r"(?<![\\\w])\$(?=\S)([^$\n]*[^$\s\\])\$(?!\w)|\\[(\[](.{1,200}?)\\[)\]]", r"\1\2"),
    (r"\^\{?\\circ\}?", "°"),
    (r"(?<=\d) ?\\(?:times|cdot)\b ?|(?<=\d) \* (?=\d+ ?=)", "×"),
    *[(r"(?:\\[a-z]+|(?<=[\d^])(?=\{[-,\d]))\{([^{}]*)\}", r"\1")] * 3,
    (r"\\[,; ]|\u00a0|&nbsp;", " "),
    # Markdown and HTML
    (r"\[([^\[\]\n]*)\]\(([^()\s]*)\)", r"\1 \2"),
    (
        r"(?m)^```\w+$|~~[^\n~]*~~|\\!|\\(?=[^\w\s]|_)|[*`\"“”「」《》【】\r]|(?<=\d) ?\[\^?\d\]|(?<=\w)\(\)",
        "",
    ),
    (r"(?m)</\w+>|<(?:[bipu]|br|em|li|ul|code|strong|answer|\|\w+\|)>|<value>$|^[ \t>#•+]*(?:- )?", ""),
    (r"\(([^()\n]*)\)(?= ?:)", r" \1"),  # brackets in a label
    (r"(?<=:) ?(?:\.{3}|…+)(?= ?[^\s.…])", ""),  # the form's own dots
    # Numbers
    (r"\bno\.(?=:| ?\d+\b(?![ ,]+[a-z]))", ""),
    (r"\b(?:minus|negative) (?=\d)|(?:零下|负)(?=\d)", "-"),
    (r"[壹贰叁肆伍陆柒捌玖拾佰仟]{2,}", lambda found: found[0].translate(_FORMAL_NUMERALS)),
    (
        r"[〇零一二三四五六七八九]{4}(?=年)",
        lambda year: "".join(f"{unicodedata.numeric(n):.0f}" for n in year[0]),
    ),
    (r"个?(?:星期|礼拜)", "周"),
    (r"\b(?:an|one) hour and a half|一个半小时", "90 min"),
    (r"\b(?:a|one) year and a half|一年半", "18 months"),
    (r"\bhalf a year|(?<![\d一二三四五六七八九十两上下])半年", "6 months"),
    (r"(?<=\d) (?:in the (?:(morning)|afternoon|evening)|at night)\b", lambda at: " am" if at[1] else " pm"),
    (r"\bhalf an hour|(?<!个)半个?小时", "30 min"),
    (
        rf"(?<![\d.])(\d\d?) ?(?:(h|hrs?|hours?|个?小时)|{_MINUTES}),? ?(?:and )?(\d\d?) ?"
        rf"(?(2){_MINUTES}|(?:s|secs?|seconds?|秒))(?![a-z])",
        lambda found: f"{int(found[1]) * 60 + int(found[3])} {'min' if found[2] else 's'}",
    ),
]
_NUMBERING = re.compile(r"^(?:\(?\d{1,2}(?:[.)] |、)|[一二三四五六七八九十]、)(?=.*\w)", re.MULTILINE)
_TABLE = re.compile(r"^((?=.*\|).*+)\n(?=.*\|)[-|: ]++\n((?:(?=.*\|).++\n?)+)|^((?:\|.*\n?)+)", re.MULTILINE)


def without_markup(text: str) -> str:
    for pattern, plain in _MARKUP:
        text = re.sub(pattern, plain, text)
    return fold(re.sub(r"&#?\w+;", lambda entity: html.unescape(entity[0]), text))


def _spelling(name: str) -> str:
    """The same for `admin port`, `admin_port` and `adminport`."""
    return re.sub(r"[\s_-]", "", name)


def readable(text: str, facts: Sequence[Fact], may_be_paste: bool) -> str:
    """What is read of an answer. If it `may_be_paste`, as no files can tell, that is less."""
    names = {_spelling(without_markup(fold(fact.name))) for fact in facts}
    text = _TABLE.sub(lambda table: _rows(table[1] or "", table[2] or table[3], names), without_markup(text))
    text = re.sub(r"<([\w -]+)>", lambda tag: f"\n{tag[1]}: " if _spelling(tag[1]) in names else tag[0], text)
    lines: list[str] = []
    for line in map(str.strip, _NUMBERING.sub("", text).split("\n")):
        if not line.strip("-=|: "):
            continue
        if lines and _spelling(lines[-1].rstrip(":")) in names and _spelling(line.split(":")[0]) not in names:
            line = f"{lines.pop().rstrip(':')}: {line}"  # the line under a heading
        lines.append(line)
    spare = 1 if may_be_paste else 2
    room = spare * _SPARE_BYTES + sum(len(f"{fact.name}{fact.value}".encode()) + 80 for fact in facts)
    most = spare * _SPARE_LINES + 3 * len(facts)
    if len("".join(lines).encode()) > room or len(lines) > most:
        head, tail = _fields(lines[:most], names), _fields(lines[: -most - 1 : -1], names)
        first, last = (
            [line] if len(line) < 200 and "=" not in line else [] for line in (lines[0], lines[-1])
        )
        lines = [*(head or first), *(tail[::-1] or ([] if may_be_paste else last))]
    return "\n".join(line[:room] for line in lines)


def _fields(lines: list[str], names: Collection[str]) -> list[str]:
    """The `name: value` lines at or near the start, with those before them."""
    for at in range(3):
        if fields := list(takewhile(lambda line: _spelling(line.split(":")[0]) in names, lines[at:])):
            return [*lines[:at], *fields]
    return []


def _rows(header: str, body: str, names: Collection[str]) -> str:
    heads, *rows = (
        [cell.strip() for cell in row.strip().strip("|").split("|")] for row in (header, *body.splitlines())
    )
    if not header and sum(_spelling(cell) in names for cell in rows[0]) > 1:
        heads, *rows = rows
    column = next(
        (at for at, head in enumerate(heads) if re.fullmatch("value|answer|result|.?值|答案", head)), 1
    )
    lines = []
    for row in rows:
        if _spelling(row[0]) in names and len(row) > column > 0:  # the further cells are comment
            lines.append(f"{row[0]}: {row[column]} ({', '.join(row[1:column] + row[column + 1 :])})")
        elif len(heads) != len(row) or (len(row) == 2 and len(rows) > 1):
            lines.append(f"{row[0]}: {' '.join(row[1:])}")
        elif len(rows) == 1:
            lines += map(": ".join, zip(heads, row, strict=True))
        else:
            lines += (f"{row[0]} {head}: {cell}" for head, cell in zip(heads[1:], row[1:], strict=True))
    return "\n".join([*lines, ""])
