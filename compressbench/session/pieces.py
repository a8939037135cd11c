"""Counts the pieces that a BPE tokenizer splits text into, without a vocabulary.

Each byte gets a price from its own kind and the kinds of the two before it, mostly for starting a word, a
number or a run of punctuation. That is one table lookup a byte, so the time is linear on any text. The
prices were fitted to cl100k's counts on prose, code, JSON and logs.
"""

import math
import re
import string
from collections.abc import Iterable
from enum import IntEnum, auto
from itertools import accumulate, pairwise, product

import numpy as np
from numpy.typing import NDArray


class _Kind(IntEnum):
    BREAK = 0
    SPACE = auto()
    MARK = auto()
    DIGIT = auto()
    VOWEL = auto()
    CONSONANT = auto()
    CAPITAL = auto()
    # UTF-8's lead bytes stand for their characters, and the bytes that follow are free.
    ALPHABET = auto()
    CJK = auto()
    SYMBOL = auto()
    EMOJI = auto()
    FOLLOWER = auto()


_LETTERS = (_Kind.VOWEL, _Kind.CONSONANT, _Kind.CAPITAL)
_BEYOND_ASCII = {_Kind.ALPHABET: 0.45, _Kind.CJK: 0.75, _Kind.SYMBOL: 1, _Kind.EMOJI: 2, _Kind.FOLLOWER: 0}
# No vocabulary has a word this long, so each such stretch of letters is several more tokens.
_LONG_WORD, _LONG_WORD_TOKENS = 24, 4
# Vocabularies hold runs of the symbols that rules, bars and padding are drawn with: about this many to a
# token. Any other symbol costs as much in a run as alone.
_PER_TOKEN = dict.fromkeys("─—…\ufffd", 8) | dict.fromkeys("━═█■★\u2013・。\uff1d·¯\xa0\u3000", 4)
_RUN = re.compile(f"([{''.join(_PER_TOKEN)}])\\1+")


def _kind(byte: int) -> _Kind:
    if byte >= 0x80:
        limits = {0xC0: _Kind.FOLLOWER, 0xE0: _Kind.ALPHABET, 0xE3: _Kind.SYMBOL, 0xF0: _Kind.CJK}
        return next((kind for limit, kind in limits.items() if byte < limit), _Kind.EMOJI)
    groups = {
        "\r\n": _Kind.BREAK,
        " \t": _Kind.SPACE,
        string.digits: _Kind.DIGIT,
        "aeiouy": _Kind.VOWEL,
        string.ascii_lowercase: _Kind.CONSONANT,
        string.ascii_uppercase: _Kind.CAPITAL,
    }
    return next((kind for group, kind in groups.items() if chr(byte) in group), _Kind.MARK)


def _price(earlier: _Kind, last: _Kind, repeated: bool, this: _Kind) -> float:
    """`repeated` is whether all three bytes are the same."""
    if this in _LETTERS:
        return 0 if repeated else _letter_price(earlier, last, this)
    if this is _Kind.DIGIT:
        return _digit_price(earlier, last)
    if this is _Kind.MARK:
        return _mark_price(earlier, last, repeated)
    if this is _Kind.SPACE:
        if last is not _Kind.SPACE:
            return 0
        return 0.01 if earlier is _Kind.SPACE else 0.85  # an indent is one token
    if this is _Kind.BREAK:
        if earlier is last is _Kind.BREAK:
            return 0.04
        return 0 if last in (_Kind.BREAK, _Kind.MARK) else 1
    return _BEYOND_ASCII[this]


def _digit_price(earlier: _Kind, last: _Kind) -> float:
    if last is _Kind.DIGIT:
        return 0.3 if earlier is _Kind.DIGIT else 0  # digits go in threes
    return 2 if last is _Kind.SPACE else 1  # a space does not join a number


def _mark_price(earlier: _Kind, last: _Kind, repeated: bool) -> float:
    if last is not _Kind.MARK:
        return 1
    if earlier is not _Kind.MARK:
        return 0
    return 0.06 if repeated else 0.15


def _letter_price(earlier: _Kind, last: _Kind, this: _Kind) -> float:
    if last is _Kind.MARK:
        return 0.85 if earlier in (_Kind.MARK, _Kind.SPACE) else 0.25  # a lone mark often joins its word
    if last not in _LETTERS:
        return 1.05 if last is _Kind.DIGIT else 0.9
    if this is last is _Kind.CAPITAL:
        return 0.15
    if this is _Kind.CAPITAL or earlier is last is _Kind.CAPITAL:
        return 1.35  # camelCase, or base64
    return 0.95 if earlier is last is this else 0  # what is hard to pronounce is a rare word, and is split


_KINDS = bytes(map(_kind, range(256)))
_HUNDREDTHS = np.array(
    [round(100 * _price(*context)) for context in product(_Kind, _Kind, (False, True), _Kind)], dtype=np.uint8
)
_BASE, _WIDE_BASE = np.array(len(_Kind), np.uint8), np.array(2 * len(_Kind), np.uint16)
_FIRST_LETTER = np.array(min(_LETTERS), np.uint8)
_CHUNK = 2**16  # keeps the working arrays in the processor's cache


def count_pieces(text: str) -> int:
    data, hundredths = _encoded(text), 0
    kinds = _kinds(data)
    for start in range(0, len(data) - 2, _CHUNK):
        part = slice(start, start + _CHUNK + 2)
        hundredths += int(np.add.reduce(_prices(data[part], kinds[part]), None, np.uint32))
    return _tokens(hundredths, _long_words(kinds), 0, len(data))


def count_many(texts: Iterable[str]) -> list[int]:
    """The same counts, sooner: short texts are priced together, since each pass has a fixed cost."""
    counts: list[int] = []
    batch: list[tuple[int, bytes]] = []
    size = 0
    for at, text in enumerate(texts):
        if 0 < len(text) < _CHUNK // 4:
            batch.append((at, _encoded(text)))
            counts.append(0)
            size += len(text)
        else:
            counts.append(count_pieces(text))
        if size > _CHUNK:
            _count_batch(batch, counts)
            batch, size = [], 0
    if batch:
        _count_batch(batch, counts)
    return counts


def _count_batch(batch: list[tuple[int, bytes]], counts: list[int]) -> None:
    places, texts = zip(*batch, strict=True)
    data, starts = b"".join(texts), [0, *accumulate(map(len, texts))]
    # Between two texts lie the prices of the second's opening bytes, which belong to neither.
    cuts = [cut for start in starts[:-1] for cut in (start - 2, start)][1:]
    kinds = _kinds(data)
    sums, marks = np.add.reduceat(_prices(data, kinds), cuts, dtype=np.uint32)[::2], _long_words(kinds)
    for at, hundredths, (start, stop) in zip(places, sums.tolist(), pairwise(starts), strict=True):
        counts[at] = _tokens(hundredths, marks, start, stop)


def _encoded(text: str) -> bytes:
    """After two opening bytes, which give the first their context."""
    data = b"\0\n" + text.encode("utf-8", "surrogatepass")
    if not text.isascii():
        # Most texts have few characters beyond ASCII, and searching only those is far quicker.
        raw = np.frombuffer(data, np.uint8)
        for symbol in set(_RUN.findall(raw[raw >= 0x80].tobytes().decode("utf-8", "surrogatepass"))):
            data = _shorten_runs(data, symbol.encode(), _PER_TOKEN[symbol])
    return data


def _tokens(hundredths: int, marks: bytes, start: int, stop: int) -> int:
    tokens, at = math.ceil(hundredths / 100), marks.find(1, start, stop)
    while at >= 0:
        tokens, at = tokens + _LONG_WORD_TOKENS, marks.find(1, at + _LONG_WORD, stop)
    return tokens or int(stop - start > 2)


def _shorten_runs(data: bytes, symbol: bytes, per_token: int) -> bytes:
    """Leave as many symbols in each run as it has tokens. The first two are one."""
    run = re.compile(b"%b%b((?:%b)*)" % (symbol, symbol, symbol))
    return run.sub(lambda found: symbol * (1 + math.ceil(len(found[1]) / len(symbol) / per_token)), data)


def _kinds(data: bytes) -> NDArray[np.uint8]:
    return np.frombuffer(data.translate(_KINDS), np.uint8)


def _long_words(kinds: NDArray[np.uint8]) -> bytes:
    """1 for each byte at which a long word could start, and 0 for any other."""
    marks = kinds - _FIRST_LETTER < len(_LETTERS)  # a lower kind wraps around
    for step in (1, 2, 4, 8, _LONG_WORD - 16):
        marks = marks[:-step] & marks[step:]
    return marks.tobytes()


def _prices(data: bytes, kinds: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """The prices of all but the first two bytes."""
    raw = np.frombuffer(data, np.uint8)
    same = raw[1:] == raw[:-1]
    # The index is built in single bytes as far as it fits, since arithmetic across widths is slow.
    entry = (kinds[:-2] * _BASE + kinds[1:-1]).astype(np.uint16)
    entry *= _WIDE_BASE
    entry += ((same[1:] & same[:-1]).view(np.uint8) * _BASE + kinds[2:]).astype(np.uint16)
    return _HUNDREDTHS.take(entry, mode="wrap")  # which is quicker than checking the bounds
