"""What a compressor learns, keeps and reports."""

import asyncio
import copy
import gc
import json
import pickle
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import compressbench as cb
from compressbench.errors import ConfigError, ModelError
from compressbench.message import Usage
from tests.shipping.shipped import DONE, Summarizer, history, masked, page, through_json

MODEL = "claude-sonnet-4-6"
WHEN_COLD = cb.CacheAware(cb.MaskOldResults(keep=2), payback=0)
KEEPING = pytest.mark.parametrize("carry", [lambda same: same, through_json], ids=["kept", "resumed"])


def said(text):
    return {"role": "user", "content": text}


class Sizes(cb.Reducer):
    async def reduce(self, context):
        self.tokens, self.last = context.tokens(), context.counter.message(context.messages[-1])
        return context.messages


@KEEPING
def test_sizes_follow_the_provider_from_its_usage(carry):
    def billed(turns):
        return 9000 + 1100 * turns  # a hidden prompt, and a tokenizer that counts about twice the estimate

    sizes = Sizes()
    compress = sizes.compressor()
    for turns in range(8):
        compress = carry(compress)
        compress(history(turns))
        compress = carry(compress)
        compress.record({"usage": {"prompt_tokens": billed(turns), "completion_tokens": 20}})
    assert (sizes.tokens, sizes.last) == pytest.approx((billed(7), 1080), rel=0.03)


def test_without_usage_images_and_encrypted_reasoning_have_a_fair_size():
    def size(*blocks):
        (sizes := Sizes()).compressor()(
            [said("go"), {"role": "assistant", "content": list(blocks)}, said("on")]
        )
        return sizes.tokens

    text = {"type": "text", "text": "Hm."}
    assert 700 < size(text, {"type": "image", "source": {"type": "base64", "data": "A" * 10**5}}) < 2000
    assert 1500 < size({"type": "thinking", "thinking": "", "signature": "A" * 8000}, text) < 2500


@pytest.mark.parametrize(
    "reply",
    [
        {"content": [], "usage": {"input_tokens": 3, "cache_read_input_tokens": 4997}},
        {
            "input_tokens": 9999,
            "iterations": [{"type": "compaction"}, {"type": "message", "input_tokens": 5000}],
        },
        {"choices": [], "usage": {"prompt_tokens": 5000, "prompt_tokens_details": {"cached_tokens": 4000}}},
        {"input_tokens": 5000, "input_tokens_details": {"cached_tokens": 4000}},
        cb.Reply(message=cb.Message("assistant"), usage=Usage(input_tokens=5000)),
    ],
)
def test_record_reads_each_providers_reply_or_usage(reply):
    compress = (sizes := Sizes()).compressor()
    compress([said("go")])
    compress.record(reply)
    compress([said("go"), DONE, said("on")])
    assert sizes.tokens == pytest.approx(5000, abs=20)


@pytest.mark.parametrize("reply", ["text", None, {"tokens": 5}])
def test_record_refuses_what_is_no_reply(reply):
    with pytest.raises(ConfigError, match="record"):
        cb.Control().compressor().record(reply)


def test_each_task_records_to_its_own_conversation():
    compress = (sizes := Sizes()).compressor()

    async def converse(name, tokens, wait):
        await compress.acall([said(name)])
        await asyncio.sleep(wait)
        compress.record({"input_tokens": tokens})

    async def main():
        await asyncio.gather(converse("a", 1000, 0), converse("b", 7000, 0.01))

    asyncio.run(main())
    compress([said("a"), DONE, said("on")])
    assert sizes.tokens == pytest.approx(1000, abs=20)


HOUR_WRITE = {"input_tokens": 1, "cache_creation_input_tokens": 4000}
HOUR_WRITE["cache_creation"] = {"ephemeral_1h_input_tokens": 4000}


@KEEPING
@pytest.mark.parametrize(
    ("fields", "usage", "masks"),
    [
        ({"model": MODEL}, None, [0, 5, 6]),
        ({"model": MODEL, "cache_control": {"type": "ephemeral", "ttl": "1h"}}, None, [0, 0, 6]),
        ({}, {"model": MODEL, "usage": HOUR_WRITE}, [0, 0, 6]),
        ({}, {"model": MODEL, "usage": {"input_tokens": 4000}}, [0, 5, 6]),
    ],
)
def test_the_caches_life_and_the_model_come_from_the_request_or_the_reply(carry, fields, usage, masks):
    compress, counts = WHEN_COLD.compressor(), []
    for turns, now in enumerate([0, 600, 5000], 6):
        counts.append(masked(compress({**fields, "messages": history(turns)}, now=now)))
        if usage:
            compress.record(usage)
        compress = carry(compress)
    assert counts == masks


@KEEPING
@pytest.mark.parametrize(
    "between",
    [
        [history(1, "b"), history(11)],
        [[*history(10), DONE, said("typo")], [*history(10), DONE, said("fixed")]],
        [[*history(10), said("hello?")]],
        [history(11), history(12), history(10)],
        [history(10)],
        [[said("an edited task"), *history(11)[1:]]],
    ],
    ids=["another conversation", "edited prompt", "second prompt", "rewind", "retry", "edited first prompt"],
)
def test_masks_stay_while_they_apply(carry, between):
    compress = WHEN_COLD.compressor()
    compress(history(9), model=MODEL, now=0)
    assert masked(compress(history(10), model=MODEL, now=1000)) == 8
    for messages in between:
        sent = (compress := carry(compress))(messages, model=MODEL, now=1010)
    assert masked(sent) == 8


@KEEPING
def test_no_summary_is_bought_twice_and_none_is_shown_to_another_conversation(carry):
    def play(steps):
        compress = cb.Compact(at=2500, summarizer=(model := Summarizer())).compressor()
        for name, turns in steps:
            messages = history(turns, name)
            for tail in ([said("A reminder.")], [said("Another.")], []):
                sent = json.dumps((compress := carry(compress))(messages + tail))
                assert ("bob" if name == "alice" else "alice") not in sent
        return model.calls

    apart = play((name, turns) for name in ("alice", "bob") for turns in range(12))
    assert apart == play((name, turns) for turns in range(12) for name in ("alice", "bob")) == 4


@pytest.mark.parametrize("keys", [(None, None), ("alice", "bob")])
def test_the_same_history_under_another_system_prompt_gets_a_summary_of_its_own(keys):
    compress = cb.Compact(at=2500, summarizer=Summarizer()).compressor()
    for turns in range(8):
        for name, key in zip(("alice", "bob"), keys, strict=True):
            sent = compress(history(turns), system=f"For {name}.", conversation=key)
            assert ("bob" if name == "alice" else "alice") not in json.dumps(sent)
    assert "Summary 2 of For bob" in json.dumps(sent)


@KEEPING
def test_a_retry_after_a_failed_summary_buys_only_that_one(carry):
    compress = cb.Compact(at=2500, summarizer=(model := Summarizer())).compressor()
    compress(history(9))
    model.failures.append(ModelError("overloaded"))
    with pytest.raises(ModelError):
        compress(history(10))
    assert (model.calls, compress.stats.failures) == (1, 1)
    assert "Summary 2" in json.dumps(carry(compress)(history(10)))


def test_a_retry_waits_for_the_summary_that_the_first_attempt_is_buying():
    class Slow(Summarizer):
        async def complete(self, request):
            await asyncio.sleep(0.05)
            return await super().complete(request)

    compress = cb.Compact(at=2500, summarizer=(model := Slow())).compressor()
    with ThreadPoolExecutor(3) as threads:
        first, *others = threads.map(compress, [history(6)] * 3)
    assert (model.calls, others) == (1, [first, first])


def test_a_summary_that_was_cut_off_is_not_used_and_the_log_says_so(caplog):
    compress = cb.Compact(at=2500, summarizer=Summarizer(finish="length")).compressor()
    assert compress(history(5)) == history(5)
    assert "cut off" in caplog.text
    assert compress.stats.failures == 1


def test_a_reducer_that_cannot_work_logs_the_providers_reason(caplog):
    model = Summarizer(failures=[ModelError("unsupported parameter")] * 99)
    cb.Squeeze(summarizer=model, budget_tokens=2000).compressor()(history(6))
    assert "unsupported parameter" in caplog.text


def test_stats_say_what_it_did_and_a_reducer_with_nothing_to_do_logs_no_warning(caplog):
    compress = (
        cb.MaskOldResults(keep=1, every=3) | cb.Compact(at=10**6, summarizer=Summarizer())
    ).compressor()
    for turns in range(7):
        compress(history(turns))
    stats, one = compress.stats, cb.PieceEstimator().count(page("a", 0))
    assert (stats.calls, stats.rewrites, stats.failures, caplog.text) == (7, 2, 0, "")
    assert stats.tokens_before - stats.tokens_after == pytest.approx((1 + 1 + 1 + 4 + 4) * one, rel=0.03)


@pytest.mark.parametrize(
    "reducer",
    [
        cb.MaskOldResults(keep=2),
        cb.LineReducer(limit=1000),
        cb.MinifyJSON() | cb.LineReducer(limit=1000),
        cb.Reducer.from_text(lambda text: text[:900]),
        cb.Recoverable(cb.MaskOldResults(keep=2)),
    ],
)
def test_the_state_is_small_and_holds_none_of_the_history(reducer):
    compress, messages = reducer.compressor(), history(40)
    for turn in messages[2::2]:
        result = turn["content"][0]
        result["content"] = json.dumps(result["content"].splitlines(), indent=2)
    for length in range(1, len(messages) + 1, 2):
        compress(messages[:length])
        compress.record({"input_tokens": 300 * length, "output_tokens": 20})
    state = json.dumps(compress.state())
    assert "line of text" not in state
    assert len(state) < 0.1 * len(json.dumps(messages))
    assert through_json(compress)(messages) == compress(messages) != messages


@pytest.mark.parametrize("box", [list, set], ids=["JSON", "not JSON"])
def test_a_reducers_own_state_is_carried_or_worked_out_again(box):
    class Count(cb.Reducer):
        async def reduce(self, context):
            context.state["seen"] = box([*context.state.get("seen", ()), len(context.messages)])
            return [
                *context.messages[:-1],
                context.messages[-1].with_text(f"{sorted(context.state['seen'])}"),
            ]

    compress = Count().compressor()
    for turns in (0, 1, 2, 3, 1, 2):
        sent = (compress := through_json(compress))(history(turns))
    assert sent[-1]["content"][0]["content"] == "[1, 3, 5]"


def test_the_state_of_one_key_holds_no_other():
    compress = cb.Compact(at=2500, summarizer=Summarizer()).compressor()
    for name in ("alice", "bob"):
        compress(history(6, name), conversation=name)
    state = json.dumps(compress.state("alice"))
    assert ("of alice" in state, "bob" in state) == (True, False)


def test_a_state_that_is_wrong_is_refused():
    compress = cb.MaskOldResults(keep=1).compressor()
    compress(history(3))
    with pytest.raises(ConfigError, match=r"belongs to MaskOldResults\(keep=1\)"):
        cb.MaskOldResults().compressor(state=compress.state())
    with pytest.raises(ConfigError, match="not what a compressor's state"):
        compress.reducer.compressor(state=json.dumps(compress.state()))
    (state := compress.state())["conversations"][0][1]["patches"].clear()
    with pytest.raises(ConfigError, match="damaged"):
        compress.reducer.compressor(state=state)(history(4))


@pytest.mark.parametrize("twin", [copy.deepcopy, lambda one: pickle.loads(pickle.dumps(one))])
def test_a_copy_goes_on_where_the_compressor_was(twin):
    compress = WHEN_COLD.compressor()
    for turns, now in ((5, 0), (6, 1000)):
        compress(history(turns), model=MODEL, now=now)
    assert twin(compress).stats == compress.stats
    assert masked(twin(compress)(history(7), model=MODEL, now=1001)) == 4


def test_memory_is_bounded_by_the_number_of_conversations():
    def messages():
        gc.collect()
        return sum(type(one) is cb.Message for one in gc.get_objects())

    compress, counts = cb.MaskOldResults(keep=1).compressor(conversations=3), []
    for names in (range(5), range(5, 40)):
        for name in names:
            compress(history(3, f"user {name}"))
        counts.append(messages())
    assert counts[0] == counts[1]


def test_a_change_to_the_history_or_to_a_result_in_place_is_noticed():
    compress, messages = cb.MaskOldResults(keep=1).compressor(), history(12)
    sent = compress(messages)
    expected = copy.deepcopy(sent)
    sent[2]["content"][0]["cache_control"] = {"type": "ephemeral"}
    assert compress(messages) == expected
    messages[4]["content"][0]["content"] = "short"
    assert compress(messages)[4] is messages[4]


def test_a_function_runs_one_call_at_a_time_across_threads_and_compressors():
    running = []

    def shorten(text):
        running.append(text)
        time.sleep(0.01)
        assert running == [text]
        running.pop()
        return text[:9]

    reducer = cb.Reducer.from_text(shorten)
    with ThreadPoolExecutor(6) as threads:
        sent = list(threads.map(lambda name: reducer.compressor()(history(1, name)), "abcdef"))
    assert [one[-1]["content"][0]["content"] for one in sent] == [f"{name} page 0\n" for name in "abcdef"]
