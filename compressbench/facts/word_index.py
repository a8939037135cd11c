"""Which of many texts hold each word, so that a value is searched for in few of them."""

import string
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

WORD = frozenset(string.ascii_letters + string.digits + "_")

_BATCH = 2**18  # characters; keeps the working arrays in the processor's cache
_NUMBER_BITS = 24
_NUMBER = np.uint64(2**_NUMBER_BITS - 1)
_ODD = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xC2B2AE3D27D4EB4F)  # multiplying by one mixes bits upwards


def keeping(characters: frozenset[str]) -> bytes:
    """A table for `bytes.translate` that turns every other character into a space."""
    return bytes(code if chr(code) in characters else ord(" ") for code in range(256))


_WORDS = keeping(WORD)


def words(text: str) -> list[bytes]:
    """The ASCII words. Every other character parts two of them."""
    return _spaced(text).split()


class WordIndex:
    """For each `wanted` word, the numbers of the texts that may hold it, in order.

    Words are told apart by a hash, so a text is now and then listed in vain, but never missed. The empty word
    stands for any other script.
    """

    def __init__(self, wanted: Iterable[bytes], texts: Sequence[str]) -> None:
        # An entry is a word's hash with a text's number in its low bits, so sorting groups them by word.
        entries = _distinct(np.concatenate([np.empty(0, np.uint64), *_entries(texts)]))
        known = list(set(wanted) - {b""})
        hashes = _hashes(b" ".join(known))[0]
        starts = entries.searchsorted(hashes).tolist()
        stops = entries.searchsorted(hashes | _NUMBER, "right").tolist()
        self._numbers = entries & _NUMBER
        self._ranges = dict(zip(known, map(range, starts, stops), strict=True))
        self._lists = {b"": [number for number, text in enumerate(texts) if not text.isascii()]}

    def __getitem__(self, word: bytes) -> list[int]:
        if word not in self._lists:
            found = self._ranges[word]
            self._lists[word] = self._numbers[found.start : found.stop].tolist()
        return self._lists[word]

    def rarest(self, wanted: Iterable[bytes]) -> bytes:
        """Of these words, the one that the fewest texts hold, and then the longest."""
        ranked = [(len(self._ranges[word]), -len(word), word) for word in wanted if word]
        return min(ranked)[2] if ranked else b""


def _entries(texts: Sequence[str]) -> Iterator[NDArray[np.uint64]]:
    """An entry for each word of each text, in batches."""
    first = size = 0
    for number, text in enumerate(texts, 1):
        size += len(text)
        if size > _BATCH or number == len(texts):
            batch = list(map(_spaced, texts[first:number]))
            hashes, starts = _hashes(b" ".join(batch))
            ends = list(accumulate(len(one) + 1 for one in batch))
            counts = np.diff(starts.searchsorted(ends), prepend=0)
            yield _distinct(hashes | np.arange(first, number, dtype=np.uint64).repeat(counts))
            first, size = number, 0


def _hashes(spaced: bytes) -> tuple[NDArray[np.uint64], NDArray[np.intp]]:
    """For each word, a hash of its length and its first and last eight bytes, and where it starts."""
    padded = b" %b        " % spaced
    is_word = np.frombuffer(padded, np.uint8) != ord(" ")
    edges = np.flatnonzero(is_word[1:] != is_word[:-1])
    starts, ends = edges[::2], edges[1::2]
    eight_bytes = np.ndarray(len(spaced) + 1, "<u8", padded, offset=1, strides=1)  # from each place on
    lengths = (ends - starts).view(np.uint64)
    beyond = 64 - 8 * np.minimum(lengths, 8)  # the bits after a short word's end
    head = eight_bytes[starts] << beyond >> beyond
    tail = eight_bytes[np.maximum(starts, ends - 8)] << beyond >> beyond
    return ((head + lengths) * _ODD[0] + tail * _ODD[1]) & ~_NUMBER, starts


def _distinct(entries: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """Sorted. `np.unique` takes many times as long."""
    entries.sort()
    return np.concatenate([entries[:1], entries[1:][entries[1:] != entries[:-1]]])


def _spaced(text: str) -> bytes:
    return text.encode("ascii", "replace").translate(_WORDS)
