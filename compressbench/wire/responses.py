"""Items, tools and usage in the form of OpenAI's Responses API.

One reply is several items. Each message keeps the items that it came from, and gives them back as they
were unless it has been edited.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

from compressbench.errors import ConfigError
from compressbench.message import Message, Tool, ToolCall, Usage
from compressbench.wire.content import as_text, fields_of, merged, split_blocks
from compressbench.wire.openai import role_from_openai, tool_to_openai, usage_from_openai

Item = Mapping[str, Any]

ARGUMENTS = ("arguments", "input", "action", "operation")
# These set up the request, and are no turn of anyone's.
SETUP_ITEMS = ("additional_tools", "configuration_update", "compaction_trigger")
_RUN_BY_PROVIDER = ("web_search_call", "image_generation_call", "tool_search_call", "tool_search_output")


def from_responses(items: Iterable[Item]) -> list[Message]:
    """A request's `input` as messages. Neighbouring items of the model's are one reply."""
    messages: list[Message] = []
    read = ((item, _any_item(item)) for item in items)
    for is_reply, run in groupby(read, lambda pair: pair[1].role == "assistant"):
        if is_reply:
            messages.append(reply_from_responses([item for item, _ in run]))
        else:
            messages += (replace(message, native={"responses": [item]}) for item, message in run)
    return messages


def reply_from_responses(output: Sequence[Item]) -> Message:
    """A response's `output` as one message."""
    parts = [part for part in map(_any_item, output) if part.role == "assistant"]
    return replace(merged(parts), native={"responses": list(output)})


def _any_item(item: Item) -> Message:
    if not isinstance(item, Mapping):
        raise ConfigError(f"an input item must be a dict, not {type(item).__name__}")
    if item.get("type") in SETUP_ITEMS:
        return Message("system")
    return message_from_item(item) or Message("assistant", attachments=(item,))


def message_from_item(item: Item) -> Message | None:
    """One item, which may be only a part of a reply. None if its type is unknown."""
    kind, call_id = item.get("type", "message"), item.get("call_id")
    if kind == "message":
        text, attachments = split_blocks(item["content"])
        return Message(role_from_openai(item["role"]), text, attachments=attachments)
    if kind == "reasoning":
        parts = item.get("content") or item.get("summary") or ()
        return Message("assistant", reasoning="\n".join([part["text"] for part in parts]))
    if call_id and kind.endswith("_call"):
        return Message("assistant", tool_calls=(_call(item),))
    if call_id and kind == "tool_search_output":
        return Message("tool", as_text(item["tools"]), tool_call_id=str(call_id))
    if kind.endswith("_call_output"):
        return _output(item["output"], call_id)
    if kind in ("compaction", "compaction_summary"):
        return Message("user", origin="checkpoint")  # encrypted
    return Message("assistant", attachments=(item,)) if kind in _RUN_BY_PROVIDER else None


def _call(item: Item) -> ToolCall:
    arguments = next((item[key] for key in ARGUMENTS if item.get(key) is not None), "")
    return ToolCall(str(item["call_id"]), item.get("name") or item["type"], as_text(arguments))


def _output(output: Any, call_id: Any) -> Message:
    text, attachments = split_blocks(output.get("content", [output]) if isinstance(output, dict) else output)
    if call_id:
        return Message("tool", text, tool_call_id=str(call_id), attachments=attachments)
    return Message("user", text, origin="injected", attachments=attachments)  # it answers no call


def to_responses(messages: Iterable[Message]) -> list[Item]:
    """The messages as a request's `input`. Of one reply, they are also a response's `output`."""
    return [item for message in messages for item in _items(message)]


def _items(message: Message) -> list[Item]:
    received: list[Item] = (message.native or {}).get("responses", [])
    if message.role != "assistant":
        if received and _any_item(received[0]) == replace(message, native=None):
            return received
        return [_edited_input(message, received[0] if received else {})]
    original = reply_from_responses(received)
    # With nothing stored, an id alone refers to nothing.
    items = [
        item
        for item in received
        if not is_reasoning(item) or item.get("encrypted_content") or item.get("content")
    ]
    if original != message or len(items) < len(received):
        items = _edited_reply(message, received, items if original.reasoning == message.reasoning else [])
    while items and is_reasoning(items[-1]):  # refused unless what it led to follows it
        items.pop()
    return items


def is_reasoning(item: Any) -> bool:
    """The item may be a dict or an SDK's object."""
    return bool(fields_of(item).get("type") == "reasoning")


def _edited_input(message: Message, received: Item) -> Item:
    parts = [part for part in map(_input_part, message.attachments) if part]
    content = [{"type": "input_text", "text": message.text}, *parts] if parts else message.text
    if message.role == "tool":
        is_custom = received.get("type") == "custom_tool_call_output"
        kind = received["type"] if is_custom else "function_call_output"
        return {"type": kind, "call_id": message.tool_call_id, "output": content}
    is_developer = message.role == "system" and received.get("role") == "developer"
    return {"type": "message", "role": "developer" if is_developer else message.role, "content": content}


def _input_part(block: Item) -> Item | None:
    if block.get("type") == "image_url":
        return {"type": "input_image", "image_url": block["image_url"]["url"]}
    return block if str(block.get("type")).startswith("input_") else None


def _edited_reply(message: Message, received: Sequence[Item], kept: Sequence[Item]) -> list[Item]:
    """A reply that was edited or came from elsewhere. It keeps its reasoning, and has no item ids."""
    items: list[Item] = list(filter(is_reasoning, kept))
    if message.text:
        said = {"type": "message", "role": "assistant", "content": message.text}
        if phases := [item["phase"] for item in kept if item.get("phase")]:
            said["phase"] = phases[-1]
        items.append(said)
    custom = {item.get("call_id") for item in received if item.get("type") == "custom_tool_call"}
    for call in message.tool_calls:
        kind, field = ("custom_tool_call", "input") if call.id in custom else ("function_call", "arguments")
        items.append({"type": kind, "call_id": call.id, "name": call.name, field: call.arguments})
    return items


def tool_to_responses(tool: Tool) -> dict[str, Any]:
    """Strict mode would make a tool's optional arguments required."""
    return {"type": "function", **tool_to_openai(tool)["function"], "strict": False}


def usage_from_responses(data: Item) -> Usage:
    renamed = {
        "prompt_tokens": data.get("input_tokens"),
        "prompt_tokens_details": data.get("input_tokens_details"),
        "completion_tokens": data.get("output_tokens"),
    }
    return usage_from_openai({**data, **renamed})


def usage_to_responses(usage: Usage) -> dict[str, Any]:
    """The form has no way to say unknown, so that is 0."""
    sent, written = usage.input_tokens or 0, usage.output_tokens or 0
    details: dict[str, Any] = {
        "cached_tokens": usage.cache_read_tokens or 0,
        "cache_write_tokens": usage.cache_write_tokens or 0,
    }
    if (long := usage.cache_write_1h_tokens) is not None:
        short = details["cache_write_tokens"] - long
        details["cache_write_tokens_details"] = {"ttl_30m_tokens": short, "ttl_12h_tokens": long}
    return {
        "input_tokens": sent,
        "input_tokens_details": details,
        "output_tokens": written,
        "output_tokens_details": {"reasoning_tokens": usage.reasoning_tokens or 0},
        "total_tokens": sent + written,
    }
