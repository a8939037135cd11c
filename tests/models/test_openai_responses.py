from dataclasses import replace

import pytest

from compressbench.errors import ContextOverflowError, ModelError
from compressbench.message import Usage
from tests.models.calling import HELLO, READ, answered, ask, ask_many
from tests.support.server import ModelServer, raw, script

THOUGHT = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "sealed"}
REMARK = {
    "type": "message",
    "id": "msg_1",
    "role": "assistant",
    "status": "completed",
    "phase": "commentary",
    "content": [{"type": "output_text", "text": "Looking.", "annotations": []}],
}
BARE_CALL = {"type": "function_call", "call_id": "call_1", "name": "read", "arguments": "{}"}
CALL = {**BARE_CALL, "id": "fc_1", "status": "completed"}
RESULT = {"type": "function_call_output", "call_id": "call_1", "output": "text"}


def response(*output, status="completed", **fields):
    return raw({"status": status, "error": None, "output": output, **fields})


def sent_back(output, edit=lambda message: message):
    with ModelServer(script(response(*output), "ok")) as server:
        model = server.model(protocol="responses")
        ask(model, *answered(edit(ask(model).message)))
    return server.requests[1]["input"][1:]


def test_the_request_is_stateless_and_may_not_be_truncated():
    with ModelServer(script("ok")) as server:
        ask(server.model("gpt-6-luna", "responses"), HELLO)
    tool = {"name": "read", "description": "Read a file.", "parameters": READ.parameters, "strict": False}
    assert server.requests[0] == {
        "model": "gpt-6-luna",
        "input": [{"type": "message", "role": "user", "content": "Hello"}],
        "tools": [{"type": "function", **tool}],
        "store": False,
        "truncation": "disabled",
        "include": ["reasoning.encrypted_content"],
    }


def test_items_go_back_whole():
    assert sent_back([THOUGHT, REMARK, CALL]) == [THOUGHT, REMARK, CALL, RESULT]


def test_an_edited_message_keeps_its_reasoning_and_phase():
    edited = {"type": "message", "role": "assistant", "content": "Short.", "phase": "commentary"}
    items = sent_back([THOUGHT, REMARK, CALL], lambda message: message.with_text("Short."))
    assert items == [THOUGHT, edited, BARE_CALL, RESULT]


def test_reasoning_that_the_api_would_refuse_is_left_out():
    assert sent_back([THOUGHT, CALL], lambda message: replace(message, tool_calls=())) == []
    assert sent_back([{**THOUGHT, "encrypted_content": None}, CALL]) == [BARE_CALL, RESULT]


def test_usage_holds_cache_reads_and_writes():
    details = {"cached_tokens": 500, "cache_write_tokens": 300}
    usage = {
        "input_tokens": 2000,
        "input_tokens_details": details,
        "output_tokens": 100,
        "total_tokens": 2100,
    }
    with ModelServer(script(response(REMARK, usage=usage))) as server:
        reply = ask(server.model(protocol="responses"))
    assert reply.usage == Usage(
        input_tokens=2000, cache_read_tokens=500, cache_write_tokens=300, output_tokens=100
    )


@pytest.mark.usefixtures("no_backoff")
def test_responses_that_are_not_an_answer():
    def failed(code):
        return response(status="failed", error={"code": code, "message": "no"})

    refusal = response({**REMARK, "content": [{"type": "refusal", "refusal": "No."}]})
    retried = (failed("server_error"), response(status="cancelled"), refusal)
    with ModelServer(script(failed("invalid_prompt"), failed("context_length_exceeded"), *retried)) as server:
        invalid, overflow, refused = ask_many(server.model(protocol="responses"), 3)
    assert (type(invalid), type(overflow)) == (ModelError, ContextOverflowError)
    assert (refused.finish, refused.retries) == ("refused", 2)
