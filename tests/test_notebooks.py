import re
import shutil
from pathlib import Path

import nbformat
import pytest

from compressbench.report.notebook import execute, read_template

ROOT = Path(__file__).parent.parent
COURSE = sorted((ROOT / "notebooks").glob("*.ipynb"))
NEEDS = {"06-your-agent": pytest.mark.extras}
PICTURE = re.compile(r"image/(png|svg\+xml)|!\[.*\]\(")


def shown(notebook):
    return str([cell.get("outputs", cell.source) for cell in notebook.cells])


@pytest.mark.parametrize(
    "path",
    [COURSE[0], *(pytest.param(path, marks=NEEDS.get(path.stem, pytest.mark.slow)) for path in COURSE[1:])],
    ids=lambda path: path.stem,
)
def test_it_runs_in_a_real_kernel_and_draws(path, tmp_path):
    shutil.copytree(ROOT / "fixtures", tmp_path / "fixtures")
    (tmp_path / "notebooks").mkdir()
    execute(notebook := read_template(path), tmp_path / "notebooks")
    assert PICTURE.search(shown(notebook))
    assert "'stderr'" not in shown(notebook)


@pytest.mark.parametrize("path", COURSE, ids=lambda path: path.stem)
def test_it_is_stored_with_pictures_that_a_static_viewer_can_show(path):
    notebook = nbformat.read(path, 4)
    assert all(cell.execution_count for cell in notebook.cells if cell.cell_type == "code")
    assert PICTURE.search(shown(notebook))
    assert "cdn.jsdelivr" not in shown(notebook)
