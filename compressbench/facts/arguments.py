"""Whole tool arguments, such as an amount, that are too plain to stand out in a text.

A text has many a `3` by chance. So such a value counts only beside a word that says what it is the value of.
"""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

from compressbench.facts.labels import words_in
from compressbench.facts.matching import Span, fold, spans
from compressbench.facts.values import values_in

_LONGEST = 40
_PLACES = 200
_BEFORE, _AFTER = 32, 16  # the characters of its line that stand beside a value
_PLAIN = re.compile(r"-?\w[\w.'-]*(?: [\w.'-]+){0,3}")
_NO_VALUES = ("True", "False", "None")
# The agent chooses these arguments itself: how much to show, how long to wait, what to run or write.
_OWN_CHOICE = re.compile(
    r"^-|limit|offset|timeout|^max|_ms$|context|range|line|page|mode$|status|format|glob|pattern"
    r"|command|cmd|description|content|label|header|^(?:old|new)_?(?:str|string|text)$|^$",
    re.IGNORECASE,
)
_WORD_START = re.compile(r"(?<=[a-z])(?=[A-Z])")
_DISTINCT = re.compile(r"(?!\d*00$)(?:.*\d.*\d.*\d.*|\d+\.\d+|.*[^\W\d].*\d.*|[A-Z].{2,}|[^\0-\x7f]{2,})")


class Argument(NamedTuple):
    """A tool call's argument, by its innermost key."""

    key: str
    value: str

    @property
    def key_words(self) -> frozenset[str]:
        """The stem of its key's main word: the last, unless that is the `id` of `task_id`."""
        stems = [words_in(word) for word in re.split(r"[\W_]+", fold(_WORD_START.sub(" ", self.key)))]
        telling = [stem for stem in stems if stem - {"id", "ids"}] or stems
        return telling[-1]

    @property
    def is_distinct(self) -> bool:
        """Whether it rarely turns up by chance: `115`, `B7` and `Lisbon`, but not `3`, `500` or `economy`."""
        return _DISTINCT.fullmatch(self.value) is not None


def plain_arguments(arguments: Iterable[tuple[str, str]]) -> list[Argument]:
    """The short arguments that hold no distinctive value, which would be a fact in its own right."""
    found = (_plain_argument(key, value) for key, value in arguments if len(value) <= _LONGEST)
    return list(dict.fromkeys(filter(None, found)))


@lru_cache(maxsize=4096)
def _plain_argument(key: str, value: str) -> Argument | None:
    value = re.sub(r"\A(-?\d+)\.0\Z", r"\1", value)
    if _OWN_CHOICE.search(key) or value in _NO_VALUES or not _PLAIN.fullmatch(value) or values_in(value):
        return None
    argument = Argument(key, value)
    return argument if argument.key_words else None


def argument_places(folded: str, value: str, near: frozenset[str]) -> Iterator[Span]:
    """Where the value stands beside one of the stems `near`, or anywhere if there are none."""
    if near and not any(stem in folded for stem in near):
        return
    for span in islice(spans(folded, value), _PLACES):
        beside = text_beside(folded, span)
        if not near or any(stem in beside for stem in near):
            yield span


def text_beside(folded: str, span: Span) -> str:
    before = folded[max(0, span[0] - _BEFORE) : span[0]].rpartition("\n")[2]
    after = folded[span[1] : span[1] + _AFTER].partition("\n")[0]
    return f"{before} {after}"
