"""Replace old tool results with a placeholder."""

from collections.abc import Sequence
from dataclasses import replace

from compressbench.context.message import Message
from compressbench.reducers.base import Reducer
from compressbench.reducers.context import Context
from compressbench.settings import check_int, settings

PLACEHOLDER = "[old tool result omitted]"
_SHORTEST = len(PLACEHOLDER)


@settings
class MaskOldResults(Reducer):
    """Masks all tool results but the last `keep`, before every `every`-th model call.

    Each masking rewrites history and so breaks the prompt cache; a larger `every` does that less often.
    A result that is no longer than the placeholder stays.
    """

    keep: int = 10
    every: int = 1

    def __post_init__(self) -> None:
        check_int("keep", self.keep, minimum=0)
        check_int("every", self.every)

    async def reduce(self, context: Context) -> Sequence[Message]:
        messages = context.messages
        context.state["calls"] = context.state.get("calls", 0) + 1
        if context.state["calls"] % self.every:
            return messages
        results = [at for at, message in enumerate(messages) if message.is_result]
        for at in results[: max(0, len(results) - self.keep)]:
            if len(messages[at].text) > _SHORTEST or messages[at].attachments:
                messages[at] = replace(messages[at], text=PLACEHOLDER, attachments=())
        return messages
