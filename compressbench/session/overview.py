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

if TYPE_CHECKING:
    from compressbench.session.session import Session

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
class Change:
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
    """One round of changes, and the request just before and after it. `arrived` is the history's length."""

    arrived: int
    before: int
    after: int
    tools: list[str]
    tool_tokens: int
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
    changes: list[Change]
    squeezes: list[Squeezed]
    bars: list[Bar]
    tools: list[str]
    tool_tokens: int
    notes: list[str]


def measure(session: "Session", counter: TokenCounter) -> MapData:
    tokens = [counter.message(message) for message in session.nodes]
    history, changes, squeezes = _walk(session, tokens, counter)
    live, tool_tokens = set(session.surface), counter.preamble(session.tools, session.turns)
    totals = Totals(
        history_messages=len(history),
        history_tokens=tool_tokens + sum(tokens[node] for node in history),
        messages=len(live),
        tokens=tool_tokens + sum(tokens[node] for node in live),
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
        tool_tokens=tool_tokens,
        notes=list(_notes(session)),
    )


def _walk(
    session: "Session", tokens: list[int], counter: TokenCounter
) -> tuple[list[int], list[Change], list[Squeezed]]:
    history: list[int] = []
    changes: list[Change] = []
    squeezes: list[Squeezed] = []
    places: list[tuple[int, int]] = []  # for each node, the slice of the history that it stands for
    size, last_round = 0, None
    for moment in session.timeline():
        event = moment.event
        if isinstance(event, Append):
            size += tokens[len(places)]
            history.append(len(places))
            places.append((len(history) - 1, len(history)))
        elif isinstance(event, Replace):
            # A new message ends a squeeze even where a log says otherwise, so that each has one surface.
            if (this_round := (event.round, len(history))) != last_round:
                tools = counter.preamble(moment.tools, moment.turn)
                names = [tool.name for tool in moment.tools]
                squeezes.append(Squeezed(len(history), size + tools, size + tools, names, tools))
            last_round = this_round
            end = places[moment.surface[event.start - 1]][1] if event.start else 0
            covered = [places[node] for node in moment.removed] or [(end, end)]
            first, last = min(start for start, _ in covered), max(stop for _, stop in covered)
            places += [(first, last)] * len(moment.added)
            lost, kept = (sum(tokens[node] for node in nodes) for nodes in (moment.removed, moment.added))
            size += kept - lost
            squeezes[-1].after += kept - lost
            squeezes[-1].changes.append(len(changes))
            changes.append(
                Change(
                    start=event.start,
                    shadowed=tuple(moment.removed),
                    replacement=tuple(moment.added),
                    squeeze=len(squeezes),
                    by=event.by,
                    first=first,
                    last=last,
                    shadowed_tokens=lost,
                    tokens=kept,
                    survival=kept / lost if lost else None,
                )
            )
    return history, changes, squeezes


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
    text = " ".join(" ".join([message.text, *calls]).split())
    return text if len(text) <= _PREVIEW_CHARACTERS else f"{text[:_PREVIEW_CHARACTERS]}…"
