"""The logs that `tune` works on, grouped into tasks. Sessions of one task cannot confirm each other."""

import random
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

from compressbench.agents.recorded import ONLY_USAGE
from compressbench.analysis.log_profile import LogProfile
from compressbench.engine.pair import LogNote
from compressbench.engine.study import log_warnings
from compressbench.logs.read import LogSource
from compressbench.pricing.prices import Catalogue
from compressbench.profiling import counting, profile_each
from compressbench.session.events import AGENT
from compressbench.session.session import Session
from compressbench.text import count

_SPLITS = 21


class SurveyedLog(NamedTuple):
    source: LogSource | Session
    profile: LogProfile

    @property
    def format(self) -> str:
        return self.profile.threads[0].format

    @property
    def requests(self) -> list[int]:
        """The size of each of the agent's calls, in tokens."""
        calls = (call for thread in self.profile.threads for call in thread.calls)
        return [call.input_tokens for call in calls if call.purpose == AGENT]


Group = list[SurveyedLog]
"""The sessions of one task."""


def survey(sources: Sequence[LogSource | Session], notes: list[str], options: Mapping[str, Any]) -> Group:
    """The logs that can be read and hold a call, each once. `notes` is told of the others."""
    with counting(options.get("progress"), len(sources), "Reading the logs") as on_done:
        results = profile_each(sources, Catalogue(options.get("prices")), options.get("estimator"), on_done)
    results = list(map(_replayable, results))
    notes += log_warnings([result for result in results if isinstance(result, LogNote)])
    pairs = zip(sources, results, strict=True)
    logs = [SurveyedLog(source, result) for source, result in pairs if isinstance(result, LogProfile)]
    return _without_copies(logs, notes)


def _replayable(result: LogProfile | LogNote) -> LogProfile | LogNote:
    if isinstance(result, LogProfile) and not result.starts[1:]:  # it has no message
        return LogNote(result.threads[0].session, ONLY_USAGE, skipped=True)
    return result


def _without_copies(logs: Sequence[SurveyedLog], notes: list[str]) -> list[SurveyedLog]:
    """A `Session` may be a second reading of a log, or an earlier one. It would confirm its own choice."""
    kept, held = list[SurveyedLog](), set[int]()
    for log in sorted(logs, key=lambda log: -len(log.profile.starts)):
        if log.profile.starts[-1] not in held:
            kept.append(log)
            held.update(log.profile.starts)
    if copies := len(logs) - len(kept):
        notes.append(f"Left out {count(copies, 'session')} that another holds whole; a copy counts once.")
    return kept


def usual_request(logs: Sequence[SurveyedLog]) -> int:
    """The size of request below which half of all tokens were sent."""
    sizes = sorted(size for log in logs for size in log.requests)
    half = sum(sizes) / 2
    return next(size for size, sent in zip(sizes, accumulate(sizes), strict=True) if sent >= half)


def by_task(logs: Sequence[SurveyedLog]) -> list[Group]:
    """Sessions are of one task if they share a parent, a recorded task or a first prompt. Largest first."""
    openings = Counter(log.profile.prompt for log in logs)
    groups: list[tuple[set[Hashable], Group]] = []
    for log in logs:
        keys, members = set[Hashable](), [log]
        if isinstance(log.source, LogSource) and not log.source.packed:
            keys.update([log.source.path, *log.source.earlier])
        if log.profile.task is not None:
            keys.add(log.profile.task)
        # A prompt that opens most sessions is the agent's standing order, and names no task.
        elif log.profile.prompt is not None and 2 * openings[log.profile.prompt] <= len(logs):
            keys.add(log.profile.prompt)
        for group in [group for group in groups if not keys.isdisjoint(group[0])]:
            groups.remove(group)
            keys, members = keys | group[0], group[1] + members
        groups.append((keys, members))
    return sorted((members for _, members in groups), key=_order)


def _order(task: Group) -> tuple[str, int, str]:
    return task[0].format, -sum(sum(log.requests) for log in task), task[0].source.name


def sample(tasks: Sequence[Group], most: int, seed: int) -> tuple[list[Group], list[Group]]:
    """Up to `most` tasks, and the rest. A few long sessions make most of a bill, so every size is drawn."""
    strata, rng = min(len(tasks), most), random.Random(seed)
    ends = [len(tasks) * stratum // strata for stratum in range(strata + 1)]
    drawn = {rng.randrange(start, stop) for start, stop in pairwise(ends)}
    return [tasks[at] for at in sorted(drawn)], [task for at, task in enumerate(tasks) if at not in drawn]


def halves(tasks: Sequence[Group]) -> list[list[SurveyedLog]]:
    """One half of the tasks for each of many splits, of like sizes. They are the same for any user's seed."""
    drawn = (sample(tasks, len(tasks) // 2, split)[0] for split in range(_SPLITS))
    return [[log for task in half for log in task] for half in drawn]
