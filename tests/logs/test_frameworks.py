"""What LangChain and pydantic-ai really write."""

import asyncio

import pytest

from compressbench.session.edits import unpaired
from tests.logs.lines import inputs, read, seen

pytestmark = pytest.mark.extras


@pytest.mark.parametrize("form", ["messages_to_dict", "dumpd", "model_dump", "state"])
def test_langchain(tmp_path, form):
    from langchain_core.load import dumpd
    from langchain_core.messages import (
        AIMessage,
        AIMessageChunk,
        HumanMessage,
        SystemMessage,
        ToolMessage,
        messages_to_dict,
    )

    usage = {
        "input_tokens": 90,
        "output_tokens": 5,
        "total_tokens": 95,
        "input_token_details": {"cache_read": 60},
    }
    blocks = [
        {"type": "reasoning", "reasoning": "hm"},
        {"type": "text", "text": "a"},
        {"type": "tool_use", "id": "c", "name": "f", "input": {"x": 1}},
    ]
    call = {"id": "c", "name": "f", "args": {"x": 1}}
    messages = [
        SystemMessage("s"),
        HumanMessage(
            [{"type": "text", "text": "u"}, {"type": "image", "base64": "AAAA", "mime_type": "image/png"}]
        ),
        AIMessage(blocks, tool_calls=[call], usage_metadata=usage, response_metadata={"model_name": "m"}),
        ToolMessage("out", tool_call_id="c", status="error", artifact="not sent"),
        AIMessage("", invalid_tool_calls=[{"id": "d", "name": "f", "args": "{x", "error": None}]),
        ToolMessage("bad", tool_call_id="d"),
        AIMessageChunk("b"),
    ]
    dumped = {
        "messages_to_dict": messages_to_dict(messages),
        "dumpd": dumpd(messages),
        "model_dump": [message.model_dump() for message in messages],
        "state": dumpd({"messages": messages}),
    }[form]
    session = read(tmp_path, [dumped])
    assert (session.format, seen(session)[-1]) == ("langchain", ["s", "u", "a", "out", "", "bad"])
    assert (inputs(session), session.calls[0].model, session.calls[0].usage.cache_read_tokens) == (
        [90, None, None],
        "m",
        60,
    )
    assert [call.arguments for message in session.messages for call in message.tool_calls] == [
        '{"x": 1}',
        "{x",
    ]
    assert (session.messages[2].reasoning, session.messages[3].is_error) == ("hm", True)
    assert not unpaired(session.messages)


def test_pydantic_ai(tmp_path):
    from pydantic_ai import Agent, BinaryContent, ModelRetry
    from pydantic_ai.models.test import TestModel

    agent = Agent(TestModel(custom_output_text="done"), instructions="rules", system_prompt="system")
    tries = []

    @agent.tool_plain
    def port(service: str) -> dict:
        tries.append(service)
        if len(tries) == 1:
            raise ModelRetry("ask again")
        return {"port": 5432}

    # `run_sync` would leave its event loop open, for a later test to be blamed for.
    result = asyncio.run(agent.run(["Which port?", BinaryContent(b"png", media_type="image/png")]))
    session = read(tmp_path, result.all_messages_json())
    assert seen(session)[-1] == ["rules", "system", "Which port?", "", "ask again", "", '{"port":5432}']
    replies = [message for message in result.all_messages() if message.kind == "response"]
    assert inputs(session) == [reply.usage.input_tokens for reply in replies]
    assert [message.is_error for message in session.messages if message.is_result] == [True, False]
    assert (len(session.messages[2].attachments), unpaired(session.messages)) == (1, [])
