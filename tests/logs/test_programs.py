"""What current Claude Code and Codex log beside the conversation."""

import pytest

import compressbench as cb
from compressbench.logs.claude_code import FROM_PROGRESS
from compressbench.session.events import Call
from compressbench.session.program import ProgramInfo
from tests.logs.lines import (
    boundary,
    codex,
    count,
    inputs,
    item,
    line,
    meta,
    read,
    reply,
    said,
    texts,
    user,
    write,
)


def at(second):
    return {"timestamp": f"2027-01-01T00:00:{second:02}Z"}


def progress(uuid, inner):
    inner = {name: value for name, value in inner.items() if name != "parentUuid"}
    return line("progress", uuid, "r", data={"type": "agent_progress", "agentId": "a1", "message": inner})


WITH_PROGRESS = [
    user("u", None),
    reply("r", "u"),
    progress("p1", user("task", None)),
    progress("p2", reply("look", None, tokens=50)),
    line("progress", "p3", "r", data="other"),
]


def test_a_subagent_with_no_log_is_read_from_progress_lines(tmp_path):
    session = read(tmp_path, WITH_PROGRESS)
    assert (inputs(session), inputs(session.threads["a1"])) == ([10], [50])
    assert session.threads["a1"].notes == [FROM_PROGRESS]


def test_a_subagents_own_log_takes_the_place_of_its_progress_lines(tmp_path):
    own = [user("task", None), reply("look", "task", tokens=50), reply("end", "look", tokens=60)]
    write(
        tmp_path / "log/subagents/agent-a1.jsonl",
        [one | {"isSidechain": True, "agentId": "a1"} for one in own],
    )
    for session in (read(tmp_path, WITH_PROGRESS), *cb.read_sessions(tmp_path)):
        assert {name: inputs(thread) for name, thread in session.threads.items()} == {"a1": [50, 60]}


def side_call(name, source, second, tokens):
    kind = {"type": "model_call", "source": source}
    came = kind | {"came": {"usage": {"input_tokens": tokens, "output_tokens": 9}}}
    return [
        line("attachment", name, None, attachment=kind | {"sent": {"model": "claude-x"}}, **at(second)),
        line("attachment", f"{name} came", name, attachment=came, **at(second + 1)),
    ]


COMPACTED = [
    user("u", None, **at(0)),
    reply("r1", "u", version="2.1.358", promptCacheRequested="1h", **at(1)),
    boundary("b", "r1", trigger="auto", preTokens=167_500) | at(10),
    user("summary", "b", isCompactSummary=True, **at(10)),
    reply("r2", "summary", **at(11)),
]
CALLS_FILE = "log/subagents/model-calls/calls.jsonl.record"


def test_calls_that_are_logged_apart_take_their_place_in_time(tmp_path):
    write(tmp_path / CALLS_FILE, [*side_call("late", "title", 20, 7), *side_call("sum", "compact", 5, 500)])
    log = read(tmp_path, COMPACTED).log
    assert [(e.purpose, e.usage.input_tokens) for e in log if isinstance(e, Call)] == [
        ("agent", 10),
        ("summary", 500),
        ("agent", 10),
        ("background", 7),
    ]
    assert [event.type for event in log[3:5]] == ["compaction-start", "call"]


def test_a_damaged_file_of_calls_costs_only_those_calls(tmp_path):
    write(tmp_path / CALLS_FILE, b"\0\0\0")
    session = read(tmp_path, COMPACTED)
    assert inputs(session) == [10, 10]
    assert "summary calls is damaged" in session.notes[0]


def test_the_programs_version_settings_and_skills_are_kept_and_saved(tmp_path):
    listing = {"type": "skill_listing", "content": "- one: First.\n- more: of it.\n- kit:two: Second."}
    listing["names"] = ["one", "kit:two"]
    session = read(tmp_path, [*COMPACTED, line("attachment", "s", "r2", attachment=listing)])
    skills = {"- one: First.\n- more: of it.\n": "skill: one", "- kit:two: Second.": "skill: kit:two"}
    assert session.program == ProgramInfo(
        version="2.1.358", cache_ttl=3600, compacted_at=167_500, definitions=skills
    )
    assert cb.read_session(session.save(tmp_path / "saved.json")).program == session.program


def test_codexs_instructions_come_once_and_its_tools_are_read(tmp_path):
    tools = [{"type": "namespace", "name": "functions", "tools": [{"type": "custom", "name": "exec"}]}]
    opening = [
        item("additional_tools", role="developer", tools=tools),
        said("developer", "system"),
        said("user", "u"),
    ]
    compacted = codex("compacted", message="", replacement_history=[one["payload"] for one in opening])
    session = read(tmp_path, [meta(), *opening, said("assistant", "a"), compacted, said("assistant", "b")])
    assert [texts(request) for request in session.requests()] == [["system", "u"], ["system", "u", ""]]
    assert [tool.name for tool in session.tools] == ["exec"]


def test_each_codex_compaction_shows_though_it_has_no_summary(tmp_path):
    compacted = codex("compacted", message="", replacement_history=[said("user", "u")["payload"]])
    rounds = [said("assistant", "a"), compacted, said("assistant", "b"), compacted, said("assistant", "c")]
    session = read(tmp_path, [meta(), said("user", "u"), *rounds])
    added = [[session.nodes[node].origin for node in made.replacement] for made in session.checkpoints]
    assert added == [["checkpoint"], ["checkpoint"]]


@pytest.mark.parametrize(
    ("model", "tier", "factor"),
    [
        ("gpt-5.4", "priority", 2),
        ("gpt-5.5", "priority", 2.5),
        ("gpt-5.5-2026-04-23", "priority", 2.5),
        ("gpt-4.1", "priority", 1.75),
        ("gpt-6.3-astra", "priority", 2),
        ("gpt-5-nano", "priority", None),
        ("gpt-5.4", "flex", 0.5),
        ("groq:openai/gpt-oss-120b", "flex", 1),
    ],
)
def test_a_service_tier_has_its_own_price_or_none(model, tier, factor, tmp_path):
    def cost(tier):
        settings = codex("event_msg", type="thread_settings_applied", thread_settings={"service_tier": tier})
        lines = [
            meta(),
            settings,
            codex("turn_context", model=model),
            said("user", "u"),
            said("assistant", "a"),
        ]
        return cb.profile(read(tmp_path, [*lines, count(1000, 1000)])).cost

    assert cost("default") > 0
    assert cost(tier) / cost("default") == pytest.approx(factor or float("nan"), nan_ok=True)


def test_us_only_inference_costs_a_tenth_more_on_every_side(tmp_path):
    def costs(place):
        answer = reply("r", "u", tokens=1000, model="claude-opus-4-6")
        answer["message"]["usage"]["inference_geo"] = place
        return cb.replay(read(tmp_path, [user("u", None), answer]), cb.Dedupe()).runs["cost"]

    assert (costs("us") / costs("global")).tolist() == pytest.approx([1.1, 1.1])


@pytest.mark.parametrize(
    ("read_tokens", "prompted", "cause"),
    [(12_000, True, "rebuilt prefix"), (12_000, False, "unexplained"), (0, True, "unexplained")],
)
def test_a_miss_inside_the_prefix_after_a_prompt_is_a_rebuilt_prefix(read_tokens, prompted, cause, tmp_path):
    def answer(uuid, parent, read, written):
        made = reply(uuid, parent, tokens=1, model="claude-opus-4-6")
        made["message"]["usage"] |= {"cache_read_input_tokens": read, "cache_creation_input_tokens": written}
        return made

    again = user("u2", "r1", isMeta=not prompted)
    lines = [user("u1", None), answer("r1", "u1", 0, 30_000), again]
    session = read(tmp_path, [*lines, answer("r2", "u2", read_tokens, 30_010 - read_tokens)])
    assert cb.profile(session).misses["cause"].tolist() == [cause]
