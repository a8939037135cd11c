"""The model calls among OpenTelemetry's spans.

A call is described by the GenAI conventions, in their current attributes, their older numbered ones or
events; by OpenInference; or by the attributes of Langfuse's SDK, Logfire, Vercel's AI SDK or Google's ADK.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache, partial
from itertools import takewhile
from typing import Any

from compressbench.logs.records import Records
from compressbench.logs.traces import langfuse
from compressbench.logs.traces.bodies import UNREADABLE, BodyReader, has_text, read_reply
from compressbench.logs.traces.otlp import OtelRecord, is_otel, otel_records
from compressbench.logs.traces.spans import Span, TraceFormat, optional_id
from compressbench.message import Message
from compressbench.wire.content import first_of, json_value, merged, part
from compressbench.wire.otel import entry_from_attributes, entry_from_event, nested, usage_from_otel

Data = Mapping[str, Any]
Numbered = dict[int, list[tuple[str, Any]]]

_OPERATIONS = ("chat", "text_completion", "generate_content")
_is_other_operation = re.compile("agent|workflow|task|tool|embed|retriev|rerank|image|speech|transcri").search
_CONVERSATION = (
    "gen_ai.conversation.id",
    "session.id",
    "langfuse.session.id",
    "langsmith.trace.session_id",
    "traceloop.association.properties.session_id",
    "ai.telemetry.metadata.sessionId",
)
_MODEL = (
    "gen_ai.response.model",
    "llm.model_name",
    "gen_ai.request.model",
    "langfuse.observation.model.name",
)
_REQUEST = (
    "gen_ai.input.messages",
    "ai.prompt.messages",
    "gcp.vertex.agent.llm_request",
    "gen_ai.request.messages",
    "gen_ai.prompt",
)
_REPLY = ("gen_ai.output.messages", "gcp.vertex.agent.llm_response", "gen_ai.completion")
# The fields of the provider's response that are recorded as attributes of their own.
_RESPONSE_FIELDS = {
    "id": ("gen_ai.response.id", "langfuse.observation.metadata.id"),
    "previous_response_id": ("langfuse.observation.metadata.previous_response_id",),
    "service_tier": ("openai.response.service_tier", "gen_ai.openai.response.service_tier"),
    "usage": ("gen_ai.usage.raw",),
}
_LISTS = {
    "gen_ai.prompt": "request",
    "llm.input_messages": "request",
    "gen_ai.completion": "reply",
    "llm.output_messages": "reply",
    "llm.request.functions": "tools",
    "llm.tools": "tools",
}
_in_list = re.compile(rf"({'|'.join(map(re.escape, _LISTS))})\.(\d{{1,9}})\.(.+)").fullmatch
_is_message_event = re.compile(r"gen_ai\.(system|user|assistant|tool)\.message").fullmatch


def _spans(records: Records, bodies: BodyReader) -> Iterator[Span]:
    """The events that are logged apart from their span make a record of it with nothing else."""
    logged: dict[tuple[str | None, str | None], OtelRecord] = {}
    for value in records:
        for record in otel_records(value):
            if record.name is not None:
                yield _span(record, bodies)
            elif (first := logged.setdefault((record.trace, record.id), record)) is not record:
                first.events += record.events
    for record in logged.values():
        yield _span(record, bodies)


def _span(record: OtelRecord, bodies: BodyReader) -> Span:
    attributes = record.attributes
    for name, fields in record.events:
        if name.startswith(("gen_ai.client.inference", "gen_ai.content.")):
            attributes = {**fields, **attributes}
    span = Span(
        trace=record.trace or object(),
        id=record.id or object(),
        parent=record.parent,
        name=_name_without_model(record),
        start=record.start,
        end=record.end,
        failed=record.failed,
        conversation=optional_id(first_of(attributes, *_CONVERSATION)),
        is_call=_is_call(attributes),
        format="openinference" if "openinference.span.kind" in attributes else "opentelemetry",
    )
    if span.is_call or record.name is None:
        span.model, span.usage = first_of(attributes, *_MODEL), usage_from_otel(attributes)
        try:
            _read_text(span, attributes, record.events, bodies)
        except UNREADABLE:
            span.request = []
        for response in _responses(attributes):
            span.fill_from_response(response)
    if span.is_call and "langfuse.observation.type" in attributes:
        span.fill_from(langfuse.from_attributes(attributes, bodies))
    return span


def _name_without_model(record: OtelRecord) -> str | None:
    """One instrumentation names its spans "chat gpt-5" and "chat gpt-5-mini"."""
    model = record.attributes.get("gen_ai.request.model")
    return record.name.replace(f" {model}", " MODEL") if record.name and model else record.name


def _responses(attributes: Data) -> Iterator[Any]:
    yield {field: json_value(first_of(attributes, *names)) for field, names in _RESPONSE_FIELDS.items()}
    yield json_value(first_of(attributes, "output.value", "response"))
    yield json_value(attributes.get("langfuse.observation.model.parameters"))


def _is_call(attributes: Data) -> bool:
    """An operation may have a name of its own. The span of a whole agent can have usage too, as a total."""
    if kind := first_of(attributes, "openinference.span.kind", "langfuse.observation.type"):
        return str(kind).lower() in ("llm", "generation")
    operation = str(first_of(attributes, "gen_ai.operation.name", "llm.request.type"))
    if operation in _OPERATIONS:
        return True
    if _is_other_operation(operation):
        return False
    replied = first_of(attributes, *_REPLY, "gen_ai.completion.0.role")
    return bool(replied or usage_from_otel(attributes).output_tokens)


def _read_text(span: Span, attributes: Data, events: Sequence[tuple[str, Data]], bodies: BodyReader) -> None:
    lists = _lists(attributes)
    listed = json_value(attributes.get("events"))  # pydantic-ai's first form
    if isinstance(listed, list):
        events = [(event["event.name"], event) for event in listed]
    span.reply = _reply(attributes, lists["reply"], events)
    span.tools = bodies.tools(_tool_schemas(attributes, lists["tools"]))
    span.request = _request(attributes, lists["request"], events, bodies)
    if not has_text(span.request) and str(attributes.get("input.mime_type")).endswith("json"):
        span.request = bodies.request(json_value(attributes.get("input.value")))
    if "logfire.msg" in attributes:
        _read_logfires_text(span, attributes, bodies)


def _read_logfires_text(span: Span, attributes: Data, bodies: BodyReader) -> None:
    """For OpenAI's Agents SDK it has attributes of its own, or lists the reply among the request's events."""
    span.request = span.request or bodies.request(attributes.get("input"))
    span.reply = span.reply or read_reply(attributes.get("output"))
    parts = list(takewhile(lambda message: message.role == "assistant", reversed(span.request)))
    if parts and span.usage.output_tokens and not span.reply:
        span.request, span.reply = span.request[: -len(parts)], merged(parts[::-1])


def _lists(attributes: Data) -> dict[str, Numbered]:
    """The attributes of each numbered message and tool."""
    lists: dict[str, Numbered] = {kind: defaultdict(list) for kind in _LISTS.values()}
    for place, value in zip(map(_place, attributes), attributes.values(), strict=True):
        if place:
            lists[place[0]][place[1]].append((place[2], value))
    return lists


@lru_cache(maxsize=2**16)
def _place(attribute: str) -> tuple[str, int, str] | None:
    found = _in_list(attribute)
    return (_LISTS[found[1]], int(found[2]), found[3]) if found else None


def _request(
    attributes: Data, numbered: Numbered, events: Sequence[tuple[str, Data]], bodies: BodyReader
) -> list[Message]:
    system = attributes.get("gen_ai.system_instructions")
    if numbered:
        if max(numbered) >= len(numbered):
            return []  # the SDK dropped the attributes beyond its limit
        keys = [tuple(numbered[number]) for number in range(len(numbered))]
        role = "user" if len(keys) == 1 else None
        return bodies.translate(keys, partial(entry_from_attributes, role=role))
    if body := first_of(attributes, *_REQUEST):
        return bodies.request(body, system)
    entries = [entry_from_event(name, fields) for name, fields in events if _is_message_event(name)]
    return bodies.request(entries, system)


def _reply(attributes: Data, numbered: Numbered, events: Sequence[tuple[str, Data]]) -> Message | None:
    if numbered:
        return read_reply([entry_from_attributes(numbered[at], "assistant") for at in sorted(numbered)])
    if body := first_of(attributes, *_REPLY):
        return read_reply(body)
    if first_of(attributes, "ai.response.text", "ai.response.toolCalls"):
        calls = json_value(attributes.get("ai.response.toolCalls"))
        return read_reply({"content": attributes.get("ai.response.text"), "tool_calls": calls})
    choices = [entry_from_event(name, fields) for name, fields in events if name == "gen_ai.choice"]
    return read_reply(choices[0]) if choices else None


def _tool_schemas(attributes: Data, numbered: Numbered) -> Any:
    if numbered:
        schemas = [nested(numbered[number]) for number in sorted(numbered)]
        return [part(schema, "tool", "json_schema") or schema for schema in schemas]
    return (
        first_of(attributes, "gen_ai.tool.definitions", "ai.prompt.tools")
        or part(json_value(attributes.get("llm.invocation_parameters")), "tools")
        or part(json_value(attributes.get("gcp.vertex.agent.llm_request")), "config", "tools")
    )


FORMAT = TraceFormat(is_otel, _spans)
