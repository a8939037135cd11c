"""What every trace format is read into, and which of those spans are model calls, each once."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from compressbench.logs.base import Head, model_call
from compressbench.logs.records import Records
from compressbench.logs.traces.bodies import BodyReader, has_text
from compressbench.message import Message, Tool, Usage
from compressbench.session.events import NO_USAGE, Call
from compressbench.wire.anthropic import usage_from_anthropic
from compressbench.wire.content import part
from compressbench.wire.openai import with_tier

# An instrumentation may record a streamed call only once the stream has ended.
_SECONDS_LATE = 1


@dataclass(eq=False, slots=True, kw_only=True)
class Span:
    """A step of a trace, which may be a model call. Times are in seconds since the epoch.

    A span may be written in several records, such as its start and its end. `name` tells which
    instrumentation wrote it, and `conversation` is the id that the application gave its session.
    `reply_id` is the provider's id for the reply. Where the server keeps the history, a call `follows` one.
    """

    trace: Hashable
    id: Hashable
    parent: Hashable = None
    name: str | None = None
    start: float | None = None
    end: float | None = None
    conversation: str | None = None
    is_call: bool = False
    failed: bool = False
    model: str | None = None
    usage: Usage = NO_USAGE
    request: list[Message] = field(default_factory=list)
    reply: Message | None = None
    reply_id: str | None = None
    follows: str | None = None
    tools: tuple[Tool, ...] = ()
    format: str = ""
    path: Path = Path()

    @property
    def call(self) -> Call:
        return model_call(self.model, self.usage, self.start, failed=self.failed and not self.reply)

    def fill_from(self, other: "Span") -> None:
        """Take what only another account of the same call has."""
        fuller, lesser = sorted((self.usage, other.usage), key=_detail, reverse=True)
        self.usage = _with_rates(fuller, lesser)
        if _is_fuller(other.request, self.request):
            self.request, self.reply = other.request, other.reply or self.reply
            self.format = other.format
        self.reply = self.reply or other.reply
        self.reply_id, self.follows = self.reply_id or other.reply_id, self.follows or other.follows
        self.tools = self.tools or other.tools
        self.model = self.model or other.model
        self.conversation = self.conversation or other.conversation

    def fill_from_response(self, response: Any) -> None:
        """Take what tracers leave in the provider's own response: its ids, and what sets a call's rates."""
        response = part(response, "llm_output") or response  # as LangChain wraps it
        self.reply_id = self.reply_id or optional_id(part(response, "id"))
        self.follows = self.follows or optional_id(part(response, "previous_response_id"))
        if isinstance(reported := part(response, "usage"), dict):
            self.usage = _with_rates(self.usage, usage_from_anthropic(reported))
        self.usage = with_tier(self.usage, part(response, "service_tier"))


def _is_fuller(request: Sequence[Message], other: Sequence[Message]) -> bool:
    """A request that ends with a tool call has lost the results."""
    if not has_text(request):
        return False
    return not has_text(other) or bool(other[-1].tool_calls and not request[-1].tool_calls)


def _with_rates(usage: Usage, other: Usage) -> Usage:
    """With the rates that only the `other` account shows."""
    return replace(
        usage,
        cache_write_1h_tokens=usage.cache_write_1h_tokens or other.cache_write_1h_tokens,
        fast=usage.fast or other.fast,
        us_only=usage.us_only or other.us_only,
        discounted=usage.discounted or other.discounted,
    )


def _detail(usage: Usage) -> tuple[int, ...]:
    cached = (usage.cache_read_tokens or 0) + (usage.cache_write_tokens or 0)
    return usage.input_tokens or 0, cached, usage.cache_read_tokens is not None


@dataclass(frozen=True)
class TraceFormat:
    """`knows` tells the format by one of a file's first records, and `spans` reads the file."""

    knows: Callable[[Any], bool]
    spans: Callable[[Records, BodyReader], Iterable[Span]]

    def sniff(self, record: Any) -> Head | None:
        return Head() if self.knows(record) else None

    def read(self, records: Records, bodies: BodyReader) -> list[Span]:
        spans, path = [], records.path.resolve()
        with records.cursor.locating_errors():
            for span in self.spans(records, bodies):
                span.path = path
                if span.is_call or span.model or span.usage.input_tokens:
                    model_call(span.model, span.usage)  # here, damage is given its place
                spans.append(span)
        return spans


def optional_id(value: Any) -> str | None:
    return str(value) if value else None


def model_calls(spans: Iterable[Span]) -> list[Span]:
    """The model calls in the order of their starts, each once, and with its conversation."""
    whole = _whole_spans(spans)
    calls = _without_wrappers(whole)
    conversations = {span.trace: span.conversation for span in whole if span.conversation}
    for call in calls:
        call.conversation = call.conversation or conversations.get(call.trace)
    calls.sort(key=lambda call: (call.start or 0, len(call.request)))
    return _without_twins(calls)


def _whole_spans(records: Iterable[Span]) -> list[Span]:
    spans: dict[Hashable, Span] = {}
    for record in records:
        span = spans.setdefault((record.trace, record.id), record)
        if span is not record:
            span.fill_from(record)
            span.parent, span.name = span.parent or record.parent, span.name or record.name
            span.start, span.end = span.start or record.start, span.end or record.end
            span.model = record.model or span.model  # a reply names it more exactly than its request
            span.is_call |= record.is_call
            span.failed |= record.failed
    return list(spans.values())


def _without_wrappers(spans: Sequence[Span]) -> list[Span]:
    """A framework's span for a call often encloses the SDK's, or all its attempts. The inner ones count."""
    inside: dict[Span | None, list[Span]] = defaultdict(list)
    calls = []
    for span, outer in reversed(list(_calls_from_the_top(spans))):
        inner = inside.pop(span, [])
        if inner and _wraps(span, inner):
            inside[outer] += inner
        else:
            inside[outer].append(span)
            calls.append(span)
    return calls[::-1]


def _calls_from_the_top(spans: Sequence[Span]) -> Iterator[tuple[Span, Span | None]]:
    """Each call, with the nearest call around it. A span takes the outermost conversation above it."""
    children = defaultdict(list)
    for span in spans:
        children[span.trace, span.parent].append(span)
    known = {(span.trace, span.id) for span in spans}
    roots = [span for span in spans if (span.trace, span.parent) not in known]
    seen: set[Span] = set()
    for root in (*roots, *spans):  # spans that are each other's parents have no root
        pending: list[tuple[Span, Span | None]] = [(root, None)]
        while pending:
            span, outer = pending.pop()
            if span in seen:
                continue
            seen.add(span)
            if span.is_call:
                yield span, outer
            for child in reversed(children.pop((span.trace, span.id), ())):
                child.conversation = span.conversation or child.conversation
                pending.append((child, span if span.is_call else outer))


def _wraps(outer: Span, inner: Sequence[Span]) -> bool:
    """Whether it only describes the calls inside it. If it describes one, that one takes its details.

    A call of its own can have others inside it too: those of a subagent that its tool started.
    """
    answered = [call for call in inner if not call.failed]
    sent = outer.usage.input_tokens
    same = [call for call in answered if _same_input(outer.usage, call.usage)]
    if len(answered) == 1 and not (sent and answered[0].usage.input_tokens):
        same = answered
    if same:
        same[0].fill_from(outer)
        return True
    # Langfuse makes up a usage for `ai.generateText`, whose calls are each an `ai.generateText.doGenerate`.
    if all(str(call.name).startswith(f"{outer.name}.do") for call in inner):
        return True
    return not sent or sent == sum(call.usage.input_tokens or 0 for call in inner)


def _same_input(one: Usage, other: Usage) -> bool:
    """One of two instrumentations may have missed the cached tokens."""
    less, more = sorted((one, other), key=_detail)
    if not less.input_tokens or not more.input_tokens:
        return False
    uncached = more.input_tokens - (more.cache_read_tokens or 0) - (more.cache_write_tokens or 0)
    return less.input_tokens in (more.input_tokens, uncached)


def _without_twins(calls: Sequence[Span]) -> list[Span]:
    """Two instrumentations that do not know of each other write one call as unrelated spans.

    Those run at one time and have the same input, but not the same name. Equal requests that run side by
    side do have the same name, and so each counts. A reply's id is never enough, since gateways repeat ids.
    """
    kept = []
    running: dict[Hashable, list[tuple[Span, set[str | None]]]] = defaultdict(list)
    for call in calls:
        sent = call.usage.input_tokens
        if not (sent and call.start and call.end):
            kept.append(call)
            continue
        since = call.start - _SECONDS_LATE
        alike = running[sent] = [pair for pair in running[sent] if (pair[0].end or 0) > since]
        for earlier, names in alike:
            if call.name not in names and _could_be_one(earlier, call):
                earlier.fill_from(call)
                names.add(call.name)
                break
        else:
            alike.append((call, {call.name}))
            kept.append(call)
    return kept


def _could_be_one(earlier: Span, later: Span) -> bool:
    """Instrumentations count a stream's output differently, and one may miss the end of a request."""
    overlap = (earlier.end or 0) > (later.start or 0)
    same_output = earlier.usage.output_tokens == later.usage.output_tokens
    same_id = earlier.reply_id is not None and earlier.reply_id == later.reply_id
    if not (same_id or (overlap and same_output)):
        return False
    if not (has_text(earlier.request) and has_text(later.request)):
        return True
    shorter, longer = sorted((earlier.request, later.request), key=len)
    return shorter[-1].text in (longer[-1].text, longer[len(shorter) - 1].text)


def with_cost(usage: Usage, cost: Any) -> Usage:
    """A cost that is unknown is written as 0."""
    return replace(usage, cost=float(cost)) if cost else usage
