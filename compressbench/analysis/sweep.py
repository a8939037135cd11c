"""Sides whose reducers differ in a number, as curves over that number."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from compressbench.analysis.verdicts import Evidence
from compressbench.errors import ConfigError
from compressbench.running.records import SideRecord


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
        kin = [e for e in sides if e.section is side.section and _kind(e.side) == _kind(side.side)]
        # A value that comes twice means a grid, in which the other settings tell the curves apart.
        grid = len({e.side.settings[setting] for e in kin}) < len(kin)
        curves[_without(side.side, setting) if grid else _kind(side.side)].append(side)
    also = {name for curve in curves.values() for name in swept_settings(curve)} - {setting}
    return Sweep(setting, dict(curves), sorted(also))


def _kind(side: SideRecord) -> str:
    return (side.reducer or "").partition("(")[0]


def _without(side: SideRecord, setting: str) -> str:
    label = re.sub(rf"\b{re.escape(setting)}=[^,)]*(, )?", "", side.reducer or "")
    return label.replace(", )", ")").removesuffix("()")
