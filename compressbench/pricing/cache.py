"""A provider's prompt cache: where each maker stores a prefix, and what a request can therefore read."""

import re
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from msgspec import Struct

MINUTE, HOUR = 60.0, 3600.0


class Split(NamedTuple):
    """One call's input: read from the cache, written to it, and neither."""

    read: int
    written: int
    fresh: int


@dataclass(frozen=True, kw_only=True)
class CacheRules:
    """A prefix is served from `minimum` tokens up, in steps of `granularity`, for `expiry` idle seconds.

    It `stores` every prefix (in steps of `interval`, and at requests' ends); only requests' ends and the
    system part, within a `lookback` of so many blocks or messages; or the ends and what two requests shared.
    """

    minimum: int = 0
    granularity: int = 1
    expiry: float | None = None
    stores: Literal["prefixes", "ends", "shared"] = "prefixes"
    interval: int = 1
    lookback: tuple[int, Literal["blocks", "messages"]] | None = None

    def split(self, input_tokens: int, stored_tokens: int, idle_seconds: float | None = None) -> Split:
        """`stored_tokens` is the longest stored prefix of the input."""
        read = 0 if self.expired(idle_seconds) else self._storable(stored_tokens)
        written = self._storable(input_tokens) - read
        return Split(read, written, input_tokens - read - written)

    def expired(self, idle_seconds: float | None) -> bool:
        return self.expiry is not None and idle_seconds is not None and idle_seconds > self.expiry

    def _storable(self, tokens: int) -> int:
        return tokens - tokens % self.granularity if tokens >= self.minimum else 0


class Prefix(Struct, frozen=True, gc=False):
    """The start of a request, or all of it."""

    tokens: int
    messages: int
    blocks: int = 0


class Cache:
    """What one conversation's requests have stored, oldest first, each with when it was last used."""

    def __init__(self) -> None:
        self._stored: list[tuple[Prefix, float]] = []
        self._now = 0.0

    def send(
        self, rules: CacheRules, request: Prefix, repeated: Prefix, system: int, idle: float | None
    ) -> int:
        """Store a request, and give the longest prefix of it that was stored already.

        `repeated` is how much of it repeats the last request, `idle` seconds ago. `system` is the size of
        its tools and system prompt.
        """
        stored, self._now = self._stored, self._now + (idle or 0)
        while stored and (stored[-1][0].messages > repeated.messages or not repeated.tokens):
            stored.pop()
        found = 0
        if stored and self._reaches(rules, request, *stored[-1]):
            found = min(stored[-1][0].tokens, repeated.tokens)
            stored[-1] = stored[-1][0], self._now
        if rules.stores == "prefixes":
            found = max(found, repeated.tokens - repeated.tokens % rules.interval)
        elif rules.stores == "ends":
            found = max(found, system if repeated.tokens >= system else 0)
        elif repeated.tokens > found:
            stored.append((repeated, self._now))
        stored.append((request, self._now))
        return found

    def _reaches(self, rules: CacheRules, request: Prefix, entry: Prefix, used: float) -> bool:
        most, unit = rules.lookback or (None, "messages")
        is_near = most is None or getattr(request, unit) - getattr(entry, unit) < most
        return is_near and not rules.expired(self._now - used)


_CLAUDE = CacheRules(minimum=1024, expiry=5 * MINUTE, stores="ends", lookback=(20, "blocks"))
# OpenAI may keep these for a day, but recorded sessions nearly always miss after an hour.
_EARLIER_GPT = CacheRules(minimum=1024, granularity=128, expiry=HOUR)
# By model name; the first match decides.
_RULES = (
    (r"claude-(haiku-4.5|opus-4.[56])\b", replace(_CLAUDE, minimum=4096)),
    (r"claude-(opus-4.7|3.5-haiku|3-haiku)\b", replace(_CLAUDE, minimum=2048)),
    (r"claude-((opus|fable|haiku)-5|sonnet-5.[5-9]|mythos-5.[1-9])\b", replace(_CLAUDE, minimum=512)),
    (r"claude", _CLAUDE),
    (
        r"gpt-(5\.[6-9]|[6-9])",
        CacheRules(minimum=1024, expiry=30 * MINUTE, stores="ends", lookback=(21, "messages")),
    ),
    (r"gpt-5\.5", replace(_EARLIER_GPT, interval=2048)),
    (r"gpt-|codex|\bo\d\b", _EARLIER_GPT),
    (r"deepseek", CacheRules(minimum=128, granularity=128, stores="shared")),
    (r"gemini-2", CacheRules(minimum=2048)),
    (r"gemini", CacheRules(minimum=4096)),
)


def cache_rules(model: str) -> CacheRules:
    """The maker's rules or, for an unknown model, a cache that serves any repeated prefix."""
    name = "deepseek" if model.startswith("deepseek:") else model.lower()  # it answers to Claude's names too
    return next((rules for pattern, rules in _RULES if re.search(pattern, name)), CacheRules())
