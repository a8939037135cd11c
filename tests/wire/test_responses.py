from dataclasses import replace

import pytest

from compressbench.message import Message, Tool, ToolCall, Usage
from compressbench.wire.openai import tool_from_openai
from compressbench.wire.responses import (
    from_responses,
    to_responses,
    tool_to_responses,
    usage_from_responses,
    usage_to_responses,
)

IMAGE = {"type": "input_image", "image_url": "data:,"}
ITEMS = [
    {"role": "developer", "content": "rules"},
    {"type": "message", "role": "user", "content": [{"type": "input_text", "text": "u"}, IMAGE]},
    {"type": "reasoning", "id": "r", "summary": [], "encrypted_content": "sealed"},
    {"type": "web_search_call", "id": "w", "action": {"query": "q"}},
    {"role": "assistant", "content": "a"},
    {"type": "function_call", "id": "f", "call_id": "c", "name": "f", "arguments": "{}"},
    {"type": "custom_tool_call", "call_id": "d", "name": "patch", "input": "text"},
    {"type": "function_call_output", "call_id": "c", "output": "one"},
    {"type": "custom_tool_call_output", "call_id": "d", "output": "two"},
    {"type": "compaction", "encrypted_content": "sealed"},
]


def test_untouched_items_come_back_as_they_were():
    messages = from_responses(ITEMS)
    assert [message.role for message in messages] == ["system", "user", "assistant", "tool", "tool", "user"]
    assert to_responses(messages) == ITEMS


def test_edited_items_keep_their_kinds():
    items = to_responses(message.with_text("x") for message in from_responses(ITEMS[:-1]))
    assert [item.get("role", item["type"]) for item in items] == [
        "developer",
        "user",
        "reasoning",
        "assistant",
        "function_call",
        "custom_tool_call",
        "function_call_output",
        "custom_tool_call_output",
    ]
    assert (items[1]["content"][1], items[-1]["output"]) == (IMAGE, "x")


def test_messages_tools_and_usage_survive_the_round_trip():
    messages = [
        Message("user", "u"),
        Message("assistant", "a", tool_calls=(ToolCall("c", "f", "{}"),)),
        Message("tool", "out", tool_call_id="c"),
    ]
    assert [replace(message, native=None) for message in from_responses(to_responses(messages))] == messages
    tool = Tool("f", "d", {"type": "object"})
    assert tool_from_openai(tool_to_responses(tool)) == tool
    usage = Usage(
        input_tokens=9,
        cache_read_tokens=4,
        cache_write_tokens=3,
        cache_write_1h_tokens=2,
        output_tokens=5,
        reasoning_tokens=1,
    )
    assert usage_from_responses(usage_to_responses(usage)) == usage


@pytest.mark.extras
def test_usage_is_what_openais_sdk_expects():
    from openai.types.responses import ResponseUsage

    usage = Usage(input_tokens=9, cache_write_tokens=3, cache_write_1h_tokens=2, output_tokens=5)
    parsed = ResponseUsage.model_validate(usage_to_responses(usage))
    assert (parsed.total_tokens, parsed.input_tokens_details.model_extra) == (14, {})
