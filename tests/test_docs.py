"""The README's and the manual's examples run, in order, each page in a folder of its own."""

import re
import runpy
import shutil
import subprocess
import sys
import types
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"(?:<!-- needs: (\w+) -->\n)?```python\n(.*?)```(?:\n+```text\n(.*?)```)?", re.DOTALL)


def name_of(page):
    return page.relative_to(ROOT).as_posix()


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
            yield pytest.param(page, need, id=f"{name_of(page)} {need}".strip(), marks=marks)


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


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere_and_examples_that_need_a_key_compile(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / name if name else page
        assert target.exists(), name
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
    assert [name_of(page) for page in PAGES if page.parent != ROOT and name_of(page) not in readme] == []


def test_the_generated_reference_is_current():
    pages = runpy.run_path(str(ROOT / "docs" / "make_reference.py"))["pages"]()
    assert len(pages) == 2
    outdated = [path.name for path, text in pages.items() if path.read_text("utf-8") != text]
    assert outdated == [], "run `python docs/make_reference.py`"


def test_the_reference_hides_only_members_that_exist():
    internal = runpy.run_path(str(ROOT / "docs" / "make_reference.py"))["INTERNAL"]
    hidden = [(owner, name) for owner, names in internal.items() for name in names.split()]
    assert [(owner, name) for owner, name in hidden if name not in vars(owner)] == []


def test_the_reference_has_every_public_name():
    import compressbench as cb

    reference = (ROOT / "docs" / "reference" / "api.md").read_text("utf-8")
    headings = re.findall(r"^### (?:class )?(\w+)", reference, re.MULTILINE)
    assert set(cb.__all__) - set(headings) <= {"__version__"}


def test_every_column_is_documented():
    import compressbench as cb

    report = cb.compare(cb.scenarios.large_read(size=1500), cb.Control())
    reference = (ROOT / "docs" / "reference" / "api.md").read_text("utf-8")
    manual = reference[reference.index("### class Report") : reference.index("### class SessionMap")]
    frames = (report.runs, report.steps, report.facts, report.pairs, report.verdicts, report.summary())
    assert [column for frame in frames for column in frame if f"`{column}`" not in manual] == []
