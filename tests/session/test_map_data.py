import json
from dataclasses import astuple
from statistics import median

import pytest
import zstandard

import compressbench as cb
from compressbench.message import Message, Tool, Usage
from compressbench.report.demo_session import demo_session
from compressbench.session.events import Call, CompactionEnd, CompactionStart, OfferTools
from compressbench.session.overview import MOST_BARS, Totals, measure
from compressbench.session.sizes import counter_for
from compressbench.session.tokens import TokenCounter
from tests.support.squeezing import conversation

CLEARED_THEN_COMPACTED = "70d782f7-b303-4e48-9512-6bec16c37abd.jsonl.zst"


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


def test_the_size_before_a_squeeze_has_the_hidden_part_of_the_call_before_it():
    session = cb.Session.from_messages([sized(100), sized(50)])
    session.record(Call(usage=Usage(input_tokens=1_150)))
    session.replace(0, 1, [sized(10)], by="clearing")
    session.end_round()
    session.replace(0, 2, [sized(20)], by="compaction")
    session.record(Call(usage=Usage(input_tokens=5_020)))  # the harness added 4,000 tokens and logged none
    data = measure(session, counter_for(session, TokenCounter(cb.CharEstimator())))
    assert [(one.before, one.after) for one in data.squeezes] == [(1_150, 1_060), (1_060, 5_020)]


def claude_code_records(log):
    with zstandard.open(log, "rt", encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


@pytest.mark.slow
@pytest.mark.parametrize(("folder", "compactions"), [("history/claude-code", 26), ("other-teams", 4)])
def test_the_size_before_a_real_compaction_is_the_one_that_claude_code_logged(samples, folder, compactions):
    checked = 0
    for log in (log for log in (samples / folder).iterdir() if log.name != CLEARED_THEN_COMPACTED):
        records = [record for record in claude_code_records(log) if "compactMetadata" in record]
        logged = {record["uuid"]: record["compactMetadata"]["preTokens"] for record in records}
        session = cb.read_session(log)
        data = measure(session, counter_for(session))
        squeezes = [one for one in data.squeezes if data.changes[one.changes[0]].by == "claude-code compact"]
        assert [one.before for one in squeezes] == pytest.approx(list(logged.values()), rel=0.05), log.name
        checked += len(squeezes)
    assert checked == compactions


def test_where_claude_code_misjudges_the_size_before_a_compaction_the_map_follows_the_usage(samples):
    """Its figure takes unsent results at 4 characters a token, and overlooks those that it just cleared."""
    log = samples / "history/claude-code" / CLEARED_THEN_COMPACTED
    sent, unsent, rates, compactions = 0, 0, [], []
    for record in claude_code_records(log):
        message = record.get("message", {})
        if usage := message.get("usage"):
            request = sum(value for name, value in usage.items() if name.endswith("input_tokens"))
            if sent and unsent > 20_000:
                rates.append(unsent / (request - sent))
            sent, unsent = request + usage["output_tokens"], 0
        elif record["type"] == "user" and isinstance(message["content"], list):
            unsent += sum(len(block.get("content", "")) for block in message["content"])
        elif "compactMetadata" in record:
            compactions.append((record["compactMetadata"]["preTokens"], sent, unsent))
            sent = 0
    session = cb.read_session(log)
    squeezes = measure(session, counter_for(session)).squeezes
    assert len(compactions) == 2
    for (logged, sent, unsent), clearing, compaction in zip(
        compactions, squeezes[::2], squeezes[1::2], strict=True
    ):
        assert logged == pytest.approx(sent + unsent / 4, rel=0.002)
        assert clearing.before == pytest.approx(sent + unsent / median(rates), rel=0.01)
        assert compaction.before == clearing.after
    assert "4 rewrites" in repr(session)


def test_a_result_that_was_pruned_before_it_was_sent_has_the_size_that_it_has_unpruned(samples):
    pruned, whole = (
        cb.read_session(samples / f"dsh/0.2.1rc2-{name}/session.v4.jsonl.zstd")
        for name in ("prune", "ab-off")
    )
    inputs = whole.usage["input_tokens"]
    data = measure(pruned, counter_for(pruned))
    assert data.changes[0].shadowed_tokens == pytest.approx(inputs[2] - inputs[1], rel=0.05)


def test_a_first_request_that_is_counted_without_its_tools_sets_no_scale():
    session = cb.Session([OfferTools((Tool("read", "Reads a file. " * 200, {}),))])
    session.append(Message("system", "Be exact."))
    session.record(Call(usage=Usage(input_tokens=10)))
    session.append(large := sized(1_000))
    assert counter_for(session, TokenCounter(cb.CharEstimator())).message(large) == 1_000
