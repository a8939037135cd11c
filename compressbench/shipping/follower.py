"""A reducer's work along one conversation, for the compressor and for the endpoint that measures it."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from copy import deepcopy
from typing import Any, NamedTuple

from msgspec.structs import replace

from compressbench.message import Message, Tool, Usage
from compressbench.reducers.apply import prepare_call, remove_stale_thinking
from compressbench.reducers.base import Reducer, nested
from compressbench.reducers.context import Conversation, NextCall
from compressbench.scrub import scrub
from compressbench.session.edits import shared, system_length
from compressbench.session.events import NO_USAGE, Call, OfferTools, Replace
from compressbench.session.learning import Calibration, LearningCounter
from compressbench.session.session import Checkpoint
from compressbench.shipping.answers import RememberingConversation
from compressbench.shipping.state import (
    HistoryDigests,
    MessagePatch,
    SavedCall,
    SavedConversation,
    SavedEdit,
    SavedMessage,
    SavedUsage,
    digest_of,
    may_answer,
)
from compressbench.wire.history import Outgoing, is_same

BY_AGENT = "the agent"
_CALL = Call()
# Answers that no kept call used, as after a failure or a rewind, may yet be asked for again.
_SPARE_ANSWERS = 32
_JSON_TYPES = (str, int, float, bool, list, dict, type(None))
_FEW = 8  # fewer messages are no quicker to count in one go


def shared_history(one: Sequence[Message], other: Sequence[Message]) -> int:
    """How many messages two histories have in common at their start, after their system prompts."""
    one, other = one[system_length(one) :], other[system_length(other) :]
    start, end = shared(one, other), min(len(one), len(other))
    return next((at for at in range(start, end) if not is_same(one[at], other[at])), end)


def closest(digests: HistoryDigests, candidates: Iterable[SavedConversation]) -> SavedConversation | None:
    """The conversation that this history has most in common with, if any. The first wins a tie."""

    def fit(saved: SavedConversation) -> tuple[int, bool]:
        return digests.shared_calls(saved), digests.has_replies_of(saved)

    best = max(candidates, key=fit, default=None)
    return best if best and any(fit(best)) else None


class _PastCall(NamedTuple):
    """What was known at a saved call that is to be made again, and how many messages it had."""

    call: NextCall
    usage: SavedUsage | None
    length: int


class Follower:
    """Applies a reducer at each call of one growing history, and keeps a record from which another resumes.

    Any other history, such as an edited one, needs a new follower. That one takes over the saved calls which
    were made on the same messages, and makes the later ones again. A reply that no saved call accounts for is
    taken for one call that was made just now.

    Args:
        reducer: With none, the history is only logged.
        host: Lends its counter, its limits and its way to call a model.
    """

    def __init__(self, reducer: Reducer | None, host: Conversation) -> None:
        self._sizes = LearningCounter(host.counter)
        self._reducer, self._parts = reducer, nested(reducer) if reducer else []
        self.conversation = RememberingConversation(
            host=host,
            functions={id(getattr(part, "function", part)): at for at, part in enumerate(self._parts)},
            counter=host.counter,
            sizes=self._sizes,
            stopwatch=host.stopwatch,
            notes=host.notes,
            idle=host.idle,
        )
        self.session = self.conversation.session
        self.history: list[Message] = []
        self.last_reply: tuple[int, list[Message]] = 0, []
        """The log's length, and the surface, just after the history's last reply was added."""
        self.rewrote = False
        """Whether the latest call changed a message that an earlier one had sent."""
        self._saved = SavedConversation()
        self._digests = HistoryDigests()
        self._patches: dict[MessagePatch, int] = {}
        self._past: dict[int, _PastCall] = {}  # by the number of replies before
        self._sized: list[Message] = []  # in the order of `SavedConversation.sizes`
        self._outgoing: list[Outgoing] = []  # by node
        self._positions: dict[int, int] = {}  # by the `id` of a message of the history
        self._replies = self._last_reply_at = 0
        self._has_guessed = False  # whether a past call was made again with no record of its time

    def is_same_agent(self, messages: Sequence[Message], tools: tuple[Tool, ...]) -> bool:
        """An agent may change its system prompt or its tools as it goes. A side call changes both."""
        if tools and tools == self.session.tools:
            return True
        return bool(tools) == bool(self.session.tools) and self.has_system_of(messages)

    def has_system_of(self, messages: Sequence[Message]) -> bool:
        length = system_length(self.history)
        return length == system_length(messages) and all(map(is_same, self.history[:length], messages))

    def leads_to(self, messages: Sequence[Message], tools: tuple[Tool, ...]) -> bool:
        """Whether this is the same history again, or the same with a reply and whatever followed."""
        known, system = self.history, system_length(self.history)
        if len(messages) == len(known):
            fits = tools == self.session.tools and self.has_system_of(messages)
        else:
            fits = len(messages) > len(known) and may_answer(messages[len(known)])
            fits = fits and system == system_length(messages) and self.is_same_agent(messages, tools)
        return fits and shared_history(known, messages) == len(known) - system

    async def follow(
        self, messages: Sequence[Message], tools: tuple[Tool, ...], call: NextCall, usage: Usage = NO_USAGE
    ) -> list[Outgoing]:
        """What to send at this call, for a history that was given to `resume` or that `leads_to` accepts.

        `usage` is that of the history's last reply, for a framework that keeps it there.
        """
        calls, call = self._saved.calls, call.made()
        if calls and calls[-1].length == len(messages):  # a retry
            calls[-1].time = round(call.time or 0, 3)
            self.rewrote = False
        else:
            self._digests.extend(messages)
            self._take_usage(usage)
            self._learn()
            self._update_agent(messages, tools)
            await self._catch_up(messages, call)
            await self._call(call, is_past=False)
        return list(map(self._outgoing.__getitem__, self.session.surface))

    def record(self, usage: Usage) -> None:
        """Take the usage that the provider reported for the latest call."""
        record_usage(self._saved, None, usage)

    def saved(self) -> SavedConversation:
        """The record of the calls that were completed. It is a copy, which later calls leave as it is."""
        saved, conversation = self._saved, self.conversation
        return replace(
            saved,
            calls=[*saved.calls[:-1], *map(replace, saved.calls[-1:])],
            models=saved.models.copy(),
            patches=list(self._patches),
            answers=[*conversation.answers, *conversation.spare[-_SPARE_ANSWERS:]],
            sizes=self._sizes.known_sizes(self._sized),
            calibration=self._sizes.calibration,
            states=self._states(),
        )

    @property
    def outline(self) -> SavedConversation:
        """Enough of the record for `closest`, at no cost."""
        return self._saved

    def _states(self) -> list[dict[str, Any]] | None:
        """The reducers' states, if JSON can hold them as they are."""
        kept = self.conversation.states
        if any(kept[key] for key in kept.keys() - set(map(id, self._parts))):
            return None
        states = [kept.get(id(part), {}) for part in self._parts]
        try:
            copy: list[dict[str, Any]] = json.loads(json.dumps(states, allow_nan=False))
        except (TypeError, ValueError):
            return None
        is_plain = all(type(value) in _JSON_TYPES for state in states for value in state.values())
        return copy if is_plain and copy == states else None

    def resume(
        self,
        earlier: SavedConversation,
        messages: Sequence[Message],
        tools: tuple[Tool, ...],
        digests: HistoryDigests,
    ) -> None:
        """Take over what a saved conversation decided on the start of this history."""
        self._digests = digests
        is_same_call = (earlier.system, earlier.tools) == (system_digest(messages), digest_of(tools))
        shared_calls = digests.shared_calls(earlier)
        if shared_calls and earlier.calls[shared_calls - 1].length == len(messages) and not is_same_call:
            shared_calls -= 1
        calls = self._restorable(earlier, shared_calls)
        known = len(earlier.calls) if digests.has_replies_of(earlier) else shared_calls
        for call in earlier.calls[calls:known]:
            model, ttl = earlier.models[call.model]
            self._past[call.replies] = _PastCall(NextCall(model, call.time, ttl), call.usage, call.length)
        used = range(calls)
        self.conversation.answers = [one for one in earlier.answers if one.call in used]
        self.conversation.spare = [replace(one, call=-1) for one in earlier.answers if one.call not in used]
        if calls:
            self._restore(earlier, calls, messages, tools)

    @staticmethod
    def _restorable(earlier: SavedConversation, shared_calls: int) -> int:
        """How many calls can be taken over. A reducer's own state is known only as of the last call."""
        if earlier.states is None or (any(earlier.states) and shared_calls < len(earlier.calls)):
            return 0
        return shared_calls

    def _restore(
        self, earlier: SavedConversation, count: int, messages: Sequence[Message], tools: tuple[Tool, ...]
    ) -> None:
        session, conversation, calls = self.session, self.conversation, earlier.calls[:count]
        self._saved = replace(earlier, calls=[*calls[:-1], replace(calls[-1])], models=earlier.models.copy())
        self._saved.replies = self._digests.of_replies[calls[-1].replies]
        self._find_last_reply(messages)
        session.record(OfferTools(tools))
        by = scrub(self._reducer.label, self._reducer.secrets()) if self._reducer else ""
        patches = 0
        for call in calls:
            self._append(messages[len(self.history) : call.length])
            for edit in call.edits:
                patches = max(patches, self._redo(edit, earlier.patches, by))
            session.record(_CALL)
            # The last call's usage is learned as the next call starts.
            if call.usage and call.usage.input_tokens and call is not calls[-1]:
                conversation.counted = len(session.nodes)
        self._patches = {patch: at for at, patch in enumerate(earlier.patches[:patches])}
        self._restore_knowledge(earlier, count)
        conversation.seen = len(session.nodes)
        if earlier.system != system_digest(messages):
            self._replace_system(messages, range(system_length(messages)))
        if earlier.tools != digest_of(tools):
            session.record(OfferTools(tools))

    def _restore_knowledge(self, earlier: SavedConversation, count: int) -> None:
        conversation, calls = self.conversation, self._saved.calls
        self._restore_sizes(earlier)
        writes = (call for call in reversed(calls) if call.usage and call.usage.long_write_share is not None)
        if (last := next(writes, None)) and last.usage:
            conversation.learn_ttl(last.usage.usage, earlier.models[last.model][0])
        for part, state in zip(self._parts, deepcopy(earlier.states or []), strict=True):
            conversation.states[id(part)] = state
        undone, replies = earlier.calls[count:], len(self._digests.of_replies) - 1
        if len(undone) == 1 and not undone[0].edits and undone[0].replies == replies:
            calls[-1].time = undone[0].time  # that call sent these messages too, and kept them in the cache

    def _restore_sizes(self, earlier: SavedConversation) -> None:
        calls = self._saved.calls
        if len(calls) > 1 and (usage := calls[-2].usage):  # the last call's usage may yet correct that reply
            arrived = self.history[calls[-2].length :]
            if reply := next((one for one in arrived if one.role == "assistant"), None):
                self._sizes.wrote(reply, usage.usage)
        self._sizes.restore(self._sized, earlier.sizes)
        self._sizes.calibration = Calibration(*earlier.calibration or ())

    def _redo(self, edit: tuple[int, int] | SavedEdit, patches: list[MessagePatch], by: str) -> int:
        """Make a saved edit again, and give how many of the patches that takes."""
        session = self.session
        if isinstance(edit, tuple):
            at, patch = edit
            source, original = self._outgoing[session.surface[at]]
            session.replace(at, at + 1, [message := patches[patch].apply(original)], by=by)
            self._outgoing.append(Outgoing(source, message))
            self._sized.append(message)
            return patch + 1
        old = [session.nodes[node] for node in session.surface[edit.start : edit.stop]]
        made = [self._made(message, old, patches) for message in edit.messages]
        session.replace(edit.start, edit.stop, made, by=by)
        self._sized += made
        self._trace(session.checkpoints[-1])
        return max((message.patch[1] + 1 for message in edit.messages if message.patch), default=0)

    def _made(self, saved: SavedMessage, old: list[Message], patches: list[MessagePatch]) -> Message:
        if saved.patch:
            return patches[saved.patch[1]].apply(old[saved.patch[0]])
        return saved.new or self.history[saved.history or 0]

    async def _catch_up(self, messages: Sequence[Message], now: NextCall) -> None:
        """Add the new messages, with a call before each reply that has none yet."""
        calls, start = self._saved.calls, len(self.history)
        self._find_last_reply(messages)
        if len(messages) - start > _FEW:
            self._sizes.prepare(messages[start:])
        for at in range(start, len(messages)):
            if may_answer(messages[at]):
                self._append(messages[len(self.history) : at])
                is_answered = calls and calls[-1].replies == self._replies
                past = self._past.get(self._replies)
                if not is_answered and (messages[at].role == "assistant" or (past and past.length == at)):
                    await self._past_call(now)
        self._append(messages[len(self.history) :])

    async def _past_call(self, now: NextCall) -> None:
        call, usage, _ = self._past.pop(self._replies, _PastCall(now, None, len(self.history)))
        self.conversation.is_unrepeatable = False
        await self._call(call, is_past=True)
        self._has_guessed |= call is now and self.conversation.is_unrepeatable
        self._saved.calls[-1].usage = usage
        self._learn()

    async def _call(self, call: NextCall, *, is_past: bool) -> None:
        session, conversation, saved = self.session, self.conversation, self._saved
        last = conversation.last_call
        model = call.model or (last.model if last else None)
        time = round(call.time or 0, 3)
        conversation.next_call = NextCall(model, time, call.cache_ttl)
        events, checkpoints, sent = len(session.log), len(session.checkpoints), conversation.seen
        if self._has_guessed and not is_past:
            # Thinking is bound to what the real calls sent, which the guessed ones may not have.
            remove_stale_thinking(conversation, [])
            self._has_guessed = False
        if self._reducer:
            await prepare_call(self._reducer, conversation)
        made = session.checkpoints[checkpoints:]
        replacements = [event for event in session.log[events:] if isinstance(event, Replace)]
        edits = list(map(self._save_edit, replacements, made))
        self.rewrote = any(node < sent for checkpoint in made for node in checkpoint.shadowed)
        session.record(_CALL)
        length, index = len(self.history), _index(saved.models, (model, call.cache_ttl))
        saved.calls.append(
            SavedCall(length, self._replies, self._digests.by_length[length], time, index, edits)
        )
        saved.replies = self._digests.of_replies[self._replies]

    def _take_usage(self, usage: Usage) -> None:
        """Give the last reply's usage to the call that it answered, if that call was made here."""
        calls, answered = self._saved.calls, len(self._digests.of_replies) - 2
        if not usage.input_tokens:
            return
        if calls and calls[-1].replies == answered:
            calls[-1].usage = SavedUsage.of(usage)
        elif answered in self._past:
            self._past[answered] = self._past[answered]._replace(usage=SavedUsage.of(usage))

    def _learn(self) -> None:
        """Tell the reducer's conversation of the last call, now that any report of it has come in."""
        if self._saved.calls:
            call = self._saved.calls[-1]
            model, ttl = self._saved.models[call.model]
            self.conversation.last_call = NextCall(model, call.time, ttl)
            if call.usage:
                self.conversation.learn(call.usage.usage)

    def _find_last_reply(self, messages: Sequence[Message]) -> None:
        replies = (at for at in reversed(range(len(messages))) if messages[at].role == "assistant")
        self._last_reply_at = next(replies, -1)

    def _append(self, messages: Sequence[Message]) -> None:
        for at, message in enumerate(messages, len(self.history)):
            self.session.append(message)
            self._outgoing.append(Outgoing(at, message))
            self._positions[id(message)] = at
            self._replies += message.role == "assistant"
            if at == self._last_reply_at:
                self.last_reply = len(self.session.log), self.session.messages
        self.history += messages
        self._sized += messages

    def _update_agent(self, messages: Sequence[Message], tools: tuple[Tool, ...]) -> None:
        """Log a change of the system prompt or the tools."""
        if tools != self.session.tools:
            self.session.record(OfferTools(tools))
        opening = range(system_length(self.history))
        self._replace_system(messages, [at for at in opening if not is_same(self.history[at], messages[at])])
        self._saved.system, self._saved.tools = system_digest(messages), digest_of(tools)

    def _replace_system(self, messages: Sequence[Message], changed: Iterable[int]) -> None:
        session = self.session
        for at in changed:
            self._positions.pop(id(self.history[at]), None)
            self.history[at] = messages[at]
            self._positions[id(messages[at])] = at
            for position, node in enumerate(session.surface):
                if self._outgoing[node].source == at:
                    session.replace(position, position + 1, [messages[at]], by=BY_AGENT)
                    self._trace(session.checkpoints[-1])

    def _save_edit(self, event: Replace, checkpoint: Checkpoint) -> tuple[int, int] | SavedEdit:
        self._sized += event.messages
        self._trace(checkpoint)
        old = [self.session.nodes[node] for node in checkpoint.shadowed]
        messages = [self._save_message(message, old) for message in event.messages]
        if len(old) == len(messages) == 1 and messages[0].patch:
            return event.start, messages[0].patch[1]
        return SavedEdit(event.start, event.stop, messages)

    def _save_message(self, message: Message, old: list[Message]) -> SavedMessage:
        if (at := self._positions.get(id(message))) is not None:
            return SavedMessage(history=at)
        for at, original in enumerate(old):
            if patch := MessagePatch.between(original, message):
                return SavedMessage(patch=(at, self._patches.setdefault(patch, len(self._patches))))
        return SavedMessage(new=message)

    def _trace(self, checkpoint: Checkpoint) -> None:
        """Note, for each message that this replacement made, the one of the history that it rewords."""
        nodes = self.session.nodes
        old = [nodes[node] for node in checkpoint.shadowed]
        new = [nodes[node] for node in checkpoint.replacement]
        for message, original in zip(new, _originals(old, new), strict=True):
            source = None if original is None else self._outgoing[checkpoint.shadowed[original]].source
            self._outgoing.append(Outgoing(self._positions.get(id(message), source), message))


def system_digest(messages: Sequence[Message]) -> str:
    return digest_of([message.text for message in messages[: system_length(messages)]])


def record_usage(saved: SavedConversation, model: str | None, usage: Usage) -> None:
    """Add the provider's report to a conversation's last call. A model that the request named stays."""
    if not saved.calls:
        return
    call = saved.calls[-1]
    call.usage = SavedUsage.of(usage)
    named, ttl = saved.models[call.model]
    call.model = _index(saved.models, (named or model, ttl))


def _index(items: list[Any], item: object) -> int:
    """The item's position in the list, which gains it if need be."""
    if item not in items:
        items.append(item)
    return items.index(item)


def _originals(old: list[Message], new: list[Message]) -> list[int | None]:
    """For each new message, the position of the old one that it rewords, if there is one."""
    if len(old) == len(new) == 1 and _keys(old[0]) == _keys(new[0]):
        return [0]
    by_key: dict[object, list[int]] = {}
    for at, message in enumerate(old):
        for key in _keys(message):
            by_key.setdefault(key, []).append(at)
    made = Counter(_keys(message)[0] for message in new)
    # Where a span gave way to fewer messages of a kind, none can be said to reword another.
    alike = {key: iter(found) for key, found in by_key.items() if len(found) == made[key]}
    originals: list[int | None] = []
    for keys in map(_keys, new):
        at = next(alike[keys[0]]) if keys[0] in alike else -1
        originals.append(at if at >= 0 and set(keys) <= set(_keys(old[at])) else None)
    return originals


def _keys(message: Message) -> list[object]:
    """Keys that match an edited message to its original: its calls' ids, or else its role."""
    calls: list[object] = [call.id for call in message.tool_calls]
    return calls or [(message.role, message.origin, message.tool_call_id, message.is_pinned)]
