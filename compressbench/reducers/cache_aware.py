"""`CacheAware`, and what can be known of a conversation's prompt cache before a call is made."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property, lru_cache
from typing import Any

from compressbench.message import Message
from compressbench.pricing.cache import HOUR, Split, cache_rules
from compressbench.pricing.prices import USUAL_RATIOS, Catalogue, Prices, Tariff
from compressbench.reducers.apply import preview, propose
from compressbench.reducers.base import Reducer, nested
from compressbench.reducers.context import Context, Draft, conversation_of, draft_of
from compressbench.session.edits import (
    edits,
    first_difference,
    is_rewording,
    system_length,
)
from compressbench.session.events import AGENT, Append, Call, OfferTools, Replace
from compressbench.settings import CountOrZero, Positive, check_fields, describe

_MOST_PAYBACK = 20
# For an unknown model: the common ratios, and the cache under which a rewrite is dearest.
_USUAL = Tariff(
    prices=USUAL_RATIOS,
    cache=replace(cache_rules("claude"), expiry=None),
    source="the usual ratios",
)


@dataclass(frozen=True, repr=False)
class CacheAware(Reducer):
    """Holds a reducer's rewrites of history until the cache is cold anyway, or until one pays back soon.

    A rewrite makes the provider bill everything after it again, at ten or twenty times the price of a read.
    Changes to what was never sent are free, and pass at once. A reducer that calls a model, or `Compact`, is
    run only when the cache is cold.

    The cache is cold after a pause longer than its life, a change of model or another rewrite.

    Args:
        reducer: The reducer whose rewrites wait.
        payback: With a warm cache, rewrite only if that is earned back within so many calls. Left out, half
            as many as there have been, up to 20, since a short conversation may end soon.
        ttl: The cache's life in seconds. Left out, what the request or its usage shows, or else the
            maker's usual one.
        prices: `Prices` or a model's name. Left out, the list prices of the conversation's model, or else
            the usual ratios.

    Examples:
        >>> cb.CacheAware(cb.MaskOldResults(arguments=True), ttl=300)
        CacheAware(MaskOldResults(arguments=True), ttl=300)
    """

    version = 2
    reducer: Reducer
    _: KW_ONLY
    payback: CountOrZero | None = None
    ttl: Positive | None = None
    prices: Prices | str | None = None

    def __post_init__(self) -> None:
        check_fields(self)
        Catalogue(self.prices)

    async def reduce(self, context: Context) -> Sequence[Message]:
        cache, before = CacheState.before_call(context, self.ttl, self.prices), context.messages
        if not cache.sent:
            proposed = await propose(self.reducer, conversation_of(context), draft := draft_of(context))
            return (draft or context.session).messages if proposed is None else proposed
        if self._costs_to_try:
            conversation_of(context).is_unrepeatable = True
            return before
        after = await preview(self.reducer, context, Draft(before, context.fresh_results()))
        first = first_difference(before, after)
        if first >= cache.sent:
            return after
        conversation_of(context).is_unrepeatable = True
        if len(before) != len(after):
            context.counter.replaced(before, after)
        # The free changes are made either way, so what they save must not pay for the rewrite.
        context.messages = free = _unsent_only(before, after, cache.sent)
        calls = cache.payback(first, context.counter.messages(free) - context.counter.messages(after))
        most = min(context.session.turns // 2, _MOST_PAYBACK) if self.payback is None else self.payback
        return after if calls is not None and calls <= most else free

    @cached_property
    def _costs_to_try(self) -> bool:
        """Whether merely trying the reducer would cost money."""
        return bool(self.models()) or any(getattr(part, "summarizes", False) for part in nested(self.reducer))

    @property
    def label(self) -> str:
        return describe(self).replace("reducer=", "", 1)

    def details(self) -> Mapping[str, Any]:
        return self.reducer.details()


def _unsent_only(before: list[Message], after: list[Message], sent: int) -> list[Message]:
    """`before`, with only those of the changes that reword a message which was never sent."""
    unsent = before[sent:]
    if unsent == after[len(after) - len(unsent) :]:
        return before
    free = before.copy()
    for edit in edits(before, after):
        if edit.start >= sent and is_rewording(edit, before):
            free[edit.start] = edit.messages[0]
    return free


@dataclass(frozen=True, kw_only=True)
class CacheState:
    """A conversation's cache, from the clock, the sizes and the prices alone.

    `sent` is how many of the context's messages it can serve: 0 when it is cold.
    """

    context: Context
    tariff: Tariff
    ttl: float
    sent: int

    @classmethod
    def before_call(
        cls, context: Context, ttl: float | None = None, prices: Prices | str | None = None
    ) -> "CacheState":
        conversation = conversation_of(context)
        call, last = conversation.next_call.made(), conversation.last_call
        if last is None or last.model != call.model:
            return cls.after(None, context, call.model, ttl or call.cache_ttl, prices)
        ttl = ttl or last.cache_ttl or conversation.learned_ttl  # the life of what the last call stored
        return cls.after((call.time or 0) - (last.time or 0), context, call.model, ttl, prices)

    @classmethod
    def after(
        cls,
        idle: float | None,
        context: Context,
        model: str | None,
        ttl: float | None,
        prices: Prices | str | None = None,
    ) -> "CacheState":
        """The cache `idle` seconds after the last call. None means that this model has not been called."""
        tariff = _tariff(model or "", prices)
        ttl = ttl or tariff.cache.expiry or HOUR
        sent = 0 if idle is None or idle > ttl else _unchanged(context, tariff)
        return cls(context=context, tariff=tariff, ttl=ttl, sent=sent)

    @property
    def is_listed(self) -> bool:
        """Whether its prices are dollars, and not just the usual ratios."""
        return self.tariff.source != _USUAL.source

    @cached_property
    def tokens(self) -> int:
        return self.context.tokens()

    def served(self, first_change: int | None = None) -> int:
        """The tokens that the cache would serve, were the request to differ from that message on."""
        if not self.sent:
            return 0
        messages, counter, session = self.context.messages, self.context.counter, self.context.session
        if first_change is None or first_change >= self.sent:
            return self.tokens - counter.messages(messages[self.sent :])
        end = system_length(messages) if self.tariff.cache.stores == "ends" else first_change
        return counter.preamble(session.tools, session.turns) + counter.messages(messages[:end])

    def payback(self, first_change: int, freed: int, fee: float = 0.0) -> int | None:
        """After how many calls a rewrite would have paid for itself. None means never."""
        left, usual = self.tokens - freed, self.tariff.cache.expiry
        read, still_read = self.served(), min(self.served(first_change), left)
        untouched, rewritten = Split(read, self.tokens - read, 0), Split(still_read, left - still_read, 0)
        is_long = self.tariff.cache.stores == "ends" and usual is not None and self.ttl > usual
        return self.tariff.payback(untouched, rewritten, fee, float(is_long))


def _unchanged(context: Context, tariff: Tariff) -> int:
    """How many messages are as the last call sent them, and in a prefix that the provider stored."""
    length = first = len(context.session.surface)
    for event in reversed(context.session.log):
        if isinstance(event, Call) and event.purpose == AGENT:
            break
        if isinstance(event, Append):
            length -= 1
        elif isinstance(event, Replace):
            length += event.stop - event.start - len(event.messages)
            first = min(first, event.start)
        elif isinstance(event, OfferTools):
            return 0
    if first >= length:
        return length
    return 0 if tariff.cache.stores == "ends" else first


@lru_cache(maxsize=64)
def _tariff(model: str, prices: Prices | str | None) -> Tariff:
    tariff = Catalogue(prices).tariff(model, main=True) if model or prices else None
    if tariff and tariff.cache.minimum:
        return tariff
    rules = cache_rules(model)
    return replace(tariff or _USUAL, cache=rules if rules.minimum else _USUAL.cache)
