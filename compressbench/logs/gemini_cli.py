"""Gemini CLI's chat logs: one JSON object, or a header and then a line for each change.

Checkpoints are by `gemini-cli rewind` or `rewrite`.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from compressbench.logs.base import (
    Head,
    Turns,
    checked,
    mended,
    model_call,
    note,
    request_time,
    text,
    text_or_none,
)
from compressbench.logs.records import Records
from compressbench.message import Message, Usage
from compressbench.session.events import NO_USAGE
from compressbench.session.session import Session
from compressbench.wire.content import whole
from compressbench.wire.foreign import from_any

Data = Mapping[str, Any]

_FOR_THE_SCREEN = ("info", "warning", "error")


def sniff(record: Any) -> Head | None:
    match record:
        case {"sessionId": session, "projectHash": _}:
            return Head(text_or_none(session))
        case {"type": "gemini", "id": _, "content": _}:  # the header is lost
            return Head()
    return None


def read(records: Records) -> Iterator[Session]:
    cursor = records.cursor
    lines = [(cursor.number, line) for line in records]
    # A reply is written again once its tools have run, so each is read in its last form.
    final = {line["id"]: line for cursor.number, line in lines if "type" in line}
    reader = _GeminiReader()
    for cursor.number, line in lines:
        if "type" in line:
            reader.add(final[line["id"]])
        elif "$rewindTo" in line:
            reader.rewind(line["$rewindTo"])
        elif "$patch" in line:
            note(reader.session, "Gemini CLI edited its history; here the messages stay as first written.")
        elif (listed := line.get("$set", line).get("messages")) is not None:
            for entry in cursor.over(listed, "message"):
                reader.add(final.get(entry["id"], entry))
            reader.show([entry["id"] for entry in listed], by="gemini-cli rewrite")
    reader.turns.flush(followed=False)
    yield reader.session


class _GeminiReader:
    def __init__(self) -> None:
        self.session = Session(format="gemini-cli")
        self.turns = Turns(self.session)
        self.messages: dict[str, list[Message]] = {}
        self.shown: list[str] = []
        self.answered: set[str | None] = set()
        self.sent: Any = None

    def add(self, entry: Data) -> None:
        if entry["id"] in self.messages:
            return
        messages: list[Message] = []
        if (kind := text(entry["type"])) == "gemini":
            self.turns.flush(followed=True)
            time = request_time(self.sent, entry.get("timestamp"))
            self.session.record(model_call(entry.get("model"), _usage(entry.get("tokens") or {}), time))
            messages = _reply(entry)
            self.answered = {message.tool_call_id for message in messages if message.role == "tool"}
            self.sent = [entry, *(entry.get("toolCalls") or ())][-1].get("timestamp")
        elif kind == "user":  # newer builds repeat a reply's results here
            read = from_any({"role": "user", "content": _parts(entry["content"])})
            messages = [message for message in read if message.tool_call_id not in self.answered]
            self.sent = entry.get("timestamp")
        elif kind not in _FOR_THE_SCREEN:
            self.session.skipped[kind] += 1
        self.messages[entry["id"]] = messages = list(map(checked, messages))
        self.shown.append(entry["id"])
        for message in messages:
            self.turns.add(message)

    def rewind(self, first_dropped: str) -> None:
        kept = self.shown.index(first_dropped) if first_dropped in self.shown else 0
        self.show(self.shown[:kept], by="gemini-cli rewind")

    def show(self, ids: list[str], *, by: str) -> None:
        if ids != self.shown:
            self.turns.flush(followed=True)
            messages = (message for key in ids for message in self.messages[key])
            self.session.rewrite(mended(self.session, messages), by=by)
            self.shown = ids


def _parts(content: Any) -> list[Any]:
    return content if isinstance(content, list) else [content] if content else []


def _reply(entry: Data) -> list[Message]:
    """The reply and its results, which the log keeps inside it."""
    calls, parts = entry.get("toolCalls") or (), _parts(entry.get("content"))
    if calls:
        parts = [item for item in parts if isinstance(item, str) or "functionCall" not in item]
    (reply,) = from_any(
        {"role": "assistant", "content": [*parts, *({"functionCall": call} for call in calls)]}
    )
    thoughts = (f"{thought['subject']}\n{thought['description']}" for thought in entry.get("thoughts") or ())
    messages = [replace(reply, reasoning=reply.reasoning or "\n".join(thoughts))]
    for call, named in zip(calls, reply.tool_calls, strict=False):
        if call.get("result"):  # the function's response, and then any files that it read
            first, *others = from_any({"role": "user", "content": _parts(call["result"])})
            is_error = first.is_error or call.get("status") in ("error", "cancelled")
            messages.append(replace(first, role="tool", tool_call_id=named.id, is_error=is_error))
            messages += (
                replace(other, role="user", tool_call_id=None, origin="observation") for other in others
            )
    return messages


def _usage(tokens: Data) -> Usage:
    """Here `output` leaves out the reasoning, and `input` what the provider's own tools added."""
    sent, output, thoughts, tool = (
        whole(tokens.get(key)) or 0 for key in ("input", "output", "thoughts", "tool")
    )
    if not sent:
        return NO_USAGE
    return Usage(
        input_tokens=sent + tool,
        cache_read_tokens=whole(tokens.get("cached")),
        output_tokens=output + thoughts,
        reasoning_tokens=thoughts,
    )
