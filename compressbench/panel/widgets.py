"""Small pieces from which the panel is laid out."""

from collections.abc import Callable
from typing import Any

import ipywidgets as w
from markupsafe import escape

from compressbench.text import visible


class Markup(w.HTML):  # type: ignore[misc]
    """HTML in the report's style, which MathJax leaves alone."""

    def show(self, html: str) -> None:
        self.value = f'<div class="cb tex2jax_ignore mathjax_ignore">{visible(html)}</div>' if html else ""
        self.layout.display = None if html else "none"

    def say(self, text: str, *, problem: bool = False) -> None:
        kind = 'class="verdict problem" role="alert"' if problem else 'class="quiet" role="status"'
        self.show(text and f"<p {kind}>{escape(text)}</p>")


def markup(html: str = "") -> Markup:
    widget = Markup()
    widget.show(html)
    return widget


def button(text: str, action: Callable[[], object], **options: Any) -> w.Button:
    widget = w.Button(description=text, **options)
    widget.on_click(lambda _: action())
    return widget


def box(kind: str, *children: w.Widget) -> w.Box:
    """A box that panel.css lays out as a `row`, a `column` or a `grid`."""
    return w.Box(children).add_class(f"cb-{kind}")


def field(label: str, *controls: w.Widget) -> w.Box:
    return box("field", markup(f"<h3>{escape(label)}</h3>"), *controls)


def reveal(widget: w.Widget, shown: object) -> None:
    widget.layout.display = None if shown else "none"
