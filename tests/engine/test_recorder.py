import asyncio
import threading
import time

import pytest

import compressbench as cb
from compressbench.errors import ConfigError
from tests.support.server import ModelServer, raw, say
from tests.support.studies import SHORT_LOGS, cutter, small, turn

PRICES = cb.Prices(input=3, cache_read=3, output=15)


def broken_off(tokens):
    choice = {
        "message": {"role": "assistant", "content": "x"},
        "finish_reason": "insufficient_system_resource",
    }
    return raw({"choices": [choice], "usage": {"prompt_tokens": tokens, "completion_tokens": 0}})


def log(turns=3):
    messages = [message for number in range(turns) for message in turn("private " * 50, name=f"t{number}")]
    return cb.Session.from_messages([cb.Message("user", "go"), *messages, cb.Message("assistant", "done")])


def test_a_retried_reply_is_on_the_bill_but_not_in_the_token_headline(tmp_path):
    def flaky(body):
        return broken_off(100_000) if len(server.requests) == 1 else say("none", input_tokens=1000)

    with ModelServer(flaky) as server:
        options = {"model": server.model(), "prices": PRICES, "store": tmp_path}
        sides = [cb.Side("off", cb.Reducer.from_text(str)), cb.Side("on")]
        reports = [cb.compare(small(), sides, **options) for _ in range(2)]
    assert len(server.requests) == 3
    for report in reports:
        off, on = report.runs.itertuples()
        assert (off.cost - on.cost, off.provider_cost - on.provider_cost) == pytest.approx((0.3, 0.3))
        assert (off.input_tokens, off.turns, off.retries) == (on.input_tokens, 1, 1)


def test_the_cap_holds_between_the_attempts_of_one_call():
    with ModelServer(lambda _: broken_off(100_000)) as server:
        report = cb.compare(
            small(), cutter(), model=server.model(), prices=PRICES, repetitions=9, max_cost=0.7
        )
    assert len(server.requests) == 2
    assert report.runs["provider_cost"].sum() == report.runs["cost"].sum() == pytest.approx(0.6)


def test_a_replays_cap_counts_its_reducers_calls_and_not_the_logs():
    class Asking(cb.Reducer):
        async def reduce(self, context):
            await context.ask(*self.models(), cb.Request([cb.Message("user", "hello")]))
            return context.messages

        def models(self):
            return [server.model()]

    with ModelServer(lambda _: say("none", input_tokens=100_000)) as server:
        with pytest.raises(ConfigError, match="max_cost needs a price for custom:mock"):
            cb.replay(SHORT_LOGS, Asking(), max_cost=1)
        report = cb.replay(SHORT_LOGS, Asking(), prices={"mock": PRICES}, max_cost=1)
    assert len(server.requests) == 3
    assert any("reached max_cost=$1" in warning for warning in report.warnings)


def spin(text):
    while True:
        pass


async def wait_for_ever(text):
    await asyncio.Event().wait()


@pytest.mark.parametrize("hang", [spin, wait_for_ever, lambda text: threading.Event().wait(20)])
def test_a_reducer_that_hangs_ends_its_run_at_the_time_budget(hang, monkeypatch):
    monkeypatch.setattr("compressbench.engine.pair.Agent.patience", 0.05)
    sides = [cb.Reducer.from_text(hang), cb.Reducer.from_text(str.strip)]
    runs = cb.compare(small(), sides, budget=cb.Budget(seconds=0.5)).runs
    assert runs["status"].tolist() == ["completed", "budget-stopped", "completed"]
    assert "seconds=0.5" in runs["error"][1]
    replayed = cb.replay(log(), sides[0], timeout=0.1).runs
    assert replayed["status"].tolist() == ["completed", "budget-stopped"]


def test_an_endless_loop_does_not_outlive_its_run():
    ended = threading.Event()

    def endless(text):
        try:
            spin(text)
        finally:
            ended.set()

    cb.replay(log(), cb.Reducer.from_text(endless), timeout=0.1)
    assert ended.wait(20)


def test_a_model_call_is_never_cut_by_the_time_budget(monkeypatch):
    monkeypatch.setattr("compressbench.engine.pair.Agent.patience", 0.05)
    with ModelServer(lambda _: time.sleep(0.5) or "none") as server:
        runs = cb.compare(small(), cb.Control(), model=server.model(), budget=cb.Budget(seconds=0.3)).runs
    assert runs["status"].tolist() == ["completed"] * 2


def test_in_a_chain_a_text_function_sees_each_result_once():
    seen = []
    cb.replay(log(), cb.MaskOldResults(keep=1) | cb.Reducer.from_text(lambda text: seen.append(text) or text))
    assert seen == ["private " * 50] * 3


def test_assigning_into_the_contexts_messages_takes_effect():
    class InPlace(cb.Reducer):
        def reduce(self, context):
            for at in context.fresh_results():
                context.messages[at] = context.messages[at].with_text("cut")
            return context.messages

    assert cb.replay(log(), InPlace()).runs["reductions"].tolist() == [0, 3]


def test_a_warning_that_may_quote_a_log_is_shown_and_not_saved():
    class Picky(cb.Reducer):
        def reduce(self, context):
            context.warn(f"cannot parse {context.messages[-1].text[:20]}")
            return context.messages

    report = cb.replay(log(), Picky() | cb.Control())
    assert any("cannot parse private" in warning for warning in report.warnings)
    assert not [suffix for suffix in (".json", ".html") if b"parse private" in report.render(suffix)]
    assert any("not saved" in warning for warning in report.shareable().warnings)


def test_an_empty_model_name_is_no_ideal_reader():
    with pytest.raises(ConfigError, match="model"):
        cb.compare(small(), cutter(), model="")
