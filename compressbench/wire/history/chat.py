"""A request of OpenAI's Chat Completions, where each entry is one message."""

from collections.abc import Sequence
from typing import Any

from compressbench.errors import ConfigError
from compressbench.message import Message
from compressbench.wire.content import fields_of
from compressbench.wire.history.base import AgentRequest, EntrySpan, Outgoing
from compressbench.wire.openai import REASONING_FIELDS, from_openai, to_openai, with_call
from compressbench.wire.patch import paired_calls, patched
from compressbench.wire.reasoning import keeps_reasoning

_INSTEAD_OF_CONTENT = {"tool_calls", "refusal", "audio", "function_call"}


class ChatRequest(AgentRequest):
    form = "chat"

    def _read(self, entries: list[Any], start: int) -> None:
        for at, entry in enumerate(entries, start):
            self._add(from_openai(entry), EntrySpan(at, at + 1))
            if "content" not in entry and _INSTEAD_OF_CONTENT.isdisjoint(entry):
                raise ConfigError(
                    "a message has no content; the forms are OpenAI chat, Responses and Anthropic"
                )

    def _new(self, messages: list[Message]) -> list[Any]:
        return list(map(to_openai, messages))

    def _edited(self, given: Sequence[Any], outgoing: list[Outgoing]) -> list[Any]:
        return [_chat_entry(given[0], self._original(one), one.message) for one in outgoing]


def _chat_entry(given: Any, old: Message, new: Message) -> Any:
    entry = dict(fields_of(given))
    if (old.text, old.attachments) != (new.text, new.attachments):
        entry["content"] = patched(entry.get("content"), old, new) or ""
    if not keeps_reasoning(old, new):
        texts = [name for name in REASONING_FIELDS if isinstance(entry.get(name), str)]
        entry = {name: value for name, value in entry.items() if name not in REASONING_FIELDS}
        entry |= dict.fromkeys(texts, new.reasoning)
    if old.tool_calls != new.tool_calls:
        calls = []
        for listed, call in zip(entry["tool_calls"], paired_calls(old, new), strict=True):
            if call:
                calls.append(listed if call in old.tool_calls else with_call(fields_of(listed), call))
        entry["tool_calls"] = calls
    return entry
