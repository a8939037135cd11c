"""The compressor: a reducer at work on an agent's own history, in production."""

import asyncio
import inspect
import json
import logging
import operator
import threading
from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar, cast
from weakref import WeakValueDictionary, ref

import msgspec

from compressbench.blocking import collecting_rarely, in_thread, run_blocking
from compressbench.errors import ConfigError, ModelError, SessionError
from compressbench.message import Message, Tool, Usage
from compressbench.models.base import Model, Reply, Request
from compressbench.pricing.prices import billed_as
from compressbench.reducers.apply import THINKING_REMOVED
from compressbench.reducers.base import Reducer, nested
from compressbench.reducers.compact import Compact
from compressbench.reducers.context import Conversation, NextCall
from compressbench.reducers.wrappers import Recoverable
from compressbench.scrub import scrub
from compressbench.session.events import NO_USAGE
from compressbench.settings import Count, PositiveOrZero, check
from compressbench.shipping.follower import Follower, closest, record_usage, system_digest
from compressbench.shipping.state import HistoryDigests, SavedCompressor, SavedConversation, digest_of
from compressbench.wire.content import json_bytes
from compressbench.wire.history import AgentRequest, Body, Form, Outgoing, form_of, list_field, read_history
from compressbench.wire.openai import with_tier
from compressbench.wire.reasoning import encrypted_reasoning
from compressbench.wire.replies import reported_by

H = TypeVar("H", bound=Sequence[Any] | Body)
ConversationKey = str | int | None

logger = logging.getLogger("compressbench")

_HOOKS = {"langchain_core": "langchain", "pydantic_ai": "pydantic_ai"}
_UNKNOWN_MODEL = (
    "a history with signed thinking was edited, and newer Claude models refuse that. Pass model=, or the "
    "whole request, so that the thinking can be removed where the model needs it."
)
# By the `id` of a reducer, since several compressors may share one.
_user_code_locks: "WeakValueDictionary[int, threading.Lock]" = WeakValueDictionary()
# The conversation of this thread's or task's latest call, for `record`.
_latest: ContextVar["ref[_ConversationSlot] | None"] = ContextVar("compressbench_latest", default=None)


@dataclass(frozen=True)
class CompressorStats:
    """What a compressor has done in this process, over all its conversations.

    Attributes:
        calls: How often it was called.
        tokens_before: The sum of the requests' sizes, had nothing been reduced.
        tokens_after: The sum of the sizes that were sent.
        rewrites: Calls that changed a message which had been sent before, and so broke the prompt cache.
        failures: Calls at which the reducer raised an error or logged a warning.
    """

    calls: int = 0
    tokens_before: int = 0
    tokens_after: int = 0
    rewrites: int = 0
    failures: int = 0


@dataclass(eq=False)
class _ConversationSlot:
    """One conversation of a compressor's, live or as saved.

    `busy` has the history of the call in progress, and a future that ends with that call. `results` pairs
    each of the latest compressed lists with the whole history that it came from.
    """

    key: ConversationKey
    kept: Follower | SavedConversation
    request: AgentRequest | None = None
    busy: tuple[Sequence[Message], Future[None]] | None = None
    results: list[tuple[list[Any], list[Any]]] = field(default_factory=list)

    @property
    def outline(self) -> SavedConversation:
        return self.kept.outline if isinstance(self.kept, Follower) else self.kept

    def saved(self) -> SavedConversation:
        return self.kept.saved() if isinstance(self.kept, Follower) else self.kept


class Compressor:
    """Applies a reducer to whole histories, of many conversations at once. `Reducer.compressor` makes one.

    Attributes:
        reducer: The reducer that it applies.
        stats: Its calls, tokens before and after, rewrites and failures.
    """

    def __init__(
        self,
        reducer: Reducer,
        form: Form | None = None,
        conversations: int = 256,
        state: Mapping[str, Any] | None = None,
    ) -> None:
        reducer.check()
        if any(isinstance(part, Compact) and not part.summarizer for part in nested(reducer)):
            raise ConfigError("Compact with no summarizer is a what-if that writes no summary; give it one")
        self.reducer, self.stats = reducer, CompressorStats()
        self._label = _name_of(reducer)
        self._form: Form | None = check("form", Form | None, form)
        self._most_conversations: int = check("conversations", Count, conversations)
        self._slots = [] if state is None else self._read_state(state)  # the latest comes last
        self._lock = threading.Lock()
        self._user_code_lock = _user_code_locks.setdefault(id(reducer), threading.Lock())

    def __call__(
        self,
        history: H,
        *,
        system: Any = None,
        tools: Sequence[Any] | None = None,
        model: str | None = None,
        now: float | None = None,
        conversation: ConversationKey = None,
    ) -> H:
        """What to send in place of `history`, in the same form. The input is never changed.

        Args:
            history: A whole request as a dict, or its whole list of messages or items.
            system: Beside a list: Anthropic's `system`, or the `instructions` of the Responses API.
            tools: Beside a list: the tools that the request offers. Both count toward a size in tokens.
            model: Beside a list: the model's name, which decides the prices, the cache's rules and whether
                thinking survives an edit. Left out, the one that `record` last saw.
            now: The time in seconds since the epoch. Left out, the clock's.
            conversation: A key, such as a user's or a thread's id. State is never shared between keys.
                Without one, a conversation is known by its history.
        """
        sent, slot = run_blocking(self._compress(history, system, tools, model, now, conversation))
        _latest.set(ref(slot) if slot else None)
        return sent

    async def acall(
        self,
        history: H,
        *,
        system: Any = None,
        tools: Sequence[Any] | None = None,
        model: str | None = None,
        now: float | None = None,
        conversation: ConversationKey = None,
    ) -> H:
        """The same call, for async code."""
        sent, _ = await self._compress(history, system, tools, model, now, conversation)
        return sent

    def record(self, reply: Any, *, conversation: ConversationKey = None) -> None:
        """Learn the real sizes, the cache's life and the model from the provider's reply to the last call.

        Args:
            reply: The reply or its usage, as an SDK's object or a dict.
            conversation: The key that the call was given. Without one, the reply goes to the latest call of
                this thread or task.
        """
        model, usage = reported_by(reply)
        with self._lock:
            slots = self._slots if conversation is None else self._with_key(conversation)
            latest = (known := _latest.get()) and known()
            if not slots:
                logger.warning("record was given a reply, but %r holds no such conversation", self)
                return
            slot = latest if latest and latest in slots else slots[-1]
            record_usage(slot.outline, model, usage)

    def state(self, conversation: ConversationKey = None) -> dict[str, Any]:
        """JSON data from which `reducer.compressor(state=...)` carries on, in this process or another.

        It holds the reducer's decisions and summaries, and not the history.

        Args:
            conversation: Give only the state of this key. Left out, that of every conversation.
        """
        with self._lock:
            slots = self._slots if conversation is None else self._with_key(conversation)
            saved = [(slot.key, slot.saved()) for slot in slots]
        state = SavedCompressor("compressbench/compressor@1", self._label, saved)
        return cast(dict[str, Any], json.loads(json_bytes(state, other=repr)))

    @property
    def stash(self) -> Mapping[str, str]:
        """What `Recoverable` has cut, by path, for the agent's `read` tool.

        A path is a digest of its text, so only the conversation that was shown it can ask for it.
        """
        followers = [slot.kept for slot in self._slots if isinstance(slot.kept, Follower)]
        return ChainMap(*(follower.conversation.stash for follower in followers))

    def __reduce__(self) -> tuple[Any, ...]:
        return (
            Compressor,
            (self.reducer, self._form, self._most_conversations, self.state()),
            {"stats": self.stats},
        )

    def __repr__(self) -> str:
        return f"<Compressor: {self._label}>"

    def _read_state(self, state: Mapping[str, Any]) -> list[_ConversationSlot]:
        try:
            saved = msgspec.convert(state, SavedCompressor)
        except msgspec.ValidationError as error:
            raise ConfigError(f"state is not what a compressor's state() gives: {error}") from None
        if saved.reducer != self._label:
            raise ConfigError(f"this state belongs to {saved.reducer}, not {self._label}; start without it")
        return [
            _ConversationSlot(key, conversation)
            for key, conversation in saved.conversations[-self._most_conversations :]
        ]

    def _with_key(self, key: ConversationKey) -> list[_ConversationSlot]:
        return [slot for slot in self._slots if slot.key == key]

    async def _compress(
        self, history: H, system: Any, tools: Any, model: str | None, now: float | None, key: ConversationKey
    ) -> tuple[H, _ConversationSlot | None]:
        if isinstance(history, Mapping):
            if system is not None or tools is not None:
                raise ConfigError("a whole request holds its own system prompt and tools")
            sent, slot = await self._compress_body(history, self._form, model, now, key)
            return cast(H, sent), slot
        given, form = self._as_body(history, system, tools)
        sent, slot = await self._compress_body(given, form, model, now, key)
        if {**sent, "messages": None} != {**given, "messages": None}:
            raise ConfigError(
                f"{self.reducer!r} changed the system prompt, which a list cannot give back. Pass the whole "
                "request: create(**compress(dict(system=..., messages=...)))"
            )
        return cast(H, list(sent["messages"])), slot

    def _as_body(self, history: object, system: Any, tools: Sequence[Any] | None) -> tuple[Body, Form | None]:
        if not isinstance(history, list | tuple):
            raise ConfigError(f"a history must be a list of messages, not {type(history).__name__}")
        if history and (hook := _HOOKS.get(type(history[0]).__module__.partition(".")[0])):
            raise use_hook_error(hook)
        body = {"messages": history, "tools": tools}
        if not system:
            return body, self._form
        form = self._form or form_of(body | {"system": system})
        if form == "chat":
            raise ConfigError("in OpenAI's chat form the system prompt is a message of the list")
        return body | {"instructions" if form == "responses" else "system": system}, form

    async def _compress_body(
        self, body: Body, form: Form | None, model: str | None, now: float | None, key: ConversationKey
    ) -> tuple[Body, _ConversationSlot | None]:
        name = list_field(body)
        given = body.get(name)
        with self._lock:
            slots = self._with_key(key)[::-1]
        if isinstance(given, list | tuple):
            body = {**body, name: _whole_history(given, slots)}
        with collecting_rarely():
            request = read_history(body, form, (slot.request for slot in slots if slot.request))
        if not request.messages:
            return body, None
        call = call_for(request, model or body.get("model"), now)
        outgoing, slot = await self._follow(request.messages, request.tools, call, key)
        with collecting_rarely():
            sent = request.write(outgoing)
        slot.request = request
        if isinstance(given, list | tuple):
            # Conversations may share the caller's objects, so only a message made here marks a result.
            whole = list(body[name])
            own = set(map(id, whole))
            made_here = (one for one in (sent[name], given) if not own.issuperset(map(id, one)))
            slot.results = [(list(one), whole) for one in made_here]
        return sent, slot

    async def reduce(
        self, messages: Sequence[Message], tools: Sequence[Tool], call: NextCall, usage: Usage = NO_USAGE
    ) -> list[Outgoing]:
        """For a hook into a framework with types of its own. `usage` is that of the history's last reply."""
        outgoing, _ = await self._follow(messages, tuple(tools), call, None, usage)
        return outgoing

    async def _follow(
        self,
        messages: Sequence[Message],
        tools: tuple[Tool, ...],
        call: NextCall,
        key: ConversationKey,
        usage: Usage = NO_USAGE,
    ) -> tuple[list[Outgoing], _ConversationSlot]:
        key = check("conversation", ConversationKey, key)
        done = Future[None]()
        done.set_running_or_notify_cancel()  # so that a waiter which is cancelled does not cancel it
        while isinstance(taken := self._take(messages, tools, key, done), Future):
            await asyncio.wrap_future(taken)
        slot, follower = taken
        try:
            outgoing = await follower.follow(messages, tools, call, usage)
        except BaseException as error:
            slot.kept = _after_failure(follower)
            if isinstance(error, Exception):
                self._count(failures=1)
                logger.warning("%s failed: %s", self._label, scrub(repr(error), self.reducer.secrets()))
            raise
        else:
            self._report(follower)
        finally:
            slot.busy = None
            done.set_result(None)
        _latest.set(ref(slot))
        return outgoing, slot

    def _take(
        self, messages: Sequence[Message], tools: tuple[Tool, ...], key: ConversationKey, done: Future[None]
    ) -> tuple[_ConversationSlot, Follower] | Future[None]:
        """The conversation that this history goes on with, now marked busy, or else a call to wait for."""
        with self._lock:
            slots = self._with_key(key)[::-1]
            for slot in slots:  # a retry must not buy the summary that the first attempt is waiting for
                if (busy := slot.busy) and busy[0] == messages[: len(busy[0])]:
                    return busy[1]
            idle = [slot for slot in slots if not slot.busy]
            slot, follower = _continued(idle, messages, tools) or self._resumed(idle, messages, tools, key)
            slot.kept, slot.busy = follower, (messages, done)
            self._slots = [*(other for other in self._slots if other is not slot), slot][
                -self._most_conversations :
            ]
        return slot, follower

    def _resumed(
        self,
        slots: list[_ConversationSlot],
        messages: Sequence[Message],
        tools: tuple[Tool, ...],
        key: ConversationKey,
    ) -> tuple[_ConversationSlot, Follower]:
        """A new follower, which takes over what it can from the conversation that is most like this one."""
        follower = Follower(
            self.reducer, _ShippedConversation(lock=self._user_code_lock, reducer=self.reducer)
        )
        digests, system, offered = HistoryDigests(messages), system_digest(messages), digest_of(tools)
        related = slots
        if key is None:
            related = [
                one for one in slots if _may_share(one.outline, system, offered, digests, len(messages))
            ]
        related = sorted(related, key=lambda slot: slot.outline.system != system)
        earlier = closest(digests, (slot.outline for slot in related))
        parent = next((slot for slot in related if slot.outline is earlier), None)
        try:
            with collecting_rarely():
                follower.resume(parent.saved() if parent else SavedConversation(), messages, tools, digests)
        except (LookupError, ValueError, SessionError) as error:
            raise ConfigError(f"the compressor's state is damaged ({error!r}); start without it") from None
        if parent and _is_continued(parent.outline, digests):
            return parent, follower
        return _ConversationSlot(key, follower), follower

    def _report(self, follower: Follower) -> None:
        """Count a call, and log what its reducer had to say."""
        conversation, session = follower.conversation, follower.session
        notes, sent = conversation.notes, session.messages
        if follower.rewrote and not conversation.next_call.model and any(map(_is_signed, sent)):
            logger.warning("%s: %s", self._label, _UNKNOWN_MODEL)
        routine = {THINKING_REMOVED, *conversation.idle.values()}
        for note in notes:
            logger.log(logging.DEBUG if note in routine else logging.WARNING, "%s: %s", self._label, note)
        preamble = conversation.sizes.preamble(session.tools, session.turns)
        self._count(
            tokens_before=preamble + conversation.sizes.messages(follower.history),
            tokens_after=preamble + conversation.sizes.messages(sent),
            rewrites=follower.rewrote,
            failures=not routine.issuperset(notes),
        )
        notes.clear()

    def _count(self, **counts: int) -> None:
        with self._lock:
            totals = {name: getattr(self.stats, name) + more for name, more in {"calls": 1, **counts}.items()}
            self.stats = replace(self.stats, **totals)


def call_for(request: AgentRequest, model: object, now: float | None = None) -> NextCall:
    """What a request and the clock tell of its call."""
    name, body = check("model", str | None, model), request.body
    modes = Usage(fast=body.get("speed") == "fast", us_only=body.get("inference_geo") == "us")
    modes = with_tier(modes, body.get("service_tier"))
    return NextCall(
        name and billed_as(name, modes), check("now", PositiveOrZero | None, now), request.cache_ttl
    )


def _name_of(reducer: Reducer) -> str:
    """The reducer's label with each model by its name alone, which is the same in every process."""
    label = reducer.label
    for model in reducer.models():
        label = label.replace(repr(model), repr(model.label))
    return scrub(label, reducer.secrets())


def _continued(
    slots: list[_ConversationSlot], messages: Sequence[Message], tools: tuple[Tool, ...]
) -> tuple[_ConversationSlot, Follower] | None:
    """The live conversation that leads to this history. One with the same system prompt comes first."""
    live = [(slot, slot.kept) for slot in slots if isinstance(slot.kept, Follower)]
    leading = [(slot, follower) for slot, follower in live if follower.leads_to(messages, tools)]
    return max(
        leading, key=lambda pair: (pair[1].has_system_of(messages), len(pair[1].history)), default=None
    )


def _may_share(
    saved: SavedConversation, system: str, tools: str, digests: HistoryDigests, length: int
) -> bool:
    """Whether a history with these digests may take over a saved conversation's work.

    A summary may quote its system prompt, so under another prompt it serves only the same conversation.
    """
    if saved.system == system:
        return True
    is_longer = bool(saved.calls) and length > saved.calls[-1].length
    return is_longer and saved.tools == tools and _is_continued(saved, digests)


def _is_continued(saved: SavedConversation, digests: HistoryDigests) -> bool:
    """Whether this history takes the saved one's place. After a rewind or a fork, both are kept."""
    shared_calls = digests.shared_calls(saved)
    has_edited_end = 0 < shared_calls == len(saved.calls) - 1 and digests.has_replies_of(saved)
    return shared_calls == len(saved.calls) or has_edited_end


def _after_failure(follower: Follower) -> SavedConversation:
    """The calls that were completed, and all that was paid for. A reducer's state may be half changed."""
    saved = follower.saved()
    if saved.states and any(saved.states):
        saved.states = None
    return saved


def _is_signed(message: Message) -> bool:
    return bool(message.native and "anthropic" in message.native and encrypted_reasoning(message))


def _whole_history(given: Sequence[Any], slots: list[_ConversationSlot]) -> list[Any]:
    """A caller may keep a result in place of its history. That is read as the history it came from."""
    for slot in slots:
        for short, whole in slot.results:
            if len(given) >= len(short) and all(map(operator.is_, given, short)):
                return [*whole, *given[len(short) :]]
    return list(given)


@dataclass(kw_only=True, eq=False, repr=False)
class _ShippedConversation(Conversation):
    """How a shipped reducer calls models and users' code. Calls may come from many event loops."""

    lock: "threading.Lock"
    reducer: Reducer

    async def send(self, model: Model, request: Request, purpose: str, label: str | None = None) -> Reply:
        try:
            return await model.complete(request)
        except ModelError as error:  # a reducer may go on without the answer, and its note has no details
            logger.warning(
                "the call of %s failed: %s", model.label, scrub(str(error), self.reducer.secrets())
            )
            raise

    async def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        if inspect.iscoroutinefunction(function):
            return await function(*arguments)
        result = await in_thread(partial(self._alone, function, *arguments))
        return await result if inspect.isawaitable(result) else result

    def _alone(self, function: Callable[..., Any], *arguments: Any) -> Any:
        with self.lock:
            return function(*arguments)


def use_hook_error(hook: str) -> ConfigError:
    """The error for a framework's messages, which only its hook can read."""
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
