"""The formats that are one JSON value: ATIF, SWE-agent, message lists and saved sessions."""

from pathlib import Path
from typing import get_args

import pytest

from compressbench import read_session
from compressbench.errors import FileError
from compressbench.session.edits import unpaired
from compressbench.session.events import Event
from tests.logs.lines import inputs, read, seen, texts


def say(role, content, **fields):
    return {"role": role, "content": content, **fields}


def atif(*steps, **fields):
    return {"schema_version": "ATIF-v1.8", "agent": {"model_name": "m"}, "steps": list(steps), **fields}


def step(source, message, result=None, **fields):
    observation = {"results": [{"content": result}]} if result else None
    return {"source": source, "message": message, "observation": observation, **fields}


def test_atif_compaction_copies_and_subagents(tmp_path):
    management = {"context_management": {"type": "compaction", "boundary": "replace"}}
    calls = [{"tool_call_id": id, "function_name": "run", "arguments": {}} for id in "ab"]
    child = atif(step("agent", "x"), trajectory_id="child", subagent_trajectories=[atif(step("agent", "y"))])
    trajectory = atif(
        step("system", "system"),
        step("user", "u"),
        step("agent", "copied", "screen", is_copied_context=True),
        step("agent", "a", "both", tool_calls=calls, metrics={"prompt_tokens": 9}),
        step("agent", "scripted", llm_call_count=0),
        step("system", "Compacted.", "gist", extra=management),
        step("agent", "b", metrics={"prompt_tokens": 99}, llm_call_count=3),
        subagent_trajectories=[child],
    )
    session = read(tmp_path, [trajectory])
    assert seen(session) == [["system", "u", "copied", "screen"], ["system", "gist"]]
    assert inputs(session) == [9, None]
    assert texts(message for message in session.history if message.is_result) == ["screen", "both", ""]
    assert not unpaired(session.history)
    assert {name: len(thread.threads) for name, thread in session.threads.items()} == {
        "child": 0,
        "subagent-1": 0,
    }


def test_swe_agent_demonstrations_are_not_calls(tmp_path):
    history = [
        say("assistant", "demo", is_demo=True),
        say("user", "task"),
        say("assistant", "ls"),
        say("user", "a.py"),
    ]
    session = read(tmp_path, [{"history": [*history, say("user", "x", agent="other")], "trajectory": []}])
    assert [message.origin for message in session.messages] == ["injected", None, None, "observation"]
    assert (seen(session), list(session.threads)) == ([["demo", "task"]], ["other"])


def test_mini_swe_agent(tmp_path):
    extra = {"response": {"model": "m", "usage": {"prompt_tokens": 9}}}
    messages = [
        say("user", "task"),
        say("assistant", "ls", extra=extra),
        say("user", "<returncode>0"),
        say("exit", ""),
    ]
    for document in (messages, {"messages": messages, "trajectory_format": "mini-swe-agent-1"}):
        session = read(tmp_path, [document])
        assert [message.origin for message in session.messages] == [None, None, "observation"]
        assert inputs(session) == [9]


def test_anthropic_request_with_its_response(tmp_path):
    use = {"type": "tool_use", "id": "t", "name": "read", "input": {}}
    results = [
        {"type": "tool_result", "tool_use_id": "t", "content": "out"},
        {"type": "text", "text": "go on"},
    ]
    request = {
        "system": [{"type": "text", "text": "system"}],
        "tools": [{"name": "read", "input_schema": {"type": "object"}}],
        "messages": [say("user", "u"), say("assistant", [use]), say("user", results)],
        "response": say("assistant", "a", usage={"input_tokens": 1, "cache_read_input_tokens": 8}),
    }
    session = read(tmp_path, [request])
    assert [message.role for message in session.requests()[-1]] == [
        "system",
        "user",
        "assistant",
        "tool",
        "user",
    ]
    assert (session.format, session.tools[0].name, inputs(session)) == ("anthropic", "read", [None, 9])


def test_openai_messages_as_a_list_or_one_a_line(tmp_path):
    messages = [say("user", "u"), say("assistant", "a"), say("user", "u2")]
    for lines in ([messages], messages):
        session = read(tmp_path, lines)
        assert (session.to_messages(), session.messages[-1].is_prompt) == (messages, True)


def test_a_file_of_several_conversations_is_not_read_as_its_first(tmp_path):
    with pytest.raises(FileError, match=r"goes on after.*read_sessions"):
        read(tmp_path, [{"messages": [say("user", "u")]}] * 2)


def test_damage_names_the_step_or_message(tmp_path):
    with pytest.raises(FileError, match="step 2: the field 'source' is missing"):
        read(tmp_path, [atif(step("user", "u"), {})])
    with pytest.raises(FileError, match="step 1: a call's cost is negative or not finite"):
        read(tmp_path, [atif(step("agent", "a", metrics={"cost_usd": float("nan")}))])
    with pytest.raises(FileError, match="message 2: a message's role"):
        read(tmp_path, [[say("user", "u"), say("robot", "x")]])


def test_the_first_saved_format_still_opens():
    session = read_session(Path(__file__).parent / "data" / "session-1.json")
    assert {type(event) for event in session.log} == set(get_args(Event))
    assert seen(session) == [["Be brief.", "Which port?"], ["Be brief.", "Which port?", "端口是 5432。"]]
    assert (session.name, session.skipped, inputs(session)) == ("stored", {"new": 2}, [120, 90])
    assert texts(session.threads["search"].messages) == ["Find it."]
    assert session.history[2].tool_calls[0].arguments == '{"path": "db.toml"}'


def test_an_atif_summary_in_the_next_user_step(tmp_path):
    boundary = step("system", "Compacted.", extra={"context_management": {"boundary": "replace"}})
    session = read(tmp_path, [atif(step("user", "u"), boundary, step("user", "gist"), step("agent", "a"))])
    assert (seen(session), session.messages[0].origin, session.notes) == ([["gist"]], "checkpoint", [])


def test_a_malformed_reply_was_paid_for(tmp_path):
    def paid(tokens):
        return {"response": {"usage": {"prompt_tokens": tokens}}}

    messages = [
        say("user", "u"),
        say("user", "No command.", extra=paid(7)),
        say("assistant", "a", extra=paid(9)),
    ]
    session = read(tmp_path, [[*messages, say("exit", "", extra=paid(11))]])
    assert [(call.usage.input_tokens, call.failed) for call in session.calls] == [
        (7, True),
        (9, False),
        (11, True),
    ]
    assert seen(session)[:2] == [["u"], ["u", "No command."]]


def test_responses_items_as_a_request_or_with_whole_responses(tmp_path):
    reply = [
        {"type": "reasoning", "summary": [{"type": "summary_text", "text": "hm"}]},
        {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "a"}]},
        {"type": "function_call", "call_id": "c", "name": "f", "arguments": "{}"},
    ]
    rest = [{"type": "function_call_output", "call_id": "c", "output": "out"}, say("assistant", "b")]
    usage = {"input_tokens": 9, "input_tokens_details": {"cached_tokens": 8}}
    request = read(tmp_path, [{"instructions": "s", "input": [say("user", "u"), *reply, *rest]}])
    logged = read(
        tmp_path,
        [
            say("system", "s"),
            say("user", "u"),
            {"object": "response", "output": reply, "usage": usage},
            *rest,
        ],
    )
    assert seen(request) == seen(logged) == [["s", "u"], ["s", "u", "a", "out"]]
    assert (request.format, request.messages[2].reasoning, inputs(logged)) == ("responses", "hm", [9, None])
    assert not unpaired(request.messages)


def test_a_log_of_growing_requests_is_one_session(tmp_path):
    chat = [say("user", "u"), say("assistant", "a"), say("user", "v"), say("assistant", "b")]
    requests = [
        {
            "messages": chat[:at],
            "response": {"choices": [{"message": chat[at]}], "usage": {"prompt_tokens": at}},
        }
        for at in (1, 3)
    ]
    session = read(tmp_path, requests)
    assert (session.to_messages(), inputs(session)) == (chat, [1, 3])


def test_a_compaction_by_anthropics_server(tmp_path):
    blocks = [{"type": "compaction", "content": "gist"}, {"type": "text", "text": "a"}]
    session = read(tmp_path, [{"system": "s", "messages": [say("user", "long"), say("assistant", blocks)]}])
    assert (seen(session), texts(session.history)) == ([["s", "gist"]], ["s", "long", "a"])
