"""What `tune` prints saves what a replay promised: on a provider's own bill, and on real sessions."""

import asyncio
import json
import random
import re
import sysconfig
import textwrap
import time
from dataclasses import replace
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest

import compressbench as cb
from compressbench.analysis.log_profile import ResultSizes
from compressbench.reducers import context as reducer_context
from compressbench.reducers.context import conversation_of
from compressbench.session.edits import Mapped
from compressbench.session.events import Call
from compressbench.tuning.candidates import for_logs, in_python
from compressbench.wire.anthropic import from_anthropic, to_anthropic
from compressbench.wire.history import read_history
from compressbench.wire.replies import reported_by
from tests.shipping.shipped import through_json
from tests.support.provider import Provider
from tests.support.server import ModelServer

PRICES = cb.Prices(input=3, cache_read=0.3, cache_write=3.75, output=15)
MODELS = {"anthropic": "claude-sonnet-4-6", "openai": "gpt-5.6-sol"}
SYSTEM, HOUR_CACHE = "Work with care. " * 400, {"type": "ephemeral", "ttl": "1h"}
PAUSES, READS = [0, 600, 4000, 20, 2500, 5000, 900], 8
PROMPTS = [f"Read part {number}." for number in range(len(PAUSES))]
IMAGE = "iVBORw0KGgo="
# With JSON in the logs, tune prints the same reducers behind MinifyJSON. One of each kind stands for those.
WITH_JSON = for_logs(30_000, [ResultSizes({"read": 95, "notes": 5}, 10)])
PRINTED = [*for_logs(30_000, [ResultSizes({"read": 95, "notes": 5}, 0)]), *WITH_JSON[1::4]]
WINDOW = WITH_JSON[5]


@cache
def read(number: int) -> str:
    """A page of code or of JSON."""
    draw = random.Random(number % 50)
    if number % 5 == 0:
        return json.dumps([{"id": at, "code": draw.randrange(10**6)} for at in range(40)], indent=2)
    source = draw.choice(sorted(Path(sysconfig.get_path("stdlib")).glob("*.py")))
    return source.read_text("utf-8")[: draw.choice([300, 2000, 5000])] or "Empty."


def notes(number: int) -> str:
    """A page of notes."""
    return f"Note {number}. " * 60


@cache
def tokens(text):
    """Splits as BPE tokenizers do before they merge, and counts a third more, as Claude's newer one does."""
    return round(1.3 * len(re.findall(r"[^\w\n]?[^\W\d]{1,8}|\d{1,3}| ?[^\s\w]{1,3}\n*|\s+", text)))


class World:
    """A provider with a clock, whose model reads the same pages whatever it is shown."""

    def __init__(self, rules, monkeypatch):
        self.provider = Provider(tokens, self._answer, rules)
        self.rules, self.model = rules, MODELS[rules]
        clock = SimpleNamespace(time=lambda: self.provider.now, perf_counter=time.perf_counter)
        monkeypatch.setattr(reducer_context, "time", clock)

    def _answer(self, body):
        number = self.provider.calls - 1
        if number % (READS + 1) == READS:
            return "I have read them."
        return "notes" if number % 7 == 3 else "read", {"number": number}

    def prompts(self):
        for prompt, pause in zip(PROMPTS, PAUSES, strict=True):
            self.provider.now += pause
            yield prompt

    def play(self, agent, reducer):
        """The calls of one run."""
        provider = self.provider
        provider.stored, provider.calls, provider.now, provider.billed = {}, 0, 1e9, []
        with ModelServer(provider) as server:
            agent(self, server.url, reducer)
        assert len(provider.billed) == len(PROMPTS) * (READS + 1)
        return provider.billed

    def bill(self, calls):
        """From the provider's own counts, in millionths of a dollar."""
        total = 0
        for _, reply, _ in calls:
            usage = reply["usage"]
            if self.rules == "anthropic":
                total += 3 * usage["input_tokens"] + 0.3 * usage["cache_read_input_tokens"]
                total += 6 * usage["cache_creation_input_tokens"] + 15 * usage["output_tokens"]
            else:
                cached, written = usage["prompt_tokens_details"].values()
                total += 3 * (usage["prompt_tokens"] - cached - written) + 0.3 * cached
                total += 3.75 * written + 15 * usage["completion_tokens"]
        return total


def as_a_log(calls):
    """Like Claude Code's, it has neither the system prompt nor the tools."""
    session, replies = cb.Session(), iter(calls)
    for message in [*read_history(calls[-1][0]).messages, cb.Message("assistant", "I have read them.")]:
        if message.role == "assistant":
            _, reply, now = next(replies)
            session.record(Call(model=reply["model"], usage=reported_by(reply)[1], time=now))
        if message.role != "system":
            session.append(message)
    return session


def pasted(reducer):
    """The names that the printed lines define."""
    exec(in_python(cb.Side("on", reducer)).lines, names := {})
    return names


def own_loop(world, url, reducer, carry=None):
    names, messages = pasted(reducer), []
    schema = {"type": "object", "properties": {"number": {"type": "integer"}}}
    tools = [
        {"name": tool.__name__, "description": tool.__doc__, "input_schema": schema} for tool in (read, notes)
    ]
    system = [{"type": "text", "text": SYSTEM, "cache_control": HOUR_CACHE}]
    request = {
        "model": world.model,
        "max_tokens": 99,
        "system": system,
        "tools": tools,
        "cache_control": HOUR_CACHE,
    }
    with httpx.Client(trust_env=False, verify=False) as client:

        def create(**body):
            return client.post(f"{url}/messages", json=body).raise_for_status().json()

        for prompt in world.prompts():
            image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": IMAGE}}
            content = [{"type": "text", "text": prompt}, image]
            while content:
                messages.append({"role": "user", "content": content})
                (block,) = names["call_model"](create, **request, messages=messages)["content"]
                messages.append({"role": "assistant", "content": [block]})
                if carry:
                    names["compress"] = carry(names["compress"])
                content = []
                if block["type"] == "tool_use":
                    page = {"read": read, "notes": notes}[block["name"]](**block["input"])
                    blocks = [
                        {"type": "text", "text": page},
                        *([image] if block["input"]["number"] % 4 == 1 else []),
                    ]
                    content = [{"type": "tool_result", "tool_use_id": block["id"], "content": blocks}]


def web_worker(world, url, reducer):
    own_loop(world, url, reducer, through_json)


def langchain(world, url, reducer):
    from langchain.agents import create_agent
    from langchain_anthropic import ChatAnthropic
    from langchain_anthropic.middleware import AnthropicPromptCachingMiddleware

    model = ChatAnthropic(model=world.model, base_url=url, api_key="none", max_tokens=99)
    middleware = [AnthropicPromptCachingMiddleware(ttl="1h"), cb.hooks.langchain(reducer)]
    agent, messages = (
        create_agent(model, [read.__wrapped__, notes], system_prompt=SYSTEM, middleware=middleware),
        [],
    )
    with model._client:
        for prompt in world.prompts():
            content = [
                {"type": "text", "text": prompt},
                {"type": "image", "base64": IMAGE, "mime_type": "image/png"},
            ]
            messages = agent.invoke({"messages": [*messages, {"role": "user", "content": content}]})[
                "messages"
            ]


def pydantic_ai(world, url, reducer):
    from anthropic import AsyncAnthropic
    from pydantic_ai import Agent, BinaryContent
    from pydantic_ai.models.anthropic import AnthropicModel
    from pydantic_ai.providers.anthropic import AnthropicProvider

    async def run():
        async with AsyncAnthropic(base_url=url, api_key="none") as client:
            settings = {"max_tokens": 99, "anthropic_cache": "1h", "anthropic_cache_instructions": "1h"}
            model = AnthropicModel(
                world.model, provider=AnthropicProvider(anthropic_client=client), settings=settings
            )
            tools, hook, messages = [read.__wrapped__, notes], cb.hooks.pydantic_ai(reducer), []
            agent = Agent(model, instructions=SYSTEM, tools=tools, capabilities=[hook])
            for prompt in world.prompts():
                image = BinaryContent(b"png", media_type="image/png")
                messages = (await agent.run([prompt, image], message_history=messages)).all_messages()

    asyncio.run(run())


def openai_agents(world, url, reducer):
    import agents
    from openai import AsyncOpenAI

    async def run():
        async with AsyncOpenAI(base_url=url, api_key="none") as client:
            tools, items = [agents.function_tool(read.__wrapped__), agents.function_tool(notes)], []
            model = agents.OpenAIChatCompletionsModel(world.model, client)
            agent = agents.Agent("reader", instructions=SYSTEM, tools=tools, model=model)
            config = agents.RunConfig(
                call_model_input_filter=cb.hooks.openai_agents(reducer), tracing_disabled=True
            )
            for prompt in world.prompts():
                image = {"type": "input_image", "image_url": f"data:image/png;base64,{IMAGE}"}
                items.append({"role": "user", "content": [{"type": "input_text", "text": prompt}, image]})
                items = (await agents.Runner.run(agent, items, run_config=config)).to_input_list()

    asyncio.run(run())


def slowly(agent, *marks):
    return pytest.param(agent, PRINTED, marks=[pytest.mark.slow, *marks], id=f"{agent.__name__}-all")


@pytest.mark.parametrize(
    ("agent", "reducers"),
    [
        pytest.param(web_worker, [WINDOW], id="web_worker-one"),
        *map(slowly, (own_loop, web_worker)),
        *(slowly(agent, pytest.mark.extras) for agent in (langchain, pydantic_ai, openai_agents)),
    ],
)
def test_a_providers_bill_is_within_two_points_of_the_replays_prediction(agent, reducers, monkeypatch):
    world = World("openai" if agent is openai_agents else "anthropic", monkeypatch)
    baseline = world.play(agent, cb.Control())
    sides = {str(number): reducer for number, reducer in enumerate(reducers)}
    costs = cb.replay(as_a_log(baseline), sides, prices=PRICES).runs.set_index("side")["cost"]
    assert costs["off"] == pytest.approx(world.bill(baseline) / 1e6)
    predicted = {name: 1 - costs[name] / costs["off"] for name in sides}
    real = {
        name: 1 - world.bill(world.play(agent, one)) / world.bill(baseline) for name, one in sides.items()
    }
    print(agent.__name__, *(f"{predicted[name]:.1%}/{real[name]:.1%}" for name in sides))
    assert real == pytest.approx(predicted, abs=0.02)
    assert max(real.values()) > 0.1


class Pasted(cb.Reducer):
    """Sends each request of a log through the printed lines, and has the replay bill what they send.

    The lines get Anthropic's form and the clock. The provider's usage is the size of what they sent.
    """

    def __init__(self, lines, session, clock):
        self._lines, self._clock = lines, clock
        self._threads = {
            thread.calls[0].time: thread for thread in (session, *session.threads.values()) if thread.calls
        }

    async def reduce(self, context):
        state, conversation = context.state, conversation_of(context)
        if not state:
            thread = self._threads[conversation.next_call.time]
            exec(self._lines, state)
            state.update(calls=zip(thread.calls, thread.requests(), strict=True), made={})
            state["spelled"] = Mapped(lambda message: to_anthropic([message])[1])
        call, history = next(state["calls"])
        self._clock.now, counter = call.time, conversation.counter
        turns = state["spelled"](history)
        originals = [message for message, turn in zip(history, turns, strict=True) if turn]
        given = [turn[0] for turn in turns if turn]
        sent = []

        def create(messages, **request):
            positions = {id(turn): at for at, turn in enumerate(given)}
            at = -1
            for turn in messages:
                if id(turn) in positions:
                    sent.append(originals[at := positions[id(turn)]])
                    continue
                (new,) = from_anthropic(turn)
                at = next(n for n in range(at + 1, len(given)) if originals[n].place == new.place)
                sent.append(state["made"].setdefault((id(originals[at]), new), new))
                counter.replaced([originals[at]], sent[-1:])
            size = counter.preamble((), context.session.turns) + counter.messages(sent)
            usage = call.usage
            return cb.Reply(
                message=sent[-1],
                usage=replace(usage, input_tokens=usage.input_tokens and size, cache_read_tokens=0),
            )

        state["call_model"](create, model=call.model, system="", messages=given)
        return sent


@pytest.mark.slow
@pytest.mark.parametrize("folder", ["history/claude-code", "other-teams"])
def test_the_printed_lines_save_what_was_promised_on_real_sessions(samples, folder, monkeypatch):
    tuning = cb.tune(samples / "history" / "claude-code")
    lines = textwrap.dedent(re.search(r"(?s)    import compressbench.*return reply", tuning.advice)[0])
    clock = SimpleNamespace(now=0, time=lambda: clock.now, perf_counter=time.perf_counter)
    monkeypatch.setattr(reducer_context, "time", clock)
    total = 0
    for session in cb.read_sessions(samples / folder):
        report = cb.replay(session, {"promised": tuning.reducer, "pasted": Pasted(lines, session, clock)})
        assert report.runs["error"].dropna().tolist() == []
        total += report.runs.set_index("side")["cost"]
    saved = 1 - total / total["off"]
    print(folder, f"promised {saved['promised']:.2%}, pasted {saved['pasted']:.2%}")
    assert saved["pasted"] == pytest.approx(saved["promised"], abs=0.01)
    assert saved["promised"] > 0
