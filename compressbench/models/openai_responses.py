"""OpenAI's Responses API, used without state: every request carries the whole history."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from compressbench.message import Message, ToolCall, Usage
from compressbench.models.base import Reply, Request
from compressbench.models.failures import Failure, Kind
from compressbench.models.providers import is_reasoning_gpt
from compressbench.models.served import ServedModel
from compressbench.wire.content import split_blocks
from compressbench.wire.openai import tool_to_openai, usage_from_openai

Item = Mapping[str, Any]


class OpenAIResponses(ServedModel):
    """A model behind OpenAI's `/responses`, where the newest GPT models call tools. Nothing is stored there.

    Args:
        name: The model's name. The other settings are those of `OpenAIChat`.

    Examples:
        >>> cb.OpenAIResponses("gpt-6-luna", reasoning_effort="low").label
        'openai:gpt-6-luna'
    """

    _PATH = "/responses"

    def _body(self, request: Request, amendments: set[str]) -> dict[str, Any]:
        # Strict mode would make a tool's optional arguments required.
        tools = [
            {"type": "function", **tool_to_openai(tool)["function"], "strict": False}
            for tool in request.tools
        ]
        older_gpt = self.name.startswith("gpt-") and not is_reasoning_gpt(self.name)
        return {
            "input": [item for message in request.messages for item in _items(message)],
            "tools": tools or None,
            "store": False,
            "truncation": "disabled",
            "include": None if older_gpt else ["reasoning.encrypted_content"],
            "max_output_tokens": request.max_tokens,
            "reasoning": {"effort": request.reasoning_effort} if request.reasoning_effort else None,
        }

    def _parse(self, data: Any, request: Request) -> Reply:
        status, output = data.get("status") or "completed", data["output"]
        if status not in ("completed", "incomplete"):
            raise Failure(Kind.TRANSIENT, f"the server broke off its reply ({status})")
        finish: Literal["stop", "length", "refused"] = "stop" if status == "completed" else "length"
        refused = any(part.get("type") == "refusal" for part in _parts(output, "message", "content"))
        if refused or (data.get("incomplete_details") or {}).get("reason") == "content_filter":
            finish = "refused"
        return Reply(message=_message(output), finish=finish)

    def _usage(self, usage: Mapping[str, Any]) -> Usage:
        renamed = {
            "prompt_tokens": usage.get("input_tokens"),
            "prompt_tokens_details": usage.get("input_tokens_details"),
            "completion_tokens": usage.get("output_tokens"),
        }
        return usage_from_openai({**usage, **renamed})


def _parts(items: Sequence[Item], kind: str, field: str) -> list[Item]:
    return [part for item in items if item["type"] == kind for part in item.get(field) or ()]


def _message(output: Sequence[Item]) -> Message:
    thoughts = _parts(output, "reasoning", "content") or _parts(output, "reasoning", "summary")
    return Message(
        "assistant",
        split_blocks(_parts(output, "message", "content"))[0],
        tool_calls=tuple(
            ToolCall(str(item["call_id"]), str(item["name"]), str(item.get("arguments") or ""))
            for item in output
            if item["type"] == "function_call"
        ),
        reasoning="\n".join(part["text"] for part in thoughts),
        native={"responses": list(output)},
    )


def _items(message: Message) -> list[Item]:
    if message.role == "tool":
        return [{"type": "function_call_output", "call_id": message.tool_call_id, "output": message.text}]
    received: list[Item] = (message.native or {}).get("responses", [])
    original = _message(received)
    # With nothing stored, an id alone refers to nothing.
    items = [
        item
        for item in received
        if item["type"] != "reasoning" or item.get("encrypted_content") or item.get("content")
    ]
    if original != message or len(items) < len(received):
        items = _rebuilt(message, items if original.reasoning == message.reasoning else [])
    while items and items[-1]["type"] == "reasoning":  # refused unless what it led to follows it
        items.pop()
    return items


def _rebuilt(message: Message, received: Sequence[Item]) -> list[Item]:
    """A message that was edited or came from elsewhere. It keeps its reasoning, and has no item ids."""
    items: list[Item] = [item for item in received if item["type"] == "reasoning"]
    if message.text or message.role != "assistant":
        phases = [{"phase": item["phase"]} for item in received if item.get("phase")]
        items.append(
            {"type": "message", "role": message.role, "content": message.text, **(phases or [{}])[-1]}
        )
    return items + [
        {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": call.arguments}
        for call in message.tool_calls
    ]
