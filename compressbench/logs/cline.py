"""A task of Cline 2: its messages in `api_conversation_history.json`, their usage in `ui_messages.json`.

Checkpoints are by `cline truncate`.
"""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

from compressbench.logs.base import Head, checked, folder_name, mended, model_call, note
from compressbench.logs.records import Records
from compressbench.message import Message, Origin, Usage
from compressbench.session.events import Call
from compressbench.session.session import Session
from compressbench.wire.content import json_object, part, whole
from compressbench.wire.foreign import from_any

Data = Mapping[str, Any]

HISTORY, REQUESTS, METADATA = "api_conversation_history", "ui_messages", "task_metadata"
_INPUT_COUNTS = ("tokensIn", "cacheReads", "cacheWrites")
_NO_REQUESTS = "Its ui_messages.json is missing, so the log does not tell cache reads from writes."
_is_result = re.compile(r"\[[^\n]*\] Result:").match
_is_injected = re.compile(
    r"\s*(<environment_details>|# TODO LIST|# task_progress|\[ERROR\] You did not)"
).match
_has_users_words = re.compile(r"<(task|feedback|answer|user_message)>\n").search
_FOLDER = re.compile(r"# Current (?:Working|Workspace) Directory \((.+)\) Files")


class _ClineRequest(NamedTuple):
    """`after` is the last message that there was when it began, and `deleted` the messages left out of it."""

    counts: Data
    time: float
    model: str | None
    after: int | None
    deleted: Sequence[int] | None


def sniff(record: Any) -> Head | None:
    """Also see `is_history`: a task's file has a fixed name."""
    match record:
        case {"role": "user", "content": [{"text": str(task)}, *others]} if task.startswith("<task>\n"):
            if any(str(part(block, "text")).startswith("<environment_details>") for block in others):
                return Head()
    return None


def is_history(path: Path) -> bool:
    return path.name.startswith(f"{HISTORY}.json")


def task_file(folder: Path, name: str) -> Path:
    plain, compressed = folder / f"{name}.json", folder / f"{name}.json.zst"
    return compressed if compressed.exists() and not plain.exists() else plain


def read(records: Records) -> Iterator[Session]:
    session, entries = Session(format="cline"), list(records)
    beside = {name: task_file(records.path.parent, name) for name in (REQUESTS, METADATA)}
    session.sources += (path.resolve() for path in beside.values())
    session.id = records.path.absolute().parent.name if is_history(records.path) else None
    if not (logged := _requests(beside[REQUESTS], beside[METADATA])):
        note(session, _NO_REQUESTS)
    requests, includes_cached = _by_reply(logged, entries), _includes_cached(logged)
    history: list[list[Message]] = []  # the messages of each entry
    deleted = None
    for at, entry in enumerate(records.cursor.over(entries, "message")):
        for request in requests[at]:
            if request.deleted and request.deleted != deleted:
                deleted = request.deleted
                _truncate(session, history, *deleted)
            model = part(entry, "modelInfo", "modelId") or request.model
            failed = request is not requests[at][-1]
            session.record(model_call(model, _usage(request, includes_cached), request.time, failed=failed))
        if entry["role"] == "assistant" and not requests[at]:
            session.record(_call_of(entry))
        history.append(list(map(checked, _messages(session, entry))))
        for message in history[-1]:
            session.append(message)
    for request in requests[len(entries)]:
        session.record(model_call(request.model, _usage(request, includes_cached), request.time, failed=True))
    session.project = _project(session)
    yield session


def _project(session: Session) -> str | None:
    folders = (_FOLDER.search(message.text) for message in session.nodes if message.origin == "injected")
    return next((folder_name(found[1]) for found in folders if found), None)


def _requests(path: Path, metadata: Path) -> list[_ClineRequest]:
    """The requests that have usage. A truncation is first noted on what follows its request's start."""
    if not path.exists():
        return []
    records, models, requests = Records(path), _models(metadata), []
    with records.cursor.locating_errors():
        for shown, following in pairwise([*records, dict[str, Any]()]):
            if shown.get("say") != "api_req_started":
                continue
            counts = json_object(shown.get("text") or "") or {}
            if not any(map(counts.get, _INPUT_COUNTS)):
                continue
            chosen = [model for since, model in models if since <= shown["ts"]] or [m for _, m in models[:1]]
            noted = following if following.get("say") not in (None, "api_req_started") else shown
            requests.append(
                _ClineRequest(
                    counts=counts,
                    time=shown["ts"] / 1000,
                    model=part(shown, "modelInfo", "modelId") or next(reversed(chosen), None),
                    after=shown.get("conversationHistoryIndex"),
                    deleted=noted.get("conversationHistoryDeletedRange"),
                )
            )
    return requests


def _models(path: Path) -> list[tuple[float, str]]:
    """Each model that was chosen, and since when. Older versions name the model only here."""
    if not path.exists():
        return []
    records = Records(path)
    with records.cursor.locating_errors():
        return [(use["ts"], use["model_id"]) for record in records for use in record.get("model_usage") or ()]


def _by_reply(requests: Sequence[_ClineRequest], entries: Sequence[Data]) -> dict[int, list[_ClineRequest]]:
    """The requests by the position of their reply. Those that got none are at the end."""
    replies = [at for at, entry in enumerate(entries) if entry["role"] == "assistant"]
    found = defaultdict(list)
    for number, request in enumerate(requests):
        reply = number if request.after is None else bisect_right(replies, request.after)
        found[replies[reply] if reply < len(replies) else len(entries)].append(request)
    return found


def _includes_cached(requests: Sequence[_ClineRequest]) -> bool:
    """`tokensIn` leaves cached tokens out, but not with every provider. Then it is never the smaller."""
    return all(sent >= read + written for sent, read, written in map(_input_counts, requests))


def _input_counts(request: _ClineRequest) -> list[int]:
    return [whole(request.counts.get(key)) or 0 for key in _INPUT_COUNTS]


def _usage(request: _ClineRequest, includes_cached: bool) -> Usage:
    counts = request.counts
    sent, read, written = _input_counts(request)
    return Usage(
        input_tokens=sent if includes_cached else sent + read + written,
        cache_read_tokens=read,
        cache_write_tokens=written,
        output_tokens=whole(counts.get("tokensOut")),
        cost=float(counts.get("cost") or 0) or None,
    )


def _call_of(reply: Data) -> Call:
    """From the reply's own counts, for want of its request."""
    tokens = part(reply, "metrics", "tokens") or {}
    sent = (whole(tokens.get("prompt")) or 0) + (whole(tokens.get("cached")) or 0)
    usage = Usage(input_tokens=sent or None, output_tokens=whole(tokens.get("completion")))
    time = (whole(reply.get("ts")) or 0) / 1000
    return model_call(part(reply, "modelInfo", "modelId"), usage, time or None)


def _truncate(session: Session, history: Sequence[Sequence[Message]], first: int, last: int) -> None:
    """Leave out these entries, both included.

    That parts a call from its result, as Cline itself does. It is no damage, and so gets no note.
    """
    kept = [message for entry in (*history[:first], *history[last + 1 :]) for message in entry]
    session.rewrite(mended(Session(), kept), by="cline truncate")


def _messages(session: Session, entry: Data) -> list[Message]:
    """One user's message holds results, the user's words and Cline's own, mostly as blocks of text."""
    if entry["role"] != "user" or isinstance(entry["content"], str):
        return from_any(entry)
    runs: list[tuple[Origin | None, list[Any]]] = []
    for block in entry["content"]:
        said = block.get("text") or ""
        if _is_result(said):
            runs.append(("observation", [block]))
        elif _is_injected(said):
            runs.append(("injected", [block]))
        elif runs and runs[-1][0] == "observation" and block["type"] != "tool_result":
            runs[-1][1].append(block)
        else:
            runs.append((None, [block]))
    messages = [
        _marked(message, origin)
        for origin, blocks in runs
        for message in from_any({"role": "user", "content": blocks})
    ]
    return _as_results(session.nodes[-1] if session.nodes else None, messages)


def _marked(message: Message, origin: Origin | None) -> Message:
    """What the user answers comes as a tool's result, and is a prompt all the same."""
    if message.role != "user" or (origin == "observation" and _has_users_words(message.text)):
        return message
    return replace(message, origin=origin)


def _as_results(reply: Message | None, messages: Sequence[Message]) -> list[Message]:
    """Results in text answer the reply's tool calls in order. Each call gets one, and those come first."""
    answered = {message.tool_call_id for message in messages}
    waiting = [call.id for call in reply.tool_calls if call.id not in answered] if reply else []
    results, others = [], []
    for message in messages:
        if message.origin == "observation" and waiting:
            results.append(replace(message, role="tool", origin=None, tool_call_id=waiting.pop(0)))
        elif message.role == "tool":
            results.append(message)
        else:
            others.append(message)
    empty = [Message("tool", tool_call_id=call, origin="injected") for call in waiting]
    return [*results, *empty, *others]
