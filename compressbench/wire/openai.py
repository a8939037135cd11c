"""Messages, tools and usage in the form of OpenAI's Chat Completions."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from compressbench.errors import ConfigError
from compressbench.message import Message, Role, Tool, ToolCall, Usage
from compressbench.wire.content import as_text, part, split_blocks, whole

_ROLES: dict[str, Role] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "assistant": "assistant",
    "tool": "tool",
}
# Providers refuse a history that comes back without these, even when they are empty.
_REASONING = ("reasoning_content", "reasoning")
_REASONING_BLOCKS = ("reasoning_details", "thinking_blocks")
REASONING_FIELDS = (*_REASONING, *_REASONING_BLOCKS)
_PASSED_BACK = (*REASONING_FIELDS, "extra_content")


def from_openai(data: Mapping[str, Any]) -> Message:
    if not isinstance(data, Mapping):
        raise ConfigError(f"a message must be a dict with a role and content, not {type(data).__name__}")
    role = role_from_openai(data.get("role"))
    text, attachments = split_blocks(data.get("content"))
    calls = data.get("tool_calls") or ()
    if not isinstance(calls, list | tuple):
        raise ConfigError(f"a message's tool_calls must be a list, not {type(calls).__name__}")
    native: dict[str, Any] = {key: data[key] for key in (*_PASSED_BACK, "name") if data.get(key) is not None}
    if data["role"] != role:
        native["role"] = data["role"]
    tool_calls = tuple(map(_call_from_openai, calls))
    if any("extra_content" in call for call in calls):
        native["call_extras"] = [call.get("extra_content") for call in calls]
    if custom := [read.id for read, call in zip(tool_calls, calls, strict=True) if _is_custom(call)]:
        native["custom_calls"] = custom
    return Message(
        role,
        text,
        tool_calls=tool_calls,
        tool_call_id=None if data.get("tool_call_id") is None else str(data["tool_call_id"]),
        reasoning=_reasoning(data),
        attachments=attachments,
        native={"openai": native} if native else None,
    )


def role_from_openai(name: Any) -> Role:
    if (role := _ROLES.get(str(name))) is None:
        raise ConfigError(f"a message's role must be one of {', '.join(_ROLES)}")
    return role


def _reasoning(data: Mapping[str, Any]) -> str:
    reasoning = data.get("reasoning_content") or data.get("reasoning")
    return reasoning if isinstance(reasoning, str) else ""


def _is_custom(call: Mapping[str, Any]) -> bool:
    """Whether this calls a custom tool, whose input is free text."""
    return call.get("type") == "custom"


def _call_from_openai(call: Any) -> ToolCall:
    kind, field = _call_fields(isinstance(call, Mapping) and _is_custom(call))
    function = call.get(kind) if isinstance(call, Mapping) else None
    if not isinstance(function, Mapping):
        raise ConfigError("a tool call must be a dict with an id and a function")
    arguments = "" if function.get(field) is None else as_text(function[field])
    return ToolCall(str(call.get("id") or ""), str(function.get("name") or ""), arguments)


def with_call(entry: Mapping[str, Any], call: ToolCall) -> dict[str, Any]:
    """An entry of `tool_calls` with this call's name and arguments, and its other fields as they are."""
    kind, field = _call_fields(_is_custom(entry))
    return {**entry, kind: {**entry.get(kind, {}), "name": call.name, field: call.arguments}}


def _call_fields(custom: bool) -> tuple[str, str]:
    return ("custom", "input") if custom else ("function", "arguments")


def to_openai(message: Message) -> dict[str, Any]:
    data: dict[str, Any] = {"role": message.role, "content": message.text}
    if message.attachments:
        text = [{"type": "text", "text": message.text}] if message.text else []
        data["content"] = [*text, *message.attachments]
    native = dict((message.native or {}).get("openai", ()))
    custom = native.pop("custom_calls", ())
    if message.tool_calls:
        data["tool_calls"] = [
            with_call({"id": call.id, "type": "custom" if call.id in custom else "function"}, call)
            for call in message.tool_calls
        ]
    if message.tool_call_id is not None:
        data["tool_call_id"] = message.tool_call_id
    return _with_native(data | native, message) if native else data


def _with_native(data: dict[str, Any], message: Message) -> dict[str, Any]:
    """Bring the fields that the provider wants back in line with a message that may have been edited."""
    if _reasoning(data) != message.reasoning:  # what is counted must be what is sent
        data |= {key: message.reasoning for key in _REASONING if isinstance(data.get(key), str)}
        data = {key: value for key, value in data.items() if key not in _REASONING_BLOCKS}
    for call, extra in zip(data.get("tool_calls", ()), data.pop("call_extras", ()), strict=False):
        if extra is not None:
            call["extra_content"] = extra
    return data


def tool_to_openai(tool: Tool) -> dict[str, Any]:
    function = {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
    return {"type": "function", "function": function}


def tool_from_openai(data: Mapping[str, Any]) -> Tool:
    """Also reads the flat forms of Anthropic and of the Responses API."""
    function = data.get("function") or data
    parameters = function.get("parameters") or function.get("input_schema") or {}
    return Tool(function.get("name") or "", function.get("description") or "", parameters)


def usage_from_openai(data: Mapping[str, Any]) -> Usage:
    """`prompt_tokens` already holds the cached tokens, whatever other fields a proxy adds."""
    details = data.get("prompt_tokens_details") or {}
    cost = data.get("cost")
    usage = Usage(
        input_tokens=whole(data.get("prompt_tokens")),
        cache_read_tokens=whole(
            details.get("cached_tokens"),
            data.get("prompt_cache_hit_tokens"),
            data.get("cache_read_input_tokens"),
        ),
        cache_write_tokens=whole(details.get("cache_write_tokens"), data.get("cache_creation_input_tokens")),
        output_tokens=whole(data.get("completion_tokens")),
        cost=float(cost) if isinstance(cost, int | float) else None,
        cache_write_1h_tokens=whole(
            part(details, "cache_write_tokens_details", "ttl_12h_tokens"),
            part(details, "cache_creation_token_details", "ephemeral_1h_input_tokens"),  # LiteLLM
            part(data, "cache_creation", "ephemeral_1h_input_tokens"),
        ),
        reasoning_tokens=whole(
            part(data, "completion_tokens_details", "reasoning_tokens"),
            part(data, "output_tokens_details", "reasoning_tokens"),
        ),
        fast=data.get("speed") == "fast",
    )
    return with_total(usage, whole(data.get("total_tokens")))


def with_tier(usage: Usage, tier: object) -> Usage:
    """With the `service_tier` that a request or reply names beside its usage."""
    if tier in ("priority", "fast"):
        return replace(usage, fast=True)
    if tier in ("flex", "batch"):
        return replace(usage, discounted=True)
    return usage


def with_total(usage: Usage, total: int | None) -> Usage:
    """With the tokens that only the `total` counts: Bedrock's cached input, or Gemini's reasoning."""
    if total is None or usage.input_tokens is None:
        return usage
    output = usage.output_tokens or 0
    rest = max(0, total - usage.input_tokens - output)
    if rest == (usage.cache_read_tokens or 0) + (usage.cache_write_tokens or 0):
        return replace(usage, input_tokens=usage.input_tokens + rest, output_tokens=output)
    return replace(usage, output_tokens=output + rest)
