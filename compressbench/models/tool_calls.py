"""Tool calls as models really write them: inside the text, or with no id."""

import json
import re
from dataclasses import replace
from itertools import count

from compressbench.message import Message, ToolCall
from compressbench.models.base import Request
from compressbench.wire.content import as_text

_OPEN, _CLOSE = "<tool_call>", "</tool_call>"
_NAME = re.compile(r'"name"\s*:\s*"([\w-]+)"')


def usable_calls(message: Message, request: Request) -> Message:
    """The reply with calls that it wrote as text taken out of the text, and an id of its own for each."""
    if request.tools and not message.tool_calls and message.text.rstrip().endswith(_CLOSE):
        text, *written = message.text.split(_OPEN)
        calls = tuple(_written_call(part.partition(_CLOSE)[0].strip()) for part in written)
        message = replace(message, text=text.strip(), tool_calls=calls)
    ids = [call.id for call in message.tool_calls]
    if all(ids) and len(set(ids)) == len(ids):
        return message
    taken = {call.id for earlier in (*request.messages, message) for call in earlier.tool_calls}
    fresh = (made for number in count(1) if (made := f"call_{number}") not in taken)
    calls = tuple(
        call if call.id and call.id not in ids[:position] else replace(call, id=next(fresh))
        for position, call in enumerate(message.tool_calls)
    )
    return replace(message, tool_calls=calls)


def _written_call(text: str) -> ToolCall:
    """A call that is not valid JSON is kept, so that it goes back to the model as a counted failure."""
    try:
        call = json.loads(text)
        name, arguments = str(call["name"]), call.get("arguments", {})
    except (ValueError, LookupError, TypeError, RecursionError):
        named = _NAME.search(text)
        return ToolCall("", named[1] if named else "unknown", text)
    return ToolCall("", name, as_text(arguments))
