"""The logs that the real programs write, against what their provider saw and billed."""

import json
import subprocess

import pytest

import compressbench as cb
from tests.support.scripted import Claiming, ScriptedModel, Shell, Use, in_turn, tools_of
from tests.support.server import ModelServer

pytestmark = pytest.mark.harness

LIST = Shell("seq 1 300")
SUBAGENT = Use("Agent", {"description": "Look", "prompt": "Look around.", "run_in_background": False})


@pytest.mark.parametrize(
    ("model", "settings", "usage"),
    [
        ("claude-opus-5-6", {}, {}),
        ("claude-opus-5-6", {"env": {"CLAUDE_CODE_PROMPT_CACHE_TTL": "1h"}}, {}),
        ("claude-opus-5-6", {}, {"inference_geo": "us"}),
        ("claude-opus-5-6", {}, {"speed": "fast"}),
        ("claude-opus-5-5", {}, {"speed": "fast", "inference_geo": "us"}),
        ("claude-sonnet-5-6", {}, {}),
    ],
)
def test_the_bill_is_claude_codes_own_with_a_subagent_and_compactions(model, settings, usage, fresh):
    long = LIST, LIST, Claiming(LIST, 380_000), LIST
    scripted = ScriptedModel(in_turn(SUBAGENT, *long, "Seen.", *long, "Done."), usage=usage)
    with ModelServer(scripted) as server:
        (program := fresh("claude-code")).run(server.url, "Go.", model=model, settings=settings)
    (log,) = program.logs.glob("*/*.jsonl")
    lines = map(json.loads, log.read_text("utf-8").splitlines())
    *_, own = (line["totalCostUSD"] for line in lines if line["type"] == "cost-state")
    profile = cb.profile(program.logs)
    assert profile.cost == pytest.approx(own, rel=1e-6)
    assert sorted(profile.calls["input_tokens"]) == sorted(call.total for call in scripted.bill)
    assert profile.calls.query("purpose == 'summary'")["thread"].nunique() == 2
    assert profile.warnings == []
    assert not cb.read_session(log).skipped


@pytest.mark.parametrize("model", ["gpt-6.3-astra", "gpt-5.6-sol", "gpt-5.5"])
def test_a_codex_log_holds_what_was_sent_through_a_compaction(model, fresh):
    program = fresh("codex")
    requests, bill = program.play(LIST, Claiming(LIST, 250_000), LIST, "Done.", model=model)
    (session,) = cb.read_sessions(program.logs)
    assert cb.profile(session).calls["input_tokens"].tolist() == [call.total for call in bill]
    assert not session.skipped
    agents = [body for body, call in zip(requests, bill, strict=True) if not call.is_summary]
    for body, messages in zip(agents, session.requests(), strict=True):
        sent = [item for item in body["input"] if item["type"] != "additional_tools"]
        assert len(messages) == len(sent) + ("instructions" in body)
    if "tools" not in requests[0]:
        assert [tool.name for tool in session.tools] == list(tools_of(requests[0]))
    assert (session.program.output_limit, session.program.compacted_at) == (10_000, 250_000)


def test_codexs_fast_mode_shows_in_its_log(fresh):
    requests, _ = (program := fresh("codex")).play(
        "Done.", model="gpt-5.5", settings={"service_tier": "fast"}
    )
    assert requests[0]["service_tier"] == "priority"
    assert cb.profile(program.logs).calls["model"].tolist() == ["gpt-5.5 (fast)"]


def test_claude_code_keeps_its_prefix_when_resumed_in_a_changed_repository(fresh):
    """Older versions rebuilt it, and missed the cache."""
    program, model = fresh("claude-code"), ScriptedModel(in_turn(Shell("touch new"), "Done."))
    subprocess.run(["git", "init", "-q"], cwd=program.work, check=True)
    with ModelServer(model) as server:
        program.run(server.url, "Go.")
        program.run(server.url, "Go on.", resume=True)
    assert model.bill[2].read == model.bill[1].total
    assert cb.profile(program.logs).misses.empty
