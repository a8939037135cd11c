"""Settings, targets and `status`."""

import cloudpickle
import pytest

import compressbench as cb
from compressbench.errors import ConfigError
from compressbench.session.tokens import TokenCounter
from tests.support.squeezing import Scripted, conversation

DEFAULTS = {
    "concurrency": 5,
    "max_span_input_tokens": 30_000,
    "max_summary_tokens": 2_048,
    "min_span_tokens": 200,
    "max_snap_steps": 5,
}


def test_defaults():
    assert {name: getattr(cb.Squeeze(), name) for name in DEFAULTS} == DEFAULTS
    assert cb.Squeeze().reasoning_effort is None


@pytest.mark.parametrize("name", [*DEFAULTS, "budget_tokens", "reasoning_effort", "model", "summarizer"])
def test_a_bad_setting_is_named(name):
    for value in (0, -1, 2.5, True, ""):
        with pytest.raises(ConfigError, match=f"^{name}"):
            cb.Squeeze(**{name: value})


@pytest.mark.parametrize("target", [60_000, "60000", "60k", " 60 K\n", "60,000", "60_000", "0.06m"])
def test_targets_as_people_type_them(target):
    assert cb.Squeeze(budget_tokens=5).status(conversation(1), target).budget_tokens == 60_000


@pytest.mark.parametrize("target", [0, -1, 1.5, True, "", "0k", "-5k", "60kb", "60.000", "6,0", "1.0005k"])
def test_a_bad_target_is_refused(target):
    with pytest.raises(ConfigError, match="target must be"):
        cb.Squeeze(summarizer=Scripted()).apply(conversation(1), target)


def test_status_with_nothing_configured_says_what_is_missing():
    session = conversation()
    log = session.log.copy()
    status = cb.Squeeze().status(session)
    assert (status.messages, status.tokens) == (31, TokenCounter().messages(session.messages))
    assert status.over_budget is None
    assert status.missing == ("a summarizer", "a budget (budget_tokens)")
    assert session.log == log


def test_status_tells_the_distance_and_a_missing_key():
    session = conversation()
    tokens = cb.Squeeze().status(session).tokens
    squeeze = cb.Squeeze(summarizer="deepseek:deepseek-flash", budget_tokens=tokens - 1_200)
    assert "1,200 over" in repr(squeeze.status(session))
    assert "5 under" in repr(squeeze.status(session, tokens + 5))
    assert "DEEPSEEK_API_KEY" in squeeze.status(session).missing[0]


def test_what_is_missing_is_refused_before_a_squeeze_or_a_study():
    with pytest.raises(ConfigError, match="needs a summarizer"):
        cb.Squeeze().apply(conversation(), 100)
    with pytest.raises(ConfigError, match="needs a budget"):
        cb.Squeeze(summarizer=Scripted()).apply(conversation())
    with pytest.raises(ConfigError, match="needs a summarizer and a budget"):
        cb.Squeeze().check()
    with pytest.raises(ConfigError, match="read_session"):
        cb.Squeeze().status("log.jsonl")


def test_its_label_names_models_without_their_address():
    squeeze = cb.Squeeze(summarizer="small@http://127.0.0.1:9/v1", budget_tokens=900)
    label = f"Squeeze(summarizer={squeeze.models()[0].label!r}, budget_tokens=900)"
    assert repr(squeeze) == label
    assert "127.0.0.1" not in label
    assert cloudpickle.loads(cloudpickle.dumps(squeeze)) == squeeze
