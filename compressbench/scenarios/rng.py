"""Seeded choices that come out the same on every platform."""

from collections.abc import Sequence
from random import Random
from typing import TypeVar

T = TypeVar("T")

_CODE_WORDS = """
AGATE AMBER ASPEN BASALT BERYL BIRCH BRONZE CEDAR COBALT COMET CORAL CYPRESS DUNE EBONY EMBER FALCON FJORD
FLINT GARNET GLACIER HAZEL HERON INDIGO IVORY JASPER JUNIPER KESTREL LAGOON LARCH LOTUS MAGMA MAPLE MARBLE
NEBULA NICKEL OCHRE ONYX OPAL ORCHID OSPREY PEWTER QUARTZ RAVEN SAFFRON SIENNA SLATE SPRUCE TOPAZ TUNDRA
UMBER VELVET WALNUT WILLOW ZEPHYR ZIRCON
"""
CODE_WORDS = _CODE_WORDS.split()


class Rng:
    """A random source built on `random()` alone, the one method whose stream Python promises to keep."""

    def __init__(self, *seed: object) -> None:
        self.fraction = Random("/".join(map(str, seed))).random
        self._serials: set[int] = set()

    def between(self, low: float, high: float) -> float:
        return low + (high - low) * self.fraction()

    def number(self, low: int, high: int) -> int:
        """From `low` to `high`, both included."""
        return low + int((high - low + 1) * self.fraction())

    def pick(self, items: Sequence[T]) -> T:
        return items[int(len(items) * self.fraction())]

    def shuffled(self, items: Sequence[T]) -> list[T]:
        return sorted(items, key=lambda _: self.fraction())

    def code(self, word: str | None = None) -> str:
        """A value such as `COBALT-9145`, whose number no other code from this generator has."""
        while (serial := self.number(1000, 9999)) in self._serials:
            pass
        self._serials.add(serial)
        return f"{word or self.pick(CODE_WORDS)}-{serial}"
