"""Messages in whatever form a list has them, read so that no content counts as nothing.

Besides OpenAI's and Anthropic's, that is the forms of Bedrock, Gemini, the AI SDK, LangChain and pi. Their
blocks are translated into Anthropic's, which can hold text, reasoning, calls and results alike.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from compressbench.errors import ConfigError
from compressbench.message import Message
from compressbench.wire.anthropic import THINKING, from_anthropic
from compressbench.wire.content import as_text, part, split_blocks
from compressbench.wire.openai import from_openai, role_from_openai

Block = Mapping[str, Any]

ANTHROPIC_BLOCKS = ("tool_use", "tool_result", *THINKING)
_ROLES = {"human": "user", "ai": "assistant", "model": "assistant", "toolResult": "tool", "function": "tool"}
_CONTENT_FIELDS = {"content", "parts", "tool_calls", "function_call", "refusal", "reasoning_content"}
_is_media_kind = re.compile(
    r"(input_|output_)?(image|audio|video|file|document|media|binary)([-_](url|data|id))?"
    r"|inline_?data|filedata|uploaded-file|computer_screenshot|image_generation_call",
    re.IGNORECASE,
).fullmatch
# A block's own fields that a model does not read, and those that it does not read at any depth.
_LABELS = ("type", "id", "status", "call_id", "tool_use_id", "toolCallId")
_UNREAD = frozenset(
    """
    cachePoint cache_control encrypted_content encrypted_index providerMetadata providerOptions
    redactedContent signature thoughtSignature
    """.split()  # noqa: SIM905
)


def from_any(entry: Mapping[str, Any]) -> list[Message]:
    """One entry of a list. It can hold several tool results, and so become several messages."""
    message = from_openai(entry := _renamed(entry))
    if not message.attachments:
        return [replace(message, is_error=True) if entry.get("isError") else message]
    blocks = [new for block in entry["content"] for new in _translated(block)]
    if not any(block.get("type") in ANTHROPIC_BLOCKS for block in blocks):
        return [
            with_blocks_as_text(
                replace(from_openai({**entry, "content": blocks}), is_error=bool(entry.get("isError")))
            )
        ]
    *results, last = from_anthropic({"role": message.role, "content": blocks})
    if message.role == "assistant":
        calls = {call.id: call for call in last.tool_calls} if message.tool_calls else {}
        last = replace(
            last,
            tool_calls=(*last.tool_calls, *(call for call in message.tool_calls if call.id not in calls)),
            reasoning=last.reasoning or message.reasoning,
            native=last.native if blocks == entry["content"] else None,  # others' reasoning is not signed
        )
    return [with_blocks_as_text(message) for message in (*results, last)]


def _renamed(entry: Any) -> Any:
    """The entry with OpenAI's names for its role and fields."""
    if not isinstance(entry, Mapping) or "role" not in entry:
        return entry
    data = {
        **entry,
        "role": _ROLES.get(str(entry["role"]), entry["role"]),
        "content": entry.get("content") or entry.get("parts") or entry.get("refusal") or entry.get("content"),
    }
    if not _CONTENT_FIELDS & entry.keys():
        role_from_openai(data["role"])
        raise ConfigError("a message has no content, parts or tool_calls")
    if "toolCallId" in entry or entry["role"] == "function":
        data["tool_call_id"] = entry.get("toolCallId") or entry.get("name")
    if (call := entry.get("function_call")) and not entry.get("tool_calls"):
        data["tool_calls"] = [{"id": part(call, "name"), "function": call}]
    return data


def _translated(block: Any) -> list[Block]:
    match block:
        case str(text):
            return [{"type": "text", "text": text}]
        case {"type": kind} if kind in ANTHROPIC_BLOCKS:
            return [block]
        case {"thought": True, "text": str(text)} | {
            "reasoningContent": {"reasoningText": {"text": str(text)}}
        }:
            return [{"type": "thinking", "thinking": text}]
        case {"type": "reasoning"}:
            return [{"type": "thinking", "thinking": block.get("text") or _words(block)}]
        case {"text": str(text)} if "type" not in block:
            return [{"type": "text", "text": text}]
        case {"type": "tool-call" | "toolCall" | "tool_call" | "function_call" | "custom_tool_call"}:
            return [_call(block)]
        case {"toolUse": dict(call)} | {"functionCall": dict(call)} | {"function_call": dict(call)}:
            return [_call(call)]
        case {"type": "tool-result"}:
            return [_result(block)]
        case (
            {"toolResult": dict(result)}
            | {"functionResponse": dict(result)}
            | {"function_response": dict(result)}
        ):
            return [_result(result)]
    return [block]


def _first(block: Block, *keys: str) -> Any:
    return next((block[key] for key in keys if block.get(key) is not None), None)


def _call_id(block: Block) -> str:
    """Gemini's calls may have only a name."""
    return str(_first(block, "toolCallId", "toolUseId", "call_id", "id", "name"))


def _call(block: Block) -> Block:
    name, arguments = _first(block, "toolName", "name"), _first(block, "input", "arguments", "args")
    return {"type": "tool_use", "id": _call_id(block), "name": str(name or ""), "input": arguments or {}}


def _result(block: Block) -> Block:
    output = _first(block, "output", "result", "response", "content")
    is_error = block.get("isError") or block.get("status") == "error"
    blocks = output if "toolUseId" in block else None
    match output:
        case {"type": str(kind), "value": value}:
            output, blocks, is_error = value, value if kind == "content" else None, kind.startswith("error")
        case {"output": value} | {"error": value} if len(output) == 1:
            output, is_error = value, "error" in output
    if isinstance(blocks, list):
        content: Any = [
            as_text(item["json"]) if part(item, "json") else _translated(item)[0] for item in blocks
        ]
    else:
        content = "" if output is None else as_text(output)
    return {"type": "tool_result", "tool_use_id": _call_id(block), "content": content, "is_error": is_error}


def provider_summary(block: Block) -> Message:
    """The message for a `compaction` block, in which a provider summarized all that came before it."""
    text = split_blocks(block.get("content"))[0]
    return Message("user", text, origin="checkpoint", native={"compaction": True})


def with_blocks_as_text(message: Message) -> Message:
    """Attachments are not counted as text, so only images, sound and binary files may stay among them."""
    media = tuple(filter(_is_media, message.attachments))
    if len(media) == len(message.attachments):
        return message
    texts = [message.text, *(_words(block) for block in message.attachments if not _is_media(block))]
    return replace(message, text="\n".join(filter(None, texts)), attachments=media)


def _is_media(block: Block) -> bool:
    kinds = [block[key] for key in ("type", "kind") if key in block] or list(block)
    source = block.get("source") or part(block, "document", "source")
    has_text = "text" in block or part(source, "type") in ("text", "content") or part(source, "text")
    return not has_text and any(_is_media_kind(str(kind)) for kind in kinds)


def _words(block: Block) -> str:
    return "\n".join(_values([value for key, value in block.items() if key not in (*_LABELS, *_UNREAD)]))


def _values(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        if not ("type" in value and _is_media(value)):
            yield from _values([item for key, item in value.items() if key != "type" and key not in _UNREAD])
    elif isinstance(value, list):
        for item in value:
            yield from _values(item)
    elif value is not None and value != "":
        yield str(value)
