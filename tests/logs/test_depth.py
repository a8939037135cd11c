import json

import pytest
import zstandard

import compressbench as cb
from compressbench.errors import FileError
from tests.logs.lines import jsonl, user

CHAT = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Hi"}]


def nested(levels):
    return json.loads("[" * levels + "]" * levels)


def claude_code(levels):
    return jsonl([user("a", None, "Hello"), user("b", "a", "Again") | {"unread": nested(levels - 1)}])


def document(levels, **layout):
    return json.dumps({"messages": CHAT, "unread": nested(levels - 1)}, **layout).encode()


FILES = {
    "a field that the reader skips": claude_code,
    "zstd": lambda levels: zstandard.compress(claude_code(levels)),
    "a line that only Python parses": lambda levels: claude_code(levels).replace(b"Again", rb"\ud800"),
    "one line": document,
    "indented": lambda levels: document(levels, indent=1),
    "an array": lambda levels: json.dumps([CHAT[0] | {"unread": nested(levels - 2)}, CHAT[1]]).encode(),
}


@pytest.mark.parametrize("form", FILES)
def test_200_levels_are_read_and_201_are_refused(tmp_path, form):
    file = tmp_path / "log.json"
    file.write_bytes(FILES[form](200))
    assert cb.read_session(file).messages[0].text == "Hello"
    file.write_bytes(FILES[form](201))
    with pytest.raises(FileError, match="nested more than 200 levels"):
        cb.read_session(file)


def test_brackets_in_text_are_no_nesting(tmp_path):
    file = tmp_path / "log.jsonl"
    file.write_bytes(jsonl([user("a", None, "[{" * 500)]))
    assert cb.read_session(file).messages[0].text == "[{" * 500


def test_a_log_at_the_limit_still_opens_once_it_is_saved(tmp_path):
    file = tmp_path / "log.jsonl"
    file.write_bytes(jsonl([user("a", None, [{"type": "odd", "value": nested(196)}])]))
    session = cb.read_session(file)
    session.threads["copy"] = cb.read_session(file)
    assert cb.read_session(session.save(tmp_path / "saved.json")).messages == session.messages
