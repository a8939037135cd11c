"""The reducers that `tune` tries for one's own agent, and the lines that ship one."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import product
from typing import Any

from compressbench.analysis.log_profile import ResultSizes
from compressbench.engine.side import Side
from compressbench.errors import ConfigError
from compressbench.reducers.base import MessagesFunction, Reducer, TextFunction, nested
from compressbench.reducers.cache_aware import CacheAware
from compressbench.reducers.compact import Compact
from compressbench.reducers.masking import Dedupe, MaskOldResults
from compressbench.reducers.simple import LineReducer, MinifyJSON, SlidingWindow
from compressbench.reducers.wrappers import Recoverable
from compressbench.report.advice import Setting

_WINDOW_SHARES = (0.55, 0.65, 0.72, 0.8, 0.9, 1, 1.2, 1.5)  # of the usual request
# Shares of all the results' characters.
_LEAST_LAYOUT, _SMALL_TOOL = 0.01, 0.1
_MOST_EXCLUDED = 4

_LINES = """\
import compressbench as cb

reducer = {reducer}
compress = reducer.compressor()  # make it once; it serves all your conversations


def call_model(create, **request):
    reply = create(**compress(request))
    compress.record(reply)
    return reply"""
_HOW = (
    "Make each call as in call_model(client.messages.create, model=..., messages=history), with your whole "
    "history. In LangChain, pydantic-ai or the OpenAI Agents SDK, pass the reducer to cb.hooks instead. "
    "Where calls run in different processes, carry compress.state() from one to the next."
)
_WHAT_IF = "This Compact was measured with no summarizer. Put the name of your own model in place of {!r}."
_SUMMARIZER = "anthropic:claude-haiku-4-5"


def grid(kind: Callable[..., Reducer], /, **lists: Iterable[Any]) -> list[Reducer]:
    """A reducer for each combination of settings.

    Args:
        kind: A reducer's class, or any function that makes a reducer.
        lists: For each setting, the values to try.

    Examples:
        >>> cb.grid(cb.MaskOldResults, keep=[3, 30], every=[20])
        [MaskOldResults(keep=3, every=20), MaskOldResults(keep=30, every=20)]
    """
    if not callable(kind):
        raise ConfigError(f"grid needs a reducer's class, such as MaskOldResults, not {kind!r}")
    values: dict[str, list[Any]] = {}
    for name, given in lists.items():
        if isinstance(given, str) or not isinstance(given, Iterable) or not values.setdefault(name, [*given]):
            raise ConfigError(f"grid needs a list of one or more values for {name}, not {given!r}")
    return [kind(**dict(zip(values, chosen, strict=True))) for chosen in product(*values.values())]


def for_logs(usual: int, results: Sequence[ResultSizes]) -> list[Reducer]:
    """The reducers that a replay can advise. Half of all tokens were sent in requests below `usual`."""
    characters = sum((Counter(one.characters) for one in results), Counter[str]())
    has_layout = sum(one.layout for one in results) > _LEAST_LAYOUT * characters.total()
    sizes = dict.fromkeys(max(100, int(float(f"{share * usual:.2g}"))) for share in _WINDOW_SHARES)
    windows = grid(SlidingWindow, tokens=sizes, keep_prompts=[True])
    lossy = [
        _when_cold(MaskOldResults(keep=10, arguments=True)),
        _when_cold(MaskOldResults(keep=30, arguments=True)),
    ]
    if small := _small_tools(characters):
        lossy.append(_when_cold(MaskOldResults(keep=10, arguments=True).excluding(*small)))
    mask = _when_cold(MaskOldResults(keep=20, arguments=True))
    lossy += (mask | CacheAware(window, payback=10) for window in windows)
    if has_layout:  # it loses nothing, so every other candidate starts with it
        return [MinifyJSON(), *(MinifyJSON() | reducer for reducer in [*lossy, Dedupe()])]
    return [*lossy, Dedupe(), MinifyJSON()]


def _when_cold(reducer: Reducer) -> Reducer:
    return CacheAware(reducer, payback=0)


def _small_tools(characters: Counter[str]) -> list[str]:
    """The largest of the tools that wrote little. Masking their results saves little, but loses facts."""
    most = _SMALL_TOOL * characters.total()
    small = [tool for tool, size in characters.most_common() if tool.strip() and size < most]
    return sorted(small[:_MOST_EXCLUDED])


def for_scenarios() -> list[Reducer]:
    cuts = grid(LineReducer, limit=[2000, 6000, 12_000, 24_000])
    return [
        *cuts,
        *map(Recoverable, cuts[:2]),
        *grid(MaskOldResults, keep=[1, 3, 10]),
        Dedupe(),
        MinifyJSON(),
    ]


def in_python(side: Side) -> Setting:
    """The lines that ship this side's reducer as it was measured."""
    if not side.reducer or side.cache_ttl or side.model:
        return Setting(side, repr(side))
    code, note = _as_code(side.reducer), _HOW
    if any(isinstance(part, Compact) and not part.summarizer for part in nested(side.reducer)):
        code = re.sub(
            r"(cb\.Compact\(at=\d+(?:, summary_tokens=\d+)?)\)", rf"\1, summarizer={_SUMMARIZER!r})", code
        )
        note += " " + _WHAT_IF.format(_SUMMARIZER)
    if any(isinstance(part, Recoverable) for part in nested(side.reducer)):
        note += " Your read tool must serve the paths in compress.stash, which no hook does."
    return Setting(side, _LINES.format(reducer=code), note)


def _as_code(reducer: Reducer) -> str:
    """An expression for the reducer. Its label spells neither a function nor a model's settings."""
    parts = nested(reducer)
    has_function = any(isinstance(part, TextFunction | MessagesFunction) for part in parts)
    if has_function or reducer.models():
        return f"tuning.best.reducer  # {reducer.label}"
    names = {type(part).__name__ for part in parts if type(part).__module__.startswith("compressbench.")}
    return re.sub(rf"\b(?=({'|'.join([*names, 'Prices'])})\()", "cb.", reducer.label)
