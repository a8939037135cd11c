"""A request of Anthropic's Messages API, where one turn can hold several messages."""

from collections.abc import Sequence
from dataclasses import replace
from operator import itemgetter
from typing import Any

from compressbench.errors import ConfigError
from compressbench.message import Message
from compressbench.wire.anthropic import from_anthropic, from_tool_result, to_anthropic
from compressbench.wire.content import fields_of
from compressbench.wire.foreign import provider_summary
from compressbench.wire.history.base import AgentRequest, Body, EntrySpan, Outgoing, is_same
from compressbench.wire.patch import patched


class AnthropicRequest(AgentRequest):
    form = "anthropic"
    _SYSTEM = "system"

    def _read(self, entries: list[Any], start: int) -> None:
        for at, entry in enumerate(entries, start):
            if entry["role"] not in ("user", "assistant", "system") or entry.get("tool_calls"):
                raise ConfigError(f"message {at + 1} is not in Anthropic's form")
            read = _read_turn(entry)
            for message, blocks in read:
                self._add(message, EntrySpan(at, at + 1, len(read), blocks))

    def _goes_beside(self, one: Outgoing) -> bool:
        return one.message.role == "system" and (one.source is None or one.source < self._system_count)

    def _new(self, messages: list[Message]) -> list[Any]:
        """A system prompt that a reducer made has no place among the turns, so it goes as the user's."""
        return to_anthropic(replace(one, role="user") if one.role == "system" else one for one in messages)[1]

    def _write(self, outgoing: Sequence[Outgoing]) -> list[Any]:
        written = super()._write(outgoing)
        return _with_system_turns_joined(written) if len(written) < len(self._given) else written

    def _edited(self, given: Sequence[Any], outgoing: list[Outgoing]) -> list[Any]:
        entry = fields_of(given[0])
        content = entry["content"]
        if not isinstance(content, list | tuple) or not content:
            edited = patched(content, self._original(outgoing[0]), outgoing[0].message)
        elif len(content) == len(outgoing) == 1:  # the usual case, with no order to keep
            edited = self._blocks(list(content), outgoing[0])
        else:
            edited = self._in_order(content, outgoing)
        return [{**entry, "content": edited}] if edited else []

    def _in_order(self, content: Sequence[Any], outgoing: list[Outgoing]) -> list[Any]:
        """The blocks of each message, at the places in the turn where its original blocks stood."""
        placed = []
        for one in outgoing:
            positions = self._spans[one.source or 0].blocks
            blocks = self._blocks([content[at] for at in positions], one)
            placed += [(positions[min(at, len(positions) - 1)], block) for at, block in enumerate(blocks)]
        return [block for _, block in sorted(placed, key=itemgetter(0))]

    def _blocks(self, blocks: list[Any], one: Outgoing) -> list[Any]:
        old, new = self._original(one), one.message
        if is_same(old, new):
            return blocks
        if new.role != "tool":
            return list(patched(blocks, old, new))
        result = {**fields_of(blocks[0])}
        result["content"] = patched(result.get("content"), old, new) or ""
        if old.is_error != new.is_error:
            result["is_error"] = new.is_error
        return [result]


def _read_turn(entry: Body) -> list[tuple[Message, Sequence[int]]]:
    """The messages of one of Anthropic's turns, each with the positions of its blocks."""
    content = entry["content"]
    if not isinstance(content, list | tuple):
        return [(from_anthropic(entry)[0], ())]
    read: list[tuple[Message, Sequence[int]]] = []
    others: list[int] = []
    for at, block in enumerate(content):
        kind = block.get("type") if type(block) is dict else None
        if kind == "tool_result":
            read.append((from_tool_result(block), (at,)))
        elif kind == "compaction":
            read.append((provider_summary(block), (at,)))
        else:
            others.append(at)
    if others or not read:
        (said,) = from_anthropic({"role": entry["role"], "content": [content[at] for at in others]})
        if said.text or said.attachments or said.role == "assistant" or not read:
            read.append((said, others))
    return read


def _with_system_turns_joined(turns: list[Any]) -> list[Any]:
    """System turns whose other neighbours were dropped become one, since each must follow the user's."""
    joined: list[Any] = []
    for turn in turns:
        if joined and _is_system_turn(turn) and _is_system_turn(joined[-1]):
            blocks = [*_as_blocks(joined[-1]["content"]), *_as_blocks(turn["content"])]
            joined[-1] = {**joined[-1], **turn, "content": blocks}
        else:
            joined.append(turn)
    return joined


def _is_system_turn(turn: Any) -> bool:
    return type(turn) is dict and turn["role"] == "system"


def _as_blocks(content: Any) -> list[Any]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else list(content)
