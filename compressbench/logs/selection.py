"""Which sessions to look at: those that began within some dates, in some projects.

Dates are in the machine's time zone, unless a time names another.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from pathlib import PureWindowsPath
from typing import Annotated, Any, NamedTuple, Self

from compressbench.errors import ConfigError, FileError
from compressbench.scrub import scrub
from compressbench.session.events import Call
from compressbench.session.session import Session
from compressbench.settings import UNCHECKED
from compressbench.text import count, joined, visible

When = Annotated[str | date | timedelta | None, UNCHECKED]
Projects = Annotated[str | Iterable[str] | None, UNCHECKED]

_UNITS = {"h": "hours", "d": "days", "w": "weeks"}
_DAYS_AGO = {"today": 0, "yesterday": 1}
_DAY = timedelta(days=1)
_LATEST_TIME = 7e9  # in the year 2191; a larger number is no time in seconds
_NAMED = 12
_is_uuid = re.compile(
    r"(rollout-(?:[\dT-]{20})?)?([0-9a-f]{8})(-[0-9a-f]{4}){3}-[0-9a-f]{12}(\.\w+)*"
).fullmatch


class SessionInfo(NamedTuple):
    """When and where a session was held. Times are those of its first and last call, in epoch seconds."""

    name: str
    began: float | None
    ended: float | None
    project: str | None
    outcome: float | str | None

    @classmethod
    def of(cls, name: str, threads: Sequence[Session]) -> Self:
        """`threads` has the main conversation first."""
        session, calls = threads[0], (call for thread in threads for call in thread.calls)
        times = [moment for call in calls if (moment := time_of(call))]
        project = session.project and scrub(session.project)
        outcome = scrub(session.outcome) if isinstance(session.outcome, str) else session.outcome
        return cls(name, min(times, default=None), max(times, default=None), project, outcome)


def time_of(call: Call) -> float | None:
    """The call's time, if the log gives one that can be a date."""
    return call.time if call.time and 0 < call.time < _LATEST_TIME else None


def day_of(moment: float) -> date:
    return datetime.fromtimestamp(moment).date()


def session_title(name: str, began: float | None, project: str | None) -> str:
    """Such as "2026-03-04 shop · 1a2b3c4d". A name that is only an id is cut short."""
    about = [str(day_of(began))] if began else []
    about += [project] if project else []
    if not about:
        return name
    short = found[2] if (found := _is_uuid(name)) else name
    return f"{' '.join(about)} · {short}"


@dataclass(frozen=True)
class Selection:
    """Sessions that began from `start` and before `end`, in one of `projects`. None sets no limit."""

    start: float | None = None
    end: float | None = None
    projects: tuple[str, ...] | None = None

    @classmethod
    def of(cls, since: When = None, until: When = None, project: Projects = None) -> Self:
        start = None if since is None else period("since", since)[0]
        end = None if until is None else period("until", until)[1]
        if start is not None and end is not None and start >= end:
            raise ConfigError(f"since ({since}) must be earlier than until ({until})")
        return cls(start, end, None if project is None else _project_names(project))

    @property
    def takes_all(self) -> bool:
        return self == Selection()

    def takes(self, session: SessionInfo) -> bool:
        return self._is_in_projects(session) and self._is_in_time(session.began)

    def notes(self, sessions: Sequence[SessionInfo]) -> list[str]:
        """Sentences on those of these sessions that a user might not expect to be left out.

        Raises:
            FileError: If it takes none of them.
        """
        if not any(map(self.takes, sessions)):
            raise FileError(f"no session {self}. {extent(sessions)}")
        left_out = [session for session in sessions if not self.takes(session)]
        notes = self._notes_on_time([session for session in left_out if self._is_in_projects(session)])
        unplaced = [one for one in left_out if one.project is None and not self._is_in_projects(one)]
        if unplaced:
            notes.append(f"Left out {_listed(unplaced)}, for which the log names no project.")
        if absent := sorted(set(self.projects or ()) - {session.project for session in sessions}):
            notes.append(f"No session is of the project {joined(absent)}.")
        return notes

    def __str__(self) -> str:
        """What is true of each session that it takes."""
        times = [f"from {minute_of(self.start)}"] if self.start is not None else []
        times += [f"before {minute_of(self.end)}"] if self.end is not None else []
        conditions = [f"began {' and '.join(times)}"] if times else []
        conditions += [f"is of the project {' or '.join(self.projects)}"] if self.projects else []
        return " and ".join(conditions)

    def _notes_on_time(self, left_out: Sequence[SessionInfo]) -> list[str]:
        notes = []
        if timeless := [session for session in left_out if session.began is None]:
            notes.append(f"Left out {_listed(timeless)}, for which the log gives no time.")
        start = self.start or 0
        if ongoing := [one for one in left_out if (one.began or 0) < start <= (one.ended or 0)]:
            notes.append(
                f"Left out {_listed(ongoing)} that began earlier and went on after {minute_of(start)}. "
                "A session counts where it began."
            )
        return notes

    def _is_in_projects(self, session: SessionInfo) -> bool:
        return self.projects is None or session.project in self.projects

    def _is_in_time(self, began: float | None) -> bool:
        if self.start is not None and (began is None or began < self.start):
            return False
        return self.end is None or (began is not None and began < self.end)


def period(name: str, given: object) -> tuple[float, float]:
    """The start and end of a day, week or month, in epoch seconds. Both are the same for a moment."""
    try:
        start, end = _period(given.strip() if isinstance(given, str) else given)
        return start.timestamp(), end.timestamp()
    except (ValueError, OverflowError, OSError):
        forms = "a date (2026-03-04), a month (2026-03), a time (2026-03-04T14:00), an age (12h, 7d, 2w)"
        raise ConfigError(f"{name} must be {forms}, today or yesterday, not {given!r}") from None


def _period(given: object) -> tuple[datetime, datetime]:
    if isinstance(given, str):
        return _written_period(given)
    if isinstance(given, timedelta):
        given = datetime.now() - abs(given)
    if isinstance(given, datetime):
        # pandas takes a Timestamp with no zone for UTC, where a plain datetime is local.
        moment = datetime.combine(given.date(), given.timetz())
        return moment, moment
    if isinstance(given, date):
        return datetime.combine(given, time()), datetime.combine(given + _DAY, time())
    raise ValueError(given)


def _written_period(text: str) -> tuple[datetime, datetime]:
    if age := re.fullmatch(r"(\d+) ?([hdw])", text):
        return _period(timedelta(**{_UNITS[age[2]]: int(age[1])}))
    if text.lower() in _DAYS_AGO:
        return _period(date.today() - _DAYS_AGO[text.lower()] * _DAY)
    if re.fullmatch(r"\d{4}-\d\d", text):
        first = datetime.fromisoformat(f"{text}-01")
        return first, (first + 31 * _DAY).replace(day=1)
    if re.fullmatch(r"\d{4}-?W\d\d", text):
        monday = datetime.fromisoformat(text)
        return monday, monday + 7 * _DAY
    if re.fullmatch(r"\d{4}-?\d\d-?\d\d", text):
        return _period(date.fromisoformat(text))
    return _period(datetime.fromisoformat(text))


def minute_of(moment: float) -> str:
    return f"{datetime.fromtimestamp(moment):%Y-%m-%d %H:%M}"


def extent(sessions: Sequence[SessionInfo]) -> str:
    """Sentences on the dates and projects that these sessions have."""
    times = [session.began for session in sessions if session.began]
    dates = "The logs give no times."
    if times:
        dates = f"The logs' sessions began from {minute_of(min(times))} to {minute_of(max(times))}."
    if projects := sorted({session.project for session in sessions if session.project}):
        return f"{dates} Their projects: {_first_names(projects, _NAMED)}."
    return f"{dates} They name no project."


def _project_names(given: Any) -> tuple[str, ...]:
    """A project may be given as its folder's path."""
    names = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if not names or not all(isinstance(name, str) and name.strip() for name in names):
        raise ConfigError(f"project must be a folder's name, or a list of them, not {given!r}")
    return tuple(PureWindowsPath(name).name or name for name in names)


def _listed(sessions: Sequence[SessionInfo]) -> str:
    return f"{count(len(sessions), 'session')} ({_first_names([session.name for session in sessions], 3)})"


def _first_names(names: Sequence[str], most: int) -> str:
    rest = [f"{len(names) - most:,} more"] if len(names) > most else []
    return visible(joined([*names[:most], *rest]))
