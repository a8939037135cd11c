"""LLMLingua-2: a small classifier drops the words that it finds least informative."""

import functools
import random
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Annotated, Any, Literal, get_args

from annotated_types import MaxLen, MinLen

from compressbench.errors import SetupError
from compressbench.message import Message
from compressbench.reducers.base import TextReducer
from compressbench.reducers.context import Context, explain_if_idle
from compressbench.reducers.third_party import environment, package_version, preload, use
from compressbench.settings import Count, Fraction, settings

Classifier = Literal[
    "microsoft/llmlingua-2-bert-base-multilingual-cased-meetingbank",
    "microsoft/llmlingua-2-xlm-roberta-large-meetingbank",
]
MODELS: tuple[Classifier, ...] = get_args(Classifier)
_ForceTokens = Annotated[Sequence[Annotated[str, MinLen(1)]], MaxLen(100), "a list of up to 100 texts"]


@settings
class LLMLingua(TextReducer):
    """Has LLMLingua-2 drop the least informative words of each tool result, once, as the result arrives.

    Needs the `llmlingua` extra.

    The larger classifier is `microsoft/llmlingua-2-xlm-roberta-large-meetingbank`.

    Args:
        rate: About what share of the tokens to keep.
        force_tokens: Texts that it never drops.
        force_reserve_digit: Whether it keeps every token with a digit.
        min_characters: A shorter result stays whole, or the file names in a listing would be broken up.
        model: One of LLMLingua-2's two classifiers.
        device: Where the classifier runs.

    Examples:
        >>> cb.LLMLingua(rate=0.33)
        LLMLingua(rate=0.33)
    """

    version = 1
    rate: Fraction = 0.5
    force_tokens: _ForceTokens = ("\n", ".")
    force_reserve_digit: bool = False
    min_characters: Count = 1_000
    model: Classifier = MODELS[0]
    device: Literal["cpu", "cuda", "mps"] = "cpu"

    def __post_init__(self) -> None:
        vars(self)["force_tokens"] = tuple(self.force_tokens)

    async def reduce(self, context: Context) -> Sequence[Message]:
        messages = await super().reduce(context)
        reason = f"No tool result reached min_characters={self.min_characters}"
        explain_if_idle(self, context, acted=messages != context.session.messages, reason=reason)
        return messages

    async def shorten(self, text: str, context: Context) -> str:
        if len(text) < self.min_characters:
            return text
        return await use(context, self._load, functools.partial(self._compress, text))

    def details(self) -> Mapping[str, Any]:
        return {"llmlingua": _version(), **vars(self), "trust_remote_code": False}

    def check(self) -> None:
        preload(self._load)

    def _load(self) -> Any:
        return _compressor(self.model, self.device)

    def _compress(self, text: str, compressor: Any) -> str:
        import torch

        with torch.random.fork_rng(devices=[]):  # its data loader draws a seed
            result = compressor.compress_prompt(
                text,
                rate=self.rate,
                force_tokens=list(self.force_tokens),
                force_reserve_digit=self.force_reserve_digit,
            )
        return str(result["compressed_prompt"])


def _version() -> str:
    return package_version("llmlingua", "LLMLingua", "llmlingua")


@functools.cache
def _compressor(model: str, device: str) -> Any:
    _version()
    from unittest.mock import patch

    from llmlingua import PromptCompressor

    def load(*, cached: bool) -> Any:
        options = {"trust_remote_code": False, "local_files_only": cached}
        return PromptCompressor(model, device_map=device, model_config=options, use_llmlingua2=True)

    try:
        with _keeping_seeds(), patch("huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY", True):
            try:
                return load(cached=True)
            except OSError:
                return load(cached=False)
    except Exception as error:  # transformers, torch and tiktoken raise many kinds
        cause = " ".join(str(error).split())[:300]
        raise SetupError(f"LLMLingua cannot load {model} or tiktoken's vocabulary: {cause}") from None


@contextmanager
def _keeping_seeds() -> Iterator[None]:
    """LLMLingua's constructor seeds every global generator with 42, the user's own included."""
    import numpy as np
    import torch

    cudnn = torch.backends.cudnn
    flags = cudnn.deterministic, cudnn.benchmark
    python_state, numpy_state = random.getstate(), np.random.get_state()
    with environment({"PYTHONHASHSEED": None}), torch.random.fork_rng():
        try:
            yield
        finally:
            cudnn.deterministic, cudnn.benchmark = flags
            random.setstate(python_state)
            np.random.set_state(numpy_state)
