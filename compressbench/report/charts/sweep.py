"""Savings and loss as curves over one setting of a reducer."""

from collections.abc import Iterator
from typing import Literal

import altair as alt

from compressbench.analysis.breakdowns import Sweep, sweep
from compressbench.analysis.overall import usual_measure
from compressbench.analysis.results import Results
from compressbench.analysis.wording import HEADING, METRIC, percent
from compressbench.report.charts import parts
from compressbench.report.charts.drawing import PAPER, WIDE
from compressbench.report.labels import one_line
from compressbench.stats import CONFIDENCE
from compressbench.stats.effects import Effect

_METRICS = {METRIC[by]: text for by, text in HEADING.items()} | {"fact_loss": "Facts lost"}
_WIDE_RANGE = 8


def sweep_chart(
    results: Results, setting: str | None = None, width: int = WIDE, *, alone: bool = True
) -> alt.TopLevelMixin:
    found = sweep(results.evidence, setting)
    metrics = list(_METRICS)
    if usual_measure(results.overall) != "cost":
        metrics.remove(METRIC["cost"])
    columns, plot = parts.grid(len(metrics), width, most=3)
    names = parts.short_names(found.curves, width - 90)
    rows = list(_rows(results, found, metrics, names, plot))
    title = f"Savings and loss by {found.setting}"
    notes = [*_interval_note(found, rows), *_notes(found)]
    heading = parts.heading(title, notes, results.evidence, width, alone=alone)

    values = sorted({row["value"] for row in rows})
    kind: Literal["log", "linear"] = "log" if 0 < values[0] * _WIDE_RANGE <= values[-1] else "linear"
    axis = alt.Axis(title=one_line(found.setting), values=values, format=",~f", labelOverlap="greedy")
    scale = alt.Scale(domain=list(names.values()), range=parts.colours(len(names)))
    base = alt.Chart().encode(
        x=alt.X("value:Q", scale=alt.Scale(type=kind, zero=False, nice=False, padding=16), axis=axis),
        y=alt.Y("estimate:Q", axis=parts.percent_axis(None)),
        color=alt.Color("curve:N", scale=scale, legend=parts.legend(symbolOpacity=1, symbolType="circle")),
    )
    shift = alt.ExprRef("datum.shift")  # a few pixels, so that curves and their bars do not hide each other
    bars = base.transform_filter("isValid(datum.low)").mark_rule(strokeWidth=1.5, opacity=0.6, xOffset=shift)
    arrows = base.transform_filter("datum.cut").mark_point(
        shape="triangle-down", filled=True, opacity=1, size=50, xOffset=shift
    )
    layers = [
        bars.encode(y="low:Q", y2="high:Q"),
        arrows.encode(y="low:Q"),
        base.mark_line(strokeWidth=2, xOffset=shift),
        base.transform_filter("!datum.uneven").mark_point(filled=True, opacity=1, size=60, xOffset=shift),
        base.transform_filter("datum.uneven").mark_point(fill=PAPER, opacity=1, size=60, xOffset=shift),
    ]
    height = 220 if len(results.sections) == 1 and columns > 1 else 140
    drawn = parts.assemble(rows, layers, heading, (plot, height), columns)
    chart: alt.TopLevelMixin = drawn.resolve_axis(x="independent")
    if len(results.sections) == 1:
        chart = chart.resolve_scale(y="independent")
    return chart


def _rows(
    results: Results, found: Sweep, metrics: list[str], names: dict[str, str], plot: int
) -> Iterator[parts.Row]:
    scenarios = parts.short_names((section.scenario for section in results.sections), plot - 130)
    for curve, sides in found.curves.items():
        for side in sides:
            scenario = side.section.scenario
            for number, metric in enumerate(metrics):
                effect, text = side.effects[metric], _METRICS[metric]
                yield {
                    "panel": f"{scenarios[scenario]}· {text}" if len(scenarios) > 1 else text,
                    "place": list(scenarios).index(scenario) * len(metrics) + number,
                    "curve": names[curve],
                    "shift": (list(names).index(curve) - (len(names) - 1) / 2) * 4,
                    "value": side.side.settings[found.setting],
                    "uneven": side.fails_unevenly,
                    "cut": bool(effect.low < _floor(effect)),
                    **effect._replace(low=max(effect.low, _floor(effect)))._asdict(),
                }


def _floor(effect: Effect) -> float:
    """Where a bar is cut, since two pairs can give an interval without end."""
    return min(-1.0, effect.estimate * 1.5)


def _interval_note(found: Sweep, rows: list[parts.Row]) -> Iterator[str]:
    sides = [side for curve in found.curves.values() for side in curve]
    if any(side.contrast.pairs > 1 for side in sides):
        cut = " One that ends in an arrow goes on further." if any(row["cut"] for row in rows) else ""
        yield f"Bars are {percent(CONFIDENCE)} intervals.{cut}"
    elif any(side.contrast.pairs for side in sides):
        yield "One observation, so no interval."


def _notes(found: Sweep) -> Iterator[str]:
    sides = [side for curve in found.curves.values() for side in curve]
    if any(side.section.traits.replayed for side in sides):
        yield "Savings are after rereads."
    if any(side.contrast.assumes_prices for side in sides):
        yield parts.USUAL_RATIOS
    if any(not side.contrast.pairs for side in sides):
        yield "A side with no complete pair is not drawn."
    if any(side.fails_unevenly and side.contrast.pairs for side in sides):
        yield "A hollow point failed unevenly, and only its complete pairs count."
    if found.also:
        yield f"Along a curve these change too: {', '.join(found.also)}."
