"""A profile's charts: shares of the bill, spend over time, and how the dearest contexts grew."""

import math
from typing import Any

import altair as alt
import pandas as pd

from compressbench.analysis.lifetimes import COMPACTION, EDIT, MODEL, PAUSE, REBUILT, UNEXPLAINED
from compressbench.analysis.log_profile import MAIN
from compressbench.analysis.profile import NO_TIME, OTHERS, By, Period, Spending
from compressbench.analysis.wording import dollars, percent, rounded
from compressbench.report.charts import parts
from compressbench.report.charts.drawing import INK, NARROW, PAPER, QUIET, WIDE, Layers
from compressbench.text import joined

_BARS, _SESSIONS, _PROJECTS = 12, 6, 5
_STEPS = {"day": ("D", "%Y-%m-%d"), "week": ("7D", "%Y-%m-%d"), "month": ("MS", "%Y-%m")}
_ROW = 28  # pixels
_CAUSES = (PAUSE, COMPACTION, MODEL, EDIT, REBUILT, UNEXPLAINED)


def share_chart(spending: Spending, by: By = "source", width: int = WIDE) -> alt.TopLevelMixin:
    totals, priced = spending.by(by), spending.priced
    note = "Each message is charged for every call that sent it."
    notes = [note, f"The first {_BARS} of {len(totals):,}."] if len(totals) > _BARS else [note]
    heading = _heading(spending, by, notes, width)
    if totals.empty:
        return parts.nothing_to_draw(heading, "These logs hold no tokens.", width)
    totals = totals.head(_BARS).rename(index=spending.titles if by == "session" else {})
    names, rows = parts.short_names(totals.index, width * 0.33), list[dict[str, Any]]()
    for name, row in zip(names.values(), totals.to_dict("records"), strict=True):
        share = 0 if math.isnan(row["share"]) else row["share"]
        rows.append({"name": name, "share": share, "label": _bar_label(row, priced=priced, width=width)})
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


def _bar_label(row: parts.Row, *, priced: bool, width: int) -> str:
    """Such as "38% · $367.12 · 533M tokens". A phone has room for the first two."""
    figures = [percent(row["share"])]
    if priced:
        figures.append("no price" if math.isnan(row["cost"]) else dollars(row["cost"]))
    figures.append(f"{rounded(row['tokens'])} tokens")
    return " · ".join(figures if width > NARROW else figures[:2])


def time_chart(spending: Spending, period: Period, width: int = WIDE) -> alt.TopLevelMixin:
    """A bar for each period from the first to the last, split by project."""
    totals, measure = spending.over_time(period, _PROJECTS), spending.measure
    is_timeless = totals["period"].eq(NO_TIME)
    notes = ["By the local time of each call."]
    if period == "week":
        notes.append("A week starts on Monday.")
    if totals["project"].nunique() > 1:
        notes.append("Each colour is a project.")
    notes = [" ".join(notes)]
    if is_timeless.any():
        share = percent(totals.loc[is_timeless, measure].sum() / (getattr(spending, measure) or math.nan))
        notes.append(f"{share} is in logs with no times, and is not drawn.")
    heading = _heading(spending, period, notes, width)
    if (totals := totals[~is_timeless]).empty:
        return parts.nothing_to_draw(heading, "These logs give no times.", width)
    step, form = _STEPS[period]
    periods = list(pd.date_range(totals["period"].min(), totals["period"].max(), freq=step).strftime(form))
    largest = totals.groupby("project")[measure].sum().sort_values(ascending=False).index
    order = pd.Index(sorted(largest, key=lambda project: project == OTHERS))
    names = parts.short_names(order, width * (0.35 if width <= NARROW else 0.25))
    rows = pd.DataFrame({"period": totals["period"], "name": totals["project"].map(names)}).assign(
        amount=totals[measure], place=order.get_indexer(pd.Index(totals["project"]))
    )
    plot = width - 90
    labelled = periods[:: math.ceil(len(periods) / (plot // 85))]
    x_axis = alt.Axis(title=None, values=labelled, labelAngle=0, grid=False)
    label = "format(datum.value, '$,~f')" if measure == "cost" else "format(datum.value, '~s')"
    scale = alt.Scale(domain=list(names.values()), range=parts.colours(len(names)))
    legend = parts.legend(2 if width <= NARROW else 3) if len(names) > 1 else None
    bars = alt.Chart().mark_bar()
    bars = bars.encode(
        x=alt.X("period:O", scale=alt.Scale(domain=periods, paddingInner=0.15), axis=x_axis),
        y=alt.Y("amount:Q", axis=alt.Axis(title=None, labelExpr=label, tickCount=4)),
        color=alt.Color("name:N", scale=scale, legend=legend),
        order="place:Q",
    )
    return Layers(
        data=parts.data(rows.to_dict("records")), layer=[bars], title=heading, width=plot, height=160
    )


def _heading(spending: Spending, by: By, notes: list[str], width: int) -> alt.TitleParams:
    if spending.priced and len(spending.unpriced):
        notes = [
            *notes,
            f"The dollars leave out {joined(list(spending.unpriced.index))}, with no known price.",
        ]
    return parts.title(f"{'The bill' if spending.measure == 'cost' else 'Tokens'}, by {by}", notes, [], width)


def growth_chart(spending: Spending, width: int = WIDE) -> alt.TopLevelMixin:
    calls = spending.contexts(_SESSIONS)
    shown = calls["session"].nunique()
    notes = [f"The {shown} largest of {spending.sessions:,} sessions."] if shown < spending.sessions else []
    notes += ["Subagents are not drawn."] if spending.calls["thread"].ne(MAIN).any() else []
    heading = parts.title("Context size and cache misses, call by call", notes, [], width)
    if calls.empty:
        return parts.nothing_to_draw(heading, "Only subagents made calls.", width)
    columns, plot = parts.grid(shown, width, most=3)
    titles = calls["session"].map(spending.titles)
    calls = calls.assign(panel=titles.map(parts.short_names(titles, plot * 0.92)))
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
