"""A reducer at work on an agent's own history, in production and behind the endpoint that measures it."""

import operator
import threading
from collections import Counter, deque
from collections.abc import Awaitable, Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, TypeVar, cast

from compressbench.blocking import run_blocking
from compressbench.errors import ConfigError
from compressbench.message import Message, Tool
from compressbench.models.base import Model, Reply, Request
from compressbench.reducers.apply import prepare_call
from compressbench.reducers.base import Reducer, nested
from compressbench.reducers.compact import Compact
from compressbench.reducers.context import Conversation, NextCall
from compressbench.reducers.wrappers import Recoverable
from compressbench.session.edits import system_length
from compressbench.session.events import Call, OfferTools
from compressbench.settings import Count, check
from compressbench.wire.history import Body, Form, Outgoing, form_of, is_same, read_history

H = TypeVar("H", bound=Sequence[Any] | Body)
T = TypeVar("T")

Memory = dict[Hashable, Any]
BY_AGENT = "the agent"
_HOOKS = {"langchain_core": "langchain", "pydantic_ai": "pydantic_ai"}


class Compressor:
    """Applies a reducer to the whole history of a conversation. `Reducer.compressor` makes one."""

    def __init__(self, reducer: Reducer, form: Form | None = None, conversations: int = 1) -> None:
        reducer.check()
        if any(isinstance(part, Compact) and not part.summarizer for part in nested(reducer)):
            raise ConfigError("Compact with no summarizer is a what-if that writes no summary; give it one")
        self.reducer = reducer
        self._form: Form | None = check("form", Form | None, form)
        self._most: int = check("conversations", Count, conversations)
        self._idle: list[Follower] = []  # the latest comes last
        self._stand_ins: deque[tuple[list[Any], list[Any]]] = deque(maxlen=2 * self._most)
        self._lock = threading.Lock()

    def __call__(
        self, history: H, *, system: Any = None, tools: Sequence[Any] | None = None, model: str | None = None
    ) -> H:
        """What to send in place of `history`, in the same form. The input is never changed.

        Args:
            history: The whole list of messages or items, or a whole request as a dict.
            system: Beside a list: Anthropic's `system`, or the `instructions` of the Responses API.
            tools: Beside a list: the tools that the request offers. Both count toward a size in tokens.
            model: The model's name, for a reducer that goes by its prices and its cache.
        """
        return run_blocking(self.acall(history, system=system, tools=tools, model=model))

    async def acall(
        self, history: H, *, system: Any = None, tools: Sequence[Any] | None = None, model: str | None = None
    ) -> H:
        """The same call, for async code."""
        if isinstance(history, Mapping):
            if system is not None or tools is not None:
                raise ConfigError("a whole request holds its own system prompt and tools")
            return cast(H, await self._compress(history, self._form, model or history.get("model")))
        given, form = self._request(history, system, tools)
        body = await self._compress(given, form, model)
        if {**body, "messages": None} != {**given, "messages": None}:
            raise ConfigError(
                f"{self.reducer!r} changed the system prompt, which a list cannot give back. Pass the whole "
                "request: create(**compress(dict(system=..., messages=...)))"
            )
        return cast(H, list(body["messages"]))

    async def _compress(self, body: Body, form: Form | None, model: str | None) -> Body:
        """A caller may keep a result in place of its history. That is read as the history it came from."""
        name = "input" if "input" in body else "messages"
        if is_list := isinstance(given := body.get(name, ""), list | tuple):
            with self._lock:
                known = (pair for pair in reversed(self._stand_ins) if _starts_with(given, pair[0]))
                short, whole = next(known, ([], []))
            body = {**body, name: [*whole, *given[len(short) :]]}
        read = read_history(body, form)
        sent = read.write(await self.reduce(read.messages, read.tools, model))
        if is_list:
            # Only a message made here proves it: conversations may share the caller's own objects.
            own = set(map(id, whole := [*body[name]]))
            made = [([*one], whole) for one in (given, sent[name]) if not own.issuperset(map(id, one))]
            with self._lock:
                self._stand_ins += made
        return sent

    def _request(self, history: object, system: Any, tools: Sequence[Any] | None) -> tuple[Body, Form | None]:
        if not isinstance(history, list | tuple):
            raise ConfigError(f"a history must be a list of messages, not {type(history).__name__}")
        if history and (hook := _HOOKS.get(type(history[0]).__module__.partition(".")[0])):
            raise wrong_way(hook)
        body = {"messages": history, "tools": tools}
        if not system:
            return body, self._form
        form = self._form or form_of(body | {"system": system})
        if form == "chat":
            raise ConfigError("in OpenAI's chat form the system prompt is a message of the list")
        return body | {"instructions" if form == "responses" else "system": system}, form

    async def reduce(
        self, messages: Sequence[Message], tools: Sequence[Tool] = (), model: str | None = None
    ) -> list[Outgoing]:
        """For a hook into a framework with types of its own: each message to send, with its `source`."""
        if not messages:
            return []
        follower = self._take(messages, tools := tuple(tools))
        follower.conversation.next_call = NextCall(check("model", str | None, model))
        outgoing = await follower.follow(messages, tools)
        with self._lock:  # only now, so that no other call shares it, and a failure leaves nothing behind
            self._idle = [*self._idle, follower][-self._most :]
        return outgoing

    def _take(self, messages: Sequence[Message], tools: tuple[Tool, ...]) -> "Follower":
        with self._lock:
            idle = self._idle[::-1]
            if follower := next((one for one in idle if one.leads_to(messages, tools)), None):
                self._idle.remove(follower)
                return follower
            closest = max(idle, key=lambda one: shared_history(one.history, messages), default=None)
        return Follower(self.reducer, Conversation(), closest.memory if closest else {})

    @property
    def stash(self) -> Mapping[str, str]:
        """What `Recoverable` has cut from the latest history, by path, for the agent's `read` tool."""
        return self._idle[-1].conversation.stash if self._idle else {}

    def __repr__(self) -> str:
        return f"<Compressor: {self.reducer!r}>"


def _starts_with(entries: Sequence[Any], start: Sequence[Any]) -> bool:
    return len(entries) >= len(start) and all(map(operator.is_, entries, start))


def wrong_way(hook: str) -> ConfigError:
    """For a framework's messages, which only its hook can read."""
    if hook == "langchain":
        return ConfigError("for LangChain's messages, pass middleware=[cb.hooks.langchain(reducer)]")
    return ConfigError(
        "pass Agent(..., capabilities=[cb.hooks.pydantic_ai(reducer)]), with no ProcessHistory around it: "
        "that would overwrite the run's history with the compressed one"
    )


def refuse_recoverable(reducer: Reducer) -> None:
    """Where nothing serves the stash, its markers would promise the model a text that it cannot get."""
    for part in nested(reducer):
        if isinstance(part, Recoverable):
            raise ConfigError(
                f"{part!r} needs the built-in read tool; with your own agent, use {part.reducer!r}"
            )


def shared_history(one: Sequence[Message], other: Sequence[Message]) -> int:
    """How many messages two histories have in common at their start, after their system prompts."""
    one, other = one[system_length(one) :], other[system_length(other) :]
    same = map(is_same, one, other)
    return next((at for at, yes in enumerate(same) if not yes), min(len(one), len(other)))


class Follower:
    """A reducer's state along one history. It takes each reply in the history for one earlier call.

    The state therefore follows from the history alone, and a history that was edited gets a new follower.
    That one is given the `memory` of the last, so as not to pay again for a summary. `host` lends its
    counter, its limits and its way to call a model. With no reducer, the history is only logged.
    """

    def __init__(self, reducer: Reducer | None, host: Conversation, memory: Memory) -> None:
        own = ("session", "stash", "states", "fresh", "seen", "last_call", "_counted")
        lent = {item.name: getattr(host, item.name) for item in fields(Conversation) if item.name not in own}
        self.conversation = _Remembering(**lent, host=host, earlier=memory)
        self.session, self.memory = self.conversation.session, self.conversation.memory
        self.history: list[Message] = []
        self.last_reply: tuple[int, list[Message]] = 0, []
        """The log's length, and the surface, just after the history's last reply was added."""
        self._reducer = reducer
        self._sources: dict[int, int | None] = {}  # by node
        self._positions: dict[int, int] = {}  # by the `id` of a message of the history
        self._checkpoints_read = 0

    def is_same_agent(self, messages: Sequence[Message], tools: tuple[Tool, ...]) -> bool:
        """An agent may change its system prompt or its tools as it goes. A side call changes both."""
        if tools and tools == self.session.tools:
            return True
        return bool(tools) == bool(self.session.tools) and not self._new_system(messages)

    def _new_system(self, messages: Sequence[Message]) -> bool:
        length = system_length(self.history)
        return length != system_length(messages) or not all(map(is_same, self.history[:length], messages))

    def leads_to(self, messages: Sequence[Message], tools: tuple[Tool, ...]) -> bool:
        """Whether this is the same history again, or the same with a reply and whatever followed."""
        known, system = self.history, system_length(self.history)
        if len(messages) == len(known):
            fits = tools == self.session.tools and not self._new_system(messages)
        else:
            fits = len(messages) > len(known) and messages[len(known)].role == "assistant"
            fits = fits and system == system_length(messages) and self.is_same_agent(messages, tools)
        return fits and shared_history(known, messages) == len(known) - system

    async def follow(self, messages: Sequence[Message], tools: tuple[Tool, ...]) -> list[Outgoing]:
        """What to send for this history, which `leads_to` has accepted unless it is the first."""
        session, known = self.session, len(self.history)
        if len(messages) > known:
            if tools != session.tools:
                session.record(OfferTools(tools))
            self._update_system(messages)
            replies = [at for at in range(known, len(messages)) if messages[at].role == "assistant"]
            for at, message in enumerate(messages[known:], known):
                if message.role == "assistant" and (at > known or not known):
                    await self._prepare_call()
                self._sources[len(session.nodes)] = self._positions[id(message)] = at
                self.history.append(message)
                session.append(message)
                if replies and at == replies[-1]:
                    self.last_reply = len(session.log), session.messages
            await self._prepare_call()
        return [Outgoing(self._sources[node], session.nodes[node]) for node in session.surface]

    async def _prepare_call(self) -> None:
        if self._reducer:
            await prepare_call(self._reducer, self.conversation)
            self._trace()
        self.session.record(Call())

    def _update_system(self, messages: Sequence[Message]) -> None:
        session = self.session
        for at in range(system_length(self.history)):
            if not is_same(self.history[at], messages[at]):
                self._positions.pop(id(self.history[at]), None)
                self.history[at] = messages[at]
                for position, node in enumerate(session.surface):
                    if self._sources[node] == at:
                        session.replace(position, position + 1, [messages[at]], by=BY_AGENT)
                self._trace()

    def _trace(self) -> None:
        """Find, for each message that a reducer made, the one of the history that it rewords."""
        nodes, checkpoints = self.session.nodes, self.session.checkpoints
        for checkpoint in checkpoints[self._checkpoints_read :]:
            old: dict[object, list[int]] = {}
            for node in checkpoint.shadowed:
                for kind in _kinds(nodes[node]):
                    old.setdefault(kind, []).append(node)
            made = Counter(_kinds(nodes[node])[0] for node in checkpoint.replacement)
            # Where a span gave way to fewer messages of a kind, none can be said to reword another.
            alike = {kind: iter(found) for kind, found in old.items() if len(found) == made[kind]}
            for node in checkpoint.replacement:
                new, source = nodes[node], None
                if (kind := _kinds(new)[0]) in alike:
                    before = next(alike[kind])
                    source = self._sources[before] if {*_kinds(new)} <= {*_kinds(nodes[before])} else None
                self._sources[node] = self._positions.get(id(new), source)
        self._checkpoints_read = len(checkpoints)


def _kinds(message: Message) -> list[object]:
    """Keys that match an edited message to its original: its calls' ids, or else its role."""
    return [call.id for call in message.tool_calls] or [(message.role, message.origin, message.tool_call_id)]


@dataclass(kw_only=True, eq=False, repr=False)
class _Remembering(Conversation):
    """Keeps what models and text functions gave, and gives what they gave `earlier` without asking again."""

    host: Conversation
    earlier: Memory
    memory: Memory = field(default_factory=dict)
    asked: Counter[Hashable] = field(default_factory=Counter)

    async def send(self, model: Model, request: Request, purpose: str, label: str | None = None) -> Reply:
        asked = (*request.messages, *request.tools, request.max_tokens, request.reasoning_effort)
        return await self._once((model.label, asked), lambda: self.host.send(model, request, purpose, label))

    async def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        if isinstance(function, Hashable) and [*map(type, arguments)] == [str]:
            return await self._once((function, arguments), lambda: self.host.call(function, *arguments))
        return await self.host.call(function, *arguments)

    def record(self, call: Call) -> None:
        self.host.record(call)

    async def _once(self, question: Hashable, ask: Callable[[], Awaitable[T]]) -> T:
        self.asked[question] += 1  # a reducer that asks again wants another answer
        key = question, self.asked[question]
        answer: T = self.earlier[key] if key in self.earlier else await ask()
        self.memory[key] = answer
        return answer
