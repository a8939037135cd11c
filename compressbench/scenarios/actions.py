"""What a session's tool calls did, whichever runtime made them."""

import json
import posixpath
import re
from collections import Counter
from typing import Any

from compressbench.message import Message, ToolCall
from compressbench.scenarios.case import Case
from compressbench.scenarios.paths import is_absolute, is_within, split
from compressbench.session.events import Append, Replace
from compressbench.session.session import Session

_DSH_LIST = "glob"
_PATH_ARGUMENTS = ("path", "file_path")
_GREP_PLACE = re.compile(r"^(?:[^\n:]*+:|Line )\d+: ", re.MULTILINE)
_LINE_NUMBER = re.compile(r"^\d+: ", re.MULTILINE)


def content(case: Case, message: Message, call: ToolCall | None) -> str:
    """The text of a message in which evidence counts: no error's echo, file listing or line number."""
    if message.is_error or (call and call.name in (case.tool_names["list"], _DSH_LIST)):
        return ""
    if call and call.name == case.tool_names["grep"]:
        return _GREP_PLACE.sub("", message.text)
    if call and "file_path" in _arguments(call):  # DeepSeek Harness's read, which numbers its lines
        return _LINE_NUMBER.sub("", message.text)
    return message.text


def opened(case: Case, call: ToolCall) -> str | None:
    """The file or folder whose text this call asks for, relative to the case's folder."""
    if call.name not in (case.tool_names["read"], case.tool_names["grep"]):
        return None
    arguments = _arguments(call)
    path = next((arguments[key] for key in _PATH_ARGUMENTS if isinstance(arguments.get(key), str)), None)
    if path is None:
        return None
    names = split(posixpath.normpath("/".join(split(path))))
    if not is_absolute(path):
        return "/".join(names)
    # A runtime's copy of the folder may be anywhere, so take the longest ending that the case knows.
    endings = ("/".join(names[start:]) for start in range(len(names)))
    return next((end for end in endings if any(is_within(file, end) for file in case.files)), None)


def read_whole(case: Case, call: ToolCall) -> str | None:
    """The file that this call asks for in full, if any."""
    if call.name != case.tool_names["read"] or {"offset", "limit"} & _arguments(call).keys():
        return None
    return opened(case, call)


def repeated_calls(session: Session) -> int:
    """How often the agent made a call again after its result had been compressed."""
    requests: dict[str | None, str] = {}
    answered: dict[Message, str] = {}
    intact: Counter[str] = Counter()
    surface: list[Message] = []
    repeats = 0
    for event in session.log:
        if isinstance(event, Replace):
            intact.subtract(answered[gone] for gone in surface[event.start : event.stop] if gone in answered)
            intact.update(answered[back] for back in event.messages if back in answered)
            surface[event.start : event.stop] = event.messages
        elif isinstance(event, Append):
            surface.append(message := event.message)
            for call in message.tool_calls:
                request = requests[call.id] = _request(call)
                repeats += request in intact and intact[request] <= 0
            if message.tool_call_id in requests and not message.is_error:
                answered[message] = requests[message.tool_call_id]
                intact[answered[message]] += 1
    return repeats


def _request(call: ToolCall) -> str:
    """The same for calls that differ only in spacing, order of arguments or the spelling of a path."""
    arguments = _arguments(call)
    for key in _PATH_ARGUMENTS:
        if isinstance(arguments.get(key), str):
            arguments[key] = split(arguments[key])
    return repr((call.name, sorted(arguments.items()) or call.arguments.strip()))


def _arguments(call: ToolCall) -> dict[str, Any]:
    try:
        given = json.loads(call.arguments)
    except (ValueError, RecursionError):
        return {}
    return {key: value for key, value in given.items() if value is not None} if type(given) is dict else {}
