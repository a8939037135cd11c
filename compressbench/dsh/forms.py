"""Messages and usage in DSH's form. `logs/dsh_messages.py` reads them back."""

import uuid
from collections.abc import Mapping
from typing import Any

from compressbench.context.message import Message, Usage
from compressbench.logs.dsh_messages import message_from_dsh

EVENT_TYPES = {
    "system": "system/message",
    "developer": "developer/message",
    "user": "user/message",
    "assistant": "assistant/message",
    "tool": "tool/result",
}


def blocks(message: Message) -> list[dict[str, Any]]:
    texts = {"reasoning": message.reasoning, "text": message.text}
    return [{"type": kind, "text": text} for kind, text in texts.items() if text] + [
        {"type": "tool-call", "id": call.id, "name": call.name, "arguments": call.arguments}
        for call in message.tool_calls
    ]


def to_dsh(message: Message, provider: str, model: str) -> dict[str, Any]:
    """`provider` and `model` are the author of an assistant's message."""
    data: dict[str, Any] = {"id": str(uuid.uuid4()), "role": message.role, "content": blocks(message)}
    if message.role == "assistant":
        return {**data, "source": {"kind": "model", "provider": provider, "model": model}}
    if message.role == "tool":
        source = {"kind": "tool", "callId": message.tool_call_id}
        return {**data, "source": source, "toolCallId": message.tool_call_id, "isError": message.is_error}
    if message.origin == "checkpoint":
        return {**data, "source": {"kind": "compact-checkpoint", "compactionId": data["id"]}}
    kind = "system-prompt" if message.role == "system" else "user" if message.is_prompt else "compressbench"
    return {**data, "source": {"kind": kind}}


def from_dsh(data: Mapping[str, Any]) -> Message | None:
    """A message as it stands in a request, or None if it sends nothing."""
    role = data["role"]
    return message_from_dsh(
        {"type": EVENT_TYPES[role], "data": data if role == "user" else {"message": data}}
    )


def usage_to_dsh(usage: Usage) -> dict[str, int] | None:
    if usage.input_tokens is None:
        return None
    read, written = usage.cache_read_tokens or 0, usage.cache_write_tokens or 0
    return {
        "inputTokens": max(0, usage.input_tokens - read - written),
        "cacheReadTokens": read,
        "cacheWriteTokens": written,
        "outputTokens": usage.output_tokens or 0,
    }
