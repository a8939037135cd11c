"""Finds what an answer has only copied from a file."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from functools import cache, lru_cache
from itertools import accumulate

from compressbench.scenarios.fact import Fact
from compressbench.scenarios.matching import fold

_PIECE_END = re.compile(r"(?<=[\n。])|(?<=[.!?] )")
# A copy may differ in layout, and its lines may be numbered.
_LAYOUT = re.compile(r"\A(?:\S+:)?\d+(?:[:.] |\t| \| )|[\W_]+")


def without_pastes(answer: str, files: Sequence[str], facts: Sequence[Fact]) -> str:
    """The folded answer without its pastes.

    A paste is a run of a file's lines or sentences in which two give no fact, or one if it is the whole file.
    """
    pieces = _PIECE_END.split(answer)
    keys = [_LAYOUT.sub("", piece) for piece in pieces]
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
    pairs = [(line, key) for line in _PIECE_END.split(fold(file)) if (key := _LAYOUT.sub("", line))]
    keys = [key for _, key in pairs]
    return [line for line, _ in pairs], "".join(keys), [0, *accumulate(map(len, keys))]
