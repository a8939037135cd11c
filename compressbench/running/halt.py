"""How a run ends early, and how that is written down."""

import asyncio
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from compressbench.engine.records import Run
from compressbench.errors import ContextOverflowError, ModelError, SetupError
from compressbench.running.episode import Episode, Status
from compressbench.scrub import describe_error, scrub, trace


class Halt(BaseException):
    """Ends a run with this status. Like a cancellation, it passes through a reducer's `except Exception`."""

    def __init__(self, status: Status, reason: str) -> None:
        super().__init__(reason)
        self.status = status


@contextmanager
def recording_failure(outcome: Episode | Run, secrets: Iterable[str] = ()) -> Iterator[None]:
    """Write a failure into `outcome`. Only a cancellation or a `SetupError` goes on, to stop the study."""
    try:
        yield
    except BaseException as raised:
        error = raised
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, Halt):
            outcome.status, outcome.error = error.status, scrub(str(error), secrets)
        elif isinstance(error, asyncio.CancelledError | KeyboardInterrupt):
            outcome.status, outcome.error = "cancelled", "the study was stopped"
            raise
        else:
            outcome.status = "overflow" if isinstance(error, ContextOverflowError) else "error"
            outcome.error = describe_error(error, secrets)
            outcome.traceback = None if isinstance(error, ModelError) else trace(error)
            if isinstance(error, SetupError):
                raise error from None
