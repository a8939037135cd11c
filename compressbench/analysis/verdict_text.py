"""A verdict in words. It gives the measured figures first, then the conclusion."""

import math
from collections import Counter
from collections.abc import Iterable

import numpy as np
import pandas as pd

from compressbench.analysis.frames import typed_frame
from compressbench.analysis.verdicts import MOST_PAIRS, Evidence
from compressbench.analysis.wording import change, dollars, percent, span, with_interval
from compressbench.engine.bill import charges
from compressbench.text import count

_FAILED = {
    "budget-stopped": "stopped at the budget",
    "overflow": "overflowed the context window",
    "truncated": "truncated",
    "error": "ended in an error",
}


def verdicts_frame(evidence: Iterable[Evidence]) -> pd.DataFrame:
    rows = [
        (side.section.scenario, side.side.name, side.verdict, verdict_text(side, labelled=True))
        for side in evidence
    ]
    return typed_frame(rows, dict.fromkeys(["scenario", "side", "verdict", "text"], "str"))


def verdict_text(evidence: Evidence, *, labelled: bool = False) -> str:
    """`labelled` adds the ideal reader's label, for text that stands apart from a page."""
    traits = evidence.section.traits
    sentences = [_uneven_failures(evidence), _figures(evidence), _payback(evidence), _conclusion(evidence)]
    return " ".join(filter(None, [*sentences, traits.label if labelled and traits.deterministic else ""]))


def failures_text(failures: Counter[str]) -> str:
    return ", ".join(f"{number:,} {_FAILED.get(status, status)}" for status, number in failures.items())


def _uneven_failures(evidence: Evidence) -> str:
    if not evidence.fails_unevenly:
        return ""
    contrast = evidence.contrast
    parts = [
        f"{name} left {failures.total():,} of {count(len(contrast.on), 'run')} unfinished"
        + (f" ({failures_text(failures)})" if failures else "")
        for name, failures in zip((contrast.baseline, contrast.side), evidence.failures, strict=True)
    ]
    if evidence.failures[1].total() >= evidence.failures[0].total():
        parts.reverse()
    return f"The sides failed unevenly: {parts[0]}, and {parts[1]}."


def _figures(evidence: Evidence) -> str:
    contrast = evidence.contrast
    tokens, cost = evidence.effects["token_savings"], evidence.effects["cost_savings"]
    if not contrast.pairs:
        return f"No {evidence.section.traits.unit} is complete."
    if not tokens.pairs:
        return f"The provider reported no usage, so the proxy's savings are unknown; {_losses(evidence)}."
    parts = [change(tokens.estimate, "fewer tokens", "more tokens", "No change in tokens")]
    replayed = evidence.section.traits.replayed
    if replayed:
        off, on = contrast.values("input_tokens")
        parts[0] += f" ({off.sum():,.0f} to {on.sum():,.0f})"
    elif contrast.through_proxy:
        parts[0] += " by the provider's count"
    if not math.isnan(cost.estimate):
        parts.append(change(cost.estimate, "lower cost", "higher cost", "the same cost"))
        off, on = contrast.values("cost")
        priced = ~np.isnan(off + on)
        if replayed:
            parts[1] += f" ({dollars(off[priced].sum())} to {dollars(on[priced].sum())})"
        if cost.pairs < tokens.pairs:
            parts[1] += f" in the {count(cost.pairs, evidence.section.traits.unit)} with a price"
    lead = "Saves tokens but costs more: " if tokens.estimate > 0 > cost.estimate else ""
    return f"{lead}{'; '.join([*parts, _losses(evidence)])}."


def _losses(evidence: Evidence) -> str:
    contrast = evidence.contrast
    if evidence.section.traits.replayed:
        off, on = contrast.values("facts_correct")
        used = int(contrast.values("facts")[0].sum())
        if not used:
            return "the agent used no value that could be tracked"
        lost = int(off.sum() - on.sum())
        sessions = count(contrast.pairs, "session")
        return f"{lost:,} of {count(used, 'used value')} lost ({percent(lost / used)}) in {sessions}"
    if np.isnan(contrast.losses).all():
        return "the scenario has no fact to lose"
    lost, gained = int((contrast.losses > 0).sum()), int((contrast.losses < 0).sum())
    text = f"{lost:,} of {count(contrast.pairs, 'pair')} lost a fact"
    return f"{text} and {gained:,} gained one" if gained else text


def _payback(evidence: Evidence) -> str:
    """For the rewrites that broke the cache: how many calls the median one needs to earn that back."""
    section = evidence.section
    if not evidence.effects["cost_savings"].pairs:
        return ""
    waits = sorted(
        math.inf if charge.payback_calls is None else charge.payback_calls
        for run in section.runs
        if run.side == evidence.side.name and run.status == "completed"
        for step, charge in zip(run.steps, charges(run.steps, section.tariffs), strict=True)
        if step.reduced and step.broken_tokens and charge.cost is not None
    )
    if not waits or not (median := waits[len(waits) // 2]):
        return ""
    if math.isinf(median):
        return "The median rewrite of history never pays back."
    return f"The median rewrite of history pays back after {count(int(median), 'later call')}."


def _conclusion(evidence: Evidence) -> str:
    tokens, loss = evidence.effects["token_savings"], evidence.effects["fact_loss"]
    tolerance = f"the tolerance of {percent(evidence.tolerance)}"
    scope = "Averaged over sessions like these, fact" if evidence.section.traits.replayed else "Fact"
    control = "This is an A/A control, so any difference is noise. " if evidence.side.control else ""
    match evidence.verdict:
        case "not-applied" if evidence.side.proxy or evidence.section.traits.external:
            return "The model's input was no different from the baseline's, so nothing was measured."
        case "not-applied":
            return "The reducer changed nothing, so nothing was measured."
        case "single-run":
            return f"{control}This is one observation, so it has no interval."
        case "no-saving":
            return f"{control}The savings interval, {span(tokens)}, shows no saving."
        case "saves":
            return f"{control}{scope} loss is at most {percent(loss.high)}, under {tolerance}."
        case "saves-with-loss":
            by_signs = "" if loss.low > 0 else ", and a sign test shows that it is real"
            return f"{control}{scope} loss is {with_interval(loss)}{by_signs}."
    if tokens.pairs < 2:
        return ""
    if not tokens.low > 0:
        doubt = f"The savings interval, {span(tokens)}, includes 0"
    elif math.isnan(loss.high):
        return "Too few facts were at stake to judge the loss."
    elif loss.high < evidence.tolerance:
        return "The finished pairs alone cannot show that it is safe; mend the failures and run it again."
    else:
        doubt = f"{scope} loss could be up to {percent(loss.high)}, over {tolerance}"
    unit = evidence.section.traits.unit
    needed = evidence.pairs_to_settle()
    outlook = f"about {count(needed, unit)} would" if needed else f"even {count(MOST_PAIRS, unit)} would not"
    return f"{control}{doubt}; {outlook} settle it."
