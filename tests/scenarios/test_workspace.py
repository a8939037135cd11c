import asyncio
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from compressbench import Case
from compressbench.message import ToolCall
from compressbench.scenarios import workspace
from compressbench.scenarios.workspace import Workspace

FILES = {"a.txt": "one\ntwo\nthree\n", "docs/说明 书.md": "端口\n", "docs/long.txt": "a" * 5000 + "!"}
CASE = Case(task="?", files=FILES, unreadable={"logo.png": "logo.png is a binary file"})


def run(tool, arguments, case=CASE, stash=None):
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    return asyncio.run(Workspace(case, stash).run(ToolCall("id", tool, text)))


@pytest.mark.parametrize(
    ("tool", "arguments", "expected"),
    [
        ("list", "", "a.txt\ndocs/long.txt\ndocs/说明 书.md\nlogo.png"),
        ("list", {"path": "./docs/"}, "docs/long.txt\ndocs/说明 书.md"),
        ("read", {"path": "a.txt", "limit": None}, FILES["a.txt"]),
        ("read", {"path": "docs\\说明 书.md"}, "端口\n"),
        ("read", {"path": "a.txt", "offset": 2}, "two\nthree\n"),
        ("read", {"path": "a.txt", "offset": "2", "limit": 1.0}, "two\n"),
        ("read", {"path": "a.txt", "offset": 0, "limit": 1}, "one\n"),
        ("grep", {"pattern": "^t|端"}, "a.txt:2: two\na.txt:3: three\ndocs/说明 书.md:1: 端口"),
        ("grep", {"pattern": "!", "path": "docs"}, f"docs/long.txt:1: {FILES['docs/long.txt']}"),
        ("grep", {"pattern": "one", "path": "docs"}, "No line matches."),
    ],
)
def test_results(tool, arguments, expected):
    result = run(tool, arguments)
    assert (result.role, result.tool_call_id, result.is_error, result.text) == ("tool", "id", False, expected)


@pytest.mark.parametrize(
    "path", ["/a.txt", "../a.txt", "docs/../a.txt", "C:\\a.txt", "c:a", "\\\\x\\a", "~/a"]
)
@pytest.mark.parametrize("tool", ["list", "read", "grep"])
def test_paths_that_leave_the_folder_are_refused(tool, path):
    result = run(tool, {"path": path} | ({"pattern": "."} if tool == "grep" else {}))
    assert result.is_error
    assert "outside the folder" in result.text


@pytest.mark.parametrize(
    ("tool", "arguments", "message"),
    [
        ("write", {}, "the tools are list, read, grep"),
        ("read", '{"path": "a', "one JSON object"),
        pytest.param("read", "[" * 100_000, "one JSON object", id="nested"),
        ("read", {}, "path is required"),
        ("read", {"file": "a.txt"}, "no argument 'file'"),
        ("read", {"path": 5}, "must be a string"),
        ("read", {"path": "a.txt", "limit": True}, "whole number"),
        ("read", {"path": "a.txt", "limit": 0}, "at least 1"),
        ("read", {"path": "a.txt", "offset": 4}, "has 3 lines"),
        ("read", {"path": "b.txt"}, "no file or folder 'b.txt'"),
        ("read", {"path": "docs"}, "is a folder"),
        ("read", {"path": "logo.png"}, "logo.png is a binary file"),
        ("grep", {"pattern": ".", "path": "logo.png"}, "logo.png is a binary file"),
        ("grep", {"pattern": "(?R)"}, "recursive patterns"),
        ("grep", {"pattern": "("}, "not a valid regular expression"),
        ("grep", {"pattern": "((a{1000}){1000}){1000}"}, "repeat counts are too large"),
        ("grep", {"pattern": f"({'a|b' * 20}){{20000}}"}, "repeat counts are too large"),
        ("grep", {"pattern": "(?x)((a{1 000}){1 000}){1#\n000}"}, "repeat counts are too large"),
        ("grep", {"pattern": "(?:#((a{1000}){1000}){1000})\n"}, "repeat counts are too large"),
    ],
)
def test_a_bad_call_goes_back_to_the_model(tool, arguments, message):
    result = run(tool, arguments)
    assert result.is_error
    assert message in result.text


def test_a_pattern_that_would_hang_times_out(monkeypatch):
    monkeypatch.setattr(workspace, "GREP_SECONDS", 0.05)
    assert "timed out" in run("grep", {"pattern": "(a|aa)+$"}).text


@given(
    st.sampled_from(["list", "read", "grep"]),
    st.dictionaries(
        st.sampled_from(["path", "pattern", "offset", "limit"]),
        st.sampled_from(list(FILES)) | st.text("a.()[]{}?*+\\/1", max_size=8) | st.integers() | st.floats(),
    ),
)
def test_no_call_raises(tool, arguments):
    assert run(tool, arguments).role == "tool"


def test_the_stash_is_live_and_only_read_serves_it():
    stash = {}
    tools = Workspace(CASE, stash)
    stash["omitted/1"] = "first\nsecond\n"
    assert (
        asyncio.run(tools.run(ToolCall("id", "read", '{"path": "omitted/1", "offset": 2}'))).text
        == "second\n"
    )
    assert "omitted" not in run("list", {}, stash=stash).text
    assert run("grep", {"pattern": "second"}, stash=stash).text == "No line matches."


def test_a_large_folder_is_listed_one_level_at_a_time():
    case = Case(task="?", files={"top.txt": ""} | {f"src/{n % 2}/{n}.txt": "" for n in range(300)})
    assert run("list", {}, case).text == "src/ (300 files)\ntop.txt"
    assert run("list", {"path": "src"}, case).text == "src/0/ (150 files)\nsrc/1/ (150 files)"


def test_a_renamed_tool_answers_only_to_its_new_name():
    case = CASE.replace(tool_names={"read": "fetch"})
    assert [tool.name for tool in Workspace(case).tools] == ["list", "fetch", "grep"]
    assert run("fetch", {"path": "a.txt"}, case).text == FILES["a.txt"]
    assert run("read", {"path": "a.txt"}, case).is_error
