"""The context's size and the cache's share of it, call by call, with a panel for each side."""

import json
from collections.abc import Iterator, Mapping, Sequence

import altair as alt
import pandas as pd

from compressbench.analysis.breakdowns import by_call, runs_by_side
from compressbench.analysis.verdicts import SideResult
from compressbench.engine.records import Run, Section
from compressbench.errors import ConfigError
from compressbench.report.charts import parts
from compressbench.report.charts.drawing import QUIET, WIDE
from compressbench.text import count

_TITLE = "Context size and cache hits, call by call"
_AREAS = {"tokens": ("Not read from the cache", "#eba15f"), "cached": ("Read from the cache", "#4b97c6")}


def context_chart(
    sides: Sequence[SideResult], repetition: int | None = None, width: int = WIDE, *, alone: bool = True
) -> alt.TopLevelMixin:
    """For the sides of one scenario."""
    if not sides:
        return parts.nothing_to_draw(parts.title(_TITLE, [], [], width), "No runs.", width)
    section = sides[0].section
    runs, about = _runs(sides, repetition)
    frame = by_call(section, runs)
    one_run = all(len(of_side) <= 1 for of_side in runs.values())
    notes = [about, *_notes(section, runs, one_run=one_run)]
    heading = parts.heading(_TITLE, filter(None, notes), sides, width, alone=alone)
    if repetition is not None:  # one run, so the study's size is beside the point
        heading = parts.title(_TITLE, notes, [section] if alone else [], width)
    if frame["tokens"].isna().all():
        return parts.nothing_to_draw(heading, "No call of a known size was made in a complete pair.", width)

    columns, plot = parts.grid(frame["side"].nunique(), width, most=3 if len(runs) > 6 else 2)
    titles = {side.name: side.title for side in section.sides}
    labels = parts.short_names(titles.values(), plot * 0.92)
    names = {name: labels[titles[name]] for name in frame["side"].unique()}
    rows = list(_rows(frame, names, section.sides[0].name, one_run=one_run))
    chart = parts.assemble(rows, _layers(frame), heading, (plot, 140), columns)
    return chart.resolve_axis(x="independent") if len(names) > 1 else chart


def _notes(section: Section, runs: Mapping[str, Sequence[Run]], *, one_run: bool) -> Iterator[str]:
    proxied = any(side.proxy for side in section.sides)
    origin = "These are the provider's counts" if proxied else "Hits come from the cache model"
    yield f"{origin}. The line is the baseline's size."
    subagents = {step.thread for of_side in runs.values() for run in of_side for step in run.steps} - {0}
    if subagents and one_run:
        whose = count(len(subagents), "subagent")
        yield f"The calls of {whose} follow the main thread's, each after a dashed line."
    elif subagents:
        yield "Subagents' calls follow the main thread's."


def _rows(
    frame: pd.DataFrame, panels: Mapping[str, str], baseline: str, *, one_run: bool
) -> Iterator[parts.Row]:
    sizes = frame[frame["side"].eq(baseline)].set_index("call")["tokens"].to_dict()
    for place, (side, panel) in enumerate(panels.items()):
        of_side = frame[frame["side"].eq(side)]
        calls = of_side.assign(opens=of_side["thread"].diff().gt(0) & one_run).to_dict("records")
        # A call is a step one unit wide, so the last one needs its right edge.
        for call, edge in [*((call, -0.5) for call in calls), (calls[-1], 0.5)]:
            where = {"panel": panel, "place": place, "x": call["call"] + edge}
            where["opens"] = call["opens"] and edge < 0
            yield where | {"baseline": sizes.get(call["call"])} | {key: call[key] for key in _AREAS}


def _layers(frame: pd.DataFrame) -> list[alt.Chart]:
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
    opening = alt.Chart().transform_filter("datum.opens").mark_rule(color=QUIET, strokeDash=[3, 3])
    return [*layers, line.encode(x=x, y="baseline:Q"), opening.encode(x=x)]


def _runs(sides: Sequence[SideResult], repetition: int | None) -> tuple[dict[str, list[Run]], str]:
    section = sides[0].section
    if repetition is None:
        runs = {side: runs for (_, side), runs in runs_by_side(sides).items()}
        averaged = any(len(of_side) > 1 for of_side in runs.values())
        return runs, "The mean of the runs that reached each call." if averaged else ""
    chosen = [run for run in section.runs if run.repetition == repetition]
    if not chosen:
        raise ConfigError(f"{section.scenario!r} has no repetition {repetition!r}")
    unfinished = [f"{run.side}: {run.status}" for run in chosen if run.status != "completed"]
    about = " · ".join([chosen[0].log or f"{section.scenario}, repetition {repetition}", *unfinished])
    names = [section.sides[0].name, *(side.side.name for side in sides)]
    return {name: [run for run in chosen if run.side == name] for name in names}, about
