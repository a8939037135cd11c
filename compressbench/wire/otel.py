"""The messages and usage of OpenTelemetry's conventions for generative AI, and of OpenInference.

Messages are translated into entries that `foreign.from_any` reads. Instrumentations stray from the
conventions, so the spellings of the common ones are read too.
"""

from collections.abc import Iterable, Mapping
from typing import Any

from compressbench.message import Usage
from compressbench.wire.anthropic import usage_from_anthropic
from compressbench.wire.content import as_text, json_value, part, whole
from compressbench.wire.openai import usage_from_openai

Data = Mapping[str, Any]

# For each count, the current convention's attribute first.
_INPUT = ("gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens", "llm.token_count.prompt")
_OUTPUT = ("gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens", "llm.token_count.completion")
_TOTAL = ("gen_ai.usage.total_tokens", "llm.usage.total_tokens", "llm.token_count.total")
_READ = (
    "gen_ai.usage.cache_read.input_tokens",
    "gen_ai.usage.cache_read_input_tokens",
    "gen_ai.usage.input_tokens.cached",
    "gen_ai.usage.details.cache_read_tokens",
    "gen_ai.usage.details.cache_read_input_tokens",
    "gen_ai.usage.details.cached_tokens",
    "llm.token_count.prompt_details.cache_read",
    "ai.usage.cachedInputTokens",
)
_WRITTEN = (
    "gen_ai.usage.cache_write.input_tokens",
    "gen_ai.usage.cache_creation.input_tokens",
    "gen_ai.usage.cache_creation_input_tokens",
    "gen_ai.usage.cache_write_input_tokens",
    "gen_ai.usage.input_tokens.cache_write",
    "gen_ai.usage.details.cache_write_tokens",
    "gen_ai.usage.details.cache_creation_input_tokens",
    "llm.token_count.prompt_details.cache_write",
    "ai.usage.inputTokenDetails.cacheWriteTokens",
)
_WRITTEN_1H = (
    "anthropic.usage.cache_creation.ephemeral_1h_input_tokens",
    "gen_ai.usage.details.ephemeral_1h_input_tokens",
)
_REASONING = (
    "gen_ai.usage.reasoning.output_tokens",
    "gen_ai.usage.reasoning_tokens",
    "gen_ai.usage.details.reasoning_tokens",
    "llm.usage.reasoning_tokens",
    "llm.token_count.completion_details.reasoning",
    "ai.usage.reasoningTokens",
)
_MEDIA_PARTS = ("blob", "uri", "file")
_TEXT_BLOCKS = {"text", "input_text", "output_text", "image", "image_url", "thinking", "reasoningContent"}
_TOOL_BLOCKS = {"tool_use", "tool_result", "toolUse", "toolResult"}


def usage_from_otel(attributes: Data) -> Usage:
    """Both conventions count cached tokens as input. They are added where the counts show otherwise."""
    sent, output, total, read, written, reasoning = (
        whole(*map(attributes.get, names)) for names in (_INPUT, _OUTPUT, _TOTAL, _READ, _WRITTEN, _REASONING)
    )
    # Vercel's AI SDK 5 counts only Anthropic's uncached tokens, but keeps the provider's usage too.
    reported = part(json_value(attributes.get("ai.response.providerMetadata")), "anthropic", "usage")
    if part(reported, "input_tokens") is not None:
        return usage_from_anthropic({**reported, "output_tokens": output})
    cached = (read or 0) + (written or 0)
    if sent is not None and sent < cached:
        sent += cached
    return usage_from_openai(
        {
            "prompt_tokens": sent,
            "completion_tokens": output,
            "total_tokens": total,
            "prompt_tokens_details": {"cached_tokens": read, "cache_write_tokens": written},
            "cache_creation": {"ephemeral_1h_input_tokens": whole(*map(attributes.get, _WRITTEN_1H))},
            "completion_tokens_details": {"reasoning_tokens": reasoning},
        }
    )


def has_otel_parts(entry: Data) -> bool:
    """Gemini's messages have `parts` too, but theirs have no type."""
    return any(part(one, "type") for one in entry.get("parts") or ())


def entry_from_parts(entry: Data) -> Data:
    """A message of `gen_ai.input.messages` or `gen_ai.output.messages`."""
    return {"role": entry.get("role") or "assistant", "content": list(map(_block, entry["parts"]))}


def _block(given: Data) -> Data:
    kind, call_id = given["type"], str(given.get("id") or "")
    if kind == "text":
        return {"type": "text", "text": as_text(given.get("content") or given.get("text") or "")}
    if kind in ("reasoning", "thinking"):
        return {"type": "reasoning", "text": given.get("content") or ""}
    if kind == "tool_call":
        arguments = given.get("arguments") or {}
        return {"type": "tool_use", "id": call_id, "name": given["name"], "input": arguments}
    if kind == "tool_call_response":
        result = given.get("response", given.get("result"))
        return {"type": "tool_result", "tool_use_id": call_id, "content": _result(result)}
    return {**given, "type": "file"} if kind in _MEDIA_PARTS else given


def _result(value: Any) -> Any:
    if value is None:
        return ""
    if _block_kinds(value) <= _TEXT_BLOCKS:
        return [_block(block) if "type" in block else block for block in value]
    return as_text(value)


def entry_from_event(name: str, body: Data) -> Data:
    """The message of an event such as `gen_ai.user.message` or `gen_ai.choice`."""
    role = name.split(".")[1]
    if role == "choice":
        role, message = "assistant", body.get("message") or body
        body = message if isinstance(message, dict) else {"content": message}
    role = body.get("role") or role
    return {
        "role": role,
        "content": _content(body.get("content"), role),
        "tool_calls": json_value(body.get("tool_calls")),
        "tool_call_id": body.get("id") if role == "tool" else None,
    }


def nested(attributes: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """Attributes with dotted names as nested dicts. A list becomes a dict whose keys are its positions."""
    tree: dict[str, Any] = {}
    for name, value in attributes:
        *path, last = name.split(".")
        branch = tree
        for key in path:
            branch = branch.setdefault(key, {})
        branch[last] = value
    return tree


def entry_from_attributes(attributes: Iterable[tuple[str, Any]], role: str | None) -> Data:
    """One numbered message, as under `gen_ai.prompt.3.` or `llm.input_messages.3.`. `role` is its default."""
    tree = nested(attributes)
    message = tree.get("message", tree)
    role = message.get("role") or role
    blocks = [_content_block(one.get("message_content", {})) for one in _in_order(message.get("contents"))]
    calls = [one.get("tool_call", one) for one in _in_order(message.get("tool_calls"))]
    if not calls and (name := message.get("function_call_name")):  # LangChain's Gemini gives a call both ways
        calls.append({"name": name, "arguments": message.get("function_call_arguments_json")})
    return {
        "role": role,
        "content": _content(message.get("content"), role) or list(filter(None, blocks)),
        "tool_calls": [{"id": call.get("id"), "function": call.get("function", call)} for call in calls],
        "tool_call_id": message.get("tool_call_id"),
    }


def _in_order(numbered: Data | None) -> list[Any]:
    return [numbered[number] for number in sorted(numbered, key=int)] if numbered else []


def _content_block(block: Data) -> Data | None:
    """A tool call among the contents is in `tool_calls` too."""
    if block.get("type") == "tool_use":
        return None
    return {"type": "text", **block} if "text" in block else block


def _content(value: Any, role: str | None) -> Any:
    """An attribute is flat, so a provider's blocks are kept as JSON text. A tool's own JSON stays text."""
    if isinstance(value, str) and value.startswith("["):
        blocks = json_value(value)
        kinds = _block_kinds(blocks)
        if kinds & _TOOL_BLOCKS or (role != "tool" and kinds <= _TEXT_BLOCKS):
            return blocks
    if value is None or _block_kinds(value) <= _TEXT_BLOCKS | _TOOL_BLOCKS:
        return value
    return as_text(value)


def _block_kinds(value: Any) -> set[str]:
    """Bedrock's blocks have their kind as their one key. What is no list of blocks has the kind ""."""
    if not (isinstance(value, list) and value and all(isinstance(block, dict) for block in value)):
        return {""}
    return {str(block.get("type") or " ".join(block)) for block in value}
