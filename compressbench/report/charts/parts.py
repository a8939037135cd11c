"""What the charts have in common.

Users' text only ever enters a chart as a value in its data or title, never as a field or an expression.
"""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import cycle, islice
from typing import Any

import altair as alt
from rich.cells import cell_len, chop_cells

from compressbench.analysis.verdicts import SideResult
from compressbench.engine.records import Section
from compressbench.report.charts.drawing import NARROW, QUIET, Layers, Panels
from compressbench.report.labels import one_line, player_labels, source, subject, wrap

Row = Mapping[Any, Any]

USUAL_RATIOS = "Where no price is known, the bill is at the usual ratios."

_COLOURS = ("#2a7fb8", "#e07b27", "#2f9e77", "#c9508f", "#8468cf", "#b59a12", "#d1493f", "#35aebf", "#94705a")
_SETTING = re.compile(r"\b\w+=[\w.]+")
_COLUMN = 6.2  # pixels that a column of 12px text takes


def colours(number: int) -> list[str]:
    return list(islice(cycle(_COLOURS), number))


def columns_in(pixels: float) -> int:
    return int(pixels / _COLUMN)


def pixels_of(text: str) -> float:
    return cell_len(text) * _COLUMN


def short_names(names: Iterable[str], pixels: float) -> dict[str, str]:
    """Labels that fit, and that differ wherever the names do."""
    labels: dict[str, str] = {}
    settings = {name: _SETTING.findall(name) for name in names}
    for name, own in settings.items():
        alike = [theirs for other, theirs in settings.items() if _kind(other) == _kind(name)]
        telling = [setting for setting in own if not all(setting in theirs for theirs in alike)]
        label = _shortened(name, telling, columns_in(pixels))
        # Vega keeps labels as the keys of plain objects, where "constructor" and its like are taken.
        label += "\N{NO-BREAK SPACE}"
        labels[name] = f"{label}#{len(labels) + 1}" if label in labels.values() else label
    return labels


def _kind(name: str) -> str:
    return name.partition("(")[0]


def _shortened(name: str, settings: Sequence[str], most: int) -> str:
    """A name that is too long keeps its start and these settings, as in "CacheAware… keep=3"."""
    name, tail = one_line(name), one_line(", ".join(settings))
    room = most - cell_len(f"… {tail}")
    if cell_len(name) <= most or not tail or room < 2:
        return one_line(name, most)
    return f"{chop_cells(_kind(name) or name, room)[0]}… {tail}"


def data(rows: Iterable[Row]) -> alt.InlineData:
    """Inline values, to which Altair's limit on rows does not apply. What is unknown is null."""
    values = [
        {key: None if isinstance(value, float) and math.isnan(value) else value for key, value in row.items()}
        for row in rows
    ]
    inline = alt.InlineData(values=[])
    inline.values = values  # the constructor would check every row against Vega-Lite's schema
    return inline


def title(text: str, notes: Iterable[str], sections: Sequence[Section], width: int) -> alt.TitleParams:
    lines = [line for note in (*notes, *player_labels(sections)) for line in wrap(note, columns_in(width))]
    heading = wrap(text, columns_in(width * 0.7))
    return alt.TitleParams(heading, subtitle=lines, anchor="start", frame="bounds")


def heading(
    text: str, notes: Iterable[str], sides: Sequence[SideResult], width: int, *, alone: bool
) -> alt.TitleParams:
    """A chart that stands `alone` says where its figures came from. On a page, the page does."""
    sections = list({id(side.section): side.section for side in sides}.values())
    origin = [f"{subject(sections)} · {source(sides)}"] if alone else []
    return title(text, [*origin, *notes], sections if alone else [], width)


def legend(columns: int = 1, **options: Any) -> alt.Legend:
    return alt.Legend(
        title=None, orient="bottom", direction="vertical", columns=columns, labelLimit=0, **options
    )


def percent_axis(text: str | None, **options: Any) -> alt.Axis:
    return alt.Axis(
        title=text, format=",.1~%", tickCount=5, grid=True, labelOverlap=True, labelSeparation=4, **options
    )


def grid(panels: int, width: int, most: int) -> tuple[int, int]:
    """How many columns of panels there are, and the width of each."""
    columns = min(panels, most)
    if width <= NARROW:
        columns = 1
    elif panels == 4:
        columns = 2
    return columns, (width - 50) // columns - 24


def assemble(
    rows: Sequence[Row], layers: Sequence[Any], heading: alt.TitleParams, size: tuple[int, int], columns: int
) -> Layers | Panels:
    """One plot or, where the rows have several values of `panel`, a plot for each in the order of `place`."""
    width, height = size
    if len({row["panel"] for row in rows}) == 1:
        return Layers(data=data(rows), layer=list(layers), title=heading, width=width, height=height)
    header = alt.Header(title=None, labelAnchor="start", labelLimit=0)
    return Panels(
        data=data(rows),
        spec=alt.LayerChart(layer=list(layers), width=width, height=height),
        facet=alt.Facet("panel:N", sort=alt.EncodingSortField("place", op="min"), header=header),
        columns=columns,
        spacing=24,
        title=heading,
    )


def nothing_to_draw(heading: alt.TitleParams, reason: str, width: int) -> Layers:
    text = alt.Chart().mark_text(color=QUIET, fontSize=13).encode(text="reason:N")
    rows = [{"reason": wrap(reason, columns_in(width * 0.8))}]
    return Layers(data=data(rows), layer=[text], title=heading, width=width - 32, height=80)
