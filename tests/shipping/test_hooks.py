"""The hooks, inside the real frameworks."""

import asyncio
import json

import pytest

import compressbench as cb
from tests.logs.lines import read

pytestmark = pytest.mark.extras


class Watch(cb.Reducer):
    """Keeps the messages that it was last shown."""

    async def reduce(self, context):
        self.messages = context.messages.copy()
        return context.messages


def assert_is_whole(messages):
    assert [message.is_error for message in messages if message.is_result] == [True, False]
    assert sum(len(message.attachments) for message in messages) == 2
    assert [message.reasoning for message in messages if message.reasoning] == ["Try the tool."]


def test_langchain_gives_equal_messages_through_a_log_and_through_its_hook(tmp_path):
    from langchain.agents import create_agent
    from langchain_core.language_models import GenericFakeChatModel
    from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage, messages_to_dict

    image = {"type": "image", "base64": "AAAA", "mime_type": "image/png"}
    thought = {"type": "thinking", "thinking": "Try the tool.", "signature": "s"}
    history = [
        HumanMessage([{"type": "text", "text": "Which port?"}, image]),
        AIMessage([thought], tool_calls=[{"id": "a", "name": "port", "args": {"of": "db"}}]),
        ToolMessage("No such service. Try again.", tool_call_id="a", status="error"),
        AIMessage("", invalid_tool_calls=[{"id": "b", "name": "port", "args": "{x", "error": None}]),
        ToolMessage([{"type": "text", "text": "5432"}, image], tool_call_id="b"),
    ]
    model, watch = GenericFakeChatModel(messages=iter(["Done."])), Watch()
    agent = create_agent(model, system_prompt="rules", middleware=[cb.hooks.langchain(watch)])
    agent.invoke({"messages": history})
    logged = read(tmp_path, [messages_to_dict([SystemMessage("rules"), *history])])
    assert watch.messages == logged.messages
    assert_is_whole(watch.messages)


def test_pydantic_ai_gives_equal_messages_through_a_log_and_through_its_hook(tmp_path):
    from pydantic_ai import Agent, BinaryContent, ModelRetry
    from pydantic_ai.messages import ModelResponse, TextPart, ThinkingPart, ToolCallPart
    from pydantic_ai.models.function import FunctionModel

    image = BinaryContent(b"png", media_type="image/png")
    replies = iter(
        [
            [ThinkingPart("Try the tool.", signature="s"), ToolCallPart("port", {"of": "?"}, "a")],
            [ToolCallPart("port", '{"of":"db"}', "b")],
            [TextPart("unsure")],
            [TextPart("5432")],
        ]
    )
    model, watch = FunctionModel(lambda *_: ModelResponse(next(replies))), Watch()
    hook = cb.hooks.pydantic_ai(watch)
    agent = Agent(model, instructions="rules", system_prompt="system", capabilities=[hook])

    @agent.tool_plain
    def port(of: str) -> list:
        if of != "db":
            raise ModelRetry("No such service.")
        return [{"port": 5432}, image]

    @agent.output_validator
    def is_number(answer: str) -> str:
        if not answer.isdigit():
            raise ModelRetry("Give a number.")
        return answer

    result = asyncio.run(agent.run(["Which port?", image]))
    assert watch.messages == read(tmp_path, result.all_messages_json()).messages[:-1]
    assert_is_whole(watch.messages)
    assert "Give a number." in watch.messages[-1].text
    assert not watch.messages[-1].is_prompt


def test_the_agents_sdk_gives_equal_messages_through_a_log_and_through_its_hook(tmp_path):
    import agents
    from agents.run import CallModelData, ModelInputData

    image = {"type": "input_image", "image_url": "data:image/png;base64,AAAA"}
    items = [
        {"role": "user", "content": [{"type": "input_text", "text": "Which port?"}, image]},
        {"type": "reasoning", "id": "rs", "summary": [{"type": "summary_text", "text": "Try the tool."}]},
        {"type": "function_call", "id": "fc", "call_id": "a", "name": "port", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "a", "output": "An error occurred. Try again."},
    ]
    hook = cb.hooks.openai_agents(watch := Watch())
    asyncio.run(hook(CallModelData(ModelInputData(items, "rules"), agents.Agent("a"), None)))
    logged = read(tmp_path, json.dumps({"instructions": "rules", "input": items}).encode())
    assert [(m.role, m.text, m.reasoning, m.tool_calls, m.attachments) for m in watch.messages] == [
        (m.role, m.text, m.reasoning, m.tool_calls, m.attachments) for m in logged.messages
    ]
    assert (len(watch.messages), watch.messages[2].reasoning) == (4, "Try the tool.")
