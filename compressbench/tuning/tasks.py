"""The logs that `tune` works on, grouped into tasks. Sessions of one task cannot confirm each other."""

import random
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

from compressbench.errors import FileError
from compressbench.logs.read import LogSource
from compressbench.scrub import scrub
from compressbench.session.session import Session
from compressbench.text import count

_SPLITS = 21


class SurveyedLog(NamedTuple):
    """Only sizes and hashes are kept, so that memory follows the largest log and not their total."""

    source: LogSource | Session
    format: str
    requests: list[int]
    starts: list[int]
    """A hash of each start of the session, the whole of it last."""
    prompt: int | None
    """A hash of its first prompt."""
    task: str | None


Group = list[SurveyedLog]
"""The sessions of one task."""


def survey(sources: Iterable[LogSource | Session], notes: list[str]) -> list[SurveyedLog]:
    """The logs that can be read and hold a call, each once. `notes` is told of the others."""
    logs = []
    for source in sources:
        try:
            session = source if isinstance(source, Session) else source.read()
        except FileError as error:
            notes.append(scrub(f"Skipped {source.name}: {error}"))
            continue
        if requests := [size for part in (session, *session.threads.values()) for size in _requests(part)]:
            prompt = next((hash(message.text) for message in session.nodes if message.is_prompt), None)
            logs.append(SurveyedLog(source, session.format, requests, _starts(session), prompt, session.task))
    return _without_copies(logs, notes)


def _requests(thread: Session) -> Iterator[int]:
    """Each request's size in tokens: as recorded, or else roughly."""
    characters = 0
    for moment in thread.timeline():
        characters += sum(thread.nodes[node].characters for node in moment.added)
        characters -= sum(thread.nodes[node].characters for node in moment.removed)
        if moment.call:
            yield moment.call.usage.input_tokens or characters // 4


def _starts(session: Session) -> list[int]:
    began = hash(tuple((call.time, call.usage.input_tokens) for call in session.calls[:1]))
    said = ((message.text, message.tool_calls) for message in session.nodes)
    return list(accumulate(said, lambda *pair: hash(pair), initial=began))


def _without_copies(logs: Sequence[SurveyedLog], notes: list[str]) -> list[SurveyedLog]:
    """A `Session` may be a second reading of a log, or an earlier one. It would confirm its own choice."""
    kept, held = list[SurveyedLog](), set[int]()
    for log in sorted(logs, key=lambda log: -len(log.starts)):
        if log.starts[-1] not in held:
            kept.append(log)
            held.update(log.starts)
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
    openings = Counter(log.prompt for log in logs)
    groups: list[tuple[set[Hashable], Group]] = []
    for log in logs:
        keys, members = set[Hashable](), [log]
        if isinstance(log.source, LogSource) and not log.source.packed:
            keys.update([log.source.path, *log.source.earlier])
        if log.task is not None:
            keys.add(log.task)
        # A prompt that opens most sessions is the agent's standing order, and names no task.
        elif log.prompt is not None and 2 * openings[log.prompt] <= len(logs):
            keys.add(log.prompt)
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
