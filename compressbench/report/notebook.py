"""Executes a parameterised notebook, in a kernel of this very Python."""

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import nbformat
from jupyter_client.kernelspec import KernelSpec, KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError, DeadKernelError

from compressbench.errors import CompressbenchError, FileError
from compressbench.files import StrPath, read_json, write_atomic
from compressbench.views.notebook_page import notebook_page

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
