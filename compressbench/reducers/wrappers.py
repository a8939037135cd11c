"""Reducers that change what another one does: `Recoverable`, and `Only`, which `Reducer.only` makes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Annotated, Any

from annotated_types import MinLen

from compressbench.errors import ConfigError
from compressbench.message import Message, ToolCall
from compressbench.reducers.base import Chain, Reducer, preview, propose
from compressbench.reducers.context import (
    Context,
    Draft,
    arrivals,
    conversation_of,
    draft_of,
    explain_if_idle,
)
from compressbench.session.edits import Edit, edits, is_rewording, shared
from compressbench.settings import Name, check_fields


@dataclass(frozen=True, repr=False)
class Only(Reducer):
    version = 1
    reducer: Reducer
    tools: Annotated[tuple[Name, ...], MinLen(1), 'one or more names, as in only("Bash", "Read")']

    def __post_init__(self) -> None:
        check_fields(self)

    async def reduce(self, context: Context) -> Sequence[Message]:
        before = context.messages
        calls = _calls(context, lambda call: call.name in self.tools)
        explain_if_idle(self, context, acted=bool(calls), reason=self._why_idle)
        fresh = [at for at in context.fresh_results() if before[at].tool_call_id in calls]
        after, proposed = before.copy(), await preview(self.reducer, context, Draft(before, fresh))
        for edit in _new_edits(context, proposed):
            if not is_rewording(edit, before):
                raise ConfigError(
                    f"only() needs a reducer that rewrites messages in place, not {self.reducer}"
                )
            old, new = before[edit.start], edit.messages[0]
            if old.tool_call_id in calls:
                after[edit.start] = new
            elif old.tool_calls != new.tool_calls:
                both = zip(old.tool_calls, new.tool_calls, strict=True)
                after[edit.start] = replace(old, tool_calls=tuple(b if a.id in calls else a for a, b in both))
        context.state["settled"] = after, proposed
        return after

    @cached_property
    def _why_idle(self) -> str:
        return f"{self.label}: the agent called no tool of that name."

    @property
    def label(self) -> str:
        inner = f"({self.reducer})" if isinstance(self.reducer, Chain) else self.reducer.label
        return f"{inner}.only({', '.join(map(repr, self.tools))})"

    def details(self) -> Mapping[str, Any]:
        return self.reducer.details()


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
        fetches = _calls(context, lambda call: _FOLDER in call.arguments)
        fetched = {at for at in context.fresh_results() if before[at].tool_call_id in fetches}
        after, draft = before.copy(), draft_of(context)
        if (proposed := await propose(self.reducer, conversation_of(context), draft)) is None:
            proposed = (draft or context.session).messages
        changes = _new_edits(context, proposed)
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


def _calls(context: Context, is_wanted: Callable[[ToolCall], bool]) -> set[str]:
    """The ids of the conversation's tool calls of one kind."""
    calls: set[str] = context.state.setdefault("calls", set())
    calls.update(call.id for message in arrivals(context) for call in message.tool_calls if is_wanted(call))
    return calls


def _new_edits(context: Context, proposed: list[Message]) -> list[Edit]:
    """A reducer proposes again whatever its wrapper refused or altered. Those edits are settled already."""
    before, (answered, last_proposed) = context.messages, context.state.get("settled", ([], []))
    if len(proposed) == len(before):
        start = min(shared(before, answered), shared(proposed, last_proposed))
        proposed = before[:start] + proposed[start:]
    return edits(before, proposed)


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
