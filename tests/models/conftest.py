import pytest

from compressbench.models import transport


@pytest.fixture
def no_backoff(monkeypatch):
    monkeypatch.setattr(transport, "backoff", lambda attempt: 0.0)
