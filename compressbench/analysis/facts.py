"""What became of the facts and answers, in the pairs that the verdicts count."""

from collections.abc import Sequence
from statistics import fmean
from typing import Literal, NamedTuple

import pandas as pd

from compressbench.analysis.verdicts import Evidence
from compressbench.engine.records import Run
from compressbench.scenarios.answers import similarity
from compressbench.scenarios.checks import FactRecord

By = Literal["depth", "kind", "compactions"]

_DEPTH_BINS = 5
_MOST_BINS = 8


class Loss(NamedTuple):
    """A fact that the side got less right than the baseline, with the side's run."""

    run: Run
    fact: FactRecord


class AnswerSimilarity(NamedTuple):
    """How alike the two final answers are: on average, and in the pair where they are least so."""

    mean: float
    least: float
    least_alike: tuple[Run, Run]


def counted_runs(evidence: Evidence) -> list[tuple[Run, Run]]:
    """The baseline's and the side's run in each counted pair."""
    contrast = evidence.contrast
    runs = {(run.side, run.repetition): run for run in evidence.section.runs}
    return [
        (runs[contrast.baseline, repetition], runs[contrast.side, repetition])
        for repetition in contrast.repetitions[contrast.counted]
    ]


def runs_by_side(evidence: Sequence[Evidence]) -> dict[tuple[str, str], list[Run]]:
    """By scenario and side, the baseline first: the runs that are in a counted pair."""
    found: dict[tuple[str, str], dict[int, Run]] = {}
    for side in evidence:
        contrast, pairs = side.contrast, counted_runs(side)
        for place, name in enumerate((contrast.baseline, contrast.side)):
            runs = found.setdefault((contrast.scenario, name), {})
            runs.update((pair[place].repetition, pair[place]) for pair in pairs)
    return {key: list(runs.values()) for key, runs in found.items()}


def losses(evidence: Evidence) -> list[Loss]:
    found: list[Loss] = []
    for off, on in counted_runs(evidence):
        # By place, since two threads of one log can use the same value.
        pairs = zip(off.facts, on.facts, strict=False)
        if not evidence.section.traits.replayed:  # a check may name other scores in each run
            by_name = {(fact.kind, fact.fact): fact for fact in off.facts}
            pairs = zip(
                [by_name.get((fact.kind, fact.fact), fact) for fact in on.facts], on.facts, strict=True
            )
        found += (Loss(on, after) for before, after in pairs if after.credit < before.credit)
    return found


def answer_similarity(evidence: Evidence) -> AnswerSimilarity | None:
    pairs = [(off, on) for off, on in counted_runs(evidence) if off.answers and on.answers]
    scores = [similarity(off.answers[-1], on.answers[-1]) for off, on in pairs]
    return AnswerSimilarity(fmean(scores), min(scores), pairs[scores.index(min(scores))]) if pairs else None


def fates(evidence: Evidence) -> list[tuple[str, str, int, int]]:
    """For each fate and outcome, how many of the baseline's facts and of the side's had it."""
    counts: dict[tuple[str, str], list[int]] = {}
    for pair in counted_runs(evidence):
        for place, run in enumerate(pair):
            for fact in run.facts:
                counts.setdefault((fact.fate or "unknown", fact.outcome), [0, 0])[place] += 1
    return [(fate, outcome, off, on) for (fate, outcome), (off, on) in sorted(counts.items())]


def survival(evidence: Sequence[Evidence], by: By) -> pd.DataFrame:
    """The `share` of `facts` that were correct, by scenario, side and `group`. `rank` orders the groups."""
    rows = [
        (scenario, side, value, fact.credit)
        for (scenario, side), runs in runs_by_side(evidence).items()
        for run in runs
        for fact in run.facts
        if (value := getattr(fact, by)) is not None
    ]
    facts = pd.DataFrame(rows, columns=["scenario", "side", "value", "correct"])
    groups = _groups(sorted(set(facts["value"])), by)
    facts["rank"] = [groups[value][0] for value in facts["value"]]
    facts["group"] = [groups[value][1] for value in facts["value"]]
    grouped = facts.groupby(["scenario", "side", "rank", "group"], sort=False)["correct"]
    return grouped.agg(share="mean", facts="size").reset_index()


def _groups(values: Sequence[str | float], by: By) -> dict[str | float, tuple[int, str]]:
    if by == "kind" or (by == "compactions" and len(values) <= _MOST_BINS):
        return {value: (rank, str(value)) for rank, value in enumerate(values)}
    if by == "depth":
        step = 100 // _DEPTH_BINS
        bins = {value: min(int(float(value) * _DEPTH_BINS), _DEPTH_BINS - 1) for value in values}
        return {value: (rank, f"{rank * step}–{(rank + 1) * step}%") for value, rank in bins.items()}
    bins = {value: int(value).bit_length() for value in values}  # 0, 1, 2-3, 4-7 and so on
    return {
        value: (rank, f"{2 ** (rank - 1)}–{2**rank - 1}" if rank > 1 else str(rank))
        for value, rank in bins.items()
    }
