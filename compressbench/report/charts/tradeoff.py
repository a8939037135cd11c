"""Savings against fact loss: a point for each side, and a panel for each scenario."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import altair as alt

from compressbench.analysis.charting import Tradeoff, tradeoffs
from compressbench.analysis.results import Results
from compressbench.analysis.wording import percent, with_interval
from compressbench.report.charts import parts
from compressbench.report.charts.drawing import BASELINE, PAPER, QUIET, SAFE
from compressbench.report.labels import one_line, source, subject
from compressbench.stats import CONFIDENCE
from compressbench.stats.effects import Effect

_STAR = "M0-1.4L.41-.57 1.33-.43.67.22.82 1.13 0 .7-.82 1.13-.67.22-1.33-.43-.41-.57Z"
_CROSS = "M-.9-.5L-.5-.9 0-.4.5-.9.9-.5.4 0 .9.5.5.9 0 .4-.5.9-.9.5-.4 0Z"
_SHAPES = {"best": _STAR, "other": "circle", "unranked": _CROSS}
_KEYS = {
    "best": "Best trade-off: no side beats it on both",
    "unranked": "Not ranked: uneven failures, no change or A/A",
}
_NEAR = 14  # pixels within which points share a label
Range = tuple[float, float]
_Box = tuple[float, float, float, float]


def tradeoff_chart(results: Results, x: str = "tokens", width: int = parts.WIDE) -> alt.TopLevelMixin:
    noun = "Token" if x == "tokens" else "Cost"
    everything = tradeoffs(results.evidence, f"{noun.lower()}_savings")
    points = [point for point in everything if point.known]
    notes = [f"{subject(results.sections)} · {source(results.evidence)}", *_notes(everything)]
    heading = parts.title(f"{noun} savings against fact loss", notes, results.sections, width)
    if not points:
        return parts.nothing_to_draw(heading, _why_not(everything[0]) if everything else "No runs.", width)

    scenarios = [point.evidence.section.scenario for point in points]
    columns, plot = parts.grid(len(set(scenarios)), width, most=3)
    size = plot, min(340, round(plot * 0.8))
    across = _range([point.savings for point in points], at_least=0.05)
    up = _range([point.loss for point in points], at_least=results.tolerance * 1.5)
    names = parts.short_names((point.evidence.side.name for point in everything), width - 90)
    if list(names) == ["on"] and (reducer := points[0].evidence.side.reducer):
        names["on"] = one_line(f"on: {reducer}", parts.columns_in(width - 90))
    numbers = {name: number for number, name in enumerate(names, 1)}
    sides = {name: f"{numbers[name]}\N{EN SPACE}{label}" for name, label in names.items()}
    rows: list[dict[str, Any]] = []
    for place, (scenario, panel) in enumerate(parts.short_names(scenarios, plot * 0.9).items()):
        mine = [
            _row(point, across, up) | {"side": sides[name], "number": numbers[name]}
            for point in points
            if point.evidence.section.scenario == scenario and (name := point.evidence.side.name)
        ]
        _tell_apart(mine, (across, up), size)
        rows += (row | {"panel": panel, "place": place, "first": row is mine[0]} for row in mine)

    colour = alt.Color(
        "side:N",
        scale=alt.Scale(domain=list(sides.values()), range=parts.colours(len(sides))),
        legend=parts.legend(symbolType="circle", symbolOpacity=1, symbolLimit=0, symbolStrokeWidth=0),
    )
    horizontal = alt.X("savings:Q", scale=_scale(across), axis=parts.percent_axis(f"{noun} savings"))
    vertical = alt.Y("loss:Q", scale=_scale(up), axis=parts.percent_axis("Fact loss"))
    layers = [*_backdrop(results.tolerance, up), *_marks(rows, horizontal, vertical, colour)]
    chart = parts.assemble(rows, layers, heading, size, columns)
    return chart.resolve_axis(x="independent") if len(set(scenarios)) > 1 else chart


def _notes(points: Sequence[Tradeoff]) -> Iterator[str]:
    if known := [point for point in points if point.known]:
        bars = any(not math.isnan(point.savings.low) for point in known)
        spread = f"Bars are {percent(CONFIDENCE)} intervals" if bars else "One observation, so no interval"
        tolerance = percent(known[0].evidence.tolerance)
        yield f"{spread}. Lower right is better. The green band is the tolerance: a loss under {tolerance}."
        if missing := [point for point in points if not point.known]:
            contrast, more = missing[0].evidence.contrast, len(missing) - 1
            others = f", and {more:,} more" if more else ""
            yield f"Not drawn: {contrast.side} in {contrast.scenario}{others}. {_why_not(missing[0])}"


def _why_not(point: Tradeoff) -> str:
    if not point.evidence.contrast.pairs:
        return "No pair is complete."
    if math.isnan(point.evidence.effects["token_savings"].estimate):
        return "The tokens are unknown."
    if math.isnan(point.savings.estimate):
        return "The cost is unknown; give prices with results.with_prices(...)."
    return "No fact was at stake, so the loss is unknown."


def _range(effects: Sequence[Effect], at_least: float) -> Range:
    """Room for 0, the estimates and their intervals. A bar that reaches far below runs off the edge."""
    floor = min(-1.0, *(effect.estimate * 1.5 for effect in effects))
    values = [0.0, at_least, *(max(v, floor) for effect in effects for v in effect[:3] if not math.isnan(v))]
    margin = (max(values) - min(values)) * 0.07
    return min(values) - margin, max(values) + margin


def _scale(domain: Range) -> alt.Scale:
    return alt.Scale(domain=list(domain), nice=False, zero=False)


def _row(point: Tradeoff, across: Range, up: Range) -> dict[str, Any]:
    row: dict[str, Any] = {"rank": _KEYS.get(point.rank, "Other"), "verdict": point.evidence.verdict}
    for name, effect, (least, _) in (("savings", point.savings, across), ("loss", point.loss, up)):
        low = least if effect.low < least else effect.low
        row |= {name: effect.estimate, f"{name}_low": low, f"{name}_high": effect.high}
        row[f"{name}_text"] = with_interval(effect)
    return row


def _tell_apart(rows: list[dict[str, Any]], ranges: tuple[Range, Range], size: tuple[int, int]) -> None:
    """No point is moved. Those that coincide nest, largest at the back, and one label lists them all."""
    (left, right), (bottom, top) = ranges

    def pixel(row: dict[str, Any]) -> tuple[float, float]:
        return (row["savings"] - left) / (right - left) * size[0], row["loss"] / (top - bottom) * size[1]

    groups: list[list[dict[str, Any]]] = []
    for row in rows:
        near = next((group for group in groups if math.dist(pixel(group[0]), pixel(row)) < _NEAR), None)
        if near is None:
            groups.append([row])
        else:
            near.append(row)
    for group in groups:
        for place, row in enumerate(group):
            covering = sum(math.dist(pixel(row), pixel(other)) < 6 for other in group[place + 1 :])
            row |= {"size": (12 + covering * min(7, 24 / len(group))) ** 2, "label": None}
    centres = [pixel(group[0]) for group in groups]
    radii = [max(row["size"] for row in group) ** 0.5 * 0.5 for group in groups]
    taken = [(x - r, y - r, x + r, y + r) for (x, y), r in zip(centres, radii, strict=True)]
    for group, (x, y), radius in zip(groups, centres, radii, strict=True):
        label, gap = ", ".join(str(row["number"]) for row in group), radius * 0.8 + 3
        corners = {}
        for dx, up in ((gap, gap), (-gap, gap), (gap, -gap - 3), (-gap, -gap - 3)):
            start, end = sorted((x + dx, x + dx + math.copysign(6 * len(label), dx)))
            corners[dx, up] = start, y + up - 5, end, y + up + 5
        dx, up = min(corners, key=lambda corner: _crowding(corners[corner], taken, size[0]))
        taken.append(corners[dx, up])
        group[0] |= {"label": label, "dx": dx, "dy": -up, "align": "left" if dx > 0 else "right"}


def _crowding(box: _Box, taken: Sequence[_Box], width: int) -> float:
    """The area of a label that would cover a point or another label, or lie beside the plot."""
    left, low, right, high = box
    beside = (max(0, -left) + max(0, right - width - 12)) * (high - low)
    return beside + sum(
        max(0, min(right, x2) - max(left, x1)) * max(0, min(high, y2) - max(low, y1))
        for x1, y1, x2, y2 in taken
    )


def _backdrop(tolerance: float, up: Range) -> list[alt.Chart]:
    once = alt.Chart().transform_filter("datum.first")
    return [
        once.mark_rect(color=SAFE).encode(y=alt.datum(up[0]), y2=alt.datum(tolerance)),
        once.mark_rule(color=BASELINE).encode(x=alt.datum(0)),
        once.mark_rule(color=BASELINE).encode(y=alt.datum(0)),
        once.mark_rule(color=QUIET, strokeDash=[4, 3]).encode(y=alt.datum(tolerance)),
    ]


def _marks(rows: Sequence[parts.Row], x: alt.X, y: alt.Y, colour: alt.Color) -> list[alt.Chart]:
    base = alt.Chart().encode(x=x, y=y)
    bars = base.mark_rule(strokeWidth=1.5, opacity=0.75).encode(color=colour)
    shown = [text for text in _KEYS.values() if any(row["rank"] == text for row in rows)]
    shape = alt.Shape(
        "rank:N",
        scale=alt.Scale(domain=[_KEYS.get(key, "Other") for key in _SHAPES], range=list(_SHAPES.values())),
        legend=parts.legend(values=shown, symbolFillColor=QUIET, symbolStrokeWidth=0) if shown else None,
    )
    dx, dy, align = (alt.ExprRef(f"datum.{key}") for key in ("dx", "dy", "align"))
    tips = {"side": "Side", "verdict": "Verdict", "savings_text": "Savings", "loss_text": "Fact loss"}
    return [
        bars.transform_filter("isValid(datum.savings_low)").encode(x="savings_low:Q", x2="savings_high:Q"),
        bars.transform_filter("isValid(datum.loss_low)").encode(y="loss_low:Q", y2="loss_high:Q"),
        base.mark_point(filled=True, opacity=1, stroke=PAPER, strokeWidth=1).encode(
            color=colour,
            shape=shape,
            size=alt.Size("size:Q", scale=None),
            tooltip=[alt.Tooltip(f"{field}:N", title=text) for field, text in tips.items()],
        ),
        base.transform_filter("datum.label")
        .mark_text(fontWeight=600, dx=dx, dy=dy, align=align)
        .encode(text="label:N"),
    ]
