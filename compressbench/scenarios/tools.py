"""The three read-only tools, as they are described to a model."""

import re
from collections.abc import Mapping

from compressbench.errors import ScenarioError
from compressbench.message import Tool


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


def tool_names_with(renamed: Mapping[str, str]) -> dict[str, str]:
    """The name that the model sees for each tool."""
    for tool, name in renamed.items():
        if tool not in TOOLS:
            raise ScenarioError(f"there is no tool {tool!r} to rename; the tools are {', '.join(TOOLS)}")
        if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
            raise ScenarioError(f"{tool} must be named with 1 to 64 letters, digits, _ or -, not {name!r}")
    names = {tool: renamed.get(tool, tool) for tool in TOOLS}
    if len(set(names.values())) < len(names):
        raise ScenarioError(f"each tool needs a name of its own, not {names}")
    return names
