"""A provider's prompt cache, as rules that split one call's input into read, written and fresh."""

import re
from dataclasses import dataclass
from typing import NamedTuple


class Split(NamedTuple):
    read: int
    written: int
    fresh: int


@dataclass(frozen=True, kw_only=True)
class CacheRules:
    """A prefix is served from `minimum` tokens up, in steps of `granularity`, for `expiry` idle seconds."""

    minimum: int = 0
    granularity: int = 1
    expiry: float | None = None

    def split(self, input_tokens: int, prefix_tokens: int, idle_seconds: float | None = None) -> Split:
        """`prefix_tokens` is how much of the input repeats the start of the request before it."""
        expired = self.expiry is not None and idle_seconds is not None and idle_seconds > self.expiry
        read = 0 if expired else self._storable(prefix_tokens)
        written = self._storable(input_tokens) - read
        return Split(read, written, input_tokens - read - written)

    def _storable(self, tokens: int) -> int:
        return tokens - tokens % self.granularity if tokens >= self.minimum else 0


_MINUTE = 60.0
# By model name; the first match decides. Where a maker keeps entries for hours, they never expire here.
_RULES = (
    (r"claude-(haiku-4.5|opus-4.[56])\b", CacheRules(minimum=4096, expiry=5 * _MINUTE)),
    (r"claude-(opus-4.7|3.5-haiku|3-haiku)\b", CacheRules(minimum=2048, expiry=5 * _MINUTE)),
    (r"claude-((opus|fable|haiku)-5|sonnet-5.[5-9])\b", CacheRules(minimum=512, expiry=5 * _MINUTE)),
    (r"claude", CacheRules(minimum=1024, expiry=5 * _MINUTE)),
    (r"gpt-(5\.[6-9]|[6-9])", CacheRules(minimum=1024, expiry=30 * _MINUTE)),
    (r"gpt-|codex|\bo\d\b", CacheRules(minimum=1024, granularity=128)),
    (r"deepseek", CacheRules(minimum=128, granularity=128)),
    (r"gemini-2", CacheRules(minimum=2048)),
    (r"gemini", CacheRules(minimum=4096)),
)


def cache_rules(model: str) -> CacheRules:
    """The maker's rules or, for an unknown model, a cache that serves any repeated prefix."""
    name = "deepseek" if model.startswith("deepseek:") else model.lower()  # it answers to Claude's names too
    return next((rules for pattern, rules in _RULES if re.search(pattern, name)), CacheRules())
