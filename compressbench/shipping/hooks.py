"""A reducer inside an agent framework. One hook serves any number of conversations at once.

Each changes only what is sent, so the framework's own history stays whole. Each imports its framework when
it is called.

A hook counts the reasoning that the framework holds, even where the framework will not send it, and a message
that the reducer wrote may be spelled in the framework's own way.
"""

from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

from compressbench.message import Message, Tool, ToolCall
from compressbench.reducers.base import Reducer
from compressbench.session.edits import system_length
from compressbench.shipping.compressor import Compressor, refuse_recoverable, wrong_way
from compressbench.wire.anthropic import call_input
from compressbench.wire.content import as_text
from compressbench.wire.history import Outgoing, is_same
from compressbench.wire.openai import from_openai

_CONVERSATIONS = 256
_POSITION = "compressbench_position"
_CALLS = ("tool_use", "tool_call", "function_call")
_THOUGHTS = ("thinking", "redacted_thinking", "reasoning")


def _compressor(reducer: Reducer, form: Any, conversations: int) -> Compressor:
    refuse_recoverable(reducer)
    return reducer.compressor(form, conversations=conversations)


def langchain(reducer: Reducer, *, conversations: int = _CONVERSATIONS) -> Any:
    """Middleware for LangChain's `create_agent`. List it last, so that it sees what the model will.

    Args:
        reducer: The reducer to apply.
        conversations: For how many it keeps state, as for `Reducer.compressor`.

    Examples:
        >>> agent = create_agent(model, tools, middleware=[cb.hooks.langchain(reducer)])  # doctest: +SKIP
    """
    from langchain.agents.middleware import AgentMiddleware

    compress = _compressor(reducer, "chat", conversations)

    class Compress(AgentMiddleware):
        def wrap_model_call(self, request: Any, handler: Any) -> Any:
            body = _from_langchain(request)
            return handler(_to_langchain(request, body, compress(body)))

        async def awrap_model_call(self, request: Any, handler: Any) -> Any:
            body = _from_langchain(request)
            return await handler(_to_langchain(request, body, await compress.acall(body)))

    return Compress()


def _langchain_messages(request: Any) -> list[Any]:
    return [request.system_message, *request.messages] if request.system_message else request.messages


def _from_langchain(request: Any) -> dict[str, Any]:
    from langchain_core.utils.function_calling import convert_to_openai_tool

    entries = []
    for at, message in enumerate(_langchain_messages(request)):
        kind, content = message.type.removesuffix("MessageChunk").lower(), message.content
        role = {"human": "user", "ai": "assistant"}.get(kind, getattr(message, "role", kind))
        entry = {"role": role, "content": content, _POSITION: at}
        if role == "tool":
            entry["tool_call_id"] = message.tool_call_id
        elif calls := [*getattr(message, "tool_calls", ()), *getattr(message, "invalid_tool_calls", ())]:
            functions = ({"name": call["name"], "arguments": call["args"]} for call in calls)
            entry["tool_calls"] = [
                {"id": c["id"], "function": f} for c, f in zip(calls, functions, strict=True)
            ]
        if role == "assistant" and isinstance(content, list):
            # Some providers' content repeats the calls, and holds the reasoning.
            thoughts = [block for block in content if _type(block) in _THOUGHTS]
            entry["content"] = [block for block in content if _type(block) not in (*_CALLS, *_THOUGHTS)]
            entry |= {
                "thinking_blocks": thoughts,
                "reasoning": "\n".join(filter(None, map(_thought, thoughts))),
            }
        entries.append(entry)
    tools = [tool if isinstance(tool, dict) else convert_to_openai_tool(tool) for tool in request.tools]
    model = getattr(request.model, "model_name", None) or getattr(request.model, "model", None)
    return {"messages": entries, "tools": tools, "model": model if isinstance(model, str) else None}


def _type(block: Any) -> object:
    return block.get("type") if isinstance(block, dict) else "text"


def _thought(block: Any) -> str:
    summary = "\n".join(one["text"] for one in block.get("content") or block.get("summary") or ())
    return str(block.get("thinking") or block.get("reasoning") or summary)


def _to_langchain(request: Any, given: dict[str, Any], sent: dict[str, Any]) -> Any:
    from langchain_core.messages import convert_to_messages

    originals, messages = _langchain_messages(request), []
    for entry in sent["messages"]:
        if (at := entry.get(_POSITION)) is None:
            messages += convert_to_messages([entry])
        elif entry is given["messages"][at]:
            messages.append(originals[at])
        else:
            changes = {"content": entry["content"]}
            if thoughts := entry.get("thinking_blocks"):
                changes["content"] = [*thoughts, *entry["content"]]
            if entry.get("tool_calls") != given["messages"][at].get("tool_calls"):
                calls = from_openai(entry).tool_calls
                changes["tool_calls"] = [{"id": c.id, "name": c.name, "args": call_input(c)} for c in calls]
                changes["invalid_tool_calls"] = []
            messages.append(originals[at].model_copy(update=changes))
    system = messages.pop(0) if request.system_message and messages[0].type == "system" else None
    return request.override(system_message=system, messages=messages)


def openai_agents(
    reducer: Reducer, *, conversations: int = _CONVERSATIONS
) -> Callable[[Any], Awaitable[Any]]:
    """A `call_model_input_filter` for the OpenAI Agents SDK.

    Args:
        reducer: The reducer to apply.
        conversations: For how many it keeps state, as for `Reducer.compressor`.

    Examples:
        >>> config = RunConfig(call_model_input_filter=cb.hooks.openai_agents(reducer))  # doctest: +SKIP
    """
    from agents import Handoff, RunContextWrapper, handoff
    from agents.run import ModelInputData

    compress = _compressor(reducer, "responses", conversations)

    async def compress_input(data: Any) -> Any:
        tools = [
            Tool(tool.name, getattr(tool, "description", ""), getattr(tool, "params_json_schema", {}))
            for tool in await data.agent.get_all_tools(RunContextWrapper(data.context))
        ]
        handoffs = (one if isinstance(one, Handoff) else handoff(one) for one in data.agent.handoffs)
        tools += (Tool(one.tool_name, one.tool_description, one.input_json_schema) for one in handoffs)
        model = getattr(data.agent.model, "model", data.agent.model)
        name = model if isinstance(model, str) else None
        body = await compress.acall({**vars(data.model_data), "tools": tools}, model=name)
        return ModelInputData(input=body["input"], instructions=body.get("instructions"))

    return compress_input


def pydantic_ai(reducer: Reducer, *, conversations: int = _CONVERSATIONS) -> Any:
    """A capability for a pydantic-ai `Agent`, to use in place of `ProcessHistory`.

    That one replaces the run's history with its result, and a compressor must be given the whole of it.

    Args:
        reducer: The reducer to apply.
        conversations: For how many it keeps state, as for `Reducer.compressor`.

    Examples:
        >>> agent = Agent(model, capabilities=[cb.hooks.pydantic_ai(reducer)])  # doctest: +SKIP
    """
    from pydantic_ai.capabilities import AbstractCapability

    compress = _compressor(reducer, None, conversations)

    class Compress(AbstractCapability[Any]):
        async def before_model_request(self, ctx: Any, request_context: Any) -> Any:
            history = _PydanticHistory(request_context)
            model = request_context.model.model_name
            return history.write(await compress.reduce(history.messages, history.tools, model))

        def __call__(self, messages: Any) -> Any:  # as ProcessHistory would
            raise wrong_way("pydantic_ai")

    return Compress()


class _PydanticHistory:
    """A message's source is its `ModelMessage` and, in a request, its part. The instructions have none."""

    def __init__(self, context: Any) -> None:
        self._context = context
        _, parameters = context.model.prepare_request(
            context.model_settings, context.model_request_parameters
        )
        offered = (*parameters.function_tools, *parameters.output_tools)
        self.tools = [Tool(one.name, one.description or "", one.parameters_json_schema) for one in offered]
        read = [
            pair
            for at, message in enumerate(context.messages)
            for pair in _read_pydantic(at, message, context.model.system)
        ]
        if parts := context.model_request_parameters.instruction_parts:
            at = system_length(message for message, _ in read)
            read.insert(at, (Message("system", "\n\n".join(part.content for part in parts)), None))
        self.messages = [message for message, _ in read]
        self._sources = [source for _, source in read]

    def write(self, outgoing: Sequence[Outgoing]) -> Any:
        from pydantic_ai.messages import InstructionPart

        parameters, placed = self._context.model_request_parameters, []
        instructions: list[Any] = []
        for source, message in outgoing:
            place = None if source is None else self._sources[source]
            old = None if source is None else self.messages[source]
            if old and not place:
                unchanged = is_same(old, message)
                instructions = parameters.instruction_parts if unchanged else [InstructionPart(message.text)]
            else:
                placed.append((place, old, message))
        messages: list[Any] = []
        for at, run in groupby(placed, lambda one: one[0] and one[0][0]):
            if at is None:
                messages += (_new_pydantic(message, self.messages) for _, _, message in run)
            else:
                changes = {place[1]: (old, new) for place, old, new in run if place and old}
                messages.append(_patched_pydantic(self._context.messages[at], changes))
        if parameters.instruction_parts and instructions is not parameters.instruction_parts:
            parameters = replace(parameters, instruction_parts=instructions)
        return replace(self._context, messages=messages, model_request_parameters=parameters)


_REQUEST_PARTS = ("system-prompt", "user-prompt", "tool-return", "retry-prompt")


def _read_pydantic(at: int, message: Any, maker: str) -> Iterator[tuple[Message, tuple[int, int] | None]]:
    def texts(kind: str) -> str:
        return "\n".join(part.content for part in message.parts if part.part_kind == kind and part.content)

    def arguments(call: Any) -> str:
        """As the endpoint reads them: Anthropic is sent an object, and the others a text."""
        return as_text(call.args_as_dict() if maker == "anthropic" else call.args_as_json_str())

    if message.kind == "response":
        calls = tuple(ToolCall(c.tool_call_id, c.tool_name, arguments(c)) for c in message.tool_calls)
        yield Message("assistant", texts("text"), calls, reasoning=texts("thinking")), (at, 0)
        return
    for number, part in enumerate(message.parts):
        if (kind := part.part_kind) == "tool-return":
            files = tuple({"file": file} for file in part.files)
            read = Message(
                "tool", part.model_response_str(), tool_call_id=part.tool_call_id, attachments=files
            )
        elif kind == "retry-prompt":
            call = part.tool_call_id if part.tool_name else None
            read = Message("tool" if call else "user", part.model_response(), tool_call_id=call)
        elif kind in _REQUEST_PARTS:
            items = [part.content] if isinstance(part.content, str) else part.content
            text = "\n".join(item for item in items if isinstance(item, str))
            files = tuple({"file": item} for item in items if not isinstance(item, str))
            read = Message("system" if kind == "system-prompt" else "user", text, attachments=files)
        else:
            continue
        yield read, (at, number)


def _patched_pydantic(message: Any, changes: dict[int, tuple[Message, Message]]) -> Any:
    from pydantic_ai.messages import TextPart, ToolReturnPart, UserPromptPart

    parts = []
    if message.kind == "response":
        old, new = changes[0]
        calls, text = {call.id: call for call in new.tool_calls}, [TextPart(new.text)] if new.text else []
        for part in message.parts:
            if part.part_kind == "tool-call":
                if call := calls.get(part.tool_call_id):
                    parts.append(part if call in old.tool_calls else replace(part, args=call.arguments))
            elif part.part_kind == "thinking":
                parts += [part] if old.reasoning == new.reasoning else []  # it is signed
            elif part.part_kind != "text" or old.text == new.text:
                parts.append(part)
        at = next((at for at, part in enumerate(parts) if part.part_kind != "thinking"), len(parts))
        parts[at:at] = text if old.text != new.text else []
    for number, part in enumerate(message.parts) if message.kind == "request" else ():
        if part.part_kind not in _REQUEST_PARTS or (number in changes and is_same(*changes[number])):
            parts.append(part)
        elif number in changes:
            new = changes[number][1]
            content = [new.text, *(one["file"] for one in new.attachments)] if new.attachments else new.text
            if new.role == "tool" and part.part_kind == "retry-prompt":  # it would add its own words again
                part = ToolReturnPart(part.tool_name, content, part.tool_call_id)
            parts.append(
                UserPromptPart(content)
                if part.part_kind == "retry-prompt"
                else replace(part, content=content)
            )
    return message if parts == list(message.parts) else replace(message, parts=parts)


def _new_pydantic(message: Message, history: Sequence[Message]) -> Any:
    from pydantic_ai import messages as types

    if message.role == "assistant":
        calls = (types.ToolCallPart(call.name, call.arguments, call.id) for call in message.tool_calls)
        return types.ModelResponse([*([types.TextPart(message.text)] if message.text else []), *calls])
    if call_id := message.tool_call_id:
        names = (call.name for earlier in history for call in earlier.tool_calls if call.id == call_id)
        return types.ModelRequest([types.ToolReturnPart(next(names, ""), message.text, call_id)])
    kind = types.SystemPromptPart if message.role == "system" else types.UserPromptPart
    return types.ModelRequest([kind(message.text)])
