import pytest

from compressbench import read_session
from compressbench.errors import FileError
from compressbench.logs.dsh import session_from_events
from compressbench.session.events import Call, CompactionEnd
from tests.logs.lines import dsh, event, frames, inputs, node, read, seen, texts, write

USAGE = {"inputTokens": 5, "cacheReadTokens": 20, "cacheWriteTokens": 100, "outputTokens": 1}
OPENING = [node("system", "system"), node("user", "u"), node("assistant", "a", usage=USAGE)]


def test_ranges_are_by_position_and_empty_nodes_hold_one():
    log = dsh(
        *OPENING,
        node("developer", ""),
        node("user", "u2"),
        node("user", "first", replaces=(1, 2)),
        node("assistant", "a2"),
        node("user", "second", replaces=(5, 3)),
        node("assistant", "a3"),
    )
    session = session_from_events(log)
    assert seen(session)[1:] == [["system", "first", "u2"], ["system", "second", "u2", "a2"]]
    assert texts(session.nodes[node] for node in session.originals(session.surface[1])) == ["u", "a"]
    assert inputs(session) == [125, None, None]


def test_brackets_pair_by_id_and_none_stays_open():
    summary = event("compaction/summary", compactionId="x", summary=[], model="cheap", usage=USAGE)
    starts = [event("compaction/start", compactionId=id) for id in "xy"]
    session = session_from_events(dsh(*OPENING, *starts, summary, event("compaction/end", compactionId="x")))
    ends = {entry.id: entry.error for entry in session.log if isinstance(entry, CompactionEnd)}
    assert (ends["x"], bool(ends["y"]), session.open_compactions) == (None, True, set())
    calls = [entry for entry in session.log if isinstance(entry, Call)]
    assert (calls[-1].purpose, calls[-1].model, calls[-1].usage.input_tokens) == ("summary", "cheap", 125)


@pytest.mark.parametrize(
    "log",
    [
        dsh(*OPENING, event("session/end-seed", inherited=True), node("assistant", "own")),
        dsh(*OPENING, node("assistant", "own"), version=0, seedLength=3),
    ],
)
def test_a_fork_does_not_count_what_it_copied(log):
    assert seen(session_from_events(log)) == [["system", "u", "a"]]


def test_v0_has_its_system_prompt_in_the_header_and_its_failures_in_chunks():
    failure = event("assistant/chunk", chunk={"type": "finish", "reason": {"kind": "error"}})
    first, second = (event("request/header", header={"system": system}) for system in ("one", "two"))
    session = session_from_events(
        dsh(node("user", "u"), first, failure, second, node("assistant", "a"), version=0)
    )
    assert seen(session) == [["one", "u"], ["two", "u"]]
    assert [call.failed for call in session.calls] == [True, False]


def test_a_folder_gives_its_highest_version(tmp_path):
    for name, text in [("session.jsonl", "v0"), ("session.v10.jsonl", "v10"), ("session.v3.jsonl", "v3")]:
        write(tmp_path / name, dsh(node("user", text), id="the-id"))
    session = read_session(tmp_path)
    assert (session.name, texts(session.messages)) == ("the-id", ["v10"])


def test_unknown_types_are_counted(tmp_path):
    assert read(tmp_path, dsh(event("new/thing"), event("step/start"), *OPENING)).skipped == {"new/thing": 1}


def test_a_lost_frame_is_damage(tmp_path):
    log = frames(dsh(*OPENING))
    with pytest.raises(FileError, match="line 3: the events just before this one are missing"):
        read(tmp_path, b"".join(log[:2] + log[3:]))


def test_a_replacement_of_nothing_and_a_newer_format_are_refused():
    with pytest.raises(FileError, match="event 5: it replaces an event that"):
        session_from_events(dsh(*OPENING, node("user", "x", replaces=(9, 9))))
    with pytest.raises(FileError, match="newer DSH format"):
        session_from_events(dsh(version=5))
