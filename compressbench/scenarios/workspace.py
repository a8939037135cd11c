"""The model's three read-only tools. They work on a case's files in memory, so no call can reach the disk.

`list` gives one level at a time above 200 files. An absolute path, `..`, a drive path, a bad argument and an
unknown tool are tool errors. So is a search that takes over 2 seconds, plus 1 for each 2 million characters
searched, or that matches over 2 million characters.
"""

import math
import re
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace
from typing import Any

from compressbench.blocking import in_thread
from compressbench.errors import ScenarioError
from compressbench.message import Message, Tool, ToolCall
from compressbench.paths import is_within, relative
from compressbench.scenarios.case import Case
from compressbench.scenarios.tools import Function, FunctionTool
from compressbench.wire.content import json_object

MAX_LISTED_FILES = 200
MAX_PATTERN_CHARACTERS = 2_000
MAX_UNROLLED_CHARACTERS = 500_000
MAX_GREP_CHARACTERS = 2_000_000
GREP_SECONDS = 2.0
GREP_CHARACTERS_A_SECOND = 2_000_000

_RECURSION = re.compile(r"(?<!\\)(?:\\\\)*\(\?(?:R|[+-]?[0-9]|&|P[>&])")


def _tool(name: str, description: str, required: list[str], **properties: tuple[str, str]) -> Tool:
    described = {key: {"type": kind, "description": text} for key, (kind, text) in properties.items()}
    return Tool(name, description, {"type": "object", "properties": described, "required": required})


TOOLS = {
    "list": _tool("list", "List the files in a folder.", [], path=("string", "Relative path; . is the top.")),
    "read": _tool(
        "read",
        "Read a whole text file. Give only the path, unless you need just a range of lines.",
        ["path"],
        path=("string", "Relative path."),
        offset=("integer", "Optional first line, from 1."),
        limit=("integer", "Optional number of lines. Leave out to read all."),
    ),
    "grep": _tool(
        "grep",
        "Find the lines that match a regular expression.",
        ["pattern"],
        pattern=("string", "Regular expression."),
        path=("string", "File or folder to search; by default all."),
    ),
}


class _ToolError(Exception):
    """A call that cannot be served. The model is told why."""


class Workspace:
    """The tools of one run. `stash` holds further texts that `read` serves but `list` and `grep` omit.

    `invoke` calls the case's own tools, which must have been made by now.
    """

    def __init__(
        self,
        case: Case,
        stash: Mapping[str, str] | None = None,
        invoke: Callable[[Function], Awaitable[Any]] = in_thread,
    ) -> None:
        assert not callable(case.tools)
        self.case, self._invoke = case, invoke
        self._names = case.tool_names if case.has_file_tools else {}
        self._own = {tool.spec.name: tool for tool in map(FunctionTool, case.tools)}
        file_tools = (replace(TOOLS[tool], name=name) for tool, name in self._names.items())
        self.tools = (*file_tools, *(tool.spec for tool in self._own.values()))
        self._stash = {} if stash is None else stash

    async def run(self, call: ToolCall) -> Message:
        """The call's result. A bad call gives a result that is marked as an error."""
        if own := self._own.get(call.name):
            return await own.run(call, self._invoke)
        try:
            return Message("tool", await self._serve(call), tool_call_id=call.id)
        except (_ToolError, ScenarioError) as error:
            return Message("tool", f"Error: {error}", tool_call_id=call.id, is_error=True)

    def notes(self) -> list[str]:
        """For the report's warnings, since the fault may lie in the user's function and not in the call."""
        return [
            f"the tool {name} raised {kind}"
            for name, tool in self._own.items()
            for kind in sorted(tool.raised)
        ]

    async def _serve(self, call: ToolCall) -> str:
        tool = next((tool for tool, name in self._names.items() if name == call.name), None)
        if tool is None:
            names = ", ".join(tool.name for tool in self.tools) or "none"
            raise _ToolError(f"there is no tool {call.name!r}; the tools are {names}")
        arguments = _arguments(call.arguments, TOOLS[tool].parameters)
        path = relative(arguments.pop("path", ""))
        if tool == "grep":
            return await in_thread(lambda: self._grep(path, **arguments))
        return self._read(path, **arguments) if tool == "read" else self._list(path)

    def _list(self, path: str) -> str:
        found = self._under(path)
        if len(found) <= MAX_LISTED_FILES:
            return "\n".join(found) or "The folder is empty."
        depth = path.count("/") + 2 if path else 1
        entries = Counter("/".join(file.split("/")[:depth]) for file in found)
        files = set(found)
        return "\n".join(name if name in files else f"{name}/ ({n} files)" for name, n in entries.items())

    def _read(self, path: str, offset: int = 1, limit: int | None = None) -> str:
        text = self._stash.get(path, self.case.files.get(path))
        if text is None:
            self._under(path)  # this refuses a path that leads nowhere
            folder = f"{path or '.'!r} is a folder; use {self.case.tool_names['list']} to see its files"
            raise _ToolError(self.case.unreadable.get(path, folder))
        if offset < 0 or (limit is not None and limit < 1):
            raise _ToolError("offset and limit must be at least 1")
        if offset <= 1 and limit is None:
            return text
        lines, start = re.findall(r".*\n|.+", text), max(offset - 1, 0)
        if start and start >= len(lines):
            raise _ToolError(f"offset {offset} is past the end; {path} has {len(lines)} lines")
        return "".join(lines[start:][:limit])

    def _grep(self, path: str, pattern: str) -> str:
        if path in self.case.unreadable:
            raise _ToolError(self.case.unreadable[path])
        texts = {file: self.case.files[file] for file in self._under(path) if file in self.case.files}
        search = _compile(pattern).search
        deadline = time.monotonic() + GREP_SECONDS + sum(map(len, texts.values())) / GREP_CHARACTERS_A_SECOND
        try:
            found = "\n".join(
                f"{file}:{number}: {line}"
                for file, text in texts.items()
                for number, line in enumerate(text.replace("\r\n", "\n").removesuffix("\n").split("\n"), 1)
                if search(line, timeout=_time_left(deadline))
            )
        except (TimeoutError, MemoryError):
            raise _ToolError("the search timed out; use a simpler pattern") from None
        if len(found) > MAX_GREP_CHARACTERS:
            raise _ToolError("too many lines match; use a narrower pattern or path")
        return found or "No line matches."

    def _under(self, path: str) -> list[str]:
        found = sorted(file for file in (*self.case.files, *self.case.unreadable) if is_within(file, path))
        if path and not found:
            raise _ToolError(f"there is no file or folder {path!r}")
        return found

    def __repr__(self) -> str:
        return f"<Workspace: {', '.join(self.case.tool_names.values())} over {len(self.case.files)} files>"


def _arguments(text: str, schema: Mapping[str, Any]) -> dict[str, Any]:
    if (given := json_object(text.strip() or "{}")) is None:
        raise _ToolError("the arguments must be one JSON object")
    arguments = {name: value for name, value in given.items() if value is not None}
    for name, value in arguments.items():
        if name not in schema["properties"]:
            raise _ToolError(f"there is no argument {name!r}; use {', '.join(schema['properties'])}")
        if schema["properties"][name]["type"] == "integer":
            # Small models quote their numbers.
            if not (number := re.fullmatch(r"(-?[0-9]{1,15})(?:\.0)?", str(value))):
                raise _ToolError(f"{name} must be a whole number")
            arguments[name] = int(number[1])
        elif not isinstance(value, str):
            raise _ToolError(f"{name} must be a string")
    if missing := [name for name in schema["required"] if name not in arguments]:
        raise _ToolError(f"the argument {missing[0]} is required")
    return arguments


def _compile(pattern: str) -> Any:
    import regex

    if len(pattern) > MAX_PATTERN_CHARACTERS:
        raise _ToolError(f"the pattern is over {MAX_PATTERN_CHARACTERS:,} characters long")
    if _RECURSION.search(pattern):  # it fills memory before it times out
        raise _ToolError("recursive patterns are not supported")
    # Compiling unrolls counted repeats, and has no timeout. A verbose pattern may space their digits out.
    spaced = re.findall(r"\{(?=((?:[0-9\s]|#.*\n)+))", pattern)
    counts = [re.sub(r"\s|#.*\n", "", count) or "1" for count in spaced]
    if len(pattern) * math.prod(max(int(count), 1) for count in counts) > MAX_UNROLLED_CHARACTERS:
        raise _ToolError("the pattern's repeat counts are too large; use + or *")
    try:
        return regex.compile(pattern, cache_pattern=False)
    except Exception as error:  # a malformed pattern can also raise ValueError, KeyError or RecursionError
        raise _ToolError(f"the pattern is not a valid regular expression: {error}") from None


def _time_left(deadline: float) -> float:
    if (left := deadline - time.monotonic()) <= 0:
        raise TimeoutError
    return left
