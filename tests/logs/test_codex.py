import pytest

from compressbench import read_session, read_sessions
from compressbench.session.edits import unpaired
from compressbench.session.events import Call
from tests.logs.lines import codex, count, inputs, item, meta, read, said, seen, texts, write

CALL = item("function_call", call_id="c", name="shell", arguments="{}")
OUTPUT = item("function_call_output", call_id="c", output="out")
OPENING = [meta(), said("user", "<environment_context>"), said("user", "u"), CALL, count(10, 10), OUTPUT]
BEFORE = ["system", "<environment_context>", "u"]


def record(response, tokens):
    return codex("token_usage_record", response_id=response, usage={"input_tokens": tokens})


def summaries(session):
    return [e.usage.input_tokens for e in session.log if isinstance(e, Call) and e.purpose == "summary"]


@pytest.mark.parametrize(
    "turns",
    [
        [CALL, count(10, 10), OUTPUT, count(10, 10), said("assistant", "a"), count(20, 30)],
        [CALL, OUTPUT, count(10, 10), said("assistant", "a"), count(20, 30)],
        [count(10, 10), CALL, OUTPUT, count(20, 30), said("assistant", "a")],
        [
            CALL,
            record("1", 10),
            count(10, 10),
            OUTPUT,
            said("assistant", "a"),
            record("2", 20),
            count(20, 30),
        ],
        [
            CALL,
            count(10, 10),
            record("1", 10),
            OUTPUT,
            said("assistant", "a"),
            count(20, 30),
            record("2", 20),
        ],
    ],
)
def test_usage_finds_its_call_once_wherever_it_is_written(tmp_path, turns):
    nothing = codex("event_msg", type="token_count", info=None)
    session = read(
        tmp_path, [meta(), codex("turn_context", model="gpt-x"), said("user", "u"), nothing, *turns]
    )
    assert inputs(session) == [10, 20]
    assert seen(session) == [["system", "u"], ["system", "u", "", "out"]]
    assert {call.model for call in session.calls} == {"gpt-x"}


@pytest.mark.parametrize(
    ("output", "failed"),
    [
        ("Chunk ID: a1\nWall time: 0.1 seconds\nProcess exited with code 128\nOutput:\n", True),
        ("Chunk ID: a1\nWall time: 0.1 seconds\nProcess exited with code 0\nOutput:\nExit code: 1", False),
        ("Exit code: 2\nWall time: 0.1 seconds\nOutput:\n", True),
        ("apply_patch verification failed: no such lines", True),
        ('{"output":"no","metadata":{"exit_code":1,"duration_seconds":0.1}}', True),
        ('{"output":"yes","metadata":{"exit_code":0,"duration_seconds":0.1}}', False),
    ],
)
def test_a_results_header_tells_whether_the_tool_failed(tmp_path, output, failed):
    session = read(tmp_path, [*OPENING[:-1], item("function_call_output", call_id="c", output=output)])
    assert (session.history[-1].text, session.history[-1].is_error) == (output, failed)


def test_a_call_with_no_reply_does_not_shift_the_usage_of_later_ones(tmp_path):
    session = read(tmp_path, [*OPENING, count(20, 30), said("assistant", "a"), count(21, 51)])
    assert inputs(session) == [10, 20, 21]
    assert session.log[-2].usage.input_tokens == 21


def test_a_result_follows_its_call_and_encrypted_reasoning_is_no_text(tmp_path):
    reasoning = item("reasoning", summary=[], content=None, encrypted_content="x" * 99)
    session = read(
        tmp_path, [*OPENING[:-1], said("developer", "saved"), OUTPUT, reasoning, said("assistant", "a")]
    )
    assert seen(session)[-1] == [*BEFORE, "", "out", "saved"]
    assert not unpaired(session.messages)
    assert session.messages[-1].characters == 1
    assert texts(message for message in session.messages if message.is_prompt) == ["u"]


@pytest.mark.parametrize("logged_reply", [[], [said("assistant", "the gist")]])
@pytest.mark.parametrize("has_history", [True, False])
def test_a_compaction_and_its_summarizer(tmp_path, logged_reply, has_history):
    kept = [said("user", text)["payload"] for text in [*BEFORE[1:], "Summary: the gist"]]
    compacted = codex(
        "compacted", message="Summary: the gist", replacement_history=kept if has_history else None
    )
    after = [count(0, 60), codex("event_msg", type="context_compacted"), said("assistant", "a"), count(5, 65)]
    session = read(tmp_path, [*OPENING, *logged_reply, count(50, 60), compacted, *after])
    assert seen(session) == [BEFORE, [*BEFORE, "Summary: the gist"]]
    assert (inputs(session), summaries(session)) == ([10, 5], [50])
    assert texts(session.history) == [*BEFORE, "", "out", "a"]
    assert [session.nodes[node].origin for node in session.checkpoints[0].replacement] == ["checkpoint"]


def test_an_encrypted_summary_is_empty_and_says_so(tmp_path):
    history = [said("user", "u")["payload"], {"type": "compaction", "encrypted_content": "x" * 99}]
    session = read(tmp_path, [*OPENING, codex("compacted", message="", replacement_history=history)])
    assert texts(session.messages) == ["system", "u", ""]
    assert "cannot be read" in session.notes[0]


def test_a_rolled_back_turn_was_paid_for(tmp_path):
    undone = [said("user", "oops"), said("assistant", "no"), count(20, 30)]
    rollback = codex("event_msg", type="thread_rolled_back", num_turns=1)
    session = read(tmp_path, [*OPENING, *undone, rollback, said("user", "u2"), said("assistant", "a")])
    assert inputs(session) == [10, 20, None]
    assert seen(session)[-1] == [*BEFORE, "", "out", "u2"]


@pytest.mark.parametrize("sign", ["ordinal", "turn id", "pause"])
def test_a_fork_does_not_count_what_it_copied(tmp_path, sign):
    def turn(time):
        return codex("turn_context", turn_id=f"019dbc0{time}-0000-7000" if sign == "turn id" else None)

    copied = [OPENING[0], turn(1), *OPENING[1:]]
    start = {"subagent_history_start_ordinal": 1 + len(copied)} if sign == "ordinal" else {}
    header = meta("019dbc02-0000-7000", forked_from_id="parent", **start)
    lines = [header, *copied, turn(3), said("assistant", "a"), count(20, 30)]
    for at, line in enumerate(lines):
        second = 9 if sign == "pause" and at > len(copied) else 0
        lines[at] = line | {"ordinal": at, "timestamp": f"2026-01-01T00:00:0{second}Z"}
    session = read(tmp_path, lines)
    assert (inputs(session), seen(session)) == ([20], [[*BEFORE, "", "out"]])


def test_unknown_types_are_counted(tmp_path):
    session = read(
        tmp_path, [*OPENING, codex("world_state"), item("ghost_snapshot"), codex("new"), item("newer")]
    )
    assert session.skipped == {"new": 1, "response_item/newer": 1}


@pytest.mark.parametrize(
    ("policy", "metadata", "sent_bytes"),
    [
        (None, None, 48_000),
        ({"mode": "bytes", "limit": 1000}, None, 1200),
        ({"mode": "tokens", "limit": 1000}, None, 4800),
        ({"mode": "tokens", "limit": 1000}, {"fallback_token_limit_override": 30}, 120),
    ],
)
def test_an_output_is_cut_as_codex_sends_it(tmp_path, policy, metadata, sent_bytes):
    output = item("function_call_output", call_id="c", output="头" * 100_000 + "尾" * 100_000)
    log = [*OPENING[:-1], codex("turn_context", truncation_policy=policy), output | {"metadata": metadata}]
    head, _, tail = read(tmp_path, log).messages[-1].text.split("…")
    assert (head, tail) == ("头" * (sent_bytes // 6), "尾" * (sent_bytes // 6))


def test_an_output_with_no_call_is_input_from_the_harness(tmp_path):
    session = read(tmp_path, [*OPENING, item("function_call_output", name="automation", output="wake up")])
    last = session.messages[-1]
    assert (last.role, last.origin, last.text, session.notes) == ("user", "injected", "wake up", [])


def test_history_base_is_followed_through_a_chain_and_billed_once(tmp_path):
    def rollout(day, name, lines, base=None, end=0):
        header = meta("t", history_base=base and {"thread_id": base, "end_ordinal_exclusive": end})
        numbered = [line | {"ordinal": at} for at, line in enumerate([header, *lines], end)]
        return write(tmp_path / f"sessions/2026/10/{day}/rollout-time-{name}.jsonl", numbered)

    def turn(name, tokens):
        return [said("user", name), said("assistant", name.upper()), count(tokens, tokens)]

    first = rollout("01", "t", turn("a", 1) + turn("undone", 2))
    rollout("02", "t_r1", turn("b", 3) + turn("undone", 4), "t", 4)
    last = rollout("03", "t_r2", turn("c", 5), "r1", 8)
    session = read_session(last)
    assert (seen(session), inputs(session)) == ([["system", "a", "A", "b", "B", "c"]], [5])
    assert [inputs(session) for session in read_sessions(tmp_path)] == [[1, 2], [3, 4], [5]]
    first.unlink()
    assert "was not found" in read_session(last).notes[0]


@pytest.mark.parametrize("place", ["before", "after", "within", "behind an unbilled reply", "with its items"])
def test_a_compaction_finds_the_call_that_it_names(tmp_path, place):
    own = record("own", 50)
    compacted = codex("compacted", replacement_history=[], compaction_response_id="own")
    within = codex("compacted", **compacted["payload"], latest_token_usage_record=own["payload"])
    first, *turns = {
        "before": [10, own, within],
        "after": [10, compacted, own],
        "within": [10, within],
        "behind an unbilled reply": [None, own, compacted],
        "with its items": [
            10,
            said("assistant", "s") | {"metadata": {"compaction_output": True}},
            own,
            compacted,
        ],
    }[place]
    billed = [record("1", first)] if first else []
    session = read(tmp_path, [meta(), CALL, *billed, OUTPUT, *turns, said("assistant", "a"), record("2", 5)])
    assert (inputs(session), summaries(session)) == ([first, 5], [50])
    assert "s" not in texts(session.history)


def test_a_call_has_the_time_of_its_last_input(tmp_path):
    log = [meta(), said("user", "u"), CALL, count(1, 1), OUTPUT, said("assistant", "a"), count(2, 3)]
    timed = [line | {"timestamp": f"1970-01-01T00:0{at}:00Z"} for at, line in enumerate(log)]
    assert [call.time for call in read(tmp_path, timed).calls] == [60, 240]
