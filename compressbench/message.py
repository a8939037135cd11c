"""The one message type, and the values that travel with a model call."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

Role = Literal["system", "user", "assistant", "tool"]
Origin = Literal["observation", "injected", "checkpoint"]


@dataclass(frozen=True, slots=True)
class ToolCall:
    """A model's request to run a tool. `arguments` is the text that it wrote, which may be invalid JSON."""

    id: str
    name: str
    arguments: str


@dataclass(frozen=True, slots=True)
class Tool:
    """A tool as it is described to a model. `parameters` is a JSON schema."""

    name: str
    description: str
    parameters: Mapping[str, Any] = field(hash=False)


@dataclass(frozen=True, slots=True, repr=False)
class Message:
    """One message of a conversation.

    `origin` marks a message that is not what its role suggests: a tool's `observation` sent as a user
    message, text `injected` by a harness, or a `checkpoint` that stands for compacted history.
    `attachments` are non-text blocks, kept as they came. `native` holds, by wire protocol, what a
    provider wants back unchanged, such as signatures.
    """

    role: Role
    text: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    tool_call_id: str | None = None
    is_error: bool = False
    reasoning: str = ""
    origin: Origin | None = None
    attachments: tuple[Mapping[str, Any], ...] = field(default=(), hash=False)
    native: Mapping[str, Any] | None = field(default=None, hash=False)

    @property
    def is_result(self) -> bool:
        """Whether a tool wrote this."""
        return self.role == "tool" or self.origin == "observation"

    @property
    def is_prompt(self) -> bool:
        """Whether the user wrote this."""
        return self.role == "user" and self.origin is None

    @property
    def is_pinned(self) -> bool:
        """Whether this is no conversation, but an item that the provider needs back, such as its summary."""
        if self.native is None:
            return False
        return self.origin == "checkpoint" or (self.role == "system" and not self.text)

    @property
    def place(self) -> tuple[str | None, ...]:
        """The message's role and call ids, which stay the same when it is reworded."""
        if not self.tool_calls:
            return self.role, self.tool_call_id
        return self.role, self.tool_call_id, *[call.id for call in self.tool_calls]

    @property
    def characters(self) -> int:
        return len(self.text) + len(self.reasoning) + sum(len(call.arguments) for call in self.tool_calls)

    def with_text(self, text: str) -> "Message":
        """This message with other text, and all else as it is."""
        return self if text == self.text else replace(self, text=text)

    def __repr__(self) -> str:
        text = self.text if len(self.text) <= 60 else f"{self.text[:59]}…"
        calls = f", calls={[call.name for call in self.tool_calls]}" if self.tool_calls else ""
        return f"Message({self.role!r}, {text!r}{calls})"


@dataclass(frozen=True, slots=True, kw_only=True)
class Usage:
    """What a provider reported for one call. None is unknown.

    `input_tokens` includes the tokens read from and written to the cache. `cache_write_1h_tokens` is the
    part of the writes that is long-lived: an hour at Anthropic, twelve at OpenAI. `reasoning_tokens` is
    part of `output_tokens`. `fast` says that the call ran in a fast mode, and `us_only` that it was
    kept in the United States. Each costs more. `discounted` says that it ran in the flex or batch tier.
    """

    input_tokens: int | None = None
    cache_read_tokens: int | None = None
    cache_write_tokens: int | None = None
    output_tokens: int | None = None
    cost: float | None = None
    cache_write_1h_tokens: int | None = None
    reasoning_tokens: int | None = None
    fast: bool = False
    us_only: bool = False
    discounted: bool = False

    @property
    def whole_input(self) -> int:
        """The size of the request, or 0 if unknown. Some servers leave cached tokens out of their total."""
        total, read = self.input_tokens or 0, self.cache_read_tokens or 0
        return total + read if read > total else total

    @property
    def long_write_share(self) -> float | None:
        """The part of the writes to the cache that is long-lived. None where nothing was written."""
        written = self.cache_write_tokens
        return min(1.0, (self.cache_write_1h_tokens or 0) / written) if written else None
