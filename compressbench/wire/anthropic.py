"""Messages, tools and usage in the form of Anthropic's Messages API."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from compressbench.message import Message, Tool, ToolCall, Usage
from compressbench.wire.content import as_text, json_object, part, split_blocks, whole

THINKING = ("thinking", "redacted_thinking")


def from_anthropic(data: Mapping[str, Any]) -> list[Message]:
    """One wire message. A user's can hold several tool results, so it can become several messages."""
    if data["role"] == "assistant":
        return [_assistant(data.get("content"))]
    text, blocks = split_blocks(data.get("content"))
    messages, attachments = [], []
    for block in blocks:
        if block.get("type") == "tool_result":
            messages.append(from_tool_result(block))
        else:
            attachments.append(block)
    if text or attachments or not messages:
        role = data["role"]
        messages.append(
            Message("system" if role == "system" else "user", text, attachments=tuple(attachments))
        )
    return messages


def _assistant(content: Any) -> Message:
    text, blocks = split_blocks(content)
    calls, thinking, attachments = [], [], []
    for block in blocks:
        if (kind := block.get("type")) == "tool_use":
            calls.append(ToolCall(block["id"], block["name"], as_text(block.get("input", {}))))
        elif kind in THINKING:
            thinking.append(block.get("thinking"))
        else:
            attachments.append(block)
    return Message(
        "assistant",
        text,
        tool_calls=tuple(calls),
        reasoning="\n".join(filter(None, thinking)),
        attachments=tuple(attachments),
        # A signature covers the blocks before it, so their order is kept too.
        native={"anthropic": list(content)} if thinking else None,
    )


def from_tool_result(block: Mapping[str, Any]) -> Message:
    text, attachments = split_blocks(block.get("content"))
    return Message(
        "tool",
        text,
        tool_call_id=block["tool_use_id"],
        is_error=bool(block.get("is_error")),
        attachments=attachments,
    )


def to_anthropic(messages: Iterable[Message]) -> tuple[str, list[dict[str, Any]]]:
    """The system prompt and the turns. Neighbours of one role share a turn, as the API requires."""
    system: list[str] = []
    turns: list[dict[str, Any]] = []
    for message in messages:
        if message.role == "system" and not turns:
            system.append(message.text)
        elif blocks := _blocks(message):
            role = "assistant" if message.role == "assistant" else "user"
            if turns and turns[-1]["role"] == role:
                turns[-1]["content"] += blocks
            else:
                turns.append({"role": role, "content": blocks})
    return "\n\n".join(system), turns


def _blocks(message: Message) -> list[Any]:
    text = [{"type": "text", "text": message.text}] if message.text.strip() else []
    content: list[Any] = [*text, *message.attachments]
    if message.role == "tool":
        return [_result_block(message, content if message.attachments else message.text)]
    thinking = []
    if received := (message.native or {}).get("anthropic"):
        if (original := _assistant(received)) == message:
            return [block for block in received if block.get("type") != "text" or block["text"].strip()]
        if original.reasoning == message.reasoning:  # it is signed, so once a reducer changes it, it goes
            thinking = [block for block in received if block.get("type") in THINKING]
    calls = [
        {"type": "tool_use", "id": _plain_id(call.id), "name": call.name, "input": call_input(call)}
        for call in message.tool_calls
    ]
    return [*thinking, *content, *calls]


def _result_block(message: Message, content: Any) -> dict[str, Any]:
    block = {"type": "tool_result", "tool_use_id": _plain_id(message.tool_call_id or ""), "content": content}
    return block | {"is_error": True} if message.is_error else block


def _plain_id(call_id: str) -> str:
    """Other makers' ids can hold characters that this API refuses."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", call_id)


def call_input(call: ToolCall) -> Any:
    """The API takes only an object, and a call that came from elsewhere may hold any text."""
    parsed = json_object(call.arguments or "{}")
    return {"input": call.arguments} if parsed is None else parsed


def tool_to_anthropic(tool: Tool) -> dict[str, Any]:
    return {"name": tool.name, "description": tool.description, "input_schema": tool.parameters}


def usage_from_anthropic(data: Mapping[str, Any]) -> Usage:
    """Here `input_tokens` leaves the cached tokens out, so they are added."""
    fresh = whole(data.get("input_tokens"))
    read, written = whole(data.get("cache_read_input_tokens")), whole(data.get("cache_creation_input_tokens"))
    return Usage(
        input_tokens=None if fresh is None else fresh + (read or 0) + (written or 0),
        cache_read_tokens=read,
        cache_write_tokens=written,
        output_tokens=whole(data.get("output_tokens")),
        cache_write_1h_tokens=whole(part(data, "cache_creation", "ephemeral_1h_input_tokens")),
        reasoning_tokens=whole(part(data, "output_tokens_details", "thinking_tokens")),
        fast=data.get("speed") == "fast",
        us_only=data.get("inference_geo") == "us",
        discounted=data.get("service_tier") == "batch",  # its priority tier is prepaid, and no fast mode
    )
