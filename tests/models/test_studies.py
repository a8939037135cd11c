"""Whole comparisons: over loopback HTTP, and on a real model."""

import pytest
from pandas.testing import assert_frame_equal

import compressbench as cb
from compressbench.errors import ContextOverflowError, ModelAccessError
from tests.models.calling import ask
from tests.support.llama import llama_server
from tests.support.server import FAULTS, OVERFLOW, PROTOCOLS, ModelServer, error, reading_agent, say, script

KEY = "sk-made-up-0123456789"
OUTCOME = ["side", "repetition", "status", "input_tokens", "provider_input_tokens", "fact_coverage", "answer"]
HANDBOOK = cb.scenarios.large_read(size=3000)


def study(model, scenario=HANDBOOK, **options):
    return cb.compare(scenario, cb.LineReducer(limit=1200), model=model, progress=False, **options)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_both_sides_start_alike_and_only_one_loses_the_middle(protocol):
    with ModelServer() as server:
        off, on = study(server.model(protocol=protocol)).runs.itertuples()
    assert server.bodies[0] == server.bodies[3]
    assert (off.fact_coverage, on.fact_coverage) == (1, pytest.approx(2 / 3))
    assert on.provider_input_tokens < off.provider_input_tokens
    assert server.connections == 1


@pytest.mark.slow
@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_fifth_of_the_calls_failing_changes_no_result(protocol):
    with ModelServer() as clean, ModelServer(fault_rate=0.2, seed=1) as faulty:
        expected = study(clean.model(protocol=protocol), repetitions=100).runs
        runs = study(faulty.model(protocol=protocol, timeout=1), repetitions=100).runs
    assert set(faulty.injected) == set(FAULTS)
    assert set(runs.status) == {"completed"}
    assert_frame_equal(runs[OUTCOME], expected[OUTCOME])


@pytest.mark.slow
def test_waiting_uses_none_of_the_time_budget():
    replies = [error(429, headers={"retry-after": 5})]
    with ModelServer(lambda body: replies.pop() if replies else reading_agent(body)) as server:
        runs = study(server.model(), budget=cb.Budget(seconds=4)).runs
    assert list(runs.status) == ["completed", "completed"]


def test_a_bad_key_stops_the_study_at_once():
    with (
        ModelServer(script(error(401, "Bad key"))) as server,
        pytest.raises(ModelAccessError, match="Bad key"),
    ):
        study(server.model(), repetitions=50, concurrency=4)
    assert len(server.requests) <= 4


def test_failures_get_their_status_and_no_key_is_saved(tmp_path):
    replies = script(OVERFLOW, error(400, f"Bad {KEY}"), say(f"Your key is {KEY}"))
    with ModelServer(replies) as server:
        model = server.model(api_key=KEY)
        report = study(model, repetitions=2, concurrency=1, store=tmp_path / "store", transcripts=True)
    report.save(tmp_path / "report.json")
    assert sorted(report.runs.status) == ["completed", "completed", "error", "overflow"]
    saved = b"".join(file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())
    assert b"Your key is [key]" in saved
    assert KEY.encode() not in saved
    assert b"127.0.0.1" not in saved


def check_real_comparison(model):
    """A small model can miss what it sees, but it cannot know an unguessable value that was cut."""
    report = study(model, budget=cb.Budget(seconds=600))
    off, on = report.runs.itertuples()
    assert (off.status, on.status) == ("completed", "completed")
    assert min(off.tool_calls, on.tool_calls, on.reductions) >= 1
    assert off.fact_coverage >= 2 / 3 >= on.fact_coverage > 0
    assert on.provider_input_tokens < off.provider_input_tokens
    assert off.provider_input_tokens == pytest.approx(off.input_tokens, rel=0.35)


@pytest.mark.local_model
def test_granite_in_process():
    check_real_comparison("local")


@pytest.mark.local_model
def test_granite_through_llama_server():
    with llama_server(window=4096) as model:
        check_real_comparison(model)
        with pytest.raises(ContextOverflowError):
            ask(model, cb.Message("user", "word " * 5000))
