"""One side's verdict in one scenario: the evidence for it, and the same in words."""

import math
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from compressbench.analysis.contrast import Contrast
from compressbench.analysis.frames import typed_frame
from compressbench.analysis.wording import dollars, interval, percent, savings_text, span, with_interval
from compressbench.engine.bill import paybacks
from compressbench.engine.records import RAN_LATER, Run, Section, SideRecord
from compressbench.engine.side import settings_differ
from compressbench.engine.totals import PART_TOKENS, changed_nothing
from compressbench.stats.effects import Effect
from compressbench.stats.pairs import LEAST_CHANGE, MOST_PAIRS, Verdict, failed
from compressbench.text import count


@dataclass(frozen=True, eq=False)
class SideResult:
    """One side's contrast with the baseline, and how it was set up."""

    section: Section
    contrast: Contrast
    tolerance: float

    @cached_property
    def side(self) -> SideRecord:
        return next(side for side in self.section.sides if side.name == self.contrast.side)

    def on(self, repetitions: Collection[int]) -> "SideResult":
        """The evidence of some repetitions alone."""
        return replace(
            self, contrast=self.contrast.rows(np.isin(self.contrast.repetitions, list(repetitions)))
        )

    @cached_property
    def effects(self) -> dict[str, Effect]:
        """The effects as views show them. A side that can have lost nothing has no interval for its loss."""
        effects, traits = self.contrast.effects(), self.section.traits
        idle = self.verdict == "not-applied" and (traits.deterministic or traits.replayed)
        cuts_nothing = traits.replayed and not self.section.sides[0].reducer and not self._may_cut
        if (idle or cuts_nothing) and effects.fact_loss.estimate == 0:
            effects = effects._replace(fact_loss=effects.fact_loss._replace(low=math.nan, high=math.nan))
        return effects._asdict()

    @property
    def _may_cut(self) -> bool:
        recorded = any(cell is not None for cell in self.contrast.on.get("cut_parts", ()))
        return bool(self.cut_parts if recorded else self.side.reducer)

    @property
    def is_opaque(self) -> bool:
        """Whether it changes the context out of the recorder's sight."""
        return self.side.proxy is not None or settings_differ(self.side, self.section.sides[0])

    @cached_property
    def cut_parts(self) -> set[str]:
        """The parts of the context that it took content from.

        For an opaque side, these are the largest parts, as many as it takes to explain its saving.
        """
        cut = self.contrast.parts("cut_parts")
        if not self.is_opaque:
            return cut
        sizes = {part: self.contrast.known(column)[0].sum() for part, column in PART_TOKENS.items()}
        unexplained = self.contrast.shown().token_savings.estimate * sum(sizes.values())
        for part in sorted(sizes, key=sizes.__getitem__, reverse=True):
            if unexplained > 0:
                cut.add(part)
                unexplained -= sizes[part]
        return cut

    @cached_property
    def breaks_cache(self) -> bool:
        return any(
            step.broken_tokens
            for run in self.section.runs
            if run.side == self.side.name
            for step in run.steps
        )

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


def verdicts_frame(evidence: Iterable[SideResult]) -> pd.DataFrame:
    rows = [
        (side.section.scenario, side.side.name, side.verdict, verdict_text(side, labelled=True))
        for side in evidence
    ]
    return typed_frame(rows, dict.fromkeys(["scenario", "side", "verdict", "text"], "str"))


def verdict_text(evidence: SideResult, *, labelled: bool = False) -> str:
    """The figures, then the conclusion. `labelled` text can stand apart from a page: it names its reader."""
    traits = evidence.section.traits
    failures = _uneven_failures(evidence, evidence.side.name if labelled else evidence.side.title)
    sentences = [part(evidence) for part in (_figures, _rereads, _payback, conclusion)]
    if labelled and traits.deterministic:
        sentences.append(traits.label)
    return " ".join(filter(None, [failures, *sentences]))


def failures_text(failures: Counter[str]) -> str:
    return ", ".join(f"{number:,} {_FAILED.get(status, status)}" for status, number in failures.items())


def _uneven_failures(evidence: SideResult, side: str) -> str:
    if not evidence.fails_unevenly:
        return ""
    contrast = evidence.contrast
    parts, runs = [], count(len(contrast.repetitions), "run")
    for name, failures in zip((contrast.baseline, side), evidence.failures, strict=True):
        causes = f" ({failures_text(failures)})" if failures else ""
        parts.append(f"{name} left {failures.total():,} of {runs} unfinished{causes}")
    if evidence.failures[1].total() >= evidence.failures[0].total():
        parts.reverse()
    return f"The sides failed unevenly: {parts[0]}, and {parts[1]}."


def _figures(evidence: SideResult) -> str:
    contrast = evidence.contrast
    tokens, cost = evidence.effects["token_savings"], evidence.effects["cost_savings"]
    if not contrast.pairs:
        return f"No {evidence.section.traits.unit} is complete."
    if not tokens.pairs:
        whose = "The provider reported no usage, so the proxy's" if contrast.through_proxy else "The"
        return f"{whose} savings are unknown; {_losses(evidence)}."
    parts = [savings_text(tokens.estimate, "tokens").capitalize()]
    if contrast.exact:
        off, on = contrast.values(contrast.token_column)
        parts[0] += f" ({off.sum():,.0f} to {on.sum():,.0f})"
    elif contrast.through_proxy:
        parts[0] += " by the provider's count"
    if not math.isnan(cost.estimate):
        parts.append(
            savings_text(cost.estimate, "cost") + _bill_basis(evidence, every_pair=cost.pairs == tokens.pairs)
        )
    lead = "Saves tokens but costs more: " if tokens.estimate > 0 and cost.estimate < -LEAST_CHANGE else ""
    return f"{lead}{'; '.join([*parts, _losses(evidence)])}."


def _bill_basis(evidence: SideResult, *, every_pair: bool) -> str:
    contrast = evidence.contrast
    if contrast.assumes_prices:
        return " at the usual price ratios"
    off, on = contrast.known(contrast.cost_column)
    text = f" ({dollars(off.sum())} to {dollars(on.sum())})" if contrast.exact else ""
    if every_pair:
        return text
    return f"{text} in the {count(len(off), evidence.section.traits.unit)} with a price"


def _losses(evidence: SideResult) -> str:
    contrast = evidence.contrast
    if evidence.section.traits.replayed:
        used = int(np.nansum(contrast.weights))
        if not used:
            return "the agent used no value that could be tracked"
        lost = round(np.nansum(contrast.losses * contrast.weights))
        sessions = count(contrast.pairs, "session")
        bound = "at most " if evidence.side.loss_is_bound else ""
        return f"{bound}{lost:,} of {count(used, 'used value')} lost ({percent(lost / used)}) in {sessions}"
    if np.isnan(contrast.losses).all():
        return "the scenario has no fact to lose"
    lost, gained = int((contrast.losses > 0).sum()), int((contrast.losses < 0).sum())
    text = f"{lost:,} of {count(contrast.pairs, 'pair')} lost a fact"
    return f"{text} and {gained:,} gained one" if gained else text


def _rereads(evidence: SideResult) -> str:
    contrast = evidence.contrast
    if not (reads := int(np.nansum(contrast.values("rereads")[1]))) or not contrast.exact:
        return ""
    tokens, cost = (contrast.savings(column).estimate for column in ("input_tokens", "cost"))
    gross = savings_text(tokens, "tokens") if math.isnan(cost) else savings_text(cost, "cost")
    return f"That includes {count(reads, 'call')} to fetch them again; without those, {gross}."


def _payback(evidence: SideResult) -> str:
    """How many calls the median rewrite that broke the cache needs to pay for itself."""
    section = evidence.section
    if not evidence.effects["cost_savings"].pairs:
        return ""
    waits = sorted(
        math.inf if calls is None else calls
        for run in section.runs
        if run.side == evidence.side.name and run.status == "completed"
        for step, (charge, calls) in zip(run.steps, paybacks(run.steps, section.tariffs), strict=True)
        if step.reduced and step.broken_tokens and charge.cost is not None
    )
    if not waits or not (median := waits[len(waits) // 2]):
        return ""
    if math.isinf(median):
        return "The median rewrite of history never pays back."
    return f"The median rewrite of history pays back after {count(int(median), 'later call')}."


def conclusion(evidence: SideResult) -> str:
    """Why the side got its verdict."""
    if evidence.verdict == "not-applied":
        return why_not_applied(evidence)
    control = "This is an A/A control, so any difference is noise. " if evidence.side.control else ""
    if evidence.verdict == "inconclusive":
        return control + _why_inconclusive(evidence)
    return control + (
        _conclusion_of_replay(evidence) if evidence.contrast.exact else _conclusion_of_pairs(evidence)
    )


def _conclusion_of_replay(evidence: SideResult) -> str:
    if evidence.verdict == "costs-more":
        return "It raises the bill for these logs."
    if evidence.verdict == "no-saving":
        return f"It does not lower {_measure(evidence)} by over {percent(LEAST_CHANGE)}."
    loss = evidence.effects["fact_loss"]
    place = "within" if evidence.verdict == "saves" else "over"
    others = f"; in other sessions like these it could be {span(loss)}" if interval(loss) else ""
    return f"The loss is {place} the tolerance of {percent(evidence.tolerance)}{others}."


def _conclusion_of_pairs(evidence: SideResult) -> str:
    loss, saving = evidence.effects["fact_loss"], evidence.contrast.effects().saving
    tolerance = f"the tolerance of {percent(evidence.tolerance)}"
    match evidence.verdict:
        case "single-run":
            return "This is one observation, so it has no interval."
        case "costs-more":
            rise = Effect(-saving.estimate, -saving.high, -saving.low)
            return f"It raises the bill by {with_interval(rise)}."
        case "no-saving":
            ends = f", {interval(saving)}," if interval(saving) else ""
            least = percent(LEAST_CHANGE)
            return (
                f"The savings interval{ends} shows that it cannot lower {_measure(evidence)} by over {least}."
            )
        case "saves":
            return f"Fact loss is at most {percent(loss.high)}, within {tolerance}."
    return f"Fact loss is {with_interval(loss)}, against {tolerance}."


def _measure(evidence: SideResult) -> str:
    return "the tokens" if math.isnan(evidence.effects["cost_savings"].estimate) else "the bill"


def _why_inconclusive(evidence: SideResult) -> str:
    contrast = evidence.contrast
    shown = contrast.shown()
    if math.isnan(shown.token_savings.low):
        return ""
    if not shown.saving_shown:
        doubt = f"The savings interval, {span(shown.saving)}, reaches {percent(LEAST_CHANGE)} or less"
    elif math.isnan(shown.fact_loss.high):
        return "Too few facts were at stake to judge the loss."
    elif shown.fact_loss.high <= evidence.tolerance:
        alone = count(int(contrast.failed_alone.sum()), evidence.section.traits.unit)
        doubt = f"It is not shown to be safe if the {alone} in which only it failed lost everything"
    else:
        high, tolerance = percent(shown.fact_loss.high), percent(evidence.tolerance)
        doubt = f"Fact loss could be up to {high}, over the tolerance of {tolerance}"
    if contrast.exact:
        return f"{doubt}."
    return f"{doubt}; {more_pairs_text(contrast.pairs_to_settle(evidence.tolerance))}."


def more_pairs_text(needed: int | None) -> str:
    if not needed:
        return f"even {count(MOST_PAIRS, 'pair')} would not settle it"
    step = 1 if needed < 100 else 10 ** (len(str(needed)) - 2)
    return f"about {count(math.ceil(needed / step) * step, 'pair')} would settle it"


def why_not_applied(evidence: SideResult) -> str:
    """The reducer's own reason, or else the sizes that it met, to set against its limits."""
    side, runs = evidence.side, evidence.section.runs
    own = [run for run in runs if run.side == side.name]
    lead = "The reducer changed nothing"
    if side.proxy or evidence.section.traits.external:
        lead = "The model's input was no different from the baseline's"
    lead += ", so nothing was measured"
    # What the baseline noted too comes from the model, not from the reducer.
    others = {RAN_LATER}.union(*(run.notes for run in runs if run.side == evidence.contrast.baseline))
    if notes := Counter(note for run in own for note in run.notes if note not in others):
        return f"{lead}: {notes.most_common(1)[0][0].rstrip('.')}."
    text = f"{lead}. {_sizes_met(evidence, own)}".rstrip()
    if "payback" in side.settings:
        text += " It may also have been waiting for the cache to go cold; replay logs that have pauses."
    return text


def _sizes_met(evidence: SideResult, runs: list[Run]) -> str:
    if not (sizes := [step.input_tokens for run in runs for step in run.steps if step.main]):
        return ""
    if calls := int(evidence.contrast.measured("tool_calls")[1].max()):
        tools = f"a run had at most {count(calls, 'tool result')}"
    elif any(run.question for run in runs):  # a row's context stands for one
        tools = "the row's context was its only text to shorten"
    else:
        tools = "no run had a tool result"
    return (
        f"The limits of {evidence.side.reducer or evidence.side.name} may lie above what it met: the largest "
        f"request had {count(max(sizes), 'token')}, and {tools}."
    )
