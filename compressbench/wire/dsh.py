"""Messages and usage in the form of DeepSeek Harness."""

import uuid
from collections.abc import Mapping, Sequence
from typing import Any

from compressbench.message import Message, Origin, Role, ToolCall, Usage
from compressbench.wire.content import whole

MESSAGE_TYPES: dict[str, Role] = {
    "system/message": "system",
    "developer/message": "system",
    "user/message": "user",
    "assistant/message": "assistant",
    "tool/result": "tool",
}
EVENT_TYPES = {kind.partition("/")[0]: kind for kind in MESSAGE_TYPES}
_OTHER_TYPES = frozenset(
    """
    agent-preset/selected agent/inbox/spliced approval/asked approval/decided approval/policy
    assistant/attempt assistant/chunk command/done command/run compaction/end compaction/prune
    compaction/start compaction/summary deliverables/presented feedback/message-delete feedback/message-put
    feedback/record goal/change hook/invoked hook/result image/offload job/registered job/settled llm/retry
    llm/retry-started model/selection permission/preset plan/mode reasoning-chunks request/context
    request/header sandbox/mode schedule/change session session-log-deepseek/delivery-accepted
    session/end-seed session/title session/title-llm-request step/end step/start subagent/catalog
    subagent/descriptor subagent/model-selection-policy team/member team/message/delivered
    team/message/queued team/task text-chunks todo/write tool-call-chunks tool-workflow/agent-end
    tool-workflow/agent-start tool-workflow/run-end tool-workflow/run-start tool/call tool/ptc-dispatch
    tool/ptc-dispatch-start turn/end turn/start web/deepseek-search-llm-request working-directory/change
    workspace/changes
    """.split()  # noqa: SIM905
)
# Changes to the tools reach the model through the request's header.
_NOT_ATTACHMENTS = ("text", "reasoning", "tool-call", "tool-addition", "tool-removal")


def is_known(kind: str) -> bool:
    return kind in MESSAGE_TYPES or kind in _OTHER_TYPES


def message_from_dsh(event: Mapping[str, Any]) -> Message | None:
    """The event's message, or None if it sends nothing."""
    role = MESSAGE_TYPES[event["type"]]
    data = event["data"] if role == "user" else event["data"]["message"]
    if role == "tool" and "toolCallId" not in data:
        data = data["content"][0]  # before v4, a result is the one block of a user message
    blocks = data["content"]
    message = Message(
        role,
        text_of(blocks),
        tool_calls=tuple(
            ToolCall(block["id"], block["name"], block["arguments"])
            for block in blocks
            if block["type"] == "tool-call"
        ),
        tool_call_id=data["toolCallId"] if role == "tool" else None,
        is_error=bool(data.get("isError")),
        reasoning=text_of(blocks, "reasoning"),
        origin=_origin(event) if role == "user" else None,
        attachments=tuple(block for block in blocks if block["type"] not in _NOT_ATTACHMENTS),
    )
    sends = role in ("user", "tool") or message.characters or message.tool_calls or message.attachments
    return message if sends else None


def _origin(event: Mapping[str, Any]) -> Origin | None:
    if event.get("surfaceOp", "append") != "append":
        return "checkpoint"
    return None if event["data"].get("source", {}).get("kind", "user") == "user" else "injected"


def text_of(blocks: Sequence[Mapping[str, Any]], kind: str = "text") -> str:
    """DSH puts nothing between the blocks when it sends them as one string."""
    return "".join(block["text"] for block in blocks if block["type"] == kind)


def usage_from_dsh(data: Mapping[str, Any] | None) -> Usage:
    """Here `inputTokens` leaves the cached tokens out, so they are added."""
    fresh, read, written, output = (
        whole((data or {}).get(f"{kind}Tokens")) for kind in ("input", "cacheRead", "cacheWrite", "output")
    )
    return Usage(
        input_tokens=None if fresh is None else fresh + (read or 0) + (written or 0),
        cache_read_tokens=read,
        cache_write_tokens=written,
        output_tokens=output,
        reasoning_tokens=whole((data or {}).get("reasoningTokens")),
    )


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
