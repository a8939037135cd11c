"""What a person chose, as a call of `compare` and as the Python for that call."""

import ast
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

import compressbench
from compressbench.fingerprint import fingerprint
from compressbench.reducers.base import Reducer
from compressbench.report import Report
from compressbench.scenarios.scenario import Scenario
from compressbench.study.comparing import compare
from compressbench.study.progress import Watcher

T = TypeVar("T")


class Choice(NamedTuple, Generic[T]):
    """An object, and a Python expression that gives it."""

    value: T
    code: str


@dataclass(frozen=True)
class Request:
    """`options` are plain values, so that their reprs are Python."""

    scenarios: Sequence[Choice[Scenario]]
    reducers: Sequence[Choice[Reducer]]
    options: dict[str, Any]

    def run(self, progress: Watcher) -> Report:
        scenarios, reducers = [c.value for c in self.scenarios], [c.value for c in self.reducers]
        return compare(scenarios, reducers, **self.options, transcripts="memory", progress=progress)

    @property
    def code(self) -> str:
        lists = [f"[{', '.join(c.code for c in chosen)}]" for chosen in (self.scenarios, self.reducers)]
        options = [f"{name}={value!r}" for name, value in self.options.items()]
        call = "".join(f"    {argument},\n" for argument in (*lists, *options))
        head = ["import compressbench as cb"]
        if any(choice.code.startswith("parse_reducer(") for choice in self.reducers):
            head.append("from compressbench.reducers.names import parse_reducer")
        return "\n".join([*head, "", f"report = cb.compare(\n{call})"])


def loading(file: Path) -> str:
    """The Python that opens a saved report."""
    return f"import compressbench as cb\n\nreport = cb.load({nearby(file).as_posix()!r})"


def nearby(path: Path) -> Path:
    """From the current folder where it lies under it, so that a notebook does not keep the user's home."""
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path


def reducer_choice(reducer: Reducer, otherwise: str) -> Choice[Reducer]:
    """Written as a person would, `cb.Name(setting=value)`, where that is shown to give the same reducer."""
    kind = type(reducer)
    if getattr(compressbench, kind.__name__, None) is kind:
        try:
            call = ast.parse(repr(reducer), mode="eval").body
            settings = {word.arg: ast.literal_eval(word.value) for word in getattr(call, "keywords", ())}
            if fingerprint(kind(**settings)) == fingerprint(reducer):
                return Choice(reducer, f"cb.{reducer!r}")
        except (SyntaxError, TypeError, ValueError):
            pass
    return Choice(reducer, otherwise)
