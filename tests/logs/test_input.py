"""Files as people save them, and files that are torn, damaged, too large or no log at all."""

import json
import re

import pytest
import zstandard
from hypothesis import given
from hypothesis import strategies as st

from compressbench import read_session
from compressbench.errors import FileError
from compressbench.logs import records
from compressbench.session.edits import unpaired
from compressbench.session.session import Session, session_to_data
from compressbench.session.tokens import TokenCounter
from tests.logs import lines
from tests.logs.lines import dsh, frames, jsonl, node, read, reply, texts, user, write

LOG = [user("u", None, "你好\u2028世界"), reply("a", "u"), user("v", "a", "再见")]
TEXTS = ["你好\u2028世界", "a", "再见"]
CLEAN = jsonl(LOG)
PRETTY = json.dumps([entry["message"] | {"role": entry["type"]} for entry in LOG], indent=1).encode()


@pytest.mark.parametrize("clean", [CLEAN, PRETTY], ids=["lines", "document"])
@pytest.mark.parametrize(
    "save",
    [
        lambda data: b"\xef\xbb\xbf" + data,
        lambda data: b"\xef\xbb\xbf\r\n" + data.replace(b"\n", b"\r\n"),
        lambda data: data.replace(b"\n", b"\n\n  \n"),
        bytes.rstrip,
        zstandard.compress,
    ],
)
def test_a_file_as_people_save_it_reads_as_a_clean_one(tmp_path, clean, save):
    session = read_session(write(tmp_path / "我的 日志" / "a log.txt", save(clean)))
    assert (texts(session.messages), session.notes) == (["你好\u2028世界", "a", "再见"], [])
    assert session.name == "a log.txt"


def test_half_a_surrogate_pair_survives_reading_and_saving(tmp_path):
    session = read(tmp_path, json.dumps(user("u", None, "cut \ud83d")).encode())
    assert texts(read_session(session.save(tmp_path / "saved.json")).messages) == ["cut \ud83d"]


def test_a_last_line_torn_at_any_byte_is_left_out(tmp_path):
    for end in range(len(jsonl(LOG[:2])) + 1, len(CLEAN) - 1):
        session = read(tmp_path, CLEAN[:end])
        assert len(session.messages) == 2
        assert "line 3" in session.notes[0]
        assert (tmp_path / "log.jsonl").read_bytes() == CLEAN[:end]


@pytest.mark.parametrize("ending", [b"", b"\n"], ids=["glued", "alone"])
@pytest.mark.parametrize("at", [0, 1])
def test_a_line_torn_at_any_byte_costs_that_line(tmp_path, ending, at):
    torn = jsonl([user("x", "u", 'lost 丢\n"', isMeta=False)])
    for end in range(1, len(torn) - 1):
        session = read(tmp_path, jsonl(LOG[:at]) + torn[:end] + ending + jsonl(LOG[at:]))
        # Where a value was due, the record behind the tear cannot be told from that value.
        swallowed = not ending and torn[:end].rstrip().endswith(b":")
        kept = [text for number, text in enumerate(TEXTS) if not (swallowed and number == at)]
        assert texts(session.messages) == kept
        assert f"line {at + 1} is not whole" in session.notes[-1]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.replace(b"\n", b"", 1),
        CLEAN.replace(b"\n", b""),
        CLEAN.replace(b"\n", b"\n\0\0\0", 1),
        json.dumps(LOG).encode(),
        json.dumps(LOG, indent=2).encode(),
        b"[\n" + CLEAN.rstrip().replace(b"\n", b",\n") + b"\n]",
        "\n".join(json.dumps(line, indent=2) for line in LOG).encode(),
    ],
    ids=["two glued", "all glued", "padded", "array", "indented array", "array in lines", "indented"],
)
def test_whole_records_are_read_however_they_are_laid_out(tmp_path, content):
    session = read(tmp_path, content)
    assert (session.log, session.notes) == (read(tmp_path, CLEAN).log, [])


@pytest.mark.parametrize(
    "log",
    [
        [lines.meta(), lines.said("user", "u"), lines.said("user", "v")],
        dsh(node("user", "u"), node("user", "v")),
    ],
    ids=["codex", "dsh"],
)
def test_any_line_may_be_the_torn_one(tmp_path, log):
    for at, kept in enumerate([["u", "v"], ["v"], ["u"]]):
        session = read(tmp_path, jsonl(log[:at]) + jsonl([log[at]])[:25] + b"\n" + jsonl(log[at + 1 :]))
        assert texts(message for message in session.messages if message.is_prompt) == kept


def test_a_last_frame_torn_at_any_byte_keeps_whole_lines(tmp_path):
    *whole, last = frames(dsh(node("user", "u"), node("user", "v")))
    for end in range(1, len(last)):
        session = read(tmp_path, b"".join(whole) + last[:end])
        only_the_checksum_is_cut = end >= len(last) - 4
        assert texts(session.messages) == ["u", "v"][: 1 + only_the_checksum_is_cut]
        assert "torn" in session.notes[0]


def test_no_damaged_byte_in_a_middle_frame_changes_the_session_silently(tmp_path):
    first, middle, last = frames(dsh(node("user", "u" * 50), node("user", "v")))
    refusals = []
    for at in range(len(middle)):
        damaged = first + middle[:at] + bytes([middle[at] ^ 0x10]) + middle[at + 1 :] + last
        try:
            assert texts(read(tmp_path, damaged).messages) == ["u" * 50, "v"]
        except FileError as error:
            refusals.append(str(error))
    assert len(refusals) > len(middle) - 5
    assert all("damaged at zstd frame 2" in refusal for refusal in refusals)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"\n \n", "is empty"),
        (b"Dear diary,\n", "no log.*line 1"),
        (b'{"name": "a package"}', "no log"),
        (b"[1, 2]", "no log"),
        (b"\x89PNG\r\n\x1a\n\0\0", "binary"),
        (bytes(500), "binary"),
        (CLEAN.decode().encode("utf-16"), "not UTF-8"),
        (CLEAN.replace("再见".encode(), b"caf\xe9"), r"not UTF-8 text \(line 3\)"),
        (PRETTY.replace(b'"a"', b'"\xe9"'), r"not UTF-8 text \(line 7\)"),
        (PRETTY[:-20], "line 2. is not JSON"),
        (CLEAN + b"junk\n" * 2000, "most of the lines up to here are not JSON"),
        (jsonl([LOG[0], 7, LOG[1]]), "damaged at line 2"),
        (jsonl([LOG[0], LOG[1] | {"message": {}}, LOG[2]]), "line 2: the field 'content' is missing"),
        (CLEAN + b"[" * 100_000 + b"]" * 100_000, "nested more than 200 levels deep at line 4"),
        (jsonl([user("u", None, [{"x": json.loads("[" * 300 + "]" * 300)}])]), "nested more than 200"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_error_names_the_file_and_the_cause(tmp_path, content, cause):
    with pytest.raises(FileError, match=rf"log\.jsonl .*{cause}"):
        read(tmp_path, content)


def test_a_missing_file_and_a_plain_folder(tmp_path):
    with pytest.raises(FileError, match=r"cannot read .*absent"):
        read_session(tmp_path / "absent")
    with pytest.raises(FileError, match="is a folder"):
        read_session(tmp_path)


def test_size_limits(tmp_path, monkeypatch):
    monkeypatch.setattr(records, "MAX_BYTES", 2**20)
    monkeypatch.setattr(records, "MAX_DECOMPRESSED_BYTES", 2**20)
    large = CLEAN + b"\n" * 2**21
    with pytest.raises(FileError, match="is 2 MiB; the limit is 1 MiB"):
        read(tmp_path, large)
    with pytest.raises(FileError, match="once decompressed; the limit is 1 MiB"):
        read(tmp_path, zstandard.compress(large))


CALL = {"id": "c", "function": {"name": "f", "arguments": "{}"}}
EVERY_FORMAT = [
    [
        user("u", None),
        reply("a", "u", calls="t", timestamp="2026-01-01T00:00:00Z"),
        lines.result("r", "a", "t"),
        lines.boundary("b", "r", preservedMessages={"uuids": ["a", "r"]}),
        user("s", "b", isCompactSummary=True),
        reply("side", None, isSidechain=True, agentId="x"),
    ],
    [
        lines.meta(),
        lines.codex("turn_context", model="m"),
        lines.item("function_call", call_id="c", name="f", arguments="{}"),
        lines.count(1, 1),
        lines.item("function_call_output", call_id="c", output="o"),
        lines.codex("compacted", message="s", replacement_history=[lines.said("user", "s")["payload"]]),
    ],
    dsh(
        lines.event("request/header", header={"system": "s", "tools": [{"name": "f", "parameters": {}}]}),
        node("assistant", "a", usage={"inputTokens": 1}),
        lines.event("compaction/start", compactionId="x"),
        node("user", "s", replaces=(1, 1)),
    ),
    [
        {
            "schema_version": "ATIF-v1",
            "steps": [{"source": "agent", "message": "a", "metrics": {"cost_usd": 1}}],
        }
    ],
    [{"trajectory": [], "history": [{"role": "tool", "content": "o", "tool_call_ids": ["c"], "agent": "a"}]}],
    [
        {
            "model": "m",
            "tools": [CALL],
            "messages": [{"role": "assistant", "content": "a", "tool_calls": [CALL]}],
        }
    ],
    [
        {"type": "session", "version": 3, "id": "s", "timestamp": "2026-01-01T00:00:00Z"},
        lines.pi(
            "a",
            None,
            "assistant",
            [{"type": "toolCall", "id": "c", "name": "f", "arguments": {}}],
            usage={"input": 1},
        ),
        lines.pi("r", "a", "toolResult", "out", toolCallId="c"),
        {"type": "compaction", "id": "c", "parentId": "r", "summary": "s", "firstKeptEntryId": "a"},
    ],
    [{"sessionId": "s", "projectHash": "p"}, lines.gemini("a", result="out"), {"$rewindTo": "a"}],
    [
        [
            {
                "type": "ai",
                "data": {"type": "ai", "content": "a", "tool_calls": [{"id": "c", "name": "f", "args": {}}]},
            }
        ]
    ],
    [
        [
            {"kind": "request", "instructions": "i", "parts": [{"part_kind": "user-prompt", "content": "u"}]},
            {
                "kind": "response",
                "parts": [{"part_kind": "tool-call", "tool_name": "f", "tool_call_id": "c"}],
            },
        ]
    ],
    [
        [
            {
                "role": "user",
                "content": [{"toolResult": {"toolUseId": "c", "content": [{"json": {"a": 1}}]}}],
            },
            {"type": "function_call", "call_id": "c", "name": "f", "arguments": "{}"},
            {
                "role": "assistant",
                "content": "a",
                "usage": {"iterations": [{"type": "compaction", "input_tokens": 1}]},
            },
        ]
    ],
    [
        lines.line(
            "attachment",
            "p",
            None,
            attachment={
                "type": "prompt_snapshot",
                "systemPrompt": ["s"],
                "tools": [{"name": "f", "schema": {}}],
            },
        ),
        lines.line("attachment", "q", "p", attachment={"type": "x"}, rendered=[{"content": "r"}]),
    ],
    [session_to_data(Session.from_messages([{"role": "assistant", "content": "a"}]))],
]
WRONG = [None, 7, -1e400, True, "CANARY", 8675309, [], ["CANARY"], {}, {"type": 7}, {"type": "CANARY"}]


def places(value):
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


@pytest.mark.parametrize("log", EVERY_FORMAT)
def test_a_wrong_value_anywhere_gives_a_file_error_or_a_sound_session(tmp_path, log):
    log, refused = json.loads(json.dumps(log)), 0
    for holder, key in list(places(log)):
        right = holder[key]
        for holder[key] in WRONG:
            try:
                session = read(tmp_path, log)
            except FileError as error:
                refused += 1
                assert not re.search("CANARY|8675309", str(error))  # noqa: PT017
            else:
                own_words = "schema" in log[0]  # a saved session's name and notes are its owner's
                assert own_words or not re.search("CANARY|8675309", str([session.name, session.notes]))
                TokenCounter().request(session.nodes, session.tools)
                assert all(isinstance(call.model, str | None) for call in session.calls)
        holder[key] = right
    assert refused


@given(st.lists(st.tuples(st.sampled_from("uacrb"), st.integers(0, 3)), min_size=1, max_size=25))
def test_any_claude_code_tree_gives_valid_requests_and_counts_each_reply(tmp_path_factory, steps):
    log = [user("0", None)]
    for at, (kind, back) in enumerate(steps, 1):
        uuid, parent = str(at), str(max(at - 1 - back, 0))
        log.append(
            {
                "u": user(uuid, parent),
                "a": reply(uuid, parent),
                "c": reply(uuid, parent, calls=f"t{at}"),
                "r": lines.result(uuid, parent, f"t{parent}"),
                "b": lines.boundary(uuid, parent, preservedMessages={"uuids": [parent, str(at - 1)]}),
            }[kind]
        )
    session = read(tmp_path_factory.getbasetemp(), log)
    assert len(session.calls) == sum(kind in "ac" for kind, _ in steps)
    assert not any(map(unpaired, session.requests()))
