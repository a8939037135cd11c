"""What `opencode export` writes: a session's messages, each as parts. A tool's call and result are one part.

Checkpoints are by `opencode compact` or `prune`.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from compressbench.logs.base import Head, checked, compact, folder_name, model_call, text, text_or_none
from compressbench.logs.records import Records
from compressbench.message import Message, ToolCall, Usage
from compressbench.session.events import NO_USAGE, Call
from compressbench.session.session import Session
from compressbench.wire.content import as_text, merged, part, whole

Data = Mapping[str, Any]

_CLEARED = "[Old tool result content cleared]"


def sniff(record: Any) -> Head | None:
    match record:
        case {"info": {"id": str(session)} as info, "messages": [{"info": _, "parts": _}, *_]}:
            return Head(session, parent=text_or_none(info.get("parentID")), is_document=True)
    return None


def read(records: Records) -> Iterator[Session]:
    for export in records:
        reader = _OpenCodeReader(export["info"])
        for entry in records.cursor.over(export["messages"], "message"):
            reader.take(entry["info"], entry["parts"])
        yield reader.session


class _OpenCodeReader:
    def __init__(self, info: Data) -> None:
        self.session = Session(format="opencode")
        self.session.id = text_or_none(info.get("id"))
        self.session.project = folder_name(info.get("directory"))
        self.session.program.version = text_or_none(info.get("version"))
        self.pruned: dict[str | None, float] = {}  # when each result was cleared, by its call
        self.starts: dict[str | None, int] = {}  # the first node of each message
        self.compaction: Data = {}

    def take(self, info: Data, parts: Sequence[Data]) -> None:
        self.starts[info.get("id")] = len(self.session.nodes)
        if info["role"] == "user":
            self._prompt(parts)
        elif info.get("summary") is True:
            self._compact(info, parts)
        else:
            for step in _steps(parts):
                self._reply(info, step)

    def _prompt(self, parts: Sequence[Data]) -> None:
        for one in parts:
            if one["type"] == "compaction":
                self.compaction = one
            elif one["type"] == "text" and not one.get("ignored"):
                message = Message("user", one["text"], origin="injected" if one.get("synthetic") else None)
                self.session.append(checked(message))
            elif one["type"] == "file" and _is_media(one):  # a text file follows as synthetic text
                self.session.append(checked(Message("user", attachments=(_attachment(one),))))

    def _reply(self, info: Data, parts: Sequence[Data]) -> None:
        said = list(filter(None, map(_said, parts)))
        finish = parts[-1] if parts and parts[-1]["type"] == "step-finish" else info
        call = _call(info, finish, failed=not said)
        if call.usage.input_tokens or (said and not _ran_no_model(parts)):
            self._prune(call.time or 0)
            self.session.record(call)
        if said:
            self.session.append(checked(merged(said)))
        for one in parts:
            if one["type"] == "tool":
                self.session.append(checked(_result(one)))
                if cleared := _seconds(part(one, "state", "time", "compacted")):
                    self.pruned[one["callID"]] = cleared

    def _prune(self, now: float) -> None:
        """An export keeps the text of a cleared result, with the time from which it was no longer sent."""
        if due := {call for call, cleared in self.pruned.items() if cleared <= now}:
            self.pruned = {call: cleared for call, cleared in self.pruned.items() if call not in due}
            surface = [_cleared(one) if one.tool_call_id in due else one for one in self.session.messages]
            self.session.rewrite(surface, by="opencode prune")

    def _compact(self, info: Data, parts: Sequence[Data]) -> None:
        session, call = self.session, _call(info, info, purpose="summary")
        summary = "\n".join(text(one["text"]) for one in parts if one["type"] == "text")
        if info.get("error") or not summary:
            if call.usage.input_tokens:
                session.record(call)
            return
        first_kept = self.starts.get(self.compaction.get("tail_start_id") or "", len(session.nodes))
        kept = [session.nodes[node] for node in session.surface if session.originals(node)[0] >= first_kept]
        surface = [Message("user", summary, origin="checkpoint"), *kept]
        manual = self.compaction.get("auto") is False
        compact(session, surface, summary=summary, by="opencode compact", call=call, manual=manual)


def _steps(parts: Sequence[Data]) -> list[list[Data]]:
    """The parts of each model call. Older versions put all of a turn's calls in one message."""
    steps: list[list[Data]] = [[]]
    for one in parts:
        if one["type"] in ("text", "reasoning", "tool", "step-start", "step-finish"):
            steps[-1].append(one)
        if one["type"] == "step-finish":
            steps.append([])
    return list(filter(None, steps)) or [[]]


def _ran_no_model(parts: Sequence[Data]) -> bool:
    """A command that the user ran is written as a reply with only a tool."""
    return all(one["type"] == "tool" for one in parts)


def _said(one: Data) -> Message | None:
    match one["type"]:
        case "text":
            return Message("assistant", one["text"])
        case "reasoning":
            return Message("assistant", reasoning=one["text"])
        case "tool":
            arguments = as_text(part(one, "state", "input") or {})
            return Message("assistant", tool_calls=(ToolCall(one["callID"], one["tool"], arguments),))
    return None


def _result(one: Data) -> Message:
    state = one["state"]
    return Message(
        "tool",
        state.get("output") or state.get("error") or "",
        tool_call_id=one["callID"],
        is_error=state["status"] != "completed",
        attachments=tuple(map(_attachment, state.get("attachments") or ())),
    )


def _cleared(result: Message) -> Message:
    return replace(result, text=_CLEARED, attachments=())


def _is_media(file: Data) -> bool:
    return not str(file.get("mime")).startswith(("text/", "application/x-directory"))


def _attachment(file: Data) -> Data:
    return {"type": "file", "mime": file.get("mime"), "url": file.get("url")}


def _call(info: Data, counted: Data, **more: Any) -> Call:
    usage = _usage(counted.get("tokens") or {}, counted.get("cost"))
    return model_call(info.get("modelID"), usage, _seconds(part(info, "time", "created")), **more)


def _seconds(milliseconds: Any) -> float | None:
    time = whole(milliseconds)
    return None if time is None else time / 1000


def _usage(tokens: Data, cost: Any) -> Usage:
    """`input` leaves out cached tokens. `total` shows whether `output` leaves out reasoning."""
    read, written = (whole(part(tokens, "cache", key)) or 0 for key in ("read", "write"))
    fresh, output, reasoning = (whole(tokens.get(key)) or 0 for key in ("input", "output", "reasoning"))
    if not (sent := fresh + read + written):
        return NO_USAGE
    if reasoning > output or tokens.get("total") == sent + output + reasoning:
        output += reasoning
    return Usage(
        input_tokens=sent,
        cache_read_tokens=read,
        cache_write_tokens=written,
        output_tokens=output,
        reasoning_tokens=reasoning,
        cost=float(cost or 0) or None,
    )
