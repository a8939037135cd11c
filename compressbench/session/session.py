"""An append-only log of a conversation, the surface of it that the model now sees, and its file."""

import json
import threading
import uuid
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Self

from msgspec import Struct
from pydantic import Field

from compressbench.errors import ConfigError, FileError, SessionError
from compressbench.files import StrPath, check_schema, is_same_file, validate, write_atomic
from compressbench.message import Message, Tool, Usage
from compressbench.session.edits import Edit, edits
from compressbench.session.events import (
    AGENT,
    Append,
    Call,
    CompactionEnd,
    CompactionStart,
    CompactionSummary,
    Event,
    OfferTools,
    Replace,
)
from compressbench.session.program import LimitShare, ProgramInfo
from compressbench.text import count
from compressbench.wire.foreign import from_any
from compressbench.wire.openai import to_openai

if TYPE_CHECKING:
    import pandas as pd

_claiming = threading.Lock()


@dataclass(frozen=True, slots=True)
class Checkpoint:
    """One replacement, made after `turn` calls: the nodes that it took off the surface and put there."""

    shadowed: tuple[int, ...]
    replacement: tuple[int, ...]
    by: str
    round: int
    turn: int


class Session:
    """A conversation: its full history, its compactions, and what the model saw at each call.

    `log` is the record, and all else follows from it. Every message that was ever on the surface is a
    *node*, numbered by its place in `nodes`. Read these lists freely; change them only through methods.

    `turns` counts the agent's calls. `threads` holds subagents' conversations. `checkpoints` lists each
    replacement, and what made it. `task` is a benchmark's id for what was asked, which its repeats share.
    `notes` and `skipped` say what a log reader left out. `sources` are the logs that it was read from.
    `program` has the version and settings of the agent program that wrote the log.

    Where the log records them, `id` is its own id for the conversation, `project` the last name of the folder
    that the agent worked in, `outcome` a reward or a word for how it ended, and `limits` the shares of a
    subscription's limits.

    Args:
        events: The log so far. `read_session` and `Session.from_messages` are the usual ways to get one.
        name: What pages and reports call it.
        format: The kind of log that it was read from.

    Examples:
        >>> session = cb.Session.from_messages([{"role": "user", "content": "Hello"}])
        >>> session.append(cb.Message("assistant", "Hi"))
        >>> session.messages
        [Message('user', 'Hello'), Message('assistant', 'Hi')]
    """

    def __init__(self, events: Iterable[Event] = (), *, name: str = "session", format: str = "compressbench"):
        self.name = name
        self.format = format
        self.task: str | None = None
        self.id: str | None = None
        self.project: str | None = None
        self.outcome: float | str | None = None
        self.limits: list[LimitShare] = []
        self.threads: dict[str, Session] = {}
        self.sources: list[Path] = []
        self.program = ProgramInfo()
        self.notes: list[str] = []
        self.skipped: Counter[str] = Counter()
        self.log: list[Event] = []
        self.nodes: list[Message] = []
        self.node_turns: list[int] = []  # by node, how many calls had been made when it came
        self.surface: list[int] = []
        self.checkpoints: list[Checkpoint] = []
        self.tools: tuple[Tool, ...] = ()
        self.turns = 0
        self.open_compactions: set[str] = set()
        self._visible: list[Message] = []
        self._calls: list[Call] = []
        self._made_by: dict[int, Checkpoint] = {}
        self._round_is_open = False
        self._holder: str | None = None
        for event in events:
            self.record(event)

    @classmethod
    def from_messages(cls, messages: Iterable[Mapping[str, Any] | Message], *, name: str = "session") -> Self:
        """From a list in OpenAI's form or a like one. Each assistant message is the reply to one call."""
        session = cls(name=name)
        for number, item in enumerate(messages, 1):
            try:
                read = [item] if isinstance(item, Message) else from_any(item)
            except ConfigError as error:
                raise ConfigError(f"message {number}: {error}") from None
            for message in read:
                if message.role == "assistant":
                    session.record(Call())
                session.append(message)
        return session

    def to_messages(self) -> list[dict[str, Any]]:
        """The surface as an OpenAI-style list."""
        return [to_openai(message) for message in self._visible]

    @property
    def messages(self) -> list[Message]:
        """The surface: what the model would see now."""
        return self._visible.copy()

    def shows(self, messages: object) -> bool:
        """Whether the surface is this list of messages. Unlike `messages`, it makes no copy."""
        return messages == self._visible

    @property
    def history(self) -> list[Message]:
        """Every message as it arrived, whether or not it was compacted later."""
        return [event.message for event in self.log if isinstance(event, Append)]

    @property
    def calls(self) -> list[Call]:
        """The agent's own model calls."""
        return self._calls.copy()

    def timeline(self) -> "Timeline":
        """The one walk over the log: each event, with the surface as it then stood.

        Examples:
            >>> session = cb.read_session("fixtures/logs/slow-stock-query.jsonl")
            >>> sizes = [len(moment.surface) for moment in session.timeline() if moment.call]
            >>> sizes == [len(request) for request in session.requests()]
            True
        """
        return Timeline(self)

    def requests(self) -> list[list[Message]]:
        """The surface that each of the agent's model calls saw."""
        return [[self.nodes[node] for node in moment.surface] for moment in self.timeline() if moment.call]

    @property
    def usage(self) -> "pd.DataFrame":
        """What the provider reported for each of the agent's calls. `input_tokens` includes cached ones."""
        import pandas as pd

        rows = [{"model": call.model, "failed": call.failed, **asdict(call.usage)} for call in self.calls]
        types = {"model": "str", "failed": "bool"} | {column.name: "Int64" for column in fields(Usage)}
        types |= {"cost": "float64", "fast": "bool", "us_only": "bool", "discounted": "bool"}
        return pd.DataFrame(rows, columns=list(types)).astype(types)

    def originals(self, node: int) -> list[int]:
        """The nodes of the history that this node stands for, through any nested checkpoints."""
        found: dict[int, None] = {}
        pending, seen = [node], set()
        while pending:
            if (current := pending.pop()) in seen:
                continue
            seen.add(current)
            if checkpoint := self._made_by.get(current):
                pending += reversed(checkpoint.shadowed)
            else:
                found[current] = None
        return list(found)

    def append(self, message: Message) -> None:
        """Add a message to the log and the surface."""
        self.record(Append(message))

    def replace(self, start: int, stop: int, messages: Iterable[Message], *, by: str) -> None:
        """Swap a slice of the surface. The log keeps what was there."""
        last_round = self.checkpoints[-1].round if self.checkpoints else 0
        self.record(Replace(start, stop, tuple(messages), by, last_round + (not self._round_is_open)))

    def rewrite(self, messages: Sequence[Message], *, by: str) -> None:
        """Make these messages the surface, replacing only what differs."""
        self.edit(edits(self._visible, messages), by=by)

    def edit(self, changes: Iterable[Edit], *, by: str) -> None:
        """Apply edits whose positions all refer to the surface as it is now."""
        shift = 0
        for start, stop, added in changes:
            self.replace(start + shift, stop + shift, added, by=by)
            shift += len(added) - (stop - start)

    def compact(
        self, start: int, stop: int, checkpoint: Message, *, summary: str, by: str, model: str | None = None
    ) -> None:
        """Replace a slice with a summary, as one closed bracket of start, summary, replace and end."""
        self._check_slice(start, stop)
        bracket, error = uuid.uuid4().hex, None
        try:
            self.record(CompactionStart(bracket))
            self.record(CompactionSummary(bracket, summary, model))
            self.replace(start, stop, [checkpoint], by=by)
        except BaseException as interruption:
            error = type(interruption).__name__
            raise
        finally:
            self.record(CompactionEnd(bracket, error))

    def end_round(self) -> None:
        """Have the next replacement start a new round. A new message or agent call does so too."""
        self._round_is_open = False

    def record(self, event: Event) -> None:
        """Add an event to the log and apply it."""
        if isinstance(event, Append):
            self.surface.append(len(self.nodes))
            self.nodes.append(event.message)
            self.node_turns.append(self.turns)
            self._visible.append(event.message)
            self._round_is_open = False
        elif isinstance(event, Call):
            if event.purpose == AGENT:
                self._calls.append(event)
                self.turns += 1
                self._round_is_open = False
        elif isinstance(event, Replace):
            self._apply(event)
        elif isinstance(event, OfferTools):
            self.tools = event.tools
        elif isinstance(event, CompactionStart):
            self.open_compactions.add(event.id)
        elif isinstance(event, CompactionEnd):
            self.open_compactions.discard(event.id)
        self.log.append(event)

    def _apply(self, event: Replace) -> None:
        self._check_slice(event.start, event.stop)
        span = slice(event.start, event.stop)
        added = tuple(range(len(self.nodes), len(self.nodes) + len(event.messages)))
        checkpoint = Checkpoint(tuple(self.surface[span]), added, event.by, event.round, self.turns)
        self.checkpoints.append(checkpoint)
        self._made_by.update(dict.fromkeys(added, checkpoint))
        self.nodes += event.messages
        self.node_turns += [self.turns] * len(added)
        self.surface[span] = added
        self._visible[span] = event.messages
        self._round_is_open = True

    def _check_slice(self, start: int, stop: int) -> None:
        if not 0 <= start <= stop <= len(self.surface):
            raise SessionError(f"cannot replace {start}:{stop} of a surface of {len(self.surface)} messages")

    @property
    def held_by(self) -> str | None:
        """Who is working on this session, if anyone."""
        return self._holder

    @contextmanager
    def hold(self, holder: str) -> Iterator[None]:
        """Claim the session for `holder`, such as "the agent", or refuse if another has it."""
        with _claiming:
            if self._holder:
                raise SessionError(f"{self._holder} is running on this session; try again when it is idle")
            self._holder = holder
        try:
            yield
        finally:
            self._holder = None

    def save(self, path: StrPath) -> Path:
        """Write the whole session, threads included, as JSON that `read_session` reopens.

        Raises:
            FileError: If `path` is a log that the session was read from, or cannot be written.
        """
        if any(is_same_file(path, source) for source in self.sources):
            raise FileError(f"cannot write {path}: this session was read from that log; choose a new name")
        return write_atomic(path, json.dumps(session_to_data(self), ensure_ascii=False))

    def __repr__(self) -> str:
        rewrites = len({checkpoint.round for checkpoint in self.checkpoints})
        return (
            f"<Session {self.name!r} ({self.format}): {len(self.surface)} of {len(self.nodes)} messages "
            f"visible, {count(len(self.calls), 'call')}, {count(rewrites, 'rewrite')}, "
            f"{count(len(self.threads), 'subagent thread')}>"
        )

    def _repr_html_(self) -> str:
        from compressbench.session.overview import session_html

        return session_html(self)


class Moment(Struct, frozen=True, gc=False):
    """One event of a timeline. Messages are given as nodes: their places in `Session.nodes`.

    `call` is the event, if that is one of the agent's calls, and `turn` counts those calls so far. `surface`
    and `tools` are what the model would see after the event. The list is reused, so copy it to keep it.
    """

    event: Event
    call: Call | None
    turn: int
    surface: list[int]
    tools: tuple[Tool, ...]
    added: Sequence[int] = ()
    removed: Sequence[int] = ()


class Timeline:
    """Iterating again goes on from where it stopped, so a timeline can follow a session as it grows."""

    def __init__(self, session: Session) -> None:
        self._log = session.log
        self._events = self._nodes = self._turn = 0
        self._surface: list[int] = []
        self._tools: tuple[Tool, ...] = ()

    def __iter__(self) -> Iterator[Moment]:
        log, surface = self._log, self._surface
        while self._events < len(log):
            event = log[self._events]
            self._events += 1
            if isinstance(event, Append):
                surface.append(node := self._nodes)
                self._nodes += 1
                yield Moment(event, None, self._turn, surface, self._tools, (node,))
            elif isinstance(event, Call) and event.purpose == AGENT:
                self._turn += 1
                yield Moment(event, event, self._turn, surface, self._tools)
            elif isinstance(event, Replace):
                removed = surface[event.start : event.stop]
                surface[event.start : event.stop] = added = range(
                    self._nodes, self._nodes + len(event.messages)
                )
                self._nodes += len(added)
                yield Moment(event, None, self._turn, surface, self._tools, added, removed)
            else:
                self._tools = event.tools if isinstance(event, OfferTools) else self._tools
                yield Moment(event, None, self._turn, surface, self._tools)


def check_session(session: object) -> Session:
    if not isinstance(session, Session):
        raise ConfigError(
            f"session must be a Session, not {type(session).__name__}; "
            "make one with read_session(path) or Session.from_messages(list)"
        )
    return session


SCHEMA = "compressbench/session@3"


@dataclass
class _SavedSession:
    name: str
    format: str
    notes: list[str]
    skipped: dict[str, int]
    log: list[Annotated[Event, Field(discriminator="type")]]
    threads: dict[str, dict[str, Any]]
    program: ProgramInfo = field(default_factory=ProgramInfo)
    task: str | None = None
    id: str | None = None
    project: str | None = None
    outcome: float | str | None = None
    limits: list[LimitShare] = field(default_factory=list)


def session_to_data(session: Session) -> dict[str, Any]:
    return {
        "schema": SCHEMA,
        "name": session.name,
        "format": session.format,
        "program": asdict(session.program),
        "task": session.task,
        "id": session.id,
        "project": session.project,
        "outcome": session.outcome,
        "limits": [asdict(limit) for limit in session.limits],
        "notes": list(session.notes),
        "skipped": dict(session.skipped),
        "log": [asdict(event) for event in session.log],
        "threads": {name: session_to_data(thread) for name, thread in session.threads.items()},
    }


def session_from_data(data: Any, source: StrPath) -> Session:
    """`source` names the file in errors."""
    check_schema(data, SCHEMA, source)
    saved = validate(_SavedSession, data, source)
    try:
        session = Session(saved.log, name=saved.name, format=saved.format)
    except SessionError as error:
        raise FileError(f"{source} is damaged: {error}") from None
    session.program = saved.program
    session.task = saved.task
    session.id = saved.id
    session.project = saved.project
    session.outcome = saved.outcome
    session.limits = saved.limits
    session.notes += saved.notes
    session.skipped.update(saved.skipped)
    session.threads = {name: session_from_data(thread, source) for name, thread in saved.threads.items()}
    return session
