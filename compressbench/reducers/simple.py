"""The reducers that need no model and no extra."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

from compressbench.errors import ConfigError
from compressbench.message import Message
from compressbench.models.base import Model
from compressbench.reducers.base import Reducer, TextReducer
from compressbench.reducers.context import Context
from compressbench.session.edits import balanced_cuts, edits, is_rewording
from compressbench.settings import check_int, settings


@settings
class Control(Reducer):
    """Changes nothing, on purpose. Whatever its side differs by is the model's own noise."""

    async def reduce(self, context: Context) -> Sequence[Message]:
        return context.messages


_HEAD_SHARE = 0.6
_TAIL_SHARE = 0.2


@settings
class LineReducer(TextReducer):
    """Cuts a tool result over `limit` characters to 60% of the limit from its head and 20% from its tail.

    The cuts fall at line ends, and one line between them says what was omitted.
    """

    limit: int = 12_000

    def __post_init__(self) -> None:
        check_int("limit", self.limit, minimum=300)  # below this, the omission line could outgrow the cut

    def shorten(self, text: str, context: Context) -> str:
        if len(text) <= self.limit:
            return text
        head, tail = text[: int(self.limit * _HEAD_SHARE)], text[-int(self.limit * _TAIL_SHARE) :]
        # A line that takes over half of its share is cut, not dropped.
        if (end := head.rfind("\n") + 1) > len(head) // 2:
            head = head[:end]
        if 0 < (start := tail.find("\n") + 1) < len(tail) // 2:
            tail = tail[start:]
        omitted = len(text) - len(head) - len(tail)
        return f"{head.removesuffix(chr(10))}\n[... {omitted:,} characters omitted ...]\n{tail}"


MARKER = "\n\n[... tool result middle pruned ...]\n\n"


@settings
class HeadTailPruner(TextReducer):
    """Cuts a tool result over `threshold` code points to its first `head` and last `tail`, as it arrives.

    `head` and `tail` default to a half and an eighth of the threshold: 4,096 and 1,024 of 8,192.
    """

    threshold: int = 8192
    head: int | None = None
    tail: int | None = None

    def __post_init__(self) -> None:
        check_int("threshold", self.threshold)
        for name in ("head", "tail"):
            if (value := getattr(self, name)) is not None:
                check_int(name, value, minimum=0)
        if sum(self._kept()) + len(MARKER) > self.threshold:
            raise ConfigError(
                f"head, tail and the {len(MARKER)}-character marker must fit in threshold={self.threshold}"
            )

    def _kept(self) -> tuple[int, int]:
        return (
            self.threshold // 2 if self.head is None else self.head,
            self.threshold // 8 if self.tail is None else self.tail,
        )

    def shorten(self, text: str, context: Context) -> str:
        if len(text) <= self.threshold:
            return text
        head, tail = self._kept()
        return text[:head] + MARKER + text[len(text) - tail :]


PLACEHOLDER = "[old tool result omitted]"
_SHORTEST = len(PLACEHOLDER)


@settings
class MaskOldResults(Reducer):
    """Masks all tool results but the last `keep`, before every `every`-th model call.

    Each masking rewrites history and so breaks the prompt cache; a larger `every` does that less often.
    A result that is no longer than the placeholder stays.
    """

    keep: int = 10
    every: int = 1

    def __post_init__(self) -> None:
        check_int("keep", self.keep, minimum=0)
        check_int("every", self.every)

    async def reduce(self, context: Context) -> Sequence[Message]:
        messages = context.messages
        context.state["calls"] = context.state.get("calls", 0) + 1
        if context.state["calls"] % self.every:
            return messages
        results = [at for at, message in enumerate(messages) if message.is_result]
        for at in results[: max(0, len(results) - self.keep)]:
            if len(messages[at].text) > _SHORTEST or messages[at].attachments:
                messages[at] = replace(messages[at], text=PLACEHOLDER, attachments=())
        return messages


@settings
class SlidingWindow(Reducer):
    """Drops the oldest turns until the request fits in `tokens`. A call and its results go together.

    The system prompt, the latest prompt and the latest turn always stay, even when they do not fit.
    """

    tokens: int = 8000

    def __post_init__(self) -> None:
        check_int("tokens", self.tokens)

    async def reduce(self, context: Context) -> Sequence[Message]:
        messages = context.messages
        if (excess := context.tokens() - self.tokens) <= 0:
            return messages
        prompt = max((at for at, message in enumerate(messages) if message.is_prompt), default=-1)
        starts = [cut for cut in balanced_cuts(messages) if cut < len(messages)]
        kept: list[Message] = []
        for start, stop in pairwise(starts):
            # Providers want a conversation to open with the user, so an answer goes with its prompt.
            if excess <= 0 and (start >= prompt or messages[start].role == "user"):
                return kept + messages[start:]
            if start == prompt or messages[start].role == "system":
                kept += messages[start:stop]
            else:
                excess -= context.counter.messages(messages[start:stop])
        return kept + messages[starts[-1] :]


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
