"""A session measured for display: the numbers of its map, and its summary in a notebook."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from compressbench.message import Message
from compressbench.pages import render
from compressbench.session.events import Append, CompactionEnd, Replace
from compressbench.session.sizes import counter_for
from compressbench.session.tokens import TokenCounter
from compressbench.text import without_terminal_codes

if TYPE_CHECKING:
    from compressbench.session.session import Moment, Session

MOST_BARS = 120


@dataclass(frozen=True, slots=True)
class Totals:
    """The history, and the surface as it is now. Both sizes include the tools, as a request does."""

    history_messages: int
    history_tokens: int
    messages: int
    tokens: int
    shadowed_messages: int
    squeezes: int
    checkpoints: int


@dataclass(frozen=True, slots=True)
class MapChange:
    """One checkpoint. At `start` on the surface, the `shadowed` nodes gave way to the `replacement`.

    It stands for `history[first:last]`. `survival` is None when it only added something.
    """

    start: int
    shadowed: tuple[int, ...]
    replacement: tuple[int, ...]
    squeeze: int
    by: str
    first: int
    last: int
    shadowed_tokens: int
    tokens: int
    survival: float | None


@dataclass(slots=True)
class Squeezed:
    """One round of changes, and the request just before and after it.

    By then `arrived` messages had come and `calls` were made. The hidden part of a request is what is in no
    message: the tools, and whatever the log leaves out.
    """

    arrived: int
    calls: int
    before: int
    after: int
    hidden_before: int
    hidden_after: int
    tools: list[str]
    changes: list[int] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class Bar:
    """The tokens of `history[first:last]`, by whether the model still sees them."""

    first: int
    last: int
    live: int
    shadowed: int


@dataclass(frozen=True, slots=True)
class MapData:
    """`history` lists the nodes that arrived as messages. With `changes`, it gives every past surface."""

    name: str
    format: str
    totals: Totals
    nodes: list[Message]
    tokens: list[int]
    history: list[int]
    changes: list[MapChange]
    squeezes: list[Squeezed]
    bars: list[Bar]
    tools: list[str]
    hidden: int
    notes: list[str]


def measure(session: "Session", counter: TokenCounter) -> MapData:
    tokens = [counter.message(message) for message in session.nodes]
    walk = _MapWalk(session, tokens, counter)
    history, changes, squeezes = walk.history, walk.changes, walk.squeezes
    live, hidden = set(session.surface), counter.preamble(session.tools, session.turns)
    totals = Totals(
        history_messages=len(history),
        history_tokens=hidden + sum(tokens[node] for node in history),
        messages=len(live),
        tokens=hidden + sum(tokens[node] for node in live),
        shadowed_messages=sum(node not in live for node in history),
        squeezes=len(squeezes),
        checkpoints=len(changes),
    )
    return MapData(
        name=session.name,
        format=session.format,
        totals=totals,
        nodes=session.nodes,
        tokens=tokens,
        history=history,
        changes=changes,
        squeezes=squeezes,
        bars=list(_bars(history, tokens, live)),
        tools=[tool.name for tool in session.tools],
        hidden=hidden,
        notes=list(_notes(session)),
    )


class _MapWalk:
    """Reads a session's log once, for its `history`, its `changes` and the `squeezes` that they make up."""

    def __init__(self, session: "Session", tokens: list[int], counter: TokenCounter) -> None:
        self.history: list[int] = []
        self.changes: list[MapChange] = []
        self.squeezes: list[Squeezed] = []
        self._tokens, self._counter = tokens, counter
        self._places: list[tuple[int, int]] = []  # for each node, the slice of the history that it stands for
        self._size = 0  # of the messages on the surface
        self._round: tuple[int, int, int] | None = None
        for moment in session.timeline():
            if isinstance(moment.event, Append):
                self._append(moment.added[0])
            elif isinstance(moment.event, Replace):
                self._replace(moment.event, moment)

    def _append(self, node: int) -> None:
        self._size += self._tokens[node]
        self._places.append((len(self.history), len(self.history) + 1))
        self.history.append(node)

    def _replace(self, event: Replace, moment: "Moment") -> None:
        # A new message or call ends a squeeze even where a log says otherwise, so that each has one surface.
        this_round = (event.round, len(self.history), moment.turn)
        if this_round != self._round:
            self._open_squeeze(moment)
        self._round = this_round
        first, last = self._covered(event, moment)
        self._places += [(first, last)] * len(moment.added)
        lost = sum(self._tokens[node] for node in moment.removed)
        kept = sum(self._tokens[node] for node in moment.added)
        self._size += kept - lost
        self.squeezes[-1].after += kept - lost
        self.squeezes[-1].changes.append(len(self.changes))
        self.changes.append(
            MapChange(
                start=event.start,
                shadowed=tuple(moment.removed),
                replacement=tuple(moment.added),
                squeeze=len(self.squeezes),
                by=event.by,
                first=first,
                last=last,
                shadowed_tokens=lost,
                tokens=kept,
                survival=kept / lost if lost else None,
            )
        )

    def _open_squeeze(self, moment: "Moment") -> None:
        """A harness adds text that it does not log when it compacts, so the hidden part differs after."""
        hidden_before = self._counter.preamble(moment.tools, max(0, moment.turn - 1))
        hidden_after = self._counter.preamble(moment.tools, moment.turn)
        if self.squeezes and self.squeezes[-1].calls == moment.turn:
            # Only the last squeeze before a call is followed by that call's hidden part.
            earlier = self.squeezes[-1]
            earlier.after += earlier.hidden_before - earlier.hidden_after
            earlier.hidden_after = earlier.hidden_before
        self.squeezes.append(
            Squeezed(
                arrived=len(self.history),
                calls=moment.turn,
                before=self._size + hidden_before,
                after=self._size + hidden_after,
                hidden_before=hidden_before,
                hidden_after=hidden_after,
                tools=[tool.name for tool in moment.tools],
            )
        )

    def _covered(self, event: Replace, moment: "Moment") -> tuple[int, int]:
        """The slice of the history that the replaced nodes stand for. An insertion has an empty one."""
        if moment.removed:
            covered = [self._places[node] for node in moment.removed]
            return min(start for start, _ in covered), max(stop for _, stop in covered)
        end = self._places[moment.surface[event.start - 1]][1] if event.start else 0
        return end, end


def _bars(history: list[int], tokens: list[int], live: set[int]) -> Iterator[Bar]:
    width = math.ceil(len(history) / MOST_BARS) or 1
    for first in range(0, len(history), width):
        nodes = history[first : first + width]
        seen = sum(tokens[node] for node in nodes if node in live)
        yield Bar(first, first + len(nodes), seen, sum(tokens[node] for node in nodes) - seen)


def _notes(session: "Session") -> Iterator[str]:
    yield from session.notes
    if session.skipped:
        kinds = ", ".join(f"{kind} ({count:,})" for kind, count in session.skipped.most_common())
        yield f"Records skipped: {kinds}"
    failures = Counter(e.error for e in session.log if isinstance(e, CompactionEnd) and e.error)
    for error, count in failures.items():
        yield f"Compactions that failed and changed nothing ({count:,}): {error}"


_EDGE_ROWS = 6
_PREVIEW_CHARACTERS = 140


def session_html(session: "Session") -> str:
    """Its sizes, and the first and last messages that the model now sees."""
    data = measure(session, counter_for(session))
    rows = list(enumerate(session.surface, 1))
    hidden = max(0, len(rows) - 2 * _EDGE_ROWS)
    page = render(
        "session.html",
        data=data,
        calls=len(session.calls),
        threads=list(session.threads),
        head=rows[:_EDGE_ROWS],
        hidden=hidden,
        tail=rows[_EDGE_ROWS + hidden :],
        kind=kind,
        preview=_preview,
    )
    return sendable(page)


def kind(message: Message) -> str:
    """The message's role, or what it really is where that differs."""
    return message.origin or message.role


def sendable(page: str) -> str:
    """Logs can hold half of a surrogate pair, which a kernel cannot send."""
    return page.encode("utf-8", "backslashreplace").decode()


def _preview(message: Message) -> str:
    calls = (f"{call.name}({call.arguments})" for call in message.tool_calls)
    text = " ".join(without_terminal_codes(" ".join([message.text, *calls])).split())
    return text if len(text) <= _PREVIEW_CHARACTERS else f"{text[:_PREVIEW_CHARACTERS]}…"
