"""A report's warnings: limits of the study's design, failures, and costs that tokens do not show."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from compressbench.analysis import intervals
from compressbench.analysis.contrast import Contrast
from compressbench.analysis.usage import tool_success
from compressbench.analysis.verdict_text import failures_text
from compressbench.analysis.verdicts import Evidence
from compressbench.analysis.wording import percent
from compressbench.engine.bill import UNNAMED
from compressbench.engine.records import Section
from compressbench.text import count

_CLEARLY_MORE_OUTPUT = 0.2
_ORDER_SIGNIFICANCE = 0.01
_SAVINGS_GAP = 0.05
_SIZE_GAP = 0.3
_LOW_BASELINE = 0.5


def caveats(sections: Sequence[Section], evidence: Sequence[Evidence], pairs: pd.DataFrame) -> list[str]:
    found = [section.traits.warning for section in sections if section.traits.warning]
    for section in sections:
        where = f"{section.scenario}: " if len(sections) > 1 else ""
        found += section.notes
        found += _unpriced(section)
        found += (where + text for text in (*_design_limits(section), *_run_notes(section)))
        for side in (side for side in evidence if side.section is section):
            rows = pairs[pairs["scenario"].eq(section.scenario) & pairs["side"].eq(side.contrast.side)]
            texts = [
                *_left_out(side),
                *_hidden_costs(side, rows[rows["complete"]]),
                *_usage_gaps(side.contrast),
            ]
            found += (f"{where}{side.contrast.side}: {text}" for text in texts)
    return list(dict.fromkeys(found))


def _design_limits(section: Section) -> Iterator[str]:
    repetitions = len({run.repetition for run in section.runs})
    cases = len({run.case for run in section.runs})
    if section.traits.replayed or not repetitions:
        return
    if repetitions == 1:
        yield "This is one observation, with no interval. Raise repetitions to get one."
    elif cases < repetitions:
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
        yield f"{cause}, so {effect}. Use scenario.plant(n) or a generator to get a new case each time."
    if repetitions > 1 and section.order == "fixed" and not section.traits.deterministic:
        yield "The baseline always ran first, so an effect of order cannot be told from the reducer's."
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


def _run_notes(section: Section) -> Iterator[str]:
    notes = Counter((run.side, note) for run in section.runs for note in run.notes)
    yield from (f"{side}: {note.rstrip('.')} ({count(runs, 'run')})." for (side, note), runs in notes.items())
    causes = {
        (run.side, run.status): run.error for run in reversed(section.runs) if run.status != "cancelled"
    }
    for (side, status), cause in causes.items():
        if status != "completed":
            runs = sum(run.side == side and run.status == status for run in section.runs)
            yield f"{side}: {failures_text(Counter({status: runs}))}. The first cause: {cause}"


def _unpriced(section: Section) -> Iterator[str]:
    models = {step.model or UNNAMED for run in section.runs for step in (*run.steps, *run.judge_steps)}
    models -= section.tariffs.keys()
    if section.traits.deterministic:
        models.discard(section.model)
    if models:
        yield (
            f"No price is known for {', '.join(sorted(models))}, so the cost is missing. Set one with "
            "prices=Prices(input=..., cache_read=..., cache_write=..., output=...), or --prices in the shell."
        )


def _left_out(evidence: Evidence) -> Iterator[str]:
    complete = evidence.contrast.complete
    if left := int((~complete).sum()):
        yield f"{left:,} of {count(len(complete), 'pair')} left out, for a run that did not finish."


def _hidden_costs(evidence: Evidence, pairs: pd.DataFrame) -> Iterator[str]:
    contrast = evidence.contrast
    if not contrast.pairs or contrast.exact:
        return

    def means(column: str) -> tuple[float, float]:
        off, on = contrast.values(column)
        return float(off.mean()), float(on.mean())

    off, on = means("fact_coverage")
    if on < off - 1e-9:
        yield f"lower fact coverage, {percent(on)} against {percent(off)}."
    for column in ("turns", "tool_calls", "repeated_calls"):
        off, on = means(column)
        if on > off:
            yield f"more {column.replace('_', ' ')}, {on:.3g} a run against {off:.3g}."
    off, on = tool_success(contrast)
    if on < (1.0 if np.isnan(off) else off):
        yield f"lower tool success, {percent(on)} against {percent(off)}."
    off, on = means("provider_output_tokens")
    off, on = means("output_tokens") if np.isnan(off + on) else (off, on)
    if on > off * (1 + _CLEARLY_MORE_OUTPUT):
        yield f"more output, {on:,.0f} tokens a run against {off:,.0f}."
    if differing := int((pairs["lines_only_in_baseline"] + pairs["lines_only_in_side"]).gt(0).sum()):
        yield f"in {differing:,} of {count(len(pairs), 'pair')}, some lines are in only one side's answer."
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
