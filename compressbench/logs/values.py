"""Values from a log, checked as they are read, so that damage cannot surface later and far from its cause."""

import math
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any

from compressbench.logs.cursor import MAX_DEPTH
from compressbench.message import Message, Usage
from compressbench.session.events import NO_USAGE, Call, OfferTools
from compressbench.session.session import Session
from compressbench.wire.openai import tool_from_openai

_MAX_TOKENS = 10**12
_MAX_SECONDS = 10**11


def text(value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError(f"expected text, not {type(value).__name__}")
    return value


def checked(message: Message) -> Message:
    text(message.text), text(message.reasoning)
    if message.tool_call_id is not None:
        text(message.tool_call_id)
    for call in message.tool_calls:
        text(call.id), text(call.name), text(call.arguments)
    if message.attachments or message.native:
        _check_depth([*message.attachments, message.native])
    return message


def model_call(model: Any, usage: Usage = NO_USAGE, time: Any = None, **more: Any) -> Call:
    if max(usage.input_tokens or 0, usage.cache_read_tokens or 0, usage.output_tokens or 0) > _MAX_TOKENS:
        raise ValueError("a token count is impossibly large")
    if usage.cost is not None and not 0 <= usage.cost < math.inf:
        raise ValueError(f"a call cannot cost {usage.cost}")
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
            _check_depth(tool.parameters.values())
        session.record(OfferTools(tools))


def _check_depth(values: Iterable[Any]) -> None:
    """What a session keeps as it came must be shallow enough to save and to pickle."""
    for _ in range(MAX_DEPTH):
        nested = [value for value in values if isinstance(value, dict | list)]
        if not nested:
            return
        values = [item for value in nested for item in (value.values() if isinstance(value, dict) else value)]
    raise RecursionError
