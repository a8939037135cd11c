"""One piece of work: the call that a person chose, the Python for it, and the thread that runs it."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from textwrap import indent
from typing import Any, Literal

import compressbench as cb
from compressbench.engine.study import Progress, Watcher
from compressbench.errors import CompressbenchError
from compressbench.models.transport import on_attempt
from compressbench.panel.resume import Resumption
from compressbench.panel.source import Source, portable
from compressbench.report.report import Report
from compressbench.report.tuning import Tuning
from compressbench.scrub import describe_error, scrub
from compressbench.text import count

Action = Literal["compare", "profile", "replay", "tune", "before_after"]
_RESULT_NAMES: dict[Action, str] = {
    "compare": "report",
    "profile": "profile",
    "replay": "report",
    "tune": "tuning",
    "before_after": "change",
}
_FAILURE_SECONDS = 5  # for which a failure stays on show once calls work again


@dataclass(frozen=True)
class Submission:
    """A call of the function that `action` names.

    `form` is the form's values, for filling it again. `own` has the reducers and scenarios that run code of
    the user's, by name.
    """

    action: Action
    arguments: list[Source]
    options: Mapping[str, Source]
    form: dict[str, Any]
    own: Mapping[str, object]

    def run(self, progress: Watcher, **replaced: object) -> Any:
        options = {name: option.value for name, option in self.options.items()} | replaced
        options["progress"] = progress
        if self.action == "compare":
            options["transcripts"] = "memory"
        return getattr(cb, self.action)(*(argument.value for argument in self.arguments), **options)

    @property
    def code(self) -> str:
        lines = [argument.code for argument in self.arguments]
        lines += (f"{name}={option.code}" for name, option in self.options.items())
        call = "".join(f"    {line},\n" for line in lines)
        head = "import compressbench as cb\n"
        if "parse_reducer(" in call:
            head += "from compressbench.reducers.names import parse_reducer\n"
        name = _RESULT_NAMES[self.action]
        return f"{head}\n{name} = cb.{self.action}(\n{call})\n{name}"


def result_name(result: object) -> str:
    """What its variable and its files are called: `report`, `profile`, `tuning` or `change`."""
    return type(result).__name__.lower()


def python_for(result: object, file: Path, run_code: str, *, stopped: bool) -> str:
    """The Python that gives a saved result and displays it. `run_code` is what ran it, if known."""
    name = result_name(result)
    loading = f"import compressbench as cb\n\n{name} = cb.load({portable(file)!r})\n{name}"
    if not run_code:
        return loading
    if stopped and isinstance(result, Report):
        return f"{loading}\n\n# It was stopped early. This is the whole study:\n{indent(run_code, '# ')}"
    return run_code


class Job:
    """A request that runs on a thread of its own. It belongs to no panel, so any can show it and stop it.

    Once `over` is set, `result` holds what finished, if anything did, and `problem` what went wrong.
    """

    def __init__(self, request: Submission, save: Callable[["Job"], Path]) -> None:
        self.request, self._save = request, save
        self.progress: Progress | None = None
        self.result: Any = None
        self.saved: Path | None = None
        self.problem = ""
        self._resumption: Resumption | None = None
        self.cancelled, self.over = False, threading.Event()
        self._failed_calls, self._failure, self._failed_at, self._failing = 0, "", 0.0, False
        threading.Thread(target=self._run, name="compressbench study", daemon=True).start()

    def cancel(self) -> None:
        self.cancelled = True
        if self.progress:
            self.progress.stop()
        else:  # It has called no model, and will stop before it does, so nobody need wait.
            self.over.set()

    @property
    def unit(self) -> str:
        return "pair" if self.request.action == "compare" else "session"

    @property
    def stopped(self) -> bool:
        """Whether it ended early: by Cancel, by an error or at the cost cap."""
        return bool(self.progress and self.progress.done < self.progress.total)

    @property
    def ran_nothing(self) -> bool:
        """Whether every pair came from the store."""
        return bool(self.progress and 0 < self.progress.reused == self.progress.done)

    @property
    def failing(self) -> str:
        """Why calls are failing, if they are."""
        if self._failing or (self._failure and time.monotonic() - self._failed_at < _FAILURE_SECONDS):
            return f"{count(self._failed_calls, 'call')} failed so far. The latest: {scrub(self._failure)}"
        return ""

    @property
    def outcome(self) -> str:
        if not (progress := self.progress) or not isinstance(self.result, Report):
            if self.result:
                return "Stopped." if self.stopped else "Finished."
            return "Cancelled before there was a result." if self.cancelled else ""
        if not (complete := _complete(self.result)):
            return f"No {self.unit} is complete, so nothing was measured."
        total = count(progress.total, self.unit)
        if self.stopped:
            sentences = [self._why_stopped(f"{progress.done:,} of {total}")]
        elif complete < progress.done:
            sentences = [f"{complete:,} of {total} are complete."]
        else:
            sentences = [f"Finished {total}."]
        if progress.reused:
            sentences.append(f"{progress.reused:,} had been run before.")
        if self._resumption and self._resumption.note:
            sentences.append(self._resumption.note)
        return " ".join(sentences)

    def _why_stopped(self, reached: str) -> str:
        cause, step = "The cost cap stopped it", "Raise the cap to go on"
        if self.cancelled or self.problem:
            cause, step = "Stopped", "Start goes on from there"
        if self.request.action != "compare":
            return f"{cause} after {reached}."
        if self._resumption:
            step += " in this kernel, unless your code or its variables change"
        return f"{cause} after {reached}. {step}."

    @property
    def code(self) -> str:
        if not self.saved:
            return self.request.code
        return python_for(self.result, self.saved, self.request.code, stopped=self.stopped)

    def _run(self) -> None:
        on_attempt.set(self._note_attempt)
        try:
            try:
                result = self._call()
            except Exception as error:
                result = getattr(error, "report", None)
                if result or not self.cancelled:  # work that has no partial result raises when it is stopped
                    self.problem = error_message(error)
            if not self.over.is_set() and result is not None:
                self._keep(result)
        except Exception as error:
            self.problem = self.problem or error_message(error)
        finally:
            self.over.set()

    def _call(self) -> Any:
        request = self.request
        if request.action != "compare" or not request.own:
            return request.run(self._note_progress)
        self._resumption = resumption = Resumption(request.options["store"].value, request.own)
        try:
            return request.run(self._note_progress, store=resumption.store)
        finally:
            resumption.end(finished=bool(self.progress) and not self.stopped)

    def _keep(self, result: Any) -> None:
        """Failed runs are shown, since they say why they failed, but only a measurement is saved."""
        report = result.search if isinstance(result, Tuning) else result
        measured = not isinstance(report, Report) or _complete(report)
        if measured or not (self.cancelled or self.problem):
            self.result = result
        if measured:
            self.saved = self._save(self)

    def _note_progress(self, progress: Progress) -> None:
        """This is called on the study's loop, which must not wait for any drawing."""
        self.progress = progress
        if self.cancelled:
            progress.stop()

    def _note_attempt(self, failure: str | None) -> None:
        if failure:
            self._failed_calls += 1
            self._failure, self._failed_at = failure, time.monotonic()
        self._failing = bool(failure)


def _complete(report: Report) -> int:
    """In how many repetitions some side could be compared with the baseline."""
    pairs = report.pairs
    return len(pairs[pairs["complete"]].drop_duplicates(["scenario", "repetition"]))


def failed_runs(result: object) -> str:
    """How many of a report's runs failed, and the commonest cause."""
    sections = result.sections if isinstance(result, Report) else ()
    runs = [run for section in sections for run in section.runs if run.status != "cancelled"]
    if not (causes := Counter(run.error or run.status for run in runs if run.status != "completed")):
        return ""
    return f"{causes.total():,} of {count(len(runs), 'run')} failed: {causes.most_common(1)[0][0]}"


def error_message(error: Exception) -> str:
    """A message for the panel, where a traceback would go unseen."""
    return str(error) if isinstance(error, CompressbenchError) else describe_error(error)
