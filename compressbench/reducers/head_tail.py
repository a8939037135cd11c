"""DeepSeek Harness's rule for pruning a tool result."""

from compressbench.errors import ConfigError
from compressbench.reducers.base import TextReducer
from compressbench.reducers.context import Context
from compressbench.settings import check_int, settings

MARKER = "\n\n[... tool result middle pruned ...]\n\n"


@settings
class HeadTailPruner(TextReducer):
    """Cuts a tool result over `threshold` code points to its first `head` and last `tail`, as it arrives.

    `head` and `tail` default to a half and an eighth of the threshold: 4,096 and 1,024 of 8,192.
    """

    threshold: int = 8192
    head: int | None = None
    tail: int | None = None

    def __post_init__(self) -> None:
        check_int("threshold", self.threshold)
        for name in ("head", "tail"):
            if (value := getattr(self, name)) is not None:
                check_int(name, value, minimum=0)
        if sum(self._kept()) + len(MARKER) > self.threshold:
            raise ConfigError(
                f"head, tail and the {len(MARKER)}-character marker must fit in threshold={self.threshold}"
            )

    def _kept(self) -> tuple[int, int]:
        return (
            self.threshold // 2 if self.head is None else self.head,
            self.threshold // 8 if self.tail is None else self.tail,
        )

    def shorten(self, text: str, context: Context) -> str:
        if len(text) <= self.threshold:
            return text
        head, tail = self._kept()
        return text[:head] + MARKER + text[len(text) - tail :]
