"""Lists of messages or of Responses items: bare, as a request body, or as a harness logs them.

A file may hold many, as a JSON array or one a line.

An object holds its list as `messages`, `input`, `contents` or `traj`, and may have `system`, `tools` and
`response`.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby, takewhile
from typing import Any

from compressbench.logs.base import (
    DOCUMENT,
    Head,
    anthropic_calls,
    checked,
    folder_name,
    model_call,
    offer_tools,
    outcome_of,
    start_from_summary,
)
from compressbench.logs.records import Cursor, Records
from compressbench.message import Message
from compressbench.session.events import Call
from compressbench.session.session import Session
from compressbench.wire.content import part, without_markers
from compressbench.wire.foreign import ANTHROPIC_BLOCKS, from_any, provider_summary
from compressbench.wire.openai import usage_from_openai, with_tier
from compressbench.wire.responses import from_responses, reply_from_responses, usage_from_responses

Data = Mapping[str, Any]
IsEntry = Callable[[Any], bool]

_LIST_FIELDS = ("messages", "traj", "input", "contents")
_TASK_FIELDS = ("task_id", "instance_id")
_MINI_OBSERVATION = "<returncode>"


def sniff(record: Any) -> Head | None:
    return sniff_list(record, _is_entry)


def read(records: Records) -> Iterator[Session]:
    first = next(filter(sniff, records))
    if _is_entry(first):
        session = Session(format="openai")
        _extend(session, records, None)
        yield session
        return
    # A log of requests repeats its conversation in each, a little longer every time.
    conversations: list[_RequestLog] = []
    by_opening: dict[str, _RequestLog] = {}
    for record in records:
        entries, body = _entries(record, _is_entry), record if isinstance(record, dict) else {}
        opening = repr(list(takewhile(lambda entry: part(entry, "role") in ("system", "user"), entries[:2])))
        conversation = by_opening.get(opening)
        if not (conversation and conversation.is_continued_by(entries)):
            conversation = by_opening[opening] = _RequestLog(body)
            conversations.append(conversation)
        conversation.take(body, entries, records.cursor)
    yield from (conversation.session for conversation in conversations)


def sniff_list(record: Any, is_entry: IsEntry) -> Head | None:
    """For a format of messages: whether this is one of them, or a whole list."""
    return DOCUMENT if _find_entries(record, is_entry) else Head() if is_entry(record) else None


def lists(records: Records, is_entry: IsEntry) -> Iterator[Iterable[Any]]:
    """For a format of messages: each conversation in the file."""
    if is_entry(next(iter(records))):
        yield records
    else:
        yield from (records.cursor.over(_entries(record, is_entry), "message") for record in records)


def _lists_in(record: Any) -> list[list[Any]]:
    values = map(record.get, _LIST_FIELDS) if isinstance(record, dict) else [record]
    return [value for value in values if isinstance(value, list)]


def _find_entries(record: Any, is_entry: IsEntry) -> list[Any] | None:
    if is_entry(record):
        return None
    return next((entries for entries in _lists_in(record) if entries and is_entry(entries[0])), None)


def _entries(record: Any, is_entry: IsEntry) -> list[Any]:
    """Empty for an episode that failed before its first message."""
    return _find_entries(record, is_entry) or _lists_in(record)[0]


def _is_entry(entry: Any) -> bool:
    match entry:
        case {"role": _, "content": _} | {"role": _, "parts": _} | {"role": _, "tool_calls": _}:
            return True
        case {"object": "response", "output": _} | {"type": "compaction", "encrypted_content": _}:
            return True
        case {"type": "function_call" | "function_call_output", "call_id": _} | {
            "type": "reasoning",
            "summary": _,
        }:
            return True
    return False


class _RequestLog:
    def __init__(self, body: Data) -> None:
        is_mini = str(body.get("trajectory_format")).startswith("mini-swe-agent")
        self.session = Session(
            format="mini-swe-agent" if is_mini else "anthropic" if "system" in body else "openai"
        )
        self.session.task = next(
            (str(body[name]) for name in _TASK_FIELDS if body.get(name) is not None), None
        )
        self.session.project = folder_name(part(body, "info", "config", "environment", "cwd"))
        self.session.outcome = outcome_of(
            body.get("reward"), body.get("resolved"), body.get("outcome"), part(body, "info", "exit_status")
        )
        self.entries: Sequence[Data] = ()
        self.has_reply = False

    def is_continued_by(self, entries: Sequence[Data]) -> bool:
        """The last one was a request, since it ended before a reply, and these entries go on from it."""
        known = len(self.entries)
        is_request = bool(known) and not _is_reply(self.entries[-1])
        return (
            is_request
            and len(entries) > known
            and without_markers(entries[:known]) == without_markers(self.entries)
        )

    def take(self, body: Data, entries: Sequence[Data], cursor: Cursor) -> None:
        session, known, model = self.session, len(self.entries), body.get("model")
        offer_tools(session, body.get("tools") or ())
        system = body.get("system") or body.get("instructions") or part(body, "systemInstruction", "parts")
        if system and not known:
            session.append(checked(from_any({"role": "system", "content": system})[0]))
        if self.has_reply:
            known += len(list(takewhile(_is_reply, entries[known:])))
        numbered = enumerate(cursor.over(entries, "message"))
        _extend(session, (entry for at, entry in numbered if at >= known), model)
        self.entries, self.has_reply = entries, isinstance(response := body.get("response"), dict)
        if isinstance(response, dict):
            reply = response["choices"][0]["message"] if "choices" in response else response
            _extend(session, [{**reply, "extra": {"response": response}}], model)


def _is_reply(entry: Data) -> bool:
    return (
        from_responses([entry])[0].role == "assistant"
        if _is_item(entry)
        else entry.get("role") in ("assistant", "model")
    )


def _is_item(entry: Data) -> bool:
    """Whether it is a Responses item. Anthropic's replies have the type `message` too, and a model."""
    return "type" in entry and ("role" not in entry or (entry["type"] == "message" and "model" not in entry))


def _extend(session: Session, entries: Iterable[Data], model: Any) -> None:
    def is_part_of_reply(entry: Data) -> bool:
        is_bare = entry == {"role": "assistant", "content": str(entry.get("content"))}
        return (_is_item(entry) and _is_reply(entry)) or is_bare

    for is_reply, run in groupby(entries, is_part_of_reply):
        if is_reply and any(map(_is_item, parts := list(run))):
            _add(session, {"output": parts}, model)
            continue
        for entry in parts if is_reply else run:
            _add(session, entry, model)


def _add(session: Session, entry: Data, model: Any) -> None:
    if entry.get("role") not in (None, "assistant") and (
        part(entry, "extra", "response") or part(entry, "extra", "interrupt_type") == "FormatError"
    ):  # mini-swe-agent keeps a malformed reply only on its complaint
        for call in _calls(entry, model):
            session.record(replace(call, failed=True))
    if entry.get("role") == "exit":
        return  # mini-swe-agent's record of how the run ended
    for message in _messages(session, entry):
        if message.role == "assistant":
            for call in _calls(entry, model):
                session.record(call)
        elif message.role == "user" and _is_observation(session, message):
            message = replace(message, origin="observation")
        session.append(checked(message))


def _messages(session: Session, entry: Data) -> list[Message]:
    if "role" not in entry and ("type" in entry or "output" in entry):
        if session.format == "openai":
            session.format = "responses"
        return from_responses([entry]) if "type" in entry else [reply_from_responses(entry["output"])]
    content = entry.get("content")
    kinds = [part(block, "type") for block in content] if isinstance(content, list) else []
    if session.format == "openai" and any(kind in ANTHROPIC_BLOCKS for kind in kinds):
        session.format = "anthropic"
    if "compaction" in kinds:  # Anthropic's server summarized all before this block, and then replied
        blocks = entry["content"]
        at = kinds.index("compaction")
        if (summary := provider_summary(blocks[at])).text:
            start_from_summary(session, summary, by="anthropic compact")
        entry = {**entry, "content": blocks[:at] + blocks[at + 1 :]}
    return from_any(entry)


def _calls(entry: Data, model: Any) -> list[Call]:
    response = (entry.get("extra") or {}).get("response")
    if not isinstance(response, dict):
        response = entry  # a reply that was added to the list whole has its model and usage
    model, usage = response.get("model") or model, response.get("usage") or {}
    time = response.get("created") or response.get("created_at")
    tier = response.get("service_tier")
    if "prompt_tokens" in usage:
        return [model_call(model, with_tier(usage_from_openai(usage), tier), time)]
    if "output" in response:
        return [model_call(model, with_tier(usage_from_responses(usage), tier), time)]
    return anthropic_calls(model, usage, time)


def _is_observation(session: Session, message: Message) -> bool:
    follows_reply = bool(session.nodes) and session.nodes[-1].role == "assistant"
    return follows_reply and (
        session.format == "mini-swe-agent" or message.text.startswith(_MINI_OBSERVATION)
    )
