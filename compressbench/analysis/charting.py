"""Figures for views: sweeps over a setting, context size call by call, and what decides a replay."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from compressbench.analysis.facts import counted_runs, losses
from compressbench.analysis.verdicts import Evidence
from compressbench.engine.bill import charges
from compressbench.engine.records import Run, Section, SideRecord
from compressbench.errors import ConfigError
from compressbench.session.events import AGENT
from compressbench.text import count, short_label


class Sweep(NamedTuple):
    """`curves` holds each curve's sides. `also` names the settings that change along a curve too."""

    setting: str
    curves: dict[str, list[Evidence]]
    also: list[str]


def swept_settings(evidence: Sequence[Evidence]) -> list[str]:
    """The settings in which reducers of one kind differ, the one with the most values first."""
    values: dict[tuple[str, str], set[float]] = defaultdict(set)
    for side in evidence:
        for name, value in side.side.settings.items():
            if not isinstance(value, bool):
                values[_kind(side.side), name].add(value)
    ranked = sorted(values, key=lambda key: -len(values[key]))
    return list(dict.fromkeys(name for kind, name in ranked if len(values[kind, name]) > 1))


def sweep(evidence: Sequence[Evidence], setting: str | None) -> Sweep:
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
    curves: dict[str, list[Evidence]] = defaultdict(list)
    for side in sides:
        same_kind = [e for e in sides if e.section is side.section and _kind(e.side) == _kind(side.side)]
        # A value that comes twice means a grid, in which the other settings tell the curves apart.
        grid = len({e.side.settings[setting] for e in same_kind}) < len(same_kind)
        curves[_without(side.side, setting) if grid else _kind(side.side)].append(side)
    also = {name for curve in curves.values() for name in swept_settings(curve)} - {setting}
    return Sweep(setting, dict(curves), sorted(also))


def _kind(side: SideRecord) -> str:
    """Its classes without their settings, such as `Recoverable MaskOldResults`."""
    return " ".join(re.findall(r"([\w.]+)\(", side.reducer or "")) or side.reducer or ""


def _without(side: SideRecord, setting: str) -> str:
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
            calls = [
                (step.thread, step.provider_input_tokens, step.provider_cache_read_tokens)
                if reported
                else (step.thread, step.input_tokens, charge.cache_read_tokens)
                for step, charge in zip(run.steps, charges(run.steps, section.tariffs), strict=True)
                if step.purpose == AGENT and not step.failed
            ]
            calls.sort(key=lambda call: call[0])
            rows += [(side, number, *call) for number, call in enumerate(calls, 1)]
    frame = pd.DataFrame(rows, columns=["side", "call", "thread", "tokens", "cached"])
    frame = frame.astype({"tokens": "float64", "cached": "float64"})
    grouped = frame.groupby(["side", "call"], sort=False)
    return grouped.mean().where(grouped.count().eq(grouped.size(), axis="index")).reset_index()


class Share(NamedTuple):
    """One session's or tool's part in a replay. `saved` is in dollars or tokens, and unknown for a tool."""

    name: str
    facts: int
    lost: int
    baseline: float = np.nan
    saved: float = np.nan


def by_session(evidence: Evidence, column: str) -> list[Share]:
    """First those that move the totals most, by their part of all the change in `column` and of the loss."""
    lost = Counter(loss.run.repetition for loss in losses(evidence))
    off, on = evidence.contrast.values(column)
    shares = [
        Share(run.log or f"session {run.repetition}", len(run.facts), lost[run.repetition], before, saved)
        for (_, run), before, saved in zip(counted_runs(evidence), off, off - on, strict=True)
    ]
    moved = np.nansum(np.abs(off - on)) or 1
    return sorted(shares, key=lambda s: -abs(np.nan_to_num(s.saved)) / moved - s.lost / (lost.total() or 1))


def by_tool(evidence: Evidence) -> list[Share]:
    """The tools that supplied the lost facts, the most first."""
    facts = Counter(fact.tool for _, run in counted_runs(evidence) for fact in run.facts)
    lost = Counter(loss.fact.tool for loss in losses(evidence))
    return [Share(tool or "(no tool named)", facts[tool], number) for tool, number in lost.most_common()]


def leading(shares: Sequence[Share], most: int, noun: str) -> list[Share]:
    """The first few, and then the sum of the rest."""
    if len(rest := shares[most:]) < 2:
        return list(shares)
    facts, lost, baseline, saved = np.nansum([share[1:] for share in rest], axis=0).tolist()
    return [*shares[:most], Share(count(len(rest), noun), int(facts), int(lost), baseline, saved)]
