"""Cache markers: where an agent asks the provider to store a prefix, and for how long."""

import re
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from typing import Any

from compressbench.wire.content import MARKERS, fields_of, part
from compressbench.wire.reasoning import THOUGHTS

Markers = dict[str, Any]

_SECONDS = {"m": 60, "h": 3600}


def markers_on(block: Any) -> Markers:
    """A block's own markers."""
    return {name: marker for name in MARKERS if (marker := part(fields_of(block), name))}


def markers_in(entry: Any) -> Markers:
    """The markers on a message, or else the last ones on its blocks."""
    found: Markers = {}
    if type(entry) is dict:
        for name in ("content", "output", "tool_calls"):
            if isinstance(blocks := entry.get(name), list | tuple):
                for block in blocks:
                    found = markers_in(block) or found
        if "cache_control" in entry or "prompt_cache_breakpoint" in entry:
            return {name: entry[name] for name in MARKERS if name in entry}
    return found


def cache_life(*options: Any) -> float | None:
    """The seconds that the first of these markers or cache options asks for. None is the maker's usual."""
    first = next(filter(None, options), None)
    match = re.fullmatch(r"(\d+)([mh])", str(part(first, "ttl")))
    return int(match[1]) * _SECONDS[match[2]] if match else None


def moved_markers(marked: Mapping[int, Markers], sources: Sequence[int | None]) -> dict[int, Markers]:
    """Where the markers of dropped messages go: to what stands last before the next message that stays.

    `marked` is by position in the history. `sources` has that position for each message that is sent, and the
    result is by position among those.
    """
    dropped = marked.keys() - sources
    if not dropped:
        return {}
    kept = sorted((source, at) for at, source in enumerate(sources) if source is not None)
    moved = {}
    for source in sorted(dropped):
        following = bisect_right(kept, (source, 0))
        stop = kept[following][1] if following < len(kept) else len(sources)
        if stop:
            moved[stop - 1] = marked[source]
    return moved


def with_markers(content: Any, markers: Markers, text_type: str = "text") -> Any:
    """The content with these markers on its last block, if that block can take one and has none."""
    if isinstance(content, str) and content:
        return [{"type": text_type, "text": content, **markers}]
    if not isinstance(content, list | tuple) or not content:
        return content
    last = fields_of(content[-1])
    if isinstance(last, str):
        last = {"type": text_type, "text": last}
    if last.get("type") in THOUGHTS:
        return content
    return [*content[:-1], {**last, **markers, **markers_on(last)}]
