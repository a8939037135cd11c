"""Lists of messages in OpenAI's or Anthropic's form: bare, as a request body, or as a harness logs them."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from compressbench.logs.base import DOCUMENT, Head, checked, model_call, offer_tools
from compressbench.logs.records import Cursor, Records
from compressbench.message import Message
from compressbench.session.events import Call
from compressbench.session.session import Session
from compressbench.wire.anthropic import from_anthropic, usage_from_anthropic
from compressbench.wire.content import split_blocks
from compressbench.wire.openai import from_openai, usage_from_openai

Data = Mapping[str, Any]

_ANTHROPIC_BLOCKS = ("tool_use", "tool_result", "thinking", "redacted_thinking")
_MINI_OBSERVATION = "<returncode>"


def sniff(record: Any) -> Head | None:
    match record:
        case {"messages": [{"role": _}, *_]} | [{"role": _, "content": _}, *_]:
            return DOCUMENT
        case {"role": _, "content": _}:
            return Head()
    return None


def read(records: Records) -> Iterator[Session]:
    first = next(filter(sniff, records))
    if isinstance(first, list):
        yield _list(records.cursor.over(first, "message"))
    else:
        yield _request(first, records.cursor) if sniff(first) is DOCUMENT else _list(records)


def _request(data: Data, cursor: Cursor) -> Session:
    """An object with `messages`, and perhaps the `response` to them."""
    is_mini = str(data.get("trajectory_format")).startswith("mini-swe-agent")
    session = Session(format="mini-swe-agent" if is_mini else "anthropic" if "system" in data else "openai")
    offer_tools(session, data.get("tools") or ())
    if system := split_blocks(data.get("system"))[0]:
        session.append(Message("system", system))
    _extend(session, cursor.over(data["messages"], "message"), data.get("model"))
    if isinstance(response := data.get("response"), dict):
        reply = response["choices"][0]["message"] if "choices" in response else response
        _extend(session, [{**reply, "extra": {"response": response}}], data.get("model"))
    return session


def _list(entries: Iterable[Data]) -> Session:
    session = Session(format="openai")
    _extend(session, entries, None)
    return session


def _extend(session: Session, entries: Iterable[Data], model: Any) -> None:
    for entry in entries:
        if entry["role"] == "exit":
            continue  # mini-swe-agent's record of how the run ended
        for message in _messages(session, entry):
            if message.role == "assistant":
                session.record(_call(entry, model))
            elif message.role == "user" and _is_observation(session, message):
                message = replace(message, origin="observation")
            session.append(checked(message))


def _messages(session: Session, entry: Data) -> list[Message]:
    message = from_openai(entry)
    if not any(block.get("type") in _ANTHROPIC_BLOCKS for block in message.attachments):
        return [message]
    if session.format == "openai":
        session.format = "anthropic"
    return from_anthropic(entry)


def _call(entry: Data, model: Any) -> Call:
    response = (entry.get("extra") or {}).get("response")
    if not isinstance(response, dict):
        response = entry  # a reply that was added to the list whole has its model and usage
    usage = response.get("usage") or {}
    read_usage = usage_from_openai if "prompt_tokens" in usage else usage_from_anthropic
    return model_call(response.get("model") or model, read_usage(usage), response.get("created"))


def _is_observation(session: Session, message: Message) -> bool:
    follows_reply = bool(session.nodes) and session.nodes[-1].role == "assistant"
    return follows_reply and (
        session.format == "mini-swe-agent" or message.text.startswith(_MINI_OBSERVATION)
    )
