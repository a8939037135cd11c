"""Codex CLI's rollout logs."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby, takewhile
from typing import Any

from compressbench.logs.base import (
    COPIED,
    Head,
    checked,
    compact,
    model_call,
    note,
    paired,
    seconds,
    text,
    text_or_none,
)
from compressbench.logs.records import Damage, Records
from compressbench.message import Message, Origin, ToolCall, Usage
from compressbench.session.events import NO_USAGE, Call
from compressbench.session.session import Session
from compressbench.wire.content import split_blocks, whole

_TIME_ORDERED_ID = re.compile(r"[0-9a-f]{8}-[0-9a-f]{4}-7")  # UUID version 7
_COPYING_PAUSE = 1.0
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
    "session_meta",
    "world_state",
)


def sniff(record: Any) -> Head | None:
    match record:
        case {"type": "session_meta", "payload": dict(meta)}:
            return Head(text_or_none(meta.get("id")), _parent(meta))
    return None


def _parent(meta: Mapping[str, Any]) -> str | None:
    match meta.get("source"):
        case {"subagent": {"thread_spawn": {"parent_thread_id": str(parent)}}}:
            return parent
        case {"subagent": _}:
            return text_or_none(meta.get("parent_thread_id"))
    return None


def read(records: Records) -> Iterator[Session]:
    lines = iter(records)
    reader = _Reader(next(filter(sniff, lines)))
    for line in lines:
        reader.take(line)
    reader.flush(followed=False)
    reader.spend_spare()
    yield reader.session


class _Reader:
    """Holds each turn back until the next begins, since its usage and results come after its reply."""

    def __init__(self, header: Mapping[str, Any]) -> None:
        meta = header["payload"]
        self.session = Session(format="codex")
        self.fork, self.meter = Fork(header), Meter()
        self.model: str | None = None
        self.call: Call | None = None
        self.reply: list[Message] = []
        self.after: list[Message] = []
        self.reply_is_open = False
        self.usage_comes_last = False  # early builds write it before the reply
        self.spare: Call | None = None  # usage that came before its reply, or that belongs to a compaction
        instructions = meta.get("base_instructions") or {}
        system = instructions if isinstance(instructions, str) else instructions.get("text")
        self.system = [Message("system", text(system))] if system else []
        self.after += self.system
        if meta.get("history_base"):
            note(self.session, "This log continues another, whose history is not in it.")

    def take(self, line: Mapping[str, Any]) -> None:
        if self.fork.copying:
            self.fork.see(line)
        time = line.get("timestamp")
        match kind := text(line["type"]):
            case "response_item":
                if message := self._message(line["payload"]):
                    self._add(message, time)
            case "event_msg":
                payload = line["payload"]
                if payload["type"] == "token_count":
                    self._charge(self.meter.from_count(payload), time)
                elif payload["type"] == "thread_rolled_back":
                    self._roll_back(payload["num_turns"])
            case "token_usage_record":
                self._charge(self.meter.from_record(line["payload"]), time)
            case "turn_context":
                self.model = text(line["payload"].get("model") or "") or self.model
            case "compacted":
                self._compact(line["payload"])
            case _ if kind not in _NOT_MESSAGES:
                self.session.skipped[kind] += 1

    def _message(self, item: Mapping[str, Any]) -> Message | None:
        message = message_from_item(item)
        if message is None and item["type"] not in _NOT_MESSAGES:
            self.session.skipped[f"response_item/{item['type']}"] += 1
        return message

    def _add(self, message: Message, time: Any) -> None:
        if message.role != "assistant":
            self.after.append(message)
            self.reply_is_open = False
            return
        if not self.reply_is_open:
            if self.usage_comes_last:
                self.spend_spare()
            self.flush(followed=True)
            if self.fork.copying:
                note(self.session, COPIED)
            else:
                self.call, self.spare = self.spare or model_call(self.model, time=time), None
        self.reply.append(message)
        self.reply_is_open = True

    def _charge(self, usage: Usage | None, time: Any) -> None:
        if usage is None:
            return
        self.reply_is_open = False
        if self.fork.copying:
            return
        if self.call and self.call.usage is NO_USAGE:
            self.call = model_call(self.call.model, usage, self.call.time)
            self.usage_comes_last = True
        else:
            self.spend_spare()
            self.spare = model_call(self.model, usage, time)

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

    def _compact(self, payload: Mapping[str, Any]) -> None:
        summary = text(payload.get("message") or "")
        call, self.spare = self.spare, None
        last = merged(self.reply)
        if not call and last.text and summary.endswith(last.text) and not last.tool_calls and not self.after:
            call, self.call, self.reply = self.call, None, []  # the summarizer's reply is logged as any other
        self.flush(followed=True)
        if (items := payload.get("replacement_history")) is not None:
            surface = [*self.system, *self._replacement(items, summary)]
        else:  # older builds keep the opening context and the prompts
            old = self.session.messages
            opening = takewhile(lambda message: message.role == "system" or message.origin == "injected", old)
            prompts = [message for message in old if message.is_prompt]
            surface = [*opening, *prompts, Message("user", summary, origin="checkpoint")]
        compact(
            self.session,
            surface,
            summary=summary,
            by="codex compact",
            call=call and replace(call, purpose="summary"),
        )

    def _replacement(self, items: Any, summary: str) -> list[Message]:
        turns: list[list[Message]] = [[]]
        messages = filter(None, map(self._message, items))
        for is_reply, run in groupby(messages, lambda message: message.role == "assistant"):
            if is_reply:
                turns.append([merged(list(run))])
            else:
                turns[-1] += run
        return [
            replace(message, origin="checkpoint") if summary and message.text.endswith(summary) else message
            for turn in turns
            for message in paired(self.session, turn, followed=True)
        ]


class Meter:
    """Gives each call's usage once. Codex repeats its counts, and newer builds write them in two forms."""

    def __init__(self) -> None:
        self._total: Any = None
        self._last: Usage | None = None
        self._responses: set[str | None] = set()

    def from_count(self, payload: Mapping[str, Any]) -> Usage | None:
        info = payload.get("info") or {}
        total = info.get("total_token_usage")
        if self._responses or not info.get("last_token_usage") or (total and total == self._total):
            return None
        self._total, usage = total, usage_from_codex(info["last_token_usage"])
        if not usage.input_tokens:
            return None  # Codex's own estimate of the context, as after a compaction
        self._last = usage
        return usage

    def from_record(self, payload: Mapping[str, Any]) -> Usage | None:
        response = payload.get("response_id")
        if not payload.get("usage") or (response and response in self._responses):
            return None
        self._responses.add(response)
        usage, counted, self._last = usage_from_codex(payload["usage"]), self._last, None
        if counted and (counted.input_tokens, counted.output_tokens) == (
            usage.input_tokens,
            usage.output_tokens,
        ):
            return None
        return usage


class Fork:
    """Finds where the lines that a fork copied from its parent end, by the best sign that the log has."""

    def __init__(self, header: Mapping[str, Any]) -> None:
        meta = header["payload"]
        self._id = meta.get("id") or ""
        self._first_ordinal = meta.get("subagent_history_start_ordinal")
        self._time = seconds(header.get("timestamp")) or 0.0
        self._has_turn_ids = False
        self.copying = bool(meta.get("forked_from_id") or self._first_ordinal)

    def see(self, line: Mapping[str, Any]) -> None:
        turn = line.get("payload", {}).get("turn_id") or ""
        if self._first_ordinal is not None and "ordinal" in line:
            self.copying = line["ordinal"] < self._first_ordinal
        elif _TIME_ORDERED_ID.match(turn) and _TIME_ORDERED_ID.match(self._id):
            self.copying, self._has_turn_ids = turn < self._id, True
        elif not self._has_turn_ids:  # the copy is written in one burst
            time = seconds(line.get("timestamp"))
            self.copying = time is not None and time < self._time + _COPYING_PAUSE
            self._time = max(self._time, time or 0.0)


def message_from_item(item: Mapping[str, Any]) -> Message | None:
    """None for an item of another type. One reply is several items, which `merged` joins."""
    match item["type"]:
        case "message":
            message = _message(item)
        case "agent_message":
            message = Message("user", split_blocks(item.get("content"))[0], origin="injected")
        case "reasoning":
            parts = item.get("content") or item.get("summary") or ()
            message = Message("assistant", reasoning="\n".join(part["text"] for part in parts))
        case "function_call" | "custom_tool_call" | "local_shell_call" | "tool_search_call" if item[
            "call_id"
        ]:
            arguments = next((item[key] for key in ("arguments", "input", "action") if key in item), "")
            call = ToolCall(item["call_id"], item.get("name") or item["type"], _as_text(arguments))
            message = Message("assistant", tool_calls=(call,))
        case "function_call_output" | "custom_tool_call_output":
            output = item["output"]
            body, attachments = split_blocks(output["content"] if isinstance(output, dict) else output)
            message = Message("tool", body, tool_call_id=item["call_id"], attachments=attachments)
        case "tool_search_output" if item["call_id"]:
            message = Message("tool", _as_text(item["tools"]), tool_call_id=item["call_id"])
        case "web_search_call" | "image_generation_call" | "tool_search_call" | "tool_search_output":
            message = Message("assistant")  # the provider ran it within the reply
        case "compaction" | "compaction_summary":
            message = Message("user", origin="checkpoint")  # encrypted
        case _:
            return None
    return checked(message)


def _message(item: Mapping[str, Any]) -> Message:
    body, attachments = split_blocks(item["content"])
    match item["role"]:
        case "user":
            origin: Origin | None = "injected" if body.lstrip().startswith(_INJECTED) else None
            return Message("user", body, origin=origin, attachments=attachments)
        case "assistant":
            return Message("assistant", body, attachments=attachments)
        case "system" | "developer":
            return Message("system", body, attachments=attachments)
    raise Damage("a message has an unknown role")


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def merged(parts: Sequence[Message]) -> Message:
    if len(parts) == 1:
        return parts[0]
    return Message(
        "assistant",
        "\n".join([part.text for part in parts if part.text]),
        tool_calls=tuple([call for part in parts for call in part.tool_calls]),
        reasoning="\n".join([part.reasoning for part in parts if part.reasoning]),
        attachments=tuple([block for part in parts for block in part.attachments]),
    )


def usage_from_codex(data: Mapping[str, Any]) -> Usage:
    return Usage(
        input_tokens=whole(data.get("input_tokens")),
        cache_read_tokens=whole(data.get("cached_input_tokens")),
        cache_write_tokens=whole(data.get("cache_write_input_tokens")),
        output_tokens=whole(data.get("output_tokens")),
        reasoning_tokens=whole(data.get("reasoning_output_tokens")),
    )
