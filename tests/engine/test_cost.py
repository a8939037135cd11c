import math
from concurrent.futures import ThreadPoolExecutor

import pytest

import compressbench as cb
from compressbench.errors import SetupError
from tests.support.agents import ask
from tests.support.server import ModelServer, raw, say
from tests.support.studies import cutter, small

PRICES = cb.Prices(input=3, cache_read=0.30, cache_write=3.75, output=15)
OPENAI = {
    "prompt_tokens": 2000,
    "completion_tokens": 100,
    "prompt_tokens_details": {"cached_tokens": 500, "cache_write_tokens": 300},
}
COPIES = {"cache_read_input_tokens": 500, "cache_creation_input_tokens": 300}


def billed(usage, protocol="chat"):
    choice = {"message": {"role": "assistant", "content": "none"}, "finish_reason": "stop"}
    message = {"role": "assistant", "content": [{"type": "text", "text": "none"}], "stop_reason": "end_turn"}
    body = {"choices": [choice]} if protocol == "chat" else message
    with ModelServer(lambda _: raw({**body, "usage": usage})) as server:
        return cb.compare(small(), cutter(), model=server.model(protocol=protocol), prices=PRICES).runs.iloc[
            0
        ]


@pytest.mark.parametrize(
    ("usage", "protocol"),
    [
        (OPENAI, "chat"),
        (OPENAI | COPIES, "chat"),
        ({"input_tokens": 1200, "output_tokens": 100} | COPIES, "anthropic"),
    ],
)
def test_cached_tokens_are_billed_once(usage, protocol):
    run = billed(usage, protocol)
    assert (run["provider_input_tokens"], run["provider_cost"]) == (2000, pytest.approx(0.006375))


def test_missing_cache_data_is_unknown_and_a_stated_cost_is_taken_as_it_is():
    plain = {"prompt_tokens": 2000, "completion_tokens": 100}
    assert billed(plain)[["provider_cache_read_tokens", "provider_cost"]].isna().all()
    assert billed(plain | {"cost": 0.25})["provider_cost"] == 0.25


def test_each_call_reads_the_last_request_from_the_cache_and_writes_the_rest():
    report = cb.compare(small(), cutter(), prices=PRICES)
    steps = report.steps.query("side == 'off'")
    first, second, third = steps["input_tokens"]
    assert steps["cache_read_tokens"].tolist() == [0, first, second]
    expected = (0.30 * (first + second) + 3.75 * third + 15 * steps["output_tokens"].sum()) / 1e6
    assert report.runs["cost"][0] == pytest.approx(expected)


def test_an_unknown_price_is_missing_and_can_be_set_afterwards():
    with ModelServer() as server:
        report = cb.compare(small(), cutter(), model=server.model())
    assert report.runs["cost"].isna().all()
    assert any(
        "No price is known for custom:mock" in text and "give the prices" in text for text in report.warnings
    )
    assert report.with_prices(PRICES).runs["cost"].gt(0).all()


def test_a_reducers_calls_are_charged_by_whose_model_they_went_to():
    from compressbench.models.base import Request

    class Asking(cb.Reducer):
        def __init__(self, model):
            self.model = model

        async def reduce(self, context):
            await context.ask(self.model, Request([cb.Message("user", "word " * 1000)]))
            return context.messages

        def models(self):
            return [self.model]

    with ModelServer(lambda _: say("none", output_tokens=1)) as server:
        sides = [
            cb.Side("off"),
            cb.Side("own", Asking(server.model())),
            cb.Side("other", Asking(server.model("cheap"))),
        ]
        prices = {"mock": cb.Prices(input=10, output=0), "cheap": cb.Prices(input=1, output=0)}
        off, own, other = cb.compare(small(), sides, model=server.model(), prices=prices).runs.itertuples()
    asked = own.input_tokens - off.input_tokens
    assert 900 < asked < 1100
    assert (own.other_input_tokens, other.other_input_tokens, other.input_tokens) == (
        0,
        asked,
        off.input_tokens,
    )
    billed = own.provider_input_tokens - off.provider_input_tokens
    assert billed != asked
    assert (own.cost - off.cost, other.cost - off.cost) == pytest.approx((billed * 10e-6, billed * 1e-6))


def test_max_cost_stops_the_study_and_keeps_what_is_done(tmp_path):
    with ModelServer() as server:
        options = {
            "model": server.model(),
            "prices": PRICES,
            "repetitions": 50,
            "concurrency": 1,
            "store": tmp_path,
        }
        report = cb.compare(small(), cutter(), max_cost=0.1, **options)
        calls = len(server.requests)
        cb.compare(small(), cutter(), max_cost=0.05, **options)
    assert len(server.requests) == calls
    assert 2 <= report.pairs["complete"].sum() < 10
    assert report.runs["cost"].sum() <= 0.1
    assert any("max_cost=$0.1" in warning for warning in report.warnings)


def test_a_plan_matches_the_shortest_study_and_needs_no_key():
    arguments = (cb.scenarios.large_read(), cb.LineReducer())
    plan = cb.plan(*arguments, model="deepseek:deepseek-flash", repetitions=5)
    played = cb.compare(*arguments, repetitions=5, prices="deepseek:deepseek-flash").runs
    assert (plan.calls, plan.most_calls) == (played["turns"].sum(), 60)
    assert plan.cost == pytest.approx(played["cost"].sum(), rel=0.02)


def test_a_plan_calls_no_model_not_even_a_summarizer():
    with ModelServer() as server:
        squeeze = cb.Squeeze(summarizer=server.model("cheap"), budget_tokens=500)
        plan = cb.plan(cb.scenarios.long_session(), squeeze, model=server.model())
    assert not server.requests
    assert math.isnan(plan.cost)
    assert "no known price" in repr(plan)


def test_a_cap_buys_whole_pairs_even_when_many_could_run_at_once():
    with ModelServer(latency=0.002) as server:
        options = {"model": server.model(), "prices": PRICES}
        pair = cb.compare(small(), cutter(), **options).runs["cost"].sum()
        report = cb.compare(small(), cutter(), max_cost=6 * pair, repetitions=30, **options)
    assert report.pairs["complete"].sum() >= 4
    assert (~report.pairs["complete"]).sum() <= 1
    assert report.runs["cost"].sum() <= 6 * pair


@pytest.mark.parametrize("executor", [None, ThreadPoolExecutor])
def test_calls_that_start_together_do_not_pass_the_cap(executor):
    def crowd(case, endpoint):
        with ThreadPoolExecutor(8) as pool:
            return str(list(pool.map(lambda n: ask(endpoint, f"Question {n}"), range(8))))

    with ModelServer(lambda _: say("ok", output_tokens=1000), latency=0.05) as server:
        options = {"model": server.model(), "prices": cb.Prices(input=0, output=1000), "repetitions": 3}
        report = cb.compare(
            small(), cutter(), agent=crowd, max_cost=5.5, executor=executor and executor(2), **options
        )
    assert (len(server.requests), server.peak > 1) == (5, True)
    assert report.runs["provider_cost"].sum() == pytest.approx(5)
    assert any("reached max_cost" in warning for warning in report.warnings)


def test_a_request_that_alone_would_pass_the_cap_is_not_sent():
    with ModelServer() as server:
        options = {"model": server.model(), "prices": PRICES, "max_cost": 0.02}
        report = cb.compare(cb.scenarios.large_read(), cutter(), **options)
    assert max(map(len, server.bodies)) < 10_000
    assert report.runs["status"].tolist() == ["cancelled", "completed"]


@pytest.mark.parametrize("cap", [2.5, 3.5])
@pytest.mark.parametrize("reducer", [cutter(), cb.Reducer.from_text(str)], ids=["declared", "own"])
def test_a_resume_at_the_same_cap_buys_nothing_and_warns_of_nothing_new(tmp_path, cap, reducer):
    with ModelServer(lambda _: say("ok", output_tokens=1000)) as server:
        options = {"model": server.model(), "prices": cb.Prices(input=0, output=1000), "repetitions": 5}
        first, again = (cb.compare(small(), reducer, max_cost=cap, store=tmp_path, **options) for _ in "12")
        assert (len(server.requests), again.warnings) == (int(cap), first.warnings)
        finished = cb.compare(small(), reducer, store=tmp_path, **options)
    assert any("ran later" in warning for warning in finished.warnings) == (cap == 3.5)


@pytest.mark.parametrize(
    ("prices", "each"), [(None, 3.75), (cb.Prices(input=20, cache_read=20, output=0), 2)]
)
def test_fast_mode_is_priced_and_capped(prices, each):
    usage = {"input_tokens": 100_000, "output_tokens": 0, "speed": "fast"}
    with ModelServer(lambda _: raw({"content": [{"type": "text", "text": "ok"}], "usage": usage})) as server:
        model = server.model("claude-opus-4-6", "anthropic", provider="anthropic")
        report = cb.compare(small(), cutter(), model=model, prices=prices, max_cost=10, repetitions=9)
    assert report.steps["cost"].tolist() == pytest.approx([each] * len(server.requests))
    assert 5 < report.runs["cost"].sum() <= 10


@pytest.mark.parametrize(("tier", "each"), [("default", 2), ("priority", 3.5), ("flex", 1)])
def test_a_live_call_is_priced_and_capped_on_the_tier_that_its_reply_names(tier, each):
    reply = {
        "choices": [{"message": {"role": "assistant", "content": "ok"}, "finish_reason": "stop"}],
        "usage": {"prompt_tokens": 1_000_000, "completion_tokens": 0},
        "service_tier": tier,
    }
    with ModelServer(lambda _: raw(reply)) as server:
        model = server.model("gpt-4.1", provider="openai")
        report = cb.compare(small(), cutter(), model=model, max_cost=10, repetitions=9)
    assert report.steps["cost"][0] == pytest.approx(each)
    assert 10 - each < each * len(server.requests) <= 10


def test_a_model_that_a_reducer_did_not_declare_cannot_spend_past_the_cap():
    class Asking(cb.Reducer):
        async def reduce(self, context):
            await context.ask(server.model("other"), cb.Request([cb.Message("user", "hello")]))
            return context.messages

    with (
        ModelServer(lambda _: "none") as server,
        pytest.raises(SetupError, match="no price for custom:other"),
    ):
        cb.compare(small(), Asking(), model=server.model(), prices=PRICES, max_cost=1, repetitions=9)
    assert [body["model"] for body in server.requests] == ["mock", "other"]
