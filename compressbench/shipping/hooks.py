"""A reducer inside an agent framework. One hook serves any number of conversations at once.

Each changes only what is sent, so the framework's own history stays whole. Each imports its framework when
it is called, learns each reply's usage by itself, and can be pickled. Its `compressor` has its `stats` and
its `state()`.
"""

from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import cache
from itertools import groupby
from typing import Any

from compressbench.blocking import run_blocking
from compressbench.errors import ConfigError
from compressbench.message import Message, Tool
from compressbench.reducers.base import Reducer
from compressbench.reducers.context import NextCall
from compressbench.session.edits import tool_of
from compressbench.shipping.compressor import Compressor, refuse_recoverable, use_hook_error
from compressbench.wire.content import fields_of, part, plain_copy
from compressbench.wire.history import SERVER_STATE, Form, Outgoing, is_same, read_tools
from compressbench.wire.langchain import edited_langchain, from_langchain, to_langchain, usage_from_langchain
from compressbench.wire.markers import Markers, cache_life, markers_in, moved_markers, with_markers
from compressbench.wire.pydantic_ai import (
    edited_pydantic_ai,
    from_pydantic_ai,
    to_pydantic_ai,
    usage_from_pydantic_ai,
)

State = Mapping[str, Any] | None

_CONVERSATIONS = 256
_PYDANTIC_CACHES = ("anthropic_cache", "anthropic_cache_messages", "bedrock_cache_messages", "cache")
# The compressor of this task's latest call in the OpenAI Agents SDK.
_awaiting_usage: ContextVar[Compressor | None] = ContextVar("compressbench_awaiting_usage", default=None)


def langchain(reducer: Reducer, *, conversations: int = _CONVERSATIONS, state: State = None) -> Any:
    """Middleware for LangChain's `create_agent`. List it last, so that it sees what the model will.

    Args:
        reducer: The reducer to apply.
        conversations: How many conversations it keeps state for, as in `Reducer.compressor`.
        state: What another hook's `compressor.state()` gave.

    Examples:
        >>> agent = create_agent(model, tools, middleware=[cb.hooks.langchain(reducer)])  # doctest: +SKIP
    """
    return _langchain_hook(_compressor(reducer, None, conversations, state))


def pydantic_ai(reducer: Reducer, *, conversations: int = _CONVERSATIONS, state: State = None) -> Any:
    """A capability for a pydantic-ai `Agent`, to use in place of `ProcessHistory`.

    `ProcessHistory` would overwrite the run's history, and a compressor needs the whole history at each call.

    Args:
        reducer: The reducer to apply.
        conversations: How many conversations it keeps state for, as in `Reducer.compressor`.
        state: What another hook's `compressor.state()` gave.

    Examples:
        >>> agent = Agent(model, capabilities=[cb.hooks.pydantic_ai(reducer)])  # doctest: +SKIP
    """
    return _pydantic_ai_hook(_compressor(reducer, None, conversations, state))


def openai_agents(
    reducer: Reducer, *, conversations: int = _CONVERSATIONS, state: State = None
) -> "OpenAIAgentsHook":
    """A `call_model_input_filter` for the OpenAI Agents SDK.

    The SDK shows a filter no replies. To learn their usage, the hook wraps each agent's `hooks`; your own
    hooks there still run.

    Args:
        reducer: The reducer to apply.
        conversations: How many conversations it keeps state for, as in `Reducer.compressor`.
        state: What another hook's `compressor.state()` gave.

    Examples:
        >>> config = RunConfig(call_model_input_filter=cb.hooks.openai_agents(reducer))  # doctest: +SKIP
    """
    return OpenAIAgentsHook(_compressor(reducer, "responses", conversations, state))


def _compressor(reducer: Reducer, form: Form | None, conversations: int, state: State) -> Compressor:
    refuse_recoverable(reducer)
    return reducer.compressor(form, conversations=conversations, state=state)


def _refuse_server_history(settings: Mapping[str, Any], *names: str) -> None:
    for name in names:
        if settings.get(name):
            raise ConfigError(f"{name} {SERVER_STATE}")


def _langchain_hook(compress: Compressor) -> Any:
    from langchain.agents.middleware import AgentMiddleware

    class LangChainHook(AgentMiddleware):
        compressor = compress

        def wrap_model_call(self, request: Any, handler: Any) -> Any:
            return handler(run_blocking(_reduced(compress, _LangChainHistory(request))))

        async def awrap_model_call(self, request: Any, handler: Any) -> Any:
            return await handler(await _reduced(compress, _LangChainHistory(request)))

        def __reduce__(self) -> tuple[Any, ...]:
            return _langchain_hook, (compress,)

    return LangChainHook()


def _pydantic_ai_hook(compress: Compressor) -> Any:
    from pydantic_ai.capabilities import AbstractCapability

    class PydanticAIHook(AbstractCapability[Any]):
        compressor = compress

        async def before_model_request(self, ctx: Any, request_context: Any) -> Any:
            return await _reduced(compress, _PydanticHistory(request_context))

        def __call__(self, messages: Any) -> Any:  # as ProcessHistory would
            raise use_hook_error("pydantic_ai")

        def __reduce__(self) -> tuple[Any, ...]:
            return _pydantic_ai_hook, (compress,)

    return PydanticAIHook()


async def _reduced(compress: Compressor, history: "_LangChainHistory | _PydanticHistory") -> Any:
    return history.write(await compress.reduce(history.messages, history.tools, history.call, history.usage))


@dataclass(frozen=True)
class OpenAIAgentsHook:
    """What `openai_agents` gives."""

    compressor: Compressor

    async def __call__(self, data: Any) -> Any:
        from agents.run import ModelInputData

        agent, items = data.agent, data.model_data.input
        # A filter is not told of previous_response_id or conversation_id. It then gets only what is new.
        if items and str(part(fields_of(items[0]), "type")).endswith("_call_output"):
            raise ConfigError(f"the run's input opens with a tool's result, so it {SERVER_STATE}")
        if not isinstance(agent.hooks, _listener_class()):
            agent.hooks = _listening(agent.hooks)
        model = getattr(agent.model, "model", agent.model)
        body = {
            **vars(data.model_data),
            "tools": await _agents_tools(data),
            "prompt_cache_options": plain_copy(getattr(agent.model_settings, "prompt_cache_options", None)),
        }
        sent = await self.compressor.acall(body, model=model if isinstance(model, str) else None)
        _awaiting_usage.set(self.compressor)
        return ModelInputData(input=sent["input"], instructions=sent.get("instructions"))


async def _agents_tools(data: Any) -> list[Tool]:
    from agents import Handoff, RunContextWrapper, handoff

    tools = [
        Tool(tool.name, getattr(tool, "description", ""), getattr(tool, "params_json_schema", {}))
        for tool in await data.agent.get_all_tools(RunContextWrapper(data.context))
    ]
    handoffs = (one if isinstance(one, Handoff) else handoff(one) for one in data.agent.handoffs)
    return tools + [Tool(one.tool_name, one.tool_description, one.input_json_schema) for one in handoffs]


def _listening(hooks: Any) -> Any:
    return _listener_class()(hooks)


@cache
def _listener_class() -> type:
    from agents import AgentHooks

    class UsageListener(AgentHooks[Any]):
        """Stands in for an agent's `hooks`. It passes every event on, and gives the compressor each usage."""

        def __init__(self, hooks: Any) -> None:
            self.hooks = hooks or AgentHooks()

        def __getattribute__(self, name: str) -> Any:
            if name.startswith("__") or name in ("hooks", "on_llm_end"):
                return super().__getattribute__(name)
            return getattr(self.hooks, name)

        async def on_llm_end(self, context: Any, agent: Any, response: Any) -> None:
            if compressor := _awaiting_usage.get():
                compressor.record(response.usage)
            await self.hooks.on_llm_end(context, agent, response)

        def __reduce__(self) -> tuple[Any, ...]:
            return _listening, (self.hooks,)

    return UsageListener


class _LangChainHistory:
    """A LangChain `ModelRequest`, read as messages and written back with a reducer's changes."""

    def __init__(self, request: Any) -> None:
        from langchain_core.utils.function_calling import convert_to_openai_tool

        self._request = request
        self._originals = [*filter(None, [request.system_message]), *request.messages]
        self._read = [from_langchain(vars(original)) for original in self._originals]
        self.messages = [message for read in self._read for message in read]
        self._entries = [at for at, read in enumerate(self._read) for _ in read]
        marked = ((at, markers_in(vars(original))) for at, original in enumerate(self._originals))
        self._marked = {at: markers for at, markers in marked if markers}
        tools = (one if isinstance(one, dict) else convert_to_openai_tool(one) for one in request.tools)
        self.tools = tuple(read_tools(tools))
        self.call = self._next_call()
        replies = (one for one in reversed(request.messages) if hasattr(one, "usage_metadata"))
        self.usage = usage_from_langchain(getattr(next(replies, None), "usage_metadata", None) or {})

    def _next_call(self) -> NextCall:
        model = self._request.model
        settings = {**vars(model), **getattr(model, "model_kwargs", {}), **self._request.model_settings}
        _refuse_server_history(settings, "use_previous_response_id", "previous_response_id", "conversation")
        last = self._marked[max(self._marked)] if self._marked else {}
        options = (
            settings.get("cache_control"),
            settings.get("prompt_cache_options"),
            last.get("cache_control"),
        )
        name = getattr(model, "model_name", None) or getattr(model, "model", None)
        return NextCall(name if isinstance(name, str) else None, cache_ttl=cache_life(*options))

    def write(self, outgoing: Sequence[Outgoing]) -> Any:
        sent = [one.message for one in outgoing]
        entries = [None if one.source is None else self._entries[one.source] for one in outgoing]
        moved = moved_markers(self._marked, entries)
        messages = []
        for entry, group in groupby(range(len(sent)), entries.__getitem__):
            run = list(group)
            kept = None if entry is None else self._entry(entry, [sent[at] for at in run])
            messages += [kept] if kept else [to_langchain(sent[at], tool=tool_of(sent, at)) for at in run]
            if markers := moved.get(run[-1]):
                content = with_markers(messages[-1].content, markers)
                messages[-1] = messages[-1].model_copy(update={"content": content})
        has_system = self._request.system_message and messages[0].type == "system"
        system = messages.pop(0) if has_system else None
        return self._request.override(system_message=system, messages=messages)

    def _entry(self, at: int, new: list[Message]) -> Any:
        """LangChain's message with what is left of it, or None if new ones must take its place."""
        original, old = self._originals[at], self._read[at]
        if len(old) == len(new) and all(map(is_same, old, new)):
            return original
        if not all(message.is_pinned for message in old[:-1]):  # tool results inside a human's message
            return None
        said = Message(old[-1].role) if new[-1].is_pinned else new[-1]
        return edited_langchain(original, old[-1], said)


class _PydanticHistory:
    """A pydantic-ai request, read as messages and written back with a reducer's changes."""

    def __init__(self, context: Any) -> None:
        from pydantic_ai.messages import ModelMessagesTypeAdapter

        self._context = context
        settings = {**(context.model.settings or {}), **(context.model_settings or {})}
        _refuse_server_history(settings, "openai_previous_response_id", "openai_conversation_id")
        lives = ({"ttl": life} for name in _PYDANTIC_CACHES if isinstance(life := settings.get(name), str))
        ttl = cache_life(*lives, settings.get("openai_prompt_cache_options"))
        self.call = NextCall(context.model.model_name, cache_ttl=ttl)
        given = context.model_request_parameters
        _, parameters = context.model.prepare_request(context.model_settings, given)
        offered = (*parameters.function_tools, *parameters.output_tools)
        self.tools = [Tool(one.name, one.description or "", one.parameters_json_schema) for one in offered]
        dumped = ModelMessagesTypeAdapter.dump_python(context.messages, mode="json", fallback=str)
        usages = (entry["usage"] for entry in reversed(dumped) if entry["kind"] == "response")
        self.usage = usage_from_pydantic_ai(next(usages, {}))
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
        return replace(self._context, messages=self._history(outgoing), model_request_parameters=parameters)

    def _history(self, outgoing: Sequence[Outgoing]) -> list[Any]:
        sent = [one.message for one in outgoing]
        places = [None if one.source is None else self._places[one.source] for one in outgoing]
        entries = [place and place[0] for place in places]
        moved = moved_markers(self._cache_points(), entries)
        messages: list[Any] = []
        for entry, run in groupby(range(len(sent)), entries.__getitem__):
            if entry is not None:
                messages.append(
                    self._entry(entry, {place[1]: sent[at] for at in run if (place := places[at])})
                )
                continue
            for at in run:
                messages.append(to_pydantic_ai(sent[at], tool=tool_of(sent, at)))
                if at in moved and sent[at].role == "user":
                    messages[-1].parts[0].content = [sent[at].text, moved[at]["point"]]
        return messages

    def _cache_points(self) -> dict[int, Markers]:
        """The `CachePoint`s in prompts, by the position of their request."""
        prompts = (
            (at, given.content)
            for at, message in enumerate(self._context.messages)
            for given in message.parts
            if given.part_kind == "user-prompt" and not isinstance(given.content, str)
        )
        points = ((at, item) for at, items in prompts for item in items)
        return {at: {"point": item} for at, item in points if getattr(item, "kind", None) == "cache-point"}

    def _instructions(self, outgoing: Sequence[Outgoing]) -> list[Any]:
        from pydantic_ai.messages import InstructionPart

        kept = [one.message for one in outgoing if one.source == 0]
        if kept == self.messages[:1]:
            return list(self._context.model_request_parameters.instruction_parts)
        return [InstructionPart(message.text) for message in kept]

    def _entry(self, at: int, new: dict[int, Message]) -> Any:
        original, old = self._context.messages[at], self._read[at]
        return original if new == old else edited_pydantic_ai(original, old, new)
