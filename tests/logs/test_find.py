import pickle
import runpy
from pathlib import Path

import pytest
import zstandard

from compressbench import read_sessions
from compressbench.errors import FileError
from compressbench.logs.find import find_logs
from compressbench.logs.records import Records
from compressbench.session.edits import unpaired
from tests.logs.lines import dsh, jsonl, meta, node, reply, said, seen, texts, user, write

FIXTURES = Path(__file__).parents[2] / "fixtures"
LOG = [user("u", None), reply("a", "u")]


def names(paths):
    return [source.name for source in find_logs(paths)]


def test_a_walk_lists_logs_once_and_nothing_else(tmp_path):
    log = write(tmp_path / "-home-me-project" / "b.jsonl", LOG)
    write(tmp_path / "-home-me-project" / "a.json", [[{"role": "user", "content": "u"}]])
    write(tmp_path / "sessions-index.json", [{"entries": []}])
    write(tmp_path / "titles.jsonl", [{"type": "summary"}])
    write(tmp_path / "empty.jsonl", b"")
    write(tmp_path / "notes.md", b"# Notes")
    (log.parent / "loop").symlink_to(tmp_path)
    (log.parent / "link.jsonl").symlink_to(log)
    assert names([tmp_path, log, log.parent]) == ["a.json", "b.jsonl"]


def test_names_gain_folders_only_to_differ(tmp_path):
    for name in ("one/agent/log.jsonl", "two/agent/log.jsonl", "two/other.jsonl"):
        write(tmp_path / name, [user("u", None, name)])
    sources = pickle.loads(pickle.dumps(find_logs(str(tmp_path))))
    assert [source.read().name for source in sources] == [
        "one/agent/log.jsonl",
        "other.jsonl",
        "two/agent/log.jsonl",
    ]
    assert str(tmp_path) not in repr(sources)


def test_unreadable_files_raise_only_when_read(tmp_path):
    write(tmp_path / "logs" / "binary.jsonl", b"\xff\x00")
    sources = find_logs([tmp_path / "logs", tmp_path / "absent", write(tmp_path / "named.json", b"{}")])
    assert len(sources) == 3
    for source in sources:
        with pytest.raises(FileError, match=source.name):
            source.read()


def test_claude_code_subagents_belong_to_their_session(tmp_path):
    def subagent(name, session):
        return [user(name, None, isSidechain=True, sessionId=session)]

    write(tmp_path / "s.jsonl", LOG)
    write(tmp_path / "agent-beside.jsonl", subagent("beside", "s"))
    write(tmp_path / "s/subagents/agent-nested.jsonl", subagent("nested", "s"))
    write(tmp_path / "agent-orphan.jsonl", subagent("orphan", "deleted"))
    orphan, source = find_logs(tmp_path)
    assert (orphan.name, list(source.read().threads)) == ("agent-orphan.jsonl", ["beside", "nested"])


def test_a_resumed_claude_code_session_does_not_count_its_copy(tmp_path):
    first, second = (f"{digit * 8}-0000-0000-0000-000000000000" for digit in "21")
    write(tmp_path / f"{first}.jsonl", [line | {"sessionId": first} for line in LOG])
    write(tmp_path / f"{second}.jsonl", [line | {"sessionId": second} for line in [*LOG, reply("b", "a")]])
    assert [seen(source.read()) for source in find_logs(tmp_path)] == [[["u", "a"]], [["u"]]]


def test_codex_subagents_join_their_parent_if_it_is_there(tmp_path):
    def spawned(id, parent):
        return [
            meta(id, source={"subagent": {"thread_spawn": {"parent_thread_id": parent}}}),
            said("user", id),
        ]

    child = write(tmp_path / "1/child.jsonl", spawned("child", "root"))
    write(tmp_path / "1/grandchild.jsonl", spawned("grandchild", "child"))
    write(tmp_path / "2/root.jsonl", [meta("root")])
    write(tmp_path / "3/x.jsonl", spawned("x", "y"))
    write(tmp_path / "3/y.jsonl", spawned("y", "x"))
    assert names(tmp_path) == ["root.jsonl", "x.jsonl", "y.jsonl"]
    assert list(find_logs(tmp_path)[0].read().threads) == ["child", "grandchild"]
    assert names(child) == ["child.jsonl"]


def test_a_dsh_home(tmp_path):
    project = tmp_path / "sessions" / "--srv-ws--"
    write(project / "root/session.jsonl", dsh(node("user", "old"), id="root"))
    write(project / "root/session.v4.jsonl", dsh(node("user", "new"), id="root"))
    write(project / "child/session.v4.jsonl", dsh(id="child", parentSession="root", delegationDepth=1))
    write(project / "fork/session.v4.jsonl", dsh(id="fork", parentSession="root", delegationDepth=0))
    fork, root = (source.read() for source in find_logs(tmp_path))
    assert (fork.name, root.name, texts(root.messages), list(root.threads)) == (
        "fork",
        "root",
        ["new"],
        ["child"],
    )


def test_the_example_logs_are_what_their_script_writes(tmp_path):
    def contents(folder):
        return {path.relative_to(folder): list(Records(path)) for path in folder.rglob("*.jsonl*")}

    runpy.run_path(str(FIXTURES / "make_logs.py"))["main"](tmp_path)
    assert contents(tmp_path) == contents(FIXTURES / "logs")


def test_the_example_logs_read_cleanly():
    sessions = [source.read() for source in find_logs(FIXTURES / "logs")]
    assert [
        len(sessions),
        sum(len(s.threads) for s in sessions),
        sum(len(s.checkpoints) for s in sessions),
    ] == [22, 1, 3]
    for session in sessions:
        assert not (session.notes)
        assert not (session.skipped)
        assert not (unpaired(session.history))
        assert len(session.calls) >= 15
        assert max(len(message.text) for message in session.history) > 12_000
    largest = [max(call.usage.input_tokens for call in session.calls) for session in sessions]
    assert sum(100_000 < tokens < 400_000 for tokens in largest) == 10


def test_a_copy_counts_once_however_it_was_saved(tmp_path):
    grown = [*LOG, user("v", "a"), reply("b", "v")]
    write(tmp_path / "a-earlier.jsonl", LOG)
    write(tmp_path / "b.jsonl", grown)
    write(tmp_path / "c.jsonl.zst", zstandard.compress(jsonl(grown).replace(b"\n", b"\r\n")))
    write(tmp_path / "d.json", [grown])
    write(tmp_path / "other.jsonl", [LOG[0], reply("z", "u")])
    write(tmp_path / "a-earlier/subagents/agent-x.jsonl", [user("x", None, isSidechain=True)])
    found = find_logs(tmp_path)
    assert ([source.name for source in found], found.copies) == (["b.jsonl", "other.jsonl"], 3)
    assert list(found[0].read().threads) == ["x"]


def test_copies_that_went_on_differently_count_their_shared_calls_once(tmp_path):
    first = "11111111-0000-0000-0000-000000000000"
    for name in "xy":
        write(tmp_path / name / "full.jsonl", [user(first, None), reply("a", first), reply(name, "a")])
    assert [len(session.calls) for session in read_sessions(tmp_path)] == [2, 1]


def test_a_walk_says_what_it_could_not_read(tmp_path):
    write(tmp_path / "log.jsonl", LOG)
    for name in ("a.eval", "b.eval", "PRIVATE", "empty.json", "log/tool-results/t.txt", ".hidden"):
        write(tmp_path / name, b"")
    write(tmp_path / "events.jsonl", [{"type": "session.start"}])
    found = find_logs([tmp_path, tmp_path])
    assert found.unread == {
        ".eval (an Inspect evaluation log)": 2,
        "of no known type": 1,
        "empty": 1,
        "of JSON in no known log format": 1,
    }
    assert found.warnings[0].startswith(
        "5 files could not be read as a log: 2 .eval (an Inspect evaluation log), 1 "
    )
    with pytest.raises(FileError, match=r"no agent log.*1 \.txt"):
        read_sessions(write(tmp_path / "notes" / "a.txt", b"a").parent)


@pytest.mark.parametrize("layout", ["array", "lines", "lists"])
def test_a_file_of_many_sessions_is_parsed_once(tmp_path, layout):
    chats = [[{"role": "user", "content": "u"}, {"role": "assistant", "content": text}] for text in "aab"]
    episodes = [{"trial": at, "traj": chat} for at, chat in enumerate(chats)]
    file = write(tmp_path / "all.json", {"array": [episodes], "lines": episodes, "lists": chats}[layout])
    assert [session.to_messages() for session in read_sessions(file)] == chats
    sources = pickle.loads(pickle.dumps(find_logs(tmp_path)))
    file.unlink()
    assert [source.read().name for source in sources] == ["all.json #1", "all.json #2", "all.json #3"]


def test_damage_late_in_a_file_of_many_is_named(tmp_path):
    good = {"schema_version": "ATIF-v1", "steps": []}
    with pytest.raises(FileError, match="line 3: the field 'steps' is missing"):
        list(read_sessions(write(tmp_path / "all.jsonl", [good, good, {"schema_version": "ATIF-v1"}])))
