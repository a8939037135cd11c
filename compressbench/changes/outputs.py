"""How Claude Code and Codex mark a tool's output that they cut, and how long it is under another limit.

Lengths are in characters.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from compressbench.message import Message
from compressbench.session.session import Session

_SAVED = re.compile(
    r"<persisted-output>\nOutput too large \((\d{1,9}(?:\.\d)?)(KB|MB)\)\. [^\n]* to: ([^\n]+)"
)
_UNITS = {"KB": 2**10, "MB": 2**20}
_PREVIEW = 2200  # with Claude Code's note around it
_MIDDLE = re.compile(r"…(\d{1,12}) (tokens|chars) truncated…")
_TOKEN = 4  # characters, as Codex counts


class ToolOutput(NamedTuple):
    """A result that the output limit applies to, of which `shown` of its `whole` length was sent.

    Where the model was sent only a preview, `file` is the one that holds all of it.
    """

    node: int
    shown: int
    whole: int
    file: str | None = None

    @property
    def is_cut(self) -> bool:
        return self.whole > self.shown

    def length_under(self, limit: int, format: str) -> int:
        if self.whole <= limit:
            return self.whole
        if format == "codex":
            return limit
        return self.shown if self.is_cut else _PREVIEW


def tool_outputs(thread: Session) -> Iterator[ToolOutput]:
    """None in other formats. Claude Code leaves no sign where it cuts a failed command's output."""
    commands = {call.id for message in thread.nodes for call in message.tool_calls if call.name == "Bash"}
    for node, message in enumerate(thread.nodes):
        if thread.format == "codex" and message.is_result:
            yield _of_codex(node, message)
        elif thread.format == "claude-code" and message.tool_call_id in commands and not message.is_error:
            yield _of_claude_code(node, message)


def _of_claude_code(node: int, result: Message) -> ToolOutput:
    shown = len(result.text)
    if saved := _SAVED.match(result.text):
        return ToolOutput(node, shown, round(float(saved[1]) * _UNITS[saved[2]]), saved[3])
    return ToolOutput(node, shown, shown)


def _of_codex(node: int, result: Message) -> ToolOutput:
    """A mark away from the middle is only quoted, as in a file that was read."""
    shown = len(result.text)
    for mark in _MIDDLE.finditer(result.text):
        if abs(mark.start() - shown / 2) < shown / 4:
            return ToolOutput(node, shown, shown + int(mark[1]) * (_TOKEN if mark[2] == "tokens" else 1))
    return ToolOutput(node, shown, shown)
