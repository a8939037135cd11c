"""The panel: a form, the running work, its result and the history."""

import time
import uuid
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, ClassVar, NamedTuple

import ipywidgets as w
from IPython.display import DisplayHandle, display

from compressbench.engine.records import Run, Section
from compressbench.files import RESULTS, StrPath
from compressbench.pages import render
from compressbench.panel.form import PRIVATE, Form
from compressbench.panel.history import PAGES, History, saved_form
from compressbench.panel.job import Job, error_message, failed_runs, python_for, result_name
from compressbench.panel.result import Result, conversation, read_files, save_files
from compressbench.panel.source import from_function, portable, variable
from compressbench.panel.widgets import box, button, markup, reveal
from compressbench.reducers.base import Reducer
from compressbench.report.history import load
from compressbench.report.report import Report
from compressbench.scenarios.scenario import Scenario
from compressbench.session.session import Session
from compressbench.settings import check, listed
from compressbench.text import count, distinct, short_label, visible

_TICK = 0.2
_TYPING = 0.4  # seconds that the form must rest before its cost is estimated
_REST = 5  # times as long as the last table took, so that the study keeps most of the processor

_EARLIER = "From the earlier panel:"

GivenReducer = Reducer | Callable[[Any], Any]


class _Shown(NamedTuple):
    """A result as a panel shows it. `result` is None where only its page was saved."""

    result: Any
    code: str
    saved: Path | None
    status: str
    problem: str = ""


class Panel(w.VBox):  # type: ignore[misc]
    """Compare reducers, profile, replay and tune on logs, or check a change, while the kernel stays free.

    A kernel runs one of these at a time. A panel that is made meanwhile shows it, and can stop it. One that
    is made later with the same arguments, as when its cell is run again, shows the result.

    A function is taken as it is defined when you press Start. It gets each tool result as text or, if its
    argument is called `messages` or is annotated as a list, the whole conversation. The estimate runs none of
    your reducers, and takes their sides as uncompressed.

    No file holds a transcript. For the map of a stored run the ideal reader plays it again; a language
    model's conversation is gone.

    Args:
        scenarios: Your own, offered before the built-in ones.
        reducers: Your own reducers or functions, offered before the built-in ones.
        folder: Where results and the store of finished runs are kept.

    Attributes:
        report: The `Report`, `Profile`, `Tuning` or `Change` that is shown, if any.
        code: The Python that reproduces it.

    Examples:
        >>> panel = cb.Panel(reducers=cb.MaskOldResults(keep=3))  # doctest: +SKIP
        >>> panel.start()  # doctest: +SKIP
        >>> panel.wait().verdicts  # doctest: +SKIP
    """

    # Through these two, `code` reaches what the notebook has no name for.
    instances: ClassVar[list["Panel"]] = []
    private: ClassVar[dict[str, Any]] = PRIVATE

    def __init__(
        self,
        scenarios: Scenario | Iterable[Scenario] = (),
        reducers: GivenReducer | Iterable[GivenReducer] = (),
        folder: StrPath = RESULTS,
    ) -> None:
        self.report: Any = None
        self.code = ""
        self.scenarios: dict[str, Scenario] = _by_name(
            [check("each of scenarios", Scenario, one) for one in listed(scenarios)], lambda one: one.name
        )
        self.reducers: dict[str, Reducer] = _by_name(
            [_as_reducer(one) for one in listed(reducers)], lambda one: short_label(one.label)
        )
        self.folder = Path(folder).expanduser().absolute()
        self._job: Job | None = None
        self._shown: _Shown | None = None
        self._earlier_form: dict[str, Any] = {}
        self._started_here = self._start_next = False
        self._edits = 0
        # One thread draws everything, in the order in which it was asked for.
        self._renderer = ThreadPoolExecutor(1, "compressbench renderer")
        self._planner = ThreadPoolExecutor(1, "compressbench planner")
        self._copies: list[DisplayHandle] = []
        self._copy, self._copy_class = "", f"cb-copy-{uuid.uuid4().hex}"

        self.form = Form(self.scenarios, self.reducers, self._own_code)
        self.result = Result(self._later, self._conversation)
        self.history = History(self.folder, self.show_saved)
        self.status, self.problem, self._bar = markup(), markup(), w.IntProgress()
        self._start = button("Start", self.start, button_style="primary")
        self._cancel = button("Cancel", self.cancel)
        style = w.HTML(render("panel_style.html", copy_class=self._copy_class), layout={"display": "none"})
        controls = box("row", self._start, self._cancel, self._bar, self.status).add_class("cb-controls")
        super().__init__(
            [style, self.form.widget, controls, self.problem, self.result.widget, self.history.widget]
        )
        for name in ("cb-panel", "tex2jax_ignore", "mathjax_ignore"):
            self.add_class(name)
        self._set_running(False)
        self._later(self.history.refresh)
        self.form.on_change(self._plan_later)
        if job := self._running_job():
            form = job.request.form
            if {*self.scenarios, *self.reducers} <= {*form["scenarios"], *form["reducers"]}:
                self.form.fill(form)  # unless this panel was given something else to run
            self._show_job(job, started_here=False)
        elif (earlier := self._predecessor()) and (earlier._shown or earlier._job):
            self._take_over(earlier)
        self.instances.append(self)

    @property
    def running(self) -> bool:
        """Whether the work that it shows is under way."""
        return bool(self._start.disabled)

    def start(self) -> None:
        """Run what the form says, as the Start button does. It waits for another panel's work to end."""
        if not self.running and (job := self._running_job()):
            self._show_job(job, started_here=False)
        if self.running:
            self._start_next = not self._started_here
            return
        self.problem.say("")
        try:
            request = self.form.request(self.folder / "store")
        except Exception as error:
            self.problem.say(error_message(error), problem=True)
            self.status.say("Not started. The result below is the earlier one." if self._shown else "")
        else:
            self._show_job(Job(request, self.history.save), started_here=True)

    def cancel(self) -> None:
        """Stop the work and keep its finished pairs, as the Cancel button does."""
        if self._job and self.running:
            self._cancel.disabled, self._start_next = True, False
            self._job.cancel()

    def wait(self, timeout: float | None = None) -> Any:
        """Block until the work has ended and all is drawn, and give `report`. An interrupt cancels the work.

        Args:
            timeout: The most seconds to wait before a `TimeoutError`.
        """
        deadline = time.monotonic() + (timeout or 0)
        try:
            while True:
                job = self._job
                self._renderer.submit(lambda: None).result(timeout and deadline - time.monotonic())
                if job is self._job:  # or it has gone on from another panel's work to its own
                    return self.report
        except KeyboardInterrupt:
            self.cancel()
            raise

    def show_saved(self, path: StrPath) -> None:
        """Show a saved result and the form that gave it, as Open does. While work is running, do nothing.

        Args:
            path: A result's `.json` file, or a folder of reports.
        """

        def show() -> None:
            file = Path(path).expanduser()
            result = None if file.name in PAGES else load(file)
            if form := saved_form(file) or {}:
                self.form.fill(form)
            code = str(form.get("code", ""))
            if result:
                code = python_for(result, file, code, stopped=bool(form.get("stopped")))
            self._show(_Shown(result, code, file, f"Opened {portable(file)}."))

        if not self.running:
            self.problem.say("")
            self.status.say("")
            self._later(show)

    def _predecessor(self) -> "Panel | None":
        """The latest panel that was made with the same arguments, by their names."""
        for other in reversed(self.instances):
            same_names = [*other.scenarios, *other.reducers] == [*self.scenarios, *self.reducers]
            if same_names and other.folder == self.folder:
                return other
        return None

    def _take_over(self, earlier: "Panel") -> None:
        """Show its result, so that running a cell again loses nothing."""
        self._job, self._earlier_form = earlier._job, earlier._earlier_form or earlier.form.values()

        def show() -> None:
            if not self.running:
                earlier._renderer.submit(lambda: None).result()  # it may still be drawing
            if (shown := earlier._shown) and not self.running:
                status = f"{_EARLIER} {shown.status.removeprefix(_EARLIER).strip()}"
                self._show(shown._replace(status=status))

        self._later(show)

    def _running_job(self) -> Job | None:
        return next((one._job for one in self.instances if one._job and not one._job.over.is_set()), None)

    def _show_job(self, job: Job, *, started_here: bool) -> None:
        self._job, self._started_here, self._bar.value = job, started_here, 0
        self._earlier_form = {}
        self._set_running(True)
        self.status.say("Starting…")
        self._later(partial(self._follow, job))

    def _follow(self, job: Job) -> None:
        """Show the job as it goes, then its result."""
        self._shown = None
        self.result.clear()
        try:
            self._watch(job)
            self.report, self.code = job.result, job.code if job.result else ""
            problem = job.problem or failed_runs(job.result)
            if job.result:
                self._shown = _Shown(job.result, self.code, job.saved, job.outcome, problem)
            self.status.say(job.outcome)
            self.problem.say(problem, problem=True)
        finally:
            job.over.wait()
            self._set_running(False)
        self.result.clear()
        if self._shown:
            self._draw(self._shown, write=self._started_here)  # one panel writes the page and the picture
            self.history.refresh()
        if self._start_next and not job.cancelled:
            self._start_next = False
            self.start()

    def _watch(self, job: Job) -> None:
        drawn, due, failed = 0, time.monotonic() + 2 * _TICK, ""
        whose = "" if self._started_here else ", started by an earlier panel"
        while not job.over.wait(_TICK):
            if not (progress := job.progress) or job.cancelled:
                self.status.say("Stopping…" if job.cancelled else f"Working{whose}…")
                continue
            self._bar.max, self._bar.value = progress.total, progress.done
            reached = f"{progress.done:,} of {count(progress.total, job.unit)}{whose}"
            self.status.say(f"{progress.stage}: {reached}" if progress.stage else reached)
            # A search's figures flatter its best candidate, so they are not shown.
            has_figures = job.request.action in ("compare", "replay") and not progress.stage
            if has_figures and progress.done > drawn and (began := time.monotonic()) >= due:
                failed = failed_runs(report := progress.report())
                self.result.show_so_far(report)
                drawn, due = progress.done, time.monotonic() + _REST * (time.monotonic() - began)
            self.problem.say(job.failing or failed, problem=True)

    def _show(self, shown: _Shown) -> None:
        """Show a result that was not run here just now."""
        self._shown, self.report, self.code = shown, shown.result, shown.code
        self.result.clear()
        self.status.say(shown.status)
        self.problem.say(shown.problem, problem=True)
        self._draw(shown, write=False)

    def _draw(self, shown: _Shown, *, write: bool) -> None:
        """Draw a result and offer its files. With `write`, they are put beside the saved one."""
        result, saved = shown.result, shown.saved
        self.result.show(result, shown.code)
        if isinstance(result, Report):
            result = result.shareable()
        quotes_logs = isinstance(result, Report) and any(one.traits.replayed for one in result.sections)
        self._keep_copy(visible(result._repr_html_()) if quotes_logs else self.result.overview.value)
        with TemporaryDirectory() as scratch:
            stem = saved if saved and (write or not result) else Path(scratch, result_name(result))
            if result:
                save_files(result, stem)
            self.result.offer(read_files(stem), portable(saved.parent) if saved else "")

    def _keep_copy(self, html: str) -> None:
        """A saved notebook keeps no widget, so the result is an output too. A live panel's style hides it."""
        self._copy = html and f'<div class="{self._copy_class}">{html}</div>'
        for copy in self._copies:
            copy.update({"text/html": self._copy}, raw=True)

    def _ipython_display_(self, **_: object) -> None:
        # Only now, so that a panel that is driven from Python never runs choices that nobody has seen.
        if form := self._earlier_form:
            self._earlier_form = {}
            self.form.fill(form)
        view = {"version_major": 2, "version_minor": 0, "model_id": self.model_id}
        display({"text/plain": repr(self), "application/vnd.jupyter.widget-view+json": view}, raw=True)
        if copy := display({"text/html": self._copy}, raw=True, display_id=True):
            self._copies.append(copy)

    def _plan_later(self) -> None:
        self._edits = edit = self._edits + 1
        self._earlier_form = {}
        due = time.monotonic() + _TYPING
        if self.form.estimate.value:
            self.form.estimate.say("Estimating…")

        def plan() -> None:
            time.sleep(max(0, due - time.monotonic()))
            try:
                found = self.form.plan() if edit == self._edits else ("", False)
            except Exception:  # the form is half filled, and Start says what is missing
                found = "", False
            if edit == self._edits:
                self.form.show_plan(*found)

        self._planner.submit(plan)

    def _own_code(self) -> str:
        return variable(self) or f"cb.Panel.instances[{self.instances.index(self)}]"

    def _conversation(self, report: Report, section: Section, run: Run) -> Session:
        used = [one for part in self._job.request.arguments for one in part.value] if self._job else []
        scenarios = [one for one in used if isinstance(one, Scenario)] + self.form.every_scenario()
        reducers = [one for one in used if isinstance(one, Reducer)] + self.form.every_reducer()
        return conversation(report, section, run, scenarios, reducers)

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
        return "<Panel: its controls need a live notebook>"


def _as_reducer(given: object) -> Reducer:
    if callable(given) and not isinstance(given, Reducer | type):
        return from_function(given)
    reducer: Reducer = check("each of reducers", Reducer, given)
    return reducer


def _by_name(items: list[Any], name: Callable[[Any], str]) -> dict[str, Any]:
    return dict(zip(distinct(map(name, items)), items, strict=True))
