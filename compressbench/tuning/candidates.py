"""The settings that `tune` tries: those that a harness really offers, and reducers for one's own agent."""

import re
from collections.abc import Callable, Iterable, Iterator
from itertools import product
from typing import Any, NamedTuple

from compressbench.engine.side import Side
from compressbench.errors import ConfigError
from compressbench.pricing.cache import HOUR, MINUTE
from compressbench.reducers.base import MessagesFunction, Reducer, TextFunction, nested
from compressbench.reducers.cache_aware import CacheAware
from compressbench.reducers.compact import Compact
from compressbench.reducers.masking import Dedupe, MaskOldResults
from compressbench.reducers.simple import MARKER, HeadTailPruner, LineReducer, SlidingWindow
from compressbench.reducers.wrappers import Recoverable
from compressbench.report.tuning import Setting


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


class Harness(NamedTuple):
    """`settings` is given the largest request, and leaves out those that could not act."""

    name: str
    settings: Callable[[int], Iterator[Setting]]


_RESERVED = 33_000  # Claude Code compacts this far below its window


def _claude_code(largest: int) -> Iterator[Setting]:
    def variable(name: str, value: object, **side: Any) -> Setting:
        return Setting(Side(f"{name}={value}", **side), "your shell's profile", f"export {name}={value}")

    for window in (100, 150, 200, 250, 300, 350, 400, 500, 700):
        if (at := window * 1000 - _RESERVED) < largest:
            setting = variable("CLAUDE_CODE_AUTO_COMPACT_WINDOW", window * 1000, reducer=Compact(at=at))
            yield setting._replace(allow=["untested"])
    yield variable("CLAUDE_CODE_PROMPT_CACHE_TTL", "5m", cache_ttl=5 * MINUTE)
    yield variable("CLAUDE_CODE_PROMPT_CACHE_TTL", "1h", cache_ttl=HOUR)
    for most in (4000, 10_000):
        cut = HeadTailPruner(threshold=most, head=most - len(MARKER), tail=0).only("Bash")
        side = Side(f"bashOutputMaxChars={most}", cut)
        yield Setting(side, "~/.claude/settings.json", f'"bashOutputMaxChars": {most}')


def _codex(largest: int) -> Iterator[Setting]:
    def key(name: str, value: int, reducer: Reducer) -> Setting:
        return Setting(
            Side(f"{name}={value}", reducer), "the top of ~/.codex/config.toml", f"{name} = {value}"
        )

    for at in range(60_000, min(largest, 244_800), 30_000):
        yield key("model_auto_compact_token_limit", at, Compact(at=at))._replace(allow=["untested"])
    for tokens in (1000, 2000, 4000, 6000):
        most = round(tokens * 1.2 * 4)  # Codex allows a fifth more, and takes four bytes for a token
        half = (most - len(MARKER)) // 2
        yield key("tool_output_token_limit", tokens, HeadTailPruner(threshold=most, head=half, tail=half))


HARNESSES = {"claude-code": Harness("Claude Code", _claude_code), "codex": Harness("Codex", _codex)}
"""By the format of their logs."""


def for_logs(usual: int) -> list[Reducer]:
    """`usual` is the size of request below which half of all tokens were sent."""

    def sizes(*shares: float) -> list[int]:
        return list(dict.fromkeys(max(100, int(float(f"{share * usual:.2g}"))) for share in shares))

    def when_cold(keep: int) -> Reducer:
        return CacheAware(MaskOldResults(keep=keep, arguments=True), payback=0)

    windows = grid(SlidingWindow, tokens=sizes(0.55, 0.65, 0.72, 0.8, 0.9, 1, 1.2, 1.5), keep_prompts=[True])
    return [
        *map(when_cold, (10, 30)),
        *(when_cold(20) | CacheAware(window, payback=10) for window in windows),
        *grid(Compact, at=sizes(1, 2)),
        *grid(LineReducer, limit=[12_000, 24_000]),
        Dedupe(),
    ]


def for_scenarios() -> list[Reducer]:
    cuts = grid(LineReducer, limit=[2000, 6000, 12_000, 24_000])
    return [*cuts, *map(Recoverable, cuts[:2]), *grid(MaskOldResults, keep=[1, 3, 10]), Dedupe()]


def in_python(side: Side) -> Setting:
    """The line runs as it stands where the reducers are built in. A what-if needs a `model`."""
    if not side.reducer or side.cache_ttl or side.model:
        return Setting(side, "your code", repr(side))
    parts = nested(side.reducer)
    names = {type(part).__name__ for part in parts if type(part).__module__.startswith("compressbench.")}
    line = re.sub(rf"\b(?=({'|'.join([*names, 'Prices'])})\()", "cb.", side.reducer.label)
    line = re.sub(r"(cb\.Compact\(at=\d+(?:, summary_tokens=\d+)?)\)", r"\1, summarizer=model)", line)
    if any(isinstance(part, TextFunction | MessagesFunction) for part in parts):  # its label is no code
        line = f"tuning.best.reducer  # {side.reducer.label}"
    note = "Make compress = reducer.compressor() once, and send compress(messages) at each call."
    if any(isinstance(part, CacheAware) and not part.ttl for part in parts):
        note += " Pass it your model's name as model=. For a one-hour cache, give CacheAware ttl=3600."
    return Setting(side, "your code", f"reducer = {line}", note)
