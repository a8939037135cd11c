"""Let the model fetch back what another reducer cut."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from compressbench.context.edits import edits, is_rewording
from compressbench.context.message import Message
from compressbench.errors import ConfigError
from compressbench.models.base import Model
from compressbench.reducers.base import Reducer
from compressbench.reducers.context import Context

_FOLDER = "omitted/"


@dataclass(frozen=True, repr=False)
class Recoverable(Reducer):
    """Wraps a reducer. Whatever it cuts leaves a marker with a path that the model can `read`.

    No tool is added, so both sides' first requests stay the same. What the model fetches arrives uncut.
    """

    reducer: Reducer

    def __post_init__(self) -> None:
        if not isinstance(self.reducer, Reducer):
            raise ConfigError(f"Recoverable wraps a reducer, not {self.reducer!r}")

    async def reduce(self, context: Context) -> Sequence[Message]:
        before = context.messages
        fetches = {call.id for m in before for call in m.tool_calls if _FOLDER in call.arguments}
        fetched = {at for at in context.fresh_results() if before[at].tool_call_id in fetches}
        after = before.copy()
        proposed = await context.propose(self.reducer)
        for edit in reversed(edits(before, context.messages if proposed is None else proposed)):
            cut, added = before[edit.start : edit.stop], list(edit.messages)
            if is_rewording(edit, before):
                if edit.start in fetched:
                    continue
                marker = _stash(context, cut)
                added = [added[0].with_text(f"{added[0].text.removesuffix(marker).rstrip()}\n{marker}")]
            elif cut and all(message.role != "tool" for message in [cut[0], *before[edit.stop :][:1]]):
                added.append(Message("user", _stash(context, cut), origin="injected"))
            after[edit.start : edit.stop] = added
        return after

    @property
    def label(self) -> str:
        return f"Recoverable({self.reducer.label})"

    def details(self) -> Mapping[str, Any]:
        return self.reducer.details()

    def models(self) -> Sequence[Model]:
        return self.reducer.models()

    def check(self) -> None:
        self.reducer.check()


def _stash(context: Context, cut: Sequence[Message]) -> str:
    """Keep the messages' full text, and give the marker that leads to it."""
    originals: dict[str, str] = context.state  # by marker
    markers = [message.text.rpartition("\n")[2] for message in cut]
    if len(cut) == 1 and markers[0] in originals:
        return markers[0]  # cut a second time
    path = f"{_FOLDER}{len(context.stash) + 1}"
    readers = (
        tool.name for tool in context.session.tools if "offset" in tool.parameters.get("properties", ())
    )
    marker = f"[The full text is at {path}; use the {next(readers, 'read')} tool to get it.]"
    texts = [originals.get(known, message.text) for known, message in zip(markers, cut, strict=True)]
    originals[marker] = context.stash[path] = "\n\n".join(filter(None, texts))
    return marker
