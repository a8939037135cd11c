"""Replies as a server gives them, in each of the three forms: whole, as an error, or as a stream."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from compressbench.errors import ConfigError
from compressbench.message import Message, Usage
from compressbench.wire.anthropic import call_input, usage_from_anthropic
from compressbench.wire.content import part, plain_copy
from compressbench.wire.history import Body, Form
from compressbench.wire.langchain import usage_from_langchain
from compressbench.wire.openai import to_openai, usage_from_openai
from compressbench.wire.pydantic_ai import usage_from_pydantic_ai
from compressbench.wire.responses import usage_from_responses, usage_to_responses

Event = dict[str, Any]

_REPLY_FIELDS = frozenset(["choices", "content", "output", "usage"])
_ERROR_TYPES = {401: "authentication_error", 404: "not_found_error", 502: "api_error"}


def reply_body(form: Form, message: Message, finish: str, usage: Usage, *, model: str, id: str) -> Body:
    """A reply from a model that speaks another form. `finish` is `stop`, `length` or `refused`."""
    finish = "calls" if finish == "stop" and message.tool_calls else finish
    make = {"chat": _chat, "anthropic": _anthropic, "responses": _responses}[form]
    return {
        "id": id,
        "model": model,
        **make(replace(message, native=None, attachments=()), finish, usage, id),
    }


def _chat(message: Message, finish: str, usage: Usage, _: str) -> Body:
    reason = {"calls": "tool_calls", "refused": "content_filter"}.get(finish, finish)
    data = to_openai(message) | ({"reasoning_content": message.reasoning} if message.reasoning else {})
    counts = usage_to_responses(usage)
    return {
        "object": "chat.completion",
        "created": 0,
        "choices": [{"index": 0, "message": data, "finish_reason": reason}],
        "usage": {
            "prompt_tokens": counts["input_tokens"],
            "prompt_tokens_details": counts["input_tokens_details"],
            "completion_tokens": counts["output_tokens"],
            "total_tokens": counts["total_tokens"],
        },
    }


def _anthropic(message: Message, finish: str, usage: Usage, _: str) -> Body:
    reasons = {"stop": "end_turn", "calls": "tool_use", "length": "max_tokens", "refused": "refusal"}
    blocks: list[Body] = []
    if message.reasoning:
        blocks.append({"type": "thinking", "thinking": message.reasoning, "signature": "unsigned"})
    if message.text:
        blocks.append({"type": "text", "text": message.text})
    for call in message.tool_calls:
        blocks.append({"type": "tool_use", "id": call.id, "name": call.name, "input": call_input(call)})
    read, written = usage.cache_read_tokens or 0, usage.cache_write_tokens or 0
    return {
        "type": "message",
        "role": "assistant",
        "content": blocks,
        "stop_reason": reasons[finish],
        "stop_sequence": None,
        "usage": {
            "input_tokens": max(0, (usage.input_tokens or 0) - read - written),
            "cache_read_input_tokens": read,
            "cache_creation_input_tokens": written,
            "output_tokens": usage.output_tokens or 0,
        },
    }


def _responses(message: Message, finish: str, usage: Usage, id: str) -> Body:
    items: list[dict[str, Any]] = []
    if message.reasoning:
        items.append({"type": "reasoning", "summary": [{"type": "summary_text", "text": message.reasoning}]})
    if message.text:
        content = [{"type": "output_text", "text": message.text, "annotations": []}]
        items.append({"type": "message", "role": "assistant", "content": content})
    for call in message.tool_calls:
        items.append(
            {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": call.arguments}
        )
    reason = {"length": "max_output_tokens", "refused": "content_filter"}.get(finish)
    return {
        "object": "response",
        "created_at": 0,
        "status": "incomplete" if reason else "completed",
        "incomplete_details": reason and {"reason": reason},
        "output": [item | {"id": f"{id}_{at}", "status": "completed"} for at, item in enumerate(items)],
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": usage_to_responses(usage),
    }


def reported_by(reply: Any) -> tuple[str | None, Usage]:
    """The model and the usage in a provider's reply, or in its usage alone, as an SDK's object or a dict."""
    data = plain_copy(reply)
    if not isinstance(data, dict):
        raise ConfigError(f"record takes a provider's reply or its usage, not {type(reply).__name__}")
    model = data.get("model") or data.get("model_name") or part(data, "response_metadata", "model_name")
    counts = data.get("usage") or data.get("usage_metadata") or data
    usage = _usage_in_any_form(counts) if isinstance(counts, dict) else None
    if usage is None and _REPLY_FIELDS.isdisjoint(data):
        raise ConfigError("record found no usage here; pass the reply of OpenAI's or Anthropic's API, whole")
    return model if isinstance(model, str) else None, usage or Usage()


def _usage_in_any_form(counts: Body) -> Usage | None:
    if "prompt_tokens" in counts:
        return usage_from_openai(counts)
    if "input_tokens_details" in counts:
        return usage_from_responses(counts)
    if "input_token_details" in counts:
        return usage_from_langchain(counts)
    if "cache_read_tokens" in counts:  # our own names too
        return usage_from_pydantic_ai(counts)
    if "input_tokens" not in counts:
        return None
    # Where the server sampled several times, the last pass has the size of the context.
    passes = [one for one in counts.get("iterations") or () if one.get("type") == "message"]
    return usage_from_anthropic(passes[-1] if passes else counts)


def error_body(form: Form | None, status: int, text: str, *, overflow: bool = False) -> Body:
    """Agents tell an overflow by each maker's own words, and may then compact their history."""
    kind = _ERROR_TYPES.get(status, "invalid_request_error")
    if form == "anthropic":
        message = f"prompt is too long: {text}" if overflow else text
        return {"type": "error", "error": {"type": kind, "message": message}}
    code = "context_length_exceeded" if overflow else None
    return {"error": {"type": kind, "message": text, "param": None, "code": code}}


def event_stream(form: Form, reply: Body, request: Body) -> str:
    """A whole reply as the server-sent events that add up to it."""
    if form == "chat":
        chunks = _chat_chunks(reply, (request.get("stream_options") or {}).get("include_usage"))
        return "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks) + "data: [DONE]\n\n"
    numbered = (event | {"sequence_number": at} for at, event in enumerate(_responses_events(reply)))
    events = _anthropic_events(reply) if form == "anthropic" else numbered
    return "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)


def _without(data: Body, *names: str) -> dict[str, Any]:
    return {name: value for name, value in data.items() if name not in names}


def _chat_chunks(reply: Body, with_usage: object) -> Iterator[Event]:
    chunk = _without(reply, "usage") | {"object": "chat.completion.chunk"}
    for index, choice in enumerate(reply["choices"]):
        delta = {"role": "assistant", **(choice.get("message") or {})}
        if calls := delta.get("tool_calls"):
            delta["tool_calls"] = [call | {"index": at} for at, call in enumerate(calls)]
        yield chunk | {
            "choices": [{"index": index, "delta": {"role": delta.pop("role")}, "finish_reason": None}]
        }
        yield chunk | {"choices": [{"index": index, "delta": delta, "finish_reason": None}]}
        yield chunk | {"choices": [_without(choice, "message") | {"index": index, "delta": {}}]}
    if with_usage and reply.get("usage"):
        yield chunk | {"choices": [], "usage": reply["usage"]}


def _anthropic_events(reply: Body) -> Iterator[Event]:
    ending = {name: value for name, value in reply.items() if name.startswith("stop_")}
    usage = reply.get("usage") or {"input_tokens": 0, "output_tokens": 0}
    opening: Body = {"content": [], "usage": usage | {"output_tokens": 0}, **dict.fromkeys(ending)}
    yield {"type": "message_start", "message": {**reply, **opening}}
    for index, block in enumerate(reply["content"]):
        empty, deltas = _block_deltas(block)
        yield {"type": "content_block_start", "index": index, "content_block": block | empty}
        yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
        yield {"type": "content_block_stop", "index": index}
    yield {"type": "message_delta", "delta": ending, "usage": usage}
    yield {"type": "message_stop"}


def _block_deltas(block: Body) -> tuple[Body, list[Event]]:
    """The fields that a block starts without, and the deltas that fill them."""
    if block["type"] == "text":
        cited = [{"type": "citations_delta", "citation": one} for one in block.get("citations") or ()]
        empty = {"text": "", "citations": []} if cited else {"text": ""}
        return empty, [*cited, {"type": "text_delta", "text": block["text"]}]
    if block["type"] == "thinking":
        names = [name for name in ("thinking", "signature") if name in block]
        return dict.fromkeys(names, ""), [{"type": f"{name}_delta", name: block[name]} for name in names]
    if block["type"].endswith("tool_use"):
        return {"input": {}}, [{"type": "input_json_delta", "partial_json": json.dumps(block["input"])}]
    return {}, []


def _responses_events(reply: Body) -> Iterator[Event]:
    started: Body = {
        **reply,
        "status": "in_progress",
        "output": [],
        "usage": None,
        "incomplete_details": None,
    }
    yield {"type": "response.created", "response": started}
    yield {"type": "response.in_progress", "response": started}
    for index, item in enumerate(reply["output"]):
        empty, events = _item_events(item)
        yield {"type": "response.output_item.added", "output_index": index, "item": item | empty}
        for name, fields in events:
            yield {"type": f"response.{name}", "item_id": item.get("id"), "output_index": index, **fields}
        yield {"type": "response.output_item.done", "output_index": index, "item": item}
    yield {"type": f"response.{reply.get('status') or 'completed'}", "response": reply}


def _item_events(item: Body) -> tuple[Body, list[tuple[str, Body]]]:
    """The fields that an item starts without, and the events that fill them."""
    if field := {"function_call": "arguments", "custom_tool_call": "input"}.get(item["type"]):
        name, text = f"{item['type']}_{field}", item.get(field) or ""
        done = {field: text, "name": item.get("name")}
        return {field: ""}, [(f"{name}.delta", {"delta": text}), (f"{name}.done", done)]
    lists = [
        name for name in ("summary", "content") if item["type"] in ("message", "reasoning") and item.get(name)
    ]
    events: list[tuple[str, Body]] = []
    for name in lists:
        for at, piece in enumerate(item[name]):
            events += _part_events(
                piece,
                "reasoning_summary_part" if name == "summary" else "content_part",
                {f"{name}_index": at},
            )
    return {name: [] for name in lists}, events


def _part_events(part: Body, name: str, place: Mapping[str, int]) -> list[tuple[str, Body]]:
    kind = "reasoning_summary_text" if part["type"] == "summary_text" else part["type"]
    field = "refusal" if kind == "refusal" else "text"
    text = part.get(field, "")
    logprobs: Body = {"logprobs": []} if kind == "output_text" else {}
    return [
        (f"{name}.added", {**place, "part": {**part, field: ""}}),
        (f"{kind}.delta", {**place, **logprobs, "delta": text}),
        (f"{kind}.done", {**place, **logprobs, field: text}),
        (f"{name}.done", {**place, "part": part}),
    ]
