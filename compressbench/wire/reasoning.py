"""A reply's reasoning, in whichever form its provider wants it back. Often it has a signature and no text."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from compressbench.message import Message
from compressbench.wire.content import part

THOUGHTS = ("thinking", "redacted_thinking", "reasoning")
_ENCRYPTED = ("signature", "data", "encrypted_content")


def thoughts(message: Message) -> list[Mapping[str, Any]]:
    """The blocks or items of reasoning that the message keeps in `native`."""
    found: list[Any] = []
    for protocol, kept in (message.native or {}).items():
        if protocol == "openai":
            found += [*kept.get("thinking_blocks", ()), *kept.get("reasoning_details", ())]
        elif isinstance(kept, list):
            found += [block for block in kept if part(block, "type") in THOUGHTS]
    return found


def has_reasoning(message: Message) -> bool:
    return bool(message.reasoning or (message.native and thoughts(message)))


def keeps_reasoning(old: Message, new: Message) -> bool:
    """Reasoning is signed, so it goes back whole or not at all."""
    if old.reasoning != new.reasoning:
        return False
    return old.native is new.native or has_reasoning(new) or not has_reasoning(old)


def without_reasoning(message: Message) -> Message:
    return replace(message, reasoning="", native=None)


def encrypted_reasoning(message: Message) -> int:
    """How many characters of encrypted reasoning the message holds."""
    values = (part(block, name) for block in thoughts(message) for name in _ENCRYPTED)
    return sum(len(value) for value in values if isinstance(value, str))
