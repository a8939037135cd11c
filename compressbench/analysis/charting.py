"""The figures behind the charts: trade-offs, sweeps over a setting, and context size call by call."""

import math
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

import pandas as pd

from compressbench.analysis.verdicts import Evidence
from compressbench.engine.bill import charges
from compressbench.engine.records import Run, Section, SideRecord
from compressbench.errors import ConfigError
from compressbench.session.events import AGENT
from compressbench.stats.effects import Effect
from compressbench.text import short_label

Rank = Literal["best", "other", "unranked"]


class Tradeoff(NamedTuple):
    evidence: Evidence
    savings: Effect
    loss: Effect
    rank: Rank = "other"

    @property
    def known(self) -> bool:
        return not math.isnan(self.savings.estimate + self.loss.estimate)


def tradeoffs(evidence: Sequence[Evidence], metric: str) -> list[Tradeoff]:
    """Each side's savings in `metric` and its loss, judged against the other sides of its scenario.

    A side is `best` when it saves something, keeps something, does not cost more, and no rival is as good on
    both estimates and better on one.
    One that failed unevenly, changed nothing or is a control is nobody's rival.
    """
    points = [
        Tradeoff(side, side.effects[metric], side.effects["fact_loss"], _initial_rank(side))
        for side in evidence
    ]
    return [point._replace(rank="best") if _is_best(point, points) else point for point in points]


def _initial_rank(side: Evidence) -> Rank:
    unranked = (
        side.side.control
        or side.verdict == "not-applied"
        or (side.fails_unevenly and side.verdict != "saves")
    )
    return "unranked" if unranked else "other"


def _is_best(point: Tradeoff, points: Sequence[Tradeoff]) -> bool:
    section, (saved, kept) = point.evidence.section, _saved_and_kept(point)
    if point.rank == "unranked" or len(section.sides) < 3 or not (saved > 0 and kept > 0):
        return False
    if point.evidence.verdict == "costs-more":
        return False
    rivals = (_saved_and_kept(p) for p in points if p.evidence.section is section and p.rank != "unranked")
    return not any(
        more >= saved and safer >= kept and (more, safer) != (saved, kept) for more, safer in rivals
    )


def _saved_and_kept(point: Tradeoff) -> tuple[float, float]:
    # Rounded, so that the order of a sum cannot break a tie.
    return round(point.savings.estimate, 9), round(1 - point.loss.estimate, 9)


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
    """Mean `tokens` and `cached` for each side and `call` of the main thread, over the runs that made it.

    Only the provider sees what comes out of a proxy, so where there is one these are the provider's counts.
    """
    reported = any(side.proxy for side in section.sides)
    rows = []
    for side, of_side in runs.items():
        for run in of_side:
            calls = [
                (step.provider_input_tokens, step.provider_cache_read_tokens)
                if reported
                else (step.input_tokens, charge.cache_read_tokens)
                for step, charge in zip(run.steps, charges(run.steps, section.tariffs), strict=True)
                if step.purpose == AGENT and step.thread == 0 and not step.failed
            ]
            rows += [(side, number, *call) for number, call in enumerate(calls, 1)]
    frame = pd.DataFrame(rows, columns=["side", "call", "tokens", "cached"])
    frame = frame.astype({"tokens": "float64", "cached": "float64"})
    grouped = frame.groupby(["side", "call"], sort=False)
    return grouped.mean().where(grouped.count().eq(grouped.size(), axis="index")).reset_index()
