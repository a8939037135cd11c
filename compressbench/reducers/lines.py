"""Keep the first and last lines of a long tool result."""

from compressbench.reducers.base import TextReducer
from compressbench.reducers.context import Context
from compressbench.settings import check_int, settings

_HEAD_SHARE = 0.6
_TAIL_SHARE = 0.2


@settings
class LineReducer(TextReducer):
    """Cuts a tool result over `limit` characters to 60% of the limit from its head and 20% from its tail.

    The cuts fall at line ends, and one line between them says what was omitted.
    """

    limit: int = 12_000

    def __post_init__(self) -> None:
        check_int("limit", self.limit, minimum=300)  # below this, the omission line could outgrow the cut

    def shorten(self, text: str, context: Context) -> str:
        if len(text) <= self.limit:
            return text
        head, tail = text[: int(self.limit * _HEAD_SHARE)], text[-int(self.limit * _TAIL_SHARE) :]
        # A line that takes over half of its share is cut, not dropped.
        if (end := head.rfind("\n") + 1) > len(head) // 2:
            head = head[:end]
        if 0 < (start := tail.find("\n") + 1) < len(tail) // 2:
            tail = tail[start:]
        omitted = len(text) - len(head) - len(tail)
        return f"{head.removesuffix(chr(10))}\n[... {omitted:,} characters omitted ...]\n{tail}"
