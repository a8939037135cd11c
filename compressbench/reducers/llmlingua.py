"""LLMLingua-2: a small classifier drops the words that it finds least informative."""

import functools
import random
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from compressbench.errors import ConfigError, SetupError
from compressbench.message import Message
from compressbench.reducers.base import TextReducer
from compressbench.reducers.context import Context
from compressbench.reducers.third_party import environment, explain_if_idle, preload, use, version
from compressbench.settings import check_choice, check_fraction, check_int, settings

MODELS = (
    "microsoft/llmlingua-2-bert-base-multilingual-cased-meetingbank",
    "microsoft/llmlingua-2-xlm-roberta-large-meetingbank",
)
_MAX_FORCE_TOKENS = 100


@settings
class LLMLingua(TextReducer):
    """Has LLMLingua-2 keep about `rate` of each tool result's tokens, once, as the result arrives.

    A result under `min_characters` stays whole, or the file names in a listing would be broken up.
    `force_tokens` and `force_reserve_digit` are the package's own. Needs the `llmlingua` extra.
    """

    rate: float = 0.5
    force_tokens: Sequence[str] = ("\n", ".")
    force_reserve_digit: bool = False
    min_characters: int = 1_000
    model: str = MODELS[0]
    device: str = "cpu"

    def __post_init__(self) -> None:
        check_fraction("rate", self.rate)
        check_int("min_characters", self.min_characters)
        check_choice("model", self.model, MODELS)
        check_choice("device", self.device, ("cpu", "cuda", "mps"))
        if not isinstance(self.force_reserve_digit, bool):
            raise ConfigError(f"force_reserve_digit must be True or False, not {self.force_reserve_digit!r}")
        tokens = self.force_tokens
        if not (
            isinstance(tokens, list | tuple)
            and len(tokens) <= _MAX_FORCE_TOKENS
            and all(isinstance(token, str) and token for token in tokens)
        ):
            raise ConfigError(
                f"force_tokens must be a list of up to {_MAX_FORCE_TOKENS} texts, not {tokens!r}"
            )
        object.__setattr__(self, "force_tokens", tuple(tokens))

    async def reduce(self, context: Context) -> Sequence[Message]:
        messages = await super().reduce(context)
        reason = f"No tool result reached min_characters={self.min_characters}"
        explain_if_idle(context, acted=messages != context.messages, reason=reason)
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
    return version("llmlingua", "LLMLingua", "llmlingua")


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
    flags, python_state, numpy_state = (
        (cudnn.deterministic, cudnn.benchmark),
        random.getstate(),
        np.random.get_state(),
    )
    with environment({"PYTHONHASHSEED": None}), torch.random.fork_rng():
        try:
            yield
        finally:
            cudnn.deterministic, cudnn.benchmark = flags
            random.setstate(python_state)
            np.random.set_state(numpy_state)
