"""The items of a Codex conversation as messages."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from compressbench.logs.values import checked, text
from compressbench.message import Message, Origin, ToolCall, Usage
from compressbench.wire.content import split_blocks, whole

_INJECTED = (
    "# AGENTS.md instructions",
    "<environment_context>",
    "<skill>",
    "<subagent_notification>",
    "<turn_aborted>",
    "<user_instructions>",
    "<user_shell_command>",
)


def message_from_item(item: Mapping[str, Any]) -> Message | None:
    """None for an item of another type. One reply is several items, which `merged` joins."""
    match item["type"]:
        case "message":
            message = _message(item)
        case "agent_message":
            message = Message("user", split_blocks(item.get("content"))[0], origin="injected")
        case "reasoning":
            parts = item.get("content") or item.get("summary") or ()
            message = Message("assistant", reasoning="\n".join(part["text"] for part in parts))
        case "function_call" | "custom_tool_call" | "local_shell_call" | "tool_search_call" if item[
            "call_id"
        ]:
            arguments = next((item[key] for key in ("arguments", "input", "action") if key in item), "")
            call = ToolCall(item["call_id"], item.get("name") or item["type"], _as_text(arguments))
            message = Message("assistant", tool_calls=(call,))
        case "function_call_output" | "custom_tool_call_output":
            output = item["output"]
            body, attachments = split_blocks(output["content"] if isinstance(output, dict) else output)
            message = Message("tool", body, tool_call_id=item["call_id"], attachments=attachments)
        case "tool_search_output" if item["call_id"]:
            message = Message("tool", _as_text(item["tools"]), tool_call_id=item["call_id"])
        case "web_search_call" | "image_generation_call" | "tool_search_call" | "tool_search_output":
            message = Message("assistant")  # the provider ran it within the reply
        case "compaction" | "compaction_summary":
            message = Message("user", origin="checkpoint")  # encrypted
        case _:
            return None
    return checked(message)


def _message(item: Mapping[str, Any]) -> Message:
    body, attachments = split_blocks(item["content"])
    match item["role"]:
        case "user":
            origin: Origin | None = "injected" if body.lstrip().startswith(_INJECTED) else None
            return Message("user", body, origin=origin, attachments=attachments)
        case "assistant":
            return Message("assistant", body, attachments=attachments)
        case "system" | "developer":
            return Message("system", body, attachments=attachments)
    raise ValueError(f"a message has the unknown role {text(item['role'])[:40]!r}")


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def merged(parts: Sequence[Message]) -> Message:
    if len(parts) == 1:
        return parts[0]
    return Message(
        "assistant",
        "\n".join([part.text for part in parts if part.text]),
        tool_calls=tuple([call for part in parts for call in part.tool_calls]),
        reasoning="\n".join([part.reasoning for part in parts if part.reasoning]),
        attachments=tuple([block for part in parts for block in part.attachments]),
    )


def usage_from_codex(data: Mapping[str, Any]) -> Usage:
    return Usage(
        input_tokens=whole(data.get("input_tokens")),
        cache_read_tokens=whole(data.get("cached_input_tokens")),
        cache_write_tokens=whole(data.get("cache_write_input_tokens")),
        output_tokens=whole(data.get("output_tokens")),
        reasoning_tokens=whole(data.get("reasoning_output_tokens")),
    )
