"""Which charts a page shows, as images."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import altair as alt

from compressbench.analysis.facts import By, survival
from compressbench.analysis.sweep import swept_settings
from compressbench.views.charts.context import context_chart
from compressbench.views.charts.drawing import image_address
from compressbench.views.charts.parts import NARROW, WIDE
from compressbench.views.charts.survival import survival_chart
from compressbench.views.charts.sweep import sweep_chart
from compressbench.views.charts.tradeoff import tradeoff_chart

if TYPE_CHECKING:
    from compressbench.report import Report

_GROUPINGS: tuple[By, ...] = ("depth", "kind", "compactions")


class Figure(NamedTuple):
    """`draw` takes a `width` in pixels."""

    name: str
    draw: Callable[..., alt.TopLevelMixin]

    @property
    def wide(self) -> str:
        return image_address(self.draw(width=WIDE))

    @property
    def narrow(self) -> str:
        return image_address(self.draw(width=NARROW))


def is_one_pair(report: "Report") -> bool:
    """Whether there is one side, run once against the baseline."""
    return len(report.evidence) == 1 and len(report.evidence[0].contrast.on) == 1


def tradeoff_figure(report: "Report") -> Figure:
    return Figure("Token savings against fact loss", partial(tradeoff_chart, report, "tokens"))


def more_figures(report: "Report") -> Iterator[Figure]:
    """Those that have something to show."""
    if any(side.effects["cost_savings"].pairs for side in report.evidence):
        yield Figure("Cost savings against fact loss", partial(tradeoff_chart, report, "cost"))
    if settings := swept_settings(report.evidence):
        yield Figure(f"Savings and loss by {settings[0]}", partial(sweep_chart, report, None))
    for by in _GROUPINGS:
        groups = survival(report.evidence, by).groupby(["scenario", "side"])["group"].nunique()
        if groups.gt(1).any():
            yield Figure(f"Fact survival by {by}", partial(survival_chart, report, by))
    # One run shows each rewrite and the misses that follow it, which a mean would blur.
    baselines = report.runs[report.runs["status"].eq("completed")].drop_duplicates(["scenario", "repetition"])
    if not baselines.empty:
        longest = baselines.sort_values("turns", ascending=False, kind="stable").iloc[0]
        sides = [side for side in report.evidence if side.section.scenario == longest["scenario"]]
        yield Figure(
            "The longest run, call by call", partial(context_chart, sides, int(longest["repetition"]))
        )
