"""Results broken down for charts and tables: by fact, setting, call, session and tool."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from compressbench.analysis.verdicts import SideResult
from compressbench.engine.bill import charges
from compressbench.engine.records import Run, Section, SideRecord
from compressbench.errors import ConfigError
from compressbench.facts.answers import similarity
from compressbench.logs.selection import session_title
from compressbench.scenarios.checks import FactRecord
from compressbench.session.events import AGENT
from compressbench.text import count, short_label

Grouping = Literal["depth", "kind", "compactions"]

_DEPTH_BINS = 5
_MOST_BINS = 8
NO_TOOL = "All other text"


class Loss(NamedTuple):
    """A fact that the side got less right than the baseline, with the side's run."""

    run: Run
    fact: FactRecord


class AnswerSimilarity(NamedTuple):
    """How alike the two final answers are: on average, and in the pair where they are least so."""

    mean: float
    least: float
    least_alike: tuple[Run, Run]


def counted_runs(evidence: SideResult) -> list[tuple[Run, Run]]:
    """The baseline's and the side's run in each counted pair."""
    contrast = evidence.contrast
    runs = {(run.side, run.repetition): run for run in evidence.section.runs}
    return [
        (runs[contrast.baseline, repetition], runs[contrast.side, repetition])
        for repetition in contrast.repetitions[contrast.counted]
    ]


def runs_by_side(evidence: Sequence[SideResult]) -> dict[tuple[str, str], list[Run]]:
    """By scenario and side, the baseline first: the runs that are in a counted pair."""
    found: dict[tuple[str, str], dict[int, Run]] = {}
    for side in evidence:
        contrast, pairs = side.contrast, counted_runs(side)
        for place, name in enumerate((contrast.baseline, contrast.side)):
            runs = found.setdefault((contrast.scenario, name), {})
            runs.update((pair[place].repetition, pair[place]) for pair in pairs)
    return {key: list(runs.values()) for key, runs in found.items()}


def losses(evidence: SideResult) -> list[Loss]:
    found: list[Loss] = []
    for off, on in counted_runs(evidence):
        baseline = off.facts  # a replay's are matched by place, since two threads can use the same value
        if not evidence.section.traits.replayed:  # a check may name other scores in each run
            by_name = {(fact.kind, fact.fact): fact for fact in off.facts}
            baseline = [by_name.get((fact.kind, fact.fact), fact) for fact in on.facts]
        pairs = zip(baseline, on.facts, strict=False)
        found += (Loss(on, after) for before, after in pairs if after.credit < before.credit)
    return found


def answer_similarity(evidence: SideResult) -> AnswerSimilarity | None:
    pairs = [(off, on) for off, on in counted_runs(evidence) if off.answers and on.answers]
    scores = [similarity(off.answers[-1], on.answers[-1]) for off, on in pairs]
    return AnswerSimilarity(fmean(scores), min(scores), pairs[scores.index(min(scores))]) if pairs else None


def fates(evidence: SideResult) -> list[tuple[str, str, int, int]]:
    """For each fate and outcome, how many of the baseline's facts and of the side's had it."""
    counts: dict[tuple[str, str], list[int]] = {}
    for pair in counted_runs(evidence):
        for place, run in enumerate(pair):
            for fact in run.facts:
                counts.setdefault((fact.fate or "unknown", fact.outcome), [0, 0])[place] += 1
    return [(fate, outcome, off, on) for (fate, outcome), (off, on) in sorted(counts.items())]


def survival(evidence: Sequence[SideResult], by: Grouping) -> pd.DataFrame:
    """The `share` of `facts` that were correct, by scenario, side and `group`. `rank` orders the groups."""
    sides = {
        key: [fact for run in runs for fact in run.facts if getattr(fact, by) is not None]
        for key, runs in runs_by_side(evidence).items()
    }
    groups = _groups(sorted({getattr(fact, by) for facts in sides.values() for fact in facts}), by)
    rows = []
    for key, facts in sides.items():
        scores = defaultdict(list)
        for fact in facts:
            scores[groups[getattr(fact, by)]].append(fact.credit)
        rows += [(*key, *group, fmean(credits), len(credits)) for group, credits in scores.items()]
    return pd.DataFrame(rows, columns=["scenario", "side", "rank", "group", "share", "facts"])


def _groups(values: Sequence[str | float], by: Grouping) -> dict[str | float, tuple[int, str]]:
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


class Sweep(NamedTuple):
    """`curves` holds each curve's sides. `also` names the settings that change along a curve too."""

    setting: str
    curves: dict[str, list[SideResult]]
    also: list[str]


def swept_settings(evidence: Sequence[SideResult]) -> list[str]:
    """The settings in which reducers of one kind differ, the one with the most values first."""
    values: dict[tuple[str, str], set[float]] = defaultdict(set)
    for side in evidence:
        for name, value in side.side.settings.items():
            if not isinstance(value, bool):
                values[_kind(side.side), name].add(value)
    ranked = sorted(values, key=lambda key: -len(values[key]))
    return list(dict.fromkeys(name for kind, name in ranked if len(values[kind, name]) > 1))


def sweep(evidence: Sequence[SideResult], setting: str | None) -> Sweep:
    choices = swept_settings(evidence)
    if not choices:
        raise ConfigError(
            "a sweep needs reducers of one kind that differ in a number, such as "
            "[MaskOldResults(keep=n) for n in (1, 2, 4, 8)]"
        )
    if (setting := setting or choices[0]) not in choices:
        raise ConfigError(f"the sides do not differ in {setting!r}; they differ in {', '.join(choices)}")
    sides = sorted(
        (e for e in evidence if setting in e.side.settings), key=lambda e: e.side.settings[setting]
    )
    curves: dict[str, list[SideResult]] = defaultdict(list)
    for side in sides:
        same_kind = [e for e in sides if e.section is side.section and _kind(e.side) == _kind(side.side)]
        # A value that comes twice means a grid, in which the other settings tell the curves apart.
        grid = len({e.side.settings[setting] for e in same_kind}) < len(same_kind)
        curves[_label_without(side.side, setting) if grid else _kind(side.side)].append(side)
    also = {name for curve in curves.values() for name in swept_settings(curve)} - {setting}
    return Sweep(setting, dict(curves), sorted(also))


def _kind(side: SideRecord) -> str:
    """Its classes without their settings, such as `Recoverable MaskOldResults`."""
    return " ".join(re.findall(r"([\w.]+)\(", side.reducer or "")) or side.reducer or ""


def _label_without(side: SideRecord, setting: str) -> str:
    label = re.sub(rf"\b{re.escape(setting)}=[^,)]*(, )?", "", side.reducer or "")
    return short_label(label.replace(", )", ")"))


def by_call(section: Section, runs: Mapping[str, Sequence[Run]]) -> pd.DataFrame:
    """Mean `tokens` and `cached` for each side and `call`, over the runs that made it.

    Subagents' calls follow the main thread's, and `thread` says whose they are.
    Only the provider sees what comes out of a proxy, so where there is one these are the provider's counts.
    """
    reported = any(side.proxy for side in section.sides)
    rows = []
    for side, of_side in runs.items():
        for run in of_side:
            calls: list[tuple[int, float | None, float | None]] = []
            for step, charge in zip(run.steps, charges(run.steps, section.tariffs), strict=True):
                if step.purpose != AGENT or step.failed:
                    continue
                if reported:
                    calls.append((step.thread, step.provider_input_tokens, step.provider_cache_read_tokens))
                else:
                    calls.append((step.thread, step.input_tokens, charge.cache_read_tokens))
            calls.sort(key=lambda call: call[0])
            rows += [(side, number, *call) for number, call in enumerate(calls, 1)]
    frame = pd.DataFrame(rows, columns=["side", "call", "thread", "tokens", "cached"])
    frame = frame.astype({"tokens": "float64", "cached": "float64"})
    grouped = frame.groupby(["side", "call"], sort=False)
    return grouped.mean().where(grouped.count().eq(grouped.size(), axis="index")).reset_index()


class Share(NamedTuple):
    """One session's or tool's part in a replay. `baseline` and `saved` are in dollars or tokens."""

    name: str
    facts: int
    lost: int
    baseline: float = np.nan
    saved: float = np.nan


def by_session(evidence: SideResult, column: str) -> list[Share]:
    """Each session's part in the change of `column` and in the loss. Those that matter most come first."""
    lost = Counter(loss.run.repetition for loss in losses(evidence))
    off, on = evidence.contrast.values(column)
    shares = [
        Share(_session_title(run), len(run.facts), lost[run.repetition], before, saved)
        for (_, run), before, saved in zip(counted_runs(evidence), off, off - on, strict=True)
    ]
    return _deciding_first(shares)


def _session_title(run: Run) -> str:
    began, project = run.columns.get("time"), run.columns.get("project")
    return session_title(
        run.log or f"session {run.repetition}",
        began if isinstance(began, float) else None,
        project if isinstance(project, str) else None,
    )


def by_tool(evidence: SideResult) -> list[Share]:
    """The tokens of each tool's results, before rereads, and the facts that it supplied.

    First come those that move the totals most. Runs from 0.2.0 tell only of the facts.
    """
    pairs = counted_runs(evidence)
    facts = Counter(fact.tool or NO_TOOL for _, run in pairs for fact in run.facts)
    lost = Counter(loss.fact.tool or NO_TOOL for loss in losses(evidence))
    if any(run.tool_tokens is None for pair in pairs for run in pair):
        return [Share(tool, facts[tool], number) for tool, number in lost.most_common()]
    before, after = _tool_tokens(off for off, _ in pairs), _tool_tokens(on for _, on in pairs)
    shares = [
        Share(tool, facts[tool], lost[tool], before[tool], before[tool] - after[tool])
        for tool in dict.fromkeys([*before, *after, *facts])
    ]
    return _deciding_first(shares)


def _tool_tokens(runs: Iterable[Run]) -> Counter[str]:
    """The agent's input in these runs, by the tool whose results it was."""
    tokens: Counter[str] = Counter()
    for run in runs:
        of_tools = run.tool_tokens or {}
        tokens.update(of_tools)
        tokens[NO_TOOL] += sum(part.sent for part in run.parts.values()) - sum(of_tools.values())
    return tokens


def _deciding_first(shares: Sequence[Share]) -> list[Share]:
    """Sorted by their part of all that was saved or added, and of all that was lost."""
    moved = np.nansum([abs(share.saved) for share in shares]) or 1
    lost = sum(share.lost for share in shares) or 1
    return sorted(shares, key=lambda share: -abs(np.nan_to_num(share.saved)) / moved - share.lost / lost)


def leading(shares: Sequence[Share], most: int, noun: str) -> list[Share]:
    """The first few, and then the sum of the rest."""
    if len(rest := shares[most:]) < 2:
        return list(shares)
    columns = pd.DataFrame([share[1:] for share in rest]).sum(min_count=1)
    facts, lost, baseline, saved = columns.tolist()
    return [*shares[:most], Share(count(len(rest), noun), int(facts), int(lost), baseline, saved)]
