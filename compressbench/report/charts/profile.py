"""A profile's charts: who takes what share of the bill, and how the dearest contexts grew."""

import altair as alt

from compressbench.analysis.lifetimes import COMPACTION, EDIT, MODEL, PAUSE, REBUILT, UNEXPLAINED
from compressbench.analysis.log_profile import MAIN
from compressbench.analysis.profile import By, Spending
from compressbench.analysis.wording import dollars, percent, rounded
from compressbench.report.charts import parts
from compressbench.report.charts.drawing import INK, NARROW, PAPER, QUIET, WIDE, Layers

_BARS, _SESSIONS = 12, 6
_ROW = 28  # pixels
_CAUSES = (PAUSE, COMPACTION, MODEL, EDIT, REBUILT, UNEXPLAINED)


def share_chart(spending: Spending, by: By = "source", width: int = WIDE) -> alt.TopLevelMixin:
    totals, priced = spending.by(by), spending.priced
    note = "Each message is charged for every call that sent it."
    notes = [note, f"The first {_BARS} of {len(totals):,}."] if len(totals) > _BARS else [note]
    heading = parts.title(f"{'The bill' if priced else 'Tokens'}, by {by}", notes, [], width)
    if totals.empty:
        return parts.nothing_to_draw(heading, "These logs hold no tokens.", width)
    totals = totals.head(_BARS)
    names, rows = parts.short_names(totals.index, width * 0.33), []
    for name, row in zip(names.values(), totals.to_dict("records"), strict=True):
        figures = [percent(row["share"]), *([dollars(row["cost"])] if priced else []), rounded(row["tokens"])]
        figures = [*figures[:-1], f"{figures[-1]} tokens"] if width > NARROW else figures[-2:]
        rows.append({"name": name, "share": row["share"], "label": " · ".join(figures)})
    # The labels stand beyond their bars, in room that is kept for them.
    taken = sum(max(parts.pixels_of(row[key]) for row in rows) for key in ("name", "label"))
    axis = alt.Axis(title=None, labelLimit=0, labelFontSize=12, labelColor=INK)
    base = alt.Chart().encode(
        x=alt.X("share:Q", axis=None, scale=alt.Scale(nice=False)),
        y=alt.Y("name:N", scale=alt.Scale(domain=list(names.values()), paddingInner=0.3), axis=axis),
    )
    layers = [
        base.mark_bar(color=parts.colours(1)[0], cornerRadiusEnd=2),
        base.mark_text(align="left", dx=6).encode(text="label:N"),
    ]
    plot = max(60, int(width - 32 - taken))
    return Layers(data=parts.data(rows), layer=layers, title=heading, width=plot, height=_ROW * len(rows))


def growth_chart(spending: Spending, width: int = WIDE) -> alt.TopLevelMixin:
    calls = spending.contexts(_SESSIONS)
    shown = calls["session"].nunique()
    notes = [f"The {shown} largest of {spending.sessions:,} sessions."] if shown < spending.sessions else []
    notes += ["Subagents are not drawn."] if spending.calls["thread"].ne(MAIN).any() else []
    heading = parts.title("Context size and cache misses, call by call", notes, [], width)
    if calls.empty:
        return parts.nothing_to_draw(heading, "Only subagents made calls.", width)
    columns, plot = parts.grid(shown, width, most=3)
    names = parts.short_names(calls["session"], plot * 0.92)
    calls = calls.assign(panel=calls["session"].map(names))
    rows = calls[["panel", "place", "call", "input_tokens", "cause"]].to_dict("records")
    x_axis = alt.Axis(title=None, format="d", tickMinStep=1, tickCount=4, grid=False)
    y_axis = alt.Axis(title="Input tokens", labelExpr="format(datum.value, '~s')", tickCount=4)
    base = alt.Chart().encode(
        x=alt.X("call:Q", scale=alt.Scale(nice=False), axis=x_axis), y=alt.Y("input_tokens:Q", axis=y_axis)
    )
    blue, *fills = *parts.colours(len(_CAUSES)), QUIET
    layers = [base.mark_area(color=blue, opacity=0.25), base.mark_line(color=blue, strokeWidth=1.5)]
    if met := {c: fill for c, fill in zip(_CAUSES, fills, strict=True) if calls["cause"].eq(c).any()}:
        scale = alt.Scale(domain=list(met), range=list(met.values()))
        legend = parts.legend(1 if width <= NARROW else len(met), labelExpr="'Miss: ' + datum.label")
        points = base.transform_filter("isValid(datum.cause)")
        points = points.mark_circle(size=70, opacity=1, stroke=PAPER, strokeWidth=1)
        layers.append(points.encode(color=alt.Color("cause:N", scale=scale, legend=legend)))
    chart = parts.assemble(rows, layers, heading, (plot, 110), columns)
    return chart.resolve_scale(x="independent") if shown > 1 else chart
