"""OpenAI's Responses API, used without state: every request carries the whole history."""

from collections.abc import Mapping
from typing import Any, Literal

from compressbench.message import Usage
from compressbench.models.base import Reply, Request
from compressbench.models.failures import Failure, FailureKind
from compressbench.models.providers import is_reasoning_gpt
from compressbench.models.served import ServedModel
from compressbench.wire.responses import (
    reply_from_responses,
    to_responses,
    tool_to_responses,
    usage_from_responses,
)


class OpenAIResponses(ServedModel):
    """A model behind OpenAI's `/responses`, where the newest GPT models call tools. Nothing is stored there.

    Truncation is off, encrypted reasoning is passed back, and reasoning models get no temperature.

    Args:
        name: The model's name. The other settings are those of `OpenAIChat`.

    Examples:
        >>> cb.OpenAIResponses("gpt-6-luna", reasoning_effort="low").label
        'openai:gpt-6-luna'
    """

    _PATH = "/responses"
    form = "responses"

    def _body(self, request: Request, amendments: set[str]) -> dict[str, Any]:
        older_gpt = self.name.startswith("gpt-") and not is_reasoning_gpt(self.name)
        return {
            "input": to_responses(request.messages),
            "tools": list(map(tool_to_responses, request.tools)) or None,
            "store": False,
            "truncation": "disabled",
            "include": None if older_gpt else ["reasoning.encrypted_content"],
            "max_output_tokens": request.max_tokens,
            "reasoning": {"effort": request.reasoning_effort} if request.reasoning_effort else None,
        }

    def _parse(self, data: Any, request: Request) -> Reply:
        status, output = data.get("status") or "completed", data["output"]
        if status not in ("completed", "incomplete"):
            raise Failure(FailureKind.TRANSIENT, f"the server broke off its reply ({status})")
        finish: Literal["stop", "length", "refused"] = "stop" if status == "completed" else "length"
        message = reply_from_responses(output)
        refused = any(block.get("type") == "refusal" for block in message.attachments)
        if refused or (data.get("incomplete_details") or {}).get("reason") == "content_filter":
            finish = "refused"
        return Reply(message=message, finish=finish)

    def _usage(self, usage: Mapping[str, Any]) -> Usage:
        return usage_from_responses(usage)
