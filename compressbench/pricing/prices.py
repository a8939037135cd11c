"""What a call costs."""

import math
from dataclasses import dataclass, field, replace

from compressbench.context.message import Usage
from compressbench.pricing.cache import CacheRules, Split
from compressbench.settings import check_number, settings

_MILLION = 1_000_000


@settings
class Prices:
    """Dollars per million tokens. A cache price that is left out is the input price."""

    input: float
    cache_read: float | None = None
    cache_write: float | None = None
    output: float

    def __post_init__(self) -> None:
        for name in ("input", "cache_read", "cache_write", "output"):
            if (value := getattr(self, name)) is not None or name in ("input", "output"):
                check_number(name, value, allow_zero=True)
                object.__setattr__(self, name, float(value))

    def cost(self, split: Split, output_tokens: int = 0) -> float:
        read = self.input if self.cache_read is None else self.cache_read
        write = self.input if self.cache_write is None else self.cache_write
        dollars = split.read * read + split.written * write + split.fresh * self.input
        return (dollars + output_tokens * self.output) / _MILLION


@dataclass(frozen=True, kw_only=True)
class Tariff:
    """One model's prices and cache rules, and where they came from.

    A request of more input tokens than a key of `above` pays those prices on all of its tokens.
    """

    prices: Prices
    above: dict[int, Prices] = field(default_factory=dict)
    cache: CacheRules = field(default_factory=CacheRules)
    source: str

    def cost(self, split: Split, output_tokens: int = 0) -> float:
        tier = (
            max((start for start in self.above if sum(split) > start), default=None) if self.above else None
        )
        return (self.prices if tier is None else self.above[tier]).cost(split, output_tokens)

    def reported_cost(self, usage: Usage) -> float | None:
        """The provider's own usage at these prices. Unknown where the usage leaves out what was cached."""
        if usage.input_tokens is None or usage.output_tokens is None:
            return None
        if usage.cache_read_tokens is None and self.prices.cache_read not in (None, self.prices.input):
            return None
        read, written = usage.cache_read_tokens or 0, usage.cache_write_tokens or 0
        return self.cost(
            Split(read, written, max(0, usage.input_tokens - read - written)), usage.output_tokens
        )

    def most_cost(self, usage: Usage) -> float:
        """The reported cost, taking what is unknown as uncached."""
        return self.reported_cost(replace(usage, cache_read_tokens=usage.cache_read_tokens or 0)) or 0.0

    def payback(self, untouched: Split, rewritten: Split, fee: float = 0.0) -> int | None:
        """After how many later calls a rewrite has earned back its cache misses and its `fee`.

        The splits are one call without and with the rewrite. None means never.
        """
        extra = self.cost(rewritten) + fee - self.cost(untouched)
        saved = self.cost(Split(sum(untouched), 0, 0)) - self.cost(Split(sum(rewritten), 0, 0))
        if extra <= 0:
            return 0
        return math.ceil(round(extra / saved, 9)) if saved > 0 else None
