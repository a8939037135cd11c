"""Real logs, against what was counted in them and what the runtime really sent."""

import json

import pytest

from compressbench import read_session
from compressbench.logs.dsh import session_from_events
from compressbench.logs.find import find_logs
from compressbench.logs.records import Records
from compressbench.session.edits import unpaired
from compressbench.wire.openai import tool_from_openai


def totals(*sessions):
    usages = [call.usage for session in sessions for call in session.calls]
    return len(usages), sum(u.input_tokens or 0 for u in usages), sum(u.output_tokens or 0 for u in usages)


def tool_calls(messages):
    return [call for message in messages for call in message.tool_calls]


@pytest.mark.parametrize(
    ("name", "main", "tools", "threads"),
    [
        ("claude-code-short.jsonl", (7, 116_010, 953), 12, (0, 0, 0)),
        ("claude-code-sidechains.jsonl", (10, 216_399, 2_003), 13, (10, 155_736, 1_626)),
        ("claude-code-long.jsonl", (9, 168_358, 2_636), 11, (161, 3_618_290, 49_297)),
        ("codex-editing.jsonl", (5, 71_213, 1_627), 8, (0, 0, 0)),
        ("codex-subagents.jsonl", (6, 84_553, 1_049), 8, (0, 0, 0)),
        ("dsh-workspace-edit.jsonl", (4, 12_484, 310), 3, (0, 0, 0)),
        ("atif-openhands.json", (2, 220, 80), 2, (0, 0, 0)),
        ("atif-terminus.json", (3, 2_252, 160), 0, (0, 0, 0)),
        ("atif-terminus.cont-1.json", (4, 4_250, 530), 0, (0, 0, 0)),
    ],
)
def test_usage_is_counted_once_a_call(samples, name, main, tools, threads):
    session = read_session(samples / "agents" / name)
    assert (totals(session), totals(*session.threads.values())) == (main, threads)
    assert len(tool_calls(session.history)) == tools


@pytest.mark.parametrize(
    ("name", "cached"),
    [("codex-editing", 57_088), ("codex-subagents", 70_656), ("dsh-workspace-edit", 8_960)],
)
def test_cached_tokens(samples, name, cached):
    calls = read_session(samples / "agents" / f"{name}.jsonl").calls
    assert sum(call.usage.cache_read_tokens for call in calls) == cached


def test_swe_agent(samples):
    text = read_session(samples / "agents/swe-agent-text-actions.traj")
    assert (len(text.messages), len(text.calls), tool_calls(text.messages)) == (26, 12, [])
    assert sum(message.is_result for message in text.messages) == 11
    assert sum(message.is_prompt for message in text.messages) == 1
    assert {call.usage.input_tokens for call in text.calls} == {None}
    assert "only a total" in text.notes[0]
    messages = read_session(samples / "agents/swe-agent-function-calling.traj").messages
    ids = [call.id for call in tool_calls(messages)]
    assert (len(messages), len(ids), len(set(ids))) == (24, 11, 6)


def test_a_completion_log_is_its_request_and_the_reply(samples):
    session = read_session(samples / "agents/openhands-completion-log.json")
    request = session.requests()[-1]
    assert (len(request), len(tool_calls(request)), session.calls[-1].usage.input_tokens) == (12, 5, 6_729)
    assert session.messages[-1].tool_calls[0].name == "finish"
    assert session.tools[0].name == "terminal"


def test_terminus_has_one_compaction(samples):
    session = read_session(samples / "agents/atif-terminus.json")
    assert [len(checkpoint.shadowed) for checkpoint in session.checkpoints] == [7]


def test_every_sample_is_valid_known_and_reopens(samples, tmp_path):
    sources = find_logs([samples / "agents", samples / "dsh", samples / "llama-server"])
    assert len(sources) == 25  # one torn log is the start of another
    for source in sources:
        session = source.read()
        assert not session.skipped
        for thread in (session, *session.threads.values()):
            assert not any(map(unpaired, thread.requests()))
        assert read_session(session.save(tmp_path / "saved.json")).log == session.log


def on_the_wire(body):
    """Either protocol's request as a list of (kind, ...), with neighbouring texts of one role joined."""
    parts = [("system", body["system"])] if "system" in body else []
    for message in body["messages"]:
        content = message["content"] or []
        if message["role"] == "tool":
            content = [{"type": "tool_result", "tool_use_id": message["tool_call_id"], "content": content}]
        for block in [{"type": "text", "text": content}] if isinstance(content, str) else content:
            if block["type"] == "text":
                parts.append((message["role"], block["text"]))
            elif block["type"] == "tool_use":
                parts.append(("call", block["id"], block["name"], block["input"]))
            else:
                text = block["content"]
                text = text if isinstance(text, str) else "".join(piece["text"] for piece in text)
                parts.append(("result", block["tool_use_id"], text))
        for call in message.get("tool_calls", ()):
            parts.append(
                ("call", call["id"], call["function"]["name"], json.loads(call["function"]["arguments"]))
            )
    return joined(parts)


def in_the_session(request):
    parts = []
    for message in request:
        if message.role == "tool":
            parts.append(("result", message.tool_call_id, message.text))
        elif message.text:
            parts.append((message.role, message.text))
        parts += [("call", call.id, call.name, json.loads(call.arguments)) for call in message.tool_calls]
    return joined(parts)


def joined(parts):
    whole = []
    for part in parts:
        if whole and whole[-1][0] == part[0] == "user":
            part = ("user", whole.pop()[1] + part[1])
        whole.append(part)
    return whole


def test_dsh_requests_are_those_that_the_runtime_sent(samples):
    recordings = sorted(samples.glob("dsh/*/requests.json"))
    assert len(recordings) == 12
    for recording in recordings:
        sent = json.loads(recording.read_text(encoding="utf-8"))
        sent = [request for request in sent if request["purpose"] == "agent"]
        session = read_session(recording.parent)
        assert list(map(in_the_session, session.requests())) == [on_the_wire(r["body"]) for r in sent]
        assert [call.failed for call in session.calls] == [request["status"] != 200 for request in sent]
        assert [call.usage.input_tokens for call in session.calls if not call.failed] == [
            request["reply"]["prompt_total"] for request in sent if request["status"] == 200
        ]
        assert session.tools == tuple(map(tool_from_openai, sent[-1]["body"]["tools"]))
        assert session.history[0].role == "system"


def test_dsh_torn_then_resumed(samples):
    whole, torn = (read_session(samples / "dsh" / name) for name in ("0.2.1rc2-summary-nested", "extra-torn"))
    assert torn.log == whole.log[: len(torn.log)]
    assert "torn" in torn.notes[0]
    assert len(list(Records(samples / "dsh/extra-torn/session.v4.jsonl.zstd"))) == 1 + 81
    folder = samples / "dsh/extra-torn-then-resumed"
    last = json.loads((folder / "last-request.json").read_text(encoding="utf-8"))
    assert in_the_session(read_session(folder).requests()[-1]) == on_the_wire(last.get("body", last))


def test_dsh_events_give_the_same_session_as_their_file(samples):
    path = samples / "dsh/0.2.1rc2-summary-nested/session.v4.jsonl.zstd"
    session = session_from_events(list(Records(path))[1:])
    assert session.log == read_session(path).log
    assert sorted(checkpoint.by for checkpoint in session.checkpoints) == ["dsh prune", *["dsh summary"] * 4]


def test_history_has_the_calls_and_tokens_that_its_source_lists(samples):
    for folder, totals in {"claude-code": (6618, 1_081_249_516), "codex": (1798, 213_115_022)}.items():
        calls, invented = [], 0
        for source in find_logs(samples / "history" / folder):
            session = source.read()
            calls += session.calls
            invented += sum(m.role == "tool" and m.origin == "injected" for m in session.history)
        assert (len(calls), sum(call.usage.input_tokens or 0 for call in calls)) == totals
        assert invented <= 2  # calls whose results are nowhere in their logs


def test_other_formats(samples):
    found = find_logs(samples / "formats")
    sessions = [source.read() for source in found]
    assert [(session.format, len(session.calls)) for session in sessions[:4]] == [
        ("gemini-cli", 6),
        ("mini-swe-agent", 138),
        ("pi", 9),
        ("pi", 484),
    ]
    assert (len(sessions[4:]), found.unread.total()) == (200, 1)
    assert not any(session.skipped or unpaired(session.requests()[-1]) for session in sessions)
