"""Executes a parameterised notebook in a kernel of this Python, and writes it as one offline page."""

import base64
import re
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import nbformat
from jupyter_client.kernelspec import KernelSpec, KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from markdown_it import MarkdownIt
from markupsafe import Markup
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError, DeadKernelError

from compressbench.errors import CompressbenchError, FileError
from compressbench.files import StrPath, read_json, write_atomic
from compressbench.pages import render
from compressbench.text import without_terminal_codes

TEMPLATE = Path(__file__).with_name("template.ipynb")
_INJECTED = "injected-parameters"


def read_template(path: StrPath | None) -> Any:
    """The user's notebook or the packaged one, without outputs or the parameters of an earlier run."""
    path = path or TEMPLATE
    data = read_json(path)
    try:
        notebook = nbformat.convert(nbformat.v4.to_notebook_json(data), 4)
        notebook.cells = [cell for cell in notebook.cells if _INJECTED not in cell.metadata.get("tags", ())]
        notebook = nbformat.validator.normalize(notebook)[1]
        nbformat.validate(notebook)
    except (AttributeError, KeyError, TypeError, ValueError, nbformat.ValidationError):
        raise FileError(f"{path} is not a Jupyter notebook") from None
    for cell in notebook.cells:
        if cell.cell_type == "code":
            cell.outputs, cell.execution_count = [], None
    return notebook


def write_notebook(notebook: Any, parameters: Mapping[str, object], folder: Path) -> None:
    """Execute it in `folder`, and write it there. The parameters follow the cell tagged `parameters`."""
    own_cells = list(notebook.cells)
    tagged = [at + 1 for at, cell in enumerate(own_cells) if "parameters" in cell.metadata.get("tags", ())]
    source = "\n".join(f"{name} = {value!r}" for name, value in parameters.items())
    injected = nbformat.v4.new_code_cell(source, metadata={"tags": [_INJECTED]})
    if notebook.nbformat_minor < 5:
        del injected["id"]
    notebook.cells.insert(tagged[0] if tagged else 0, injected)
    started: list[Any] = []
    try:
        execute(notebook, folder, on_cell_start=lambda cell, cell_index: started.append(cell))
    except (CellExecutionError, DeadKernelError) as error:
        number = next((at for at, cell in enumerate(own_cells, 1) if cell is started[-1]), 0)
        opening = started[-1].source.strip().partition("\n")[0][:60]
        cause = (
            f"{error.ename}: {error.evalue}" if isinstance(error, CellExecutionError) else "the kernel died"
        )
        raise CompressbenchError(
            f"cell {number} ({opening}) failed: {cause}. The notebook so far is in {folder}"
        ) from None
    finally:
        write_atomic(folder / "notebook.ipynb", nbformat.writes(notebook))
    write_atomic(folder / "notebook.html", notebook_page(notebook))


def execute(notebook: Any, folder: StrPath, **hooks: Any) -> None:
    client = NotebookClient(
        notebook,
        kernel_manager_class=_Manager,
        kernel_name="python3",
        record_timing=False,
        resources={"metadata": {"path": str(folder)}},
        **hooks,
    )
    client.execute()


class _ThisPython(KernelSpecManager):
    """Whatever kernels are registered, only this interpreter is sure to have the library."""

    def get_kernel_spec(self, kernel_name: str) -> KernelSpec:
        # Altair's usual renderer fetches scripts, which an offline page cannot do.
        startup = "__import__('altair').renderers.enable('png', scale_factor=2)"
        options = ["-f", "{connection_file}", f"--IPKernelApp.code_to_run={startup}", "--log-level=ERROR"]
        return KernelSpec(argv=[sys.executable, "-m", "ipykernel_launcher", *options], language="python")


class _Manager(AsyncKernelManager):
    def __init__(self, **options: Any) -> None:
        super().__init__(kernel_spec_manager=_ThisPython(), **options)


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
    return _block("text", without_terminal_codes(text))


def _block(kind: str, content: str, width: float | None = None) -> dict[str, Any]:
    return {"kind": kind, "content": content, "width": width}
