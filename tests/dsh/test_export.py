import json
from dataclasses import replace

import pytest

import compressbench as cb
from compressbench.errors import SessionError
from compressbench.message import ToolCall
from tests.dsh.stand_ins import SUMMARY, messages_stream
from tests.support.server import ModelServer, chat_messages, script


def long_session():
    messages = [cb.Message("system", "Be brief.")]
    for number in range(4):
        calls = tuple(ToolCall(f"call_{number}{side}", "read", '{"file_path": "a.md"}') for side in "ab")
        messages += [
            cb.Message("user", f"Question {number}\u2028问题"),
            cb.Message("assistant", tool_calls=calls, reasoning="Look first."),
            *(cb.Message("tool", f"result-{number} " * 300, tool_call_id=call.id) for call in calls),
            cb.Message("assistant", f"Answer {number}"),
        ]
    return cb.Session.from_messages(messages)


def resume(home, project, name, compress):
    """The request that DSH's own SDK and model adapter send next."""
    from deepseek_harness import DeepSeekHarness

    off = ["session-log-deepseek", "plugin-package-inventory-deepseek", "persistent-bash", "persistent-pwsh"]
    store = {"root": str(home / "sessions"), "compression": "zstd" if compress else "none"}
    rows = [*({"id": row, "disabled": True} for row in off), {"id": "sessions", "config": store}]
    (patch := home / "test.json").write_text(json.dumps(rows), encoding="utf-8")
    with (
        ModelServer(script(messages_stream("Resumed."))) as server,
        DeepSeekHarness(
            dsh_home=str(home),
            cwd=str(project),
            profile="sdk-minimal",
            patches=(str(patch),),
            base_url=server.url.removesuffix("/v1"),
            api_key="unused",
            env={"DSH_TELEMETRY_DISABLED": "1"},
            shutdown_timeout_seconds=10,
        ) as dsh,
    ):
        process = dsh.client._proc
        assert dsh.resume_session(name).run("Go on.").final_response == "Resumed."
    process.stdout.close()  # the SDK leaves these open
    process.stderr.close()
    return json.dumps(chat_messages(server.requests[0]), ensure_ascii=False)


@pytest.mark.extras
@pytest.mark.parametrize("compress", [True, False])
def test_dsh_resumes_a_squeezed_session(home, tmp_path, compress):
    (project := tmp_path / "我的 project 😀").mkdir()
    original = cb.dsh.export_session(long_session(), home, cwd=project, compress=compress)
    before = {file: file.read_bytes() for file in original.iterdir()}
    session = cb.read_session(original)
    with ModelServer(script(SUMMARY)) as server:
        assert cb.Squeeze(summarizer=server.model()).apply(session, 4000).spans > 0
    checkpoint = next(message for message in session.messages if message.origin == "checkpoint")

    squeezed = cb.dsh.export_session(session, home, cwd=project, compress=compress)
    request = resume(home, project, squeezed.name, compress)

    assert json.dumps(checkpoint.text, ensure_ascii=False)[1:-1] in request
    assert [text in request for text in ("result-0", "result-3", "Answer 3", "Go on.")] == [
        False,
        True,
        True,
        True,
    ]
    assert cb.read_session(squeezed).messages[-1].text == "Resumed."
    assert {file: file.read_bytes() for file in original.iterdir()} == before


@pytest.mark.extras
def test_dsh_resumes_a_session_from_elsewhere(home, tmp_path):
    messages = long_session().messages[1:-1]  # no system prompt, and it ends on a tool result
    messages.insert(5, cb.Message("system", "A late instruction."))
    folder = cb.dsh.export_session(cb.Session.from_messages(messages), home, cwd=tmp_path)
    request = resume(home, tmp_path, folder.name, compress=True)
    assert [text in request for text in ("A late instruction.", "result-3", "software engineer")] == [
        True
    ] * 3


def test_each_export_is_new_and_reads_back(home, tmp_path):
    session = long_session()
    folders = {cb.dsh.export_session(session, home, cwd=tmp_path) for _ in range(2)}
    assert [cb.read_session(folder).messages for folder in folders] == [session.messages] * 2


def test_what_dsh_could_not_resume_is_refused(home, tmp_path):
    messages = long_session().messages
    pictured = [replace(messages[1], attachments=({"type": "image"},))]
    for kept, cause in [([], "no message"), (messages[:4], "'call_0b' has no result"), (pictured, "images")]:
        with pytest.raises(SessionError, match=cause):
            cb.dsh.export_session(cb.Session.from_messages(kept), home, cwd=tmp_path)
    assert list(home.iterdir()) == []
