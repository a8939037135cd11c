"""What all calls to one endpoint share: how many may be in flight, and how long an answer takes."""

import asyncio
import math
import time
from collections import deque

LONGEST_CALL = 600.0
SHORTEST_PATIENCE = 5.0


class Gate:
    """Open until a rate limit. Then all calls pause, half as many go on, and answers widen it again."""

    def __init__(self) -> None:
        self.width = math.inf
        self._inside = 0
        self._opens_at = 0.0
        self._queue: deque[asyncio.Future[None]] = deque()

    async def __aenter__(self) -> None:
        while True:
            if (pause := self._opens_at - time.monotonic()) > 0:
                await asyncio.sleep(pause)
            elif self._inside + 1 > self.width:
                self._queue.append(asyncio.get_running_loop().create_future())
                await self._queue[-1]
            else:
                self._inside += 1
                return

    async def __aexit__(self, *_: object) -> None:
        self._inside -= 1
        while self._queue:
            if not (waiter := self._queue.popleft()).done():
                waiter.set_result(None)

    def narrow(self, pause: float) -> None:
        now = time.monotonic()
        if now >= self._opens_at:  # the calls of one burst are all refused, and count once
            self.width = max(1, min(self.width, self._inside + 1) / 2)
        self._opens_at = max(self._opens_at, now + pause)

    def widen(self) -> None:
        self.width += 0.25


class Pace:
    """How slow the endpoint's answers have been, to tell a stalled call from a slow one."""

    def __init__(self) -> None:
        self.last_answer = time.monotonic()
        self._answers = 0
        self._slowest = 0.0
        self._largest = 0

    def record(self, seconds: float, size: int) -> None:
        self.last_answer = time.monotonic()
        self._answers += 1
        self._slowest = max(self._slowest, seconds)
        self._largest = max(self._largest, size)

    def patience(self, size: int, stalls: int) -> float:
        """The seconds to allow a request of `size` bytes that has already stalled `stalls` times."""
        if self._answers < 16 or size > 2 * self._largest:
            return LONGEST_CALL
        return min(LONGEST_CALL, max(SHORTEST_PATIENCE, 20 * self._slowest) * 2.0**stalls)
