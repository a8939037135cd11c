"""The form in which a harness is described: changes to its settings, and what each of them does."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, Protocol

from compressbench.reducers.base import Reducer

AdjustmentKind = Literal["window", "prefix", "cache", "output"]


@dataclass(frozen=True, kw_only=True)
class Adjustment:
    """One change to a harness's settings.

    Attributes:
        name: The setting and its value, such as `bashOutputMaxChars=4000`.
        settings: The dict to merge into the settings file.
        does: A sentence on what changes, and on what is given up.
        undo: A sentence on how to take it back.
        window: For a compaction setting, its value. The harness's `trigger` says where that compacts.
        cache_ttl: For a cache setting, the main conversation's cache life in seconds.
        reducer: For an output limit, a reducer that cuts results as the harness would.
        prefix_tokens: For several switches as one, the tokens that they take off the fixed prefix.
        setting: For those, their names.
    """

    name: str
    settings: Mapping[str, Any]
    does: str
    undo: str
    window: int | None = None
    cache_ttl: float | None = None
    reducer: Reducer | None = None
    prefix_tokens: int = 0
    setting: str = ""

    @property
    def kind(self) -> AdjustmentKind:
        if self.window:
            return "window"
        if self.cache_ttl:
            return "cache"
        return "output" if self.reducer else "prefix"


@dataclass(frozen=True)
class Switch:
    """An adjustment that takes `definitions` off the prefix. Those in `needed_by` depend on them."""

    adjustment: Adjustment
    definitions: tuple[str, ...]
    needed_by: tuple[str, ...] = ()


class HarnessFacts(Protocol):
    """A module with these names, listed in `known.HARNESSES`."""

    NAME: str
    CHECKED_VERSION: str
    SETTINGS_FILE: str
    WINDOWS: tuple[int, ...]
    """The values of the compaction setting that are worth trying."""
    SMALL_MODEL_WINDOW: int
    """The value that equals the maker's own default for its smaller models."""
    EARLY_BY: float
    """How far below its trigger a log may show a compaction, as a share: it counts by its own estimate."""
    COMPACTION_SECONDS: int
    """The median wait for one of its compactions, in public sessions."""

    def trigger(self, model: str, window: int | None = None, *, largest: int = 0) -> int:
        """The size of context at which it compacts, with this value set or with none.

        `largest` is a session's largest request, which can show that its model ran with a long window.
        """

    def window(self, tokens: int) -> Adjustment:
        """The compaction setting at this value."""

    def cache_lives(self) -> list[Adjustment]:
        """The cache lives that can be set."""

    def output_limits(self, model: str) -> list[Adjustment]:
        """The limits on tool output that are worth trying."""

    def switches(self, offered: Collection[str]) -> list[Switch]:
        """What can be turned off, given the names of the definitions in the prefix.

        No switch removes a tool that reads, edits, runs or searches.
        """

    def settings_text(self, settings: Mapping[str, Any]) -> str:
        """Settings as they are written in the settings file."""


def merged_settings(parts: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    """Several dicts of settings as one: tables are merged, lists are joined, and otherwise the last wins."""
    merged: dict[str, Any] = {}
    for part in parts:
        for name, value in part.items():
            if isinstance(value, Mapping):
                merged[name] = merged_settings([merged.get(name, {}), value])
            elif isinstance(value, list):
                merged[name] = list(dict.fromkeys([*merged.get(name, ()), *value]))
            else:
                merged[name] = value
    return merged
