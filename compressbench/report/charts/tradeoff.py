"""Savings against fact loss: a named point for each side, over all scenarios."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import altair as alt

from compressbench.analysis.overall import Overall, usual_measure
from compressbench.analysis.results import Results
from compressbench.analysis.wording import HEADING, By, percent, with_interval
from compressbench.report.charts import parts
from compressbench.report.charts.drawing import BASELINE, PAPER, QUIET, SAFE, WIDE
from compressbench.report.charts.label_layout import LabelBox, LabelLayout, Spot, text_width
from compressbench.report.labels import TONES, VERDICTS, status
from compressbench.stats import CONFIDENCE
from compressbench.stats.effects import Effect
from compressbench.text import count

STAR = "M0-1.4L.41-.57 1.33-.43.67.22.82 1.13 0 .7-.82 1.13-.67.22-1.33-.43-.41-.57Z"
_MOST_LABELS = 12
_FLOOR = -1.0  # a side that more than doubles the bill stands at the edge, so that the others stay apart
_FONT_SIZE = 11.5
_BAR_ENDS = ("savings", "savings_low", "savings_high", "before_rereads")
Range = tuple[float, float]


class _Point(NamedTuple):
    side: Overall
    savings: Effect
    loss: Effect
    before_rereads: float
    status: str

    @property
    def known(self) -> bool:
        return not math.isnan(self.savings.estimate + self.loss.estimate)


def tradeoff_chart(
    results: Results, x: By | None = None, width: int = WIDE, *, alone: bool = True
) -> alt.TopLevelMixin:
    x = x or usual_measure(results.overall)  # what decides, or a side that raises the bill could look best
    everything = [
        _Point(side, side.effect(x), _worst_loss(side), _before_rereads(side, x), status(side, against))
        for side, against in results.judged
    ]
    points = [point for point in everything if point.known]
    noun = "Token" if x == "tokens" else "Cost"
    title = f"{noun} savings against fact loss"
    if not points:
        heading = parts.heading(title, [], results.evidence, width, alone=alone)
        return parts.nothing_to_draw(heading, _why_not(everything[0]) if everything else "No runs.", width)

    size = width - 74, 300 if len(points) > 2 else 200
    across, edge = _savings_range(points)
    up = _range([point.loss for point in points], at_least=results.tolerance * 1.5)
    chosen = results.answer.side if results.answer.recommended else None
    rows = [_row(point, across, up, edge, starred=point.side is chosen) for point in points]
    rows[0]["first"] = True
    _label(rows, (across, up), size, results.tolerance)
    notes = _notes(everything, x, results.tolerance, unnamed=sum(row["label"] is None for row in rows))
    heading = parts.heading(title, notes, results.evidence, width, alone=alone)

    lost = "Facts lost in the worst scenario" if len(results.sections) > 1 else "Facts lost"
    horizontal = alt.X("savings:Q", scale=_scale(across), axis=parts.percent_axis(HEADING[x]))
    vertical = alt.Y("loss:Q", scale=_scale(up), axis=parts.percent_axis(lost))
    layers = [*_backdrop(results.tolerance, up), *_marks(horizontal, vertical)]
    return parts.assemble(rows[::-1], layers, heading, size, 1)  # the best is drawn on top


def _worst_loss(side: Overall) -> Effect:
    deciding = (one for one in side.scenarios if one.section.scenario == side.worst[1])
    return next(deciding, side.scenarios[0]).effects["fact_loss"]


def _before_rereads(side: Overall, by: By) -> float:
    """Only for a replayed side whose rereads take from a saving."""
    gross = side.total("cost" if by == "cost" else "input_tokens")
    return gross if side.replayed and side.loss > 0 and gross > 0 else math.nan


def _notes(points: Sequence[_Point], x: By, tolerance: float, *, unnamed: int) -> Iterator[str]:
    known = [point for point in points if point.known]
    bars = any(not math.isnan(point.loss.low) for point in known)
    spread = f" Bars are {percent(CONFIDENCE)} intervals." if bars else ""
    yield f"Lower right is better. The green band is a loss under {percent(tolerance)}.{spread}"
    yield from _figure_notes(known, x)
    if unnamed:
        yield f"There is no room to name {count(unnamed, 'point')}."
    if missing := [point for point in points if not point.known]:
        others = f", and {len(missing) - 1:,} more" if missing[1:] else ""
        yield f"Not drawn: {missing[0].side.title}{others}. {_why_not(missing[0])}"


def _figure_notes(points: Sequence[_Point], x: By) -> Iterator[str]:
    """What the drawn figures rest on."""
    if bounded := [point.side.title for point in points if point.side.record.loss_is_bound]:
        yield f"The loss of {bounded[0] if len(bounded) == 1 else 'each Compact'} is an upper bound."
    if any(not math.isnan(point.before_rereads) for point in points):
        yield "Savings are after rereads; a ring is the saving before them."
    if any(point.savings.estimate < _FLOOR for point in points):
        yield "A triangle lies far off the scale, at the figure beside its name."
    if x == "cost" and any(point.side.assumes_prices for point in points):
        yield parts.USUAL_RATIOS


def _why_not(point: _Point) -> str:
    if not any(one.contrast.pairs for one in point.side.scenarios):
        return "No pair is complete."
    if math.isnan(point.side.effect("tokens").estimate):
        return "The tokens are unknown."
    if math.isnan(point.savings.estimate):
        return "The cost is unknown; give prices with report.with_prices(...)."
    return "No fact was at stake, so the loss is unknown."


def _range(effects: Sequence[Effect], at_least: float) -> Range:
    """Room for 0, the estimates and their intervals."""
    values = [0.0, at_least, *(max(v, _FLOOR) for effect in effects for v in effect[:3] if not math.isnan(v))]
    margin = (max(values) - min(values)) * 0.07
    return min(values) - margin, max(values) + margin


def _savings_range(points: Sequence[_Point]) -> tuple[Range, float]:
    """The axis for the points on the scale, and the place at its left edge for any others."""
    shown = [point for point in points if point.savings.estimate >= _FLOOR]
    effects = [effect for point in shown for effect in (point.savings, Effect(point.before_rereads))]
    left, right = _range(effects, at_least=0.05)
    if len(shown) == len(points):
        return (left, right), left
    room = (right - left) * 0.15
    return (left - room, right), left - room * 0.75


def _scale(domain: Range) -> alt.Scale:
    return alt.Scale(domain=list(domain), nice=False, zero=False)


def _row(point: _Point, across: Range, up: Range, edge: float, *, starred: bool) -> dict[str, Any]:
    verdict = point.status
    row: dict[str, Any] = {"panel": "", "side": point.side.title, "verdict": VERDICTS[verdict]}
    row |= {"colour": f"rgb({TONES[verdict]})", "starred": starred, "label": None}
    row |= {"before_rereads": point.before_rereads, "shape": STAR if starred else "circle"}
    for name, effect, (least, _) in (("savings", point.savings, across), ("loss", point.loss, up)):
        low, high = (least if end < least else end for end in (effect.low, effect.high))
        row |= {name: effect.estimate, f"{name}_low": low, f"{name}_high": high}
        row[f"{name}_text"] = with_interval(effect)
    if point.savings.estimate < _FLOOR:
        row |= {"side": f"{row['side']} ({percent(point.savings.estimate)})", "shape": "triangle-left"}
        row |= {"savings": edge, "savings_low": math.nan, "savings_high": math.nan}
    return row


def _label(
    rows: list[dict[str, Any]], ranges: tuple[Range, Range], size: tuple[int, int], limit: float
) -> None:
    """Name the first points, each at the nearest free place, to which a line leads."""
    (left, right), (bottom, top) = ranges
    across, up = size[0] / (right - left), size[1] / (top - bottom)

    def pixels(row: dict[str, Any], savings: str) -> Spot:
        return Spot((row[savings] - left) * across, (row["loss"] - bottom) * up)

    points = [pixels(row, "savings") for row in rows]
    rings = [pixels(row, "before_rereads") for row in rows if not math.isnan(row["before_rereads"])]
    levels = [(loss - bottom) * up for loss in (0, limit)]
    lines = [LabelBox(0, level, size[0], level) for level in levels]
    for row, point in zip(rows, points, strict=True):
        ends = [pixels(row, end).x for end in _BAR_ENDS if not math.isnan(row[end])]
        lines.append(LabelBox(min(ends), point.y, max(ends), point.y))
    layout = LabelLayout(size, [*points, *rings], lines)
    names = parts.short_names((row["side"] for row in rows), min(size[0] * 0.9, 320))
    for row, point in zip(rows[:_MOST_LABELS], points, strict=False):
        label = names[row["side"]]
        if not (box := layout.place(point, text_width(label, _FONT_SIZE, bold=row["starred"]))):
            continue
        # Text is anchored at the end that faces its point, since its length is only an estimate.
        align, anchor = ("right", box.right) if box.right < point.x else ("left", box.left)
        end = box.nearest(point)
        row |= {"label": label, "align": align}
        row |= {"label_x": left + anchor / across, "label_y": bottom + (box.low + box.high) / 2 / up}
        row |= {"end_x": left + end.x / across, "end_y": bottom + end.y / up}


def _backdrop(tolerance: float, up: Range) -> list[alt.Chart]:
    once = alt.Chart().transform_filter("datum.first")
    return [
        once.mark_rect(color=SAFE).encode(y=alt.datum(up[0]), y2=alt.datum(tolerance)),
        once.mark_rule(color=BASELINE).encode(x=alt.datum(0)),
        once.mark_rule(color=BASELINE).encode(y=alt.datum(0)),
        once.mark_rule(color=QUIET, strokeDash=[4, 3]).encode(y=alt.datum(tolerance)),
    ]


def _marks(x: alt.X, y: alt.Y) -> list[alt.Chart]:
    base, colour = alt.Chart().encode(x=x, y=y), alt.Color("colour:N", scale=None)
    bars = base.mark_rule(strokeWidth=1.5, opacity=0.4).encode(color=colour)
    named = base.transform_filter("datum.label")
    reread = base.transform_filter("isValid(datum.before_rereads)").encode(x="before_rereads:Q", color=colour)
    tips = {"side": "Side", "verdict": "Verdict", "savings_text": "Savings", "loss_text": "Fact loss"}
    shape, size = alt.ExprRef("datum.shape"), alt.ExprRef("datum.starred ? 260 : 110")
    weight = alt.ExprRef("datum.starred ? 700 : 400")
    return [
        bars.transform_filter("isValid(datum.savings_low)").encode(x="savings_low:Q", x2="savings_high:Q"),
        bars.transform_filter("isValid(datum.loss_low)").encode(y="loss_low:Q", y2="loss_high:Q"),
        reread.mark_rule(strokeDash=[2, 3]).encode(x2="savings:Q"),
        reread.mark_point(fill=PAPER, size=50, strokeWidth=1.5, opacity=1),
        named.mark_rule(color=QUIET, strokeWidth=0.7).encode(x2="end_x:Q", y2="end_y:Q"),
        base.mark_point(filled=True, opacity=1, stroke=PAPER, strokeWidth=1, shape=shape, size=size).encode(
            color=colour, tooltip=[alt.Tooltip(f"{field}:N", title=text) for field, text in tips.items()]
        ),
        named.mark_text(align=alt.ExprRef("datum.align"), fontSize=_FONT_SIZE, fontWeight=weight).encode(
            x="label_x:Q", y="label_y:Q", text="label:N"
        ),
    ]
