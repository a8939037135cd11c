"""Compact as a what-if, against made-up logs whose agent really compacts and reads again."""

import pytest

import compressbench as cb
from compressbench.errors import ConfigError
from compressbench.message import Usage
from compressbench.session.events import Call
from tests.support.recorded import PRICES, TEXT, Log

# The measured tokens that are read again at each call after a compaction.
REREADS = [800] * 10 + [390] * 10 + [130] * 20 + [122] * 40


def worked(at, turns=260, *, bills_summaries=False):
    """The same work, by an agent that compacts at this size and then reads again."""
    log, due = Log(), []
    for _ in range(turns):
        if log.tokens > at:
            if bills_summaries:
                usage = Usage(
                    input_tokens=log.tokens,
                    cache_read_tokens=log.cached,
                    cache_write_tokens=log.tokens - log.cached,
                    output_tokens=3000,
                )
                log.session.record(Call(purpose="summary", model=log.model, usage=usage))
            log.compact(3000)
            due = list(REREADS)
        log.turn(tokens=1500 + (due.pop(0) if due else 0))
    return log


def net(log, reducer):
    return cb.replay(log.session, reducer, prices=PRICES).runs["cost_with_rereads"].tolist()


def steps(log, reducer):
    return cb.replay(log.session, reducer, prices=PRICES).sections[0].runs[1].steps


@pytest.mark.parametrize("bills_summaries", [False, True])
def test_compacting_where_the_log_did_costs_what_the_log_did(bills_summaries):
    off, on = net(worked(120_000, bills_summaries=bills_summaries), cb.Compact(at=120_000))
    assert on == pytest.approx(off, rel=0.01)


@pytest.mark.parametrize(("logged", "at"), [(10**6, 90_000), (160_000, 90_000), (150_000, 175_000)])
def test_another_size_costs_what_an_agent_that_compacted_there_paid(logged, at):
    what_if = cb.Compact(at=at, summary_tokens=3000, reread_calls=0)
    _, predicted = net(worked(logged, bills_summaries=True), what_if)
    really, _ = net(worked(at, bills_summaries=True), cb.Control())
    assert predicted == pytest.approx(really, rel=0.02)


def test_rereads_bring_the_next_compaction_nearer_and_their_calls_are_paid():
    def turns(**rereads):
        made = steps(Log().turns(120), cb.Compact(at=90_000, summary_tokens=3000, **rereads))
        return [step.turn for step in made if step.compacted]

    assert (turns(reread_tokens=0), turns()) == ([51, 99], [51, 89])
    runs = [
        cb.replay(Log().turns(135).session, cb.Compact(at=90_000, reread_tokens=0, reread_calls=calls)).runs
        for calls in (0, 10)
    ]
    assert runs[0]["cost_with_rereads"][1] == runs[0]["cost"][1] < runs[1]["cost_with_rereads"][1]


def test_a_fact_that_a_what_if_lost_is_not_fetched_on_top_of_the_measured_rereads():
    def log(says):
        return Log().turn("the key is COBALT-9145. " + TEXT).turns(30).turn(None, says=says)

    what_if = cb.Compact(at=50_000)
    assert net(log("It is COBALT-9145."), what_if) == net(log("It is all done now."), what_if)
    masked = cb.MaskOldResults(keep=2) | cb.Compact(at=500_000)
    assert net(log("It is COBALT-9145."), masked)[1] > net(log("It is all done now."), masked)[1]


def test_only_the_summary_is_output_and_what_is_put_back_is_written_to_the_cache():
    _, on = Log().turns(80).steps(cb.Compact(at=120_000))
    (at,) = on.index[on["purpose"] == "summary"]
    assert on["output_tokens"][at] == 3340
    assert on["cache_read_tokens"][at + 1] == pytest.approx(15_000, abs=20)
    assert on["cache_write_tokens"][at + 1] == pytest.approx(3340 + 8750, abs=50)
    _, newer = Log(model="claude-opus-5-6").turns(80).steps(cb.Compact(at=120_000))
    assert newer.query("purpose == 'summary'")["output_tokens"].item() == round(3340 * 1.28)


def test_a_pause_before_a_compaction_is_one_miss_and_not_two():
    _, on = Log().turns(30).turn(pause=400).steps(cb.Compact(at=60_000, summary_tokens=3000))
    assert on["cache_read_tokens"].tolist()[-2:] == pytest.approx([0, 15_000], abs=10)


def test_no_summary_is_served_from_the_cache_as_a_copy_of_the_one_before():
    made = steps(Log().turns(100), cb.Compact(at=60_000, summary_tokens=3000))
    assert [step.prefix_messages for step in made if step.compacted] == [0, 0, 0, 0]


def test_a_compaction_drops_what_the_harness_added_unlogged():
    log = Log().turns(10)
    log.tokens += 40_000
    after = next(
        step for step in steps(log.turns(40), cb.Compact(at=100_000, summary_tokens=3000)) if step.compacted
    )
    assert after.input_tokens == pytest.approx(15_000 + 3000, abs=100)


@pytest.mark.parametrize(
    ("format", "roles"),
    [("claude-code", ["user", "assistant", "tool"]), ("codex", ["user", "user"]), ("pi", ["user"])],
)
def test_it_keeps_what_the_logs_harness_keeps(format, roles):
    log = Log().turns(31)
    log.session.format = format
    report = cb.replay(log.session, cb.Compact(at=60_000, summary_tokens=3000), transcripts=True)
    assert [message.role for message in report.transcript(side="on").requests()[-1]] == roles


def test_a_few_uncached_tokens_after_the_logs_summary_are_no_miss_of_the_sides_history():
    log = Log().turns(95).compact().turn()
    _, on = log.turn(read=log.cached - 10).steps(cb.Compact(at=175_000))
    assert on["cache_write_tokens"].iloc[-1] < 2000


def test_a_what_ifs_sizes_are_refused_beside_a_summarizer():
    with pytest.raises(ConfigError, match="size a what-if"):
        cb.Compact(at=50_000, summarizer="ideal", reread_tokens=0)


@pytest.mark.slow
def test_real_sessions_save_what_a_separate_calibrated_simulation_gives(samples):
    sessions = list(cb.read_sessions(samples / "history" / "claude-code"))
    for session in sessions:
        session.threads = {}
    ranking = cb.replay(sessions, {str(at): cb.Compact(at=at) for at in (117_000, 167_000)}).ranking
    saved = ranking.set_index("side")["cost_savings_after_rereads"]
    assert [saved["117000"], saved["167000"]] == pytest.approx([0.30, 0.25], abs=0.04)
