"""LangChain's messages, as `messages_to_dict`, `dumpd` or `model_dump` writes them."""

from collections.abc import Iterator, Mapping
from typing import Any

from compressbench.logs.base import Head, checked, model_call
from compressbench.logs.message_list import lists, sniff_list
from compressbench.logs.records import Damage, Records
from compressbench.message import Usage
from compressbench.session.session import Session
from compressbench.wire.content import part, whole
from compressbench.wire.foreign import from_any

Data = Mapping[str, Any]

_TYPES = ("system", "human", "ai", "tool", "function", "chat", "remove")


def sniff(record: Any) -> Head | None:
    return sniff_list(record, _is_message)


def read(records: Records) -> Iterator[Session]:
    for entries in lists(records, _is_message):
        session = Session(format="langchain")
        for entry in entries:
            if not _is_message(entry):
                raise Damage("it is not a LangChain message")
            if (data := _fields(entry))["type"] != "remove":
                _add(session, data)
        yield session


def _fields(entry: Any) -> Any:
    return part(entry, "kwargs") or part(entry, "data") or entry


def _kind(data: Any) -> str:
    return str(part(data, "type")).removesuffix("MessageChunk").lower()


def _is_message(entry: Any) -> bool:
    data = _fields(entry)
    return _kind(data) in _TYPES and "content" in data and ("role" not in data or _kind(data) == "chat")


def _add(session: Session, data: Data) -> None:
    calls = [*(data.get("tool_calls") or ()), *(data.get("invalid_tool_calls") or ())]
    entry = {
        **(data.get("additional_kwargs") or {}),
        "role": data.get("role") or _kind(data),
        "content": data["content"],
        "name": data.get("name"),
        "tool_call_id": data.get("tool_call_id"),
        "isError": data.get("status") == "error",
        "tool_calls": [
            {"id": call["id"], "function": {"name": call["name"], "arguments": call["args"]}}
            for call in calls
        ],
    }
    for message in from_any(entry):
        if message.role == "assistant":
            about = data.get("response_metadata") or {}
            model = about.get("model_name") or about.get("model")
            session.record(
                model_call(model, _usage(data.get("usage_metadata") or {}), about.get("created_at"))
            )
        session.append(checked(message))


def _usage(data: Data) -> Usage:
    """Where Anthropic's writes are given by their life, `cache_creation` is 0."""
    details = data.get("input_token_details") or {}
    short, long = (whole(details.get(f"ephemeral_{life}_input_tokens")) for life in ("5m", "1h"))
    return Usage(
        input_tokens=whole(data.get("input_tokens")),
        cache_read_tokens=whole(details.get("cache_read")),
        cache_write_tokens=(short or 0) + (long or 0) or whole(details.get("cache_creation")),
        cache_write_1h_tokens=long,
        output_tokens=whole(data.get("output_tokens")),
        reasoning_tokens=whole(part(data, "output_token_details", "reasoning")),
    )
