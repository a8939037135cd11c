"""A Hugging Face chat model that runs in this process, with no key and no server."""

import asyncio
import atexit
import hashlib
import os
import threading
import time
from dataclasses import KW_ONLY, dataclass, replace
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any

from annotated_types import Predicate

from compressbench.blocking import in_thread
from compressbench.errors import (
    ContextOverflowError,
    MissingExtraError,
    ModelAccessError,
    ModelError,
)
from compressbench.message import Message, Usage
from compressbench.models.base import Model, Reply, Request
from compressbench.models.providers import public_name
from compressbench.models.tool_calls import usable_calls
from compressbench.settings import Count, check_fields, describe
from compressbench.wire.anthropic import call_input
from compressbench.wire.openai import to_openai, tool_to_openai

GRANITE = "ibm-granite/granite-4.0-350m"
_Source = Annotated[
    str | os.PathLike[str],
    Predicate(lambda name: bool(str(name).strip())),
    f"a model's name or folder, such as {GRANITE!r}",
]

# One call at a time in the process: each takes every core.
_lock = threading.Lock()
_caller = threading.local()


@dataclass(frozen=True, repr=False)
class LocalModel(Model):
    """A chat model by its Hugging Face name or its folder. It is loaded at the first call, and is greedy.

    Its chat template must take tools, and it must write calls as `<tool_call>` text, as Granite and Qwen do.

    A model's own code is never run, and Hugging Face's telemetry is off.

    Args:
        name: A Hugging Face name, or a folder.
        max_tokens: The output limit of each call.

    Examples:
        >>> cb.LocalModel(max_tokens=200).label
        'local:ibm-granite/granite-4.0-350m'
    """

    name: _Source = GRANITE
    _: KW_ONLY
    max_tokens: Count = 512

    def __post_init__(self) -> None:
        check_fields(self)

    @property
    def _folder(self) -> Path | None:
        path = Path(self.name).expanduser()
        return path.resolve() if path.is_dir() else None

    @property
    def _shown(self) -> str:
        return folder.name if (folder := self._folder) else public_name(str(self.name))

    @property
    def label(self) -> str:
        return f"local:{self._shown}"

    @property
    def concurrency(self) -> int:
        return 1

    def identity(self) -> object:
        files = sorted(folder.glob("*.*")) if (folder := self._folder) else []
        stamps = repr(
            [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files if file.is_file()]
        )
        digest = hashlib.sha256(stamps.encode()).hexdigest()[:16] if files else None
        return {"model": self.label, "max_tokens": self.max_tokens, "files": digest}

    def check(self) -> None:
        if not (find_spec("torch") and find_spec("transformers")):
            raise MissingExtraError.of("A local model", "local")

    async def complete(self, request: Request) -> Reply:
        self.check()
        queued, cancelled = time.monotonic(), threading.Event()

        def work() -> Reply:
            _caller.cancelled = cancelled
            with _lock:
                tokenizer, network = self._loaded()
                waited = time.monotonic() - queued
                return replace(self._generate(tokenizer, network, request), waited=waited)

        try:
            return await in_thread(work)
        finally:
            cancelled.set()

    def _loaded(self) -> tuple[Any, Any]:
        source = str(self._folder or self.name)
        try:
            return _load(source)
        except Exception as error:  # transformers raises many kinds
            cause = " ".join(str(error).replace(source, self._shown).split())[:300]
            raise ModelAccessError(f"cannot load {self.label}: {cause}") from None

    def _generate(self, tokenizer: Any, network: Any, request: Request) -> Reply:
        inputs = tokenizer(
            self._prompt(tokenizer, request), add_special_tokens=False, return_tensors="pt", verbose=False
        )
        size, limit = inputs["input_ids"].shape[1], request.max_tokens or self.max_tokens
        window = getattr(network.config.get_text_config(), "max_position_embeddings", size + limit)
        if size >= window:
            raise ContextOverflowError(f"{self.label}: {size:,} tokens do not fit its window of {window:,}")
        try:
            output = network.generate(
                **inputs.to(network.device),
                max_new_tokens=min(limit, window - size),
                do_sample=False,
                num_beams=1,
                repetition_penalty=1.0,
            )
        except RuntimeError as error:  # out of memory, mostly
            raise ModelError(f"{self.label}: {str(error)[:300]}") from None
        written = output[0, size:].tolist()
        stops = network.generation_config.eos_token_id
        ended = written[-1] in (stops if isinstance(stops, list) else [stops])
        # Special tokens stay in, since `<tool_call>` can be one.
        thought, _, text = tokenizer.decode(written[:-1] if ended else written).rpartition("</think>")
        message = Message("assistant", text.strip(), reasoning=thought.replace("<think>", "").strip())
        return Reply(
            message=usable_calls(message, request),
            finish="stop" if ended else "length",
            usage=Usage(input_tokens=size, output_tokens=len(written)),
            sent={"temperature": 0, "max_tokens": limit, "dtype": str(network.dtype).removeprefix("torch.")},
        )

    def _prompt(self, tokenizer: Any, request: Request) -> str:
        if request.tools and "<tool_call>" not in str(tokenizer.chat_template):
            raise ModelAccessError(
                f"{self.label} does not call tools as <tool_call> text; use a server for it"
            )
        if not tokenizer.chat_template:
            raise ModelAccessError(f"{self.label} has no chat template")
        messages = [to_openai(message) for message in request.messages]
        for message, data in zip(request.messages, messages, strict=True):
            for call, entry in zip(message.tool_calls, data.get("tool_calls", ()), strict=True):
                entry["function"] = {"name": call.name, "arguments": call_input(call)}
        tools = [tool_to_openai(tool) for tool in request.tools] or None
        text: str = tokenizer.apply_chat_template(
            messages, tools=tools, add_generation_prompt=True, tokenize=False
        )
        return text.encode("utf-8", "replace").decode()  # a tokenizer refuses half a surrogate pair

    def __repr__(self) -> str:
        return describe(replace(self, name=self._shown))


@cache
def _load(source: str) -> tuple[Any, Any]:
    # Left on, the conversion would ask a service on the Hub to rewrite a model's weights.
    os.environ.update(HF_HUB_DISABLE_TELEMETRY="1", DISABLE_SAFETENSORS_CONVERSION="1")
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")  # threads that spin crawl on a busy machine
    import huggingface_hub.constants
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY = True  # it may have been imported before
    gpu = torch.cuda.is_available()
    # bfloat16 is twice as fast where the processor has it, and several times slower elsewhere.
    half = torch.cuda.is_bf16_supported() if gpu else torch.cpu._is_avx512_bf16_supported()
    tokenizer = AutoTokenizer.from_pretrained(source, trust_remote_code=False)
    network: Any = AutoModelForCausalLM.from_pretrained(
        source, trust_remote_code=False, dtype=torch.bfloat16 if half else torch.float32
    )
    # At each layer and not each token, because reading a long prompt takes minutes.
    for module in network.modules():
        if isinstance(module, torch.nn.ModuleList):
            for layer in module:
                layer.register_forward_pre_hook(_stop_if_cancelled)
    atexit.register(_let_the_last_call_stop)
    return tokenizer, network.to("cuda") if gpu else network


def _stop_if_cancelled(*_: object) -> None:
    if _caller.cancelled.is_set():
        raise asyncio.CancelledError


def _let_the_last_call_stop() -> None:
    """Python aborts if it exits while a thread is inside torch."""
    if _lock.acquire(timeout=30):
        _lock.release()
