"""The examples in docstrings run as tests, each in a folder of its own that holds the fixtures."""

import shutil

import pytest

import compressbench


@pytest.fixture(autouse=True)
def _docstring_examples(request, doctest_namespace, monkeypatch):
    if isinstance(request.node, pytest.DoctestItem):
        folder = request.getfixturevalue("tmp_path")
        shutil.copytree(request.config.rootpath / "fixtures", folder / "fixtures")
        monkeypatch.chdir(folder)
        doctest_namespace["cb"] = compressbench
