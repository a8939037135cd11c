"""What a reducer is given: a view of one conversation, and the state behind that view."""

import asyncio
import inspect
import time
from collections import Counter, UserDict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

from compressbench.blocking import in_thread
from compressbench.message import Message, Usage
from compressbench.models.base import Model, Reply, Request
from compressbench.pricing.cache import HOUR
from compressbench.reducers.what_if import WhatIf
from compressbench.session.events import AGENT, NO_USAGE, RETRY, Call
from compressbench.session.learning import LearningCounter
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

    `time` is in seconds since the epoch, and left out it is now. `cache_ttl` is the cache's life in seconds,
    where the request states one.
    """

    model: str | None = None
    time: float | None = None
    cache_ttl: float | None = None

    def made(self) -> "NextCall":
        return self._replace(time=time.time()) if self.time is None else self


def long_life(model: str | None) -> float:
    """The seconds for which the model's maker keeps a long-lived write to the cache."""
    return 12 * HOUR if "gpt-" in (model or "") else HOUR


class Stash(UserDict[str, Any]):
    """Texts by path. One may be given as a tuple of paragraphs, so that many can hold the same long ones."""

    def __getitem__(self, path: str) -> str:
        text = self.data[path]
        return "\n\n".join(text) if isinstance(text, tuple) else text


@dataclass(kw_only=True, eq=False, repr=False)
class Conversation:
    """A session, with all that its reducers know and keep from one call to the next.

    A replay, a live study, the endpoint and a shipped compressor each work through one of these, in the same
    two steps: set `next_call` and run `prepare_call`; then `learn` the usage of the call.

    Attributes:
        counter: The study's own, which sizes the bill.
        sizes: The counter that reducers see.
        fresh: The nodes of the tool results that the model has not seen.
        seen: How many nodes there were at the model's last call.
        counted: How many nodes there were at the last call whose usage is known.
        notes: Each warning, with whether it may quote the conversation. A run's conversations share it.
        idle: For each reducer, why it has not acted, or None once it has. A run's conversations share it.
        states: For each reducer, its `context.state`.
        caches: For each built-in reducer, work that it could do again from the session alone.
        learned_ttl: The cache's life in seconds, where usage shows that it is not the usual one.
        is_unrepeatable: Set when a decision rested on the clock or on a model's answer.
        what_if: For a `Compact` with no summarizer, which cannot be shipped.
    """

    session: Session = field(default_factory=Session)
    counter: TokenCounter = field(default_factory=TokenCounter)
    sizes: TokenCounter = field(default_factory=lambda: LearningCounter(TokenCounter()))
    stopwatch: Stopwatch = field(default_factory=Stopwatch)
    user_code_lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    stash: Stash = field(default_factory=Stash)
    notes: dict[str, bool] = field(default_factory=dict)
    idle: dict[int, str | None] = field(default_factory=dict)
    states: dict[int, dict[str, Any]] = field(default_factory=dict)
    caches: dict[int, dict[str, Any]] = field(default_factory=dict)
    labels: dict[int, str] = field(default_factory=dict)
    fresh: set[int] = field(default_factory=set)
    seen: int = 0
    counted: int = 0
    next_call: NextCall = field(default_factory=NextCall)
    last_call: NextCall | None = None
    last_usage: Usage = NO_USAGE
    learned_ttl: float | None = None
    is_unrepeatable: bool = False
    what_if: WhatIf = field(default_factory=WhatIf)

    def learn(self, usage: Usage) -> None:
        """Take in what the provider reported for the agent's call, before its reply joins the session."""
        self.last_usage = usage
        self.learn_ttl(usage, self.last_call and self.last_call.model)
        if not (tokens := usage.whole_input):
            return
        session, request, counted = self.session, self.session.messages, self.counted
        new = [session.nodes[node] for node in session.surface if node >= counted]
        if not counted and all(message.role != "assistant" for message in request):
            new = []  # an opening request is mostly its system prompt and tools, which may be hidden
        self.sizes.observe(request, session.tools, new, tokens)
        self.counted = len(session.nodes)

    def learn_ttl(self, usage: Usage, model: str | None) -> None:
        if (share := usage.long_write_share) is not None:
            self.learned_ttl = long_life(model) if share > 0.5 else None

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
        return Draft(messages, still_fresh([self.messages[at] for at in self.fresh], messages))


def still_fresh(fresh: Sequence[Message], messages: Sequence[Message]) -> list[int]:
    """The positions in `messages` of these fresh results, or of their rewritten forms.

    Servers reuse call ids, so the search goes back from the end and takes one result for each.
    """
    wanted = Counter(message.tool_call_id for message in fresh)
    found: list[int] = []
    for at in reversed(range(len(messages))):
        if len(found) == len(fresh):
            break
        if messages[at].is_result and wanted[messages[at].tool_call_id] > 0:
            wanted[messages[at].tool_call_id] -= 1
            found.append(at)
    return found[::-1]


class Context:
    """One conversation as a reducer sees it, just before a model call.

    Attributes:
        messages: What the model would see now. The list is the reducer's to change and to return.
        state: The reducer's own memory for this conversation. A compressor's `state()` carries it along
            if it is JSON data; otherwise a resumed compressor runs the reducer again from the start.
        session: The whole record, with what earlier reductions removed.
        counter: Counts tokens by the estimate, corrected by the usage that the provider has reported so far.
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
        if isinstance(session, Session):
            counter = counter_for(session)
            session = Conversation(session=session, counter=counter, sizes=counter)
        self._conversation = session
        self._reducer, self._draft = reducer, draft
        self.session = self._conversation.session
        self.counter = self._conversation.sizes
        self.stash = self._conversation.stash
        self.messages: list[Message] = draft.messages.copy() if draft else self.session.messages
        self.state = self._conversation.states.setdefault(id(reducer), {})

    def tokens(self) -> int:
        """The size of the whole request with `messages`, and with whatever else the provider counted."""
        preamble = self.counter.preamble(self.session.tools, self.session.turns)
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
        """Add a line to the report's warnings or, in production, to the `compressbench` logger.

        A saved replay leaves it out, since it may quote the log.
        """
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


def cache_of(context: Context) -> dict[str, Any]:
    """A built-in reducer's store for work that it could do again. Unlike its state, it is never saved."""
    return context._conversation.caches.setdefault(id(context._reducer), {})


def arrivals(context: Context) -> list[Message]:
    """The messages that the session has gained, rewritten ones too, since this reducer last asked."""
    nodes, known = context.session.nodes, cache_of(context).get("known nodes", 0)
    cache_of(context)["known nodes"] = len(nodes)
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
