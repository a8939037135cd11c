"""OpenAI's Chat Completions, and the dialects of it that other makers and local servers speak."""

import json
from collections.abc import Mapping
from itertools import takewhile
from typing import Any, Literal

from compressbench.message import Message, Usage
from compressbench.models.base import Reply, Request
from compressbench.models.failures import Failure, FailureKind, classify
from compressbench.models.providers import is_reasoning_gpt
from compressbench.models.served import ServedModel
from compressbench.models.tool_calls import usable_calls
from compressbench.wire.anthropic import call_input
from compressbench.wire.openai import from_openai, to_openai, tool_to_openai, usage_from_openai

_NEWER_LIMIT = "max_completion_tokens"
_BROKEN_OFF = ("error", "aborted", "abort", "insufficient_system_resource")
_FINISHES: dict[str, Literal["length", "refused"]] = {
    "length": "length",
    "model_length": "length",
    "max_tokens": "length",
    "content_filter": "refused",
}
_UNSIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}


class OpenAIChat(ServedModel):
    """A model behind an OpenAI-compatible `/chat/completions`.

    DeepSeek keeps thinking on, so it gets no temperature, and every assistant turn has `reasoning_content`.
    Gemini gets no temperature from version 3 on, and a placeholder signature on calls that it did not make.
    On OpenRouter, its own compression is off, calls stay on one upstream, and Claude gets cache breakpoints.
    If a server refuses the default temperature or the name `max_tokens`, the request is amended for the rest
    of the study.

    A user and password in `base_url` become basic authentication. Name the `provider` for a proxy in front of
    a maker. With `retries=0`, a rate limit is final too.

    Args:
        name: The model's name, as the server knows it.
        base_url: The API's address, which mostly ends in `/v1`. Left out, the provider's own.
        api_key: Left out, it is read from the provider's environment variable.
        provider: Whose dialect and prices apply. It is known from a maker's own address.
        temperature: 0 is left out for a model that refuses it, and None always is.
        max_tokens: The output limit, reasoning included.
        reasoning_effort: Such as "none", "low" or "high". It is sent in the maker's form.
        timeout: Seconds after which an attempt is cut and retried. Left out, a call may take ten
            minutes, and is then given up and not sent again.
        retries: Further attempts after a transient fault.
        extra_body: Laid over each request. A None in it removes that field.
        headers: Added to each request.

    Examples:
        >>> cb.OpenAIChat("granite", base_url="http://127.0.0.1:8080/v1", max_tokens=512).label
        'custom:granite'
    """

    _PATH = "/chat/completions"
    form = "chat"

    def _body(self, request: Request, amendments: set[str]) -> dict[str, Any]:
        body: dict[str, Any] = {
            "messages": [self._message(message) for message in request.messages],
            "tools": [tool_to_openai(tool) for tool in request.tools] or None,
            self._limit_field(amendments): request.max_tokens,
            "reasoning_effort": request.reasoning_effort,
        }
        if self._maker == "deepseek" and request.reasoning_effort == "none":
            body |= {"reasoning_effort": None, "thinking": {"type": "disabled"}}
        if self._maker == "openrouter":
            self._adapt_to_openrouter(body)
        return body

    def _limit_field(self, amendments: set[str]) -> str:
        """The name under which this server takes the output limit."""
        if self._maker == "openrouter":
            return "max_tokens"
        if self._maker == "openai" or _NEWER_LIMIT in amendments or is_reasoning_gpt(self.name):
            return _NEWER_LIMIT
        return "max_tokens"

    def _adapt_to_openrouter(self, body: dict[str, Any]) -> None:
        if effort := body.pop("reasoning_effort"):
            body["reasoning"] = {"effort": effort}
        # Left alone, it may compress the baseline and drop settings without a word.
        body["plugins"] = [{"id": "context-compression", "enabled": False}]
        body["provider"] = {"require_parameters": True}
        body["session_id"] = "compressbench"  # keeps both sides on one upstream
        if "claude" in self.name:
            body["cache_control"] = self._cache_control()
            systems = list(takewhile(lambda sent: sent["role"] == "system", body["messages"]))
            if systems and isinstance(systems[-1]["content"], str):
                systems[-1]["content"] = self._with_breakpoint(systems[-1]["content"])

    def _message(self, message: Message) -> dict[str, Any]:
        data = to_openai(message)
        for call, sent in zip(message.tool_calls, data.get("tool_calls", ()), strict=True):
            # Servers that fill a chat template parse old arguments, and fail on a model's broken ones.
            if "function" in sent and (not call.arguments or call_input(call) == {"input": call.arguments}):
                sent["function"]["arguments"] = json.dumps(call_input(call), ensure_ascii=False)
        # These two refuse a turn without their reasoning, even one that they did not write.
        if self._maker == "deepseek" and message.role == "assistant":
            data.setdefault("reasoning_content", message.reasoning)
        if self._maker == "gemini" and message.tool_calls:
            data["tool_calls"][0].setdefault("extra_content", _UNSIGNED)
        return data

    def _amendment_for(self, refusal: str) -> str | None:
        return _NEWER_LIMIT if _NEWER_LIMIT in refusal else super()._amendment_for(refusal)

    def _parse(self, data: Any, request: Request) -> Reply:
        choice = data["choices"][0]
        reason = str(choice.get("finish_reason")).partition(":")[0]
        if choice.get("error"):
            raise classify(200, {}, choice)
        if reason in _BROKEN_OFF:
            raise Failure(FailureKind.TRANSIENT, f"the server broke off its reply ({reason})")
        received = {**(choice.get("message") or {}), "role": "assistant"}
        finish = "refused" if received.get("refusal") else _FINISHES.get(reason)
        if not choice.get("message") and not finish:
            raise Failure(FailureKind.UNREADABLE, "the reply holds no message")
        return Reply(message=usable_calls(from_openai(received), request), finish=finish or "stop")

    def _usage(self, usage: Mapping[str, Any]) -> Usage:
        return usage_from_openai(usage)
