"""The token counter that reducers see. It knows only the usage that the provider has reported so far.

A replay, a live study and a shipped compressor all give a reducer one of these. `RecordedCounter` reads a
whole log with hindsight, so it sizes the bill and is never shown to a reducer in a study.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from compressbench.message import Message, Tool, Usage
from compressbench.session.edits import shared
from compressbench.session.tokens import TokenCounter
from compressbench.wire.reasoning import encrypted_reasoning, has_reasoning

# What a provider charges for a screenshot, near enough. Usage corrects it.
ATTACHMENT_TOKENS = 1500
# Encrypted reasoning has a header of about this many characters, and then about four to a token.
_HEADER, _CHARACTERS = 300, 4
# A shorter text is mostly markup, and says little of the provider's tokenizer.
_SHORT_TOKENS = 100
# How far usage may move a text's size. What is left over has another cause, such as a hidden reminder.
_LEAST, _MOST = 0.4, 2.5


class Calibration(NamedTuple):
    """What usage has taught so far.

    `hidden` is the tokens of a request that its messages and tools do not explain. The provider `counted`
    so many tokens in texts that were `estimated` at so many.
    """

    hidden: int = 0
    counted: int = _SHORT_TOKENS
    estimated: int = _SHORT_TOKENS


class LearningCounter(TokenCounter):
    """Starts from the estimate, and after each call makes its sizes add up to what the provider counted."""

    def __init__(self, estimate: TokenCounter) -> None:
        super().__init__(estimate.estimator)
        self.calibration = Calibration()
        self._estimate = estimate
        self._written: dict[int, int] = {}  # by the `id` of a reply: its call's output tokens
        self._observed: tuple[list[Message], int] = [], 0  # the latest request, and its messages' tokens

    def text(self, text: str) -> int:
        return self._scaled(self._estimate.text(text))

    def prepare(self, messages: Sequence[Message]) -> None:
        self._estimate.prepare(messages)

    def tools(self, tools: Iterable[Tool]) -> int:
        return self._estimate.tools(tools)

    def preamble(self, tools: Sequence[Tool], calls: int) -> int:
        return self.tools(tools) + self.calibration.hidden

    def replaced(self, old: Sequence[Message], new: Sequence[Message]) -> None:
        """An edited reply that keeps its reasoning keeps that reasoning's size."""
        unsized = [one for one in new if one.role == "assistant" and id(one) not in self._messages]
        places = {one.place: one for one in old} if unsized else {}
        for reply in unsized:
            original = places.get(reply.place) if reply.tool_calls or len(old) == 1 else None
            if original and has_reasoning(reply) == has_reasoning(original):
                left = self._estimate.message(reply)
                cut = self._estimate.message(original) - left
                self._set(reply, max(left, self.message(original) - cut))

    def wrote(self, reply: Message, usage: Usage) -> None:
        written = usage.output_tokens or 0
        if 2 * written < self._estimate.message(reply):  # a placeholder from the start of a stream
            return
        self._written[id(reply)] = written
        unsent = 0 if has_reasoning(reply) else usage.reasoning_tokens or 0
        self._set(reply, max(1, written - unsent))

    def observe(self, request: list[Message], tools: Sequence[Tool], new: list[Message], tokens: int) -> None:
        surplus = tokens - self.preamble(tools, 0) - self.messages(request)
        for message, share in zip(new, self._shares(new, surplus), strict=True):
            self._messages[id(message)] += share
            surplus -= share
        _, counted, estimated = self.calibration
        for message in new:
            is_text = message.role != "assistant" and not message.attachments
            if is_text and (estimate := self._estimate.message(message)) >= _SHORT_TOKENS:
                counted += self._messages[id(message)]
                estimated += estimate
        self.calibration = Calibration(self.calibration.hidden + surplus, counted, estimated)
        self._written.clear()
        self._observed = request, tokens - self.preamble(tools, 0)

    def messages(self, messages: Iterable[Message]) -> int:
        """Adds up only what differs from the latest request, where that is the lesser part."""
        messages, (last, size) = list(messages), self._observed
        if 2 * len(messages) <= len(last) or 2 * (same := shared(last, messages)) <= len(last):
            return super().messages(messages)
        return size - super().messages(last[same:]) + super().messages(messages[same:])

    def known_sizes(self, messages: Iterable[Message]) -> list[int]:
        """Each message's size, or 0 where it was never counted."""
        return [self._messages.get(id(message), 0) for message in messages]

    def restore(self, messages: Sequence[Message], sizes: Sequence[int]) -> None:
        """Take over sizes that `known_sizes` gave."""
        self._messages.update((id(one), size) for one, size in zip(messages, sizes, strict=False) if size)
        self._alive += messages
        self._observed = [], 0

    def _shares(self, new: list[Message], surplus: int) -> list[int]:
        """The surplus, shared out by how far each message's size could be from the truth."""
        room = [self._room(message, upward=surplus > 0) for message in new]
        total = sum(room)
        part = max(-1.0, min(1.0, surplus / total)) if total else 0.0
        return [round(part * tokens) for tokens in room]

    def _room(self, message: Message, *, upward: bool) -> float:
        size = self.message(message)
        if written := self._written.get(id(message)):  # its reasoning may or may not be sent back
            return max(0, written - size if upward else size - self._estimate.message(message))
        if upward:
            return size * (_MOST - 1)
        return size - 1 if message.attachments or message.native else size * (1 - _LEAST)

    def _count(self, message: Message) -> int:
        tokens = self._scaled(self._estimate.message(message)) + ATTACHMENT_TOKENS * len(message.attachments)
        if message.native and (encrypted := encrypted_reasoning(message)):
            thought = (encrypted - _HEADER) // _CHARACTERS
            tokens += max(0, thought - self.text(message.reasoning))
        return tokens

    def _scaled(self, estimate: int) -> int:
        if estimate < _SHORT_TOKENS:
            return estimate
        return round(estimate * self.calibration.counted / self.calibration.estimated)

    def _set(self, message: Message, tokens: int) -> None:
        self._messages[id(message)] = tokens
        self._alive.append(message)
