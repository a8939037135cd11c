"""Compares two answers so that layout is not mistaken for meaning."""

import re
from collections import Counter
from difflib import SequenceMatcher
from itertools import pairwise
from typing import Literal

from compressbench.facts.matching import fold

Change = Literal["same", "removed", "added"]

_LIST_MARKER = re.compile(r"^[ \t>#]*+(?:[-*+•]|\d{1,3}[.)])[ \t]+(?=\S)", re.MULTILINE)
# Letters and digits, and the marks that change a number: its sign and its decimal point.
_MEANING = re.compile(r"[^\W_]+|(?<![^\s:=(*`])-(?=\d)|(?<=\d)\.(?=\d)")


def similarity(a: str, b: str) -> float:
    """From 0 to 1: the Dice coefficient of character bigrams, ignoring case, spacing and punctuation."""
    first, second = _meaning(a), _meaning(b)
    if first == second:
        return 1.0
    left, right = Counter(pairwise(first)), Counter(pairwise(second))
    return 2 * (left & right).total() / max(left.total() + right.total(), 1)


def line_diff(a: str, b: str) -> list[tuple[Change, str]]:
    """The lines of both answers, in order. Lines that differ only in layout are the `same`."""
    (old, old_keys), (new, new_keys) = _lines(a), _lines(b)
    if "".join(old_keys) == "".join(new_keys):  # only the line breaks differ
        return [("same", line) for line in new]
    diff: list[tuple[Change, str]] = []
    in_old, in_new = set(old_keys), set(new_keys)
    for _, old_start, old_stop, start, stop in SequenceMatcher(None, old_keys, new_keys).get_opcodes():
        diff += [("removed", old[at]) for at in range(old_start, old_stop) if old_keys[at] not in in_new]
        diff += [("same" if new_keys[at] in in_old else "added", new[at]) for at in range(start, stop)]
    return diff


def _lines(answer: str) -> tuple[list[str], list[str]]:
    lines = [(line.strip(), key) for line in answer.splitlines() if (key := _meaning(line))]
    return [line for line, _ in lines], [key for _, key in lines]


def _meaning(text: str) -> str:
    return "".join(_MEANING.findall(_LIST_MARKER.sub("", fold(text))))
