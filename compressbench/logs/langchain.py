"""LangChain's messages, as `messages_to_dict`, `dumpd` or `model_dump` writes them."""

from collections.abc import Iterator, Mapping
from typing import Any

from compressbench.logs.base import Head, checked, model_call, start_from_summary
from compressbench.logs.message_list import lists, sniff_list
from compressbench.logs.records import Damage, Records
from compressbench.session.session import Session
from compressbench.wire.langchain import from_langchain, langchain_fields, usage_from_langchain

Data = Mapping[str, Any]


def sniff(record: Any) -> Head | None:
    return sniff_list(record, _is_message)


def read(records: Records) -> Iterator[Session]:
    for entries in lists(records, _is_message):
        session = Session(format="langchain")
        for entry in entries:
            if (data := langchain_fields(entry)) is None:
                raise Damage("it is not a LangChain message")
            if data["type"] != "remove":
                _add(session, data)
        yield session


def _is_message(entry: Any) -> bool:
    return langchain_fields(entry) is not None


def _add(session: Session, data: Data) -> None:
    for message in from_langchain(data):
        if message.role == "assistant":
            about = data.get("response_metadata") or {}
            model = about.get("model_name") or about.get("model")
            usage = usage_from_langchain(data.get("usage_metadata") or {})
            session.record(model_call(model, usage, about.get("created_at")))
        if message.is_pinned:
            start_from_summary(session, checked(message), by="langchain compact")
        else:
            session.append(checked(message))
