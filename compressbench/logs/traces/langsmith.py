"""LangSmith's runs: flat or with `child_runs`, whole or as the client posts and then patches them."""

from collections.abc import Iterator, Mapping
from typing import Any

from compressbench.logs.base import seconds, text_or_none
from compressbench.logs.records import Records
from compressbench.logs.traces.bodies import BodyReader, read_reply
from compressbench.logs.traces.spans import Span, TraceFormat, optional_id, with_cost
from compressbench.message import Usage
from compressbench.wire.anthropic import usage_from_anthropic
from compressbench.wire.content import first_of, part
from compressbench.wire.langchain import langchain_fields, usage_from_langchain
from compressbench.wire.openai import usage_from_openai
from compressbench.wire.responses import usage_from_responses

Data = Mapping[str, Any]

_HOLDERS = ("runs", "post", "patch", "child_runs")


def _knows(record: Any) -> bool:
    return next(_runs(record), None) is not None


def _runs(value: Any, parent: Data | None = None) -> Iterator[Data]:
    if isinstance(value, list):
        for item in value:
            yield from _runs(item, parent)
    elif isinstance(value, dict):
        if "id" in value and value.keys() & {"run_type", "dotted_order"}:
            above = {"parent_run_id": parent["id"], "trace_id": parent["trace_id"]} if parent else {}
            given = {name: field for name, field in value.items() if field is not None}
            yield (parent := {"trace_id": value["id"], **above, **given})
        yield from _runs([value[name] for name in _HOLDERS if name in value], parent)


def _spans(records: Records, bodies: BodyReader) -> Iterator[Span]:
    kinds: dict[str, str] = {}  # a patch does not repeat its run's type
    for record in records:
        for run in _runs(record):
            kind = run.get("run_type") or kinds.get(str(run["id"]), "")
            kinds[str(run["id"])] = kind
            span = _span(run)
            if kind in ("llm", ""):
                _read_call(span, run, bodies)
            yield span


def _metadata(run: Data) -> Data:
    return part(run, "extra", "metadata") or run.get("metadata") or {}


def _span(run: Data) -> Span:
    """A run's own `session_id` is its project, and a conversation's id is in its metadata."""
    return Span(
        trace=str(run["trace_id"]),
        id=str(run["id"]),
        parent=optional_id(run.get("parent_run_id")),
        name=optional_id(run.get("name")),
        start=seconds(run.get("start_time")),
        end=seconds(run.get("end_time")),
        conversation=optional_id(first_of(_metadata(run), "thread_id", "session_id", "conversation_id")),
        is_call=run.get("run_type") == "llm",
        failed=bool(run.get("error")),
        format="langsmith",
    )


def _read_call(span: Span, run: Data, bodies: BodyReader) -> None:
    inputs, outputs = run.get("inputs") or {}, run.get("outputs") or {}
    settings = part(run, "extra", "invocation_params") or {}
    span.request, span.reply = bodies.request(inputs), read_reply(outputs or None)
    span.tools = bodies.tools(part(inputs, "tools") or settings.get("tools"))
    answered_by = part(outputs, "llm_output", "model_name") or outputs.get("model")
    asked_for = first_of({**settings, **inputs, **_metadata(run)}, "ls_model_name", "model", "model_name")
    span.model = text_or_none(answered_by) or text_or_none(asked_for)
    span.usage = with_cost(_usage(run, outputs), run.get("total_cost"))
    span.fill_from_response(part(_generated(outputs), "response_metadata") or outputs)


def _usage(run: Data, outputs: Data) -> Usage:
    """LangSmith's own counts include cached tokens. A provider's usage has that provider's meaning."""
    own = (
        _metadata(run).get("usage_metadata")
        or outputs.get("usage_metadata")
        or part(_generated(outputs), "usage_metadata")
    )
    if own:
        return usage_from_langchain(own)
    given = outputs.get("usage") or first_of(outputs.get("llm_output") or {}, "token_usage", "usage") or {}
    if "prompt_tokens" in given:
        return usage_from_openai(given)
    if "input_tokens" in given:
        return usage_from_responses(given) if "total_tokens" in given else usage_from_anthropic(given)
    totals = {
        "input_tokens": run.get("prompt_tokens") or None,
        "output_tokens": run.get("completion_tokens") or None,
        "input_token_details": run.get("prompt_token_details"),
        "output_token_details": run.get("completion_token_details"),
    }
    return usage_from_langchain(totals)


def _generated(outputs: Data) -> Data | None:
    match outputs:
        case {"generations": [[{"message": message}, *_], *_] | [{"message": message}, *_]}:
            return langchain_fields(message)
    return None


FORMAT = TraceFormat(_knows, _spans)
