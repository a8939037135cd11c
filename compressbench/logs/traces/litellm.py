"""LiteLLM's records of calls: its standard logging payload, and the rows of its spend logs."""

from collections.abc import Iterator, Mapping
from typing import Any

from compressbench.logs.base import seconds
from compressbench.logs.records import Records
from compressbench.logs.traces.bodies import BodyReader, read_reply
from compressbench.logs.traces.spans import Span, TraceFormat, optional_id, with_cost
from compressbench.message import Usage
from compressbench.wire.content import first_of, json_value, part, whole
from compressbench.wire.openai import usage_from_openai

Data = Mapping[str, Any]

# Other calls are embeddings, images, speech and the like.
_CALL_TYPES = ("completion", "responses", "messages", "generate_content", "pass_through", "passthrough")


def _knows(record: Any) -> bool:
    return bool(_rows(record))


def _rows(record: Any) -> list[Data]:
    held = part(record, "standard_logging_object") or part(record, "data") or record
    rows = held if isinstance(held, list) else [held]
    return [row for row in rows if isinstance(row, dict) and "call_type" in row and "startTime" in row]


def _spans(records: Records, bodies: BodyReader) -> Iterator[Span]:
    for record in records:
        for row in _rows(record):
            reached_model = str(row.get("cache_hit")) != "True"
            if reached_model and any(kind in row["call_type"] for kind in _CALL_TYPES):
                yield _span(row, bodies)


def _span(row: Data, bodies: BodyReader) -> Span:
    """Unless the caller names one, LiteLLM makes up a trace for each call, and a spend log's session too."""
    body = _object(row.get("proxy_server_request"))
    settings = {**body, **_object(row.get("model_parameters"))}
    history = json_value(row.get("messages")) or first_of(body, "messages", "input")
    if isinstance(history, list) and any(_is_printed(entry) for entry in history):
        history = None
    response = _object(row.get("response"))
    start = seconds(json_value(row["startTime"]))
    # An `id` is the provider's, and a gateway may repeat it.
    call = str(first_of(row, "litellm_call_id", "request_id", "id")), start, whole(row.get("prompt_tokens"))
    is_spend_log = "request_id" in row
    span = Span(
        trace=optional_id(first_of(row, "trace_id", "session_id")) or call,
        id=call,
        start=start,
        end=seconds(json_value(row.get("endTime"))),
        conversation=None if is_spend_log else optional_id(row.get("session_id")),
        is_call=True,
        failed=row.get("status") == "failure",
        model=row.get("model"),
        usage=with_cost(_usage(row, response), first_of(row, "response_cost", "spend")),
        request=bodies.request(history, first_of(settings, "system", "instructions")),
        reply=read_reply(response or None),
        tools=bodies.tools(settings.get("tools")),
        format="litellm",
    )
    span.fill_from_response(response)
    return span


def _is_printed(entry: Any) -> bool:
    """A payload keeps the caller's own `Message` objects, and `json.dumps(default=str)` only prints them."""
    return isinstance(entry, str) and entry.startswith("Message(")


def _usage(row: Data, response: Data) -> Usage:
    """LiteLLM gives every provider's usage in OpenAI's form, with cached tokens in the input."""
    details = _object(row.get("metadata")).get("usage_object") or response.get("usage") or {}
    totals = {name: row[name] for name in ("prompt_tokens", "completion_tokens") if row.get(name)}
    return usage_from_openai({**details, **totals, "total_tokens": None})


def _object(value: Any) -> Data:
    """A database export has JSON as text."""
    value = json_value(value)
    return value if isinstance(value, dict) else {}


FORMAT = TraceFormat(_knows, _spans)
