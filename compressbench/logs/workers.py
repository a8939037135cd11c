"""Other processes for large sets of logs."""

from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from contextlib import contextmanager, suppress

from compressbench.logs.read import LogSource

# Starting a process takes about as long as one pass over this much JSON.
_WORTH_A_PROCESS = 50_000_000
_COMPRESSION = 5  # about how many bytes of JSON a compressed byte holds


@contextmanager
def workers(sources: Sequence[LogSource], passes: int) -> Iterator[Executor | None]:
    """A process for each core, or None where so many passes over these logs are quicker in this one.

    Unlike the standard library's, loky's processes do not run the user's script again, and suit notebooks.
    """
    worthwhile = min(len(sources), passes * sum(map(_size, sources)) // _WORTH_A_PROCESS)
    if worthwhile < 2:
        yield None
        return
    import loky

    if (processes := min(worthwhile, loky.cpu_count())) < 2:
        yield None
        return
    pool = loky.ProcessPoolExecutor(processes)
    try:
        yield pool
    finally:
        pool.shutdown(kill_workers=True)


def _size(source: LogSource) -> int:
    if source.packed:
        return source.packed.size * _COMPRESSION
    size = 0
    for file in (source.path, *(path for _, path in source.threads)):
        with suppress(OSError):  # reading it says what is wrong
            size += file.stat().st_size * (_COMPRESSION if file.suffix.startswith(".zst") else 1)
    return size
