"""Compact, CacheAware and a cache's life, each against a log in which the thing really happened."""

import json
import time
from dataclasses import replace

import pytest

import compressbench as cb
from compressbench.errors import ConfigError
from compressbench.message import Usage
from compressbench.reducers.masking import OMITTED_ARGUMENT, PLACEHOLDER
from compressbench.session.events import Call, CompactionStart
from tests.support.recorded import PRICES, TEXT, Log
from tests.support.server import ModelServer, say

PAUSES = [5, 20, 400, 5, 5, 1200, 30, 4000, 5, 5, 900, 5]


def paused(pauses=PAUSES, **options):
    log = Log(**options)
    for pause in pauses:
        log.turn(pause=pause)
    return log


def cost(log):
    return next(log.steps(cb.Control()))["cost"].sum()


def rewrites(log, reducer):
    _, on = log.steps(reducer)
    return on.query("reduced")["turn"].tolist()


@pytest.mark.parametrize(("long", "ttl"), [(False, 3600), (True, 300), (False, 300), (True, 3600)])
def test_another_cache_life_costs_what_a_log_with_that_life_did(long, ttl):
    _, on = paused(long=long).steps(cb.Side("on", cache_ttl=ttl))
    assert on["cost"].sum() == pytest.approx(cost(paused(long=ttl == 3600)))


def test_a_longer_cache_life_mends_no_miss_that_had_another_cause():
    _, on = Log().turns(3).turn(read=0).turns(2).steps(cb.Side("on", cache_ttl=3600))
    assert on["cache_read_tokens"].gt(0).tolist() == [False, True, True, False, True, True]


def with_calls(log, change):
    log.session = cb.Session([change(e) if isinstance(e, Call) else e for e in log.session.log])
    return log


@pytest.mark.parametrize(
    ("long", "ttl", "change"),
    [
        (True, 300, lambda call: replace(call, time=None)),
        (
            False,
            3600,
            lambda call: replace(call, usage=replace(call.usage, cache_read_tokens=0, cache_write_tokens=0)),
        ),
    ],
)
def test_a_cache_life_saves_nothing_on_a_log_with_no_times_or_no_cache(long, ttl, change):
    report = cb.replay(with_calls(paused(long=long), change).session, cb.Side("on", cache_ttl=ttl))
    assert report.ranking["cost_savings"].tolist() == [0]
    assert "cache_ttl is not applied" in " ".join(report.warnings)


def test_an_hours_life_pays_its_write_price_on_a_log_with_no_usage_too():
    log = with_calls(Log().turns(8), lambda call: replace(call, usage=Usage()))
    off, on = log.steps(cb.Side("on", cache_ttl=3600))
    assert on["cost"].sum() - off["cost"].sum() == pytest.approx(
        off["cache_write_tokens"].sum() * (6 - 3.75) / 1e6
    )
    assert off["cache_write_tokens"].sum() > 0


def test_a_cache_life_is_a_setting_with_a_verdict_and_only_for_replays():
    log = paused([5, 400] * 10)
    ranking = cb.replay(log.session, cb.Side("hour", cache_ttl=3600)).ranking
    assert ranking.loc[0, ["side", "cache_ttl"]].tolist() == ["hour", 3600]
    assert ranking.loc[0, "cost_savings"] > 0.3
    assert ranking.loc[0, "verdict"] != "not-applied"
    with pytest.raises(ConfigError, match="needs a log's pauses"):
        cb.compare(cb.scenarios.large_read(size=2000), cb.Side("hour", cache_ttl=3600))
    with pytest.raises(ConfigError, match="cache_ttl must be a number above 0"):
        cb.Side("never", cache_ttl=0)


def test_compact_sends_what_a_harness_that_compacted_there_sent_and_pays_for_the_summary():
    _, on = Log().turns(40).steps(cb.Compact(at=60_000, summary_tokens=3000))
    really, _ = Log().turns(30).compact(3000).turns(10).steps(cb.Control())
    agent, (summary,) = on.query("purpose == 'agent'"), on.query("purpose == 'summary'").itertuples()
    assert agent["input_tokens"].tolist() == pytest.approx(really["input_tokens"].tolist(), rel=0.005)
    assert agent["cost"].sum() == pytest.approx(really["cost"].sum(), rel=0.005)
    read = really["input_tokens"][29]
    written = summary.input_tokens - read
    assert written == pytest.approx(1530, abs=100)
    assert summary.cost == pytest.approx((read * 0.30 + written * 3.75 + 3000 * 15) / 1e6)


@pytest.mark.parametrize("miss", [{"pause": 400}, {"read": 0}])
def test_the_summary_meets_the_miss_that_its_call_met(miss):
    _, on = Log().turns(30).turn(**miss).steps(cb.Compact(at=60_000, summary_tokens=3000))
    assert on.query("purpose == 'summary'")["cache_read_tokens"].tolist() == [0]


def test_compact_takes_the_place_of_the_logs_own_compaction_and_its_summary_size():
    log = Log().turns(95).compact(5000).turns(10)
    off, on = log.steps(cb.Compact(at=120_000))
    sizes = on.query("purpose == 'agent'")["input_tokens"]
    assert off["input_tokens"].diff().lt(0).sum() == sizes.diff().lt(0).sum() == 1
    assert sizes[sizes.diff() < 0].item() == pytest.approx(15_000 + 5000, rel=0.02)
    assert on["cache_read_tokens"].iloc[-10] > 50_000  # the miss there was the log's compaction's


def test_later_compaction_goes_as_far_as_the_window_and_says_where_the_log_cannot_tell():
    log = Log().turns(95).compact().turns(20)
    later, too_late = (cb.replay(log.session, cb.Compact(at=at)) for at in (175_000, 400_000))
    assert 173_000 < later.steps.query("side == 'on' and purpose == 'agent'")["input_tokens"].max() <= 175_000
    assert "what compacting later would keep is not in these figures" in " ".join(later.warnings)
    assert too_late.runs["input_tokens"].nunique() == 1
    assert "nothing shows that their model's window" in " ".join(too_late.warnings)


def test_putting_a_compaction_off_for_good_shows_its_cost_in_the_ranking():
    report = cb.replay(Log().turns(95).compact().turns(3).session, cb.Compact(at=175_000))
    off, on = report.runs["cost"]
    assert report.ranking.loc[0, "verdict"] == "costs-more"
    assert report.ranking.loc[0, "cost_savings"] == pytest.approx(1 - on / off)


def test_a_miss_of_the_system_prompt_too_is_not_put_down_to_the_logs_compaction():
    _, on = Log().turns(95).compact().turn(read=0).steps(cb.Compact(at=120_000))
    assert on["cache_read_tokens"].iloc[-1] == 0


def test_a_miss_of_what_the_logs_compaction_kept_is_a_miss_on_the_side():
    log, summary = Log().turns(95), cb.Message("user", "plain words " * 1000, origin="checkpoint")
    log.session.compact(0, len(log.session.surface) - 20, summary, summary=summary.text, by="host compact")
    log.tokens, log.cached = 15_000 + 3000 + 10 * 1530, 15_000
    off, on = log.turn().turn(read=log.tokens - 6 * 1530).steps(cb.Compact(at=175_000))
    assert [side["cache_write_tokens"].iloc[-1] >= 6 * 1530 for side in (off, on)] == [True, True]


@pytest.mark.parametrize(("at", "logged"), [(120_000, 0), (400_000, 1)])
def test_a_side_pays_for_the_logs_summary_only_if_it_keeps_that_compaction(at, logged):
    log = Log().turns(95)
    log.session.record(Call(purpose="summary", model=log.model, usage=Usage(input_tokens=160_360)))
    off, on = log.compact().turns(3).steps(cb.Compact(at=at))
    paid = [side.query("purpose == 'summary'")["input_tokens"].eq(160_360).sum() for side in (off, on)]
    assert paid == [1, logged]


def test_a_compaction_that_the_user_asked_for_stays():
    log = Log().turns(20).compact().turns(5)
    events = [replace(e, manual=True) if isinstance(e, CompactionStart) else e for e in log.session.log]
    log.session = cb.Session(events)
    off, on = log.steps(cb.Compact(at=45_000))
    assert on["input_tokens"].tolist() == off["input_tokens"].tolist()


def test_a_what_if_loses_every_older_fact_says_so_and_cannot_be_shipped():
    log = Log().turn("the key is COBALT-9145. " + TEXT).turns(30).turn(None, says="It is COBALT-9145.")
    report = cb.replay(log.session, cb.Compact(at=50_000))
    assert report.ranking["fact_loss"].tolist() == [1]
    assert "upper bound" in " ".join(report.warnings)
    with pytest.raises(ConfigError, match="writes no summary"):
        cb.CacheAware(cb.Compact(at=50_000)).compressor()


def test_a_system_prompt_near_the_limit_is_not_compacted_at_every_call():
    assert rewrites(Log(system=60_000).turns(12), cb.Compact(at=50_000, summary_tokens=3000)) == [5, 7, 9, 11]


@pytest.mark.parametrize(("summary", "loss", "calls"), [("The key is COBALT-9145.", 0, 1), ("", 0, 2)])
def test_a_real_summarizer_decides_the_loss_and_one_that_fails_is_not_asked_at_every_call(
    summary, loss, calls
):
    log = Log().turn("the key is COBALT-9145. " + TEXT).turns(30).turn(None, says="It is COBALT-9145.")
    with ModelServer(lambda body: say(summary or "<think>hm</think>")) as server:
        report = cb.replay(log.session, cb.Compact(at=50_000, summary_tokens=4000, summarizer=server.model()))
    assert (report.runs["fact_coverage"].tolist(), len(server.requests)) == ([1, 1 - loss], calls)
    assert "upper bound" not in " ".join(report.warnings)


@pytest.mark.parametrize(("long", "turns"), [(False, [6, 8, 11]), (True, [8])])
def test_cache_aware_rewrites_when_the_logs_cache_has_lapsed_and_so_only_saves(long, turns):
    log, reducer = paused(long=long), cb.CacheAware(cb.MaskOldResults(keep=2), payback=0)
    off, on = log.steps(reducer)
    assert rewrites(log, reducer) == turns
    assert on["cost"].le(off["cost"]).all()


def test_with_a_warm_cache_it_waits_until_the_bill_agrees_that_a_rewrite_pays_back():
    log = Log().turns(80)
    _, on = log.steps(cb.CacheAware(cb.MaskOldResults(keep=5), payback=8, prices=PRICES))
    paybacks = on.query("reduced")["payback_calls"]
    assert len(paybacks) > 1
    assert paybacks.between(7, 9).all()  # the reducer goes by sizes that it has learned, not by the bill's
    assert on["cost"].sum() < cost(log) < list(log.steps(cb.MaskOldResults(keep=5)))[1]["cost"].sum()


@pytest.mark.parametrize("turns", [9, 13, 19])
def test_by_default_a_short_conversation_is_not_made_dearer_by_a_rewrite_that_it_cannot_earn_back(turns):
    log, mask = Log().turns(turns), cb.MaskOldResults(keep=3)
    default, eager = (list(log.steps(cb.CacheAware(mask, payback=calls)))[1] for calls in (None, 20))
    assert default["cost"].sum() <= 1.01 * cost(log) < eager["cost"].sum()


def test_it_knows_nothing_of_what_comes_later():
    reducer = cb.CacheAware(cb.MaskOldResults(keep=2))
    short, long = (rewrites(paused(PAUSES * 2 + more), reducer) for more in ([], [5] * 50 + [4000]))
    assert short == [turn for turn in long if turn <= 24] != []


def test_a_change_of_model_is_a_cold_cache():
    log = Log().turns(6)
    log.model = "claude-opus-4-6"
    assert rewrites(log.turn(read=0).turns(3), cb.CacheAware(cb.MaskOldResults(keep=2), payback=0)) == [7]


def test_what_was_never_sent_is_cut_at_once_even_inside_a_chain_that_waits():
    log, cut = Log().turns(8), cb.LineReducer(limit=1000)
    (_, held), (_, alone) = (
        log.steps(cb.CacheAware(cut | cb.MaskOldResults(keep=4), payback=0)),
        log.steps(cut),
    )
    assert held["input_tokens"].tolist() == alone["input_tokens"].tolist()


def test_a_reducer_that_pays_is_not_even_tried_while_the_cache_is_warm():
    _, on = Log().turns(30).turn(pause=400).turns(3).steps(cb.CacheAware(cb.Compact(at=30_000)))
    assert on.query("purpose == 'summary'")["turn"].tolist() == [31]


def test_a_shipped_one_goes_by_the_clock(monkeypatch):
    now = [1000.0]
    monkeypatch.setattr(time, "time", lambda: now[0])
    compress = cb.CacheAware(cb.MaskOldResults(keep=2), payback=0, ttl=300).compressor()
    history, masked = [{"role": "user", "content": "go"}], []
    for number, pause in enumerate([5, 5, 299, 301, 5]):
        call = {"id": f"c{number}", "type": "function", "function": {"name": "read", "arguments": "{}"}}
        history.append({"role": "assistant", "content": None, "tool_calls": [call]})
        history.append({"role": "tool", "tool_call_id": f"c{number}", "content": TEXT})
        now[0] += pause
        masked.append(sum(message["content"] == PLACEHOLDER for message in compress(history)))
    assert masked == [0, 0, 0, 2, 2]


@pytest.mark.parametrize(
    ("idle", "long", "shown"),
    [
        (100, False, "warm for 4 more minutes; a squeeze would pay back after about"),
        (400, False, "cold; a squeeze would pay back"),
        (400, True, "warm for 54 more minutes"),
    ],
)
def test_status_says_whether_the_cache_is_warm_and_what_a_squeeze_would_pay_back(idle, long, shown):
    log = Log(long=long)
    log.now = time.time() - idle - 5 * 60
    assert shown in repr(cb.Squeeze().status(log.turns(60).session, "40k"))


def test_status_counts_on_freeing_no_more_than_the_history():
    log = Log(system=100_000)
    log.now = time.time() - 100
    session = log.turns(4).session
    assert len({cb.Squeeze().status(session, target).payback_calls for target in ("1k", "100k")}) == 1


def sent(log, reducer):
    report = cb.replay(log.session, reducer, transcripts=True)
    return report.transcript(side="on").requests()[-1]


def test_old_calls_lose_their_large_arguments_and_stay_json_with_their_short_ones():
    written = json.dumps({"path": "a.py", "edits": [{"old": TEXT, "line": 3}]})
    log = (
        Log()
        .turns(3, "ok", 5, arguments=written, output=1500)
        .turn("ok", 5, arguments=TEXT, output=1500)
        .turns(2)
    )
    calls = [c.arguments for m in sent(log, cb.MaskOldResults(keep=3, arguments=True)) for c in m.tool_calls]
    assert json.loads(calls[0]) == {"path": "a.py", "edits": [{"old": OMITTED_ARGUMENT, "line": 3}]}
    assert calls[2:4] == [written, TEXT]  # their results stay
    off, on = log.steps(cb.MaskOldResults(keep=3, arguments=True))
    assert (off["input_tokens"] - on["input_tokens"]).iloc[-1] == pytest.approx(2 * 1470, rel=0.05)


def test_the_responses_apis_own_tools_keep_their_shape_when_their_arguments_are_masked():
    def history(text):
        return [
            {"role": "user", "content": "go"},
            {"type": "apply_patch_call", "call_id": "p", "operation": {"type": "create_file", "diff": text}},
            {"type": "shell_call", "call_id": "s", "action": {"commands": ["ls", text]}},
            {"type": "custom_tool_call", "call_id": "c", "name": "patch", "input": text},
            {"type": "apply_patch_call_output", "call_id": "p", "status": "completed", "output": "ok"},
            {"type": "shell_call_output", "call_id": "s", "output": [{"stdout": "ok", "stderr": ""}]},
            {"type": "custom_tool_call_output", "call_id": "c", "output": "ok"},
            {"role": "assistant", "content": "Done."},
        ]

    masked = cb.MaskOldResults(keep=0, arguments=True).compressor()(history(TEXT))
    assert masked[:4] == history(OMITTED_ARGUMENT)[:4]


def test_a_masked_argument_can_be_fetched_back():
    written = json.dumps({"content": TEXT})
    call = {"id": "c", "type": "function", "function": {"name": "write", "arguments": written}}
    compress = cb.Recoverable(cb.MaskOldResults(keep=0, arguments=True)).compressor()
    _, reply, *_ = compress(
        [
            {"role": "user", "content": "go"},
            {"role": "assistant", "content": None, "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "c", "content": "ok"},
            {"role": "assistant", "content": "Done."},
        ]
    )
    ((path, text),) = compress.stash.items()
    assert (path in reply["content"], text) == (True, written)


def test_only_leaves_other_tools_alone_and_does_not_show_them_to_a_text_function():
    log, seen = Log(), []
    for tool in ("Bash", "Read", "Bash", "Read", "Read"):
        log.turn(f"{tool} {TEXT}", tool=tool)
    cut = cb.Reducer.from_text(lambda text: seen.append(text[:4]) or "cut")
    for reducer, short in ((cut, "cut"), (cb.MaskOldResults(keep=0), PLACEHOLDER)):
        texts = [m.text for m in sent(log, reducer.only("Bash")) if m.is_result]
        assert texts == [short, f"Read {TEXT}"] * 2
    assert seen == ["Bash", "Bash"]


def test_only_says_what_is_wrong():
    log = Log().turns(8)
    assert "no tool of that name" in " ".join(cb.replay(log.session, cb.Dedupe().only("Bsh")).warnings)
    assert "in place" in cb.replay(log.session, cb.SlidingWindow().only("read")).runs["error"][1]
    with pytest.raises(ConfigError, match="one or more names"):
        cb.Dedupe().only()


def test_dedupe_points_to_a_copy_that_is_still_there_and_breaks_no_cache():
    log = Log().turn().turn(TEXT + "more").turn().compact().turns(3)
    requests = cb.replay(log.session, cb.Dedupe(), transcripts=True).transcript(side="on").requests()
    results = [m for m in requests[-1] if m.is_result]
    assert [m.text for m in results] == [TEXT, f"[the same as the result of call {results[0].tool_call_id}]"]
    off, on = log.steps(cb.Dedupe())
    assert on["cost"].le(off["cost"]).all()


def test_anthropics_clearing_goes_by_the_whole_history_so_it_clears_at_every_call_past_the_trigger():
    log = Log().turn(tool="memory").turns(11)
    assert rewrites(log, cb.AnthropicClearToolUses(trigger=25_000)) == [8, 9, 10, 11, 12]
    assert rewrites(log, cb.AnthropicClearToolUses(trigger=25_000, clear_at_least=10_000)) == [11, 12]
    request = sent(log, cb.AnthropicClearToolUses(trigger=25_000, exclude_tools=["memory"]))
    assert [m.text == TEXT for m in request if m.is_result] == [True] + [False] * 7 + [True] * 3


def test_a_window_can_keep_every_prompt():
    log = Log().turns(5).prompt("never push").turns(5).prompt("now deploy").turns(5)
    request = sent(log, cb.SlidingWindow(tokens=20_000, keep_prompts=True))
    assert [m.text for m in request if m.is_prompt] == ["go", "never push", "now deploy"]
    assert sum(m.is_result for m in request) == 3
