"""What a log format is, and the steps that readers share to turn records into a session.

Values are checked as they are read, so that damage cannot surface later and far from its cause.
"""

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path, PureWindowsPath
from typing import Any, Protocol

from compressbench.logs.records import Damage, Records, check_depth
from compressbench.message import Message, Usage
from compressbench.session.edits import system_length
from compressbench.session.events import (
    NO_USAGE,
    Call,
    CompactionEnd,
    CompactionStart,
    CompactionSummary,
    OfferTools,
)
from compressbench.session.session import Session
from compressbench.wire.anthropic import usage_from_anthropic
from compressbench.wire.foreign import with_blocks_as_text
from compressbench.wire.openai import tool_from_openai

COPIED = "Replies that are copies of earlier ones, as in a fork, are in the history but are not calls."
NO_SUMMARY = "A compaction's summary cannot be read from this log, so its checkpoint is empty."
is_session_id = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}").fullmatch
_LIST_ITEM = re.compile(r"^- (\w[\w:.@/-]*?)(?:: |$)", re.MULTILINE)
_is_status = re.compile(r"[\w ()-]{1,40}").fullmatch
_MAX_TOKENS = 10**12
_MAX_SECONDS = 10**11
_MAX_WAIT_SECONDS = 600
_CONTEXT_ITERATIONS = ("message", "fallback_message")
_PURPOSES = {"compaction": "summary", "advisor_message": "advisor"}


@dataclass(frozen=True, slots=True)
class Head:
    """What a log's opening says about it.

    Attributes:
        id: The session's id.
        parent: For a subagent's log, the id of the session that started it.
        origin: The id of a session whose lines this one starts with, as unmarked copies.
        opening: An id that all such copies of one conversation share.
        is_document: Whether this one record is a whole conversation.
    """

    id: str | None = None
    parent: str | None = None
    origin: str | None = None
    opening: str | None = None
    is_document: bool = False


DOCUMENT = Head(is_document=True)


class LogFormat(Protocol):
    """A module with these two functions, listed in `read.FORMATS`."""

    def sniff(self, record: Any) -> Head | None:
        """A head if this record, one of a file's first, shows that the file is in this format."""

    def read(self, records: Records) -> Iterator[Session]:
        """The file's sessions. It may take each record's shape on trust: errors are given their place."""


def text_or_none(value: Any) -> str | None:
    return value if isinstance(value, str) else None


def file_stem(file: Path) -> str:
    return Path(file.name.removesuffix(".zst").removesuffix(".zstd")).stem


def folder_name(path: Any) -> str | None:
    """The last name of a folder, whichever system wrote its path. The rest of a path can be private."""
    return (PureWindowsPath(path).name or None) if isinstance(path, str) else None


def outcome_of(*candidates: Any) -> float | str | None:
    """The first that is a reward, a pass or failure, or a short word for how a run ended."""
    for value in candidates:
        if isinstance(value, int | float) and math.isfinite(value):
            return float(value)
        if isinstance(value, str) and _is_status(value):
            return value
    return None


def text(value: Any) -> str:
    if not isinstance(value, str):
        raise Damage(f"a field must be text, not {type(value).__name__}")
    return value


def checked(message: Message) -> Message:
    """The message with its fields checked, and with any block that is not media as text."""
    if not (type(message.text) is type(message.reasoning) is type(message.tool_call_id or "") is str):
        raise Damage("a message's text, reasoning and id must be text")
    for call in message.tool_calls:
        if not (type(call.id) is type(call.name) is type(call.arguments) is str):
            raise Damage("a tool call's id, name and arguments must be text")
    if message.attachments or message.native:
        check_depth([*message.attachments, message.native])
    return with_blocks_as_text(message) if message.attachments else message


def anthropic_calls(model: Any, usage: Mapping[str, Any], time: Any) -> list[Call]:
    """The calls that one request was billed for, with the agent's own last.

    The server can sample several times. The last pass that answers has the size of the context, and the
    request's own counts are a sum that leaves out compactions and advisors.
    """
    if not (passes := usage.get("iterations")):
        return [model_call(model, usage_from_anthropic(usage), time)]
    where = {"inference_geo": usage.get("inference_geo")}
    answers = [entry for entry in passes if entry.get("type") in _CONTEXT_ITERATIONS]
    calls = [
        model_call(
            entry.get("model") or model,
            usage_from_anthropic(
                {**where, **entry, "speed": entry.get("type") != "advisor_message" and usage.get("speed")}
            ),
            time,
            purpose=_PURPOSES.get(entry.get("type"), "iteration"),
        )
        for entry in passes
        if not answers or entry is not answers[-1]
    ]
    if len(answers) == 1:
        usage = {**usage, **answers[0]}
    elif answers:
        usage = {**where, **answers[-1], "speed": usage.get("speed")}
    return [*calls, model_call(usage.get("model") or model, usage_from_anthropic(usage), time)]


def request_time(last_input: Any, reply: Any) -> float | None:
    """When a request was sent: as its last input was logged, unless the reply came far too late for that."""
    sent, answered = seconds(last_input), seconds(reply)
    if sent is None or answered is None:
        return sent or answered
    return sent if 0 <= answered - sent <= _MAX_WAIT_SECONDS else answered


def model_call(model: Any, usage: Usage = NO_USAGE, time: Any = None, **more: Any) -> Call:
    if max(usage.input_tokens or 0, usage.cache_read_tokens or 0, usage.output_tokens or 0) > _MAX_TOKENS:
        raise Damage("a token count is impossibly large")
    if usage.cost is not None and not 0 <= usage.cost < math.inf:
        raise Damage("a call's cost is negative or not finite")
    return Call(model=text(model) if model else None, usage=usage, time=seconds(time), **more)


def seconds(time: Any) -> float | None:
    """Seconds since the epoch, from a number of them or an ISO 8601 time, which is UTC unless it says."""
    if not isinstance(time, str):
        return float(time) if type(time) in (int, float) and 0 <= time < _MAX_SECONDS else None
    try:
        moment = datetime.fromisoformat(time)
    except ValueError:
        return None
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def offer_tools(session: Session, schemas: Iterable[Any]) -> None:
    """Record the tools, if they differ from those on offer."""
    tools = tuple(map(tool_from_openai, schemas))
    if tools != session.tools:
        for tool in tools:
            text(tool.name), text(tool.description)
            check_depth(tool.parameters.values())
        session.record(OfferTools(tools))


def list_items(listing: str, names: Any = None) -> dict[str, str]:
    """The items of a list such as "- name: what it does", each as written, by name.

    Where the log gives the `names`, any other line of that form belongs to the item before it.
    """
    starts = [item for item in _LIST_ITEM.finditer(listing) if not names or item[1] in names]
    ends = [*(start.start() for start in starts[1:]), len(listing)]
    return {item[1]: listing[item.start() : end] for item, end in zip(starts, ends, strict=False)}


def note(session: Session, remark: str) -> None:
    if remark not in session.notes:
        session.notes.append(remark)


def paired(session: Session, turn: Sequence[Message], *, followed: bool) -> list[Message]:
    """A reply and what came before the next one, in the order that a provider accepts.

    Logs are written as things happen, and harnesses mend the order when they send. A call stays
    unanswered only if nothing has `followed` it.
    """
    waiting = [call.id for call in turn[0].tool_calls] if turn else []
    if waiting and waiting == [message.tool_call_id for message in turn[1:]]:
        return list(turn)
    head = list(turn[:1]) if waiting else []
    rest = []
    for message in turn[len(head) :]:
        if message.role != "tool":
            rest.append(message)
        elif message.tool_call_id in waiting:
            waiting.remove(message.tool_call_id)
            head.append(message)
        else:
            note(session, "A tool result whose call is not in the log was kept as an observation.")
            rest.append(replace(message, role="user", tool_call_id=None, origin="observation"))
    if waiting and (followed or rest):
        note(session, "A tool call whose result is not in the log was given an empty one.")
        head += (Message("tool", tool_call_id=call, is_error=True, origin="injected") for call in waiting)
    return head + rest


def mended(session: Session, messages: Iterable[Message]) -> list[Message]:
    """A whole context, with every call paired."""
    turns: list[list[Message]] = [[]]
    for message in messages:
        if message.role == "assistant":
            turns.append([])
        turns[-1].append(message)
    return [message for turn in turns for message in paired(session, turn, followed=True)]


class Turns:
    """Appends messages a turn at a time, so that each reply's results can be put behind it."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._turn: list[Message] = []

    def add(self, message: Message) -> None:
        if message.role == "assistant":
            self.flush(followed=True)
        self._turn.append(message)

    def flush(self, *, followed: bool) -> None:
        for message in paired(self._session, self._turn, followed=followed):
            self._session.append(message)
        self._turn = []


def set_system(session: Session, prompt: str, *, had_one: bool, by: str) -> None:
    """Put a system prompt first. If the session `had_one`, this replaces it."""
    if session.nodes:
        session.replace(0, int(had_one), [Message("system", prompt)], by=by)
    else:
        session.append(Message("system", prompt))


def start_from_summary(session: Session, summary: Message, *, by: str) -> None:
    """A compaction that keeps only the system prompt."""
    system = session.messages[: system_length(session.messages)]
    compact(session, [*system, replace(summary, origin="checkpoint")], summary=summary.text, by=by)


def compact(
    session: Session,
    surface: Sequence[Message],
    *,
    summary: str,
    by: str,
    call: Call | None = None,
    manual: bool = False,
) -> None:
    """Record a compaction that leaves `surface`. Messages at either end that did not change stay in place."""
    old = session.messages
    shared = min(len(old), len(surface))
    head = next((at for at in range(shared) if old[at] != surface[at]), shared)
    tail = next((at for at in range(shared - head) if old[-1 - at] != surface[-1 - at]), shared - head)
    # An unreadable summary is empty, and so equals the last one. It is new all the same.
    if summaries := [at for at, message in enumerate(surface) if message.origin == "checkpoint"]:
        head, tail = min(head, summaries[-1]), min(tail, len(surface) - summaries[-1] - 1)
    bracket = f"compaction-{len(session.checkpoints) + 1}"
    session.end_round()
    session.record(CompactionStart(bracket, manual))
    if call:
        session.record(call)
    if summary:
        session.record(CompactionSummary(bracket, summary, call.model if call else None))
    else:
        note(session, NO_SUMMARY)
    session.replace(head, len(old) - tail, surface[head : len(surface) - tail], by=by)
    session.record(CompactionEnd(bracket))


def add_thread(session: Session, name: str, thread: Session) -> None:
    """Add a subagent's conversation, and those of its own subagents beside it."""
    nested, thread.threads = thread.threads, {}
    for wanted, member in [(name, thread), *nested.items()]:
        member.name, copies = wanted, 1
        while member.name in session.threads:
            copies += 1
            member.name = f"{wanted} ({copies})"
        session.threads[member.name] = member
