"""The context's size and the cache's share of it, call by call, with a panel for each side."""

import json
from collections.abc import Sequence

import altair as alt

from compressbench.analysis.charting import by_call
from compressbench.analysis.facts import runs_by_side
from compressbench.analysis.verdicts import Evidence
from compressbench.engine.records import Run
from compressbench.errors import ConfigError
from compressbench.report.charts import parts
from compressbench.report.charts.drawing import QUIET
from compressbench.report.labels import source, subject

_TITLE = "Context size and cache hits, call by call"
_AREAS = {"tokens": ("Not read from the cache", "#eba15f"), "cached": ("Read from the cache", "#4b97c6")}


def context_chart(
    sides: Sequence[Evidence], repetition: int | None = None, width: int = parts.WIDE
) -> alt.TopLevelMixin:
    """For the sides of one scenario."""
    if not sides:
        return parts.nothing_to_draw(parts.title(_TITLE, [], [], width), "No runs.", width)
    section = sides[0].section
    runs, about = _runs(sides, repetition)
    frame = by_call(section, runs)
    proxied = any(side.proxy for side in section.sides)
    origin = "These are the provider's counts" if proxied else "Hits come from the cache model"
    notes = [f"{subject([section])} · {about}", f"{origin}. The line is the baseline's size."]
    heading = parts.title(_TITLE, notes, [section], width)
    if frame["tokens"].isna().all():
        return parts.nothing_to_draw(heading, "No call of a known size was made in a complete pair.", width)

    columns, plot = parts.grid(frame["side"].nunique(), width, most=3 if len(runs) > 6 else 2)
    names = parts.short_names(frame["side"], plot * 0.92)
    baseline = frame[frame["side"].eq(section.sides[0].name)].set_index("call")["tokens"].to_dict()
    rows: list[parts.Row] = []
    for place, (side, panel) in enumerate(names.items()):
        calls = frame[frame["side"].eq(side)].drop(columns="side").to_dict("records")
        # A call is a step one unit wide, so the last one needs its right edge.
        for call, edge in [*((call, -0.5) for call in calls), (calls[-1], 0.5)]:
            where = {"panel": panel, "place": place, "x": call["call"] + edge}
            rows.append(where | {"baseline": baseline.get(call["call"])} | {key: call[key] for key in _AREAS})

    last = int(frame["call"].max())
    x_axis = alt.Axis(title="Call", format="d", tickMinStep=1, tickCount=min(last, 6), grid=False)
    y_axis = alt.Axis(title="Input tokens", labelExpr="format(datum.value, '~s')", tickCount=4)
    x = alt.X("x:Q", scale=alt.Scale(domain=[0.5, last + 0.5], nice=False, zero=False), axis=x_axis)
    unsplit = frame["cached"].isna().any()
    areas = _AREAS | ({"tokens": ("Not read from the cache, or not reported", "#a0a8af")} if unsplit else {})
    scale = alt.Scale(domain=[text for text, _ in areas.values()], range=[fill for _, fill in areas.values()])
    layers = [
        alt.Chart()
        .transform_calculate(part=json.dumps(text))
        .mark_area(interpolate="step-after", opacity=1)
        .encode(
            x=x,
            y=alt.Y(f"{field}:Q", axis=y_axis, stack=None),
            color=alt.Color("part:N", scale=scale, legend=parts.legend(symbolType="square")),
        )
        for field, (text, _) in areas.items()
    ]
    line = alt.Chart().mark_line(interpolate="step-after", color=QUIET, strokeWidth=1.2)
    chart = parts.assemble(rows, [*layers, line.encode(x=x, y="baseline:Q")], heading, (plot, 140), columns)
    return chart.resolve_axis(x="independent") if len(names) > 1 else chart


def _runs(sides: Sequence[Evidence], repetition: int | None) -> tuple[dict[str, list[Run]], str]:
    section = sides[0].section
    if repetition is None:
        runs = {side: runs for (_, side), runs in runs_by_side(sides).items()}
        averaged = any(len(of_side) > 1 for of_side in runs.values())
        return runs, source(sides) + (" · mean of the runs that reached each call" if averaged else "")
    chosen = [run for run in section.runs if run.repetition == repetition]
    if not chosen:
        raise ConfigError(f"{section.scenario!r} has no repetition {repetition!r}")
    unfinished = [f"{run.side}: {run.status}" for run in chosen if run.status != "completed"]
    about = " · ".join([chosen[0].log or f"{section.model} · repetition {repetition}", *unfinished])
    return {side.name: [run for run in chosen if run.side == side.name] for side in section.sides}, about
