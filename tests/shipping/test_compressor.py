import asyncio
import json
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel

import compressbench as cb
from compressbench.errors import ConfigError, SessionError
from compressbench.message import ToolCall
from compressbench.reducers.masking import PLACEHOLDER
from compressbench.wire.anthropic import to_anthropic
from compressbench.wire.history import form_of, read_history
from compressbench.wire.openai import to_openai
from compressbench.wire.responses import to_responses
from tests.support.agents import TOOLS
from tests.support.server import ModelServer
from tests.support.studies import conversations, turn

MARK = {"cache_control": {"type": "ephemeral"}}
FORMS = ["chat", "anthropic", "responses"]
REDUCERS = [
    cb.MaskOldResults(keep=1, every=5),
    cb.MaskOldResults(keep=0, every=2),
    cb.SlidingWindow(tokens=400),
    cb.HeadTailPruner(threshold=200) | cb.MaskOldResults(keep=2, every=3) | cb.SlidingWindow(tokens=500),
    cb.Recoverable(cb.HeadTailPruner(threshold=200) | cb.SlidingWindow(tokens=500)),
]
histories = conversations().map(lambda messages: [m.with_text(m.text or "-") for m in messages])


def spelled(form, messages):
    if form == "anthropic":
        return dict(zip(("system", "messages"), to_anthropic(messages), strict=True))
    return (
        {"input": to_responses(messages)}
        if form == "responses"
        else {"messages": [*map(to_openai, messages)]}
    )


def calls_of(messages):
    return [messages[:at] for at, message in enumerate(messages) if message.role == "assistant"] + [messages]


def said(messages):
    return "\n".join(f"{m.text}{m.tool_calls or ''}{m.tool_call_id or ''}" for m in messages)


def pages(count, name="t"):
    turns = (turn(f"{name} page {n} " * 50, name=f"{name}{n}_") for n in range(count))
    return [cb.Message("user", f"go {name}"), *(message for one in turns for message in one)]


class Edit(cb.Reducer):
    def __init__(self, change):
        self.change, self.calls = change, 0

    async def reduce(self, context):
        self.calls += 1
        return [self.change(message) for message in context.messages]


@given(histories, st.sampled_from(FORMS), st.sampled_from(REDUCERS))
def test_a_fresh_compressor_a_kept_one_and_a_replay_agree(messages, form, reducer):
    compress, ending = reducer.compressor(), [cb.Message("assistant", "Done.")]
    replayed = cb.replay(cb.Session.from_messages(messages + ending), reducer, transcripts=True)
    measured = replayed.transcript(side="on").requests()
    for history, expected in zip(calls_of(messages), measured, strict=True):
        body = spelled(form, history)
        untouched, sent = deepcopy(body), compress(body)
        assert body == untouched
        assert sent == compress(body) == reducer.compressor()(body)
        assert said(read_history(sent, form).messages) == said(expected)


@given(histories, histories, st.sampled_from(REDUCERS), st.integers(2, 30))
def test_an_edited_or_rewound_history_gets_what_a_fresh_compressor_gives(first, second, reducer, cut):
    compress = reducer.compressor()
    edited = [message.with_text("edited " * 90) if at == cut else message for at, message in enumerate(first)]
    for history in (first, edited, first, calls_of(first)[cut % len(calls_of(first))], second):
        assert compress(body := spelled("chat", history)) == reducer.compressor()(body)


def test_each_call_runs_the_reducer_once_though_markers_move_and_the_system_prompt_changes():
    compress = (counted := Edit(lambda message: message)).compressor()
    for number, history in enumerate(calls_of(pages(20)), 1):
        turns = spelled("anthropic", history)["messages"]
        turns[-1]["content"][-1] |= MARK
        assert compress(turns, system=f"It is {number} o'clock.", tools=[TOOLS["anthropic"]]) == turns
        assert counted.calls == number


def test_every_fires_on_its_calls_and_not_between():
    compress = cb.MaskOldResults(keep=1, every=5).compressor()
    masked = [str(compress(spelled("chat", one))).count(PLACEHOLDER) for one in calls_of(pages(10))]
    assert masked == [0, 0, 0, 0, 3, 3, 3, 3, 3, 8, 8]


class Block(BaseModel, extra="allow"):
    type: str


def test_anthropic_blocks_keep_their_fields_markers_order_and_identity():
    image = {"type": "image", "source": {"type": "base64", "data": "AA=="}}
    calls = [Block(type="tool_use", id=name, name="read", input={"cache_control": 1}) for name in "ab"]
    thought = Block(type="thinking", thinking="hm", signature="s")
    long = [{"type": "text", "text": "long " * 20, "x": 1}, image | MARK]
    results = [
        {"type": "tool_result", "tool_use_id": "a", "content": long, "y": 2, **MARK},
        {"type": "text", "text": "between"},
        {"type": "tool_result", "tool_use_id": "b", "content": "short", "is_error": True},
    ]
    history = [
        {"role": "user", "content": "go", "z": 3},
        {"role": "assistant", "content": [thought, calls[0], Block(type="text", text="and"), calls[1]]},
        {"role": "user", "content": results, "w": 4},
        {"role": "assistant", "content": "Done."},
    ]
    sent = cb.MaskOldResults(keep=0).compressor()(history)
    masked = results[0] | {"content": [{"type": "text", "text": PLACEHOLDER, "x": 1, **MARK}]}
    assert sent[2] == {"role": "user", "content": [masked, *results[1:]], "w": 4}
    assert [sent[0] is history[0], sent[1] is history[1], sent[2]["content"][2] is results[2]] == [True] * 3

    def shorten(message):
        kept = [replace(c, arguments="{}") if c.id == "a" else c for c in message.tool_calls]
        return replace(message, tool_calls=tuple(kept), reasoning="")

    blocks = Edit(shorten).compressor()(history)[1]["content"]
    assert blocks == [
        {"type": "tool_use", "id": "a", "name": "read", "input": {}},
        *history[1]["content"][2:],
    ]


def test_a_changed_message_keeps_unknown_fields_in_openai_forms():
    def cut(message):
        calls = tuple(replace(call, arguments="{}") for call in message.tool_calls)
        return message if message.role == "user" else replace(message, text="cut", tool_calls=calls)

    def chat(text, arguments):
        call = {
            "id": "a",
            "type": "function",
            "function": {"name": "f", "arguments": arguments, "x": 1},
            "y": 2,
        }
        return [
            {"role": "user", "content": "go"},
            {"role": "assistant", "content": text, "tool_calls": [call], "reasoning_content": "hm", "z": 3},
            {
                "role": "tool",
                "tool_call_id": "a",
                "content": [{"type": "text", "text": text, **MARK}],
                "w": 4,
            },
        ]

    def items(text, arguments):
        part = {"type": "input_text", "text": text, "prompt_cache_breakpoint": {"mode": "explicit"}}
        return [
            {"role": "user", "content": "go"},
            {"type": "reasoning", "id": "rs", "summary": []},
            {"role": "assistant", "phase": "commentary", "content": [{"type": "output_text", "text": text}]},
            {
                "type": "function_call",
                "id": "fc",
                "call_id": "a",
                "name": "f",
                "arguments": arguments,
                "x": 1,
            },
            {"type": "function_call_output", "call_id": "a", "output": [part], "y": 2},
        ]

    for history in (chat, items):
        assert Edit(cut).compressor()(history("whole", '{"a": 1}')) == history("cut", "{}")


@pytest.mark.parametrize("form", FORMS)
def test_one_of_two_parallel_calls_can_go(form):
    class DropFirst(cb.Reducer):
        async def reduce(self, context):
            kept = (message for message in context.messages if message.tool_call_id != "t0")
            return [replace(m, tool_calls=m.tool_calls[1:]) if len(m.tool_calls) > 1 else m for m in kept]

    prompt, reply, _, second = whole = [cb.Message("user", "go"), *turn("one", "two")]
    expected = [prompt, replace(reply, tool_calls=reply.tool_calls[1:]), second]
    assert DropFirst().compressor()(spelled(form, whole)) == spelled(form, expected)


def test_an_item_that_cannot_hold_text_is_an_error_and_no_silent_saving():
    history = [
        {"role": "user", "content": "go"},
        {"type": "computer_call", "call_id": "a", "action": {"type": "screenshot"}},
        {"type": "computer_call_output", "call_id": "a", "output": {"type": "computer_screenshot"}},
        {"role": "assistant", "content": "Done."},
    ]
    with pytest.raises(SessionError, match="computer_call_output"):
        cb.MaskOldResults(keep=0).compressor()(history)


def test_the_system_prompt_and_tools_beside_a_list_are_counted():
    sizes = []

    class Measure(cb.Reducer):
        async def reduce(self, context):
            sizes.append(context.tokens())
            return context.messages

    history, system = [{"role": "user", "content": "go"}], "word " * 100
    Measure().compressor()([{"role": "system", "content": system}, *history], tools=[TOOLS["chat"]])
    assert Measure().compressor()(history, system=system, tools=[TOOLS["anthropic"]]) == history
    assert Measure().compressor("responses")(history, system=system, tools=[TOOLS["responses"]]) == history
    Measure().compressor()(history)
    assert sizes[0] == sizes[1] == sizes[2] > sizes[3] + 120


def test_a_changed_system_prompt_needs_the_whole_request_and_keeps_its_other_blocks():
    compress = Edit(lambda message: message.with_text(message.text.replace("long", "s"))).compressor()
    system = [{"type": "text", "text": "fixed", **MARK}, {"type": "text", "text": "long"}]
    request = {"model": "m", "system": system, "messages": [{"role": "user", "content": "go"}]}
    assert compress(request) == request | {"system": [system[0], {"type": "text", "text": "s"}]}
    with pytest.raises(ConfigError, match="Pass the whole request"):
        compress(request["messages"], system=system)


@pytest.mark.parametrize("form", FORMS)
def test_a_list_tells_its_form(form):
    *_, entries = spelled(form, pages(1)).values()
    assert form_of({"messages": entries}) == form
    assert form_of({"messages": [{"role": "developer", "content": "go"}], "system": "rules"}) == "responses"


@pytest.mark.parametrize(
    ("history", "message"),
    [
        ("hello", "must be a list"),
        (["hello"], "must be a dict"),
        ([{"role": "user", "parts": [{"text": "hi"}]}], "no content"),
        ([{"role": "user", "content": [{"text": "hi"}]}], "no type"),
        ([Block(type="human", content="hi")], "role must be"),
        ([{"role": "user", "content": [{"type": "tool_result"}]}], "not in the 'anthropic' form"),
        ({"input": "hi", "previous_response_id": "resp_1"}, "whole history"),
        ([{"type": "item_reference", "id": "msg_1"}], "whole history"),
        ({"prompt": "hi"}, "needs a list"),
    ],
)
def test_what_cannot_be_read_is_refused(history, message):
    with pytest.raises(ConfigError, match=message):
        cb.Control().compressor()(history)


def test_it_works_in_a_running_loop_and_for_calls_at_once():
    reducer = cb.Reducer.from_text(str.upper) | cb.MaskOldResults(keep=1, every=2)
    compress = reducer.compressor(conversations=2)
    bodies = [spelled("chat", one) for name in "abc" for one in calls_of(pages(5, name))]
    expected = [reducer.compressor()(body) for body in bodies]

    async def main():
        assert compress(bodies[3]) == expected[3]
        return await asyncio.gather(*map(compress.acall, bodies))

    assert asyncio.run(main()) == expected
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(compress, bodies)) == expected


def test_a_failure_leaves_no_half_done_state():
    failures = [OSError("once")]

    def flaky(text):
        if "page 2" in text and failures:
            raise failures.pop()
        return text.upper()

    rest = cb.MaskOldResults(keep=1, every=2)
    compress = (rest | cb.Reducer.from_text(flaky)).compressor()
    *earlier, last = (spelled("chat", one) for one in calls_of(pages(3)))
    list(map(compress, earlier))
    with pytest.raises(OSError, match="once"):
        compress(last)
    assert compress(last) == (rest | cb.Reducer.from_text(str.upper)).compressor()(last)


def test_an_agent_that_edits_its_tail_pays_for_no_summary_twice():
    class Summarize(cb.Reducer):
        async def reduce(self, context):
            for at in context.fresh_results():
                reply = await context.ask(model, cb.Request([cb.Message("user", context.messages[at].text)]))
                context.messages[at] = context.messages[at].with_text(reply.message.text)
            return context.messages

    with ModelServer(lambda body: f"summary {len(server.requests)}") as server:
        model, compress = server.model(), Summarize().compressor()
        for history in calls_of(pages(4)):
            sent = compress(spelled("chat", [*history, cb.Message("user", "A reminder.")]))
    assert [m["content"] for m in sent["messages"] if m["role"] == "tool"] == [f"summary {n}" for n in "1234"]


def test_what_recoverable_cut_is_in_the_stash():
    compress = cb.Recoverable(cb.HeadTailPruner(threshold=200)).compressor()
    histories = [pages(1, name) for name in ("alice", "bob")]
    sent = [compress(spelled("chat", history))["messages"][-1]["content"] for history in histories]
    paths = [re.search(r"omitted/\d+", text)[0] for text in sent]
    assert [compress.stash[path] for path in paths] == [history[-1].text for history in histories]


def test_calls_with_no_ids_are_told_apart_by_their_order():
    calls = (ToolCall("", "f", '{"n": 1}'), ToolCall("", "f", '{"n": 2}'))
    history = [cb.Message("user", "go"), cb.Message("assistant", "", calls)]

    def double(message):
        return replace(message, tool_calls=tuple(replace(c, name="g") for c in message.tool_calls))

    assert Edit(double).compressor()(spelled("chat", history)) == spelled("chat", map(double, history))


def test_it_loads_no_heavy_library():
    script = (
        "import sys, compressbench as cb\n"
        f"cb.MaskOldResults(keep=0).compressor()({json.dumps(spelled('chat', pages(2)))}); cb.hooks\n"
        "print(*{'pandas', 'scipy', 'altair', 'aiohttp', 'langchain'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == []


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("reducer", [*REDUCERS, cb.Reducer.from_text(lambda text: text[: len(text) // 2])])
def test_a_caller_that_keeps_the_result_for_its_history_sends_the_same(form, reducer):
    whole, replaced = reducer.compressor(form), reducer.compressor(form)
    kept, known = [], 0
    for messages in calls_of(pages(8)):
        *_, history = spelled(form, messages).values()
        given, known = kept + history[known:], len(history)
        for _ in range(3):  # as after a failed call
            kept = replaced(given)
            assert kept == whole(history)
