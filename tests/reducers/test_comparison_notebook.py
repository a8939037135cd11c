import re

import nbformat
import pytest
from nbclient import NotebookClient

from tests.conftest import ROOT
from tests.support.third_party import use_bundled_vocabularies


@pytest.mark.extras
@pytest.mark.local_model
def test_the_notebook_writes_the_comparison_page(tmp_path, monkeypatch):
    use_bundled_vocabularies()
    notebook = nbformat.read(ROOT / "notebooks" / "studies" / "comparison.ipynb", as_version=4)
    monkeypatch.setenv("COMPRESSBENCH_QUICK", "1")
    (tmp_path / "evidence").mkdir()
    monkeypatch.setenv("COMPRESSBENCH_DOCS", str(tmp_path))
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": str(tmp_path)}}).execute()
    made, kept = (
        (folder / "evidence" / "comparison.md").read_text(encoding="utf-8")
        for folder in (tmp_path, ROOT / "docs")
    )
    assert re.findall(r"^#.*", made, re.MULTILINE) == re.findall(r"^#.*", kept, re.MULTILINE)
    for side in ("LLMLingua", "Headroom", "LangChainTrim", "LangChainClearToolUses"):
        assert re.search(rf"^\| {side} \| \d+ \| -?\d", made, re.MULTILINE), side
    assert "LLMLingua" in (tmp_path / "evidence" / re.search(r"!\[.*\]\((.*)\)", made)[1]).read_text(
        encoding="utf-8"
    )
