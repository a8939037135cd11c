"""What a reducer is given, and how its result reaches the session."""

import asyncio
import inspect
import time
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from compressbench.blocking import in_thread
from compressbench.errors import SessionError
from compressbench.message import Message
from compressbench.models.base import Model, Reply, Request
from compressbench.reducers.base import Reducer
from compressbench.session.edits import edits, is_rewording, unpaired
from compressbench.session.events import Call
from compressbench.session.session import Session
from compressbench.session.tokens import TokenCounter


class Context:
    """One conversation as a reducer sees it, just before a model call.

    `session` is the whole record and `counter` is the study's ruler. `stash` holds texts that the model can
    fetch with its `read` tool, by path.
    """

    def __init__(
        self,
        session: Session,
        counter: TokenCounter | None = None,
        *,
        turnstile: asyncio.Lock | None = None,
        before_call: Callable[[], None] = lambda: None,
    ) -> None:
        self.session = session
        self.counter = counter or TokenCounter()
        self.stash: dict[str, str] = {}
        self.notes: list[str] = []
        self.waited = self.seconds = 0.0
        self.retries = 0
        self._turnstile = turnstile or asyncio.Lock()
        self._before_call = before_call
        self._first_fresh_node = 0
        self._states: dict[int, dict[str, Any]] = {}
        self._running = 0

    @property
    def messages(self) -> list[Message]:
        """The surface, in a list that is the reducer's to change."""
        return self.session.messages

    @property
    def state(self) -> dict[str, Any]:
        """The running reducer's own memory for this conversation."""
        return self._states.setdefault(self._running, {})

    def tokens(self) -> int:
        """The size of the request as it stands, tools included."""
        return self.counter.request(self.session.messages, self.session.tools)

    def fresh_results(self) -> list[int]:
        """The positions in `messages` of the tool results that the model has not seen yet."""
        nodes, surface = self.session.nodes, self.session.surface
        fresh = [node for node in range(self._first_fresh_node, len(nodes)) if nodes[node].is_result]
        if fresh == surface[len(surface) - len(fresh) :]:  # as they arrived, at the end
            return list(range(len(surface) - len(fresh), len(surface)))
        return [position for position, node in enumerate(surface) if node in fresh]

    def warn(self, note: str) -> None:
        """Have the report say something about this reducer. Keep the conversation's text out of it."""
        if note not in self.notes:
            self.notes.append(note)

    async def ask(self, model: Model, request: Request, *, purpose: str = "reducer") -> Reply:
        """Call a model, and charge the call to this side."""
        self._before_call()
        started = time.perf_counter()
        reply = await model.complete(request)
        self.waited += reply.waited
        self.retries += reply.retries
        for note in reply.notes:
            self.warn(note)
        self.session.record(
            Call(
                purpose=purpose,
                model=model.label,
                usage=reply.usage,
                seconds=time.perf_counter() - started - reply.waited,
                input_estimate=self.counter.request(request.messages, request.tools),
                output_estimate=self.counter.message(reply.message),
            )
        )
        return reply

    async def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Call user code, sync or async.

        Sync code runs off the event loop, one call at a time across the study: it need not be
        thread-safe, and its time is not inflated by other runs.
        """
        if inspect.iscoroutinefunction(function):
            return await function(*arguments)
        queued = time.perf_counter()
        async with self._turnstile:
            self.waited += time.perf_counter() - queued
            result = await in_thread(lambda: function(*arguments))
        return await result if inspect.isawaitable(result) else result

    async def propose(self, reducer: Reducer) -> list[Message] | None:
        """Run a reducer and check its result, without making it the surface. None is the surface itself."""
        outer, self._running = self._running, id(reducer)
        try:
            result = await self.call(reducer.reduce, self)
        finally:
            self._running = outer
        if result == self.session.messages:  # the usual case, and quick to tell
            return None
        if not isinstance(result, Sequence) or not {Message}.issuperset(map(type, result)):
            raise TypeError(f"{reducer.label} must return a list of Message")
        return list(result)

    async def apply(self, reducer: Reducer) -> None:
        """Run a reducer and make its result the surface, unless a provider would refuse that."""
        if (after := await self.propose(reducer)) is None:
            return
        before = self.session.messages
        changes = edits(before, after)
        if not all(_is_sound(message) for change in changes for message in change.messages):
            raise TypeError(
                f"{reducer.label} gave a message whose text is not a str, or whose calls are malformed"
            )
        if not all(is_rewording(change, before) for change in changes):
            _check_shape(reducer, before, after)
        self.session.edit(changes, by=reducer.label)

    async def prepare_call(self, reducer: Reducer) -> None:
        """Apply a side's reducer for the agent's next call. After that call nothing here is fresh."""
        started = time.perf_counter() - self.waited
        try:
            await self.apply(reducer)
        finally:
            self.seconds += max(0.0, time.perf_counter() - self.waited - started)
        self._first_fresh_node = len(self.session.nodes)

    def __repr__(self) -> str:
        return f"<Context: {len(self.session.surface)} messages, {self.tokens():,} tokens>"


def _is_sound(message: Message) -> bool:
    texts = [
        message.text,
        message.reasoning,
        *(getattr(call, "arguments", None) for call in message.tool_calls),
    ]
    return all(isinstance(text, str) for text in texts)


def _check_shape(reducer: Reducer, before: list[Message], after: list[Message]) -> None:
    if not after:
        raise SessionError(f"{reducer.label} left no message to send")
    # Real logs have calls that never got a result. Only a new fault is the reducer's.
    if (faults := unpaired(after)) and (new := Counter(faults) - Counter(unpaired(before))):
        raise SessionError(
            f"{reducer.label} broke the tool pairing: {next(iter(new))}. "
            "A call and its results must stay or go together."
        )
