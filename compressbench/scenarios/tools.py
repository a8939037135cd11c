"""A user's functions as tools. They run in this process, with the user's rights."""

import inspect
import re
from collections.abc import Awaitable, Callable, Container, Iterable
from functools import partial
from typing import Annotated, Any

from compressbench.errors import ScenarioError
from compressbench.message import Message, Tool, ToolCall
from compressbench.scrub import describe_error

Function = Callable[..., Any]
Tools = Iterable[Function] | Callable[[], Any]
"""Functions, or one function without arguments that makes them anew for each run."""

TOOL_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")


def name_of(function: object) -> str:
    function = function.func if isinstance(function, partial) else function
    return getattr(function, "__name__", type(function).__name__)


def listed(tools: object, taken: Iterable[str] = ()) -> tuple[Function, ...]:
    """The functions, if a model can call each by a name of its own that is not `taken` by a file tool."""
    functions = tuple(tools) if isinstance(tools, Iterable) else (tools,)
    names = list(taken)
    for function in functions:
        if not callable(function):
            raise ScenarioError(f"tools must be a list of functions, not of {type(function).__name__}")
        if not TOOL_NAME.fullmatch(name := name_of(function)):
            raise ScenarioError(f"a tool is named with 1 to 64 letters, digits, _ or -, not {name}; use def")
        if name in names:
            raise ScenarioError(f"two tools are named {name!r}; with files, the file tools' names are taken")
        names.append(name)
        FunctionTool(function)  # refuses one that has no schema
    return functions


def _fields(function: Function, about: dict[str, str], bound: Container[str]) -> dict[str, Any]:
    """A pydantic field for each argument that the model may set. `about` has their descriptions."""
    from pydantic import Field

    fields = {}
    for one in inspect.signature(function, eval_str=True).parameters.values():
        if one.kind is one.POSITIONAL_ONLY:
            raise ValueError(f"{one.name} cannot be passed by name")
        if one.name not in bound and one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD):
            told: Any = {"description": about[one.name]} if one.name in about else {}
            kind = Any if one.annotation is one.empty else one.annotation
            # By alias, since a field cannot be called `schema` or `_id`.
            field = Annotated[kind, Field(alias=one.name, **told)]  # type: ignore[valid-type]
            fields[f"of_{one.name}"] = (field, ... if one.default is one.empty else one.default)
    return fields


class FunctionTool:
    """A function, with the schema that its annotations and docstring give.

    `raised` names the kinds of exception that it has raised.
    """

    def __init__(self, function: Function) -> None:
        from docstring_parser import parse
        from pydantic import ConfigDict, PydanticUserError, create_model
        from pydantic.fields import FieldInfo

        self.raised: set[str] = set()
        self._function, name = function, name_of(function)
        # What a partial has bound, such as a connection or a key, is not the model's to see or to set.
        inner, bound = (function.func, function.keywords) if isinstance(function, partial) else (function, {})
        doc = parse(inspect.getdoc(inner) or "")
        about = {entry.arg_name: entry.description for entry in doc.params if entry.description}
        try:
            fields = _fields(function, about, bound)
            self._arguments = create_model(name, __config__=ConfigDict(extra="forbid"), **fields)
            schema = self._arguments.model_json_schema()
        except (PydanticUserError, NameError, ValueError) as error:
            cause = str(error).partition(". ")[0]
            raise ScenarioError(
                f"the tool {name!r} has no schema: {cause}. Its arguments must be what JSON can hold; "
                "bind the others with functools.partial."
            ) from None
        self._field_defaults = {key for key, (_, given) in fields.items() if isinstance(given, FieldInfo)}
        for part in (schema, *schema["properties"].values()):
            part.pop("title", None)
        self.spec = Tool(name, (doc.description or "").strip(), schema)

    async def run(self, call: ToolCall, invoke: Callable[[Function], Awaitable[Any]]) -> Message:
        """The call's result, as text or JSON. Bad arguments and exceptions give one marked as an error."""
        from pydantic import ValidationError
        from pydantic_core import to_json

        result = partial(Message, "tool", tool_call_id=call.id)
        try:
            given = self._arguments.model_validate_json(call.arguments.strip() or "{}")
        except ValidationError as error:
            faults = (f"{'.'.join(map(str, e['loc'])) or 'arguments'}: {e['msg']}" for e in error.errors())
            return result(f"Error: {'; '.join(faults)}", is_error=True)
        passed = given.model_fields_set | self._field_defaults
        arguments = {key.removeprefix("of_"): value for key, value in given if key in passed}
        try:
            value = await invoke(partial(self._function, **arguments))
            if not isinstance(value, str | bytes):
                value = to_json(value, bytes_mode="base64", fallback=_plain)
            return result(value if isinstance(value, str) else value.decode(errors="replace"))
        except (Exception, SystemExit) as error:
            self.raised.add(type(error).__name__)
            return result(f"Error: {describe_error(error)}", is_error=True)


def _plain(value: Any) -> object:
    """A value in a form that JSON can hold. `str` would cut a frame short, and hide a row's values."""
    if hasattr(value, "to_csv"):
        return value.to_csv()
    if hasattr(value, "tolist"):
        return value.tolist()
    return dict(value) if hasattr(value, "keys") else str(value)
