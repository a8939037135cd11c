"""What is typed in the panel, as objects and as the Python that gives them."""

import ast
import inspect
import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import compressbench as cb
from compressbench.errors import CompressbenchError, ConfigError
from compressbench.fingerprint import fingerprint
from compressbench.reducers.base import MessagesFunction, Reducer, TextFunction
from compressbench.reducers.names import NAMED, parse_reducer

_METHODS = ("from_text", "from_messages", "only", "excluding")
_SPELLINGS = "as in MaskOldResults(keep=3) or mask:keep=3, or name a function of the notebook"


class Source(NamedTuple):
    """A value, and a Python expression that gives it in the notebook. `own` marks the user's code."""

    value: Any
    code: str
    own: bool = False


def literal(value: object) -> Source:
    return Source(value, repr(value))


def as_list(items: list[Source]) -> Source:
    """One list of them all. An item that is a list, as from `grid`, is spread."""
    values = [one for item in items for one in (item.value if isinstance(item.value, list) else [item.value])]
    codes = (f"*{item.code}" if isinstance(item.value, list) else item.code for item in items)
    return Source(values, f"[{', '.join(codes)}]")


def portable(path: str | Path) -> str:
    """The path from the current folder or from `~`, so that nothing saved holds the user's home."""
    whole = Path(path).expanduser().absolute()
    if not whole.is_relative_to(Path.cwd()) and whole.is_relative_to(Path.home()):
        return ("~" / whole.relative_to(Path.home())).as_posix()
    with suppress(ValueError):  # it is on another drive
        whole = Path(os.path.relpath(whole))
    return whole.as_posix()


def notebook() -> dict[str, Any]:
    """The notebook's variables as they are now, without IPython's own, such as `_`."""
    variables = dict(vars(sys.modules["__main__"]))
    return {name: value for name, value in variables.items() if not name.startswith("_")}


def variable(value: object) -> str | None:
    """A name that the notebook has for this very object."""
    return next((name for name, held in notebook().items() if held is value), None)


def from_function(function: Any) -> Reducer:
    """A function whose argument is called `messages`, or is a list, gets the conversation; others, a text."""
    first = next(iter(inspect.signature(function).parameters.values()), None)
    whole = first and (first.name == "messages" or "list" in str(first.annotation).lower())
    return Reducer.from_messages(function) if whole else Reducer.from_text(function)


def given_reducer(reducer: Reducer, otherwise: str) -> Source:
    """A reducer that was passed to the panel. A function of the notebook is taken as it is defined now."""
    if isinstance(reducer, TextFunction | MessagesFunction) and reducer.version is None:
        function = reducer.function
        name = function.__qualname__ if getattr(function, "__module__", "") == "__main__" else ""
        if inspect.isfunction(function) and inspect.isfunction(notebook().get(name)):
            method = "from_text" if isinstance(reducer, TextFunction) else "from_messages"
            named = f", name={reducer.name!r}" if reducer.name else ""
            return _evaluate(f"Reducer.{method}({name}{named})", notebook())
    return _by_label(reducer) or Source(reducer, variable(reducer) or otherwise, own=True)


def typed_reducer(text: str) -> Source:
    """A line of the reducer box: a reducer as results show it, or as Python or the shell names it."""
    if text.lower().endswith(".json") or ".py:" in text or not _is_python(text):
        reducer = parse_reducer(text)
        text = portable(text) if Path(text).is_absolute() else text
        return _by_label(reducer) or Source(reducer, f"parse_reducer({text!r})", own=".py:" in text)
    source = _evaluate(text, notebook())
    if not all(isinstance(one, Reducer | cb.Side) for one in as_list([source]).value):
        raise ConfigError(f"{text} is no reducer; write one {_SPELLINGS}")
    return source


def _is_python(text: str) -> bool:
    return "(" in text or not ({":", "-"} & set(text))


def _by_label(reducer: Reducer) -> Source | None:
    """Written as a person would, `cb.Name(setting=value)`, where that is shown to give the same reducer."""
    with suppress(CompressbenchError):
        if fingerprint((source := _evaluate(reducer.label, {})).value) == fingerprint(reducer):
            return Source(reducer, source.code)
    return None


def _evaluate(text: str, variables: dict[str, Any]) -> Source:
    writer = _Writer(variables)
    try:
        code = writer.write(ast.parse(text, mode="eval").body)
        return Source(eval(code, {**variables, "cb": cb}), code, writer.own)
    except SyntaxError:
        raise ConfigError(f"this line cannot be read; write a reducer {_SPELLINGS}") from None
    except (AttributeError, TypeError) as error:
        raise ConfigError(f"this reducer cannot be built: {error}") from None


class _Writer:
    """Writes an expression out in full. It lets nothing be called but what builds a reducer.

    The history fills the form from a folder that others may share, so a line must not be able to run code.
    """

    def __init__(self, variables: dict[str, Any]) -> None:
        self.variables, self.own = variables, False

    def write(self, node: ast.expr, *, build: bool = True) -> str:
        """With `build`, a class or function that stands alone becomes a reducer."""
        match node:
            case ast.BinOp(left, ast.BitOr() | ast.Add(), right):
                return f"{self.write(left)} | {self.write(right)}"
            case ast.Name(name) | ast.Attribute(ast.Name("cb"), name):
                return self._name(name, build)
            case ast.Call(ast.Attribute(owner, method)) if method in _METHODS:
                code = self.write(owner, build=method in ("only", "excluding"))
                code = f"({code})" if isinstance(owner, ast.BinOp) else code
                return f"{code}.{method}({self._arguments(node, build=False)})"
            case ast.Call(ast.Name(name) | ast.Attribute(ast.Name("cb"), name)):
                kind, code = self._find(name)
                is_class = isinstance(kind, type) and issubclass(kind, Reducer | cb.Side | cb.Model)
                if not (is_class or code == "cb.grid"):
                    raise ConfigError(f"{name} is no reducer's class; write a reducer {_SPELLINGS}")
                return f"{code}({self._arguments(node, build=is_class)})"
        try:
            return repr(ast.literal_eval(node))
        except ValueError:
            raise SyntaxError from None

    def _arguments(self, call: ast.Call, *, build: bool) -> str:
        positional = (self.write(one, build=build) for one in call.args)
        named = (f"{w.arg}={self.write(w.value, build=build and w.arg == 'reducer')}" for w in call.keywords)
        return ", ".join([*positional, *named])

    def _name(self, name: str, build: bool) -> str:
        value, code = self._find(name)
        if build and isinstance(value, type) and issubclass(value, Reducer):
            return f"{code}()"
        if build and code == name and inspect.isfunction(value):
            method = "from_text" if isinstance(from_function(value), TextFunction) else "from_messages"
            return f"cb.Reducer.{method}({name})"
        return code

    def _find(self, name: str) -> tuple[Any, str]:
        """A variable that only shares a reducer's name, such as a list of `lines`, does not hide it."""
        ours = getattr(cb, name) if name in dir(cb) else NAMED.get(name.lower())
        theirs = self.variables.get(name, ours)
        if theirs is not ours and (not ours or isinstance(theirs, Reducer) or callable(theirs)):
            self.own = True
            return theirs, name
        if not ours:
            raise ConfigError(f"no reducer or function is named {name!r}; write one {_SPELLINGS}")
        return ours, f"cb.{ours.__name__}"
