"""The share of facts that each side got right, as a grid in which no side can hide another."""

from collections.abc import Sequence

import altair as alt
import pandas as pd

from compressbench.analysis.breakdowns import Grouping, survival
from compressbench.analysis.verdicts import SideResult
from compressbench.analysis.wording import percent
from compressbench.report.charts import parts
from compressbench.report.charts.drawing import PAPER, WIDE
from compressbench.text import joined

_AXES = {
    "depth": "Depth in the file or conversation",
    "kind": "Kind of fact",
    "compactions": "Compactions between the fact and the answer",
}
# The cells keep their colours in a dark theme, and so must the text on them.
_CELLS, _ON_CELLS = ["#e8825f", "#f6dfa9", "#c5e3d6"], "#20252a"
_LEAST_CELL_WIDTH = 30  # pixels, for "99.9%" in the smaller font


def survival_chart(
    evidence: Sequence[SideResult], by: Grouping = "depth", width: int = WIDE, *, alone: bool = True
) -> alt.TopLevelMixin:
    frame, left_out = _where_facts_were_lost(survival(evidence, by))
    notes = ["The share of facts that came out right. It has no interval: a run's facts are not independent."]
    notes += left_out
    heading = parts.heading(f"Fact survival by {by}", notes, evidence, width, alone=alone)
    if frame.empty:
        reason = f"No fact of a complete pair has its {by} recorded." if evidence else "No runs."
        return parts.nothing_to_draw(heading, reason, width)

    frame["side"] = frame["side"].replace({one.side.name: one.side.title for one in evidence})
    sides = parts.short_names(frame["side"], width * 0.33)
    # The names stand where `grid` leaves room for an axis.
    room = width - max(map(parts.pixels_of, sides.values())) + 16
    most = _most_groups(frame, by)
    columns, plot = parts.grid(frame["scenario"].nunique(), int(room), most=2 if most <= 5 else 1)
    most = min(most, max(1, plot // _LEAST_CELL_WIDTH))
    frame["panel"] = _panels(frame, most)
    scenarios = parts.short_names(frame["scenario"], plot * 0.9)
    in_order = frame.sort_values("rank").groupby("scenario")["panel"].unique()
    panels = parts.short_names((panel for name in scenarios for panel in in_order[name]), plot * 0.9)
    groups = parts.short_names(frame["group"], 120)
    rows = [
        {
            **row,
            "panel": panels[row["panel"]],
            "place": list(panels).index(row["panel"]),
            "scenario": scenarios[row["scenario"]],
            "side": sides[row["side"]],
            "row": list(sides).index(row["side"]),
            "group": groups[row["group"]],
            "text": percent(row["share"]),
        }
        for row in frame.to_dict("records")
    ]
    crowded = max(map(parts.pixels_of, groups.values())) * 0.85 > plot / most
    axis = alt.Axis(title=_AXES[by] if len(panels) == 1 else None, labelAngle=-40 if crowded else 0)
    base = alt.Chart().encode(
        x=alt.X("group:N", sort=alt.EncodingSortField("rank", op="min"), axis=axis),
        y=alt.Y(
            "side:N", scale=alt.Scale(domain=list(sides.values())), axis=alt.Axis(title=None, labelLimit=0)
        ),
        tooltip=[alt.Tooltip("facts:Q", title="Facts")],
    )
    colour = alt.Color("share:Q", scale=alt.Scale(domain=[0, 0.7, 1], range=_CELLS), legend=None)
    font_size = 11 if plot / most > 1.2 * _LEAST_CELL_WIDTH else 9.5
    layers = [
        base.mark_rect(stroke=PAPER, strokeWidth=2, cornerRadius=3).encode(color=colour),
        base.mark_text(color=_ON_CELLS, fontSize=font_size).encode(text="text:N"),
    ]
    chart: alt.TopLevelMixin = parts.assemble(
        rows, layers, heading, (plot, len(sides) * (30 if len(panels) == 1 else 22)), columns
    )
    if len(panels) > 1:
        same_groups = by == "depth" and len(panels) == len(scenarios)
        resolve = chart.resolve_axis if same_groups else chart.resolve_scale
        chart = resolve(x="independent")
    return chart


def _most_groups(frame: pd.DataFrame, by: Grouping) -> int:
    """In one scenario. All scenarios share the axis of depths."""
    if by == "depth":
        return frame["group"].nunique()
    return int(frame.groupby("scenario")["group"].nunique().max())


def _panels(frame: pd.DataFrame, most: int) -> list[str]:
    """Each row's panel. A scenario with more groups than fit beside each other goes on in another."""
    numbers = (frame.groupby("scenario")["rank"].rank(method="dense").astype(int) - 1) // most
    return [
        f"{scenario}, part {number + 1}" if number else scenario
        for scenario, number in zip(frame["scenario"], numbers, strict=True)
    ]


def _where_facts_were_lost(frame: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """The rows of the scenarios that lost a fact, if any did, and notes on what that leaves out."""
    lossy = frame.groupby("scenario")["share"].transform("min").lt(1)
    if lossy.all() or not lossy.any():
        return frame, []
    notes = [f"Every fact came out right in {joined(list(frame['scenario'][~lossy].unique()))}."]
    first, *others = frame["scenario"][lossy].unique()
    if not others:
        notes.append(f"This is {first}.")  # a lone panel has no heading
    return frame[lossy].copy(), notes
