"""The one place where messages and tools become token counts."""

import json
import math
from collections.abc import Iterable
from numbers import Real

from compressbench.context.estimators import Estimator, PieceEstimator
from compressbench.context.message import Message, Tool
from compressbench.context.openai_form import tool_to_openai
from compressbench.errors import ConfigError

# Role markers and separators, as chat templates add them around each message and tool call.
FRAMING_TOKENS = 4


class TokenCounter:
    """Counts with an estimator, and never counts a text twice.

    It keeps what it has counted alive, so make one for each pair or session and let it go afterwards.
    Attachments, such as images, are not counted.
    """

    def __init__(self, estimator: Estimator | None = None) -> None:
        self.estimator = estimator or PieceEstimator()
        self._texts: dict[str, int] = {"": 0}
        self._messages: dict[int, int] = {}
        self._alive: list[Message] = []  # an id is unique only while its object lives

    def text(self, text: str) -> int:
        if (tokens := self._texts.get(text)) is None:
            tokens = self._texts[text] = self._whole(self.estimator.count(text))
        return tokens

    def _whole(self, count: object) -> int:
        if not isinstance(count, Real) or not 0 <= float(count) < math.inf:
            raise ConfigError(f"{self.estimator!r} must count a text as a number from 0, not {count!r}")
        return math.ceil(float(count))

    def message(self, message: Message) -> int:
        if (tokens := self._messages.get(id(message))) is None:
            tokens = FRAMING_TOKENS + self.text(message.text) + self.text(message.reasoning)
            for call in message.tool_calls:
                tokens += FRAMING_TOKENS + self.text(call.name) + self.text(call.arguments)
            self._messages[id(message)] = tokens
            self._alive.append(message)
        return tokens

    def messages(self, messages: Iterable[Message]) -> int:
        return sum(map(self.message, messages))

    def tools(self, tools: Iterable[Tool]) -> int:
        return sum(self.text(json.dumps(tool_to_openai(tool), ensure_ascii=False)) for tool in tools)

    def request(self, messages: Iterable[Message], tools: Iterable[Tool] = ()) -> int:
        """Everything that one call sends."""
        return self.tools(tools) + self.messages(messages)
