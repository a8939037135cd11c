"""One comparison: what a person chose, the Python for it, and the thread that runs it."""

import ast
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from textwrap import indent
from typing import Any, Generic, NamedTuple, TypeVar

import compressbench
from compressbench.api import compare
from compressbench.engine.study import Progress, Watcher
from compressbench.errors import CompressbenchError
from compressbench.fingerprint import fingerprint
from compressbench.reducers.base import Reducer
from compressbench.report.report import Report
from compressbench.scenarios.scenario import Scenario
from compressbench.scrub import describe_error
from compressbench.text import count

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


def load_code(file: Path) -> str:
    """The Python that opens a saved report."""
    return f"import compressbench as cb\n\nreport = cb.load({relative_path(file).as_posix()!r})"


def relative_path(path: Path) -> Path:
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


_TICK = 0.2

Listener = Callable[["Job"], object]


class Job:
    """Once `over` is set, `report` holds what finished, if anything did, and `problem` what went wrong."""

    def __init__(self, request: Request) -> None:
        self.request = request
        self.progress: Progress | None = None
        self.report: Report | None = None
        self.saved: Path | None = None
        self.problem = ""
        self.cancelled, self.over = False, threading.Event()
        self._abandoned = False

    def start(self, *, save: Callable[[Report], Path], tick: Listener, finish: Listener) -> None:
        """`tick` is called a few times a second, and `finish` once, after the last tick."""
        study = threading.Thread(target=self._run, args=(save,), name="compressbench study", daemon=True)

        def watch() -> None:
            try:
                while study.is_alive() and not self._abandoned:
                    tick(self)
                    study.join(_TICK)
                finish(self)
            finally:
                self.over.set()

        study.start()
        threading.Thread(target=watch, name="compressbench progress", daemon=True).start()

    def cancel(self) -> None:
        self.cancelled = True
        if self.progress:
            self.progress.stop()
        else:  # It is still checking its cases. It will stop before its first call, and nobody need wait.
            self._abandoned = True

    @property
    def outcome(self) -> str:
        if not (self.report and (progress := self.progress)):
            return "Cancelled. No new pair had finished." if self.cancelled else ""
        total = count(progress.total, "pair")
        text = f"Finished {total}."
        if progress.done < progress.total:
            text = f"Stopped after {progress.done:,} of {total}. Start goes on from there."
        return f"{text} {progress.reused:,} had been run before." if progress.reused else text

    @property
    def code(self) -> str:
        if self.progress and self.progress.done < self.progress.total and self.saved:
            whole = indent(self.request.code, "# ")
            return f"{load_code(self.saved)}\n\n# It was stopped early. This plays the rest:\n{whole}"
        return self.request.code

    def _run(self, save: Callable[[Report], Path]) -> None:
        report: Report | None
        try:
            report = self.request.run(self._note)
        except Exception as error:
            self.problem, report = error_message(error), getattr(error, "report", None)
        if self._abandoned:
            return
        # After a stop, only complete pairs are worth showing. Otherwise even failed runs say why they failed.
        if report and (not (self.cancelled or self.problem) or report.pairs["complete"].any()):
            self.report = report
            try:
                self.saved = save(report)
            except CompressbenchError as error:
                self.problem = self.problem or str(error)

    def _note(self, progress: Progress) -> None:
        """This is called on the study's loop, which must not wait for any drawing."""
        self.progress = progress
        if self.cancelled:
            progress.stop()


def error_message(error: Exception) -> str:
    """A message for the panel, where a traceback would go unseen."""
    return str(error) if isinstance(error, CompressbenchError) else describe_error(error)
