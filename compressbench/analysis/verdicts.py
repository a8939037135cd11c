"""One side's verdict in one scenario: the evidence for it, and the same in words."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from compressbench.analysis.contrast import Contrast
from compressbench.analysis.frames import typed_frame
from compressbench.analysis.wording import dollars, interval, percent, savings_text, span, with_interval
from compressbench.engine.bill import charges
from compressbench.engine.records import RAN_LATER, Section, SideRecord
from compressbench.engine.totals import changed_nothing
from compressbench.stats.effects import Effect
from compressbench.stats.pairs import LEAST_CHANGE, MOST_PAIRS, Verdict, failed
from compressbench.text import count


@dataclass(frozen=True)
class Evidence:
    """One side's contrast with the baseline, and how it was set up."""

    section: Section
    contrast: Contrast
    tolerance: float

    @cached_property
    def side(self) -> SideRecord:
        return next(side for side in self.section.sides if side.name == self.contrast.side)

    @cached_property
    def effects(self) -> dict[str, Effect]:
        """As views show them. A side that can have removed nothing has no interval for its loss."""
        effects, traits = self.contrast.effects(), self.section.traits
        idle = self.verdict == "not-applied" and (traits.deterministic or traits.replayed)
        only_cache = traits.replayed and not (self.side.reducer or self.section.sides[0].reducer)
        if (idle or only_cache) and effects.fact_loss.estimate == 0:
            effects = effects._replace(fact_loss=effects.fact_loss._replace(low=math.nan, high=math.nan))
        return effects._asdict()

    @cached_property
    def failures(self) -> tuple[Counter[str], Counter[str]]:
        """The baseline's and the side's failed runs, by status."""
        off, on = (Counter(runs["status"][failed(runs)]) for runs in (self.contrast.off, self.contrast.on))
        return off, on

    @property
    def fails_unevenly(self) -> bool:
        """Whether the sides failed in different ways, or in different pairs."""
        off, on = self.failures
        return off != on or bool(self.contrast.failed_alone.any())

    @cached_property
    def verdict(self) -> Verdict:
        if changed_nothing(self.section, self.side, self.contrast):
            return "not-applied"
        return self.contrast.verdict(self.tolerance)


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
    """The figures, then the conclusion. `labelled` text can stand apart from a page: it names its reader."""
    traits = evidence.section.traits
    failures = _uneven_failures(evidence, evidence.side.name if labelled else evidence.side.title)
    sentences = [part(evidence) for part in (_figures, _rereads, _payback, conclusion)]
    return " ".join(
        filter(None, [failures, *sentences, traits.label if labelled and traits.deterministic else ""])
    )


def failures_text(failures: Counter[str]) -> str:
    return ", ".join(f"{number:,} {_FAILED.get(status, status)}" for status, number in failures.items())


def _uneven_failures(evidence: Evidence, side: str) -> str:
    if not evidence.fails_unevenly:
        return ""
    contrast = evidence.contrast
    parts = [
        f"{name} left {failures.total():,} of {count(len(contrast.repetitions), 'run')} unfinished"
        + (f" ({failures_text(failures)})" if failures else "")
        for name, failures in zip((contrast.baseline, side), evidence.failures, strict=True)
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
        whose = "The provider reported no usage, so the proxy's" if contrast.through_proxy else "The"
        return f"{whose} savings are unknown; {_losses(evidence)}."
    parts = [savings_text(tokens.estimate, "tokens").capitalize()]
    replayed = evidence.section.traits.replayed
    if replayed:
        off, on = contrast.values("input_tokens")
        parts[0] += f" ({off.sum():,.0f} to {on.sum():,.0f})"
    elif contrast.through_proxy:
        parts[0] += " by the provider's count"
    if not math.isnan(cost.estimate):
        parts.append(savings_text(cost.estimate, "cost"))
        off, on = contrast.known("cost")
        if replayed:
            parts[1] += f" ({dollars(off.sum())} to {dollars(on.sum())})"
        if cost.pairs < tokens.pairs:
            parts[1] += f" in the {count(cost.pairs, evidence.section.traits.unit)} with a price"
    lead = "Saves tokens but costs more: " if tokens.estimate > 0 > cost.estimate else ""
    return f"{lead}{'; '.join([*parts, _losses(evidence)])}."


def _losses(evidence: Evidence) -> str:
    contrast = evidence.contrast
    if evidence.section.traits.replayed:
        used = int(np.nansum(contrast.weights))
        if not used:
            return "the agent used no value that could be tracked"
        lost = round(np.nansum(contrast.losses * contrast.weights))
        sessions = count(contrast.pairs, "session")
        return f"{lost:,} of {count(used, 'used value')} lost ({percent(lost / used)}) in {sessions}"
    if np.isnan(contrast.losses).all():
        return "the scenario has no fact to lose"
    lost, gained = int((contrast.losses > 0).sum()), int((contrast.losses < 0).sum())
    text = f"{lost:,} of {count(contrast.pairs, 'pair')} lost a fact"
    return f"{text} and {gained:,} gained one" if gained else text


def _rereads(evidence: Evidence) -> str:
    contrast = evidence.contrast
    if not (reads := int(np.nansum(contrast.values("rereads")[1]))) or not contrast.exact:
        return ""
    tokens, cost = (effect.estimate for effect in contrast.after_rereads().values())
    left = savings_text(tokens, "tokens") if math.isnan(cost) else savings_text(cost, "cost")
    return f"With {count(reads, 'read')} to fetch them again: {left}."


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


def conclusion(evidence: Evidence) -> str:
    """Why the side got its verdict."""
    tokens, loss, cost = (evidence.effects[name] for name in ("token_savings", "fact_loss", "cost_savings"))
    tolerance, exact = f"the tolerance of {percent(evidence.tolerance)}", evidence.contrast.exact
    control = "This is an A/A control, so any difference is noise. " if evidence.side.control else ""
    measures = "the tokens" if math.isnan(cost.estimate) else "the tokens or the bill"
    match evidence.verdict:
        case "not-applied":
            return _why_not_applied(evidence)
        case "single-run":
            text = "This is one observation, so it has no interval."
        case "costs-more" if exact:
            text = "It raises the bill for these logs."
        case "costs-more":
            rise = Effect(-cost.estimate, -cost.high, -cost.low)
            text = f"It raises the bill by {with_interval(rise)}."
        case "no-saving" if exact:
            text = f"It does not lower {measures} by over {percent(LEAST_CHANGE)}."
        case "no-saving":
            ends = f", {interval(tokens)}," if interval(tokens) else ""
            text = (
                f"The savings interval{ends} shows no saving: it cannot lower {measures} by over "
                f"{percent(LEAST_CHANGE)}."
            )
        case "saves" | "saves-with-loss" if exact:
            place = "under" if evidence.verdict == "saves" else "over"
            place = "at" if math.isclose(loss.estimate, evidence.tolerance) else place
            others = f"; in other sessions like these it could be {span(loss)}" if interval(loss) else ""
            text = f"The loss is {place} {tolerance}{others}."
        case "saves":
            text = f"Fact loss is at most {percent(loss.high)}, under {tolerance}."
        case "saves-with-loss":
            text = f"Fact loss is {with_interval(loss)}, against {tolerance}."
        case "inconclusive":
            text = _doubt(evidence, tolerance)
    return control + text


def _doubt(evidence: Evidence, tolerance: str) -> str:
    contrast = evidence.contrast
    shown = contrast.shown()
    if math.isnan(shown.token_savings.low):
        return ""
    if not shown.saving_shown:
        doubt = f"The savings interval, {span(shown.token_savings)}, reaches {percent(LEAST_CHANGE)} or less"
    elif math.isnan(shown.fact_loss.high):
        return "Too few facts were at stake to judge the loss."
    elif shown.fact_loss.high < evidence.tolerance:
        alone = count(int(contrast.failed_alone.sum()), evidence.section.traits.unit)
        doubt = f"It is not shown to be safe if the {alone} in which only it failed lost everything"
    else:
        doubt = f"Fact loss could be up to {percent(shown.fact_loss.high)}, over {tolerance}"
    if contrast.exact:
        return f"{doubt}."
    if not (needed := contrast.pairs_to_settle(evidence.tolerance)):
        return f"{doubt}; even {count(MOST_PAIRS, 'pair')} would not settle it."
    step = 1 if needed < 100 else 10 ** (len(str(needed)) - 2)
    return f"{doubt}; about {count(math.ceil(needed / step) * step, 'pair')} would settle it."


def _why_not_applied(evidence: Evidence) -> str:
    """The reducer's own reason, or else the sizes that it met, to set against its limits."""
    side, contrast = evidence.side, evidence.contrast
    runs = [run for run in evidence.section.runs if run.side == side.name]
    lead = "The reducer changed nothing"
    if side.proxy or evidence.section.traits.external:
        lead = "The model's input was no different from the baseline's"
    lead += ", so nothing was measured"
    # What the baseline noted too comes from the model, not from the reducer.
    others = {RAN_LATER}.union(*(run.notes for run in evidence.section.runs if run.side == contrast.baseline))
    if notes := Counter(note for run in runs for note in run.notes if note not in others):
        return f"{lead}: {notes.most_common(1)[0][0].rstrip('.')}."
    if not (sizes := [step.input_tokens for run in runs for step in run.steps if step.main]):
        return f"{lead}."
    calls = int(contrast.measured("tool_calls")[1].max())
    tools = f"a run had at most {count(calls, 'tool result')}" if calls else "no run had a tool result"
    if not calls and any(run.question for run in runs):  # a row's context stands for one
        tools = "the row's context was its only text to shorten"
    return (
        f"{lead}. The limits of {side.reducer or side.name} may lie above what it met: the largest "
        f"request had {count(max(sizes), 'token')}, and {tools}."
    )
