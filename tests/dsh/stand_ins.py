"""A scripted agent for DSH's tools, streamed replies for its own adapters, and throwaway plugins."""

import asyncio
import json
import re
from functools import partial
from types import SimpleNamespace

import compressbench as cb
from compressbench.agents.loop import load_case
from compressbench.engine.pair import Pair, Setup
from compressbench.engine.recorder import Limits
from compressbench.session.session import session_from_data
from compressbench.session.tokens import TokenCounter
from compressbench.wire.openai import from_openai, tool_from_openai
from tests.support.server import VALUE, call, calls, chat_messages, raw, say

ROOMY = cb.Budget(input_tokens=10**6, turns=30, tool_calls=30)
FILLER = "".join(f"Line {number} says nothing that anyone will ask about.\n" for number in range(700))
NOTES = f"first FIRST-101\n{FILLER}middle MIDDLE-202\n{FILLER}last LAST-303\n"  # 73 KB, over DSH's read cap
SUMMARY = "The earlier questions were answered.\nSpan end-state: the questions COMPLETED"
FACTS = {"first": "FIRST-101", "middle": "MIDDLE-202", "last": "LAST-303"}


def notes(**changes):
    facts = [cb.Fact(name=name, value=value) for name, value in FACTS.items()]
    given = {
        "name": "notes",
        "task": "Report the values.",
        "files": {"笔记 1/notes.md": NOTES},
        "facts": facts,
    }
    return cb.Scenario(**given | changes)


def play(model, reducer=None, scenario=None, budget=ROOMY):
    """One run in the runtime, with its `session`."""
    harness, runs = cb.dsh.Harness(model), []
    pair = Pair(
        setup=Setup(agent=harness, estimator=cb.PieceEstimator(), secrets=(), transcripts=True),
        key=0,
        repetition=0,
        sides=[cb.Side("on", reducer)],
        load=partial(load_case, harness, scenario or notes(), budget, 0, None),
    )
    asyncio.run(pair.play(Limits(), runs.append))
    return SimpleNamespace(**vars(runs[0]), session=session_from_data(runs[0].transcript, "the run"))


def wire_tokens(body):
    return TokenCounter().request(map(from_openai, body["messages"]), map(tool_from_openai, body["tools"]))


def is_summary(body):
    return "compaction engine" in chat_messages(body)[-1]["content"]


def values_in(messages):
    lines = (line for message in messages for line in message["content"].splitlines())
    return (
        "\n".join(dict.fromkeys(line.split(": ")[-1] for line in lines if VALUE.search(line))) or "Nothing."
    )


def agent(body):
    """Lists the folder, reads every file, and quotes the values that it can still see."""
    messages = chat_messages(body)
    results = [message["content"] for message in messages if message["role"] == "tool"]
    if not results and not is_summary(body):
        return call("glob", pattern="*")
    if len(results) == 1 and not results[0].startswith("<path>") and not is_summary(body):
        return calls(*(("read", {"file_path": path}) for path in results[0].splitlines()))
    return say(re.sub(r"(?m)^(first|middle|last) ", r"\1: ", values_in(messages)))


def plugin(folder, source, **manifest):
    folder.mkdir(parents=True, exist_ok=True)
    package = {"name": folder.name, "version": "1.0.0", "type": "module", "main": "index.mjs", **manifest}
    (folder / "package.json").write_text(json.dumps(package), encoding="utf-8")
    (folder / "index.mjs").write_text(source, encoding="utf-8")
    return folder


def _events(events):
    return raw(
        "".join(f"{event}\n\n" for event in events).encode(), headers={"content-type": "text/event-stream"}
    )


def chat_stream(text, tool_call=None):
    delta = {"role": "assistant", "content": text}
    if tool_call:
        function = {"name": tool_call[0], "arguments": json.dumps(tool_call[1])}
        delta["tool_calls"] = [{"index": 0, "id": "call_1", "type": "function", "function": function}]
    chunks = [
        {"choices": [{"index": 0, "delta": delta}]},
        {"choices": [{"index": 0, "delta": {}, "finish_reason": "tool_calls" if tool_call else "stop"}]},
        {
            "choices": [],
            "usage": {
                "prompt_tokens": 90,
                "completion_tokens": 7,
                "prompt_tokens_details": {"cached_tokens": 60},
            },
        },
    ]
    return _events([*(f"data: {json.dumps({'id': '1', **chunk})}" for chunk in chunks), "data: [DONE]"])


def messages_stream(text):
    message = {"id": "1", "type": "message", "role": "assistant", "model": "mock", "content": []}
    events = {
        "message_start": {"message": {**message, "usage": {"input_tokens": 90, "output_tokens": 0}}},
        "content_block_start": {"index": 0, "content_block": {"type": "text", "text": ""}},
        "content_block_delta": {"index": 0, "delta": {"type": "text_delta", "text": text}},
        "content_block_stop": {"index": 0},
        "message_delta": {"delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 7}},
        "message_stop": {},
    }
    return _events(
        f"event: {kind}\ndata: {json.dumps({'type': kind, **data})}" for kind, data in events.items()
    )
