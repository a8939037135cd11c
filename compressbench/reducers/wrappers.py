"""`Recoverable`, which lets the model fetch back what another reducer cut."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

from compressbench.message import Message
from compressbench.reducers.apply import calls_where, new_edits, propose
from compressbench.reducers.base import Reducer
from compressbench.reducers.context import (
    Context,
    conversation_of,
    draft_of,
)
from compressbench.session.edits import is_rewording
from compressbench.settings import check_fields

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

    version = 1
    reducer: Reducer

    def __post_init__(self) -> None:
        check_fields(self)

    async def reduce(self, context: Context) -> Sequence[Message]:
        before = context.messages
        fetches = calls_where(context, lambda call: _FOLDER in call.arguments)
        fetched = {at for at in context.fresh_results() if before[at].tool_call_id in fetches}
        after, draft = before.copy(), draft_of(context)
        if (proposed := await propose(self.reducer, conversation_of(context), draft)) is None:
            proposed = (draft or context.session).messages
        changes = new_edits(context, proposed)
        for edit in reversed(changes):
            cut, added = before[edit.start : edit.stop], list(edit.messages)
            if is_rewording(edit, before):
                if edit.start in fetched:
                    continue
                gone = (call.arguments for call in cut[0].tool_calls if call not in added[0].tool_calls)
                marker = _stash(context, [*cut, *(Message("assistant", text) for text in gone)])
                added = [added[0].with_text(f"{added[0].text.removesuffix(marker).rstrip()}\n{marker}")]
            elif cut and all(message.role != "tool" for message in [cut[0], *before[edit.stop :][:1]]):
                added.append(Message("user", _stash(context, cut), origin="injected"))
            after[edit.start : edit.stop] = cut if added == cut else added
        unsettled = [*fetched, *(edit.start for edit in changes if not is_rewording(edit, before))]
        context.state["settled"] = after[: min(unsettled, default=None)], proposed
        return after

    @property
    def label(self) -> str:
        return f"Recoverable({self.reducer.label})"

    def details(self) -> Mapping[str, Any]:
        return self.reducer.details()


def _stash(context: Context, cut: Sequence[Message]) -> str:
    """Keep the messages' full text, and give the marker that leads to it."""
    originals: dict[str, tuple[str, ...]] = context.state.setdefault("originals", {})  # by marker
    markers = [message.text.rpartition("\n")[2] for message in cut]
    if len(cut) == 1 and markers[0] in originals:
        return markers[0]  # cut a second time
    path = f"{_FOLDER}{len(context.stash) + 1}"
    readers = (
        tool.name for tool in context.session.tools if "offset" in tool.parameters.get("properties", ())
    )
    marker = f"[The full text is at {path}; use the {next(readers, 'read')} tool to get it.]"
    texts = [originals.get(known, (message.text,)) for known, message in zip(markers, cut, strict=True)]
    originals[marker] = context.stash[path] = tuple(filter(None, chain(*texts)))
    return marker
