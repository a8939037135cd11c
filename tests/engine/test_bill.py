"""A replay's sizes and bill, on logs whose true sizes are known."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

import compressbench as cb
from compressbench.session.events import NO_USAGE, Call
from compressbench.session.sizes import counter_for
from compressbench.wire.anthropic import usage_from_anthropic
from tests.support.recorded import PRICES, TEXT, Log
from tests.support.server import ModelServer, say
from tests.support.studies import cutter, small

IDENTITY = cb.Reducer.from_text(lambda text: text)
IMAGE = ({"type": "image", "source": {"type": "base64", "data": "AAAA"}},)


def removed(log, reducer):
    off, on = log.steps(reducer)
    return (off["input_tokens"] - on["input_tokens"]).iloc[-1]


@st.composite
def logs(draw):
    """With misses, compactions, and growth that its texts do not explain."""
    log = Log(long=draw(st.booleans()))
    for _ in range(draw(st.integers(1, 14))):
        action = draw(st.sampled_from(["turn", "turn", "turn", "prompt", "compact", "shrink"]))
        log.turn(
            TEXT[: draw(st.integers(0, 6000))],
            draw(st.integers(0, 9000)),
            pause=draw(st.sampled_from([1, 400, 4000])),
        )
        if action == "prompt":
            log.turn(None, output=draw(st.integers(1, 3000)), reasoning="hmm").prompt()
        elif action == "compact":
            log.compact()
        elif action == "shrink":
            log.tokens = log.cached = draw(st.integers(100, log.cached))
    return log.turn(None)


@given(logs(), st.sampled_from([cb.MaskOldResults(keep=1), cb.SlidingWindow(tokens=20_000), cutter()]))
def test_the_baseline_is_as_recorded_and_no_side_is_impossible(log, reducer):
    steps = cb.replay(log.session, [IDENTITY, reducer], prices=PRICES).steps
    off, same, on = (part.reset_index(drop=True) for _, part in steps.groupby("side", sort=False))
    for column in ("input_tokens", "cache_read_tokens", "cache_write_tokens"):
        assert off[column].tolist() == off[f"provider_{column}"].tolist() == same[column].tolist()
    assert off["cost"].tolist() == same["cost"].tolist() == pytest.approx(off["provider_cost"].tolist())
    assert (on["input_tokens"] > 0).all()
    assert (on["cache_read_tokens"] <= off["cache_read_tokens"]).all()
    assert (on["cache_read_tokens"] + on["cache_write_tokens"] == on["input_tokens"]).all()


def test_a_request_that_shrank_below_its_messages_markup_has_no_negative_hidden_part():
    log = Log().turns(12, "", 0).turn(TEXT, 9000)
    log.tokens = log.cached = 100
    assert 0 <= counter_for(log.turn(None).session).hidden[-1] <= 100


@pytest.mark.parametrize("tokens", [700, 1000, 1700])
def test_a_result_weighs_what_the_provider_counted(tokens):
    assert removed(
        Log().turns(5, tokens=tokens).turn("", 0).turn(None), cb.MaskOldResults(keep=0)
    ) == pytest.approx(5 * tokens, rel=0.03)


def test_an_image_leaves_with_its_result_and_not_with_the_results_text():
    log = Log().turns(3).turn(TEXT[:600], 2150, attachments=IMAGE).turn("", 0).turn(None)
    assert removed(log, cb.MaskOldResults(keep=0)) == pytest.approx(3 * 1500 + 2150, rel=0.02)
    assert removed(log, cb.Reducer.from_text(lambda text: text if len(text) > 600 else "")) == pytest.approx(
        150, rel=0.1
    )


def test_unseen_reasoning_and_unlogged_reminders_do_not_leave_with_a_result():
    log = Log().turns(4, output=4000).turn(TEXT[:120], 9000).turn(None)
    assert removed(log, cb.MaskOldResults(keep=0)) == pytest.approx(4 * 1500, rel=0.03)
    assert removed(log, cb.SlidingWindow(tokens=1)) == pytest.approx(4 * 5500, rel=0.01)


def test_thinking_that_is_not_sent_again_is_no_saving():
    log = Log().turns(3, output=2000, reasoning="hmm").turn(None, output=20, says="done")
    log.tokens = log.tokens - 3 * 1990
    log.cached = log.system
    assert removed(log.prompt().turn(None), cb.SlidingWindow(tokens=1)) == pytest.approx(
        3 * 1510 + 30, rel=0.02
    )


def test_a_threshold_is_of_the_whole_request_and_the_system_part_is_found_afresh():
    off, on = (
        Log(system=60_000).turns(6).compact(system=20_000).turns(9).steps(cb.SlidingWindow(tokens=25_000))
    )
    assert off["hidden_tokens"][[0, 6]].tolist() == pytest.approx([60_000, 20_000], rel=0.01)
    assert on["input_tokens"][7:].between(23_000, 25_000).all()


def test_status_and_the_map_give_the_recorded_size():
    log = Log().turns(4).turn(None)
    assert cb.Squeeze().status(log.session).tokens == pytest.approx(log.tokens, abs=5)
    assert f'"tokens": {cb.Squeeze().status(log.session).tokens}' in cb.SessionMap(log.session).html()


def test_a_sliding_mask_reads_only_the_system_part_from_claude_and_any_prefix_from_an_earlier_gpt():
    claude, gpt = (
        list(Log(model=model).turns(12).steps(cb.MaskOldResults(keep=2)))[1]
        for model in ("claude-sonnet-4-6", "gpt-5.4")
    )
    assert claude["cache_read_tokens"][3:].tolist() == pytest.approx([15_000] * 9, abs=15)
    assert gpt["cache_read_tokens"].iloc[-1] > 15_200


@pytest.mark.parametrize(("every", "reaches"), [(5, True), (12, False)])
def test_a_stored_prefix_is_found_only_within_the_lookback(every, reaches):
    # The first mask ends at an empty result, so that the second leaves that request as it was.
    log = Log().turns(every - 2).turn("", 0).turns(every + 1)
    _, on = log.steps(cb.MaskOldResults(keep=0, every=every))
    assert (on["cache_read_tokens"].iloc[-1] == on["input_tokens"][every - 1]) == reaches


def test_a_recorded_miss_is_a_miss_on_every_side_and_a_hit_outlives_any_rule():
    log = Log().turns(3).turn(read=9000).turn(pause=900, read=15_010 + 3 * 1530).turn()
    off, on = log.steps(cutter())
    assert on["cache_read_tokens"][3] == off["cache_read_tokens"][3] == 9000
    assert on["cache_read_tokens"][4] == on["input_tokens"][3]


def test_one_hour_writes_cost_twice_the_input_on_every_side():
    (off, on), (short_off, short_on) = (Log(long=long).turns(4).steps(cutter()) for long in (True, False))
    for long, short in ((off, short_off), (on, short_on)):
        assert (long["cost"] - short["cost"]).sum() == pytest.approx(
            long["cache_write_tokens"].sum() * 2.25e-6
        )
    dearer = next(Log(long=True).turn().steps(cutter(), prices=replace(PRICES, cache_write_1h=10)))
    assert dearer["cost"][0] == pytest.approx((15_010 * 10 + 30 * 15) / 1e6)


def test_a_placeholder_output_gives_way_to_the_text():
    off, _ = Log().turns(3).turn(None, says=TEXT, output=1500, recorded_output=1).steps(IDENTITY)
    assert off["cost"].iloc[-1] - off["provider_cost"].iloc[-1] == pytest.approx(1500 * 15e-6, rel=0.03)


def test_a_call_without_usage_blanks_nothing():
    events = Log().turns(4).session.log
    lost = [at for at, event in enumerate(events) if isinstance(event, Call)][2]
    events[lost] = replace(events[lost], usage=NO_USAGE)
    runs = cb.replay(cb.Session(events), IDENTITY, prices=PRICES).runs
    assert runs["input_tokens"][0] == pytest.approx(4 * 15_010 + 6 * 1530, rel=0.001)
    assert 0 < runs["provider_cost"][0] < runs["cost"][0]


def test_fast_mode_has_its_own_price_or_none():
    def cost(model, fast):
        events = Log(model=model).turn().session.log
        events[1] = replace(events[1], usage=replace(events[1].usage, fast=fast))
        return cb.replay(cb.Session(events), IDENTITY).runs["cost"]

    assert cost("claude-opus-4-6", True).tolist() == pytest.approx(
        (6 * cost("claude-opus-4-6", False)).tolist()
    )
    assert cost("claude-haiku-4-5", True).isna().all()


def test_a_message_batch_costs_half():
    def cost(tier):
        counts = {"input_tokens": 1_000_000, "cache_read_input_tokens": 0, "cache_creation_input_tokens": 0}
        usage = usage_from_anthropic({**counts, "output_tokens": 1, "service_tier": tier})
        events = Log(model="claude-haiku-4-5").turn().session.log
        events[1] = replace(events[1], usage=usage)
        return cb.profile(cb.Session(events)).cost

    assert [cost(tier) for tier in ("standard", "priority", "batch")] == pytest.approx([1, 1, 0.5], abs=1e-3)


def test_a_live_cost_follows_the_providers_count_and_a_plan_the_models_tokenizer():
    with ModelServer(lambda _: say("none", input_tokens=5000, output_tokens=10)) as server:
        runs = cb.compare(
            small(), cutter(), model=server.model(), prices=cb.Prices(input=1, cache_read=1, output=1)
        ).runs
    assert runs["cost"].tolist() == pytest.approx([5010e-6] * 2)
    old, new = (cb.plan(small(), cutter(), model=f"anthropic:claude-opus-4-{n}") for n in (6, 7))
    assert [new.cost / old.cost, new.input_tokens / old.input_tokens] == pytest.approx(
        [1.6 / 1.25] * 2, rel=0.01
    )


@pytest.mark.slow
def test_on_real_logs_every_call_is_as_recorded_and_an_identity_saves_nothing(samples):
    report = cb.replay(samples / "history", [IDENTITY, cb.MaskOldResults()])
    calls = report.steps.query("side == 'off' and provider_input_tokens > 0")
    assert len(calls) > 8400
    for column in ("input_tokens", "cache_read_tokens", "cache_write_tokens"):
        assert calls[column].eq(calls[f"provider_{column}"].fillna(0)).all()
    assert not report.summary().query("side == 'lambda'")["estimate"].any()


def test_masking_all_but_one_result_of_a_real_log_about_doubles_its_bill(samples):
    costs = cb.replay(samples / "agents" / "claude-code-long.jsonl", cb.MaskOldResults(keep=1)).runs["cost"]
    assert 1.7 < costs[1] / costs[0] < 2.3
