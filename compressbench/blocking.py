"""The bridges between blocking and async code. Neither patches the event loop."""

import asyncio
import contextvars
import ctypes
import gc
import threading
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import Future, InvalidStateError, wait
from contextlib import contextmanager, suppress
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")

_OBJECTS_BETWEEN_COLLECTIONS = 1_000_000


@contextmanager
def collecting_rarely() -> Iterator[None]:
    """Make garbage collection rare. A log's many objects all stay alive, so walking them frees nothing."""
    usual = gc.get_threshold()
    if raises := 0 < usual[0] < _OBJECTS_BETWEEN_COLLECTIONS:
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    try:
        yield
    finally:
        if raises:
            gc.set_threshold(*usual)


def run_blocking(work: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine on a loop of its own, so that it works inside Jupyter's running loop.

    An interrupt cancels the coroutine, waits for it to clean up, and is raised again.
    """
    loop = asyncio.new_event_loop()
    task = loop.create_task(work)

    def drive() -> T:
        async def finish() -> T:
            return await task

        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            return runner.run(finish())

    outcome, _ = _start(drive)
    try:
        _wait(outcome)
    except KeyboardInterrupt:
        with suppress(RuntimeError):  # the loop has just closed
            loop.call_soon_threadsafe(task.cancel)
        _wait(outcome)
        raise
    return outcome.result()


async def in_thread(work: Callable[[], T], *, interrupt: bool = False) -> T:
    """Run blocking work off the loop. Unlike `asyncio.to_thread`, nothing waits for it once cancelled.

    With `interrupt`, cancelling also raises `SystemExit` in the work, so that an endless loop ends.
    """
    outcome, thread = _start(work)
    try:
        return await asyncio.wrap_future(outcome)
    finally:
        if interrupt and not outcome.done():
            _interrupt(thread)


class Worker:
    """Runs blocking functions off the loop, all on one thread, as a SQLite connection demands."""

    def __init__(self) -> None:
        self._jobs: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._thread: int | None = None

    async def call(self, function: Callable[[], Any]) -> Any:
        """Cancelling it raises `SystemExit` in the function, so that an endless loop ends."""
        self._thread = self._thread or _start(self._serve)[1]
        outcome = _running_future()
        self._jobs.put(partial(_settle, outcome, function))
        try:
            return await asyncio.wrap_future(outcome)
        finally:
            if not outcome.done():
                _interrupt(self._thread)

    def close(self) -> None:
        self._jobs.put(None)

    def _serve(self) -> None:
        while job := self._jobs.get():
            job()


def _interrupt(thread: int) -> None:
    ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread), ctypes.py_object(SystemExit))


def _start(work: Callable[[], T]) -> tuple[Future[T], int]:
    """The work's future, and its thread's id."""
    outcome = _running_future()
    run = partial(_settle, outcome, work)
    thread = threading.Thread(target=contextvars.copy_context().run, args=(run,), daemon=True)
    thread.start()
    return outcome, thread.ident or 0


def _running_future() -> Future[Any]:
    """A future that a cancelled waiter cannot cancel."""
    outcome: Future[Any] = Future()
    outcome.set_running_or_notify_cancel()
    return outcome


def _settle(outcome: Future[T], work: Callable[[], T]) -> None:
    try:
        outcome.set_result(work())
    except StopIteration as error:  # an asyncio future refuses this one, and would never finish
        outcome.set_exception(RuntimeError(repr(error)).with_traceback(error.__traceback__))
    except BaseException as error:
        with suppress(InvalidStateError):  # it was interrupted just as it finished
            outcome.set_exception(error)


def _wait(outcome: Future[Any]) -> None:
    # On Windows only a wait with a timeout can be interrupted.
    while not outcome.done():
        wait([outcome], timeout=0.1)
