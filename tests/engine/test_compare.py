import _thread
import asyncio
import threading

import numpy as np
import pytest

import compressbench as cb
from compressbench.errors import ConfigError, ModelAccessError, ScenarioError
from compressbench.session.tokens import TokenCounter
from compressbench.wire.openai import from_openai, tool_from_openai
from tests.support.server import OVERFLOW, ModelServer, call, calls, error, reading_agent, say
from tests.support.studies import assert_same_frames, cutter, small


def effect(report, metric, side="on"):
    return report.summary().set_index(["side", "metric"]).loc[side, metric]


def test_the_line_reducer_saves_most_and_loses_the_middle_fact():
    report = cb.compare(cb.scenarios.large_read(), cb.LineReducer(), repetitions=10)
    assert 0.80 < effect(report, "token_savings")["low"] < effect(report, "token_savings")["high"] < 0.93
    assert report.facts.query("side == 'on'")["fate"].tolist() == ["kept", "removed", "kept"] * 10
    assert report.facts.query("fate == 'removed'")["removed_at"].tolist() == [3] * 10
    verdict = report.verdicts.iloc[0]
    assert verdict["verdict"] == "saves-with-loss"
    assert "% lower bill at the usual price ratios; 10 of 10 pairs lost a fact" in verdict["text"]
    assert "Ideal reader" in verdict["text"]


def test_a_reader_that_refetches_loses_nothing_and_pays_a_tool_call():
    reader = cb.IdealReader(refetch=True)
    report = cb.compare(cb.scenarios.large_read(), cb.LineReducer(), model=reader, repetitions=30)
    assert effect(report, "fact_loss")["estimate"] == 0
    assert report.runs.groupby("side")["tool_calls"].mean().to_dict() == {"off": 2, "on": 3}
    assert "on: more tool calls, 3 a run against 2." in report.warnings
    assert report.verdicts["verdict"][0] == "saves"
    assert report.with_tolerance(0.05).verdicts["verdict"][0] == "inconclusive"


def test_the_default_is_one_observation_off_then_on():
    report = cb.compare(small(), cutter())
    assert report.runs[["side", "position"]].values.tolist() == [["off", 0], ["on", 1]]
    assert report.verdicts["verdict"][0] == "single-run"
    assert "one observation" in report.verdicts["text"][0]
    assert report.summary()[["low", "high"]].isna().all(axis=None)
    assert report.runs[["cost", "provider_input_tokens"]].isna().all(axis=None)


@pytest.mark.parametrize(
    ("order", "positions"), [("alternate", [0, 1, 2, 2, 0, 1, 1, 2, 0]), ("fixed", [0, 1, 2] * 3)]
)
def test_the_order_rotates_unless_it_is_fixed(order, positions):
    runs = cb.compare(small(), [cutter(), cb.Control()], repetitions=3, order=order).runs
    assert runs["position"].tolist() == positions


def test_a_seed_decides_the_cases_and_a_random_order():
    first, again, other = (
        cb.compare(small(), cutter(), repetitions=8, order="random", seed=s) for s in (0, 0, 1)
    )
    assert_same_frames(first, again)
    assert first.runs["case"].nunique() == 8
    assert not set(first.runs["case"]) & set(other.runs["case"])
    assert set(first.runs.query("side == 'off'")["position"]) == {0, 1}


def test_sides_mirror_each_other_and_the_headline_is_all_that_was_sent():
    with ModelServer() as server:
        report = cb.compare(small(), cutter(), model=server.model())
    turns = report.runs["turns"][0]
    assert server.bodies[0] == server.bodies[turns]
    sizes = [
        TokenCounter().request(map(from_openai, body["messages"]), map(tool_from_openai, body["tools"]))
        for body in server.requests
    ]
    assert report.runs["input_tokens"].tolist() == [sum(sizes[:turns]), sum(sizes[turns:])]
    assert report.runs["provider_cache_read_tokens"].isna().all()


def test_isolation_gives_each_run_a_first_request_of_its_own_and_of_one_length():
    with ModelServer(lambda body: "none") as server:
        runs = cb.compare(small(), cutter(), model=server.model(), repetitions=2, isolate_cache=True).runs
    assert len({body["tools"][0]["function"]["description"] for body in server.requests}) == 4
    assert len({body["messages"][0]["content"] for body in server.requests}) == 4
    assert runs["input_tokens"].nunique() == 1


@pytest.mark.parametrize(("repetitions", "concurrency"), [(8, 4), (7, 3), (3, 1)])
def test_pairs_run_at_once_but_never_more_than_asked(repetitions, concurrency):
    together = threading.Barrier(concurrency)
    opened = threading.Event()

    def agent(body):
        if not opened.is_set():
            together.wait(20)
            opened.set()
        return "none"

    with ModelServer(agent, latency=0.005) as server:
        report = cb.compare(
            small(), cutter(), model=server.model(), repetitions=repetitions, concurrency=concurrency
        )
    assert server.peak == concurrency
    assert report.pairs["complete"].tolist() == [True] * repetitions


def test_a_fixed_scenario_is_one_pair_for_the_ideal_reader_and_noise_only_for_a_model():
    case = small().case(0)
    fixed = cb.Scenario(name="fixed", task=case.prompts, files=case.files, facts=case.facts)
    ideal = cb.compare(fixed, cutter(), repetitions=30)
    assert (
        effect(ideal, "fact_loss")["pairs"]
        == cb.summarize(ideal.runs.query("repetition > 5"))["pairs"][0]
        == 1
    )
    assert ideal.verdicts["verdict"][0] == "single-run"
    with ModelServer() as server:
        real = cb.compare(fixed, cutter(), model=server.model(), repetitions=3)
    assert effect(real, "fact_loss")["pairs"] == 3
    assert any("the model's randomness only" in warning for warning in real.warnings)


@pytest.mark.parametrize(
    ("limit", "requests"), [({"turns": 4}, 4), ({"tool_calls": 3}, 3), ({"input_tokens": 2500}, 3)]
)
def test_no_call_starts_once_a_limit_is_reached(limit, requests):
    path = next(iter(small().case(0).files))
    with ModelServer(lambda body: call("read", path=path)) as server:
        report = cb.compare(small(), cb.Control(), model=server.model(), budget=cb.Budget(**limit))
    assert report.runs["turns"].tolist() == [requests, requests]
    assert len(server.requests) == 2 * requests
    assert set(report.runs["status"]) == {"budget-stopped"}
    assert report.runs["fact_coverage"].isna().all()
    assert report.summary()["estimate"].isna().all()
    assert report.facts.empty


def test_the_clock_stops_a_run_and_a_flood_of_tool_calls_is_cut_short():
    with ModelServer(lambda body: calls(*[("list", {"path": "."})] * 50), latency=0.06) as server:
        timed = cb.compare(
            small(), cb.Control(), model=server.model(), budget=cb.Budget(seconds=0.05, tool_calls=99)
        )
        flooded = cb.compare(small(), cb.Control(), model=server.model(), transcripts=True)
    assert "seconds=0.05" in timed.runs["error"][0]
    assert sum(message.is_result for message in flooded.transcript().history) == 12


def test_a_run_that_finishes_a_little_over_is_completed():
    need = int(cb.compare(small(), cutter()).runs["input_tokens"][0])
    assert set(cb.compare(small(), cutter(), budget=cb.Budget(input_tokens=need - 10)).runs["status"]) == {
        "completed"
    }


@pytest.mark.parametrize("limit", [{"input_tokens": 1000}, {"turns": 1}, {"tool_calls": 1}])
def test_a_budget_that_the_baseline_cannot_fit_is_refused_before_any_call(limit):
    with ModelServer() as server, pytest.raises(ScenarioError, match=f"needs {next(iter(limit))}="):
        cb.compare(small(), cutter(), model=server.model(), budget=cb.Budget(**limit))
    assert not server.requests


def test_a_large_scenario_gets_a_budget_to_match():
    scenarios = [
        cb.scenarios.large_read(size=900_000),
        cb.scenarios.multi_file(),
        cb.scenarios.long_session(),
    ]
    assert set(cb.compare(scenarios, cb.LineReducer()).runs["status"]) == {"completed"}


def test_a_generator_that_fails_at_a_late_seed_is_refused_before_any_call():
    def generate(seed):
        return cb.Case(task="?", files={"a": "X-1" if seed < 5 else ""}, facts=[cb.Fact("x", "X-1")])

    with ModelServer() as server, pytest.raises(ScenarioError, match="X-1"):
        cb.compare(cb.Scenario.generated("g", generate), cutter(), model=server.model(), repetitions=6)
    assert not server.requests


def when_large(reply):
    return lambda body: reply if len(str(body["messages"])) > 20_000 else reading_agent(body)


@pytest.mark.parametrize(
    ("reply", "status"),
    [
        (OVERFLOW, "overflow"),
        (say("I see nothing", input_tokens=2050), "truncated"),
        (say("The code is", finish="length"), "truncated"),
        (say("", finish="refused"), "error"),
        (error(400, "bad request"), "error"),
    ],
)
def test_an_unfinished_baseline_is_no_evidence_about_the_reducer(reply, status):
    with ModelServer(when_large(reply)) as server:
        report = cb.compare(cb.scenarios.large_read(), cb.LineReducer(), model=server.model(), repetitions=2)
    assert report.runs["status"].tolist() == [status, "completed"] * 2
    assert report.summary()["pairs"].tolist() == [0, 0, 0]
    assert report.verdicts["text"][0].startswith("The sides failed unevenly: off left 2 of 2 runs unfinished")


def test_an_empty_balance_stops_the_study_and_keeps_what_had_finished():
    def agent(body):
        return error(402, "Insufficient Balance") if len(server.requests) > 4 else "none"

    with (
        ModelServer(agent) as server,
        pytest.raises(ModelAccessError, match="Insufficient Balance") as raised,
    ):
        cb.compare(small(), cutter(), model=server.model(), repetitions=50, concurrency=1)
    assert len(server.requests) == 5
    assert raised.value.report.runs["status"].value_counts().to_dict() == {"completed": 4, "error": 1}


def test_an_interrupt_returns_what_has_finished():
    def agent(body):
        if len(server.requests) == 6:
            _thread.interrupt_main()
            server.closing.wait(60)
        return "none"

    with ModelServer(agent) as server:
        report = cb.compare(small(), cutter(), model=server.model(), repetitions=50, concurrency=1)
    assert report.runs["status"].value_counts().to_dict() == {"completed": 5, "cancelled": 1}
    assert effect(report, "token_savings")["pairs"] == 2
    assert "The study was stopped after 2 of 50 pairs." in report.warnings


def test_a_progress_function_sees_reports_grow_and_can_stop():
    sizes = []

    def watch(progress):
        sizes.append(len(progress.report().runs))
        if progress.done == 3:
            progress.stop()

    report = cb.compare(small(), cutter(), repetitions=50, concurrency=1, progress=watch)
    assert sizes == [0, 2, 4, 6]
    assert len(report.runs) == 6


def test_the_bar_shows_when_asked(capsys):
    cb.compare(small(), cutter(), repetitions=3, progress=True)
    assert "/3" in capsys.readouterr().err


def test_it_works_inside_a_running_loop_and_as_a_coroutine():
    async def cell():
        return cb.compare(small(), cutter()), await cb.acompare(small(), cutter())

    assert_same_frames(*asyncio.run(cell()))


def test_a_proxy_is_measured_by_the_providers_count():
    def halving(body):
        reply = reading_agent(body)
        return type(reply)(reply.text, reply.calls, input_tokens=len(str(body["messages"])) // 20)

    with ModelServer() as direct, ModelServer(halving) as proxy, ModelServer() as idle:
        sides = [cb.Side("off"), cb.Side("proxy", model=proxy.model()), cb.Side("idle", model=idle.model())]
        report = cb.compare(cb.scenarios.large_read(), sides, model=direct.model(), repetitions=3)
    totals = report.runs.groupby("side")["provider_input_tokens"].sum()
    assert effect(report, "token_savings", "proxy")["estimate"] == pytest.approx(
        1 - totals["proxy"] / totals["off"]
    )
    assert effect(report, "token_savings", "proxy")["estimate"] > 0.7
    assert "by the provider's count" in report.verdicts["text"][0]
    assert report.verdicts["verdict"].tolist() == ["inconclusive", "not-applied"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"repetitions": 0}, "repetitions"),
        ({"order": "shuffled"}, "order"),
        ({"concurrency": 0}, "concurrency"),
        ({"budget": 60_000}, "budget"),
        ({"estimator": "gpt2"}, "estimator"),
        ({"executor": 4}, "executor"),
        ({"prices": {"input": 3}}, "prices"),
        ({"max_cost": 1, "model": "m@http://127.0.0.1:1/v1"}, "max_cost needs a price"),
        ({"scenarios": cb.scenarios.large_read}, r"call it: large_read\(\)"),
        ({"scenarios": [small(), small()]}, "two scenarios are named"),
        ({"sides": cb.LineReducer}, "is a class"),
        ({"sides": []}, "at least one other side"),
        ({"sides": [cb.Side("a"), cb.Side("a")]}, "two sides are named 'a'"),
        ({"sides": cb.Side("a")}, "at least one other side"),
        ({"sides": {"a": "lines"}}, "expected a reducer"),
        ({"sides": {1: cutter()}}, "a side's name"),
    ],
)
def test_a_bad_argument_is_named(options, cause):
    with pytest.raises(ConfigError, match=cause):
        cb.compare(**{"scenarios": small(), "sides": cutter(), **options})


def test_each_case_of_a_users_generator_is_held_to_a_budget_that_it_can_fit():
    def generate(seed):
        files = {f"{n}.txt": f"K-{n}{seed}" for n in range(1 + 20 * seed)}
        return cb.Case(task="?", files=files, facts=[cb.Fact(name, value) for name, value in files.items()])

    growing = cb.Scenario.generated("growing", generate)
    assert set(cb.compare(growing, cutter(), repetitions=2).runs["status"]) == {"completed"}
    with pytest.raises(ScenarioError, match="needs tool_calls=23"):
        cb.compare(growing, cutter(), repetitions=2, budget=cb.Budget())


def test_any_error_that_ends_a_study_carries_what_had_finished():
    with pytest.raises(ZeroDivisionError) as raised:
        cb.compare(
            small(), cutter(), repetitions=9, concurrency=1, progress=lambda state: 1 / (2 - state.done)
        )
    assert len(raised.value.report.runs) == 4


def test_numpy_settings_and_fractional_counts_are_plain_numbers_in_a_report(tmp_path):
    class Quarters(cb.Estimator):
        def count(self, text):
            return np.float64(len(text) / 4)

    sides = [cb.LineReducer(limit=limit) for limit in np.array([500, 900])]
    report = cb.compare(small(), sides, estimator=Quarters(), repetitions=np.int64(2))
    report = cb.load(report.save(tmp_path / "report.json"))
    assert report.runs["side"][1] == "LineReducer(limit=500)"
    assert report.sections[0].sides[2].settings == {"limit": 900}


def test_a_scenario_with_no_facts_claims_nothing_about_loss():
    report = cb.compare(cb.Scenario(name="s", task="Hello"), cb.Control())
    assert "no fact to lose" in report.verdicts["text"][0]


@pytest.mark.parametrize(
    ("sides", "names"),
    [
        ({"a": cutter(), "b": cb.Side("ignored", cutter())}, ["off", "a", "b"]),
        ({"plain": None, "a": cutter()}, ["plain", "a"]),
        ({"a": cutter(), "off": None}, ["off", "a"]),
        (cb.Side("a", cutter()), ["off", "a"]),
        ([cb.Side("a", cutter())], ["off", "a"]),
        ([cb.Side("plain"), cb.LineReducer()], ["plain", "LineReducer"]),
        ([cb.LineReducer(), cb.Side("LineReducer", cutter())], ["off", "LineReducer #2", "LineReducer"]),
        ([cb.Side("a", cutter()), cb.Side("b", cb.LineReducer())], ["a", "b"]),
    ],
)
def test_sides_come_by_name_alone_or_mixed(sides, names):
    assert cb.compare(small(), sides).runs["side"].tolist() == names


@pytest.mark.parametrize("room", [10**8, 10_000])
def test_a_case_is_made_and_counted_once_while_memory_allows(monkeypatch, room):
    class Counting(cb.CharEstimator):
        def count(self, text):
            counted.append(text)
            return super().count(text)

    monkeypatch.setattr("compressbench.agents.loop._KEPT_CHARACTERS", room)
    made, counted = [], []
    scenario = cb.Scenario.generated("own", lambda seed: made.append(seed) or small().case(seed))
    report = cb.compare(scenario, cutter(), repetitions=4, estimator=Counting(), budget=cb.Budget())
    times = [1, 1, 1] if room == 10**8 else [1, 2, 2]
    assert [made.count(seed) for seed in (1, 2, 3)] == times
    assert [counted.count(small().case(seed).files["handbook.md"]) for seed in (1, 2, 3)] == times
    built_in = cb.compare(small(), cutter(), repetitions=4, estimator=cb.CharEstimator())
    assert report.runs["input_tokens"].equals(built_in.runs["input_tokens"])
