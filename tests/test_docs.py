"""The README's and the manual's examples run, in order, each page in a folder of its own."""

import re
import shutil
import subprocess
import sys
import types
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"(?:<!-- needs: (\w+) -->\n)?```python\n(.*?)```(?:\n+```text\n(.*?)```)?", re.DOTALL)


def blocks(page):
    """What each block needs, its code, and the output shown for it."""
    return BLOCK.findall(page.read_text("utf-8"))


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def variants():
    for page in PAGES:
        for need in sorted({need for need, _, _ in blocks(page)} - {"key"}):
            mark = need or (None if page.name == "README.md" else "slow")
            marks = [getattr(pytest.mark, mark)] if mark else []
            yield pytest.param(page, need, id=f"{page.name} {need}".strip(), marks=marks)


@pytest.mark.parametrize(("page", "met"), list(variants()))
def test_the_examples_run_and_print_what_is_shown(page, met, tmp_path, monkeypatch, capsys):
    shutil.copytree(ROOT / "fixtures", tmp_path / "fixtures")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "100")
    monkeypatch.setitem(sys.modules, "example", module := types.ModuleType("example"))
    for need, code, shown in blocks(page):
        compiled = compile(code, page.name, "exec")
        if need in ("", met):
            exec(compiled, vars(module))
            printed = capsys.readouterr().out
            assert not shown or printed.split() == shown.split()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_examples_that_need_a_key_compile(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / name if name else page
        assert target.exists()
        assert not anchor or anchors(target).count(anchor) == 1, f"{name}#{anchor}"
    for _, code, _ in blocks(page):
        compile(code, page.name, "exec")


def test_the_readmes_first_command_prints_what_is_shown(tmp_path):
    readme = (ROOT / "README.md").read_text("utf-8")
    command, shown = re.search(r"bin/compressbench (.*)\n```\n+```text\n([^`]*)", readme).groups()
    arguments = [sys.executable, "-m", "compressbench", *command.split(), "--out", tmp_path]
    printed = subprocess.run(arguments, cwd=ROOT, capture_output=True, encoding="utf-8", check=True).stdout
    assert [
        line for line in shown.splitlines() if " ".join(line.split()) not in " ".join(printed.split())
    ] == []


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text("utf-8")
    assert [page.name for page in PAGES if page.parent != ROOT and f"docs/{page.name}" not in readme] == []


def test_every_column_is_documented():
    import compressbench as cb

    report = cb.compare(cb.scenarios.large_read(size=1500), cb.Control())
    manual = (ROOT / "docs" / "reports.md").read_text("utf-8")
    frames = (report.runs, report.steps, report.facts, report.pairs, report.verdicts, report.summary())
    assert [column for frame in frames for column in frame if f"`{column}`" not in manual] == []
