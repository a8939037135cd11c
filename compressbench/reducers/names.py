"""Reducers by name: from the text that the shell and the panel take, and from a saved file."""

import inspect
import re
import runpy
from collections.abc import Callable, Mapping
from functools import reduce
from operator import or_
from pathlib import Path
from typing import Any

from compressbench.errors import CompressbenchError, ConfigError, FileError
from compressbench.files import StrPath
from compressbench.reducers.base import Chain, Excluding, Only, Reducer
from compressbench.reducers.cache_aware import CacheAware
from compressbench.reducers.compact import Compact
from compressbench.reducers.headroom import Headroom
from compressbench.reducers.langchain import LangChainClearToolUses, LangChainSummarize, LangChainTrim
from compressbench.reducers.llmlingua import LLMLingua
from compressbench.reducers.masking import AnthropicClearToolUses, Dedupe, MaskOldResults
from compressbench.reducers.saving import read_saved
from compressbench.reducers.simple import (
    Control,
    HeadTailPruner,
    LineReducer,
    MinifyJSON,
    SlidingWindow,
)
from compressbench.reducers.squeeze import Squeeze
from compressbench.reducers.wrappers import Recoverable
from compressbench.settings import parse_value

BUILT_IN: dict[str, Callable[..., Reducer]] = {
    "lines": LineReducer,
    "head-tail": HeadTailPruner,
    "mask": MaskOldResults,
    "window": SlidingWindow,
    "control": Control,
}
"""The reducers that need no setting, model or extra."""

_ALL: dict[str, Callable[..., Reducer]] = {
    **BUILT_IN,
    "dedupe": Dedupe,
    "minify-json": MinifyJSON,
    "compact": Compact,
    "anthropic-clear": AnthropicClearToolUses,
    "squeeze": Squeeze,
    "llmlingua": LLMLingua,
    "headroom": Headroom,
    "langchain-trim": LangChainTrim,
    "langchain-clear": LangChainClearToolUses,
    "langchain-summarize": LangChainSummarize,
}
_WRAPPERS: dict[str, Callable[[Reducer], Reducer]] = {"recoverable": Recoverable, "cache-aware": CacheAware}
_SHORT_NAMES = {name: short for short, kind in _ALL.items() for name in (short, kind.__name__.lower())}
NAMED = {name: _ALL[short] for name, short in _SHORT_NAMES.items()}
"""Each class by its short name, and by its own in lower case."""

_FILE = re.compile(r"(?P<path>.+\.py):(?P<name>\w+)")
Defaults = Mapping[str, Mapping[str, Any]]


SAVED_KINDS: list[Callable[..., Any]] = [*_ALL.values(), *_WRAPPERS.values(), Chain, Only, Excluding]
"""The classes that a saved reducer may name."""


def load_reducer(path: StrPath) -> Reducer:
    """The reducer that `Reducer.save` wrote. The file holds only settings, and loading it runs no code.

    Examples:
        >>> path = (cb.MinifyJSON() | cb.MaskOldResults(keep=3)).save("reducer.json")  # doctest: +SKIP
        >>> cb.load_reducer(path)  # doctest: +SKIP
        MinifyJSON() | MaskOldResults(keep=3)
    """
    reducer = read_saved(path, SAVED_KINDS)
    if not isinstance(reducer, Reducer):
        raise FileError(f"{path} is damaged: it holds no reducer")
    return reducer


def parse_reducer(spec: str, defaults: Defaults | None = None) -> Reducer:
    """From `NAME`, `NAME:SETTING=VALUE,...`, `WRAPPER:SPEC`, `FILE.json` or `FILE.py:NAME`.

    Several may be chained with `+` or `|`. `defaults` holds settings, by name, for what the text leaves out.
    """
    path = match["path"] if (match := _FILE.fullmatch(spec)) else spec
    if path.endswith((".py", ".json")) and Path(path).is_file():  # its name may hold a + of its own
        return _one(spec, {})
    return reduce(or_, (_one(part.strip(), defaults or {}) for part in re.split(r"[|+]", spec)))


def _one(spec: str, defaults: Defaults) -> Reducer:
    given, _, rest = spec.partition(":")
    if wrapper := _WRAPPERS.get(given.lower()):
        return wrapper(_one(rest, defaults))
    if match := _FILE.fullmatch(spec):
        return _from_file(Path(match["path"]).expanduser(), match["name"])
    if spec.lower().endswith(".json") and "=" not in rest:
        return load_reducer(spec)
    if (name := _SHORT_NAMES.get(given.lower())) is None:
        raise ConfigError(
            f"no reducer is named {given!r}; use one of {', '.join(_ALL)}, FILE.json or FILE.py:NAME"
        )
    return _with_settings(name, rest, dict(defaults.get(name, {})))


def _with_settings(name: str, text: str, options: dict[str, Any]) -> Reducer:
    known = inspect.signature(_ALL[name]).parameters
    for item in filter(None, text.split(",")):
        setting, equals, value = (part.strip() for part in item.partition("="))
        if not equals or (setting := setting.replace("-", "_")) not in known:
            raise ConfigError(
                f"{name} takes SETTING=VALUE for {', '.join(known) or 'no setting'}, not {item!r}"
            )
        options[setting] = parse_value(value)
    for setting, parameter in known.items():
        if parameter.default is parameter.empty and setting not in options:
            raise ConfigError(f"{name} needs a setting, as in {name}:{setting}=...")
    return _ALL[name](**options)


def _from_file(path: Path, name: str) -> Reducer:
    """A reducer, a reducer class or a `str -> str` function, from a Python file that this runs."""
    if not path.is_file():
        raise ConfigError(f"the reducer file {path} does not exist")
    try:
        found = runpy.run_path(str(path), run_name="your_reducer").get(name)
        found = found() if isinstance(found, type) and issubclass(found, Reducer) else found
    except CompressbenchError:
        raise
    except Exception as error:
        raise ConfigError(f"{path} failed to load: {type(error).__name__}: {error}") from None
    if isinstance(found, Reducer):
        return found
    if not callable(found):
        raise ConfigError(f"{path} has no reducer or function named {name!r}")
    return Reducer.from_text(found)
