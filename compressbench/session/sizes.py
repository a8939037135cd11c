"""Message sizes from a session's recorded usage.

What a provider counted at one call, less what it counted at the call before, is the size of the messages
that arrived between them. So its tokenizer, images and unseen reasoning are all in their sizes. Whatever
no message accounts for is the hidden part of a request: the system prompt and tools, mostly.

A reply takes its recorded output, and the other new messages share the rest by their estimates. A result
takes at most 2.5 times its thread's usual ratio. The hidden part is found afresh after each compaction.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate
from operator import attrgetter
from statistics import median
from typing import TYPE_CHECKING

from msgspec import Struct

from compressbench.message import Message, Tool, Usage
from compressbench.session.events import Append, Replace
from compressbench.session.tokens import FRAMING_TOKENS, TokenCounter

if TYPE_CHECKING:
    from compressbench.session.session import Session

# Texts differ from their thread's usual scale by less than this. More has another cause, such as a reminder.
_MOST_SCALE, _LEAST_SCALE = 2.5, 0.5
_SHORT_TOKENS = 100
_TEXT = attrgetter("text")


class Size(Struct):
    """`markup` stays with a message, `text` shrinks with it, and `extra` is its reasoning or attachments."""

    markup: float
    text: float
    extra: float = 0.0

    @property
    def total(self) -> float:
        return self.markup + self.text + self.extra


class _SentRequest(Struct):
    """It held the first `length` nodes of `surface`, which calls share until something is replaced."""

    tokens: int
    surface: list[int]
    length: int


class _Growth(Struct):
    """From one call with usage to the next, which made `request`.

    `tokens` is None at the first call, and when another model counts the whole history anew.
    """

    tokens: int | None
    request: _SentRequest
    arrived: list[Message]
    replacements: list[tuple[list[Message], Sequence[Message]]]

    def sent(self) -> list[Message] | None:
        """The new messages as they were sent, as after a prune. None if an older message was replaced."""
        sent = self.arrived
        for old, new in self.replacements:
            replaced = set(map(id, old))
            if not replaced or not replaced.issubset(map(id, sent)):
                return None
            sent = [*(message for message in sent if id(message) not in replaced), *new]
        return sent


_Plain = tuple[int, int, int]
_Sized = list[tuple[Message, Size]]


def counter_for(session: "Session", estimate: TokenCounter | None = None) -> TokenCounter:
    """Counts as the session's provider did or, if it recorded no usage, by the estimate."""
    estimate = estimate or TokenCounter()
    has_usage = any(call.usage.input_tokens for call in session.calls)
    return RecordedCounter(session, estimate) if has_usage else estimate


class RecordedCounter(TokenCounter):
    """Sizes a session's messages, and those that a reducer makes from them, in its provider's tokens.

    `scale` is the provider's tokens for each estimated one. `hidden[n]` is the hidden part of call `n`,
    from 0, and `replies[n]` is its reply.
    """

    def __init__(self, session: "Session", estimate: TokenCounter) -> None:
        super().__init__(estimate.estimator)
        self._estimate, self._nodes = estimate, session.nodes
        self._sizes: dict[int, Size] = {}
        self._usages: dict[int, Usage] = {}  # by the `id` of each reply whose output was recorded
        self._requests: list[_SentRequest] = []
        self.replies: dict[int, Message] = {}
        estimate.prepare(session.nodes)
        growths = list(self._growths(session))
        plain = list(self._plain_growths(growths))
        self.scale = self._fit_scale(plain, growths[0], session.tools)
        self._markup = self._fit_markup(plain)
        for growth in growths:
            self._share_out(growth)
        self.hidden = self._hidden()

    def text(self, text: str) -> int:
        return round(self.scale * self._estimate.text(text))

    def preamble(self, tools: Sequence[Tool], calls: int) -> int:
        return self.hidden[min(calls, len(self.hidden) - 1)]

    def replaced(self, old: Sequence[Message], new: Sequence[Message]) -> None:
        unsized = [message for message in new if id(message) not in self._sizes]
        places = {message.place: message for message in old} if unsized else {}
        for message in unsized:
            has_original = len(old) == len(new) == 1 or message.tool_call_id or message.tool_calls
            if has_original and (original := places.get(message.place)):
                self._set(message, self._reworded(original, message))

    def size(self, message: Message) -> Size:
        return self._sizes.get(id(message)) or self._expected(message)

    def output(self, reply: Message) -> int:
        """What its call wrote: as recorded, unless that is a placeholder from the start of a stream."""
        usage = self._usages.get(id(reply))
        return (usage and usage.output_tokens) or round(self.scale * self._estimate.message(reply))

    def _count(self, message: Message) -> int:
        return round(self.size(message).total)

    def _set(self, message: Message, size: Size) -> None:
        self._sizes[id(message)] = size
        self._messages.pop(id(message), None)
        self._alive.append(message)

    def _visible(self, message: Message) -> int:
        """The estimate of its text and its tool calls."""
        tokens = self._estimate.message(message) - FRAMING_TOKENS
        return tokens - self._estimate.text(message.reasoning) if message.reasoning else tokens

    def _expected(self, message: Message) -> Size:
        """Its size, before the growth that it is a part of is known."""
        text = self.scale * self._visible(message)
        if message.role != "assistant":
            return Size(self._markup, text)
        if not (usage := self._usages.get(id(message))) or not (written := usage.output_tokens):
            return Size(self.scale * FRAMING_TOKENS, text, self.text(message.reasoning))
        # A log may summarize reasoning or leave it out, so it is what the visible part does not explain.
        unseen = written - text if message.reasoning or message.native else 0
        reasoning = min(written, max(0, usage.reasoning_tokens or unseen))
        return Size(max(0, written - reasoning - text), min(text, written - reasoning), reasoning)

    def _reworded(self, old: Message, new: Message) -> Size:
        size, before, after = self.size(old), self._visible(old), self._visible(new)
        text = size.text * after / before if after < before else size.text + self.scale * (after - before)
        if old.attachments:
            extra = size.extra * len(new.attachments) / len(old.attachments)
        else:
            same = (new.reasoning, new.native) == (old.reasoning, old.native)
            extra = size.extra if same else self.text(new.reasoning)
        return Size(size.markup, text, extra)

    def _growths(self, session: "Session") -> Iterator[_Growth]:
        arrived: list[Message] = []
        replacements: list[tuple[list[Message], Sequence[Message]]] = []
        surface: list[int] = []
        unanswered, last = None, None
        for moment in session.timeline():
            if isinstance(event := moment.event, Append):
                arrived.append(message := event.message)
                if unanswered and message.role == "assistant":
                    self._add_reply(moment.turn - 1, message, unanswered.usage)
                    unanswered = None
            elif isinstance(event, Replace):
                replacements.append(([self._nodes[node] for node in moment.removed], event.messages))
                surface = []
            elif call := moment.call:
                surface += moment.surface[len(surface) :]
                unanswered, request = call, _SentRequest(call.usage.input_tokens or 0, surface, len(surface))
                self._requests.append(request)
                if request.tokens:
                    before = last.usage.input_tokens if last and last.model == call.model else None
                    growth = request.tokens - before if before else None
                    yield _Growth(growth, request, arrived, replacements)
                    arrived, replacements, last = [], [], call
        self._last_replacements = replacements

    def _add_reply(self, call: int, reply: Message, usage: Usage) -> None:
        self.replies[call] = reply
        # An output far smaller than the reply's text is a placeholder from the start of a stream.
        if usage.output_tokens and 2 * usage.output_tokens >= self._estimate.message(reply) - FRAMING_TOKENS:
            self._usages[id(reply)] = usage

    def _surface(self, growth: _Growth) -> list[Message]:
        return [self._nodes[node] for node in growth.request.surface[: growth.request.length]]

    def _plain_growths(self, growths: Iterable[_Growth]) -> Iterator[_Plain]:
        """For each growth of text alone: its tokens, their estimate, and how many messages that is.

        A reply whose output was recorded is taken out, since its reasoning need not be in the log.
        """
        for growth in growths:
            tokens, sent = growth.tokens or 0, growth.sent()
            if tokens <= 0 or sent is None:
                continue
            size = messages = 0
            for message in sent:
                if message.attachments:
                    break
                if usage := self._usages.get(id(message)):
                    tokens -= usage.output_tokens or 0
                else:
                    size, messages = size + self._estimate.message(message), messages + 1
            else:
                yield tokens, size, messages

    def _fit_scale(self, plain: Sequence[_Plain], first: _Growth, tools: Sequence[Tool]) -> float:
        """The median ratio, weighted by size, so that neither markup nor one odd text decides it."""
        ratios = sorted(
            (tokens / size, size) for tokens, size, _ in plain if tokens > 0 and size >= _SHORT_TOKENS
        )
        opening = self._surface(first)
        if not ratios and tools and opening and opening[0].role == "system":  # the log shows all of it
            ratio = first.request.tokens / self._estimate.request(opening, tools)
            if ratio >= _LEAST_SCALE:  # less is no tokenizer's doing: the usage leaves out the tools
                return ratio
        half = sum(size for _, size in ratios) / 2
        for ratio, size in ratios:
            if (half := half - size) <= 0:
                return ratio
        return 1.0

    def _fit_markup(self, plain: Sequence[_Plain]) -> float:
        """What the provider puts around a message, as the short ones show it."""
        unexplained = [
            (tokens - self.scale * (size - FRAMING_TOKENS * messages)) / messages
            for tokens, size, messages in plain
            if 0 < size < _SHORT_TOKENS
        ]
        plausible = [tokens for tokens in unexplained if abs(tokens) < _SHORT_TOKENS]
        return max(median(plausible), 0) if plausible else self.scale * FRAMING_TOKENS

    def _share_out(self, growth: _Growth) -> None:
        new: _Sized = []
        estimated, expected = [], 0.0
        for message in growth.arrived:
            size = self._sizes[id(message)] = self.size(message)
            new.append((message, size))
            expected += size.total
            if id(message) not in self._usages:
                estimated.append(size)
        if growth.tokens is None or growth.replacements:
            self._size_afresh(growth)
        elif growth.tokens > expected:
            _grow(new, estimated, growth.tokens - expected)
        else:
            self._shrink(new, estimated, expected - growth.tokens, growth)

    def _size_afresh(self, growth: _Growth) -> None:
        """The messages keep the sizes that they have, and the rest of the request is its hidden part."""
        for old, new in growth.replacements:
            self.replaced(old, new)
            for message in new:
                self._set(message, self.size(message))
        sizes = list(map(self.size, self._surface(growth)))
        _take(sum(size.total for size in sizes) - growth.request.tokens, sizes, ("text", "extra", "markup"))

    def _shrink(self, new: _Sized, estimated: list[Size], shortfall: float, growth: _Growth) -> None:
        """What left the context unlogged is taken off its messages, and was hidden while it was there."""
        text, prompted = sum(map(_TEXT, estimated)), any(message.is_prompt for message in growth.arrived)
        if not prompted and shortfall <= text * (1 - _LEAST_SCALE):
            for size in estimated if shortfall else ():
                size.text *= 1 - shortfall / text
            return
        # Some models are never sent their reasoning again, and others only until the next prompt.
        shortfall = _take(shortfall, [size for message, size in new if not message.attachments], ("extra",))
        surface = self._surface(growth)
        if prompted:
            shortfall = _take(
                shortfall, [self.size(reply) for reply in _last_turn(surface, len(new))], ("extra",)
            )
        if shortfall >= sum(size.total for _, size in new):
            self._clear(surface, shortfall, growth.request.tokens)
        else:
            shortfall = _take(shortfall, estimated, ("text",))
            _take(shortfall, [size for _, size in new], ("text", "extra", "markup"))

    def _clear(self, surface: list[Message], cleared: float, request: int) -> None:
        """A harness cleared old results without logging it, so take those tokens off the results first."""
        cleared = _take(cleared, [self.size(m) for m in surface if m.is_result], ("text", "extra"))
        sizes = list(map(self.size, surface))
        _take(cleared, sizes, ("text", "extra"))
        # Each may be rounded up, and together they must still fit in the request.
        _take(sum(size.total + 0.5 for size in sizes) - request, sizes, ("markup",))

    def _hidden(self) -> list[int]:
        """A call with no usage has the hidden part of the one before it, or else of the first with any."""
        for old, new in self._last_replacements:
            self.replaced(old, new)
        sizes = [round(self.size(message).total) for message in self._nodes]
        self._messages.update(zip(map(id, self._nodes), sizes, strict=True))
        parts, surface = [], None
        for request in self._requests:
            if request.surface is not surface:
                surface = request.surface
                shown = [0, *accumulate(map(sizes.__getitem__, surface))]
            parts.append(request.tokens - shown[request.length] if request.tokens else None)
        last = next(part for part in parts if part is not None)
        return [last := (last if part is None else part) for part in parts]


def _grow(new: _Sized, estimated: list[Size], surplus: float) -> None:
    """A result gets no more than its text could weigh. The rest is unlogged text, such as reminders."""
    if attached := [(len(message.attachments), size) for message, size in new if message.attachments]:
        for attachments, size in attached:
            size.extra += surplus * attachments / sum(number for number, _ in attached)
        return
    if text := sum(map(_TEXT, estimated)):
        added = min(surplus, text * (_MOST_SCALE - 1))
        surplus -= added
        for size in estimated:
            size.text *= 1 + added / text
    if surplus and new:
        next((size for message, size in reversed(new) if not message.is_result), new[0][1]).markup += surplus


def _last_turn(surface: list[Message], arrived: int) -> Iterator[Message]:
    """The replies to the prompt before the one that has just arrived."""
    for message in reversed(surface[: len(surface) - arrived]):
        if message.is_prompt:
            return
        if message.role == "assistant":
            yield message


def _take(tokens: float, sizes: Sequence[Size], parts: Sequence[str]) -> float:
    """Take tokens off these parts in proportion, and give how many were not there."""
    held = sum(getattr(size, part) for size in sizes for part in parts)
    if tokens <= 0 or not held:
        return max(tokens, 0)
    kept = max(0, 1 - tokens / held)
    for size in sizes:
        for part in parts:
            setattr(size, part, getattr(size, part) * kept)
    return max(0, tokens - held)
