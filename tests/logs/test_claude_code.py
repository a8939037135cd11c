import pytest

from compressbench import read_session, read_sessions
from compressbench.errors import FileError
from compressbench.logs.claude_code import CLEARED
from compressbench.session.edits import unpaired
from tests.logs.lines import boundary, inputs, line, read, reply, result, seen, texts, user, write

OPENING = [
    user("u1", None),
    reply("a1", "u1"),
    user("u2", "a1"),
    reply("a2", "u2", calls="t"),
    result("r", "a2", "t"),
]


def test_parallel_results_hang_off_their_own_calls(tmp_path):
    session = read(
        tmp_path,
        [
            user("u", None),
            reply("a1", "u", id="m", calls="x", tokens=1),
            result("rx", "a1", "x"),
            reply("a2", "a1", id="m", calls="y", tokens=1),
            reply("a3", "a2", id="m", calls="z", tokens=7),
            result("rz", "a3", "z"),
            user("skill", "rz", isMeta=True),
            result("ry", "a2", "y"),
            line("attachment", "link", "ry", attachment={"type": "todo"}),
            reply("end", "link"),
        ],
    )
    assert seen(session) == [["u"], ["u", "", "rx", "rz", "ry", "skill"]]
    assert inputs(session) == [7, 10]
    assert session.history[5].origin == "injected"
    assert not unpaired(session.messages)
    assert not session.checkpoints


def test_calls_on_a_dead_branch_count_and_saw_that_branch(tmp_path):
    rewound = [user("other", "a1"), reply("a3", "other"), user("back", "r"), reply("a4", "back")]
    session = read(tmp_path, [*OPENING, *rewound])
    assert seen(session)[2:] == [["u1", "a1", "other"], ["u1", "a1", "u2", "", "r", "back"]]
    assert texts(session.history) == ["u1", "a1", "u2", "", "r", "other", "a3", "back", "a4"]
    assert {checkpoint.by for checkpoint in session.checkpoints} == {"claude-code rewind"}


@pytest.mark.parametrize(
    ("metadata", "before", "parent", "expected"),
    [
        ({}, "r", "s", ["s"]),
        ({"preservedMessages": {"anchorUuid": "s", "uuids": ["a2", "r"]}}, "r", "s", ["s", "", "r"]),
        ({"preservedMessages": {"anchorUuid": "s", "uuids": ["a2", "r"]}}, "u2", "r", ["s", "", "r"]),
        (
            {"preservedSegment": {"headUuid": "u2", "anchorUuid": "s", "tailUuid": "r"}},
            "r",
            "r",
            ["s", "u2", "", "r"],
        ),
        (
            {"preservedSegment": {"headUuid": "u1", "anchorUuid": "b", "tailUuid": "a1"}},
            "a1",
            "s",
            ["u1", "a1", "s"],
        ),
    ],
)
def test_a_compaction_is_a_checkpoint(tmp_path, metadata, before, parent, expected):
    summary = user("s", "b", isCompactSummary=True)
    session = read(tmp_path, [*OPENING, boundary("b", before, **metadata), summary, reply("a3", parent)])
    assert seen(session)[-1] == expected
    assert texts(session.history) == ["u1", "a1", "u2", "", "r", "a3"]
    (checkpoint,) = session.checkpoints
    assert [session.nodes[node].origin for node in checkpoint.replacement] == ["checkpoint"]
    assert not session.open_compactions


def test_a_rewind_can_cross_a_compaction_both_ways(tmp_path):
    compacted = [boundary("b", "r"), user("s", "b", isCompactSummary=True), reply("a3", "s")]
    session = read(tmp_path, [*OPENING, *compacted, reply("a4", "u2"), reply("a5", "a3")])
    assert seen(session)[2:] == [["s"], ["u1", "a1", "u2"], ["s", "a3"]]


def test_lines_written_again_are_not_calls_again(tmp_path):
    again = [
        boundary("b", "r"),
        user("s", "b", isCompactSummary=True),
        reply("copy", "s", id="a2", calls="t"),
    ]
    session = read(tmp_path, [*OPENING, *OPENING, *again, result("r2", "copy", "t"), reply("a3", "r2")])
    assert seen(session) == [["u1"], ["u1", "a1", "u2"], ["s", "", "r2"]]


def test_a_fork_does_not_count_what_it_copied(tmp_path):
    copied = [entry | {"forkedFrom": {"sessionId": "parent"}} for entry in OPENING]
    assert seen(read(tmp_path, [*copied, reply("a3", "r")])) == [["u1", "a1", "u2", "", "r"]]


def test_a_microcompaction_blanks_results(tmp_path):
    clearing = line(
        "system", "m", "r", subtype="microcompact_boundary", microcompactMetadata={"compactedToolIds": ["t"]}
    )
    session = read(tmp_path, [*OPENING, clearing, reply("a3", "m")])
    assert seen(session)[-1][-1] == CLEARED
    assert "r" in texts(session.history)


def test_local_replies_are_not_calls(tmp_path):
    error = reply("error", "r", model="<synthetic>", isApiErrorMessage=True)
    session = read(tmp_path, [*OPENING, error, reply("local", "error", model="<synthetic>")])
    assert len(session.calls) == 2
    assert texts(session.messages)[-2:] == ["r", "local"]


def test_only_the_last_call_stays_unanswered(tmp_path):
    session = read(tmp_path, [*OPENING[:-1], user("u3", "a2"), reply("a3", "u3", calls="last")])
    assert unpaired(session.messages) == ["tool call 'last' has no result"]
    assert "empty" in session.notes[0]


def test_a_log_that_lost_its_start_is_valid_and_says_so(tmp_path):
    session = read(tmp_path, [OPENING[-1], reply("a3", "r")])
    assert [message.origin for message in session.messages] == ["observation", None]
    assert "missing" in session.notes[0]


def test_a_prompt_typed_during_a_turn_is_a_prompt(tmp_path):
    queued = line("attachment", "q", "r", attachment={"type": "queued_command", "prompt": "also this"})
    session = read(tmp_path, [*OPENING, queued, user("i", "q", "[Request interrupted by user]")])
    assert texts(message for message in session.messages if message.is_prompt) == ["u1", "u2", "also this"]


def test_images_and_opaque_thinking_are_not_text(tmp_path):
    image, answer = {"type": "image", "source": {"data": "AAAA"}}, reply("a", "u")
    answer["message"]["content"].insert(0, {"type": "redacted_thinking", "data": "BBBB"})
    session = read(tmp_path, [user("u", None, [image]), answer])
    assert [message.characters for message in session.messages] == [0, 1]
    assert session.messages[0].attachments == (image,)


def test_unknown_types_are_counted_and_keep_the_chain(tmp_path):
    known = [{"type": "summary", "summary": "x"}, {"type": "file-history-snapshot"}]
    session = read(tmp_path, [*known, {"type": "new"}, *OPENING, line("new", "n", "r"), reply("a3", "n")])
    assert (session.skipped, len(seen(session)[-1])) == ({"new": 2}, 5)


def subagent(name):
    return [user(f"{name}-u", None, isSidechain=True), reply(f"{name}-a", f"{name}-u", isSidechain=True)]


def test_subagents_inline_beside_and_nested(tmp_path):
    one, two = subagent("one"), subagent("two")
    log = write(tmp_path / "s.jsonl", [*OPENING[:-1], one[0], two[0], one[1], two[1], OPENING[-1]])
    write(tmp_path / "agent-beside.jsonl", subagent("beside"))
    write(tmp_path / "agent-foreign.jsonl", [entry | {"sessionId": "other"} for entry in subagent("foreign")])
    nested = write(tmp_path / "s/subagents/workflows/1/agent-nested.jsonl", subagent("nested"))
    session = read_session(log)
    assert {name: texts(thread.messages)[-1] for name, thread in session.threads.items()} == {
        "subagent-1": "one-a",
        "subagent-2": "two-a",
        "beside": "beside-a",
        "nested": "nested-a",
    }
    assert len(session.calls) == 2
    assert seen(read_session(nested)) == [["nested-u"]]


def test_a_chain_far_longer_than_the_recursion_limit(tmp_path):
    chain = [user(str(at), str(at - 1) if at else None) for at in range(5_000)]
    session = read(tmp_path, [*chain, user("new root", None), reply("a", "4999")])
    assert len(session.requests()[0]) == 5_000


def test_results_written_before_their_calls(tmp_path):
    log = [
        user("u", None),
        result("r2", "a2", "t2"),
        result("r1", "a1", "t1"),
        reply("a1", "u", id="a", calls="t1"),
        reply("a2", "a1", id="a", calls="t2"),
        reply("b", "r2"),
    ]
    session = read(tmp_path, log)
    assert (seen(session)[-1], session.notes, session.checkpoints) == (["u", "", "r2", "r1"], [], [])


def attached(uuid, parent, kind, rendered=None, **fields):
    shown = {"rendered": [{"content": rendered}]} if rendered else {}
    return line("attachment", uuid, parent, attachment={"type": kind, **fields}, **shown)


def test_snapshots_give_the_system_prompt_and_tools_from_the_first_call(tmp_path):
    tool = {
        "name": "Read",
        "description": "d",
        "schema": {"name": "Read", "input_schema": {"type": "object"}},
    }
    log = [
        user("u", None),
        attached(
            "p1", "u", "prompt_snapshot", systemPrompt=["one", "__SYSTEM_PROMPT_DYNAMIC_BOUNDARY__", "two"]
        ),
        reply("a", "p1"),
        attached("p2", "a", "prompt_snapshot", systemPrompt=["one", "two"], tools=[tool]),
        user("again", None),
        reply("b", "again"),
        boundary("c", "b"),
        user("gist", "c", isCompactSummary=True),
        reply("d", "gist"),
        attached("p3", "d", "prompt_snapshot", systemPrompt=["new"]),
        reply("e", "p3"),
    ]
    session = read(tmp_path, log)
    system = "one\n\ntwo"
    assert seen(session) == [[system, "u"], [system, "again"], [system, "gist"], ["new", "gist", "d"]]
    assert [tool.parameters for tool in session.log[0].tools] == [{"type": "object"}]


def test_attachments_are_what_the_model_was_sent(tmp_path):
    log = [
        reply("a", None, calls="t"),
        attached("x", "a", "skill_listing", "as rendered", content="raw"),
        result("r", "a", "t"),
        attached("y", "r", "edited_text_file", snippet="snippet"),
        attached("z", "y", "hook_success", stdout="for the screen"),
        attached("q", "z", "queued_command", "<system-reminder>typed</system-reminder>", prompt="typed"),
    ]
    assert [(message.text, message.origin) for message in read(tmp_path, log).messages[1:]] == [
        ("r", None),
        ("as rendered", "injected"),
        ("snippet", "injected"),
        ("<system-reminder>typed</system-reminder>", None),
    ]


def test_each_billed_iteration_is_a_call(tmp_path):
    passes = [("compaction", 900), ("message", 30), ("advisor_message", 70), ("message", 40)]
    answer = reply("a", None)
    answer["message"]["usage"] = {
        "input_tokens": 70,
        "speed": "fast",
        "iterations": [
            {"type": kind, "input_tokens": tokens, "model": "wise" if tokens == 70 else None}
            for kind, tokens in passes
        ],
    }
    *calls, _ = read(tmp_path, [answer]).log
    assert [(call.purpose, call.model, call.usage.input_tokens, call.usage.fast) for call in calls] == [
        ("summary", "claude-x", 900, True),
        ("iteration", "claude-x", 30, True),
        ("advisor", "wise", 70, False),
        ("agent", "claude-x", 40, True),
    ]


def test_a_call_has_the_time_of_its_last_input_unless_that_is_long_past(tmp_path):
    log = [user("u", None), reply("a", "u", calls="t"), result("r", "a", "t"), reply("b", "r")]
    timed = [
        line | {"timestamp": f"1970-01-01T00:{at:02}:00Z"}
        for at, line in zip((1, 2, 3, 50), log, strict=True)
    ]
    assert [call.time for call in read(tmp_path, timed).calls] == [60, 3000]


@pytest.mark.parametrize(("field", "value"), [("message", None), ("uuid", None), ("parentUuid", ["PRIVATE"])])
def test_a_damaged_line_is_named_with_its_field_and_never_quoted(tmp_path, field, value):
    with pytest.raises(FileError, match=f"damaged at line 3: .*{field}") as raised:
        read(tmp_path, [*OPENING[:2], {**OPENING[2], field: value}, *OPENING[3:]])
    assert "PRIVATE" not in str(raised.value)


def test_replies_that_a_gateway_gave_one_id_are_calls_of_their_own(tmp_path):
    lines = [
        user("u", None),
        reply("a1", "u", id="same", calls="x", tokens=10),
        result("rx", "a1", "x"),
        reply("a2", "rx", id="same", tokens=20),
        user("v", "a2"),
        reply("a3", "v", id="same", tokens=0),
        reply("a4", "a3", id="same", tokens=30),
    ]
    session = read(tmp_path, lines)
    assert inputs(session) == [10, 20, 30]
    assert seen(session)[-1] == ["u", "", "rx", "a2", "v"]
    subagent = [user("s", None, isSidechain=True), reply("b", "s", id="same", tokens=7, isSidechain=True)]
    write(tmp_path / "log" / "subagents" / "agent-a.jsonl", subagent)
    assert inputs(read(tmp_path, lines).threads["a"]) == [7]


@pytest.mark.parametrize("content", [b'{"type": "user", "uuid": "s", "par', b"\0" * 50])
def test_a_half_written_subagent_log_leaves_its_parent(tmp_path, content):
    file = write(tmp_path / "log" / "subagents" / "agent-a.jsonl", content)
    session = read(tmp_path, [user("u", None), reply("a", "u")])
    assert inputs(session) == [10]
    assert "half written" in session.notes[0]
    assert file.resolve() in session.sources
    assert len(list(read_sessions(tmp_path))) == 1
