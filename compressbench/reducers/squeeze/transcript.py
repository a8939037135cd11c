"""Messages as plain text, for a model that must read them as data and not carry on with them."""

import re
from collections.abc import Sequence

from compressbench.context.counter import TokenCounter
from compressbench.context.message import Message

_OWN_TAG = re.compile(r"<(?=\s*/?\s*transcript\b)", re.IGNORECASE)
_SHORTEST_CLIP = 40


def speaker(message: Message) -> str:
    if message.is_result:
        return "tool error" if message.is_error else "tool result"
    return {"checkpoint": "earlier summary", "injected": "context"}.get(message.origin or "", message.role)


def content(message: Message) -> str:
    """Reasoning is left out: it is long, and what came of it is in the text and the calls."""
    calls = (f"calls {call.name}({call.arguments})" for call in message.tool_calls)
    attached = ["(an attachment is not shown)"] if message.attachments else []
    return "\n".join(filter(None, [message.text, *calls, *attached]))


def quoted(entries: Sequence[str]) -> str:
    """Between tags that no entry can close."""
    return "<transcript>\n{}\n</transcript>".format(_OWN_TAG.sub("&lt;", "\n\n".join(entries)))


def clip(text: str, characters: int) -> str:
    half = characters // 2
    return text if len(text) <= characters else f"{text[:half]} […] {text[-half:]}"


def fitted(entries: Sequence[tuple[str, str]], counter: TokenCounter, tokens: int, longest: int) -> list[str]:
    """Each heading with its text, clipped to `longest` characters or as much further as `tokens` demands."""
    while True:
        lines = [f"{heading} {clip(text, longest)}" for heading, text in entries]
        if longest <= _SHORTEST_CLIP or counter.estimator.count("\n\n".join(lines)) <= tokens:
            return lines
        longest //= 2
