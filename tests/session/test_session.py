import pytest
from hypothesis import given
from hypothesis import strategies as st

import compressbench as cb
from compressbench.errors import ConfigError, SessionError
from compressbench.session.edits import balanced_cuts, edits, unpaired
from tests.support.studies import conversations, turn


@given(conversations(), st.data())
def test_any_rewrite_becomes_the_surface_and_the_history_stays(messages, data):
    session = cb.Session.from_messages(messages)
    requests = session.requests()
    for _ in range(3):
        pool = [*session.messages, cb.Message("user", "new"), *(m.with_text("cut") for m in session.messages)]
        wanted = data.draw(st.lists(st.sampled_from(pool), max_size=12))
        session.rewrite(wanted, by="test")
        assert session.messages == wanted
        assert [session.nodes[node] for node in session.surface] == wanted
    assert session.history == messages
    assert session.requests() == requests
    assert cb.Session(session.log).messages == session.messages


def test_a_rewrite_touches_only_what_differs():
    old = [cb.Message("user", "go"), *turn("a", name="x"), *turn("b", name="y"), *turn("c", name="z")]
    assert (
        edits(old, [message.with_text(message.text + " ").with_text(message.text) for message in old]) == []
    )
    assert edits(old, [*old[:4], old[4].with_text("cut"), *old[5:]]) == [(4, 5, (old[4].with_text("cut"),))]
    assert edits(old, [old[0], *old[3:]]) == [(1, 3, ())]


def test_originals_are_found_through_nested_checkpoints():
    session = cb.Session.from_messages([cb.Message("user", text) for text in "abcd"])
    session.compact(0, 2, cb.Message("user", "ab"), summary="ab", by="test")
    session.end_round()
    session.compact(0, 2, cb.Message("user", "abc"), summary="abc", by="test")
    assert [session.nodes[node].text for node in session.originals(session.surface[0])] == ["a", "b", "c"]
    assert [checkpoint.round for checkpoint in session.checkpoints] == [1, 2]
    assert not session.open_compactions


@given(conversations())
def test_exactly_the_balanced_cuts_leave_both_halves_paired(messages):
    paired = [at for at in range(len(messages) + 1) if not unpaired(messages[:at]) + unpaired(messages[at:])]
    assert balanced_cuts(messages) == paired


def test_a_call_that_awaits_its_result_is_not_cut_off_from_it():
    assert balanced_cuts([cb.Message("user", "go"), *turn("a", "b")[:2]]) == [0, 1]


def test_a_session_has_one_holder_at_a_time():
    session = cb.Session()
    with session.hold("the agent"), pytest.raises(SessionError, match="the agent is running"):
        session.hold("a squeeze").__enter__()
    assert session.held_by is None


def test_a_bad_message_is_named_by_its_number():
    with pytest.raises(ConfigError, match=r"message 2: .*role"):
        cb.Session.from_messages([{"role": "user", "content": "hi"}, {"role": "bot"}])
