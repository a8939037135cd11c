"""What a reducer is given: a view of one conversation, and the state behind that view."""

import asyncio
import inspect
import time
from collections import UserDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

from compressbench.blocking import in_thread
from compressbench.message import Message, Usage
from compressbench.models.base import Model, Reply, Request
from compressbench.session.events import AGENT, RETRY, Call
from compressbench.session.session import Session
from compressbench.session.sizes import counter_for
from compressbench.session.tokens import TokenCounter


class Stopwatch:
    """A run's own time: waits on retries, queues and start-up are left out."""

    def __init__(self) -> None:
        self._origin = self._paused_at = time.perf_counter()
        self._pauses = 0

    @property
    def seconds(self) -> float:
        return (self._paused_at if self._pauses else time.perf_counter()) - self._origin

    def add(self, seconds: float) -> None:
        self._origin -= seconds

    @contextmanager
    def paused(self) -> Iterator[None]:
        self._paused_at = self._origin + self.seconds
        self._pauses += 1
        try:
            yield
        finally:
            self._pauses -= 1
            if not self._pauses:
                self._origin += time.perf_counter() - self._paused_at


class NextCall(NamedTuple):
    """What is known of an agent's call before it is made. None is unknown, or the usual.

    `time` is in seconds since the epoch, and left out it is now. `cache_ttl` is the cache's life in seconds.
    `summary_tokens` is what a compaction by its harness leaves.
    """

    model: str | None = None
    time: float | None = None
    cache_ttl: float | None = None
    summary_tokens: int | None = None

    def made(self) -> "NextCall":
        return self._replace(time=time.time()) if self.time is None else self


class Stash(UserDict[str, Any]):
    """Texts by path. One may be given as a tuple of paragraphs, so that many can hold the same long ones."""

    def __getitem__(self, path: str) -> str:
        text = self.data[path]
        return "\n\n".join(text) if isinstance(text, tuple) else text


@dataclass(kw_only=True, eq=False, repr=False)
class Conversation:
    """A session, with what its reducers keep from one call to the next.

    `fresh` is the nodes of the tool results that the model has not seen, and `seen` how many nodes there
    were at its last call. `notes` maps each warning to whether it may quote the conversation. `idle` maps
    a reducer to why it has not acted, or to None once it has. A run's conversations share those two.
    """

    session: Session = field(default_factory=Session)
    counter: TokenCounter = field(default_factory=TokenCounter)
    stopwatch: Stopwatch = field(default_factory=Stopwatch)
    user_code_lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    stash: Stash = field(default_factory=Stash)
    notes: dict[str, bool] = field(default_factory=dict)
    idle: dict[int, str | None] = field(default_factory=dict)
    states: dict[int, dict[str, Any]] = field(default_factory=dict)
    labels: dict[int, str] = field(default_factory=dict)
    fresh: set[int] = field(default_factory=set)
    seen: int = 0
    next_call: NextCall = field(default_factory=NextCall)
    last_call: NextCall | None = None
    _counted: tuple[int, int, int] = field(default=(0, 0, 0), init=False)

    def surface_tokens(self) -> int:
        """The size of the session's messages, from what came and went since it was last asked for."""
        nodes, checkpoints, size = self.session.nodes, self.session.checkpoints, self.counter.messages
        known_nodes, known_checkpoints, tokens = self._counted
        tokens += size(nodes[known_nodes:])
        for checkpoint in checkpoints[known_checkpoints:]:
            tokens -= size([nodes[node] for node in checkpoint.shadowed])
        self._counted = len(nodes), len(checkpoints), tokens
        return tokens

    async def send(self, model: Model, request: Request, purpose: str, label: str | None = None) -> Reply:
        """Call a model and log the call, under `label` if that is given."""
        label = label or model.label
        reply, seconds = await self._complete(model, replace(request, on_wasted=partial(self._waste, label)))
        self.notes |= dict.fromkeys(reply.notes, False)
        call = Call(purpose=purpose, model=label, usage=reply.usage, seconds=seconds)
        if purpose != AGENT:
            sent = self.counter.request(request.messages, request.tools)
            call = replace(call, input_estimate=sent, output_estimate=self.counter.message(reply.message))
        self.record(call)
        return reply

    async def _complete(self, model: Model, request: Request) -> tuple[Reply, float]:
        started = time.perf_counter()
        reply = await model.complete(request)
        self.stopwatch.add(-reply.waited)
        return reply, time.perf_counter() - started - reply.waited

    def _waste(self, label: str, usage: Usage) -> None:
        self.record(Call(purpose=RETRY, model=label, usage=usage, failed=True))

    def record(self, call: Call) -> None:
        self.session.record(call)

    async def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Call users' code, sync or async. Sync code runs in a thread, one call at a time across a study."""
        if inspect.iscoroutinefunction(function):
            return await function(*arguments)
        with self.stopwatch.paused():
            await self.user_code_lock.acquire()
        try:
            result = await in_thread(lambda: function(*arguments), interrupt=True)
        finally:
            self.user_code_lock.release()
        return await result if inspect.isawaitable(result) else result


class Draft(NamedTuple):
    """Messages that a reducer is tried on, in place of the session's, and the fresh results' positions."""

    messages: list[Message]
    fresh: list[int]

    def then(self, messages: list[Message]) -> "Draft":
        """For the next reducer. A rewritten result is fresh only if the one that it replaces was."""
        if len(messages) == len(self.messages):
            return Draft(messages, self.fresh)
        fresh = [self.messages[at] for at in self.fresh]
        known = {message.tool_call_id or id(message) for message in fresh}
        return Draft(messages, [at for at, m in enumerate(messages) if (m.tool_call_id or id(m)) in known])


class Context:
    """One conversation as a reducer sees it, just before a model call.

    Attributes:
        messages: What the model would see now. The list is the reducer's to change and to return.
        state: The reducer's own memory for this conversation.
        session: The whole record, with what earlier reductions removed.
        counter: Counts tokens as the study does.
        stash: Texts that the model can fetch with its `read` tool, by path.

    Args:
        session: The conversation. A study makes contexts itself; make one to try a reducer by hand.

    Examples:
        >>> context = cb.Context(cb.read_session("fixtures/logs/slow-stock-query.jsonl"))
        >>> context.tokens() > 1000 and context.messages[0].role
        'user'
    """

    def __init__(
        self, session: Session | Conversation, reducer: object = None, draft: Draft | None = None
    ) -> None:
        self._conversation = (
            session
            if isinstance(session, Conversation)
            else Conversation(session=session, counter=counter_for(session))
        )
        self._reducer, self._draft = reducer, draft
        self.session = self._conversation.session
        self.counter = self._conversation.counter
        self.stash = self._conversation.stash
        self.messages: list[Message] = draft.messages.copy() if draft else self.session.messages
        self.state = self._conversation.states.setdefault(id(reducer), {})

    def tokens(self) -> int:
        """The size of the whole request with `messages`: in a replay, with what the log leaves out."""
        preamble = self.counter.preamble(self.session.tools, self.session.turns)
        if self.messages == self.session.messages:
            return preamble + self._conversation.surface_tokens()
        return preamble + self.counter.messages(self.messages)

    def fresh_results(self) -> list[int]:
        """The positions in `messages` of the tool results that the model has not seen yet."""
        if self._draft:
            return self._draft.fresh.copy()
        fresh, surface = sorted(self._conversation.fresh), self.session.surface
        start = len(surface) - len(fresh)
        if fresh == surface[start:]:  # as they arrived, at the end
            return list(range(start, len(surface)))
        newest_first = (at for at in reversed(range(len(surface))) if surface[at] in self._conversation.fresh)
        return sorted(islice(newest_first, len(fresh)))

    def warn(self, note: str) -> None:
        """Add a line to the report's warnings. A saved replay leaves it out, since it may quote the log."""
        built_in = type(self._reducer).__module__.startswith("compressbench.")
        self._conversation.notes.setdefault(str(note), not built_in)

    async def ask(self, model: Model, request: Request, *, purpose: str = "reducer") -> Reply:
        """Call a model, and charge the call to this side."""
        return await self._conversation.send(model, request, purpose)

    async def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Call a function, sync or async. A blocking one runs off the event loop, one call at a time."""
        return await self._conversation.call(function, *arguments)

    def __repr__(self) -> str:
        return f"<Context: {len(self.messages)} messages, {self.tokens():,} tokens>"


def conversation_of(context: Context) -> Conversation:
    """For the library's own reducers that run other reducers, or set time aside."""
    return context._conversation


def draft_of(context: Context) -> Draft | None:
    """None unless the reducer is only being tried, and so must leave the session as it is."""
    return context._draft


def arrivals(context: Context) -> list[Message]:
    """The messages that the session has gained, rewritten ones too, since this reducer last asked."""
    nodes, known = context.session.nodes, context.state.get("known nodes", 0)
    context.state["known nodes"] = len(nodes)
    return nodes[known:]


def explain_if_idle(reducer: object, context: Context, *, acted: bool, reason: str) -> None:
    """Have the report give the latest reason, unless the reducer acts in any thread of the run."""
    conversation = conversation_of(context)
    if (earlier := conversation.idle.get(id(reducer), "")) is None:
        return
    conversation.notes.pop(earlier, None)
    conversation.idle[id(reducer)] = None if acted else reason
    if not acted:
        context.warn(reason)
