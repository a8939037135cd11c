"""The examples in docstrings run as tests, each in its own folder, with the fixtures if it names them."""

import shutil

import pytest

import compressbench
from compressbench.logs.folders import HOME_VARIABLES


@pytest.fixture(autouse=True)
def _no_cache(monkeypatch):
    """No test reads or fills the developer's cache. One that needs a cache names its own folder."""
    monkeypatch.setenv("COMPRESSBENCH_CACHE", "off")


@pytest.fixture(autouse=True)
def _no_own_logs(monkeypatch, tmp_path_factory):
    """A command with no path must never find the developer's own logs."""
    for variable in HOME_VARIABLES:
        monkeypatch.setenv(variable, str(tmp_path_factory.getbasetemp() / "no-logs"))


@pytest.fixture(autouse=True)
def _docstring_examples(request, doctest_namespace, monkeypatch):
    if isinstance(request.node, pytest.DoctestItem):
        folder = request.getfixturevalue("tmp_path")
        if "fixtures" in request.node.dtest.docstring:
            shutil.copytree(request.config.rootpath / "fixtures", folder / "fixtures")
        monkeypatch.chdir(folder)
        doctest_namespace["cb"] = compressbench
