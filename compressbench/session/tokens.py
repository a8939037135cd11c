"""Token counts: estimators for text, and the counter that applies one to messages and requests."""

import json
import math
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from numbers import Real
from pathlib import Path
from typing import Any

from compressbench.errors import ConfigError, MissingExtraError
from compressbench.files import StrPath
from compressbench.message import Message, Tool, Usage
from compressbench.session.pieces import count_many, count_pieces
from compressbench.settings import settings
from compressbench.wire.openai import tool_to_openai

_PROBE = 'Retry 3,\n    then {"max_retries": 1048576} 重试三次，然后放弃 ─────── Größe файл 🙂 aGVsbG8=\n'


class Estimator(ABC):
    """The ruler that both sides are measured with. Implement `count`.

    Examples:
        >>> class Words(cb.Estimator):
        ...     def count(self, text):
        ...         return len(text.split())
        >>> Words().count("The port is 5432.")
        4
    """

    @abstractmethod
    def count(self, text: str) -> int:
        """The number of tokens in `text`."""

    def identity(self) -> object:
        """An estimator is known by what it counts."""
        return [float(self.count(_PROBE * times)) for times in (1, 20)]

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


@settings
class PieceEstimator(Estimator):
    """The default: counts the pieces that BPE tokenizers split text into. Needs no vocabulary.

    Examples:
        >>> cb.PieceEstimator().count("The port is 5432.")
        7
    """

    def count(self, text: str) -> int:
        return count_pieces(text)


_CJK = re.compile("[\u2e80-\u9fff\uac00-\ud7af\uf900-\ufaff\uff00-\uffef\U00020000-\U0003ffff]+")


@settings
class CharEstimator(Estimator):
    """The rule of thumb: a CJK character is one token, and four other characters are one.

    Examples:
        >>> cb.CharEstimator().count("The port is 5432.")
        5
    """

    def count(self, text: str) -> int:
        others = len(text if text.isascii() else _CJK.sub("", text))
        return len(text) - others + math.ceil(others / 4)


@dataclass(frozen=True, repr=False)
class TokenizerEstimator(Estimator):
    """Exact counts from a Hugging Face tokenizer. Needs the `tokenizers` extra.

    Args:
        name_or_path: A model's name, its folder, or a `tokenizer.json`.

    Examples:
        >>> estimator = cb.TokenizerEstimator("ibm-granite/granite-4.0-350m")  # doctest: +SKIP
    """

    name_or_path: StrPath

    def __post_init__(self) -> None:
        _tokenizer(str(self.name_or_path))

    def count(self, text: str) -> int:
        valid = text.encode("utf-8", "replace").decode()
        return len(_tokenizer(str(self.name_or_path)).encode(valid, add_special_tokens=False))

    def __repr__(self) -> str:
        # Reports hold this, and they hold no absolute path.
        return f"TokenizerEstimator({'/'.join(Path(self.name_or_path).parts[-2:]).lstrip('/')!r})"


@cache
def _tokenizer(name_or_path: str) -> Any:
    try:
        from tokenizers import Tokenizer
    except ImportError:
        raise MissingExtraError.of("TokenizerEstimator", "tokenizers") from None
    path = Path(name_or_path).expanduser()
    try:
        if path.exists():
            loaded: Any = Tokenizer.from_file(str(path / "tokenizer.json" if path.is_dir() else path))
        else:
            loaded = Tokenizer.from_pretrained(name_or_path)
        # A tokenizer's file can ask for truncation or padding, and both would falsify a count.
        if hasattr(loaded, "compile"):  # from release 1.0; transformers still needs an earlier one
            loaded.truncation = loaded.padding = None
            return loaded.compile()
        loaded.no_truncation()
        loaded.no_padding()
        return loaded
    except Exception as error:  # the library raises the bare base class
        raise ConfigError(f"cannot load the tokenizer {name_or_path!r}: {error}") from None


# Role markers and separators, as chat templates add them around each message and tool call.
FRAMING_TOKENS = 4


def is_own_estimator(estimator: Estimator) -> bool:
    """Whether it is this library's code alone, so that its counts can be kept, and made in any process."""
    return type(estimator) in (PieceEstimator, CharEstimator)


class TokenCounter:
    """Counts with an estimator, and never counts a text twice.

    It keeps what it has counted alive, so make one for each pair or session and let it go afterwards.
    Attachments, such as images, are not counted.
    """

    def __init__(self, estimator: Estimator | None = None) -> None:
        self.estimator = estimator or PieceEstimator()
        self._texts: dict[str, int] = {"": 0}
        self._messages: dict[int, int] = {}
        self._tools: tuple[object, int] = (), 0
        self._alive: list[Message] = []  # an id is unique only while its object lives

    def text(self, text: str) -> int:
        if (tokens := self._texts.get(text)) is None:
            tokens = self._texts[text] = self._whole(self.estimator.count(text))
        return tokens

    def prepare(self, messages: Sequence[Message]) -> None:
        """Count these messages' texts in one go, where that is quicker than one by one."""
        if type(self.estimator) is PieceEstimator:
            texts = {text for message in messages for text in (message.text, message.reasoning)}
            texts.update(call.arguments for message in messages for call in message.tool_calls)
            new = texts.difference(self._texts)
            self._texts.update(zip(new, count_many(new), strict=True))

    def learn(self, other: "TokenCounter") -> None:
        """Take over the counts of texts that another counter made with the same estimator."""
        self._texts.update(other._texts)

    def _whole(self, count: object) -> int:
        if not isinstance(count, Real) or not 0 <= float(count) < math.inf:
            raise ConfigError(f"{self.estimator!r} must count a text as a number from 0, not {count!r}")
        return math.ceil(float(count))

    def message(self, message: Message) -> int:
        if (tokens := self._messages.get(id(message))) is None:
            tokens = self._messages[id(message)] = self._count(message)
            self._alive.append(message)
        return tokens

    def _count(self, message: Message) -> int:
        tokens = FRAMING_TOKENS + self.text(message.text)
        if message.reasoning:
            tokens += self.text(message.reasoning)
        for call in message.tool_calls:
            tokens += FRAMING_TOKENS + self.text(call.name) + self.text(call.arguments)
        return tokens

    def messages(self, messages: Iterable[Message]) -> int:
        messages = messages if isinstance(messages, list) else list(messages)
        # Nearly all were counted before, and these are looked up at the speed of C.
        sizes: list[Any] = list(map(self._messages.get, map(id, messages)))
        at = 0
        for _ in range(sizes.count(None)):
            at = sizes.index(None, at)
            sizes[at] = self.message(messages[at])
        return int(sum(sizes))

    def tools(self, tools: Iterable[Tool]) -> int:
        if not (isinstance(tools, tuple) and tools is self._tools[0]):
            schemas = (json.dumps(tool_to_openai(tool), ensure_ascii=False) for tool in tools)
            self._tools = tools, sum(map(self.text, schemas))
        return self._tools[1]

    def preamble(self, tools: Sequence[Tool], calls: int) -> int:
        """What a conversation's request holds besides its messages, after so many calls."""
        return self.tools(tools)

    def replaced(self, old: Sequence[Message], new: Sequence[Message]) -> None:
        """Told of each edit, for a counter that sizes a new message by the one that it was made from."""

    def wrote(self, reply: Message, usage: Usage) -> None:
        """Told of each reply with its call's usage, for a counter that learns from the provider."""

    def observe(self, request: list[Message], tools: Sequence[Tool], new: list[Message], tokens: int) -> None:
        """Told how many `tokens` the provider counted in a request, of which the messages `new` are new."""

    def request(self, messages: Iterable[Message], tools: Iterable[Tool] = ()) -> int:
        """Everything that one call sends."""
        return self.tools(tools) + self.messages(messages)
