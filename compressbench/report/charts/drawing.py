"""Charts as pictures, with no browser and no network."""

import base64
import json
from typing import Any

import altair as alt
import vl_convert
from rich.cells import cell_len

PAPER, INK, QUIET, GRID, BASELINE, SAFE = "#ffffff", "#1f2428", "#646c74", "#e6e7e5", "#a9b0b6", "#e9f4ec"
_DARK = {
    PAPER: "#1c1f22",
    INK: "#e3e6e8",
    QUIET: "#a3abb2",
    GRID: "#33383d",
    BASELINE: "#6d757d",
    SAFE: "#20322a",
}

_FONTS = "Helvetica Neue, Helvetica, Arial, Liberation Sans, sans-serif"
_CJK_FONTS = "PingFang SC, Microsoft YaHei, Noto Sans CJK SC"
# Given when a picture is drawn. A chart that held it could not be joined to another with `|`.
_STYLE = {
    "background": PAPER,
    "padding": 16,
    "aria": False,
    "view": {"stroke": None},
    "text": {"color": INK, "fontSize": 12},
    "title": {
        "color": INK,
        "fontSize": 16,
        "fontWeight": 600,
        "offset": 16,
        "subtitleColor": QUIET,
        "subtitleFontSize": 12,
        "subtitlePadding": 6,
        "subtitleLineHeight": 16,
    },
    "axis": {
        "domain": False,
        "ticks": False,
        "gridColor": GRID,
        "labelColor": QUIET,
        "labelFontSize": 11,
        "labelPadding": 6,
        "titleColor": QUIET,
        "titleFontSize": 12,
        "titleFontWeight": 400,
        "titlePadding": 8,
    },
    "header": {"labelColor": INK, "labelFontSize": 12, "labelFontWeight": 600, "labelPadding": 6},
    "legend": {
        "labelColor": INK,
        "labelFontSize": 12,
        "rowPadding": 4,
        "columnPadding": 20,
        "layout": {"bottom": {"direction": "vertical", "margin": 10}},
    },
}


def svg(chart: alt.TopLevelMixin) -> str:
    return vl_convert.vegalite_to_svg(_spec(chart), allowed_base_urls=[])


def png(chart: alt.TopLevelMixin, scale: float = 2) -> bytes:
    return vl_convert.vegalite_to_png(_spec(chart), scale=scale, allowed_base_urls=[])


def themed_svg(chart: alt.TopLevelMixin) -> str:
    """An SVG that turns dark where its surroundings do. It has its own background, to stay legible."""
    rules = "".join(
        f'.cb-chart [{paint}="{light}"]{{{paint}:{dark}}}'
        for light, dark in _DARK.items()
        for paint in ("fill", "stroke")
    )
    opening, _, rest = svg(chart).partition(">")
    opening = opening.replace('class="marks"', 'class="cb-chart"')
    return f"{opening}><style>@media (prefers-color-scheme:dark){{{rules}}}</style>{rest}"


def image_address(chart: alt.TopLevelMixin) -> str:
    """For an `<img>`, which sanitizers let through, and in which nothing can run or load."""
    return f"data:image/svg+xml;base64,{base64.b64encode(themed_svg(chart).encode()).decode()}"


def _spec(chart: alt.TopLevelMixin) -> dict[str, Any]:
    spec = chart.to_dict(validate=False)
    # For a PNG only the first installed font is tried, and what stands in for its gaps is often a serif.
    text = json.dumps(spec, ensure_ascii=False)
    style = _STYLE | {"font": f"{_CJK_FONTS}, {_FONTS}" if cell_len(text) > len(text) else _FONTS}
    return spec | {"config": alt.utils.update_nested(style, spec.get("config", {}), copy=True)}


def _bundle(chart: alt.TopLevelMixin) -> dict[str, Any]:
    """Altair's own renderer loads scripts from the network. The PNG is for viewers that distrust SVG."""
    return {"image/svg+xml": themed_svg(chart), "image/png": base64.b64encode(png(chart, 1)).decode()}


class Layers(alt.LayerChart):
    """A layered chart that a notebook shows as a picture."""

    def _repr_mimebundle_(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return _bundle(self)


class Panels(alt.FacetChart):
    """A faceted chart that a notebook shows as a picture."""

    def _repr_mimebundle_(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return _bundle(self)
