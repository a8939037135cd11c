"""The hooks, inside the real frameworks."""

import asyncio
import json
import pickle
from dataclasses import replace

import pytest

import compressbench as cb
from compressbench.errors import ConfigError
from compressbench.reducers.context import NextCall
from compressbench.wire.history import read_history
from tests.agents.test_frameworks import FRAMEWORKS
from tests.logs.lines import read
from tests.shipping.shipped import MARK, Summarizer, built_in, history
from tests.support.agents import PAGES
from tests.support.api_rules import refusals, signature
from tests.support.server import ModelServer, _render, call, calls, chat_messages, raw, say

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


HOOKS = [cb.hooks.langchain, cb.hooks.pydantic_ai, cb.hooks.openai_agents]


@pytest.mark.parametrize("make", HOOKS)
def test_a_hook_pickles_with_its_state(make):
    hook = make(cb.MaskOldResults(keep=1))
    messages = read_history({"messages": history(3)}).messages
    asyncio.run(hook.compressor.reduce(messages, (), NextCall()))
    twin, resumed = (
        pickle.loads(pickle.dumps(hook)),
        make(cb.MaskOldResults(keep=1), state=hook.compressor.state()),
    )
    assert type(twin).__name__ == type(hook).__name__
    assert twin.compressor.state() == resumed.compressor.state() == hook.compressor.state()
    assert len(twin.compressor.state()["conversations"]) == twin.compressor.stats.calls == 1


@pytest.mark.slow
@FRAMEWORKS
@pytest.mark.parametrize("name", [name for name in built_in() if name != "recoverable"])
def test_every_request_through_a_hook_is_accepted(framework, api, name):
    def answer(body):
        """Thinking is signed with all that came before it, and pages are fetched twice over."""
        step = len(server.requests)
        arguments = [{"page": (step - 1) % 3, "why": "a long reason " * 20}, {"page": 5}]
        reply = calls(*(("fetch", one) for one in arguments), turn=step) if step < 7 else say("Done.")
        rendered = _render(
            replace(reply, reasoning=None if api == "chat" else "Hm."), api, body, chat_messages(body)
        )
        return raw(
            json.loads(json.dumps(rendered).replace("signed", signature(body) if api == "anthropic" else "x"))
        )

    with ModelServer(answer) as server:
        endpoint = cb.Endpoint(server.url, "none", "claude-opus-5-6" if api == "anthropic" else "mock")
        asyncio.run(framework(["Go."], endpoint, built_in()[name], api=api, tool=fetch))
    assert [refusals(body) for body in server.requests] == [[]] * 7


def fetch(page: int, why: str = "") -> str:
    """A page."""
    return PAGES[page]


def test_langchains_hook_moves_a_marker_to_the_summary_and_keeps_the_providers_own():
    from langchain.agents.middleware import ModelRequest
    from langchain_core.language_models import GenericFakeChatModel
    from langchain_core.messages import AIMessage, HumanMessage, ToolMessage

    compaction = {"type": "compaction", "content": "So far, so good."}
    messages = [
        HumanMessage("Go."),
        AIMessage([compaction], tool_calls=[{"id": "a", "name": "read", "args": {}}]),
        ToolMessage([{"type": "text", "text": "A line. " * 900, **MARK}], tool_call_id="a"),
    ]
    hook = cb.hooks.langchain(cb.Compact(at=900, summarizer=Summarizer()))
    request = ModelRequest(model=GenericFakeChatModel(messages=iter([])), messages=messages)
    kept, summary = hook.wrap_model_call(request, lambda request: request.messages)
    assert (kept.content, kept.tool_calls) == ([compaction], [])
    assert summary.content[-1].items() >= MARK.items()


@pytest.mark.parametrize("framework", ["langchain", "pydantic-ai", "agents"])
def test_a_hook_refuses_history_that_the_server_keeps(framework):
    import agents
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI
    from openai import AsyncOpenAI
    from pydantic_ai import Agent

    async def run():
        mask = cb.MaskOldResults()
        if framework == "pydantic-ai":
            settings = {"openai_previous_response_id": "auto"}
            await Agent("test", capabilities=[cb.hooks.pydantic_ai(mask)], model_settings=settings).run("Go.")
        elif framework == "langchain":
            model = ChatOpenAI(base_url=server.url, api_key="none", use_previous_response_id=True)
            await create_agent(model, middleware=[cb.hooks.langchain(mask)]).ainvoke({"messages": "Go."})
        else:
            async with AsyncOpenAI(base_url=server.url, api_key="none") as client:
                model, tools = agents.OpenAIResponsesModel("m", client), [agents.function_tool(fetch)]
                config = agents.RunConfig(
                    call_model_input_filter=cb.hooks.openai_agents(mask), tracing_disabled=True
                )
                agent = agents.Agent("a", model=model, tools=tools)
                await agents.Runner.run(agent, "Go.", run_config=config, auto_previous_response_id=True)

    with (
        ModelServer(lambda body: call("fetch", page=0)) as server,
        pytest.raises(ConfigError, match="server keeps"),
    ):
        asyncio.run(run())


def test_an_agents_own_hooks_still_run_beside_the_one_that_learns_usage():
    import agents
    from openai import AsyncOpenAI

    class Own(agents.AgentHooks):
        async def on_start(self, *_):
            events.append("start")

        async def on_llm_end(self, *_):
            events.append("reply")

    async def run():
        async with AsyncOpenAI(base_url=server.url, api_key="none") as client:
            agent = agents.Agent("a", model=agents.OpenAIResponsesModel("m", client), hooks=Own())
            config = agents.RunConfig(
                call_model_input_filter=cb.hooks.openai_agents(cb.Control()), tracing_disabled=True
            )
            for _ in range(2):
                await agents.Runner.run(agent := agent.clone(), "Go.", run_config=config)

    events = []
    with ModelServer(lambda body: "Done.") as server:
        asyncio.run(run())
    assert events == ["start", "reply"] * 2
