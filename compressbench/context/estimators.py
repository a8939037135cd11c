"""Local estimates of how many tokens a text takes."""

import math
import re
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from compressbench.context.pieces import count_pieces
from compressbench.errors import ConfigError, MissingExtraError
from compressbench.files import StrPath
from compressbench.settings import settings


class Estimator(ABC):
    """The ruler that both sides are measured with. Implement `count`."""

    @abstractmethod
    def count(self, text: str) -> int:
        """The number of tokens in `text`."""

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


@settings
class PieceEstimator(Estimator):
    """The default: counts the pieces that BPE tokenizers split text into. Needs no vocabulary."""

    def count(self, text: str) -> int:
        return count_pieces(text)


_CJK = re.compile("[\u2e80-\u9fff\uac00-\ud7af\uf900-\ufaff\uff00-\uffef\U00020000-\U0003ffff]+")


@settings
class CharEstimator(Estimator):
    """The rule of thumb: a CJK character is one token, and four other characters are one."""

    def count(self, text: str) -> int:
        others = len(text if text.isascii() else _CJK.sub("", text))
        return len(text) - others + math.ceil(others / 4)


@dataclass(frozen=True, repr=False)
class TokenizerEstimator(Estimator):
    """Exact counts from a Hugging Face tokenizer: a model's name, its folder, or a `tokenizer.json`."""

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
            tokenizer = Tokenizer.from_file(str(path / "tokenizer.json" if path.is_dir() else path))
        else:
            tokenizer = Tokenizer.from_pretrained(name_or_path)
    except Exception as error:  # the library raises the bare base class
        raise ConfigError(f"cannot load the tokenizer {name_or_path!r}: {error}") from None
    # A tokenizer's file can ask for either, and both would falsify a count.
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer
