"""Finds what an answer has only copied from a file."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from functools import cache, lru_cache
from itertools import accumulate, compress

from compressbench.facts.fact import Fact
from compressbench.facts.matching import fold

_PIECE_ENDS = ("\n", "。", ". ", "! ", "? ")
# A copy may differ in layout, and its lines may be numbered.
_LINE_NUMBER = re.compile(r"\0(?:[^\s\0]+:)?\d+(?:[:.] |\t| \| )")


class _WithoutLayout(dict[int, int | None]):
    """For `str.translate`: it keeps letters, digits and the mark between pieces."""

    def __missing__(self, code: int) -> int | None:
        return self.setdefault(code, code if not code or chr(code).isalnum() else None)


def without_pastes(answer: str, files: Sequence[str], facts: Sequence[Fact]) -> str:
    """The folded answer without its pastes.

    A paste is a run of a file's lines or sentences in which two give no fact, or one if it is the whole file.
    """
    pieces, keys = _pieces(answer)
    for file in files:
        runs = [
            (at, sum(not any(fact.found_in(line) for fact in facts) for line in lines), is_whole)
            for at, lines, is_whole in _runs(keys, file)
        ]
        if any(unasked + is_whole > 1 for _, unasked, is_whole in runs):
            # A copy may have gaps, and a model that loops may stop early in its last one.
            idle = [number for number, (_, unasked, _) in enumerate(runs) if unasked]
            for at, _, _ in runs[idle[0] : idle[-1] + 1]:
                pieces[at] = ["\n"] * (at.stop - at.start)
    return "".join(pieces)


def _pieces(text: str) -> tuple[list[str], list[str]]:
    """Its lines and sentences, and the same without layout. Whole-text passes are far the quickest way."""
    marked = "\0" + text.replace("\0", "\1")
    for end in _PIECE_ENDS:
        marked = marked.replace(end, end + "\0")
    keys = _LINE_NUMBER.sub("\0", marked).translate(_WithoutLayout())
    return marked.split("\0")[1:], keys.split("\0")[1:]


def _runs(keys: list[str], file: str) -> Iterator[tuple[slice, list[str], bool]]:
    """Each run of pieces that the file has in a row, the file's own pieces there, and whether that is all."""
    lines, text, starts = _index(file)
    first, find = 0, cache(text.find)  # a model that loops asks the same again
    while first < len(keys):
        run, last = keys[first], first + 1
        at = find(run) if run else -1
        while at >= 0 and last < len(keys) and (further := find(run + keys[last], at)) >= 0:
            at, run, last = further, run + keys[last], last + 1
        if at >= 0:
            copied = lines[bisect_left(starts, at) : bisect_right(starts, at + len(run)) - 1]
            yield slice(first, last), copied, run == text
        first = last


@lru_cache(maxsize=64)
def _index(file: str) -> tuple[list[str], str, list[int]]:
    """The file's pieces, its text without layout, and where each piece starts in that."""
    lines, keys = _pieces(fold(file))
    return list(compress(lines, keys)), "".join(keys), [0, *accumulate(map(len, filter(None, keys)))]
