"""OpenTelemetry's spans and log records, out of the JSON that exporters and back ends write.

That is OTLP (also as Tempo names its parts), a Jaeger export, and the SDKs' own spans.
"""

import re
from base64 import b64decode
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from compressbench.logs.base import seconds
from compressbench.wire.content import first_of, part

Data = Mapping[str, Any]

_RESOURCES = ("resourceSpans", "resource_spans", "batches", "resourceLogs", "resource_logs")
_SCOPES = ("scopeSpans", "scope_spans", "instrumentationLibrarySpans", "scopeLogs", "scope_logs")
_WRAPPERS = ("data", "trace", "traces", "result", "spans")
_HOLDERS = {*_RESOURCES, *_SCOPES, *_WRAPPERS, "logRecords", "log_records"}
_START = ("startTimeUnixNano", "start_time_unix_nano", "start_time", "startTime", "timestamp")
_END = ("endTimeUnixNano", "end_time_unix_nano", "end_time", "endTime")
_is_base64_id = re.compile(r"[A-Za-z0-9+/]{11}=|[A-Za-z0-9+/]{22}==").fullmatch
# No trace is from after the year 5000 or before 1973, so a time's size tells its unit.
_MOST_SECONDS = 10**11


@dataclass(slots=True, kw_only=True)
class OtelRecord:
    """A span or, with no `name`, a log record, which is an event of the span with its `id`."""

    trace: str | None
    id: str | None
    parent: str | None = None
    name: str | None = None
    start: float | None = None
    end: float | None = None
    failed: bool = False
    attributes: dict[str, Any] = field(default_factory=dict)
    events: list[tuple[str, Data]] = field(default_factory=list)


def is_otel(record: Any) -> bool:
    if isinstance(record, list):
        return bool(record) and is_otel(record[0])
    if not isinstance(record, dict):
        return False
    is_otlp = any(isinstance(record.get(name), list) for name in _RESOURCES)
    return is_otlp or _is_span(record) or any(is_otel(record.get(name)) for name in _WRAPPERS)


def _is_span(record: Data) -> bool:
    return bool(_span_id(record)) and ("attributes" in record or "operationName" in record)


def otel_records(value: Any) -> Iterator[OtelRecord]:
    """All that one JSON value holds."""
    if isinstance(value, list):
        for item in value:
            yield from otel_records(item)
    elif _span_id(value):
        is_span = first_of(value, "name", "operationName", *_END) and "body" not in value
        yield _span(value) if is_span else _log_record(value)
    else:
        for name, inner in value.items():
            if name in _HOLDERS and isinstance(inner, list | dict):
                yield from otel_records(inner)


def _context(data: Data) -> Data:
    context = data.get("context") or data.get("_spanContext") or data.get("spanContext")
    return context if isinstance(context, dict) else data


def _span_id(data: Data) -> Any:
    own_id = data.get("id") if "traceId" in data else None  # as the JavaScript SDK prints it
    return first_of(_context(data), "spanId", "span_id", "spanID") or own_id


def _trace_id(data: Data) -> str | None:
    return _id(first_of(_context(data), "traceId", "trace_id", "traceID"))


def _span(data: Data) -> OtelRecord:
    attributes = _attributes(data.get("attributes") or data.get("tags"))
    if (kind := data.get("span_kind")) not in (None, "UNKNOWN"):  # Phoenix takes it out of the attributes
        attributes.setdefault("openinference.span.kind", kind)
    start, end = _time(first_of(data, *_START)), _time(first_of(data, *_END))
    if start and not end and isinstance(microseconds := data.get("duration"), int | float):
        end = start + microseconds / 1e6
    status = str(part(data, "status", "code") or part(data.get("status", data), "status_code"))
    return OtelRecord(
        trace=_trace_id(data),
        id=_id(_span_id(data)),
        parent=_id(_parent_id(data)),
        name=str(data.get("name") or data.get("operationName")),
        start=start,
        end=end,
        failed=status == "2" or status.endswith("ERROR") or attributes.get("error") is True,
        attributes=attributes,
        events=list(map(_event, data.get("events") or data.get("logs") or ())),
    )


def _parent_id(data: Data) -> Any:
    references = data.get("references") or [data.get("parentSpanContext") or data.get("parent")]
    given = first_of(data, "parentSpanId", "parent_span_id", "parent_id", "parentId", "parentSpanID")
    return given or (isinstance(references[0], dict) and _span_id(references[0]))


def _event(data: Data) -> tuple[str, Data]:
    fields = _attributes(data.get("attributes") or data.get("fields"))
    return str(data.get("name") or fields.get("event")), fields


def _log_record(data: Data) -> OtelRecord:
    fields = _attributes(data.get("attributes"))
    body = data.get("body")
    if part(body, "kvlistValue") or part(body, "kvlist_value"):
        body = _value(body)
    name = first_of(data, "eventName", "event_name") or fields.get("event.name")
    if isinstance(body, dict):
        fields |= body
    return OtelRecord(trace=_trace_id(data), id=_id(_span_id(data)), events=[(str(name), fields)])


def _attributes(given: Data | Iterable[Data] | None) -> dict[str, Any]:
    if isinstance(given, Mapping):
        return dict(given)
    attributes = {}
    for attribute in given or ():
        value = attribute.get("value")
        if type(value) is dict:  # Jaeger's values are bare
            value = value.get("stringValue") or _value(value)
        attributes[attribute["key"]] = value
    return attributes


def _value(typed: Any) -> Any:
    """OTLP wraps each value in an object whose one key is its type."""
    if not typed:
        return None
    kind, value = next(iter(typed.items()))
    if kind.startswith("array"):
        return list(map(_value, value.get("values") or ()))
    if kind.startswith("kvlist"):
        return _attributes(value.get("values"))
    return int(value) if kind.startswith("int") else value


def _id(value: Any) -> str | None:
    """In hex, as OTLP asks. Protobuf's own JSON has base64, and the Python SDK a number or a prefix."""
    if isinstance(value, int):
        value = f"{value:016x}"
    elif value and _is_base64_id(value):
        value = b64decode(value).hex()
    return str(value).removeprefix("0x") if value and value.strip("0x") else None


def _time(value: Any) -> float | None:
    if isinstance(value, list):  # the JavaScript SDK's seconds and nanoseconds
        value = value[0] + value[1] / 1e9
    elif isinstance(value, str) and value.isdecimal():
        value = int(value)
    while isinstance(value, int | float) and _MOST_SECONDS <= value < _MOST_SECONDS**2:
        value /= 1000
    return seconds(value)
