"""Codex CLI's rollout logs.

Checkpoints are by `codex compact` or `rollback`. A tool's output is cut as it was sent: to the limit that the
log records, or else to Codex's default of 48,000 bytes.
"""

import math
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import chain, groupby, takewhile
from pathlib import Path
from typing import Any

from compressbench.errors import FileError
from compressbench.logs.base import (
    COPIED,
    Head,
    checked,
    compact,
    folder_name,
    list_items,
    mended,
    model_call,
    note,
    offer_tools,
    paired,
    request_time,
    seconds,
    text,
    text_or_none,
)
from compressbench.logs.records import Records
from compressbench.message import Message, Usage
from compressbench.session.events import NO_USAGE, Call
from compressbench.session.program import SKILL, LimitShare
from compressbench.session.session import Session
from compressbench.wire.content import merged, part, split_blocks, whole
from compressbench.wire.openai import with_tier
from compressbench.wire.responses import message_from_item

Data = Mapping[str, Any]

# A result has no field for a failure. Only the header that Codex writes before the output tells of one.
_has_failed = re.compile(
    r"((Chunk ID|Wall time): .*\n){0,2}(Process exited with code|Exit code:) -?[1-9]"
    r"|(apply_patch verification|exec_command|write_stdin) failed"
    r'|\{"output":.*"metadata":\{"exit_code":-?[1-9]'
).match
# Codex sends at most 1.2 times its policy's limit of a tool's output, and takes four bytes as a token.
_TOKEN_BYTES = 4
_ALLOWANCE = 1.2
_DEFAULT_POLICY = {"mode": "tokens", "limit": 10_000}
_MARKER_BYTES = 64
_HOME_FOLDERS = ("sessions", "archived_sessions")
_TIME_ORDERED_ID = re.compile(r"[0-9a-f]{8}-[0-9a-f]{4}-7")  # UUID version 7
_COPYING_PAUSE = 1.0
_SKILL_LIST = re.compile(
    r"(<skills_instructions>.*?### Available skills\n)((?:- [^\n]*\n)*)(.*?</skills_instructions>)", re.DOTALL
)
_INJECTED = (
    "# AGENTS.md instructions",
    "<environment_context>",
    "<skill>",
    "<subagent_notification>",
    "<turn_aborted>",
    "<user_instructions>",
    "<user_shell_command>",
)
_NOT_MESSAGES = (
    "ghost_snapshot",
    "inter_agent_communication",
    "inter_agent_communication_metadata",
    "realtime_item",
    "retained_context",
    "security_risk_score",
    "session_meta",
    "world_state",
)


def sniff(record: Any) -> Head | None:
    match record:
        case {"type": "session_meta", "payload": dict(meta)}:
            return Head(text_or_none(meta.get("id")), _parent(meta))
        case {"type": "response_item" | "turn_context", "payload": dict()}:  # the header is lost
            return Head()
    return None


def _parent(meta: Data) -> str | None:
    match meta.get("source"):
        case {"subagent": {"thread_spawn": {"parent_thread_id": str(parent)}}}:
            return parent
        case {"subagent": _}:
            return text_or_none(meta.get("parent_thread_id"))
    return None


def read(records: Records) -> Iterator[Session]:
    lines = iter(records)
    first = next(filter(sniff, lines))
    reader = _RolloutReader(first if first["type"] == "session_meta" else {"payload": {}})
    if first["type"] == "session_meta":
        reader.inherit(first, records.path, {records.path.resolve()})
    for line in chain([first], lines):
        reader.take(line)
    reader.flush(followed=False)
    reader.spend_spare()
    reader.session.limits = list(reader.limits.values())
    yield reader.session


def _find_rollout(rollout_id: str, near: Path, seen: set[Path]) -> Path | None:
    """The log that another continues. Its name ends with the id, and it is in the same Codex home."""
    folder = near.absolute().parent
    home = next((up.parent for up in (folder, *folder.parents[:3]) if up.name in _HOME_FOLDERS), None)
    if home:
        files = [file for name in _HOME_FOLDERS for file in (home / name).rglob("*.jsonl*")]
    else:
        is_dated = "".join(folder.parts[-3:]).isdecimal()
        files = [*folder.parents[2].glob("*/*/*/*.jsonl*")] if is_dated else [*folder.glob("*.jsonl*")]
    named = (file for file in sorted(files) if file.name.partition(".jsonl")[0].endswith(rollout_id))
    renamed = (
        file for file in sorted(files) if not file.name.startswith("rollout-") and _starts(file, rollout_id)
    )
    return next((file for file in chain(named, renamed) if file.resolve() not in seen), None)


def _starts(file: Path, thread_id: str) -> bool:
    with suppress(FileError):
        meta = part(next(iter(Records(file)), None), "payload")
        return bool(part(meta, "id") == thread_id != part(meta, "history_base", "thread_id"))
    return False


class _RolloutReader:
    """Holds each turn back until the next begins, since its usage and results come after its reply."""

    def __init__(self, header: Data) -> None:
        self.session = Session(format="codex")
        self.fork, self.counts = _Fork(header), _UsageCounts()
        self.is_inheriting = False
        self.model: str | None = None
        self.output_bytes = _output_bytes(_DEFAULT_POLICY)
        self.tier: object = None  # the service tier that the thread asks for
        self.tools: dict[str, Data] = {}
        self.sent: Any = None  # the time of the last line before the next request
        self.call: Call | None = None
        self.reply: list[Message] = []
        self.after: list[Message] = []
        self.reply_is_open = False
        self.usage_comes_last = False  # early builds write it before the reply
        self.spare: Call | None = None  # usage that came before its reply, or that belongs to a compaction
        self.unbilled_compaction: str | None = None
        self.session.program.version = text_or_none(header["payload"].get("cli_version"))
        self.session.project = folder_name(header["payload"].get("cwd"))
        self.limits: dict[int, LimitShare] = {}  # by their windows
        instructions = header["payload"].get("base_instructions") or {}
        system = instructions if isinstance(instructions, str) else instructions.get("text")
        self.system = [Message("system", text(system))] if system else []
        self.after += self.system

    @property
    def is_copy(self) -> bool:
        return self.is_inheriting or self.fork.copying

    def inherit(self, header: Data, path: Path, seen: set[Path], end: float = math.inf) -> None:
        """Read the start of the log that this one continues. Its calls count there, not here."""
        if not (base := header["payload"].get("history_base")):
            return
        rollout_id = text_or_none(part(base, "thread_id"))
        if not (file := rollout_id and _find_rollout(rollout_id, path, seen)):
            note(self.session, "This log continues another, which was not found, so history is missing.")
            self.session.sources.append(path.resolve().parent)
            return
        self.session.sources.append(file.resolve())
        records, end = Records(file), min(end, base.get("end_ordinal_exclusive", math.inf))
        with records.cursor.locating_errors():
            for at, line in enumerate(records):
                if at == 0 and line["type"] == "session_meta":
                    self.inherit(line, file, seen | {file.resolve()}, end)
                if line.get("ordinal", at) >= end:
                    break
                self.is_inheriting = True
                self.take(line)
        self.is_inheriting = self.reply_is_open = False

    def take(self, line: Data) -> None:
        if self.fork.copying:
            self.fork.see(line)
        match kind := text(line["type"]):
            case "response_item":
                self._take_item(line)
            case "event_msg":
                self._take_event(line["payload"], line.get("timestamp"))
            case "token_usage_record":
                self._charge(self.counts.from_record(line["payload"]), line.get("timestamp"))
            case "turn_context":
                self.model = text(line["payload"].get("model") or "") or self.model
                self.output_bytes = _output_bytes(line["payload"].get("truncation_policy") or _DEFAULT_POLICY)
            case "compacted":
                self._compact(line["payload"], line.get("timestamp"))
            case _ if kind not in _NOT_MESSAGES:
                self.session.skipped[kind] += 1

    def _take_item(self, line: Data) -> None:
        metadata = line.get("metadata") or {}
        if (allowed := whole(metadata.get("fallback_token_limit_override"))) is not None:
            self.session.program.output_limit = round(allowed / _ALLOWANCE)
        message = self._message(line["payload"], metadata.get("fallback_token_limit_override"))
        if message and not metadata.get("compaction_output"):  # the compaction gives its result
            self._add(message, line.get("timestamp"))

    def _take_event(self, event: Data, time: Any) -> None:
        match event["type"]:
            case "token_count":
                self._charge(self.counts.from_count(event), time)
                self._note_limits(event.get("rate_limits"))
            case "task_started":
                self.sent = time
                self.session.program.context_window = whole(event.get("model_context_window"))
            case "thread_settings_applied":
                self.tier = part(event, "thread_settings", "service_tier")
            case "thread_rolled_back":
                self._roll_back(event["num_turns"])

    def _note_limits(self, limits: Any) -> None:
        """Some models have limits of their own, under another id."""
        if self.is_copy or part(limits, "limit_id") not in (None, "codex"):
            return
        for name in ("primary", "secondary"):
            minutes, percent = whole(part(limits, name, "window_minutes")), part(limits, name, "used_percent")
            if minutes and whole(percent) is not None:
                self.limits[minutes] = _limit_after(self.limits.get(minutes), minutes, float(percent) / 100)

    def _message(self, item: Data, token_limit: Any = None) -> Message | None:
        if (kind := text(item["type"])) == "agent_message":
            return Message("user", split_blocks(item.get("content"))[0], origin="injected")
        if kind == "additional_tools":
            self._offer(item["tools"])
            return None
        if (message := message_from_item(item)) is None:
            if kind not in _NOT_MESSAGES:
                self.session.skipped[f"response_item/{kind}"] += 1
            return None
        message = checked(message)
        if message in self.system:
            return None  # from GPT-5.6 on, the header's instructions are logged again as a message
        if message.role == "system":
            self._note_definitions(message.text)
        if kind.endswith("_call_output"):
            limit = self.output_bytes if token_limit is None else max(0, int(token_limit)) * _TOKEN_BYTES
            message = message.with_text(self._as_sent(message.text, limit))
            return replace(message, is_error=True) if _has_failed(message.text) else message
        if message.is_prompt and message.text.lstrip().startswith(_INJECTED):
            return replace(message, origin="injected")
        return message

    def _offer(self, tools: Any) -> None:
        """Add tools to those on offer. A namespace stands for the tools in it."""
        self.flush(followed=True)
        for entry in tools:
            for tool in entry["tools"] if entry.get("type") == "namespace" else [entry]:
                name = tool.get("name") or tool["type"]
                self.tools[name] = {"name": name, "parameters": tool.get("format"), **tool}
        offer_tools(self.session, self.tools.values())

    def _note_definitions(self, instructions: str) -> None:
        definitions = self.session.program.definitions
        if instructions.startswith("<multi_agent_"):
            definitions[instructions] = "subagent instructions"
        elif skills := _SKILL_LIST.search(instructions):
            definitions[skills[1]] = definitions[skills[3]] = "skill instructions"
            definitions.update((line, SKILL + name) for name, line in list_items(skills[2]).items())

    def _as_sent(self, output: str, limit: int) -> str:
        """Codex logs a tool's output whole, and sends it without its middle."""
        if 4 * len(output) <= limit or len(data := output.encode(errors="replace")) <= limit + _MARKER_BYTES:
            return output
        note(self.session, "A tool's output is cut to what Codex sends of it; the log has it whole.")
        head, tail = (
            end.decode(errors="ignore") for end in (data[: limit // 2], data[len(data) - limit // 2 :])
        )
        return f"{head}…{math.ceil((len(data) - limit) / _TOKEN_BYTES)} tokens truncated…{tail}"

    def _add(self, message: Message, time: Any) -> None:
        if message.role != "assistant":
            self.after.append(message)
            self.reply_is_open, self.sent = False, time
            return
        if not self.reply_is_open:
            if self.usage_comes_last:
                self.spend_spare()
            self.flush(followed=True)
            if self.is_copy:
                note(self.session, COPIED)
            else:
                self.call = self.spare or model_call(self.model, time=request_time(self.sent, time))
                self.spare = None
        self.reply.append(message)
        self.reply_is_open = True

    def _charge(self, usage: Usage | None, time: Any) -> None:
        if usage is None:
            return
        self.reply_is_open = False
        if self.is_copy:
            return
        usage = with_tier(usage, self.tier)
        if self.unbilled_compaction and self.unbilled_compaction == self.counts.response:
            self.session.record(model_call(self.model, usage, time, purpose="summary"))
            self.unbilled_compaction = None
        elif self.call and self.call.usage is NO_USAGE:
            self.call = model_call(self.call.model, usage, self.call.time)
            self.usage_comes_last = True
        else:
            self.spend_spare()
            self.spare = model_call(self.model, usage, request_time(self.sent, time))
        self.sent = time

    def spend_spare(self) -> None:
        """Record a call that was paid for, though the log has no reply to it."""
        if self.spare:
            self.flush(followed=True)
            self.session.record(self.spare)
            self.spare = None

    def flush(self, *, followed: bool) -> None:
        if self.call:
            self.session.record(self.call)
        turn = [merged(self.reply), *self.after] if self.reply else self.after
        for message in paired(self.session, turn, followed=followed):
            self.session.append(message)
        self.call, self.reply, self.after, self.reply_is_open = None, [], [], False

    def _roll_back(self, turns: int) -> None:
        self.flush(followed=True)
        surface = self.session.messages
        prompts = [at for at, message in enumerate(surface) if message.is_prompt]
        if prompts and turns > 0:
            self.session.replace(prompts[-turns:][0], len(surface), [], by="codex rollback")

    def _summarizer(self, payload: Data, summary: str, time: Any) -> Call | None:
        """The call that wrote a compaction's summary. It is no longer held back as one of the agent's."""
        response = payload.get("compaction_response_id")
        call = self._take_summary_reply(summary)
        if response and self.counts.response not in (None, response):
            self.spend_spare()
        elif self.spare:
            call, self.spare = self.spare, None
        elif response and response == self.counts.response and self.call and not call:
            # Its usage was taken for that of an earlier reply, which has none.
            call = replace(self.call, time=request_time(self.sent, time))
            self.call = replace(self.call, usage=NO_USAGE)
        lacks_usage = call is None or call.usage is NO_USAGE
        if response and lacks_usage and not self.is_copy:
            call = self._call_from_record(payload.get("latest_token_usage_record"), response, time)
            self.unbilled_compaction = None if call else response
        return call and replace(call, purpose="summary")

    def _take_summary_reply(self, summary: str) -> Call | None:
        """If the reply that is held back is this summary, drop it from the history and give its call."""
        last = merged(self.reply)
        if not last.text or not summary.endswith(last.text) or last.tool_calls or self.after or self.spare:
            return None
        call, self.call, self.reply = self.call, None, []
        return call

    def _call_from_record(self, record: Any, response: str, time: Any) -> Call | None:
        """The call that a usage record describes, if it is this response's and has not been counted."""
        if part(record, "response_id") != response or not (usage := self.counts.from_record(record)):
            return None
        return model_call(self.model, with_tier(usage, self.tier), request_time(self.sent, time))

    def _compact(self, payload: Data, time: Any) -> None:
        summary = text(payload.get("message") or "")
        call = self._summarizer(payload, summary, time)
        self.sent = time
        self.flush(followed=True)
        self._note_trigger()
        if (items := payload.get("replacement_history")) is not None:
            surface = [*self.system, *self._replacement(items, summary)]
        else:  # older builds keep the opening context and the prompts
            old = self.session.messages
            opening = takewhile(lambda message: message.role == "system" or message.origin == "injected", old)
            prompts = [message for message in old if message.is_prompt]
            surface = [*opening, *prompts, Message("user", summary, origin="checkpoint")]
        compact(self.session, surface, summary=summary, by="codex compact", call=call)

    def _note_trigger(self) -> None:
        """The log does not mark a compaction as automatic, but nobody can ask for one in mid-turn."""
        session = self.session
        if session.calls and session.nodes and session.nodes[-1].is_result:
            session.program.compacted_at = session.calls[-1].usage.input_tokens

    def _replacement(self, items: Any, summary: str) -> list[Message]:
        messages: list[Message] = []
        for is_reply, run in groupby(
            filter(None, map(self._message, items)), lambda m: m.role == "assistant"
        ):
            parts = list(run)
            messages += [merged(parts)] if is_reply else parts
        messages = [
            replace(message, origin="checkpoint") if summary and message.text.endswith(summary) else message
            for message in mended(self.session, messages)
        ]
        if not any(message.origin == "checkpoint" for message in messages):  # some builds log no summary item
            messages.append(Message("user", origin="checkpoint"))
        return messages


class _UsageCounts:
    """Gives each call's usage once. Codex repeats its counts, and newer builds write them in two forms."""

    def __init__(self) -> None:
        self._total: Any = None
        self._last: Usage | None = None
        self._responses: set[tuple[str | None, Usage]] = set()  # a gateway may repeat an id
        self.response: str | None = None  # the last that was named

    def from_count(self, payload: Data) -> Usage | None:
        info = payload.get("info") or {}
        total = info.get("total_token_usage")
        if self._responses or not info.get("last_token_usage") or (total and total == self._total):
            return None
        self._total, usage = total, _usage(info["last_token_usage"])
        if not usage.input_tokens:
            return None  # Codex's own estimate of the context, as after a compaction
        self._last = usage
        return usage

    def from_record(self, payload: Data) -> Usage | None:
        response = payload.get("response_id")
        if not payload.get("usage"):
            return None
        usage = _usage(payload["usage"])
        if response and (response, usage) in self._responses:
            return None
        self._responses.add((response, usage))
        self.response = response
        counted, self._last = self._last, None
        if counted and (counted.input_tokens, counted.output_tokens) == (
            usage.input_tokens,
            usage.output_tokens,
        ):
            return None
        return usage


class _Fork:
    """Finds where the lines that a fork copied from its parent end, by the best sign that the log has."""

    def __init__(self, header: Data) -> None:
        meta = header["payload"]
        self._id = meta.get("id") or ""
        self._first_ordinal = meta.get("subagent_history_start_ordinal")
        self._time = seconds(header.get("timestamp")) or 0.0
        self._has_turn_ids = False
        self.copying = bool(meta.get("forked_from_id") or self._first_ordinal) and not meta.get(
            "history_base"
        )

    def see(self, line: Data) -> None:
        if line["type"] == "session_meta":
            return
        turn = line.get("payload", {}).get("turn_id") or ""
        if self._first_ordinal is not None and "ordinal" in line:
            self.copying = line["ordinal"] < self._first_ordinal
        elif _TIME_ORDERED_ID.match(turn) and _TIME_ORDERED_ID.match(self._id):
            self.copying, self._has_turn_ids = turn < self._id, True
        elif not self._has_turn_ids:  # the copy is written in one burst
            time = seconds(line.get("timestamp"))
            self.copying = time is not None and time < self._time + _COPYING_PAUSE
            self._time = max(self._time, time or 0.0)


def _limit_after(before: LimitShare | None, minutes: int, used: float) -> LimitShare:
    """A share falls when its window starts again, and by a little when a reading comes late."""
    if before is None:
        return LimitShare(window_minutes=minutes, used=used, added=0.0)
    if used < before.used / 2:
        return replace(before, used=used, added=before.added + used)
    used = max(used, before.used)
    return replace(before, used=used, added=before.added + used - before.used)


def _output_bytes(policy: Data) -> int:
    return math.ceil(float(policy["limit"]) * _ALLOWANCE) * (1 if policy["mode"] == "bytes" else _TOKEN_BYTES)


def _usage(data: Data) -> Usage:
    return Usage(
        input_tokens=whole(data.get("input_tokens")),
        cache_read_tokens=whole(data.get("cached_input_tokens")),
        cache_write_tokens=whole(data.get("cache_write_input_tokens")),
        output_tokens=whole(data.get("output_tokens")),
        cache_write_1h_tokens=whole(part(data, "cache_write_tokens_details", "ttl_12h_tokens")),
        reasoning_tokens=whole(data.get("reasoning_output_tokens")),
    )
