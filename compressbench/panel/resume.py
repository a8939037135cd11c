"""Lets a stopped comparison go on with the user's own code, whose runs a store does not give back."""

from collections.abc import Mapping
from pathlib import Path

from compressbench.engine.store import ResumableFolder
from compressbench.panel.snapshot import Snapshot
from compressbench.text import joined

_MOST_NAMED = 3
_UNFINISHED: dict[object, "Resumption"] = {}
"""By store and by the names of the user's code. It is only in memory, so no later kernel takes it over."""


class Resumption:
    """One Start of a comparison, and what it takes over from a stopped one. `own` is the user's code.

    It goes on only if that code, and all that it uses, is as it was at the first Start. A variable that was
    updated while the study ran is taken for the code's own cache or counter, and `note` says so.
    """

    def __init__(self, folder: Path, own: Mapping[str, object]) -> None:
        self.store, self.note = ResumableFolder(folder), ""
        self._own, self._key = own, (folder, frozenset(own))
        self._at_start = Snapshot(own)
        self._at_first_start = self._at_start
        self._updated: set[str] = set()
        if stopped := _UNFINISHED.get(self._key):
            self._take_over(stopped)
        _UNFINISHED[self._key] = self

    def end(self, *, finished: bool) -> None:
        """After a finished study, the next Start runs the user's code again."""
        if finished:
            _UNFINISHED.pop(self._key, None)
        else:
            self._updated.update(Snapshot(self._own).updates(self._at_start))

    def _take_over(self, stopped: "Resumption") -> None:
        now, first = self._at_start, stopped._at_first_start
        overlooked = [name for name in now.updates(first) if name in stopped._updated]
        if changed := [name for name in now.changes(first) if name not in overlooked]:
            self.note = f"Your code ran again from the first pair, because {_named(changed)} had changed."
            return
        self.store, self._at_first_start, self._updated = stopped.store, first, set(stopped._updated)
        if overlooked:
            self.note = (
                f"Changes to {_named(overlooked)} were taken for your code's own work. "
                "If you made any yourself, define the code again and press Start."
            )


def _named(names: list[str]) -> str:
    return joined(names if len(names) <= _MOST_NAMED else [*names[:_MOST_NAMED], "more"])
