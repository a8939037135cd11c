"""pyproject.toml declares what the source imports, so that no import relies on another package's needs."""

import ast
import re
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).parent.parent
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
# Distributions whose module has another name.
MODULES = {
    "ipython": "IPython",
    "markdown-it-py": "markdown_it",
    "openai-agents": "agents",
    "pydantic-ai-slim": "pydantic_ai",
    "pyyaml": "yaml",
    "vl-convert-python": "vl_convert",
}


def modules_of(requirements):
    names = (re.match(r"[\w-]+", requirement)[0].lower() for requirement in requirements)
    return {MODULES.get(name, name.replace("-", "_")) for name in names}


def imported(*, only_on_load=False):
    """The third-party packages that the source imports anywhere, or only at the top of a module."""
    names = set()
    for file in (ROOT / "compressbench").rglob("*.py"):
        tree = ast.parse(file.read_text(encoding="utf-8"))
        for node in tree.body if only_on_load else ast.walk(tree):
            if isinstance(node, ast.Import):
                names.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                names.add(node.module)
    return {name.partition(".")[0] for name in names} - {"compressbench", *sys.stdlib_module_names}


def test_every_imported_package_is_a_dependency_or_in_an_extra_for_users():
    declared = modules_of(PROJECT["dependencies"])
    for extra, requirements in PROJECT["optional-dependencies"].items():
        if extra not in ("test", "dev"):
            declared |= modules_of(requirements)
    assert imported() - declared == set()


def test_no_module_needs_an_extra_to_load():
    assert imported(only_on_load=True) - modules_of(PROJECT["dependencies"]) == set()


def test_every_dependency_is_imported():
    assert modules_of(PROJECT["dependencies"]) - imported() == {"ipykernel"}  # which nbclient starts
