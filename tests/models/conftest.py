import pytest

from compressbench.models import transport


@pytest.fixture
def no_backoff(monkeypatch):
    monkeypatch.setattr(transport, "BACKOFF", lambda state: 0.0)
