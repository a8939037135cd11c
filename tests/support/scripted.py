"""A scripted model for the real Claude Code and Codex, behind a provider with a prompt cache and a bill.

It streams Anthropic's Messages and OpenAI's Responses. Its cache never expires by itself: call `forget`.
"""

import json
import math
import uuid
from typing import NamedTuple

from tests.support.provider import Provider
from tests.support.server import raw

SUMMARY = "<summary>The made-up work is going well.</summary>"


class Shell(NamedTuple):
    """A reply that runs a command, with whichever shell tool the program offers."""

    command: str


class Use(NamedTuple):
    """A reply that calls a tool by name."""

    tool: str
    arguments: dict


class Claiming(NamedTuple):
    """A reply whose usage claims this size of context. Both programs believe it, so a test can stay small."""

    reply: object
    tokens: int


class Billed(NamedTuple):
    """One call on the provider's bill. `total` includes what was `read` and `written`."""

    total: int
    read: int
    written: int
    output: int
    one_hour: bool
    is_summary: bool


def in_turn(*replies):
    """A script that gives these replies in turn and then the last for ever. A summary takes no turn."""
    pending = list(replies)

    def answer(body):
        if asks_for_summary(body):
            return SUMMARY
        return pending.pop(0) if pending[1:] else pending[0]

    return answer


def asks_for_summary(body):
    """Whether this is the request of a compaction. Both programs end it with an instruction to summarize."""
    turns = [turn for turn in body.get("messages") or body["input"] if turn.get("role") == "user"]
    last = _blocks(turns[-1])[-1].get("text", "")
    return "create a detailed summary" in last or "CONTEXT CHECKPOINT COMPACTION" in last


def tools_of(body):
    """The tools that a request offers, by name."""
    tools = list(body.get("tools") or ())
    for item in body.get("input", ()):
        if item.get("type") == "additional_tools":
            tools += item["tools"]
    inner = [member for tool in tools for member in tool.get("tools", [tool])]
    return {tool.get("name") or tool["type"]: tool for tool in inner}


def results_of(body):
    """The texts of the tool results in a request."""
    if "input" in body:
        outputs = [item["output"] for item in body["input"] if item.get("type", "").endswith("_call_output")]
    else:
        blocks = [block for turn in body["messages"] for block in _blocks(turn)]
        outputs = [block["content"] for block in blocks if block["type"] == "tool_result"]
    return ["".join(block.get("text", "") for block in _blocks({"content": output})) for output in outputs]


def _blocks(turn):
    content = turn["content"]
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _read(part):
    """What a model reads of a block or an item. Ids and cache markers are no part of it."""
    if isinstance(part, dict) and ("input_schema" in part or "parameters" in part):
        # Of a tool it also reads the keys, which name the arguments.
        return json.dumps({name: value for name, value in part.items() if name != "cache_control"})
    if isinstance(part, dict):
        unread = ("cache_control", "id", "internal_chat_message_metadata_passthrough")
        return " ".join(_read(value) for name, value in part.items() if name not in unread)
    return " ".join(map(_read, part)) if isinstance(part, list) else str(part)


class ScriptedModel(Provider):
    """A `ModelServer`'s handler. `answer(body)` gives a text, `Shell`, `Use` or `Claiming`.

    `bill` has a `Billed` for each call. `count` is the tokenizer: by default, four characters to a token.
    `usage` has more fields for each reply's usage.
    """

    def __init__(self, answer, count=lambda text: len(text) // 4, usage=None):
        super().__init__(count, answer, None)
        self.bill, self.more_usage = [], usage or {}

    def forget(self):
        """Empty the cache, as a long pause does."""
        self.stored.clear()

    def dollars(self, prices):
        """The bill at these `Prices`, by its own arithmetic."""
        total = 0
        for call in self.bill:
            write = 2 * prices.input if call.one_hour else prices.cache_write or prices.input
            total += call.read * prices.cache_read + call.written * write + call.output * prices.output
            total += (call.total - call.read - call.written) * prices.input
        return total / 1e6

    def __call__(self, body):
        self.calls += 1
        reply, claimed = self.answer(body), None
        if isinstance(reply, Claiming):
            reply, claimed = reply
        if "input" in body:
            output, usage, render = _item(body, reply), self._responses_usage(body), _responses
        else:
            output, usage, render = _block(reply), self._messages_usage(body), _messages
        total, read, written, one_hour = (claimed, 0, 0, False) if claimed else usage
        billed = Billed(
            total, read, written, self.count(_read(output)) + 20, one_hour, asks_for_summary(body)
        )
        self.bill.append(billed)
        whole, events = render(body, output, billed, self.more_usage)
        if not body.get("stream"):
            return raw(whole)
        stream = "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)
        return raw(stream.encode(), headers={"content-type": "text/event-stream"})

    def _messages_usage(self, body):
        """What lies after the last cache marker is neither read nor written."""
        tools = [tool for tool in body.get("tools", ()) if not tool.get("defer_loading")]
        system = [block for block in body["system"] if not block["text"].startswith("x-anthropic-billing")]
        blocks = [*tools, *system, *(block for turn in body["messages"] for block in _blocks(turn))]
        prefixes = self._prefixes(body, list(map(_read, blocks)))
        markers = {at: block["cache_control"] for at, block in enumerate(blocks) if "cache_control" in block}
        total, read, _ = self._serve(prefixes, list(markers), 20, math.inf)
        stored = prefixes[max(markers)][1] if markers else 0
        one_hour = any(marker.get("ttl") == "1h" for marker in markers.values())
        return total, read, stored - read if stored >= 1024 else 0, one_hour

    def _responses_usage(self, body):
        """From GPT-5.6 on: the ends of the opening instructions and of the request are stored."""
        items = body["input"]
        parts = [_read([body.get("tools"), body.get("instructions")]), *map(_read, items)]
        opening = next(at for at, item in enumerate(items) if item.get("role") == "user")
        return *self._serve(self._prefixes(body, parts), [opening, len(parts) - 1], 21, math.inf), False


def _id(kind):
    return f"{kind}_{uuid.uuid4().hex[:24]}"


def _block(reply):
    if isinstance(reply, str):
        return {"type": "text", "text": reply}
    tool, arguments = ("Bash", {"command": reply.command}) if isinstance(reply, Shell) else reply
    return {"type": "tool_use", "id": _id("toolu"), "name": tool, "input": arguments}


def _item(body, reply):
    if isinstance(reply, str):
        content = [{"type": "output_text", "text": reply, "annotations": []}]
        return {"type": "message", "id": _id("msg"), "role": "assistant", "content": content}
    ids = {"id": _id("fc"), "call_id": _id("call")}
    if isinstance(reply, Shell) and "exec" in tools_of(body):  # GPT-6 calls its tools from a script
        script = f"text((await tools.exec_command({json.dumps({'cmd': reply.command})})).output)"
        return {"type": "custom_tool_call", **ids, "name": "exec", "input": script}
    tool, arguments = ("exec_command", {"cmd": reply.command}) if isinstance(reply, Shell) else reply
    return {"type": "function_call", **ids, "name": tool, "arguments": json.dumps(arguments)}


def _messages(body, block, billed, more_usage):
    long = billed.written if billed.one_hour else 0
    usage = {
        "input_tokens": billed.total - billed.read - billed.written,
        "cache_read_input_tokens": billed.read,
        "cache_creation_input_tokens": billed.written,
        "cache_creation": {
            "ephemeral_1h_input_tokens": long,
            "ephemeral_5m_input_tokens": billed.written - long,
        },
        "output_tokens": billed.output,
        **more_usage,
    }
    if block["type"] == "text":
        stop, empty, delta = "end_turn", {"text": ""}, {"type": "text_delta", "text": block["text"]}
    else:
        stop, empty = "tool_use", {"input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
    head = {"id": _id("msg"), "type": "message", "role": "assistant", "model": body["model"], "usage": usage}
    events = [
        {"type": "message_start", "message": head | {"content": []}},
        {"type": "content_block_start", "index": 0, "content_block": block | empty},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": usage},
        {"type": "message_stop"},
    ]
    return head | {"content": [block], "stop_reason": stop}, events


def _responses(body, item, billed, more_usage):
    usage = {
        "input_tokens": billed.total,
        "input_tokens_details": {"cached_tokens": billed.read, "cache_write_tokens": billed.written},
        "output_tokens": billed.output,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": billed.total + billed.output,
        **more_usage,
    }
    response = {"id": _id("resp"), "object": "response", "model": body["model"], "status": "completed"}
    response |= {"output": [item], "usage": usage}
    events = [
        {"type": "response.created", "response": {"id": response["id"]}},
        {"type": "response.output_item.done", "output_index": 0, "item": item},
        {"type": "response.completed", "response": response},
    ]
    return response, events
