"""pydantic-ai's messages, as `all_messages_json` writes them."""

from collections.abc import Iterator, Mapping
from typing import Any

from compressbench.logs.base import Head, checked, model_call, set_system, start_from_summary, text
from compressbench.logs.message_list import lists, sniff_list
from compressbench.logs.records import Records
from compressbench.session.session import Session
from compressbench.wire.content import part
from compressbench.wire.pydantic_ai import from_pydantic_ai, usage_from_pydantic_ai

Data = Mapping[str, Any]


def sniff(record: Any) -> Head | None:
    return sniff_list(record, _is_message)


def _is_message(entry: Any) -> bool:
    return part(entry, "kind") in ("request", "response") and "parts" in entry


def read(records: Records) -> Iterator[Session]:
    for entries in lists(records, _is_message):
        session, instructions, sent = Session(format="pydantic-ai"), None, None
        for entry in entries:
            if entry["kind"] == "response":
                _add_response(
                    session, entry, entry.get("request_timestamp") or sent or entry.get("timestamp")
                )
                continue
            sent = entry.get("timestamp")
            if (wanted := entry.get("instructions") or instructions) != instructions:
                set_system(session, text(wanted), had_one=bool(instructions), by="pydantic-ai system-prompt")
                instructions = wanted
            for message in from_pydantic_ai(entry).values():
                session.append(checked(message))
        yield session


def _add_response(session: Session, entry: Data, time: Any) -> None:
    *summaries, reply = from_pydantic_ai(entry).values()
    for summary in summaries:
        start_from_summary(session, checked(summary), by="pydantic-ai compact")
    usage = usage_from_pydantic_ai(entry.get("usage") or {})
    session.record(model_call(entry.get("model_name"), usage, time))
    session.append(checked(reply))
