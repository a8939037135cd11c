"""Turns a session's log into steps: the size of each call, and how much of it repeats the call before."""

from collections.abc import Iterable, Sequence

from msgspec import Struct, field

from compressbench.engine.records import Recorded, Step
from compressbench.engine.removal import Removal
from compressbench.facts.tracker import RECORDED
from compressbench.message import Message, Usage
from compressbench.pricing.prices import billed_as
from compressbench.session.edits import system_length
from compressbench.session.events import AGENT, NO_USAGE, RETRY, Append, Call, OfferTools, Replace
from compressbench.session.session import Moment, Session
from compressbench.session.tokens import TokenCounter

_NOWHERE = 2**62


class Meter:
    """Follows one session as it grows, reading each event once. `model` is the conversation's.

    `sizes` is by node. `untouched_tokens` is how much of the latest call came before the reducer's first
    change to it. `dropped_tokens` is how much of the counter's preamble this session does not send.
    """

    def __init__(
        self, session: Session, counter: TokenCounter, model: str | None, *, thread: int = 0
    ) -> None:
        self.steps: list[Step] = []
        self.sizes: list[int] = []
        self.turns = self.tool_calls = self.input_tokens = self.untouched_tokens = self.dropped_tokens = 0
        self._counter, self.model, self._thread = counter, model, thread
        self._session, self._timeline, self._nodes = session, session.timeline(), session.nodes
        self._tokens = self._blocks = 0  # of the messages on the surface
        self._preambles = 0  # the tokens of all calls that were in no message
        self._system: int | None = None  # the tokens of the system prompt, until that may have changed
        self._last: Step | None = None
        self._last_time: float | None = None
        self._last_request: list[int] = []
        self._changes: _Changes | None = None
        self._has_new_tools = False

    def removal(self) -> Removal:
        """What the session has sent and lost of each part."""
        self.read()
        return Removal(self._session, self.sizes, self._preambles)

    def read(self) -> None:
        """Take in the events that are new since the last time."""
        for moment in self._timeline:
            if isinstance(event := moment.event, Append):
                self._append(event.message)
            elif isinstance(event, Call):
                self._call(event, moment)
            elif isinstance(event, Replace):
                self._replace(event, moment)
            elif isinstance(event, OfferTools):
                self._has_new_tools = True

    def _append(self, message: Message) -> None:
        self.sizes.append(size := self._counter.message(message))
        self._tokens += size
        self._blocks += _blocks(message)
        if message.role == "system":
            self._system = None
        if step := self._last:
            if message.role == "assistant":
                step.output_tokens += size
                step.tool_calls += len(message.tool_calls)
                self.tool_calls += len(message.tool_calls)
            step.tool_failures += message.is_error

    def _replace(self, event: Replace, moment: Moment) -> None:
        changes = self._changes = self._changes or _Changes()
        old = self._messages(moment.removed)
        self.sizes += map(self._counter.message, event.messages)
        removed = self._size(moment.removed) - self._size(moment.added)
        self._tokens -= removed
        self._system = None
        self._blocks += sum(map(_blocks, event.messages)) - sum(map(_blocks, old))
        if event.by == RECORDED:
            changes.first_by_log = min(changes.first_by_log, event.start)
            return
        if changes.first_by_reducer == _NOWHERE:
            changes.untouched = untouched = moment.surface.copy()
            untouched[event.start : event.start + len(event.messages)] = moment.removed
        changes.first_by_reducer = min(changes.first_by_reducer, event.start)
        changes.note(old, event.messages, removed)

    def _call(self, call: Call, moment: Moment) -> None:
        step, usage = self._step(call), call.usage
        if call.purpose == AGENT:
            self._turn(step, call, moment)
        else:
            step.recorded = self._cache_of_side_call(call, step)
        if call.cached_estimate is not None and self._last:
            step.scale = self._last.scale
        if usage.input_tokens and step.input_tokens:
            step.scale = usage.whole_input / step.input_tokens
        self.steps.append(step)
        if step.main:
            self.input_tokens += step.input_tokens

    def _cache_of_side_call(self, call: Call, step: Step) -> Recorded | None:
        """What the cache served of a call that is not the agent's, as reported or else as estimated."""
        usage = call.usage
        if usage.cache_read_tokens is None and not call.cached_estimate:
            return None
        read = usage.cache_read_tokens or round((call.cached_estimate or 0) * (self._last or step).scale)
        return Recorded(read=read, fresh=fresh_tokens(usage) if usage.cache_write_tokens else None)

    def _step(self, call: Call) -> Step:
        usage, by_agent = call.usage, call.purpose == AGENT
        model = call.model or (self.model if by_agent else None)
        # A wasted attempt is on the bill, but says nothing of what a reducer saves.
        sized = NO_USAGE if call.purpose == RETRY else usage
        return Step(
            thread=self._thread,
            turn=self.turns + 1,
            purpose=call.purpose,
            model=model and billed_as(model, usage),
            main=by_agent or (model is not None and model == self.model),
            input_tokens=call.input_estimate or sized.input_tokens or 0,
            output_tokens=0 if by_agent else call.output_estimate or sized.output_tokens or 0,
            failed=call.failed,
            seconds=call.seconds,
            long_write_share=usage.long_write_share or 0.0,
            provider_input_tokens=usage.input_tokens,
            provider_cache_read_tokens=usage.cache_read_tokens,
            provider_cache_write_tokens=usage.cache_write_tokens,
            provider_output_tokens=usage.output_tokens,
            billed=usage.cost,
        )

    def _turn(self, step: Step, call: Call, moment: Moment) -> None:
        last, surface, changes = self._last, moment.surface, self._changes
        preamble = self._counter.preamble(moment.tools, self.turns) - self.dropped_tokens
        self._preambles += preamble
        if self._system is None:
            self._system = self._size(surface[: system_length(map(self._nodes.__getitem__, surface))])
        step.input_tokens = self.untouched_tokens = preamble + self._tokens
        step.messages, step.blocks, step.system_tokens = len(surface), self._blocks, preamble + self._system
        step.hidden_tokens = max(0, preamble - self._counter.tools(moment.tools))
        if last:
            step.scale = last.scale
        # Tools come first in a request, and each model has a cache of its own.
        if last and last.model == step.model and not self._has_new_tools:
            self._note_prefix(step, last, surface)
        if changes and (changes.removed_tokens or self._differs(changes.untouched, surface)):
            self._note_reduction(step, changes, surface)
        if call.time is not None and self._last_time is not None:
            step.idle_seconds = max(0.0, round(call.time - self._last_time, 3))
        self.turns += 1
        self._last, self._last_time = step, call.time
        kept = min(changes.first, len(self._last_request)) if changes else len(self._last_request)
        self._last_request[kept:] = surface[kept:]
        self._changes, self._has_new_tools = None, False

    def _note_prefix(self, step: Step, last: Step, surface: list[int]) -> None:
        """Note how much of the call repeats the last one."""
        messages = self._repeated(self._changes.first, surface) if self._changes else last.messages
        unrepeated = 0 if messages == last.messages else self._size(surface[messages:])
        step.prefix_messages = messages
        step.prefix_tokens = min(last.input_tokens, step.input_tokens - unrepeated)

    def _note_reduction(self, step: Step, changes: "_Changes", surface: list[int]) -> None:
        last = self._last
        step.reduced, step.removed_tokens = True, changes.removed_tokens
        step.characters_before = sum(message.characters for message in changes.taken.values())
        step.characters_after = sum(message.characters for message in changes.given.values())
        self.untouched_tokens -= self._size(surface[changes.first_by_reducer :])
        if last and step.prefix_tokens and step.prefix_messages < last.messages < changes.first_by_log:
            step.broken_tokens = last.input_tokens - step.prefix_tokens

    def _repeated(self, first_change: int, now: list[int]) -> int:
        """How many messages at the start are those of the last request."""
        last, nodes = self._last_request, self._nodes
        end = min(len(last), len(now))
        while first_change < end and nodes[last[first_change]] == nodes[now[first_change]]:
            first_change += 1
        return min(first_change, end)

    def _differs(self, before: Sequence[int], after: list[int]) -> bool:
        return bool(before) and self._messages(before) != self._messages(after)

    def _messages(self, nodes: Iterable[int]) -> list[Message]:
        return list(map(self._nodes.__getitem__, nodes))

    def _size(self, nodes: Iterable[int]) -> int:
        return sum(map(self.sizes.__getitem__, nodes))


def fresh_tokens(usage: Usage) -> int:
    return max(0, usage.whole_input - (usage.cache_read_tokens or 0) - (usage.cache_write_tokens or 0))


def _blocks(message: Message) -> int:
    """As Anthropic counts them when it looks back for a stored prefix."""
    if message.role != "assistant":
        return 1 + (0 if message.role == "tool" else len(message.attachments))
    return bool(message.text) + bool(message.reasoning or message.native) + len(message.tool_calls)


class _Changes(Struct):
    """The net effect of the replacements between two of the agent's calls. Messages are keyed by `id`."""

    first_by_log: int = _NOWHERE
    first_by_reducer: int = _NOWHERE
    removed_tokens: int = 0
    untouched: Sequence[int] = ()  # the surface before the reducer acted, if it did
    taken: dict[int, Message] = field(default_factory=dict)
    given: dict[int, Message] = field(default_factory=dict)

    @property
    def first(self) -> int:
        """The first position on the surface that was changed."""
        return min(self.first_by_log, self.first_by_reducer)

    def note(self, old: Sequence[Message], new: Sequence[Message], removed_tokens: int) -> None:
        self.removed_tokens += removed_tokens
        for message in old:
            # In a chain, what one reducer gave and the next took was never sent.
            if self.given.pop(id(message), None) is None:
                self.taken[id(message)] = message
        self.given.update((id(message), message) for message in new)
