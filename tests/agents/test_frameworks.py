"""Real SDKs and frameworks, through the endpoint and with the hooks. They talk only to loopback."""

import asyncio
import json
from dataclasses import replace
from itertools import product

import pytest

import compressbench as cb
from compressbench.reducers.context import conversation_of
from tests.support.agents import PAGES, TOOLS, pager, pages
from tests.support.server import ModelServer, calls, chat_messages, error, raw

pytestmark = pytest.mark.extras

MASK = cb.MaskOldResults(keep=2, every=3)
SYSTEM = "Be brief. " * 20


class Rewrite(cb.Reducer):
    """Changes every kind of message, and sizes requests exactly: any count that differs shows in the text."""

    async def reduce(self, context):
        system, prompt, *turns = context.messages
        model = conversation_of(context).next_call.model.removeprefix("custom:")
        note = cb.Message("user", f"{context.tokens()} tokens for {model}.", origin="checkpoint")
        turns = turns[-4:] if len(turns) > 4 else turns
        turns = [message for message in turns if message.origin is None]
        for at, message in enumerate(turns[:-2]):
            tool_calls = tuple(replace(call, arguments='{"page": 0}') for call in message.tool_calls)
            turns[at] = replace(message, text="Earlier.", tool_calls=tool_calls, reasoning="")
        return [system.with_text("Be short."), prompt, note, *turns]


REDUCERS = [MASK, cb.LineReducer(limit=600) | cb.SlidingWindow(tokens=700), Rewrite()]


def fetch(page: int) -> str:
    """A page."""
    return PAGES[page]


async def langchain(prompts, endpoint, reducer=None, *, api="chat", stream=False, tool=fetch):
    import httpx
    from langchain.agents import create_agent
    from langchain_anthropic import ChatAnthropic
    from langchain_openai import ChatOpenAI

    async with httpx.AsyncClient() as client:
        options = {"model": endpoint.model, "base_url": endpoint.base_url, "api_key": endpoint.api_key}
        model = (
            ChatAnthropic(**options, streaming=stream, max_tokens=500)
            if api == "anthropic"
            else ChatOpenAI(
                **options, streaming=stream, use_responses_api=api == "responses", http_async_client=client
            )
        )
        middleware = [cb.hooks.langchain(reducer)] if reducer else []
        agent = create_agent(model, [tool], system_prompt=SYSTEM, middleware=middleware)
        states = await asyncio.gather(*(agent.ainvoke({"messages": prompt}) for prompt in prompts))
        if api == "anthropic":
            await model._async_client.close()
    assert all(state["messages"][2].text == PAGES[0] for state in states)
    return states[0]["messages"][-1].text


async def pydantic_ai(prompts, endpoint, reducer=None, *, api="chat", stream=False, tool=fetch):
    from anthropic import AsyncAnthropic
    from openai import AsyncOpenAI
    from pydantic_ai import Agent
    from pydantic_ai.models.anthropic import AnthropicModel
    from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
    from pydantic_ai.providers.anthropic import AnthropicProvider
    from pydantic_ai.providers.openai import OpenAIProvider

    async def read(context, events):
        async for _ in events:
            pass

    sdk = AsyncAnthropic if api == "anthropic" else AsyncOpenAI
    async with sdk(base_url=endpoint.base_url, api_key=endpoint.api_key) as client:
        if api == "anthropic":
            provider = AnthropicProvider(anthropic_client=client)
            model = AnthropicModel(endpoint.model, provider=provider, settings={"max_tokens": 500})
        else:
            kind = OpenAIResponsesModel if api == "responses" else OpenAIChatModel
            model = kind(
                endpoint.model,
                provider=OpenAIProvider(openai_client=client),
                settings={"openai_send_reasoning_ids": True},
            )
        capabilities = [cb.hooks.pydantic_ai(reducer)] if reducer else []
        agent = Agent(model, instructions=SYSTEM, tools=[tool], capabilities=capabilities)
        runs = (agent.run(prompt, event_stream_handler=read if stream else None) for prompt in prompts)
        results = await asyncio.gather(*runs)
    assert all(result.all_messages()[2].parts[0].content == PAGES[0] for result in results)
    return results[0].output


async def openai_agents(prompts, endpoint, reducer=None, *, api="chat", stream=False, tool=fetch):
    import agents
    from openai import AsyncOpenAI

    async def run(prompt):
        if not stream:
            return await agents.Runner.run(agent, prompt, run_config=config)
        result = agents.Runner.run_streamed(agent, prompt, run_config=config)
        assert [event async for event in result.stream_events()]
        return result

    async with AsyncOpenAI(base_url=endpoint.base_url, api_key=endpoint.api_key) as client:
        model = (agents.OpenAIResponsesModel if api == "responses" else agents.OpenAIChatCompletionsModel)(
            endpoint.model, client
        )
        others = [agents.Agent("billing", model=model)]
        agent = agents.Agent(
            "reader", instructions=SYSTEM, tools=[agents.function_tool(tool)], model=model, handoffs=others
        )
        hook = cb.hooks.openai_agents(reducer) if reducer else None
        config = agents.RunConfig(call_model_input_filter=hook, tracing_disabled=True)
        results = await asyncio.gather(*map(run, prompts))
    assert all(PAGES[0] in [item.get("output") for item in result.to_input_list()] for result in results)
    return results[0].final_output


def anthropic_loop(prompt, endpoint, compress=None, stream=True):
    from anthropic import Anthropic

    history = [{"role": "user", "content": [{"type": "text", "text": prompt}]}]
    with Anthropic(base_url=endpoint.base_url, api_key=endpoint.api_key) as client:
        while True:
            history[-1]["content"][-1]["cache_control"] = {"type": "ephemeral"}
            settings = {"model": endpoint.model, "max_tokens": 500, "system": SYSTEM}
            request = settings | {"messages": history, "tools": [TOOLS["anthropic"]]}
            request = compress(request) if compress else request
            if stream:
                with client.messages.stream(**request) as events:
                    reply = events.get_final_message()
            else:
                reply = client.messages.create(**request)
            if compress:
                compress.record(reply)
            del history[-1]["content"][-1]["cache_control"]
            if reply.stop_reason != "tool_use":
                return reply.content[-1].text
            used = (block for block in reply.content if block.type == "tool_use")
            results = [
                {"type": "tool_result", "tool_use_id": b.id, "content": fetch(**b.input)} for b in used
            ]
            history += [{"role": "assistant", "content": reply.content}, {"role": "user", "content": results}]


FRAMEWORKS = pytest.mark.parametrize(
    ("framework", "api"),
    [
        *product([langchain, pydantic_ai, openai_agents], ["chat", "responses"]),
        *product([langchain, pydantic_ai], ["anthropic"]),
    ],
)


def measure(server, agent, reducer, **options):
    report = cb.compare(
        pages(), reducer, agent=agent, order="fixed", **{"model": f"mock@{server.url}"} | options
    )
    assert report.runs["error"].dropna().tolist() == []
    return report


def direct(server):
    server.requests.clear()
    return cb.Endpoint(server.url, "none", "mock")


@FRAMEWORKS
@pytest.mark.parametrize("translated", [False, True], ids=["passed on", "translated"])
@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
def test_a_framework_is_measured(framework, api, translated, stream):
    def agent(case, endpoint):
        return framework(case.prompts, endpoint, api=api, stream=stream)

    with ModelServer(pager) as server:
        other = server.model(protocol="chat" if api == "anthropic" else "anthropic")
        report = measure(server, agent, MASK, **{"model": other} if translated else {})
    assert report.runs[["turns", "facts_correct"]].values.tolist() == [[7, 6], [7, 3]]
    assert set(report.steps["thread"]) == {0}


@FRAMEWORKS
@pytest.mark.parametrize("reducer", REDUCERS, ids=["mask", "window", "rewrite"])
def test_a_hook_sends_the_requests_that_were_measured(framework, api, reducer):
    def said(body):
        """Where the reducer made a message, each framework spells it in its own way."""
        if not isinstance(reducer, Rewrite):
            return {name: value for name, value in body.items() if name != "prompt_cache_key"}
        messages = chat_messages(body)
        thoughts = json.dumps(body).count("may help")
        made = [json.loads(c["function"]["arguments"]) for m in messages for c in m.get("tool_calls", ())]
        return body.get("instructions"), "\n".join(m["content"] for m in messages), made, thoughts

    def answer(body):
        reply = pager(body, reasoning=None if api == "chat" else "The next page may help.")
        # This count is the same however a framework spells a message.
        words = sum(len(message["content"].split()) for message in chat_messages(body))
        return replace(reply, text=reply.text or "Next.", input_tokens=80 + 2 * words)

    with ModelServer(answer) as server:
        measure(server, lambda case, at: framework(case.prompts, at, api=api), reducer)
        baseline, measured = server.requests[:7], server.requests[7:]
        prompts = [*pages().case(0).prompts, "List the others."]  # one hook, two conversations at once
        asyncio.run(framework(prompts, direct(server), reducer, api=api))
    sent = [body for body in server.requests if prompts[1] not in json.dumps(body)]
    assert list(map(said, sent)) == list(map(said, measured)) != list(map(said, baseline))


def test_langchains_hook_in_a_sync_agent():
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI

    def agent(case, endpoint, *middleware):
        model = ChatOpenAI(model=endpoint.model, base_url=endpoint.base_url, api_key=endpoint.api_key)
        with model.root_client:
            state = create_agent(model, [fetch], middleware=middleware).invoke({"messages": case.prompts[0]})
        return state["messages"][-1].text

    with ModelServer(pager) as server:
        measure(server, agent, MASK)
        measured = server.requests[7:]
        agent(pages().case(0), direct(server), cb.hooks.langchain(MASK))
    assert server.requests == measured


@pytest.mark.parametrize("reducer", REDUCERS, ids=["mask", "window", "rewrite"])
def test_a_streaming_loop_on_anthropics_sdk_ships_what_was_measured(reducer):
    with ModelServer(lambda body: pager(body, reasoning="Next page.")) as server:
        report = measure(server, lambda case, endpoint: anthropic_loop(case.prompts[0], endpoint), reducer)
        measured = server.requests[7:]
        anthropic_loop(*pages().case(0).prompts, direct(server), reducer.compressor(), stream=False)
    assert server.requests == measured
    assert [json.dumps(body).count("cache_control") for body in measured] == [1] * 7
    assert measured[-1]["messages"][-2]["content"][0]["signature"] == "signed"
    assert report.runs["facts_correct"].tolist()[0] == 6 > report.runs["facts_correct"].tolist()[1]


def within(small, large):
    """Whether `large` has all that `small` has. An SDK adds fields of its own."""
    if isinstance(small, dict):
        return all(within(value, large.get(name)) for name, value in small.items())
    if isinstance(small, list):
        return len(small) == len(large) and all(map(within, small, large))
    return small == large


def _chat_stream(endpoint):
    from openai import OpenAI

    request = {"model": "mock", "messages": [{"role": "user", "content": "go"}]}
    with OpenAI(base_url=endpoint.base_url, api_key=endpoint.api_key) as client:
        with client.chat.completions.stream(**request, stream_options={"include_usage": True}) as stream:
            text = "".join(event.delta for event in stream if event.type == "content.delta")
        return client.chat.completions.create(**request), stream.get_final_completion(), text


def _responses_stream(endpoint):
    from openai import OpenAI

    with OpenAI(base_url=endpoint.base_url, api_key=endpoint.api_key) as client:
        with client.responses.stream(model="mock", input="go") as stream:
            text = "".join(event.delta for event in stream if event.type == "response.output_text.delta")
        return client.responses.create(model="mock", input="go"), stream.get_final_response(), text


def _anthropic_stream(endpoint):
    from anthropic import Anthropic

    request = {"model": "mock", "max_tokens": 9, "messages": [{"role": "user", "content": "go"}]}
    with Anthropic(base_url=endpoint.base_url, api_key=endpoint.api_key) as client:
        with client.beta.messages.stream(**request, betas=["one", "two"]) as stream:
            text = "".join(stream.text_stream)
        return client.messages.create(**request), stream.get_final_message(), text


STREAMS = pytest.mark.parametrize("stream", [_chat_stream, _responses_stream, _anthropic_stream])


@STREAMS
def test_an_sdk_adds_a_stream_up_to_the_whole_reply(stream):
    def agent(case, endpoint):
        whole, streamed, text = stream(endpoint)
        assert within(whole.to_dict(warnings=False), streamed.to_dict(warnings=False))
        return text

    reply = calls(
        ("fetch", {"page": "一\n"}), ("fetch", {}), text="Two\n\ncalls 🙂", reasoning="hm", cached_tokens=1
    )
    with ModelServer(lambda body: reply) as server:
        assert measure(server, agent, cb.Control()).runs["answer"].tolist() == [reply.text] * 2


@STREAMS
@pytest.mark.parametrize(
    "reply", [error(422, "no such field"), raw(b"no such field", 422)], ids=["JSON", "text"]
)
def test_an_sdk_raises_the_providers_error_and_does_not_retry(stream, reply):
    raised = []

    def agent(case, endpoint):
        with pytest.raises(Exception, match="no such field") as caught:
            stream(endpoint)
        raised.append(caught.typename)

    with ModelServer(lambda body: reply) as server:
        runs = cb.compare(pages(), cb.Control(), model=f"mock@{server.url}", agent=agent).runs
    assert raised == ["UnprocessableEntityError"] * len(server.requests) == ["UnprocessableEntityError"] * 2
    assert runs["error"].str.contains("no such field").all()


@pytest.mark.parametrize("make", [cb.hooks.pydantic_ai, cb.Reducer.compressor], ids=["hook", "compressor"])
def test_process_history_is_refused_with_what_to_pass(make):
    from pydantic_ai import Agent
    from pydantic_ai.capabilities import ProcessHistory

    with pytest.raises(cb.errors.ConfigError, match=r"capabilities=\[cb.hooks.pydantic_ai.*ProcessHistory"):
        asyncio.run(Agent("test", capabilities=[ProcessHistory(make(MASK))]).run("go"))


def test_a_compressor_names_the_hook_for_langchains_messages():
    from langchain_core.messages import HumanMessage

    with pytest.raises(cb.errors.ConfigError, match=r"cb\.hooks\.langchain"):
        MASK.compressor()([HumanMessage("go")])
