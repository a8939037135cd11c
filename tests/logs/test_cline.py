import json

import pytest

import compressbench as cb
from compressbench.errors import FileError
from compressbench.logs.find import find_logs
from tests.logs.lines import inputs, seen, write

DETAILS = "<environment_details>\n# Current Working Directory (c:/work/shop) Files\n</environment_details>"


def entry(role, *texts):
    return {"role": role, "content": [{"type": "text", "text": text} for text in texts]}


HISTORY = [
    entry("user", "<task>\nFix it\n</task>", DETAILS),
    entry("assistant", "<read_file>"),
    entry("user", "[read_file for 'a.py'] Result:", "text", DETAILS),
    entry("assistant", "<ask_followup_question>"),
    entry("user", "[ask_followup_question for 'Which?'] Result:", "<answer>\nThe first\n</answer>"),
    entry("assistant", "Done"),
]


def request(second, after, sent, read, written=0):
    counts = {"tokensIn": sent, "tokensOut": 1, "cacheReads": read, "cacheWrites": written}
    shown = {"ts": second * 1000, "type": "say", "say": "api_req_started", "text": json.dumps(counts)}
    return shown | {"conversationHistoryIndex": after}


def task(folder, shown):
    folder = folder / "1788000000000"
    write(folder / "api_conversation_history.json", [HISTORY])
    write(folder / "ui_messages.json", [shown])
    write(folder / "task_metadata.json", [{"model_usage": [{"ts": 1500, "model_id": "gpt-4o"}]}])
    return folder


def test_a_task_has_its_usage_results_and_truncation(tmp_path):
    streamed = {"ts": 4100, "type": "say", "say": "text", "conversationHistoryDeletedRange": [2, 3]}
    shown = [request(1, -1, 5, 0, 95), request(2, 1, 5, 95), request(3, 1, 5, 105), request(4, 3, 5, 85)]
    folder = task(tmp_path, [*shown, streamed])
    session = cb.read_session(folder)
    assert inputs(session) == [100, 100, 110, 90]
    assert [call.failed for call in session.calls] == [False, True, False, False]
    assert {call.model for call in session.calls} == {"gpt-4o"}
    assert [message.origin for message in session.history if message.role == "user"] == [
        None,
        "injected",
        "observation",
        "injected",
        None,
    ]
    assert [len(request) for request in seen(session)] == [2, 5, 5, 4]
    assert (session.name, session.project) == ("1788000000000", "shop")
    assert (folder / "ui_messages.json").resolve() in session.sources
    assert (len(found := find_logs(tmp_path)), found.warnings) == (1, [])
    with pytest.raises(FileError, match="name the task's folder"):
        cb.read_session(folder / "ui_messages.json")


def test_a_provider_whose_input_includes_cached_tokens(tmp_path):
    shown = [request(1, -1, 100, 0), request(2, 1, 120, 90), request(3, 3, 140, 110)]
    assert inputs(cb.read_session(task(tmp_path, shown))) == [100, 120, 140]


def test_a_second_truncation_also_drops_the_result_that_the_first_parted_from_its_call(tmp_path):
    history, shown = [HISTORY[0]], []
    for step in range(6):
        call = {"type": "tool_use", "id": f"c{step}", "name": "read_file", "input": {}}
        history += [{"role": "assistant", "content": [call]}, entry("user", f"[read_file] Result: {step}")]
        deleted = {3: [2, 3], 4: [2, 3], 5: [2, 7]}.get(step)
        shown.append(request(step + 1, 2 * step - 1, 100, 0) | {"conversationHistoryDeletedRange": deleted})
    write(task(tmp_path, shown) / "api_conversation_history.json", [history])
    session = cb.read_session(tmp_path / "1788000000000")
    assert [message.text[-1] for message in session.messages if "Result" in message.text] == ["3", "4", "5"]
    assert (len(session.checkpoints), session.notes) == (2, [])


def test_a_session_of_cline_3_has_its_usage_its_compaction_and_its_results_as_they_were_sent(tmp_path):
    def reply(number, sent, read):
        call = {"type": "tool_use", "id": f"c{number}", "name": "run_commands", "input": {}}
        metrics = {"inputTokens": sent, "outputTokens": 9, "cacheReadTokens": read, "cacheWriteTokens": 0}
        about = {"ts": 1000 * number, "modelInfo": {"id": "claude-haiku-4-5"}, "metrics": metrics}
        return {"id": f"a{number}", "role": "assistant", "content": [call], **about}

    def result(number, text):
        block = {"type": "tool_result", "tool_use_id": f"c{number}", "content": [{"result": text}]}
        return {"id": f"r{number}", "role": "user", "content": [block]}

    reminder = entry("user", "[SYSTEM] Go on.") | {"metadata": {"userRunSpan": 0}}
    error = entry("assistant", "It failed.") | {"metadata": {"displayOnly": True}}
    summary = entry("user", "So far") | {"metadata": {"kind": "compaction_summary"}}
    kept = [reply(2, 3000, 900), result(2, "short")]
    messages = [entry("user", "Fix it"), reminder, reply(1, 900, 0), result(1, "x" * 20_000), *kept]
    messages += [reply(3, 100, 900), error]
    name = "1788000000000_ab1cd"
    files = {
        "messages.json": {"agent": "lead", "sessionId": name, "messages": messages, "system_prompt": "Work."},
        "json": {"session_id": name, "cwd": "/work/shop", "messages_path": "elsewhere"},
        "compaction.json": {"source_last_message_key": "id:r2", "messages": [summary, *kept]},
    }
    for suffix, content in files.items():
        write(tmp_path / f"{name}.{suffix}", [content])
    found = find_logs(tmp_path)
    assert (len(found), found.warnings) == (1, [])
    session = found[0].read()
    assert (session.format, session.project, inputs(session)) == ("cline", "shop", [900, 3000, 1000])
    assert sum(message.is_prompt for message in session.history) == 1
    assert len(session.history[4].text) == pytest.approx(8000, abs=30)
    assert [len(request) for request in seen(session)] == [3, 5, 4]
