"""A reducer inside an agent framework. One hook serves any number of conversations at once.

Each changes only what is sent, so the framework's own history stays whole. Each imports its framework when
it is called.
"""

from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

from compressbench.blocking import run_blocking
from compressbench.message import Message, Tool
from compressbench.reducers.base import Reducer
from compressbench.session.edits import tool_of
from compressbench.shipping.compressor import Compressor, refuse_recoverable, wrong_way
from compressbench.wire.history import Outgoing, is_same, read_tools
from compressbench.wire.langchain import edited_langchain, from_langchain, to_langchain
from compressbench.wire.pydantic_ai import edited_pydantic_ai, from_pydantic_ai, to_pydantic_ai

_CONVERSATIONS = 256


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

    class LangChainHook(AgentMiddleware):
        def wrap_model_call(self, request: Any, handler: Any) -> Any:
            history = _LangChainHistory(request)
            outgoing = run_blocking(compress.reduce(history.messages, history.tools, history.model))
            return handler(history.write(outgoing))

        async def awrap_model_call(self, request: Any, handler: Any) -> Any:
            history = _LangChainHistory(request)
            outgoing = await compress.reduce(history.messages, history.tools, history.model)
            return await handler(history.write(outgoing))

    return LangChainHook()


class _LangChainHistory:
    """A LangChain `ModelRequest`, read as messages and written back with a reducer's changes."""

    def __init__(self, request: Any) -> None:
        from langchain_core.utils.function_calling import convert_to_openai_tool

        self._request = request
        self._originals = [*filter(None, [request.system_message]), *request.messages]
        self.messages: list[Message] = []
        self._sources: list[int] = []
        for at, original in enumerate(self._originals):
            read = from_langchain(vars(original))
            self.messages += read
            self._sources += [at] * len(read)
        tools = (one if isinstance(one, dict) else convert_to_openai_tool(one) for one in request.tools)
        self.tools = tuple(read_tools(tools))
        model = getattr(request.model, "model_name", None) or getattr(request.model, "model", None)
        self.model = model if isinstance(model, str) else None

    def write(self, outgoing: Sequence[Outgoing]) -> Any:
        sent, parts = [one.message for one in outgoing], Counter(self._sources)
        messages = []
        for at, (source, new) in enumerate(outgoing):
            if source is None or parts[self._sources[source]] > 1:
                messages.append(to_langchain(new, tool=tool_of(sent, at)))
                continue
            old, original = self.messages[source], self._originals[self._sources[source]]
            messages.append(original if is_same(old, new) else edited_langchain(original, old, new))
        has_system = self._request.system_message and messages[0].type == "system"
        system = messages.pop(0) if has_system else None
        return self._request.override(system_message=system, messages=messages)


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

    class PydanticAIHook(AbstractCapability[Any]):
        async def before_model_request(self, ctx: Any, request_context: Any) -> Any:
            history = _PydanticHistory(request_context)
            model = request_context.model.model_name
            return history.write(await compress.reduce(history.messages, history.tools, model))

        def __call__(self, messages: Any) -> Any:  # as ProcessHistory would
            raise wrong_way("pydantic_ai")

    return PydanticAIHook()


class _PydanticHistory:
    """A pydantic-ai request, read as messages and written back with a reducer's changes."""

    def __init__(self, context: Any) -> None:
        from pydantic_ai.messages import ModelMessagesTypeAdapter

        self._context = context
        given = context.model_request_parameters
        _, parameters = context.model.prepare_request(context.model_settings, given)
        offered = (*parameters.function_tools, *parameters.output_tools)
        self.tools = [Tool(one.name, one.description or "", one.parameters_json_schema) for one in offered]
        dumped = ModelMessagesTypeAdapter.dump_python(context.messages, mode="json", fallback=str)
        self._read = list(map(from_pydantic_ai, dumped))
        self.messages = [message for parts in self._read for message in parts.values()]
        # For each message, its `ModelMessage` and its part there. The instructions have neither.
        self._places: list[tuple[int, int] | None] = [
            (at, number) for at, parts in enumerate(self._read) for number in parts
        ]
        if instructions := given.instruction_parts:
            self.messages.insert(0, Message("system", "\n\n".join(one.content for one in instructions)))
            self._places.insert(0, None)

    def write(self, outgoing: Sequence[Outgoing]) -> Any:
        parameters = self._context.model_request_parameters
        if parameters.instruction_parts:
            parameters = replace(parameters, instruction_parts=self._instructions(outgoing))
            outgoing = [one for one in outgoing if one.source != 0]
        sent = [one.message for one in outgoing]
        places = [None if one.source is None else self._places[one.source] for one in outgoing]
        messages: list[Any] = []
        for entry, run in groupby(range(len(sent)), lambda at: (places[at] or [None])[0]):
            if entry is None:
                messages += (to_pydantic_ai(sent[at], tool=tool_of(sent, at)) for at in run)
            else:
                messages.append(
                    self._entry(entry, {place[1]: sent[at] for at in run if (place := places[at])})
                )
        return replace(self._context, messages=messages, model_request_parameters=parameters)

    def _instructions(self, outgoing: Sequence[Outgoing]) -> list[Any]:
        from pydantic_ai.messages import InstructionPart

        kept = [one.message for one in outgoing if one.source == 0]
        if kept == self.messages[:1]:
            return list(self._context.model_request_parameters.instruction_parts)
        return [InstructionPart(message.text) for message in kept]

    def _entry(self, at: int, new: dict[int, Message]) -> Any:
        original, old = self._context.messages[at], self._read[at]
        return original if new == old else edited_pydantic_ai(original, old, new)
