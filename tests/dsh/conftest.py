import subprocess
import tempfile

import pytest


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """Stands for the user's DSH home, so that no test reads a real one."""
    folder = tmp_path / "dsh-home"
    folder.mkdir()
    monkeypatch.setenv("DSH_HOME", str(folder))
    return folder


@pytest.fixture
def leaves_nothing(tmp_path, monkeypatch):
    """Fails the test if a process that it started still runs, or a runtime's folder remains."""
    started, scratch = [], tmp_path / "临时 files"
    scratch.mkdir()

    class Watched(subprocess.Popen):
        def __init__(self, *arguments, **options):
            super().__init__(*arguments, **options)
            started.append(self)

    monkeypatch.setattr(subprocess, "Popen", Watched)
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    yield
    assert [process.pid for process in started if process.poll() is None] == []
    assert list(scratch.iterdir()) == []
