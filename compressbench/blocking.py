"""The two bridges between blocking and async code. Neither patches the event loop."""

import asyncio
import contextvars
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, wait
from contextlib import suppress
from typing import Any, TypeVar

T = TypeVar("T")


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

    outcome = _start(drive)
    try:
        _wait(outcome)
    except KeyboardInterrupt:
        with suppress(RuntimeError):  # the loop has just closed
            loop.call_soon_threadsafe(task.cancel)
        _wait(outcome)
        raise
    return outcome.result()


async def in_thread(work: Callable[[], T]) -> T:
    """Run blocking work off the loop. Unlike `asyncio.to_thread`, nothing waits for it once cancelled."""
    return await asyncio.wrap_future(_start(work))


def _start(work: Callable[[], T]) -> Future[T]:
    outcome: Future[T] = Future()
    outcome.set_running_or_notify_cancel()

    def run() -> None:
        try:
            outcome.set_result(work())
        except StopIteration as error:  # an asyncio future refuses this one, and would never finish
            outcome.set_exception(RuntimeError(repr(error)).with_traceback(error.__traceback__))
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=(run,), daemon=True).start()
    return outcome


def _wait(outcome: Future[Any]) -> None:
    # On Windows only a wait with a timeout can be interrupted.
    while not outcome.done():
        wait([outcome], timeout=0.1)
