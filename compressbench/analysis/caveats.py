"""A report's warnings: limits of the study's design, failures, and costs that tokens do not show.

Output is mentioned when it grows by a fifth, an effect of order at p < 0.01, and the provider's usage when it
differs from the estimate by 5 points of savings or 30% in size.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from compressbench.analysis import intervals
from compressbench.analysis.contrast import Contrast
from compressbench.analysis.decision import new_cases_step, repeats_itself
from compressbench.analysis.usage import tool_success
from compressbench.analysis.verdicts import SideResult, failures_text
from compressbench.analysis.wording import percent
from compressbench.engine.bill import UNNAMED
from compressbench.engine.records import Run, Section, SideRecord
from compressbench.models.ideal import IdealReader
from compressbench.text import count

CAUSE = " The first cause: "

_CLEARLY_MORE_OUTPUT = 0.2
_ORDER_SIGNIFICANCE = 0.01
_SAVINGS_GAP = 0.05
_SIZE_GAP = 0.3
_LOW_BASELINE = 0.5
_NO_PARTS = (
    "An earlier version saved these runs without what each side removed, so nothing shows that their facts "
    "could have caught the harm. Run the study again before you follow its advice."
)


Place = Literal["first", "beside", "folded", "implied"]
"""Where a page puts it: before the answer, beside the ranking, among the warnings, or nowhere, since the
page's own words and figures say it."""


class Caveat(NamedTuple):
    """`scenarios` is empty where it holds in all of them, and `sides` where it is not about a side."""

    place: Place
    text: str
    scenarios: Sequence[str] = ()
    sides: Sequence[SideRecord] = ()

    @property
    def warning(self) -> str:
        """With the sides' names, as frames have them."""
        return self._line([side.name for side in self.sides])

    @property
    def shown(self) -> str:
        """With the sides' titles, as pages have them."""
        return self._line([side.title for side in self.sides])

    def _line(self, sides: Sequence[str]) -> str:
        return ": ".join(filter(None, [", ".join(self.scenarios), ", ".join(sides), self.text]))


_Found = tuple[Place, str, SideRecord | None]


def caveats(sections: Sequence[Section], evidence: Sequence[SideResult], pairs: pd.DataFrame) -> list[Caveat]:
    """What holds of several sides or scenarios stands once."""
    where: dict[tuple[Place, str, str | None], list[str]] = {}
    records: dict[str | None, SideRecord] = {}
    for section in sections:
        for place, text, side in _found(section, [e for e in evidence if e.section is section], pairs):
            where.setdefault((place, text, side.name if side else None), []).append(section.scenario)
            if side:
                records[side.name] = side
    merged: dict[tuple[Place, str, tuple[str, ...]], list[SideRecord]] = {}
    for (place, text, name), scenarios in where.items():
        some = tuple(dict.fromkeys(scenarios)) if len(set(scenarios)) < len(sections) else ()
        merged.setdefault((place, text, some), []).extend([records[name]] if name else [])
    return [Caveat(*key, sides) for key, sides in merged.items()]


def _found(section: Section, evidence: Sequence[SideResult], pairs: pd.DataFrame) -> Iterator[_Found]:
    if section.traits.warning:
        yield "implied", section.traits.warning, None
    yield from (("first", text, None) for text in section.endings)
    yield from (("folded", note, None) for note in section.notes)
    if not section.traits.replayed and len({run.repetition for run in section.runs}) == 1:
        yield "implied", _one_observation(section), None
    if any(side.contrast.assumes_prices for side in evidence):
        yield "beside", assumed_prices(section), None
    if not section.traits.replayed:
        yield from (("folded", text, None) for text in (*_design_limits(section), *_scoring_limits(section)))
    if any(run.steps and not run.parts for run in section.runs):
        yield "beside", _NO_PARTS, None
    yield from _run_notes(section)
    for side in evidence:
        yield from _of_side(side, pairs)


def _one_observation(section: Section) -> str:
    step = "raise repetitions"
    if repeats_itself(section):
        step = f"{new_cases_step(section)}, and then {step}"
    return f"This is one observation, with no interval; {step}."


def _of_side(side: SideResult, pairs: pd.DataFrame) -> Iterator[_Found]:
    rows = pairs[pairs["scenario"].eq(side.section.scenario) & pairs["side"].eq(side.contrast.side)]
    rows = rows[rows["complete"]]
    yield from (("beside", text, side.side) for text in _never_fetched(side))
    yield from (("implied", text, side.side) for text in _restated(side.contrast, rows))
    yield from (("folded", text, side.side) for text in _hidden_costs(side, rows))
    yield from (("folded", text, side.side) for text in _usage_gaps(side.contrast))


def _design_limits(section: Section) -> Iterator[str]:
    repetitions = len({run.repetition for run in section.runs})
    cases = len({run.case for run in section.runs})
    if cases < repetitions:
        cause = (
            f"The generator gave {count(cases, 'distinct case')}"
            if section.varies
            else "The scenario is fixed"
        )
        effect = (
            f"with the ideal reader its {repetitions:,} repetitions count as {count(cases, 'pair')}"
            if section.traits.deterministic
            else "the intervals cover the model's randomness only, not other files or values"
        )
        yield f"{cause}, so {effect}; {new_cases_step(section)}."
    if repetitions > 1 and section.order == "fixed" and not section.traits.deterministic:
        yield "The baseline always ran first, so an effect of order cannot be told from the reducer's."


def _scoring_limits(section: Section) -> Iterator[str]:
    named: dict[int, set[tuple[str, ...]]] = {}
    for run in (run for run in section.runs if run.status == "completed"):
        named.setdefault(run.repetition, set()).add(tuple(fact.fact for fact in run.facts))
    if uneven := sum(len(names) > 1 for names in named.values()):
        yield (
            f"In {count(uneven, 'pair')} the check named other scores on one side than on another, so their "
            "means are not of the same thing. Give every score in every run."
        )
    baseline = [fact for run in section.runs if run.side == section.sides[0].name for fact in run.facts]
    if baseline and (share := sum(fact.credit for fact in baseline) / len(baseline)) < _LOW_BASELINE:
        yield f"The baseline found only {percent(share)} of the facts, so a reducer had little to lose."


def _run_notes(section: Section) -> Iterator[_Found]:
    for side in section.sides:
        runs = [run for run in section.runs if run.side == side.name]
        for note, number in Counter(note for run in runs for note in run.notes).items():
            yield "folded", f"{note.rstrip('.')} ({count(number, 'run')}).", side
        yield from _failures(section, side, runs)


def _failures(section: Section, side: SideRecord, runs: Sequence[Run]) -> Iterator[_Found]:
    failed = [run for run in runs if run.status not in ("completed", "cancelled")]
    for status, number in Counter(run.status for run in failed).items():
        cause = next(run.error for run in failed if run.status == status)
        text = f"of {count(len(runs), 'run')}, {failures_text(Counter({status: number}))}."
        is_told_already = cause and any(ending.endswith(cause) for ending in section.endings)
        if is_told_already:
            yield "folded", text, side
        else:
            yield "first", text + (f"{CAUSE}{cause}" if cause else ""), side


def called_models(section: Section) -> set[str]:
    return {step.model or UNNAMED for run in section.runs for step in (*run.steps, *run.judge_steps)}


def unpriced_models(section: Section) -> set[str]:
    """The language models that were called and have no price."""
    free = {section.model} if section.traits.deterministic else set()
    return called_models(section) - section.tariffs.keys() - free


def assumed_prices(section: Section) -> str:
    models = ", ".join(sorted(unpriced_models(section)))
    of_models = f" for {models}" if models else ""
    return (
        f"No price is known{of_models}, so the bill is judged at the usual ratios, with a prompt cache. For "
        "dollars, or for a provider with no cache, give the prices."
    )


def _never_fetched(evidence: SideResult) -> Iterator[str]:
    section, contrast = evidence.section, evidence.contrast
    if not evidence.side.recoverable or not contrast.pairs:
        return
    off, on = contrast.values("tool_calls")
    if section.traits.replayed:
        yield "a replay never fetches, so nothing that was cut came back, and no fetch was paid for."
    elif section.model == IdealReader().label:
        yield (
            "this reader never fetches, so nothing that was cut came back. The reader that searches "
            "again (ideal:refetch) does fetch."
        )
    elif (on <= off).all() and (contrast.losses > 0).any():
        yield "the model made no more tool calls than the baseline, so it seems never to fetch what was cut."


def _restated(contrast: Contrast, pairs: pd.DataFrame) -> Iterator[str]:
    """What the ranking shows too, for those who read only `report.warnings`."""
    if left := int((~contrast.complete).sum()):
        yield f"{left:,} of {count(len(contrast.complete), 'pair')} left out, for a run that did not finish."
    if not contrast.pairs or contrast.exact:
        return
    off, on = (float(values.mean()) for values in contrast.values("fact_coverage"))
    if on < off - 1e-9:
        yield f"lower fact coverage, {percent(on)} against {percent(off)}."
    if differing := int((pairs["lines_only_in_baseline"] + pairs["lines_only_in_side"]).gt(0).sum()):
        yield f"in {differing:,} of {count(len(pairs), 'pair')}, some lines are in only one side's answer."


def _hidden_costs(evidence: SideResult, pairs: pd.DataFrame) -> Iterator[str]:
    contrast = evidence.contrast
    if not contrast.pairs or contrast.exact:
        return

    def means(column: str) -> tuple[float, float]:
        off, on = contrast.values(column)
        return float(off.mean()), float(on.mean())

    for column in ("turns", "tool_calls", "repeated_calls"):
        off, on = means(column)
        if on > off:
            yield f"more {column.replace('_', ' ')}, {on:.3g} a run against {off:.3g}."
    off, on = tool_success(contrast)
    if on < (1.0 if np.isnan(off) else off):
        yield f"lower tool success, {percent(on)} against {percent(off)}."
    off, on = means("provider_output_tokens")
    if np.isnan(off + on):
        off, on = means("output_tokens")
    if on > off * (1 + _CLEARLY_MORE_OUTPUT):
        yield f"more output, {on:,.0f} tokens a run against {off:,.0f}."
    if not evidence.section.traits.deterministic:
        yield from _order_effects(pairs)


def _order_effects(pairs: pd.DataFrame) -> Iterator[str]:
    for column in ("token_savings", "fact_loss"):
        after, before = (
            pairs.loc[pairs["baseline_first"].eq(first), column].to_numpy() for first in (True, False)
        )
        gap = intervals.chance_of_gap(after, before) < _ORDER_SIGNIFICANCE
        if gap and abs(after.mean() - before.mean()) >= 0.01:
            yield (
                f"order matters: {column.replace('_', ' ')} averaged {percent(after.mean())} when the "
                f"baseline ran first and {percent(before.mean())} when it ran second."
            )


def _usage_gaps(contrast: Contrast) -> Iterator[str]:
    if contrast.through_proxy:
        yield "this goes through a proxy, so its savings and cost come from the provider's total input."
        return
    reported = contrast.savings("provider_input_tokens")
    if reported.pairs < contrast.pairs or np.isnan(reported.estimate):
        return
    estimated = contrast.savings("input_tokens")
    ratio = contrast.values("provider_input_tokens")[0].sum() / contrast.values("input_tokens")[0].sum()
    if abs(reported.estimate - estimated.estimate) > _SAVINGS_GAP or abs(ratio - 1) > _SIZE_GAP:
        yield (
            "the provider's usage disagrees with the estimate: it gives savings of "
            f"{percent(reported.estimate)} against {percent(estimated.estimate)}, and counts {ratio:.2f} "
            "times the baseline's tokens."
        )
