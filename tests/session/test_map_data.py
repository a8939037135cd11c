from dataclasses import astuple

import compressbench as cb
from compressbench.message import Message
from compressbench.report.session_map import demo_session
from compressbench.session.events import CompactionEnd, CompactionStart
from compressbench.session.overview import MOST_BARS, Totals, measure
from compressbench.session.tokens import TokenCounter
from tests.support.squeezing import conversation


def sized(tokens):
    """With four tokens of framing."""
    return Message("user", "abcd" * (tokens - 4))


def test_the_numbers_of_a_session_worked_by_hand():
    session = cb.Session.from_messages([sized(10), sized(100), sized(100), sized(50)])
    session.replace(1, 3, [sized(20)], by="first")
    session.append(sized(30))
    session.replace(1, 3, [sized(7)], by="second")
    session.replace(2, 2, [sized(5)], by="second")
    session.replace(0, 1, [], by="second")
    data = measure(session, TokenCounter(cb.CharEstimator()))
    assert data.totals == Totals(5, 290, 3, 42, 4, 2, 4)
    assert [(c.squeeze, c.first, c.last, c.shadowed_tokens, c.tokens, c.survival) for c in data.changes] == [
        (1, 1, 3, 200, 20, 0.1),
        (2, 1, 4, 70, 7, 0.1),
        (2, 4, 4, 0, 5, None),
        (2, 0, 1, 10, 0, 0.0),
    ]
    assert [(s.arrived, s.before, s.after) for s in data.squeezes] == [(4, 260, 80), (5, 110, 42)]
    assert [astuple(bar)[2:] for bar in data.bars] == [(0, 10), (0, 100), (0, 100), (0, 50), (30, 0)]


def test_its_size_is_the_one_that_status_gives():
    session = demo_session()
    assert measure(session, TokenCounter()).totals.tokens == cb.Squeeze().status(session).tokens


def test_bars_cover_a_long_history_once():
    data = measure(conversation(101, size=3), TokenCounter())
    assert len(data.bars) <= MOST_BARS
    assert [at for bar in data.bars for at in range(bar.first, bar.last)] == list(range(607))
    assert sum(bar.live for bar in data.bars) == data.totals.history_tokens


def test_what_was_skipped_or_failed_is_noted():
    session = cb.Session([CompactionStart("a"), CompactionEnd("a", "it is empty")])
    session.notes.append("the last line is torn")
    session.skipped["telemetry"] += 2
    assert measure(session, TokenCounter()).notes == [
        "the last line is torn",
        "Records skipped: telemetry (2)",
        "Compactions that failed and changed nothing (1): it is empty",
    ]
