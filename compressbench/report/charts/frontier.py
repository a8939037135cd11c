"""A tuning's candidates, savings against loss, with their frontier and the choices on held-out work."""

import math
from typing import TYPE_CHECKING, Any

import altair as alt

from compressbench.analysis.wording import HEADING, METRIC, percent
from compressbench.report.charts import parts
from compressbench.report.charts.drawing import BASELINE, PAPER, QUIET, SAFE, WIDE
from compressbench.report.charts.tradeoff import STAR
from compressbench.text import count

if TYPE_CHECKING:
    from compressbench.report.tuning import Tuning

_SHOWN_LOSS = 4  # times the limit; what loses more would crowd out the part that decides


def frontier_chart(tuning: "Tuning", width: int = WIDE) -> alt.TopLevelMixin:
    saved, limit = METRIC[tuning.by], tuning.max_loss
    trials = tuning.search.ranking.assign(loss=lambda t: t["worst_fact_loss"].fillna(t["fact_loss"]))
    trials = trials.dropna(subset=[saved, "loss"]).sort_values(["loss", saved], ascending=[True, False])
    chosen = [choice for choice in tuning.choices if choice.side and choice.result]
    held = {choice.title: choice.effects(tuning.by) for choice in chosen}
    confirmed = {choice.title for choice in chosen if tuning.holds(choice)}
    top = max(_SHOWN_LOSS * limit, 0.05, *(loss.estimate for _, loss in held.values()))
    top = max(top, min(trials["loss"][trials[saved] > 0], default=0))
    shown = trials[trials["loss"].le(top) & trials[saved].ge(-0.05)]
    notes = [
        f"Lower right is better. The green band is a loss under {percent(limit)}. Grey points are candidates "
        "in the search, and the line is their frontier."
    ]
    if held:
        notes.append("A ring is a choice, and its star the same on held-out work, with 95% intervals.")
    if len(confirmed) < len(held):
        notes.append("A diamond in place of the star was not confirmed.")
    if hidden := len(trials) - len(shown):
        notes.append(
            f"Not drawn, for too high a loss or cost: {hidden} of {count(len(trials), 'candidate')}."
        )
    heading = parts.title("Savings against fact loss", notes, [], width)
    if shown.empty and not held:
        return parts.nothing_to_draw(heading, "No candidate saves anything.", width)

    best = shown[saved].cummax().clip(lower=0)
    rows: list[dict[str, Any]] = [{"kind": "trial", "savings": 0, "loss": 0, "frontier": True, "place": -1}]
    titles = {choice.side.name: choice.title for choice in chosen if choice.side}
    for place, (side, savings, loss, most) in enumerate(
        zip(shown["side"], shown[saved], shown["loss"], best, strict=True)
    ):
        row = {"savings": savings, "loss": loss, "frontier": savings >= most, "place": place}
        rows.append(row | {"kind": "trial", "side": side, "title": titles.get(side)})
    for title, (savings, loss) in held.items():
        row = {"kind": "held", "title": title, "savings": savings.estimate, "loss": loss.estimate}
        ends = {"left": savings.low, "right": savings.high, "low": loss.low, "high": loss.high}
        rows.append(row | ends | {"shape": STAR if title in confirmed else "diamond"})
    across = [
        v for row in rows for key in ("savings", "left", "right") if not math.isnan(v := row.get(key, 0))
    ]
    up = [
        limit * 1.5,
        *(v for row in rows for key in ("loss", "high") if not math.isnan(v := row.get(key, 0))),
    ]
    left, right, top = max(min(across), -0.25), max(*across, 0.05), min(max(up), 2 * top)
    bottom = min(*up, 0) - 0.04 * top
    x = alt.X(
        "savings:Q",
        scale=alt.Scale(domain=[left - 0.04 * right, right * 1.06], nice=False),
        axis=parts.percent_axis(HEADING[tuning.by]),
    )
    y = alt.Y(
        "loss:Q",
        scale=alt.Scale(domain=[bottom, top * 1.06], nice=False),
        axis=parts.percent_axis("Facts lost"),
    )
    scale = alt.Scale(domain=list(held), range=parts.colours(len(held)))
    colour = alt.Color("title:N", scale=scale, legend=parts.legend(symbolType="circle") if held else None)
    once = alt.Chart().transform_filter("datum.place == -1")
    tried, result = (
        alt.Chart().encode(x=x, y=y).transform_filter(f"datum.kind == '{k}'") for k in ("trial", "held")
    )
    bars = result.mark_rule(strokeWidth=1.5, opacity=0.5, clip=True).encode(color=colour)
    layers = [
        once.mark_rect(color=SAFE).encode(y=alt.datum(bottom), y2=alt.datum(limit)),
        once.mark_rule(color=QUIET, strokeDash=[4, 3]).encode(y=alt.datum(limit)),
        tried.transform_filter("datum.frontier").mark_line(color=BASELINE).encode(order="place:Q"),
        tried.mark_circle(color=QUIET, size=40, opacity=0.7).encode(tooltip="side:N"),
        tried.transform_filter("datum.title").mark_point(size=170, opacity=1).encode(color=colour),
        bars.transform_filter("isValid(datum.left)").encode(x="left:Q", x2="right:Q"),
        bars.transform_filter("isValid(datum.low)").encode(y="low:Q", y2="high:Q"),
        result.mark_point(
            shape=alt.ExprRef("datum.shape"), filled=True, size=260, opacity=1, stroke=PAPER
        ).encode(color=colour),
    ]
    return parts.assemble([row | {"panel": ""} for row in rows], layers, heading, (width - 74, 300), 1)
