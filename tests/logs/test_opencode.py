import compressbench as cb
from tests.logs.lines import inputs, read, seen, write

TOKENS = {"input": 10, "output": 5, "reasoning": 2, "cache": {"read": 80, "write": 10}}
FINISH = {"type": "step-finish", "tokens": TOKENS}


def text(words, **more):
    return {"type": "text", "text": words, **more}


def tool(call, **state):
    state = {"status": "completed", "input": {}, "output": f"r{call}", **state}
    return {"type": "tool", "tool": "read", "callID": call, "state": state}


def message(role, second, *parts, **info):
    return {
        "info": {"id": f"m{second}", "role": role, "time": {"created": second * 1000}, **info},
        "parts": parts,
    }


def export(*messages, **info):
    return {"info": {"id": "ses_a", "directory": "C:\\work\\shop", **info}, "messages": messages}


def test_steps_are_calls_and_a_pruned_result_is_sent_until_its_time(tmp_path):
    messages = [
        message("user", 1, text("u"), text("reminder", synthetic=True), text("unsent", ignored=True)),
        message("assistant", 2, tool("a", time={"compacted": 3500}), FINISH, text("done"), FINISH),
        message("assistant", 3, tool("ran")),
        message("assistant", 4, text("end"), FINISH | {"tokens": TOKENS | {"total": 107}}),
    ]
    session = read(tmp_path, [export(*messages)])
    assert [request[3:4] for request in seen(session)] == [[], ["ra"], ["[Old tool result content cleared]"]]
    assert inputs(session) == [100, 100, 100]
    assert [call.usage.output_tokens for call in session.calls] == [5, 5, 7]
    assert [message.origin for message in session.history[:2]] == [None, "injected"]
    assert (session.id, session.project) == ("ses_a", "shop")


def test_a_compaction_is_billed_and_keeps_its_tail(tmp_path):
    messages = [
        message("user", 1, text("old")),
        message("user", 2, text("recent")),
        message("user", 3, {"type": "compaction", "auto": True, "tail_start_id": "m2"}),
        message("assistant", 4, text("summary"), summary=True, tokens=TOKENS),
        message("assistant", 5, text("end"), FINISH),
    ]
    session = read(tmp_path, [export(*messages)])
    assert seen(session) == [["summary", "recent"]]
    assert cb.profile(session).calls["purpose"].tolist() == ["summary", "agent"]


def test_a_child_session_is_a_thread_of_its_parent(tmp_path):
    messages = [message("user", 1, text("u")), message("assistant", 2, text("a"), FINISH)]
    write(tmp_path / "a.json", [export(*messages)])
    write(tmp_path / "b.json", [export(*messages, id="ses_b", parentID="ses_a")])
    (session,) = cb.read_sessions(tmp_path)
    assert list(session.threads) == ["ses_b"]
