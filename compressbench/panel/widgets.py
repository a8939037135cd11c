"""Small pieces from which the panel is laid out."""

import re
from collections.abc import Callable, Mapping
from typing import Any

import ipywidgets as w
from markupsafe import escape

from compressbench.report.labels import one_line
from compressbench.text import visible


class Markup(w.HTML):  # type: ignore[misc]
    """HTML that MathJax leaves alone. Unless it brings a style of its own, it is `styled` as the panel."""

    def __init__(self, *, styled: bool = True) -> None:
        super().__init__(layout={"display": "none"})
        self._classes = "tex2jax_ignore mathjax_ignore"
        if styled:
            self._classes += " cb-text"

    def show(self, html: str) -> None:
        self.value = f'<div class="{self._classes}">{visible(html)}</div>' if html else ""
        self.layout.display = None if html else "none"

    def say(self, text: str, *, problem: bool = False) -> None:
        kind = 'class="cb-problem" role="alert"' if problem else 'class="quiet" role="status"'
        self.show(text and f"<p {kind}>{escape(text)}</p>")


def markup(html: str = "") -> Markup:
    widget = Markup()
    widget.show(html)
    return widget


def button(text: str, action: Callable[[], object], **options: Any) -> w.Button:
    widget = w.Button(description=text, **options)
    widget.on_click(lambda _: action())
    return widget


def checkbox(name: str, ticked: bool) -> w.Checkbox:
    # ipywidgets 7 takes a description for HTML, and 8 for text. With a word joiner, no tag can open.
    text = re.sub("[<&]", "\\g<0>\u2060", one_line(name))
    return w.Checkbox(ticked, description=text, indent=False).add_class("mathjax_ignore")


def choices(ticks: Mapping[str, w.Checkbox], about: Mapping[str, str]) -> w.Box:
    """The checkboxes in a grid, each with its description under it."""
    cells = (
        box("choice", tick, markup(f"<small>{escape(about[name])}</small>")) for name, tick in ticks.items()
    )
    return box("grid", *cells)


def ticked(ticks: Mapping[str, w.Checkbox]) -> list[str]:
    return [name for name, tick in ticks.items() if tick.value]


def lines(typed: w.Textarea) -> list[str]:
    return [line.strip() for line in typed.value.splitlines() if line.strip()]


def box(kind: str, *children: w.Widget) -> w.Box:
    """A box that panel_style.html lays out as its `kind`, such as `row`, `column` or `grid`."""
    return w.Box(children).add_class(f"cb-{kind}")


def field(label: str, *controls: w.Widget) -> w.Box:
    return box("field", markup(f"<h3>{escape(label)}</h3>"), *controls)


def reveal(widget: w.Widget, shown: object) -> None:
    widget.layout.display = None if shown else "none"
