import logging

import pytest

import compressbench as cb
from compressbench.message import Message
from tests.support.third_party import requests, turn, use_bundled_vocabularies

pytestmark = pytest.mark.extras
LOG = cb.scenarios.long_log(size=20_000)
FETCHED_LOG = LOG.with_tool_names(read="fetch")


@pytest.fixture(autouse=True)
def _loaded():
    use_bundled_vocabularies()
    cb.Headroom().check()


def test_a_log_shrinks_and_keeps_its_fact():
    report = cb.compare(FETCHED_LOG, cb.Headroom())
    off, on = report.runs.itertuples()
    assert on.input_tokens < off.input_tokens / 2
    assert (on.fact_coverage, on.reductions) == (1, 1)
    assert on.reducer_seconds > 0
    assert [warning for warning in report.warnings if warning.startswith("on: ")] == [
        "on: Headroom offered text by a hash, but the model has no tool to retrieve it (1 run)."
    ]


def test_the_lossless_mode_shrinks_json():
    scenario = cb.scenarios.large_json(size=8_000).with_tool_names(read="fetch")
    off, on = cb.compare(scenario, cb.Headroom(mode="agent")).runs.itertuples()
    assert on.input_tokens < off.input_tokens * 0.8
    assert on.fact_coverage == 1


@pytest.mark.parametrize(
    ("scenario", "reducer", "reason"),
    [
        (LOG, cb.Headroom(), 'with_tool_names(read="fetch")'),
        (cb.scenarios.large_read(size=20_000).with_tool_names(read="fetch"), cb.Headroom(), "Kompress"),
        (cb.scenarios.long_log(size=4_000).with_tool_names(read="fetch"), cb.Headroom(), "like an error"),
        (FETCHED_LOG, cb.Headroom(mode="agent"), "took its own change back"),
        (FETCHED_LOG, cb.Headroom(min_tokens_to_compress=50_000), "min_tokens_to_compress=50000"),
    ],
)
def test_doing_nothing_is_not_applied_with_the_reason(scenario, reducer, reason):
    report = cb.compare(scenario, reducer)
    assert report.verdicts.verdict.tolist() == ["not-applied"]
    assert [reason in warning for warning in report.warnings if warning.startswith("on: ")] == [True]


def test_what_was_sent_is_not_rewritten():
    logs = [LOG.case(seed).files["worker.log"] for seed in range(3)]
    sent, _ = requests(cb.Headroom(), [Message("user", "Why?")], *map(turn, range(3), logs))
    assert sent[-1][:5] == sent[-2]
    assert all(len(message.text) < len(logs[0]) / 2 for message in sent[-1])


@pytest.mark.parametrize(
    "broken", ["content_router.ContentRouter.apply", "log_compressor.LogCompressor.compress"]
)
def test_a_failure_that_headroom_swallows_ends_the_run_and_no_later_one(broken, monkeypatch, caplog):
    def fail(*_, **__):
        raise RuntimeError("out of order")

    caplog.set_level(logging.CRITICAL, "headroom")
    with monkeypatch.context() as patch:
        patch.setattr(f"headroom.transforms.{broken}", fail)
        failed = cb.compare(FETCHED_LOG, cb.Headroom(), repetitions=4).runs.query("side == 'on'")
    assert failed.status.eq("error").all()
    assert failed.error.str.contains("Headroom failed: .*out of order").all()
    assert logging.getLogger("headroom").level == logging.CRITICAL
    assert cb.compare(FETCHED_LOG, cb.Headroom()).runs.reductions.tolist() == [0, 1]
