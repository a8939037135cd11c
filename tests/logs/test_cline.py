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
