"""Notices a server that silently cuts a request to fit its window, as Ollama does."""

from compressbench.message import Usage
from compressbench.models.base import Request
from compressbench.session.tokens import TokenCounter

# Tokenizers differ from the estimate by far less than this.
_LEAST_SHARE = 0.5
_LEAST_SHORTFALL = 1000


class TruncationCheck:
    """Compares what was sent with what the provider says that it read, over the calls of one run."""

    def __init__(self, counter: TokenCounter) -> None:
        self._counter = counter
        self._last = (0, 0)

    def evidence(self, request: Request, usage: Usage) -> str | None:
        """Why this call looks truncated: its count is far too low, or has not grown with the request."""
        if not usage.input_tokens:
            return None
        sent = self._counter.request(request.messages, request.tools)
        read = usage.input_tokens
        if (usage.cache_read_tokens or 0) > read:
            read += usage.cache_read_tokens or 0  # this server leaves cached tokens out of its total
        (last_sent, last_read), self._last = self._last, (sent, read)
        grew = sent - last_sent
        if _falls_short(read, sent) or (grew > _LEAST_SHORTFALL and _falls_short(read - last_read, grew)):
            return (
                f"the server read {read:,} tokens of a request of about {sent:,}, so it cut the context; "
                "raise its context length (for Ollama, OLLAMA_CONTEXT_LENGTH)"
            )
        return None


def _falls_short(read: int, sent: int) -> bool:
    return read < sent * _LEAST_SHARE and sent - read > _LEAST_SHORTFALL
