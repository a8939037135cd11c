"""Turns a session's log into steps: the size of each call, and how much of it a cache could serve."""

from collections.abc import Iterable
from dataclasses import dataclass

from compressbench.engine.records import Step
from compressbench.message import Message, Usage
from compressbench.session.events import AGENT, RETRY, Append, Call, OfferTools, Replace
from compressbench.session.session import Moment, Session
from compressbench.session.tokens import TokenCounter

RECORDED = "the recorded log"
"""The author of a replacement that a replayed log made itself. It is no work of the side's reducer."""


@dataclass(frozen=True, kw_only=True)
class Hidden:
    """Input that a log omits: the `fixed` system prompt and tool schemas, and each turn's unseen markup.

    `warm` is how much of the first call was already in the provider's cache.
    """

    fixed: int = 0
    per_turn: int = 0
    warm: int = 0


NOTHING_HIDDEN = Hidden()


class Meter:
    """Follows one session as it grows, reading each event once. `model` is the conversation's."""

    def __init__(
        self,
        session: Session,
        counter: TokenCounter,
        model: str | None,
        *,
        thread: int = 0,
        hidden: Hidden = NOTHING_HIDDEN,
    ) -> None:
        self.steps: list[Step] = []
        self.turns = self.tool_calls = self.input_tokens = 0
        self._counter, self.model, self._thread, self._hidden = counter, model, thread, hidden
        self._timeline, self._nodes = session.timeline(), session.nodes
        self._sizes: list[int] = []  # by node
        self._total = self._fixed = hidden.fixed
        self._replies = 0  # on the surface
        self._last_turn: Step | None = None
        self._last_time: float | None = None
        self._last_request: list[int] = []
        self._cached = hidden.warm  # the most that the next call can repeat
        self._changes = _Changes()

    def read(self) -> None:
        """Take in the events that are new since the last time."""
        for moment in self._timeline:
            if isinstance(event := moment.event, Append):
                self._append(event.message)
            elif isinstance(event, Call):
                self._call(event, moment.surface)
            elif isinstance(event, Replace):
                self._replace(event, moment)
            elif isinstance(event, OfferTools):
                fixed = self._hidden.fixed + self._counter.tools(event.tools)
                self._total += fixed - self._fixed
                self._fixed = fixed
                if self.turns:
                    self._cached = 0  # tools come first in a request

    def _messages(self, nodes: Iterable[int]) -> list[Message]:
        return [self._nodes[node] for node in nodes]

    def _append(self, message: Message) -> None:
        self._sizes.append(size := self._size(message))
        self._total += size
        self._replies += message.role == "assistant"
        if step := self._last_turn:
            if message.role == "assistant":
                step.output_tokens += self._counter.message(message)
                step.tool_calls += len(message.tool_calls)
                self.tool_calls += len(message.tool_calls)
            step.tool_failures += message.is_error

    def _replace(self, event: Replace, moment: Moment) -> None:
        changes, old = self._changes, self._messages(moment.removed)
        sizes = [self._size(message) for message in event.messages]
        self._sizes += sizes
        self._replies += _replies(event.messages) - _replies(old)
        removed = sum(self._sizes[node] for node in moment.removed) - sum(sizes)
        changes.first = min(changes.first, event.start)
        if event.by == RECORDED:
            changes.recorded = True
        else:
            if not changes.untouched:
                changes.untouched = moment.surface.copy()
                changes.untouched[event.start : event.start + len(sizes)] = moment.removed
            changes.note(old, event.messages, removed)
        self._total -= removed

    def _size(self, message: Message) -> int:
        return self._counter.message(message) + (self._hidden.per_turn if message.role == "assistant" else 0)

    def _call(self, call: Call, surface: list[int]) -> None:
        usage, by_agent = call.usage, call.purpose == AGENT
        model = call.model or (self.model if by_agent else None)
        # A wasted attempt is on the bill, but says nothing of what a reducer saves.
        sized = Usage() if call.purpose == RETRY else usage
        estimate = call.input_estimate or sized.input_tokens or 0
        step = Step(
            thread=self._thread,
            turn=self.turns + 1,
            purpose=call.purpose,
            model=model,
            main=by_agent or (model is not None and model == self.model),
            input_tokens=self._total if by_agent else estimate,
            output_tokens=0 if by_agent else call.output_estimate or sized.output_tokens or 0,
            failed=call.failed,
            seconds=call.seconds,
            provider_input_tokens=usage.input_tokens,
            provider_cache_read_tokens=usage.cache_read_tokens,
            provider_cache_write_tokens=usage.cache_write_tokens,
            provider_output_tokens=usage.output_tokens,
            billed=usage.cost,
        )
        self.steps.append(step)
        self.input_tokens += step.input_tokens if step.main else 0
        if by_agent:
            self._turn(step, call.time, surface)

    def _turn(self, step: Step, time: float | None, surface: list[int]) -> None:
        changes, self._changes = self._changes, _Changes()
        step.hidden_tokens = self._hidden.fixed + self._hidden.per_turn * self._replies
        if self._last_turn and self._last_turn.model != step.model:
            self._cached = 0  # each model has a cache of its own
        step.prefix_tokens = min(self._cached, self._repeated(changes.first, surface))
        if changes.untouched and self._messages(changes.untouched) != self._messages(surface):
            step.reduced, step.removed_tokens = True, changes.removed_tokens
            step.characters_before = sum(message.characters for message in changes.taken)
            step.characters_after = sum(message.characters for message in changes.given)
            step.broken_tokens = 0 if changes.recorded else self._cached - step.prefix_tokens
        if time is not None and self._last_time is not None:
            step.idle_seconds = max(0.0, time - self._last_time)
        self.turns += 1
        self._last_turn, self._last_time = step, time
        self._last_request, self._cached = surface.copy(), self._total

    def _repeated(self, first_change: int, now: list[int]) -> int:
        """The tokens before the first message that differs from the last request."""
        last, nodes = self._last_request, self._nodes
        while (
            first_change < min(len(last), len(now)) and nodes[last[first_change]] == nodes[now[first_change]]
        ):
            first_change += 1
        return (
            self._total
            if first_change >= len(last)
            else self._fixed + sum(self._sizes[n] for n in now[:first_change])
        )


def _replies(messages: Iterable[Message]) -> int:
    return sum(message.role == "assistant" for message in messages)


class _Changes:
    """The net effect of the replacements between two of the agent's calls."""

    def __init__(self) -> None:
        self.first = 2**62
        self.recorded = False
        self.removed_tokens = 0
        self.untouched: list[int] = []  # the surface before the reducer acted, if it did
        self.taken: list[Message] = []
        self.given: list[Message] = []

    def note(self, old: list[Message], new: tuple[Message, ...], removed_tokens: int) -> None:
        self.removed_tokens += removed_tokens
        # In a chain, what one reducer gave and the next took was never sent.
        given, taken = set(map(id, self.given)), set(map(id, old))
        self.taken += [message for message in old if id(message) not in given]
        self.given = [*(message for message in self.given if id(message) not in taken), *new]
