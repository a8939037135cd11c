import itertools

import pytest

from tests.support.programs import ClaudeCode, Codex


@pytest.fixture
def fresh(tmp_path):
    """Makes the real program for a log format, each time with a new home."""
    numbers = itertools.count()
    kinds = {kind.format: kind for kind in (ClaudeCode, Codex)}
    return lambda format: kinds[format](tmp_path / f"home-{next(numbers)}")
