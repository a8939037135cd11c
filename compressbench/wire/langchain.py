"""LangChain's messages. They are read from their fields as plain data, so that a log needs no LangChain."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from compressbench.message import Message, Usage
from compressbench.wire.anthropic import call_input
from compressbench.wire.content import as_text, part, whole, without_markers
from compressbench.wire.foreign import from_any, provider_summary, with_blocks_as_text
from compressbench.wire.openai import REASONING_FIELDS, to_openai, with_total
from compressbench.wire.patch import patched
from compressbench.wire.reasoning import THOUGHTS, keeps_reasoning

Fields = Mapping[str, Any]

_TYPES = ("system", "human", "ai", "tool", "function", "chat", "remove")


def langchain_type(data: Any) -> str:
    """`human`, `ai` and so on. A streamed message counts as a whole one."""
    return str(part(data, "type")).removesuffix("MessageChunk").lower()


def langchain_fields(entry: Any) -> Fields | None:
    """A message's fields, as `messages_to_dict`, `dumpd` or `model_dump` writes it, or else None."""
    data = part(entry, "kwargs") or part(entry, "data") or entry
    if part(entry, "lc") and isinstance(data, dict) and "type" not in data:
        # LangChain.js names only the class.
        name = str(entry["id"][-1]).removesuffix("Chunk").removesuffix("Message")
        data = {**data, "type": name.lower()}
    kind = langchain_type(data)
    is_message = kind in _TYPES and "content" in data and ("role" not in data or kind == "chat")
    return data if is_message else None


def from_langchain(data: Fields) -> list[Message]:
    """One message. It becomes several if it holds a provider's summary, or Anthropic's tool results."""
    content = without_markers(data["content"])
    blocks = content if isinstance(content, list) else []
    summaries = _of_type(blocks, "compaction")
    if summaries:
        content = [block for block in blocks if block not in summaries]
    calls = [*(data.get("tool_calls") or ()), *(data.get("invalid_tool_calls") or ())]
    entry = {
        **(data.get("additional_kwargs") or {}),
        "role": data.get("role") or langchain_type(data),
        "content": content,
        "name": data.get("name"),
        "tool_call_id": data.get("tool_call_id"),
        "isError": data.get("status") == "error",
        "tool_calls": [
            {"id": call["id"], "function": {"name": call["name"], "arguments": call["args"]}}
            for call in calls
        ],
    }
    *results, last = map(with_blocks_as_text, from_any(entry))
    if thoughts := _of_type(blocks, *THOUGHTS):
        last = replace(last, native=last.native or {"langchain": thoughts})
    return [*map(provider_summary, summaries), *results, _with_arguments(last, calls)]


def _of_type(blocks: list[Any], *kinds: str) -> list[Any]:
    return [block for block in blocks if part(block, "type") in kinds]


def _with_arguments(message: Message, listed: list[Fields]) -> Message:
    """A streamed call's block is empty, and its arguments are in the `listed` calls alone."""
    arguments = {call["id"]: as_text(call["args"] or {}) for call in listed}
    calls = [
        replace(call, arguments=arguments.get(call.id, "{}")) if call.arguments == "{}" else call
        for call in message.tool_calls
    ]
    return replace(message, tool_calls=tuple(calls))


def usage_from_langchain(data: Fields) -> Usage:
    """From `usage_metadata`. Where Anthropic's writes are given by their life, `cache_creation` is 0."""
    details = _without_tier(data.get("input_token_details"))
    short = whole(details.get("ephemeral_5m_input_tokens"))
    long = whole(details.get("ephemeral_1h_input_tokens"))
    usage = Usage(
        input_tokens=whole(data.get("input_tokens")),
        cache_read_tokens=whole(details.get("cache_read")),
        cache_write_tokens=(short or 0) + (long or 0) or whole(details.get("cache_creation")),
        cache_write_1h_tokens=long,
        output_tokens=whole(data.get("output_tokens")),
        reasoning_tokens=whole(_without_tier(data.get("output_token_details")).get("reasoning")),
        fast="priority" in details,
        discounted="flex" in details,
    )
    return with_total(usage, whole(data.get("total_tokens")))


def _without_tier(details: Fields | None) -> Fields:
    """On OpenAI's other tiers, the counts have names such as `priority_cache_read`."""
    return {
        name.removeprefix("priority_").removeprefix("flex_"): count for name, count in (details or {}).items()
    }


def to_langchain(message: Message, *, id: str | None = None, tool: str | None = None) -> Any:
    """A new LangChain message. `tool` names the tool that wrote a result."""
    from langchain_core import messages as types

    content = to_openai(message)["content"]
    if message.role == "assistant":
        return types.AIMessage(content, id=id, tool_calls=_calls(message))
    if message.role == "tool":
        status = "error" if message.is_error else "success"
        call_id = message.tool_call_id or ""
        return types.ToolMessage(content, id=id, tool_call_id=call_id, name=tool, status=status)
    kind = types.SystemMessage if message.role == "system" else types.HumanMessage
    return kind(content, id=id)


def edited_langchain(original: Any, old: Message, new: Message) -> Any:
    """A copy of the LangChain message that was read as `old`, which says `new`."""
    changes: dict[str, Any] = {"content": patched(original.content, old, new) or ""}
    outdated: set[str] = set()
    if old.tool_calls != new.tool_calls:
        changes |= {"tool_calls": _calls(new), "invalid_tool_calls": []}
        outdated.add("tool_calls")
    if not keeps_reasoning(old, new):
        outdated.update(REASONING_FIELDS)
        if isinstance(changes["content"], list):
            changes["content"] = list(map(_without_item_id, changes["content"]))
    if old.is_error != new.is_error:
        changes["status"] = "error" if new.is_error else "success"
    extras = original.additional_kwargs.items()
    changes["additional_kwargs"] = {name: value for name, value in extras if name not in outdated}
    return original.model_copy(update=changes)


def _without_item_id(block: Any) -> Any:
    """The Responses API refuses an item's id without the reasoning that led to it."""
    if part(block, "type") not in ("text", "function_call"):
        return block
    return {name: value for name, value in block.items() if name != "id"}


def _calls(message: Message) -> list[Any]:
    return [
        {"type": "tool_call", "id": call.id, "name": call.name, "args": call_input(call)}
        for call in message.tool_calls
    ]
