"""The panel: a form, a running comparison, its result and the history."""

import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import ipywidgets as w

from compressbench.engine.records import Run, Section
from compressbench.errors import CompressbenchError
from compressbench.files import RESULTS, StrPath, write_atomic
from compressbench.pages import render
from compressbench.panel.form import Form
from compressbench.panel.history import History
from compressbench.panel.job import Job, error_message, load_code, relative_path
from compressbench.panel.result import MEDIA, Result, conversation
from compressbench.panel.widgets import box, button, markup, reveal
from compressbench.reducers.base import Reducer
from compressbench.report.charts.drawing import svg
from compressbench.report.history import load
from compressbench.report.report import Report
from compressbench.scenarios.scenario import Scenario
from compressbench.session.session import Session
from compressbench.settings import check
from compressbench.text import count, distinct, short_label

_TICK = 0.2
_REST = 3  # times as long as the last drawing took, so that the study keeps most of the processor


class Panel(w.VBox):  # type: ignore[misc]
    """Pick scenarios, reducers and a model in a notebook, and run them while the kernel stays free.

    Args:
        scenarios: Your own, offered before the built-in ones.
        reducers: Your own, offered before the built-in ones.
        folder: Where reports and the store of finished runs are kept.

    Attributes:
        report: The `Report` that is shown, if any.
        code: The Python that reproduces it.

    Examples:
        >>> panel = cb.Panel(reducers=cb.MaskOldResults(keep=3))  # doctest: +SKIP
        >>> panel.start()  # doctest: +SKIP
        >>> panel.wait().verdicts  # doctest: +SKIP
    """

    def __init__(
        self,
        scenarios: Scenario | Iterable[Scenario] = (),
        reducers: Reducer | Iterable[Reducer] = (),
        folder: StrPath = RESULTS,
    ) -> None:
        self.report: Report | None = None
        self.code = ""
        self.scenarios: dict[str, Scenario] = _by_name("scenarios", scenarios, Scenario, lambda one: one.name)
        self.reducers: dict[str, Reducer] = _by_name(
            "reducers", reducers, Reducer, lambda one: short_label(one.label)
        )
        self.folder = Path(folder).expanduser().absolute()
        self._job: Job | None = None
        # One thread draws everything, in the order in which it was asked for.
        self._renderer = ThreadPoolExecutor(1, "compressbench renderer")

        self.form = Form(self.scenarios, self.reducers)
        self.result = Result(self._later, self._conversation)
        self.history = History(self.folder, self.show_saved)
        self.status, self.problem, self._bar = markup(), markup(), w.IntProgress()
        self._start = button("Start", self.start, button_style="primary")
        self._cancel = button("Cancel", self.cancel)
        style = w.HTML(render("panel_style.html"), layout={"display": "none"})
        controls = box("row", self._start, self._cancel, self._bar, self.status).add_class("cb-controls")
        super().__init__(
            [style, self.form.widget, controls, self.problem, self.result.widget, self.history.widget]
        )
        for name in ("cb-panel", "tex2jax_ignore", "mathjax_ignore"):
            self.add_class(name)
        self._set_running(False)
        self._later(self.history.refresh)
        # The first drawing holds up every thread for a second, which should not fall inside a study.
        self._later(lambda: svg(Report([]).chart()))

    @property
    def running(self) -> bool:
        """Whether a comparison is under way."""
        return bool(self._start.disabled)

    def start(self) -> None:
        """Run what the form says, as the Start button does. While a comparison is running, do nothing."""
        if self.running:
            return
        self.problem.say("")
        try:
            job = Job(self.form.request(relative_path(self.folder) / "store"))
        except CompressbenchError as error:
            self.problem.say(str(error), problem=True)
            return
        self._job, self._bar.value = job, 0
        self._set_running(True)
        self.status.say("Starting…")
        self._later(partial(self._follow, job))
        job.start(save=self.history.save, tick=self._tick, finish=self._finish)

    def cancel(self) -> None:
        """Stop the comparison and keep its finished pairs, as the Cancel button does."""
        if self._job and self.running:
            self._cancel.disabled = True
            self._job.cancel()

    def wait(self, timeout: float | None = None) -> Report | None:
        """Block until the comparison has ended and all is drawn, and give the report. For Run All.

        Args:
            timeout: The most seconds to wait before a `TimeoutError`.
        """
        self._renderer.submit(lambda: None).result(timeout)
        return self.report

    def show_saved(self, path: StrPath) -> None:
        """Show a saved report, as the Open button does. While a comparison is running, do nothing.

        Args:
            path: A report's `.json` file, or a folder of them.
        """

        def show() -> None:
            file = relative_path(Path(path))
            self.report = load(file)
            self.code = load_code(file)
            self.result.show(self.report, self.code)
            self.status.say(f"Opened {file.as_posix()}.")
            self.result.offer(_files(self.report), file.parent.as_posix())

        if not self.running:
            self.problem.say("")
            self._later(show)

    def _follow(self, job: Job) -> None:
        """Draw the job as it goes, then its result."""
        self.result.clear()
        drawn, due = 0, time.monotonic() + 2 * _TICK
        while not job.over.wait(_TICK):
            progress, began = job.progress, time.monotonic()
            if progress and progress.done > drawn and began >= due and not job.cancelled:
                self.result.show_so_far(progress.report())
                drawn, due = progress.done, time.monotonic() + _REST * (time.monotonic() - began)
        self.result.clear()
        if job.report:
            self.result.show(job.report, job.code)
            self.history.refresh()
            files = _files(job.report)
            self.result.offer(files, relative_path(job.saved.parent).as_posix() if job.saved else "")
            if job.saved:
                for suffix in (".svg", ".html"):
                    write_atomic(job.saved.with_suffix(suffix), files[suffix])

    def _finish(self, job: Job) -> None:
        """On the job's thread, so that a cancellation shows at once, however busy the renderer is."""
        self.report, self.code = job.report, job.code if job.report else ""
        self.problem.say(job.problem, problem=True)
        self.status.say(job.outcome)
        self._set_running(False)

    def _tick(self, job: Job) -> None:
        if (progress := job.progress) and not job.cancelled:
            self._bar.max, self._bar.value = progress.total, progress.done
            self.status.say(f"{progress.done:,} of {count(progress.total, 'pair')}")

    def _conversation(self, report: Report, section: Section, run: Run) -> Session:
        typed = [choice.value for choice in self._job.request.reducers] if self._job else []
        return conversation(
            report, section, run, self.form.every_scenario(), typed + self.form.every_reducer()
        )

    def _later(self, work: Callable[[], object]) -> None:
        def guarded() -> None:
            try:
                work()
            except Exception as error:
                self.problem.say(error_message(error), problem=True)

        self._renderer.submit(guarded)

    def _set_running(self, running: bool) -> None:
        self._cancel.disabled, self.history.open.disabled = not running, running
        reveal(self._bar, running)
        self._start.disabled = running

    def __repr__(self) -> str:
        state = "running" if self.running else "showing a report" if self.report else "ready"
        return f"<Panel: {state}. Its controls need a live notebook.>"


def _files(report: Report) -> dict[str, bytes]:
    shareable = report.shareable()
    return {suffix: shareable.render(suffix) for suffix in MEDIA}


def _by_name(argument: str, given: object, kind: type, name: Callable[[Any], str]) -> dict[str, Any]:
    listed = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    items = [check(f"each of {argument}", kind, item) for item in listed]
    return dict(zip(distinct(map(name, items)), items, strict=True))
