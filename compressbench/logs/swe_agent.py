"""SWE-agent's trajectories.

Each further `agent` in the history is a thread.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from compressbench.logs.base import DOCUMENT, Head, add_thread, checked, folder_name, outcome_of, text
from compressbench.logs.records import Cursor, Records
from compressbench.session.events import Call
from compressbench.session.session import Session
from compressbench.wire.content import json_value, part, whole
from compressbench.wire.openai import from_openai


def sniff(record: Any) -> Head | None:
    return DOCUMENT if isinstance(record, dict) and {"history", "trajectory"} <= record.keys() else None


def read(records: Records) -> Iterator[Session]:
    for data in records:
        yield _trajectory(data, records.cursor)


def _trajectory(data: Mapping[str, Any], cursor: Cursor) -> Session:
    agents: dict[str, Session] = {}
    for entry in cursor.over(data["history"], "message"):
        session = agents.setdefault(text(entry.get("agent") or "main"), Session(format="swe-agent"))
        _add_entry(session, entry)
    main = agents.pop(next(iter(agents))) if agents else Session(format="swe-agent")
    for name, thread in agents.items():
        add_thread(main, name, thread)
    main.outcome = outcome_of(part(data, "info", "exit_status"))
    folders = (part(json_value(part(step, "state")), "working_dir") for step in data["trajectory"])
    main.project = folder_name(next(filter(None, folders), None))
    totals = (data.get("info") or {}).get("model_stats") or {}
    if whole(totals.get("tokens_sent")):
        main.notes.append("The log has no usage for each call, only a total.")
    if "last_n_observations" in str(data.get("replay_config")):
        main.notes.append("SWE-agent hid old observations from the model; here they stay in its requests.")
    return main


def _add_entry(session: Session, entry: Mapping[str, Any]) -> None:
    call_ids = entry.get("tool_call_ids") or [entry.get("tool_call_id")]
    message = checked(from_openai({**entry, "tool_call_id": call_ids[0]}))
    last = session.nodes[-1] if session.nodes else None
    if entry.get("is_demo"):
        message = replace(message, origin="injected")
    elif message.role == "assistant":
        session.record(Call())
    elif message.role == "user" and last and last.role == "assistant" and not last.origin:
        message = replace(message, origin="observation")
    session.append(message)
