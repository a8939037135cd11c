"""Writes a reducer's changes into a message's content, and leaves every other field of it as it came."""

from collections.abc import Iterator, Mapping
from itertools import takewhile
from typing import Any

from compressbench.message import Message, ToolCall
from compressbench.wire.anthropic import call_input
from compressbench.wire.content import fields_of, part, plain_copy, split_blocks, without_markers
from compressbench.wire.markers import markers_on
from compressbench.wire.reasoning import THOUGHTS, keeps_reasoning

# For each kind of block that is a tool call, the field that holds its arguments.
_CALL_BLOCKS = {
    "tool_use": "input",
    "tool_call": "args",
    "function_call": "arguments",
    "custom_tool_call": "input",
}


def paired_calls(old: Message, new: Message) -> Iterator[ToolCall | None]:
    """For each call of `old`, the call of `new` with the same id, or None where it was removed."""
    left = list(new.tool_calls)
    for call in old.tool_calls:
        at = next((at for at, one in enumerate(left) if one.id == call.id), None)
        yield None if at is None else left.pop(at)


def patched(content: Any, old: Message, new: Message, text_type: str = "text") -> Any:
    """Content, as text or as blocks, that says `new` where it said `old`. Blocks keep their order."""
    if not isinstance(content, list | tuple):
        if not new.attachments:
            return new.text
        content = [{"type": text_type, "text": content}] if content else []
    content = list(content)
    blocks, texts, added = _patch_all_but_text(content, old, new)
    if old.text != new.text:
        if not texts:  # new text goes after any thinking, and before all else
            at = len(list(takewhile(lambda block: part(fields_of(block), "type") in THOUGHTS, content)))
            content.insert(at, {})
            blocks.insert(at, {})
            texts = [at]
        _reword(blocks, texts, new.text, text_type)
    return _without_removed(content, blocks) + added


def _patch_all_but_text(
    content: list[Any], old: Message, new: Message
) -> tuple[list[Any], list[int], list[Any]]:
    """The blocks, with None for each that goes; the positions of the text blocks; and the new attachments."""
    calls = paired_calls(old, new)
    attached, wanted = list(map(_comparable, old.attachments)), list(map(_comparable, new.attachments))
    blocks: list[Any] = content.copy()
    texts: list[int] = []
    for at, block in enumerate(content):
        kind = part(fields_of(block), "type")
        if kind in _CALL_BLOCKS:
            call = next(calls, None)
            if call not in old.tool_calls:
                blocks[at] = call and _call_block(fields_of(block), call)
        elif kind in THOUGHTS and old.role == "assistant":
            if not keeps_reasoning(old, new):
                blocks[at] = None
        elif kind == "compaction":
            continue  # the provider's own summary always stays
        elif not attached or (plain := _comparable(block)) not in attached:
            texts.append(at)
        elif plain in wanted:
            wanted.remove(plain)
        else:
            blocks[at] = None
    return blocks, texts, wanted


def _comparable(block: Any) -> Any:
    return without_markers(plain_copy(block))


def _call_block(block: Mapping[str, Any], call: ToolCall) -> dict[str, Any]:
    field = _CALL_BLOCKS[block["type"]]
    arguments = call.arguments if isinstance(block.get(field), str) else call_input(call)
    kept = {name: value for name, value in block.items() if name != "partial_json"}  # a stream's own copy
    return kept | {"name": call.name, field: arguments}


def _without_removed(content: list[Any], blocks: list[Any]) -> list[Any]:
    """The blocks that stay. A cache marker on one that goes moves to the block before it."""
    written: list[Any] = []
    for before, block in zip(content, blocks, strict=True):
        if block is not None:
            written.append(block)
        elif written and (markers := markers_on(before)):
            written[-1] = {**fields_of(written[-1]), **markers}
    return written


def _reword(blocks: list[Any], texts: list[int], text: str, text_type: str) -> None:
    """Put the text in the blocks at these positions. Blocks at either end whose text is unchanged stay."""

    def said(at: int) -> str:
        return split_blocks([fields_of(blocks[at])])[0]

    while len(texts) > 1 and said(texts[0]) and text.startswith(head := f"{said(texts[0])}\n"):
        texts, text = texts[1:], text.removeprefix(head)
    while len(texts) > 1 and said(texts[-1]) and text.endswith(tail := f"\n{said(texts[-1])}"):
        texts, text = texts[:-1], text.removesuffix(tail)
    merged = {"type": text_type}
    for at in texts:
        block, blocks[at] = fields_of(blocks[at]), None
        if isinstance(block, Mapping) and str(block.get("type")).endswith("text"):
            merged |= block
    if text.strip():  # a blank block is refused
        blocks[texts[0]] = merged | {"text": text}
