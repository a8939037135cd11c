"""Notices a server that silently cuts a request to fit its window, as Ollama does."""

from collections.abc import Sequence
from dataclasses import dataclass

from compressbench.message import Message, Usage
from compressbench.models.base import Request
from compressbench.session.tokens import TokenCounter

# A tokenizer's count is usually within these multiples of the estimate, and never under the least.
_LOW, _HIGH, _LEAST = 0.7, 1.5, 0.5
_LEAST_SHORTFALL = 1000
_TELLING_REASONING = 200  # new tokens of reasoning; fewer cannot show whether the server reads it


@dataclass(frozen=True, slots=True)
class _Sent:
    """One request: estimates of its reasoning and the rest, the server's count, and all output before it."""

    messages: Sequence[Message] = ()
    reasoning: int = 0
    rest: int = 0
    read: int = 0
    written: int = 0

    def most_reasoning_read(self) -> float:
        """How much of the server's count can have been reasoning, which may be encrypted."""
        if not any(message.reasoning or message.native for message in self.messages):
            return 0
        return max(0, min(max(self.written, self.reasoning), self.read - _LOW * self.rest))


class TruncationCheck:
    """Compares what was sent with what the provider says that it read, over the calls of one run.

    Servers leave reasoning out by design: all of it, or that before a user's message or an edit. So it is
    expected only while a turn grows, and only from a server that has been seen to read it.
    """

    def __init__(self, counter: TokenCounter) -> None:
        self._counter = counter
        self._last = _Sent()
        self._written = 0
        self._reads_reasoning = False

    def evidence(self, request: Request, usage: Usage) -> str | None:
        """Why this call looks truncated: its count is far too low, or has not grown with the request."""
        if not (read := usage.input_tokens):
            return None
        if (usage.cache_read_tokens or 0) > read:
            read += usage.cache_read_tokens or 0  # this server leaves cached tokens out of its total
        sent = self._counter.request(request.messages, request.tools)
        reasoning = sum(self._counter.text(message.reasoning) for message in request.messages)
        now = _Sent(tuple(request.messages), reasoning, sent - reasoning, read, self._written)
        read_more, sent_more = self._growth(self._last, now)
        self._last = now
        self._written += usage.output_tokens or 0
        if _falls_short(read, now.rest) or (
            sent_more > _LEAST_SHORTFALL and _falls_short(read_more, sent_more)
        ):
            return (
                f"the server read {read:,} tokens of a request of about {sent:,}, so it cut the context; "
                "raise its context length (for Ollama, OLLAMA_CONTEXT_LENGTH)"
            )
        return None

    def _growth(self, last: _Sent, now: _Sent) -> tuple[float, int]:
        """How much more the server read than in the last call, and how much more it had to."""
        read, rest, reasoning = now.read - last.read, now.rest - last.rest, now.reasoning - last.reasoning
        earlier, added = now.messages[: len(last.messages)], now.messages[len(last.messages) :]
        if earlier != last.messages or any(message.role == "user" for message in added):
            return read + last.most_reasoning_read(), rest
        self._reads_reasoning |= reasoning > _TELLING_REASONING and read > _HIGH * rest + _LEAST * reasoning
        if self._reads_reasoning:
            return read, rest + reasoning
        return read, rest


def _falls_short(read: float, sent: int) -> bool:
    return read < sent * _LEAST and sent - read > _LEAST_SHORTFALL
