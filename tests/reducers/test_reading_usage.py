"""A replay spares itself the usage of a side whose reducers declare that they never read it."""

import pytest

import compressbench as cb
from compressbench.agents import replay
from compressbench.reducers.base import reads_usage

BLIND = [
    cb.Control(),
    cb.LineReducer(limit=300),
    cb.HeadTailPruner(threshold=300),
    cb.MinifyJSON() | cb.Dedupe(),
    cb.MaskOldResults(keep=1, arguments=True),
    cb.MaskOldResults(keep=1, arguments=True).only("Bash", "Write"),
    cb.LineReducer(limit=300).excluding("Read"),
]


def test_it_changes_no_figure(monkeypatch):
    assert not any(map(reads_usage, BLIND))
    spared = cb.replay("fixtures/logs", BLIND)
    monkeypatch.setattr(replay, "reads_usage", lambda _: True)
    monkeypatch.setenv("COMPRESSBENCH_CACHE", "off")
    assert cb.replay("fixtures/logs", BLIND).steps.equals(spared.steps)
    assert spared.steps["reduced"].any()


class Counting(cb.LineReducer):
    def shorten(self, text, context):
        return text[: context.tokens()]


@pytest.mark.parametrize(
    "reducer", [Counting(), cb.Dedupe() | cb.SlidingWindow(), cb.Reducer.from_text(str).only("Bash")]
)
def test_a_subclass_or_a_part_that_declares_nothing_is_told_the_usage(reducer):
    assert reads_usage(reducer)
