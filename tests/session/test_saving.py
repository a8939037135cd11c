import json
import shutil
from pathlib import Path

import pytest

import compressbench as cb
from compressbench.errors import FileError

LOGS = Path(__file__).parents[2] / "fixtures" / "logs"
CHAT = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Hi"}]


@pytest.fixture
def log(tmp_path):
    return shutil.copytree(LOGS, tmp_path / "logs") / "audit-with-subagent.jsonl"


def refuses(session, path, log):
    before = log.read_bytes()
    with pytest.raises(FileError, match="read from that log"):
        session.save(path)
    return log.read_bytes() == before


def test_a_session_is_not_saved_over_its_log_by_any_name(log, tmp_path, monkeypatch):
    monkeypatch.chdir(log.parent)
    session = cb.read_session(log.name)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "link.json").symlink_to(log)
    (tmp_path / "hard.json").hardlink_to(log)
    (tmp_path / "folder").symlink_to(log.parent)
    folders = ("logs", "~/logs", "folder", "missing/../logs")
    for path in (log, "link.json", "hard.json", *(f"{folder}/{log.name}" for folder in folders)):
        assert refuses(session, path, log)


def test_a_session_and_its_threads_are_not_saved_over_each_others_logs(log):
    session = cb.read_session(log)
    (thread,) = session.threads.values()
    (thread_log,) = log.with_suffix("").rglob("*.jsonl")
    assert refuses(session, thread_log, thread_log)
    assert refuses(thread, thread_log, thread_log)
    assert refuses(thread, log, log)


def test_one_of_many_sessions_is_not_saved_over_the_file_of_them_all(tmp_path):
    file = tmp_path / "chats.jsonl"
    file.write_text(2 * (json.dumps({"messages": CHAT}) + "\n"), encoding="utf-8")
    first, second = cb.read_sessions(file)
    assert refuses(first, file, file)
    assert refuses(second, file, file)


def test_a_saved_session_can_be_saved_again_in_place(log, tmp_path):
    file = cb.read_session(log).save(tmp_path / "saved.json")
    assert str(tmp_path) not in file.read_text(encoding="utf-8")
    session = cb.read_session(file)
    session.append(cb.Message("user", "One more thing"))
    assert cb.read_session(session.save(file)).messages == session.messages


@pytest.mark.parametrize("name", ["session@1.json", "session@2.json"])
def test_a_session_saved_by_an_earlier_release_still_opens(name):
    session = cb.read_session(Path(__file__).parent / "data" / name)
    assert [message.role for message in session.messages] == ["user", *["assistant", "tool"] * 2, "assistant"]
    assert session.usage["cache_read_tokens"].tolist() == [15_697, 24_818, 25_160]
    assert session.usage["output_tokens"].tolist() == [38, 50, 62]
