"""The A/A control."""

from collections.abc import Sequence

from compressbench.context.message import Message
from compressbench.reducers.base import Reducer
from compressbench.reducers.context import Context
from compressbench.settings import settings


@settings
class Control(Reducer):
    """Changes nothing, on purpose. Whatever its side differs by is the model's own noise."""

    async def reduce(self, context: Context) -> Sequence[Message]:
        return context.messages
