"""An executed notebook as one page that runs no script and loads nothing."""

import base64
import re
from typing import Any

from markdown_it import MarkdownIt
from markupsafe import Markup

from compressbench.views.pages import render

_COLOUR_CODES = re.compile(r"\x1b\[[\d;]*m")
_markdown = MarkdownIt("js-default")  # raw HTML stays text


def notebook_page(notebook: Any) -> str:
    blocks = []
    for cell in notebook.cells:
        if cell.cell_type == "markdown":
            blocks.append(_block("prose", Markup(_markdown.render(cell.source))))
        elif cell.cell_type == "code":
            blocks += [_output(output) for output in cell.outputs]
            blocks += [_block("code", cell.source)] if cell.outputs else []
    headings = (re.match(r"# +(.+)", cell.source) for cell in notebook.cells if cell.cell_type == "markdown")
    title = next((heading[1] for heading in headings if heading), "compressbench report")
    return render("notebook.html", title=title, blocks=blocks)


def _output(output: Any) -> dict[str, Any]:
    data = output.get("data", {})
    if "image/svg+xml" in data:
        return _block(
            "image", f"data:image/svg+xml;base64,{base64.b64encode(data['image/svg+xml'].encode()).decode()}"
        )
    for kind in ("image/png", "image/jpeg"):
        if kind in data:
            width = output.metadata.get(kind, {}).get("width")
            return _block("image", f"data:{kind};base64,{data[kind].strip()}", width)
    if "text/html" in data:
        return _block(
            "html", Markup(data["text/html"])
        )  # the notebook's own markup; the page's policy bars scripts
    if "text/markdown" in data:
        return _block("prose", Markup(_markdown.render(data["text/markdown"])))
    text = output.get("text") or data.get("text/plain") or "\n".join(output.get("traceback", ()))
    return _block("text", _COLOUR_CODES.sub("", text))


def _block(kind: str, content: str, width: float | None = None) -> dict[str, Any]:
    return {"kind": kind, "content": content, "width": width}
