"""Charts as pictures, with no browser and no network."""

import base64
import json
import subprocess
import sys
import textwrap
from collections.abc import Callable
from dataclasses import dataclass
from html import escape
from typing import Any

import altair as alt
from rich.cells import cell_len

from compressbench.errors import ChartError
from compressbench.pages import macros
from compressbench.scrub import scrub

WIDE, NARROW = 760, 340
"""About how many pixels a whole chart takes: on a desk, and on a phone."""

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


_RENDER = """
import json, sys, vl_convert
picture = getattr(vl_convert, sys.argv[1])(**json.load(sys.stdin))
sys.stdout.buffer.write(picture.encode() if isinstance(picture, str) else picture)
"""


def svg(chart: alt.TopLevelMixin) -> str:
    return _render("vegalite_to_svg", chart).decode()


def png(chart: alt.TopLevelMixin, scale: float = 2) -> bytes:
    return _render("vegalite_to_png", chart, scale=scale)


def picture_file(chart: alt.TopLevelMixin, suffix: str, kind: str) -> bytes:
    """A `.png`, a `.pdf` or an `.svg`. The last says what `kind` of result it shows."""
    if suffix == ".pdf":
        return _render("vegalite_to_pdf", chart)
    if suffix == ".png":
        return png(chart)
    return svg(chart).replace("<svg ", f'<svg data-generator="compressbench/{kind}" ', 1).encode()


def _render(function: str, chart: alt.TopLevelMixin, **options: Any) -> bytes:
    """The renderer reserves gigabytes and aborts if it is refused, so under a limit it runs apart."""
    options |= {"vl_spec": _spec(chart), "allowed_base_urls": []}
    try:
        if _memory_is_limited():
            command = [sys.executable, "-P", "-c", _RENDER, function]
            given = json.dumps(options).encode()
            return subprocess.run(command, input=given, capture_output=True, check=True).stdout
        import vl_convert

        picture: str | bytes = getattr(vl_convert, function)(**options)
    except subprocess.CalledProcessError:
        raise ChartError("the renderer failed under this process's limit on memory (ulimit -v)") from None
    except (ImportError, OSError, ValueError) as error:
        raise ChartError(f"the renderer failed: {error}") from error
    return picture.encode() if isinstance(picture, str) else picture


def _memory_is_limited() -> bool:
    if sys.platform == "win32":
        return False
    import resource

    limits = (resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA))
    return any(limit != resource.RLIM_INFINITY for limit in limits)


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


def _image_address(chart: alt.TopLevelMixin) -> str:
    """For an `<img>`, which sanitizers let through, and in which nothing can run or load.

    A chart that cannot be drawn gives a picture that says so, and the page around it stands.
    """
    try:
        picture = themed_svg(chart)
    except ChartError as error:
        lines = "".join(
            f'<text y="{18 * number}">{escape(line)}</text>'
            for number, line in enumerate(textwrap.wrap(f"No chart: {scrub(str(error))}.", 48)[:3], 1)
        )
        style = 'width="340" height="60" font-family="sans-serif" font-size="13" fill="#888"'
        picture = f'<svg xmlns="http://www.w3.org/2000/svg" {style}>{lines}</svg>'
    return f"data:image/svg+xml;base64,{base64.b64encode(picture.encode()).decode()}"


def _spec(chart: alt.TopLevelMixin) -> dict[str, Any]:
    spec = chart.to_dict(validate=False)
    # For a PNG only the first installed font is tried, and what stands in for its gaps is often a serif.
    text = json.dumps(spec, ensure_ascii=False)
    style = _STYLE | {"font": f"{_CJK_FONTS}, {_FONTS}" if cell_len(text) > len(text) else _FONTS}
    return spec | {"config": alt.utils.update_nested(style, spec.get("config", {}), copy=True)}


def _bundle(chart: alt.TopLevelMixin) -> dict[str, Any]:
    """Altair's own renderer loads scripts from the network. The PNG is for viewers that distrust SVG."""
    try:
        return {"image/svg+xml": themed_svg(chart), "image/png": base64.b64encode(png(chart, 1)).decode()}
    except ChartError as error:
        return {"text/plain": f"No chart: {error}."}


@dataclass(frozen=True)
class Figure:
    """A chart for a page or a notebook, drawn for a desk and a phone. `draw` takes a `width` in pixels."""

    name: str
    draw: Callable[..., alt.TopLevelMixin]

    @property
    def wide(self) -> str:
        return _image_address(self.draw(width=WIDE))

    @property
    def narrow(self) -> str:
        return _image_address(self.draw(width=NARROW))

    def __repr__(self) -> str:
        return f"<Figure: {self.name}>"

    def _repr_html_(self) -> str:
        return str(macros("parts.html").picture(self))


class _Styled(alt.TopLevelMixin):
    """A chart that a notebook shows as a picture, and that keeps its style in a file."""

    def _repr_mimebundle_(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return _bundle(self)

    def save(self, *args: Any, **kwargs: Any) -> None:
        styled = self.copy()
        styled["config"] = config = _spec(self)["config"]
        del config["legend"]["layout"]  # Vega's own, which Altair's check of the chart refuses
        alt.TopLevelMixin.save(styled, *args, **kwargs)


class Layers(_Styled, alt.LayerChart):
    """A layered chart."""


class Panels(_Styled, alt.FacetChart):
    """A faceted chart."""
