"""What `Squeeze.status` and `Squeeze.apply` return. Each reads well as text."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from compressbench.pricing.cache import Split
from compressbench.pricing.prices import Catalogue
from compressbench.session.events import Call
from compressbench.text import count


@dataclass(frozen=True, kw_only=True, repr=False)
class Status:
    """A session's size against its budget. `missing` says what stands in the way of a squeeze.

    Where its calls have times, `warm_seconds` is how much longer the prompt cache lives, and `payback_calls`
    about how many more calls would earn back the summaries and the rewritten cache.
    """

    messages: int
    tokens: int
    budget_tokens: int | None
    summarizer: str | None
    picker: str | None
    missing: tuple[str, ...]
    warm_seconds: float | None = None
    payback_calls: int | None = None

    @property
    def over_budget(self) -> int | None:
        """Tokens over the budget: negative when under it, and None without one."""
        return None if self.budget_tokens is None else self.tokens - self.budget_tokens

    def __repr__(self) -> str:
        budget = self.budget_tokens
        return _table(
            [
                ("messages", f"{self.messages:,}"),
                ("tokens", f"{self.tokens:,}"),
                ("budget", f"{budget:,}; {_distance(self.tokens, budget)}" if budget else "not set"),
                ("summarizer", self.summarizer or "not set"),
                ("picker", self.picker or "the oldest spans, by rule"),
                *([("cache", self._cache())] if self.warm_seconds is not None else []),
                *(("missing", need) for need in self.missing),
            ]
        )

    def _cache(self) -> str:
        minutes = math.ceil((self.warm_seconds or 0) / 60)
        state = f"warm for {count(minutes, 'more minute')}" if minutes else "cold"
        if (calls := self.payback_calls) is None:
            return state
        when = f"after about {count(calls, 'call')}" if calls else "at once"
        return f"{state}; a squeeze would pay back {when}"


@dataclass(frozen=True, kw_only=True, repr=False)
class Outcome:
    """What one squeeze did. Sizes are estimates of a whole request, tools and digest included.

    `spans` counts the accepted summaries. `calls` holds every answered call, rejected summaries too.
    """

    target: int
    tokens_before: int
    tokens_after: int
    spans: int
    shadowed_tokens: int
    adjustments: tuple[str, ...]
    failures: tuple[str, ...]
    calls: tuple[Call, ...]

    @property
    def target_met(self) -> bool:
        return self.tokens_after <= self.target

    @property
    def input_tokens(self) -> int:
        """The estimate of all that the picker and the summarizer were sent."""
        return sum(call.input_estimate or 0 for call in self.calls)

    @property
    def output_tokens(self) -> int:
        """The estimate of all that they wrote."""
        return sum(call.output_estimate or 0 for call in self.calls)

    @property
    def cost(self) -> float | None:
        """Dollars, as billed or else at list prices. None when a model has no known price."""
        catalogue, total = Catalogue(), 0.0
        for call in self.calls:
            if (dollars := _cost(call, catalogue)) is None:
                return None
            total += dollars
        return total

    def __repr__(self) -> str:
        if self.tokens_before <= self.target:
            return (
                f"Nothing to squeeze: {self.tokens_before:,} tokens are within the target of {self.target:,}."
            )
        verdict = "met" if self.target_met else "not met"
        dollars = "no known price" if (cost := self.cost) is None else f"${cost:.4f}"
        tokens = f"about {self.input_tokens:,} tokens in and {self.output_tokens:,} out"
        return _table(
            [
                ("size", f"{self.tokens_before:,} -> {self.tokens_after:,} tokens"),
                ("target", f"{self.target:,}, {verdict}; {_distance(self.tokens_after, self.target)}"),
                ("squeezed", f"{count(self.spans, 'span')}, shadowing {self.shadowed_tokens:,} tokens"),
                ("spent", f"{count(len(self.calls), 'call')}, {tokens}; {dollars}"),
                *(("adjusted", note) for note in self.adjustments),
                *(("failed", note) for note in self.failures),
            ]
        )


def _cost(call: Call, catalogue: Catalogue) -> float | None:
    usage = call.usage
    if usage.cost is not None:
        return usage.cost
    if (tariff := catalogue.tariff(call.model or "", main=False)) is None:
        return None
    return tariff.most_cost(usage) or tariff.cost(
        Split(0, 0, call.input_estimate or 0), call.output_estimate or 0
    )


def _distance(tokens: int, limit: int) -> str:
    return f"{abs(tokens - limit):,} {'over' if tokens > limit else 'under'}"


def _table(rows: Iterable[tuple[str, str]]) -> str:
    return "\n".join(f"{name:<11} {value}" for name, value in rows)
