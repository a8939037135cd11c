"""`Recoverable`, which lets the model fetch back what another reducer cut."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

from compressbench.message import Message
from compressbench.reducers.apply import new_edits, propose
from compressbench.reducers.base import Reducer
from compressbench.reducers.context import (
    Context,
    cache_of,
    conversation_of,
    draft_of,
)
from compressbench.session.edits import Edit, call_of, is_rewording
from compressbench.settings import check_fields
from compressbench.wire.content import json_bytes

_FOLDER = "omitted/"


@dataclass(frozen=True, repr=False)
class Recoverable(Reducer):
    """Lets the model fetch back what another reducer cut: each cut leaves a path that it can `read`.

    No tool is added, so both sides' first requests stay the same. What the model fetches arrives uncut.

    Args:
        reducer: The reducer that cuts.

    Examples:
        >>> cb.Recoverable(cb.LineReducer())
        Recoverable(LineReducer())
    """

    version = 2
    reducer: Reducer

    def __post_init__(self) -> None:
        check_fields(self)

    async def reduce(self, context: Context) -> Sequence[Message]:
        before, draft = context.messages, draft_of(context)
        fetched = {at for at in context.fresh_results() if _is_fetched(before, at)}
        proposed = await propose(self.reducer, conversation_of(context), draft)
        if proposed is None:
            proposed = (draft or context.session).messages
        changes, after = new_edits(context, proposed), before.copy()
        for edit in reversed(changes):
            if not (edit.start in fetched and is_rewording(edit, before)):
                after[edit.start : edit.stop] = _with_path(context, edit, before)
        unsettled = [*fetched, *(edit.start for edit in changes if not is_rewording(edit, before))]
        cache_of(context)["settled"] = after[: min(unsettled, default=None)], proposed
        return after

    @property
    def label(self) -> str:
        return f"Recoverable({self.reducer.label})"

    def details(self) -> Mapping[str, Any]:
        return self.reducer.details()


def _is_fetched(messages: list[Message], at: int) -> bool:
    """Whether the result at this position is a stashed text that the model asked for."""
    call = call_of(messages, at)
    return call is not None and _FOLDER in call.arguments


def _with_path(context: Context, edit: Edit, before: list[Message]) -> list[Message]:
    """The edit's messages, with the path at which the model can read what the edit cuts."""
    cut, added = before[edit.start : edit.stop], list(edit.messages)
    if is_rewording(edit, before):
        gone = (call.arguments for call in cut[0].tool_calls if call not in added[0].tool_calls)
        marker = _stash(context, [*cut, *(Message("assistant", text) for text in gone)])
        added = [added[0].with_text(f"{added[0].text.removesuffix(marker).rstrip()}\n{marker}")]
    elif cut and all(message.role != "tool" for message in [cut[0], *before[edit.stop :][:1]]):
        # A message of its own must not come between a call and its results.
        added.append(Message("user", _stash(context, cut), origin="injected"))
    return cut if added == cut else added


def _stash(context: Context, cut: Sequence[Message]) -> str:
    """Keep the messages' full text, and give the marker that leads to it."""
    originals: dict[str, tuple[str, ...]] = context.state.setdefault("originals", {})  # by marker
    markers = [message.text.rpartition("\n")[2] for message in cut]
    if len(cut) == 1 and markers[0] in originals:
        return markers[0]  # cut a second time
    texts = [originals.get(known, (message.text,)) for known, message in zip(markers, cut, strict=True)]
    paragraphs = tuple(filter(None, chain(*texts)))
    # The path follows from the text, so that conversations which share a stash never get each other's.
    digest = hashlib.sha256(json_bytes([message.text for message in cut])).digest()
    path = f"{_FOLDER}{int.from_bytes(digest[:6])}"
    readers = (
        tool.name for tool in context.session.tools if "offset" in tool.parameters.get("properties", ())
    )
    marker = f"[The full text is at {path}; use the {next(readers, 'read')} tool to get it.]"
    originals[marker] = context.stash[path] = paragraphs
    return marker
