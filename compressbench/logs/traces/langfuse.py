"""Langfuse's observations: as rows of an export, as a page of its API, or inside their trace."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import product, takewhile
from typing import Any

from compressbench.logs.base import seconds
from compressbench.logs.records import Records
from compressbench.logs.traces.bodies import (
    UNREADABLE,
    BodyReader,
    entries_of,
    is_tool_schema,
    json_entry,
    read_reply,
)
from compressbench.logs.traces.spans import Span, TraceFormat, optional_id, with_cost
from compressbench.message import Usage
from compressbench.wire.content import first_of, json_value, part, whole
from compressbench.wire.openai import usage_from_openai, with_tier
from compressbench.wire.responses import usage_from_responses

Data = Mapping[str, Any]

_TYPES = "GENERATION SPAN EVENT AGENT TOOL CHAIN RETRIEVER EVALUATOR EMBEDDING GUARDRAIL".split()  # noqa: SIM905
_HOLDERS = ("trace", "traces", "observations", "data")
_is_no_count = re.compile("priority|flex|Cost").search
_is_other_input = re.compile("input(?!.*(cache|ephemeral))").match


def _knows(record: Any) -> bool:
    return next(filter(_is_observation, _rows(record)), None) is not None


def _is_observation(row: Data) -> bool:
    return row.get("type") in _TYPES and ("traceId" in row or "trace_id" in row)


def _rows(value: Any) -> Iterator[Data]:
    """The observations and traces in it, and whatever holds them."""
    if isinstance(value, list):
        for item in value:
            yield from _rows(item)
    elif isinstance(value, dict):
        yield value
        yield from _rows([value[name] for name in _HOLDERS if name in value])


def _spans(records: Records, bodies: BodyReader) -> Iterator[Span]:
    for record in records:
        for row in _rows(record):
            conversation = optional_id(first_of(row, "sessionId", "session_id"))
            if _is_observation(row):
                yield _observation(row, conversation, bodies)
            elif conversation and "id" in row:
                yield Span(trace=str(row["id"]), id="trace", conversation=conversation)


def _observation(row: Data, conversation: str | None, bodies: BodyReader) -> Span:
    span = Span(
        trace=optional_id(first_of(row, "traceId", "trace_id")) or object(),
        id=optional_id(row.get("id")) or object(),
        parent=optional_id(first_of(row, "parentObservationId", "parent_observation_id")),
        name=str(row.get("name")),
        start=seconds(first_of(row, "startTime", "start_time")),
        end=seconds(first_of(row, "endTime", "end_time")),
        conversation=conversation,
        is_call=row["type"] == "GENERATION",
        failed=row.get("level") == "ERROR",
        model=first_of(row, "model", "providedModelName", "provided_model_name"),
        format="langfuse",
    )
    if span.is_call:
        details = first_of(row, "usageDetails", "usage_details", "usage") or {
            "input": first_of(row, "inputUsage", "promptTokens"),
            "output": first_of(row, "outputUsage", "completionTokens"),
        }
        cost = first_of(row, "totalCost", "total_cost", "calculatedTotalCost")
        span.usage = with_cost(_usage(json_value(details)), cost)
        _read_text(span, row.get("input"), row.get("output"), bodies)
        for name in ("metadata", "modelParameters", "model_parameters"):
            span.fill_from_response(json_value(row.get(name)))
    return span


def from_attributes(attributes: Data, bodies: BodyReader) -> Span:
    """What the SDK's own attributes on an OpenTelemetry span say of a call."""
    details = json_value(attributes.get("langfuse.observation.usage_details") or {})
    span = Span(trace=None, id=None, usage=_usage(details), format="langfuse")
    sent, reply = attributes.get("langfuse.observation.input"), attributes.get("langfuse.observation.output")
    _read_text(span, sent, reply, bodies)
    return span


def _read_text(span: Span, request: Any, reply: Any, bodies: BodyReader) -> None:
    span.reply, request = read_reply(_decoded(reply)), _decoded(request)
    with suppress(*UNREADABLE):
        if isinstance(request, dict):
            span.tools = bodies.tools(request.get("tools"))
        elif request:
            request = entries_of(request)
            last = (part(json_entry(entry), "content") for entry in reversed(request))
            span.tools = bodies.tools(list(takewhile(is_tool_schema, last))[::-1])
        span.request = bodies.request(request)


def _decoded(value: Any) -> Any:
    """A download from the web page has JSON in a string in a string. A list is left for `entries_of`."""
    for opening in '"{':
        if isinstance(value, str) and value.startswith(opening):
            value = json_value(value)
    return value


def _usage(details: Data) -> Usage:
    """The SDK also takes OpenAI's usage as it is."""
    if "prompt_tokens" in details:
        return usage_from_openai(details)
    if isinstance(details.get("input_tokens_details"), dict):
        return usage_from_responses(details)
    # A tier's tokens are also under another key, and the oldest form has costs among its counts.
    counts = {name: whole(value) or 0 for name, value in details.items() if not _is_no_count(name)}
    usage = _own_usage(counts)
    for tier in ("priority", "flex"):
        if f"input_{tier}" in details:
            read = whole(details.get(f"input_{tier}_cache_read"), usage.cache_read_tokens)
            return with_tier(replace(usage, cache_read_tokens=read), tier)
    return usage


def _own_usage(counts: dict[str, int]) -> Usage:
    """In Langfuse each token is under one key, so `input` leaves out cached tokens and `output` reasoning.

    Older integrations counted those in both, which the total shows.
    """
    fresh = counts.pop("input", 0) or counts.pop("input_tokens", 0)
    said = counts.pop("output", 0) or counts.pop("output_tokens", 0)
    read = _sum(counts, "cache_read", "cached")
    written = _sum(counts, "ephemeral") or _sum(counts, "cache_creation", "cache_write")
    others = (count for name, count in counts.items() if _is_other_input(name))
    sent = fresh + sum(filter(None, (read, written, *others)))
    if not sent:
        return Usage()
    output = said + (_sum(counts, "output") or 0)
    inputs = [sent, fresh] if 2 * fresh >= sent else [sent]
    readings = (pair for pair in product(inputs, (output, said)) if sum(pair) == counts.get("total"))
    sent, output = next(readings, (sent, output))
    return Usage(
        input_tokens=sent,
        cache_read_tokens=read,
        cache_write_tokens=written,
        cache_write_1h_tokens=_sum(counts, "_1h"),
        output_tokens=output,
        reasoning_tokens=_sum(counts, "reasoning"),
    )


def _sum(counts: Mapping[str, int], *words: str) -> int | None:
    """Of the counts with one of these words in their names. None if there is none."""
    found = [count for name, count in counts.items() if any(word in name for word in words)]
    return sum(found) if found else None


FORMAT = TraceFormat(_knows, _spans)
