"""Trajectories in Harbor's Agent Trajectory Interchange Format (ATIF)."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from compressbench.logs.base import (
    COPIED,
    DOCUMENT,
    Head,
    add_thread,
    checked,
    folder_name,
    model_call,
    note,
    offer_tools,
    outcome_of,
    paired,
    start_from_summary,
    text,
    text_or_none,
)
from compressbench.logs.records import Cursor, Damage, Records
from compressbench.message import Message, Role, ToolCall, Usage
from compressbench.session.session import Session
from compressbench.wire.content import part, split_blocks, whole

Data = Mapping[str, Any]

_ROLES: dict[str, Role] = {"system": "system", "user": "user", "agent": "assistant"}


def sniff(record: Any) -> Head | None:
    match record:
        case {"schema_version": str(version)} if version.startswith("ATIF-v"):
            return DOCUMENT
    return None


def read(records: Records) -> Iterator[Session]:
    for data in records:
        yield _trajectory(data, records.cursor)


def _trajectory(data: Data, cursor: Cursor) -> Session:
    session, agent = Session(format="atif"), data.get("agent") or {}
    session.id = text_or_none(data.get("session_id"))
    folders = part(agent, "extra", "cwds") or [part(agent, "extra", "cwd")]
    session.project = folder_name(folders[0])
    extras = data.get("extra"), part(data, "final_metrics", "extra")
    session.outcome = outcome_of(*(part(extra, "reward") for extra in extras))
    offer_tools(session, agent.get("tool_definitions") or ())
    _add_steps(session, data["steps"], agent.get("model_name"), cursor)
    for number, child in enumerate(data.get("subagent_trajectories") or (), 1):
        name = text(child.get("trajectory_id") or child.get("session_id") or f"subagent-{number}")
        add_thread(session, name, _trajectory(child, cursor))
    if data.get("continued_trajectory_ref"):
        note(session, "The trajectory continues in another file, which is a session of its own.")
    return session


def _add_steps(session: Session, steps: list[Data], default_model: Any, cursor: Cursor) -> None:
    summary_step = None
    for number, step in enumerate(cursor.over(steps, "step"), 1):
        if step is summary_step:
            continue
        management = (step.get("extra") or {}).get("context_management") or {}
        if management.get("boundary") == "replace":
            # Its message only describes the compaction. The summary is its observation or the next step.
            checkpoint = Message("user", _observed_text(step))
            if not checkpoint.text and steps[number:] and steps[number]["source"] == "user":
                summary_step = steps[number]
                checkpoint = checked(_messages(summary_step)[0])
            start_from_summary(session, checkpoint, by="atif compact")
            continue
        if management.get("boundary") == "truncate":
            note(session, "The agent truncated its context, and the log does not say what it dropped.")
        if step["source"] == "agent":
            _record_call(session, step, default_model)
        for message in paired(session, _messages(step), followed=step is not steps[-1]):
            session.append(checked(message))


def _observed_text(step: Data) -> str:
    texts = (split_blocks(result.get("content"))[0] for result in _results(step))
    return "\n".join(filter(None, texts))


def _record_call(session: Session, step: Data, default_model: Any) -> None:
    calls, metrics = step.get("llm_call_count"), step.get("metrics") or {}
    if step.get("is_copied_context"):
        note(session, COPIED)
        return
    if calls == 0:
        return
    if calls and calls > 1:
        note(session, "A step that sums up several calls counts as one, with unknown usage.")
        metrics = {}
    cost = metrics.get("cost_usd")
    usage = Usage(
        input_tokens=whole(metrics.get("prompt_tokens")),
        cache_read_tokens=whole(metrics.get("cached_tokens")),
        cache_write_tokens=whole((metrics.get("extra") or {}).get("cache_creation_input_tokens")),
        output_tokens=whole(metrics.get("completion_tokens")),
        cost=None if cost is None else float(cost),
        cache_write_1h_tokens=whole(part(metrics, "extra", "cache_creation", "ephemeral_1h_input_tokens")),
        reasoning_tokens=whole(
            part(metrics, "extra", "reasoning_tokens"), part(metrics, "extra", "reasoning_output_tokens")
        ),
        fast=part(metrics, "extra", "speed") == "fast",
    )
    session.record(model_call(step.get("model_name") or default_model, usage, step.get("timestamp")))


def _messages(step: Data) -> list[Message]:
    body, attachments = split_blocks(step.get("message"))
    calls = tuple(
        ToolCall(
            call["tool_call_id"], call["function_name"], json.dumps(call["arguments"], ensure_ascii=False)
        )
        for call in step.get("tool_calls") or ()
    )
    if (role := _ROLES.get(step["source"])) is None:
        raise Damage("a step's source must be system, user or agent")
    reasoning = step.get("reasoning_content") or ""
    messages = [Message(role, body, tool_calls=calls, reasoning=reasoning, attachments=attachments)]
    named = {result.get("source_call_id") for result in _results(step)}
    unnamed = (call.id for call in calls if call.id not in named)
    for result in _results(step):
        body, attachments = split_blocks(result.get("content"))
        if call_id := result.get("source_call_id") or next(unnamed, None):
            messages.append(Message("tool", body, tool_call_id=call_id, attachments=attachments))
        elif body or attachments:
            messages.append(Message("user", body, origin="observation", attachments=attachments))
    return messages


def _results(step: Data) -> Any:
    return (step.get("observation") or {}).get("results") or ()
