import pytest

import compressbench as cb
from compressbench.message import Message
from compressbench.reducers.squeeze.spans import Planner
from compressbench.session.tokens import TokenCounter
from tests.support.squeezing import conversation, task, turn, words


def plan(messages, *picks, **limits):
    """Picks and spans as people count them: from 1, with both ends."""
    planner = Planner(messages, TokenCounter(), cb.Squeeze(**limits))
    spans = planner.picked(range(first - 1, last) for first, last in picks)
    return [(span.start + 1, span.stop) for span in spans], " | ".join(planner.notes)


# 1 is the system prompt. Tasks start at 2, 8, 14, 20 and 26: prompt, call, result, call, result, answer.
@pytest.mark.parametrize(
    ("picks", "spans", "note"),
    [
        ([(4, 5)], [(3, 6)], "messages 4-5: snapped to messages 3-6"),
        ([(2, 13), (8, 19)], [(2, 13), (14, 19)], "messages 8-19: trimmed to messages 14-19"),
        ([(8, 19), (2, 13)], [(2, 7), (8, 19)], "trimmed to messages 2-7"),
        ([(2, 19), (8, 13)], [(2, 19)], "messages 8-13: dropped, as covered"),
        ([(8, 13), (2, 19)], [(8, 13)], "messages 2-19: dropped, as split"),
        ([(1, 31)], [(2, 25), (27, 30)], "latest prompt and latest turn stay"),
        ([(31, 31)], [], "message 31: dropped"),
        ([(7, 8)], [], "under min_span_tokens"),
        ([(13, 2)], [], "backwards"),
        ([(400, 500)], [], "holds no message"),
        ([(-5, 7)], [(2, 7)], "the ones that exist"),
        ([(27, 10**30)], [(27, 30)], "the ones that exist"),
    ],
)
def test_picks_are_made_safe_and_each_adjustment_is_told(picks, spans, note):
    planned, notes = plan(conversation().messages, *picks)
    assert planned == spans
    assert note in notes


def test_a_clean_pick_needs_no_note():
    assert plan(conversation().messages, (2, 13)) == ([(2, 13)], "")


def test_an_edge_moves_no_further_than_max_snap_steps():
    messages = [Message("user", "Go."), *turn("wide", *[100] * 7), *task("next")]
    assert plan(messages, (2, 4))[0] == [(2, 9)]
    assert plan(messages, (2, 3)) == (
        [],
        "messages 2-3: dropped, as no balanced cut is within max_snap_steps=5",
    )


def test_a_span_over_the_cap_is_split_between_turns():
    messages = conversation().messages
    spans, notes = plan(messages, (2, 25), max_span_input_tokens=1_200)
    assert [at for first, last in spans for at in range(first, last + 1)] == list(range(2, 26))
    assert all(TokenCounter().messages(messages[first - 1 : last]) <= 1_200 for first, last in spans)
    assert all(messages[first - 1].role != "tool" for first, _ in spans)
    assert f"split in {len(spans)}" in notes


def test_one_turn_over_the_cap_goes_whole_and_says_so():
    spans, notes = plan(conversation().messages, (3, 4), max_span_input_tokens=250)
    assert spans == [(3, 4)]
    assert "sent whole" in notes


def test_an_observation_stays_with_its_action():
    step = [Message("assistant", "ls"), Message("user", words(400), origin="observation")]
    assert plan([Message("user", "Go."), *step * 3], (3, 7))[0] == [(2, 5)]


def test_the_rule_takes_whole_tasks_from_the_oldest_and_no_more_than_it_needs():
    planner = Planner(conversation().messages, TokenCounter(), cb.Squeeze())
    assert planner.oldest(400, spared=()) == [range(1, 7)]
    assert planner.oldest(1_000, spared=()) == [range(1, 13)]
    assert planner.oldest(400, spared=range(1, 7)) == [range(7, 13)]
    long_tasks = Planner(conversation(turns=9).messages, TokenCounter(), cb.Squeeze())
    assert long_tasks.oldest(100, spared=()) == [range(1, 4)]


def test_the_rule_merges_checkpoints_only_when_nothing_else_is_left():
    old = [Message("user", words(300, seed), origin="checkpoint") for seed in range(2)]
    ending = [Message("user", "Next."), Message("assistant", "Done.")]

    def oldest(*messages):
        return Planner([*messages, *ending], TokenCounter(), cb.Squeeze()).oldest(400, spared=())

    assert oldest(*old, *task("a")) == [range(2, 8)]
    assert oldest(*old) == [range(2)]
    assert oldest(old[0]) == []
