"""The processes that one run of a user's agent has started, so that they can end with that run.

Runs share this process, so its list of children does not tell whose a child is. Where a child was started
does: in the run's context, if through `subprocess` or asyncio, or on the run's thread, which Linux records.
"""

import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from pathlib import Path

import psutil

_SECONDS_TO_DIE = 1.0
# multiprocessing starts these at its first use, and they then serve every run.
_SHARED_HELPERS = ("multiprocessing.forkserver", "multiprocessing.resource_tracker")
_popens: ContextVar[list[subprocess.Popen[bytes]] | None] = ContextVar("popens", default=None)


class AgentProcesses:
    """Run the agent within `watching`. If it must be stopped, call `collect` before that and `kill` after."""

    def __init__(self) -> None:
        self._popens: list[subprocess.Popen[bytes]] = []
        self._thread: int | None = None
        self._found: set[psutil.Process] = set()

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Take the processes that this thread and this context start for the agent's."""
        _install_hook()
        self._thread = threading.get_native_id()
        token = _popens.set(self._popens)
        try:
            yield
        finally:
            _popens.reset(token)

    def collect(self) -> None:
        """Note the agent's children and all their descendants, which are untraceable once a parent ends."""
        for pid in self._child_ids():
            with suppress(psutil.Error):
                child = psutil.Process(pid)
                command = " ".join(child.cmdline())
                if not any(helper in command for helper in _SHARED_HELPERS):
                    self._found.update([child, *child.children(recursive=True)])

    def kill(self) -> None:
        """Kill all that was collected. psutil spares a new process that has taken over an id."""
        for process in self._found:
            with suppress(psutil.Error):
                process.kill()

    def reap(self) -> None:
        """Wait for the killed children, since the agent no longer will. This blocks."""
        for popen in self._running():
            with suppress(subprocess.TimeoutExpired):
                popen.wait(_SECONDS_TO_DIE)

    def _running(self) -> list[subprocess.Popen[bytes]]:
        """The children that did start, and that nobody has waited for, so that their ids are still theirs."""
        return [popen for popen in self._popens if popen.pid and popen.returncode is None]

    def _child_ids(self) -> set[int]:
        ids = {popen.pid for popen in self._running()}
        with suppress(OSError):
            ids.update(map(int, Path(f"/proc/self/task/{self._thread}/children").read_bytes().split()))
        return ids


@cache
def _install_hook() -> None:
    sys.addaudithook(_note_popen)


def _note_popen(event: str, _: object) -> None:
    if event == "subprocess.Popen" and (popens := _popens.get()) is not None:
        # The event comes before the process has an id, so keep the object that raised it.
        caller = sys._getframe(1).f_locals.get("self")
        if isinstance(caller, subprocess.Popen):
            popens.append(caller)
