"""A change's chart: from the later work's bill under the earlier settings, step by step to what was paid."""

from typing import Any

import altair as alt

from compressbench.analysis.change import ChangeData
from compressbench.analysis.wording import dollars, percent
from compressbench.report.charts import parts
from compressbench.report.charts.drawing import BASELINE, INK, WIDE, Layers

_ROW = 30  # pixels


def steps_chart(change: ChangeData, width: int = WIDE) -> alt.TopLevelMixin:
    heading = parts.title("The later work's bill", ["Each step is on top of those above it."], [], width)
    whole = level = change.cost_under_earlier
    if not whole:
        return parts.nothing_to_draw(heading, "The later work cost nothing.", width)
    blue, orange, green = parts.colours(3)

    def bar(name: str, start: float, end: float, colour: str, sign: str = "") -> dict[str, Any]:
        size = abs(end - start)
        figures = [dollars(size)] if change.has_prices else []
        label = " · ".join(sign + figure for figure in (*figures, percent(size / whole)))
        return {
            "name": name,
            "start": min(start, end),
            "end": max(start, end),
            "colour": colour,
            "label": label,
        }

    rows = [bar("Earlier settings", 0, whole, BASELINE)]
    has_several = len({one.harness for one in change.settings}) > 1
    for one in change.settings:
        if one.dollars is not None:
            name = f"{one.harness} {one.setting}" if has_several else one.setting.capitalize()
            colour, sign = (green, "-") if one.dollars >= 0 else (orange, "+")
            rows.append(bar(name, level, level - one.dollars, colour, sign))
            level -= one.dollars
    rows.append(bar("As recorded", 0, change.cost, blue))
    taken = sum(max(parts.pixels_of(row[key]) for row in rows) for key in ("name", "label"))
    axis = alt.Axis(title=None, labelLimit=0, labelFontSize=12, labelColor=INK)
    base = alt.Chart().encode(
        x=alt.X("end:Q", axis=None, scale=alt.Scale(nice=False, zero=True)),
        y=alt.Y("name:N", scale=alt.Scale(domain=[row["name"] for row in rows], paddingInner=0.3), axis=axis),
    )
    layers = [
        base.mark_bar().encode(x2="start:Q", color=alt.Color("colour:N", scale=None)),
        base.mark_text(align="left", dx=6).encode(text="label:N"),
    ]
    plot = max(60, int(width - 40 - taken))
    return Layers(data=parts.data(rows), layer=layers, title=heading, width=plot, height=_ROW * len(rows))
