"""Reads the `name: value` form of an answer strictly, and asks for it where an answer has another form."""

import html
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import takewhile

from compressbench.facts.matching import fold
from compressbench.wire.content import json_object

_THINKING = re.compile(r"\A.*</(?:think|thinking|reasoning)>|<(?:think|thinking|reasoning)>.*", re.DOTALL)
_TOOL_CALL = re.compile(r'<tool_call>.*|\{\s*"name": ?"\w+",\s*"(?:arguments|parameters)".*', re.DOTALL)
_FENCE = re.compile(r"^```\w*$", re.MULTILINE)
NUMBERING = re.compile(r"^(?:\(?\d{1,2}(?:[.)] |、)|[一二三四五六七八九十]、)(?=.*\w)", re.MULTILINE)
_NESTED = re.compile(r"[ \t]+[^\s*•+\d-]")  # as a key of YAML is, under some other key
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


def without_thinking(answer: str) -> str:
    return _THINKING.sub("", answer).strip()


def spoken(answer: str) -> str:
    """What an answer says to its reader: no thinking, and no tool call that was written as text."""
    return _TOOL_CALL.sub("", without_thinking(answer)).strip()


def plain(text: str) -> str:
    """The text folded, without markup or list numbers."""
    return NUMBERING.sub("", without_markup(fold(text))).strip()


def without_markup(text: str) -> str:
    """Folded text without Markdown, HTML or LaTeX, and with numbers in their usual spelling."""
    for pattern, replacement in _MARKUP:
        text = re.sub(pattern, replacement, text)
    text = re.sub(r"&#?\w+;", lambda entity: html.unescape(entity[0]), text)
    return fold(text)


def named_values(names: Sequence[str], text: str) -> dict[str, list[str]]:
    """For each name, the plain values that a flat JSON object, or its `name: value` lines, give."""
    return _by_name(names, _json_fields(text) or _line_fields(text))


def form_values(names: Sequence[str], answer: str) -> dict[str, list[str]]:
    """As `named_values`, for the names that are in the `name: value` lines at the answer's end.

    A name's earlier lines count too, so that an answer which gives two values is not read as giving one.
    """
    if fields := _json_fields(answer):
        return _by_name(names, fields)
    fields, keys = _line_fields(answer), set(map(_key, names))
    closing = set(takewhile(keys.__contains__, (key for key, _ in reversed(fields))))
    return _by_name([name for name in names if _key(name) in closing], fields)


def _by_name(names: Sequence[str], fields: list[tuple[str, str]]) -> dict[str, list[str]]:
    values: defaultdict[str, list[str]] = defaultdict(list)
    for key, value in fields:
        values[key].append(value)
    return {name: values[key] for name in names if (key := _key(name)) in values}


def _json_fields(answer: str) -> list[tuple[str, str]]:
    """Each key and value, if the answer is one flat JSON object."""
    data = json_object(_FENCE.sub("", answer).strip()) or {}
    if any(isinstance(value, dict | list) for value in data.values()):
        return []
    return [(_key(key), plain(str(value))) for key, value in data.items()]


def _line_fields(answer: str) -> list[tuple[str, str]]:
    """Each line's key and value. A line of prose has an empty key."""
    fields = []
    for line in _FENCE.sub("", answer).strip().split("\n"):
        name, colon, value = plain(line).partition(":")
        if colon and not _NESTED.match(line):
            fields.append((_key(name), value.strip()))
        elif name:
            fields.append(("", name))
    return fields


def _key(name: str) -> str:
    return name_key(plain(name)) or name


def name_key(name: str) -> str:
    """The same for `admin port`, `admin_port` and `adminport`."""
    return re.sub(r"[\s_-]", "", name)
