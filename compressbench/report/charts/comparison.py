"""The baseline and each side in four figures, on a card of a fixed size.

Vega-Lite cannot fit several plots to a size, so this chart places its marks in pixels.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import altair as alt

from compressbench.analysis.usage import Line, usage
from compressbench.analysis.verdicts import SideResult, verdict_text
from compressbench.report.charts import parts
from compressbench.report.charts.drawing import BASELINE, GRID, INK, QUIET, Layers
from compressbench.report.labels import VERDICTS, one_line, player_labels, source, wrap

WIDTH, HEIGHT = 880, 560
_MARGIN, _GUTTER, _TOP, _BOTTOM = 32, 40, 124, 40
_PANEL_WIDTH, _PANEL_HEIGHT = (WIDTH - 2 * _MARGIN - _GUTTER) / 2, (HEIGHT - _TOP - _BOTTOM) / 2
_FIGURES = ("input_tokens", "turns", "tool_success", "fact_coverage")


class _SideBars(NamedTuple):
    name: str
    lines: dict[str, Line]
    colour: str = BASELINE

    def value(self, figure: str) -> float:
        return self.lines[figure].off if self.colour == BASELINE else self.lines[figure].on


def comparison_chart(sides: Sequence[SideResult]) -> alt.TopLevelMixin:
    """For the sides of one scenario."""
    marks = list(_heading(sides))
    if bars := list(_bars(sides)):
        for number, figure in enumerate(_FIGURES):
            left = _MARGIN + number % 2 * (_PANEL_WIDTH + _GUTTER)
            marks += _panel(figure, bars, left, _TOP + number // 2 * _PANEL_HEIGHT)
    base = alt.Chart().encode(
        x=alt.X("x:Q", scale=None), y=alt.Y("y:Q", scale=None), color=alt.Color("colour:N", scale=None)
    )
    style: dict[str, Any] = {key: alt.ExprRef(f"datum.{key}") for key in ("align", "fontSize", "fontWeight")}
    layers = [
        base.transform_filter("!datum.text").mark_rect(cornerRadius=2).encode(x2="x2:Q", y2="y2:Q"),
        base.transform_filter("datum.text").mark_text(baseline="middle", **style).encode(text="text:N"),
    ]
    return Layers(
        data=parts.data(marks), layer=layers, width=WIDTH, height=HEIGHT, padding=0, autosize="none"
    )


def _heading(sides: Sequence[SideResult]) -> Iterator[parts.Row]:
    if not sides:
        yield _text("No runs.", _MARGIN, 40, size=20, weight=600)
        return
    section, room = sides[0].section, parts.columns_in(WIDTH - 2 * _MARGIN)
    yield _text(f"{one_line(section.scenario, 44)}: compression off and on", _MARGIN, 40, size=20, weight=600)
    about = f"{source(sides)} · mean for a run"
    lines = []
    if len(sides) == 1:
        lines = wrap(f"{VERDICTS[sides[0].verdict]}. {verdict_text(sides[0])}", room)
    elif uneven := [side.side.title for side in sides if side.fails_unevenly]:
        lines = wrap(f"Failed unevenly, and only complete pairs are drawn: {', '.join(uneven)}.", room)
    yield _text(one_line(about, room), _MARGIN, 66, colour=QUIET)
    if len(lines) > 2:
        lines = [lines[0], f"{lines[1]} …"]
    for number, line in enumerate(lines):
        yield _text(line, _MARGIN, 86 + 16 * number)
    for label in player_labels([section]):
        yield _text(label, _MARGIN, HEIGHT - 24, colour=QUIET)


def _bars(sides: Sequence[SideResult]) -> Iterator[_SideBars]:
    """The baseline comes again before any side that was set against other runs of it."""
    pairs = None
    for side, colour in zip(sides, parts.colours(len(sides)), strict=True):
        contrast, lines = side.contrast, usage(side.contrast)
        counted = list(contrast.repetitions[contrast.counted])
        if pairs is None or (counted and counted != pairs):
            pairs = counted
            yield _SideBars(contrast.baseline, lines)
        yield _SideBars(side.side.title, lines, colour)


def _panel(figure: str, bars: Sequence[_SideBars], left: float, top: float) -> Iterator[parts.Row]:
    first = bars[0].lines[figure]
    yield _box(left, top, _PANEL_WIDTH, 1, GRID)
    yield _text(first.label, left, top + 20, size=14, weight=600)
    if len(bars) == 2:
        yield _text(first.change, left + _PANEL_WIDTH, top + 20, size=14, weight=600, align="right")
    step = min(56, (_PANEL_HEIGHT - 48) / len(bars))
    size = min(12, step * 0.8)
    names = parts.short_names((bar.name for bar in bars), 190 * 12 / size)
    indent = max(map(parts.pixels_of, names.values())) * size / 12 + 8
    values = [bar.value(figure) for bar in bars]
    full = 1 if first.unit == "share" else max((value for value in values if value > 0), default=1)
    for number, (bar, value) in enumerate(zip(bars, values, strict=True)):
        middle = top + 38 + step * (number + 0.5)
        length = 0 if math.isnan(value) else value / full * (_PANEL_WIDTH - indent - 62)
        yield _text(names[bar.name], left, middle, size=size)
        if length:
            yield _box(left + indent, middle - step * 0.35, length, step * 0.7, bar.colour)
        shown = "unknown" if math.isnan(value) else first.show(value)
        yield _text(shown, left + indent + length + 6, middle, size=size, colour=QUIET)


def _text(
    text: str,
    x: float,
    y: float,
    *,
    size: float = 12,
    weight: int = 400,
    colour: str = INK,
    align: str = "left",
) -> parts.Row:
    return {
        "text": text,
        "x": x,
        "y": y,
        "fontSize": size,
        "fontWeight": weight,
        "colour": colour,
        "align": align,
    }


def _box(x: float, y: float, width: float, height: float, colour: str) -> parts.Row:
    return {"x": x, "y": y, "x2": x + width, "y2": y + height, "colour": colour}
