"""Anthropic's Messages API."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Literal

from compressbench.message import Usage
from compressbench.models.base import Reply, Request
from compressbench.models.failures import Failure, FailureKind
from compressbench.models.providers import ANTHROPIC_TOKEN, binds_thinking, thinking_off
from compressbench.models.served import ServedModel
from compressbench.models.tool_calls import usable_calls
from compressbench.wire.anthropic import (
    from_anthropic,
    to_anthropic,
    tool_to_anthropic,
    usage_from_anthropic,
)

_VERSION = "2023-06-01"  # the later one refuses a temperature on every model
_MAX_TOKENS = 16_000
_THINKING_IS_BOUND = "bound to a different conversation"
_DROPPED = "the provider dropped thinking blocks after history was edited, so the model lost that reasoning"
_FINISHES: dict[str, Literal["length", "refused"]] = {
    "max_tokens": "length",
    "pause_turn": "length",
    "refusal": "refused",
    "schema_enforcement_failed": "refused",
}


class AnthropicMessages(ServedModel):
    """A model behind Anthropic's `/messages`, with prompt caching on.

    The cache's breakpoints are after the system prompt and at the end. `max_tokens` is 16,000 unless it is
    set, and Claude 4.7 and later get no temperature.

    `reasoning_effort="none"` turns thinking off. It is refused for Fable, Mythos, Opus from 5.5 and Sonnet
    from 5.6, which always think. On Sonnet 5.5 it also keeps the notes between tool calls from being sent
    back, on both sides.

    Args:
        name: The model's name. The other settings are those of `OpenAIChat`.

    Examples:
        >>> cb.AnthropicMessages("claude-haiku-4-5", max_tokens=2000).label
        'anthropic:claude-haiku-4-5'
    """

    _DEFAULT_PROVIDER = "anthropic"
    _PATH = "/messages"
    form = "anthropic"

    def _body(self, request: Request, amendments: set[str]) -> dict[str, Any]:
        effort = request.reasoning_effort
        thinking = self._thinking(effort, amendments)
        messages = request.messages
        if thinking.get("type") == "between_tools":
            # This mode's notes are refused after an edit too, and it has no setting to drop them.
            messages = [replace(message, reasoning="", native=None) for message in messages]
        system, turns = to_anthropic(messages)
        return {
            "max_tokens": request.max_tokens or _MAX_TOKENS,
            "system": self._with_breakpoint(system) or None,
            "messages": turns,
            "tools": [tool_to_anthropic(tool) for tool in request.tools] or None,
            "cache_control": self._cache_control(),
            "thinking": thinking or None,
            "output_config": None if effort in (None, "none") else {"effort": effort},
        }

    def _thinking(self, effort: str | None, amendments: set[str]) -> Mapping[str, Any]:
        """The request's `thinking` field, or an empty dict to leave it out."""
        is_deepseek = self._maker == "deepseek"
        thinking: Mapping[str, Any] = (self.extra_body or {}).get("thinking") or {}
        if not thinking and effort == "none":
            thinking = {"type": "disabled" if is_deepseek else thinking_off(self.name)}
        if thinking.get("type") in ("disabled", "between_tools"):
            return thinking
        if _THINKING_IS_BOUND in amendments or (binds_thinking(self.name) and not is_deepseek):
            # On every request and both sides; otherwise the first edit of history is a 400.
            return {"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": "drop_block"}}
        return thinking

    def _protocol_headers(self, key: str, source: str, body: Mapping[str, Any]) -> dict[str, str]:
        headers = {"anthropic-version": _VERSION}
        if source == ANTHROPIC_TOKEN:
            headers |= super()._protocol_headers(key, source, body)
        elif key:
            headers["x-api-key"] = key
        if "block_binding" in (body.get("thinking") or ()):
            headers["anthropic-beta"] = "thinking-binding-controls-2026-08-01"
        return headers

    def _amendment_for(self, refusal: str) -> str | None:
        return _THINKING_IS_BOUND if _THINKING_IS_BOUND in refusal else super()._amendment_for(refusal)

    def _parse(self, data: Any, request: Request) -> Reply:
        reason = str(data.get("stop_reason"))
        if reason == "model_context_window_exceeded":
            raise Failure(FailureKind.OVERFLOW, "the reply ran into the end of the model's window")
        (message,) = from_anthropic({"role": "assistant", "content": [*data["content"]]})
        dropped = any(
            change["type"] == "thinking_dropped" for change in data.get("input_transformations") or ()
        )
        return Reply(
            message=usable_calls(message, request),
            finish=_FINISHES.get(reason, "stop"),
            notes=(_DROPPED,) if dropped else (),
        )

    def _usage(self, usage: Mapping[str, Any]) -> Usage:
        return usage_from_anthropic(usage)
