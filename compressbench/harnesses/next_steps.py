"""The steps that could lower a profile's largest costs. Each gives what was paid, and promises no saving."""

from collections.abc import Iterator
from typing import NamedTuple

from compressbench.analysis.lifetimes import PAUSE, REBUILT, RESULTS, SYSTEM
from compressbench.analysis.log_profile import MAIN
from compressbench.analysis.profile import Spending
from compressbench.analysis.wording import dollars, percent, rounded
from compressbench.harnesses.base import HarnessFacts
from compressbench.harnesses.known import HARNESSES, unused
from compressbench.session.events import AGENT
from compressbench.text import count, joined

_LEAST_SHARE = 0.02  # of the bill; a smaller cost is not worth a step
_MOST_STEPS = 5
_MEASURE = "Run tune on the same logs. It measures what each setting saves, net of what it costs."


class _Cost(NamedTuple):
    """Dollars that were `paid` for `what`, and the `step` that bears on them."""

    paid: float
    what: str
    step: str


def next_steps(spending: Spending) -> list[str]:
    """A sentence or two for each large cost, the largest first, and last how to measure the savings."""
    if spending.measure != "cost":
        return [_MEASURE]
    costs = []
    for format in dict.fromkeys(thread.format for thread in spending.threads):
        if harness := HARNESSES.get(format):
            own = spending.of(format)
            costs += [*_long_contexts(harness, own), *_prefix(harness, own), *_misses(harness, own)]
            costs.append(_harness_results(harness, own))
    costs += _results(spending)
    large = sorted((cost for cost in costs if cost.paid >= _LEAST_SHARE * spending.cost), reverse=True)
    steps = [
        f"{dollars(paid)} ({percent(paid / spending.cost)}) went to {what}. {step}"
        for paid, what, step in large[:_MOST_STEPS]
    ]
    return [*steps, _MEASURE]


def _long_contexts(harness: HarnessFacts, spending: Spending) -> Iterator[_Cost]:
    window, calls = harness.SMALL_MODEL_WINDOW, spending.calls
    long = calls[calls["input_tokens"].gt(window) & calls["purpose"].eq(AGENT)]
    what = f"{count(len(long), 'call')} of {harness.NAME} with over {window:,} tokens of context"
    step = f"{harness.window(window).name} compacts before that, at the price of more summaries."
    yield _Cost(long["cost"].sum(), what, step)


def _prefix(harness: HarnessFacts, spending: Spending) -> Iterator[_Cost]:
    if trims := unused(harness, spending):
        names = [name for trim in trims for name in trim.definitions]
        what = f"{count(len(names), 'definition')} that {harness.NAME} always sent and never used"
        step = f"Turn them off, starting with {joined([trim.adjustment.name for trim in trims[:2]])}."
        yield _Cost(sum(trim.cost for trim in trims), what, step)
    elif spending.prefix_price > 0:
        what = f"{harness.NAME}'s system prompt, tools and reminders"
        step = (
            "Turn off MCP servers that you do not use, and shorten instruction files: each 1,000 tokens cost "
            f"{dollars(spending.prefix_price)}."
        )
        yield _Cost(spending.by("source")["cost"].get(SYSTEM, 0), what, step)


def _misses(harness: HarnessFacts, spending: Spending) -> Iterator[_Cost]:
    misses = spending.misses
    rebuilt = misses[misses["cause"].eq(REBUILT)]
    what = f"cache misses where {harness.NAME} rebuilt its prefix for a new prompt"
    yield _Cost(rebuilt["cost"].sum(), what, f"Update it: {harness.CHECKED_VERSION} keeps the prefix.")
    pauses = misses[misses["cause"].eq(PAUSE) & misses["thread"].eq(MAIN)]
    if lives := harness.cache_lives():
        longest = max(lives, key=lambda life: life.cache_ttl or 0)
        is_short = pauses["idle_seconds"].le(longest.cache_ttl or 0)
        step = f"{longest.name} outlasts those pauses, and makes every write dearer."
        yield _Cost(pauses.loc[is_short, "cost"].sum(), "cache misses after short pauses", step)
        pauses = pauses[~is_short]
    size = rounded(pauses["tokens"].median()) if len(pauses) else ""
    step = (
        f"Each sent about {size} tokens anew. Compact before a long break, or start a new session after it."
    )
    yield _Cost(pauses["cost"].sum(), f"cache misses after long pauses in {harness.NAME}", step)


def _harness_results(harness: HarnessFacts, spending: Spending) -> _Cost:
    step = "Every later call sends them again, so start a new session for each new task."
    return _Cost(spending.by("source")["cost"].get(RESULTS, 0), f"tool results in {harness.NAME}", step)


def _results(spending: Spending) -> Iterator[_Cost]:
    """Where no setting is known, the agent is the user's own."""
    own = Spending([thread for thread in spending.threads if thread.format not in HARNESSES])
    if own.threads:
        step = "In an agent of your own, a reducer can mask the old ones."
        yield _Cost(own.by("source")["cost"].get(RESULTS, 0), "tool results", step)
