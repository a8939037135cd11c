"""Codex CLI's rollout logs."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import groupby, takewhile
from typing import Any

from compressbench.logs.building import COPIED, compact, note, paired
from compressbench.logs.codex_items import merged, message_from_item
from compressbench.logs.codex_usage import Fork, Meter
from compressbench.logs.records import Records
from compressbench.logs.values import model_call, text
from compressbench.message import Message, Usage
from compressbench.session.events import NO_USAGE, Call
from compressbench.session.session import Session

_NOT_MESSAGES = (
    "ghost_snapshot",
    "inter_agent_communication",
    "inter_agent_communication_metadata",
    "realtime_item",
    "session_meta",
    "world_state",
)


def read_codex(records: Records) -> Session:
    with records.cursor.blame():
        lines = iter(records)
        reader = _Reader(next(line for line in lines if line["type"] == "session_meta"))
        for line in lines:
            reader.take(line)
        reader.flush(followed=False)
        reader.spend_spare()
    return reader.session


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
