"""Drop the oldest turns."""

from collections.abc import Sequence
from itertools import pairwise

from compressbench.context.message import Message
from compressbench.context.pairing import balanced_cuts
from compressbench.reducers.base import Reducer
from compressbench.reducers.context import Context
from compressbench.settings import check_int, settings


@settings
class SlidingWindow(Reducer):
    """Drops the oldest turns until the request fits in `tokens`. A call and its results go together.

    The system prompt, the latest prompt and the latest turn always stay, even when they do not fit.
    """

    tokens: int = 8000

    def __post_init__(self) -> None:
        check_int("tokens", self.tokens)

    async def reduce(self, context: Context) -> Sequence[Message]:
        messages = context.messages
        if (excess := context.tokens() - self.tokens) <= 0:
            return messages
        prompt = max((at for at, message in enumerate(messages) if message.is_prompt), default=-1)
        starts = [cut for cut in balanced_cuts(messages) if cut < len(messages)]
        kept: list[Message] = []
        for start, stop in pairwise(starts):
            # Providers want a conversation to open with the user, so an answer goes with its prompt.
            if excess <= 0 and (start >= prompt or messages[start].role == "user"):
                return kept + messages[start:]
            if start == prompt or messages[start].role == "system":
                kept += messages[start:stop]
            else:
                excess -= context.counter.messages(messages[start:stop])
        return kept + messages[starts[-1] :]
