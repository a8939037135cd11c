from compressbench import read_sessions
from compressbench.session.events import Call
from tests.logs.lines import inputs, pi, read, seen, write

HEADER = {"type": "session", "version": 3, "id": "s", "timestamp": "2026-01-01T00:00:00Z"}


def reply(id, parent, tokens, content=None, **fields):
    usage = {"input": 1, "cacheRead": tokens - 1, "cost": {"total": 0}}
    return pi(id, parent, "assistant", content, usage=usage, timestamp=tokens * 1000, **fields)


def test_a_tree_with_a_compaction_and_a_branch(tmp_path):
    call = [{"type": "toolCall", "id": "c", "name": "f", "arguments": {"a": 1}}]
    log = [
        HEADER,
        pi("u", None, "user"),
        reply("a", "u", 10, call),
        pi("r", "a", "toolResult", toolCallId="c", isError=True),
        {
            "type": "compaction",
            "id": "c",
            "parentId": "r",
            "summary": "gist",
            "firstKeptEntryId": "a",
            "usage": {"input": 50},
        },
        reply("b", "c", 20),
        pi("v", "r", "user"),
        reply("d", "v", 30),
    ]
    session = read(tmp_path, log)
    assert seen(session) == [["u"], ["gist", "", "r"], ["u", "", "r", "v"]]
    calls = [event for event in session.log if isinstance(event, Call)]
    assert [(call.purpose, call.usage.input_tokens) for call in calls][:2] == [("agent", 10), ("summary", 50)]
    assert (calls[0].time, calls[0].usage.cost, session.history[2].is_error) == (10, None, True)
    assert session.history[1].tool_calls[0].arguments == '{"a": 1}'


def test_version_1_counts_entries_from_the_header(tmp_path):
    messages = [pi("u", None, "user"), reply("a", None, 10), pi("v", None, "user")]
    flat = [{"type": "message", "message": entry["message"]} for entry in [*messages, reply("b", None, 20)]]
    compaction = {"type": "compaction", "summary": "gist", "firstKeptEntryIndex": 3}
    assert seen(read(tmp_path, [HEADER, *flat[:3], compaction, flat[3]]))[-1] == ["gist", "v"]


def test_openclaw_mirrors_a_reply_and_goes_back(tmp_path):
    log = [
        HEADER,
        pi("u", None, "user"),
        reply("a", "u", 10),
        reply("mirror", "a", 10, api="cli"),
        {"type": "leaf", "id": "l", "parentId": "mirror", "targetId": "u", "appendParentId": "mirror"},
        reply("b", "mirror", 20),
        pi("x", "b", "assistant", [], stopReason="aborted", usage={"input": 0}),
    ]
    session = read(tmp_path, log)
    assert (seen(session), inputs(session)) == ([["u"], ["u"], ["u", "b"]], [10, 20, None])
    assert session.calls[-1].failed


def test_a_branched_file_counts_its_copies_only_without_the_original(tmp_path):
    old, new = (f"{digit * 8}-0000-0000-0000-000000000000" for digit in "12")
    shared = [pi("u", None, "user"), reply("a", "u", 10)]
    write(tmp_path / f"t_{old}.jsonl", [HEADER | {"id": old}, *shared, reply("b" * 500, "a", 20)])
    header = HEADER | {"id": new, "parentSession": f"/elsewhere/t_{old}.jsonl"}
    branch = write(tmp_path / f"t_{new}.jsonl", [header, *shared, reply("c", "a", 30)])
    assert list(map(inputs, read_sessions(tmp_path))) == [[10, 20], [30]]
    assert list(map(inputs, read_sessions(branch))) == [[10, 30]]
