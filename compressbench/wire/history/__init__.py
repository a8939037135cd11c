"""An agent's request, in any of the three forms: read as messages, and written back with a reducer's changes.

Writing patches what the agent sent and rebuilds nothing, so fields that are unknown here stay as they are.
"""

from collections.abc import Iterable, Mapping

from compressbench.errors import ConfigError
from compressbench.wire.anthropic import THINKING
from compressbench.wire.content import fields_of, part
from compressbench.wire.history.anthropic import AnthropicRequest
from compressbench.wire.history.base import (
    SERVER_STATE,
    AgentRequest,
    Body,
    Form,
    Outgoing,
    content_of,
    equal_start,
    is_same,
    list_field,
    read_tools,
)
from compressbench.wire.history.chat import ChatRequest
from compressbench.wire.history.responses import ResponsesRequest
from compressbench.wire.responses import SETUP_ITEMS

__all__ = [
    "SERVER_STATE",
    "AgentRequest",
    "Body",
    "Form",
    "Outgoing",
    "content_of",
    "equal_start",
    "form_of",
    "is_same",
    "list_field",
    "read_history",
    "read_tools",
]

_FORMS: dict[Form, type[AgentRequest]] = {
    "chat": ChatRequest,
    "responses": ResponsesRequest,
    "anthropic": AnthropicRequest,
}
_RESPONSES_ITEMS = ("reasoning", "compaction", "item_reference", *SETUP_ITEMS)


def read_history(body: Body, form: Form | None = None, earlier: Iterable[AgentRequest] = ()) -> AgentRequest:
    """A request's body, or the keyword arguments for an SDK's `create`.

    What it has in common with one of the `earlier` requests is not read, or written, a second time.
    """
    kind = _FORMS[form or form_of(body)]
    try:
        return kind(body, earlier)
    except (AttributeError, LookupError, TypeError, RecursionError) as error:
        raise ConfigError(f"the history is not in the {kind.form!r} form ({error!r})") from None


def form_of(body: Body) -> Form:
    """A history of plain text could be in any form, and is written alike in all."""
    if "input" in body or "instructions" in body:
        return "responses"
    if not isinstance(body.get("messages"), list | tuple):
        raise ConfigError("a request needs a list of messages, as `messages` or `input`")
    seen: set[object] = set()  # roles, and types of blocks
    for entry in map(fields_of, body["messages"]):
        if isinstance(entry, Mapping) and (form := _form_of_entry(entry, seen)):
            return form
    tools = map(fields_of, body.get("tools") or ())
    if seen & {*THINKING, "image", "document"} or any(part(tool, "input_schema") for tool in tools):
        return "anthropic"
    if "system" not in body:
        return "chat"
    return "responses" if "developer" in seen else "anthropic"


def _form_of_entry(entry: Body, seen: set[object]) -> Form | None:
    """The form that this entry alone proves. Weaker signs are added to `seen`."""
    if entry.get("role") == "tool" or entry.get("tool_calls"):
        return "chat"
    kind = str(entry.get("type"))
    if kind in _RESPONSES_ITEMS or kind.endswith(("_call", "_call_output")):
        return "responses"
    seen.add(str(entry.get("role")))
    if not isinstance(content := entry.get("content"), list | tuple):
        return None
    blocks = {part(fields_of(block), "type") for block in content if type(block) is not str}
    if None in blocks:
        raise ConfigError("a content block has no type; the forms are OpenAI chat, Responses and Anthropic")
    seen.update(blocks)
    if blocks & {"input_text", "output_text", "input_image", "input_file"}:
        return "responses"
    return "anthropic" if blocks & {"tool_use", "tool_result", "compaction"} else None
