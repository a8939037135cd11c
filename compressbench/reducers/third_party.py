"""What the adapters for other people's compressors share."""

import os
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from importlib import metadata
from typing import Any, TypeVar

from compressbench.errors import MissingExtraError
from compressbench.reducers.context import Context, conversation_of

T = TypeVar("T")

# The packages keep process-wide state, and an executor's threads each run a loop of their own.
_lock = threading.Lock()


def package_version(distribution: str, feature: str, extra: str) -> str:
    """The installed version, found without importing the package."""
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        raise MissingExtraError.of(feature, extra) from None


def preload(load: Callable[[], object]) -> None:
    with _lock:
        load()


async def use(context: Context, load: Callable[[], Any], work: Callable[[Any], T]) -> T:
    """`work(load())`, off the event loop. Loading is neither the reducer's time nor the run's."""

    def job() -> T:
        with ExitStack() as held:
            with conversation_of(context).stopwatch.paused():
                held.enter_context(_lock)
                loaded = load()
            return work(loaded)

    result: T = await context.call(job)
    return result


@contextmanager
def environment(values: Mapping[str, str | None]) -> Iterator[None]:
    """Set these variables, or unset them with None, and afterwards put back what was there."""
    before = {name: os.environ.get(name) for name in values}
    try:
        _set(values)
        yield
    finally:
        _set(before)


def _set(values: Mapping[str, str | None]) -> None:
    for name, value in values.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
