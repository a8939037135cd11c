"""Which format a log is in, and the session that it holds."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from compressbench.blocking import collecting_rarely
from compressbench.errors import FileError
from compressbench.files import StrPath
from compressbench.logs import (
    atif,
    claude_code,
    cline,
    cline_sdk,
    codex,
    dsh,
    gemini_cli,
    langchain,
    message_list,
    opencode,
    pi,
    pydantic_ai,
    saved,
    swe_agent,
    unsupported,
)
from compressbench.logs.base import Head, LogFormat, add_thread, note
from compressbench.logs.packed import PackedSession
from compressbench.logs.records import Records
from compressbench.logs.subagent_files import SubagentFiles
from compressbench.logs.traces import langfuse, langsmith, litellm, opentelemetry
from compressbench.logs.traces.bodies import BodyReader
from compressbench.logs.traces.join import sessions_of
from compressbench.logs.traces.spans import TraceFormat
from compressbench.session.session import Session

Format = LogFormat | TraceFormat

DAMAGED_THREAD = "A subagent's log is damaged or half written, so its calls are not on the bill."
NO_CALLS = "is a trace with no model call that has usage or a reply"

# The first that knows a record takes the file.
FORMATS: dict[str, Format] = {
    "saved session": saved,
    "DSH": dsh,
    "Codex": codex,
    "Claude Code": claude_code,
    "pi": pi,
    "Gemini CLI": gemini_cli,
    "ATIF": atif,
    "SWE-agent": swe_agent,
    "OpenCode": opencode,
    "Cline": cline,
    "Cline 3": cline_sdk,
    "LiteLLM": litellm.FORMAT,
    "Langfuse": langfuse.FORMAT,
    "LangSmith": langsmith.FORMAT,
    "OpenTelemetry": opentelemetry.FORMAT,
    "LangChain": langchain,
    "pydantic-ai": pydantic_ai,
    "message list": message_list,
}


def read_session(path: StrPath) -> Session:
    """Read an agent's log or a saved session. The content decides the format.

    A reply is one call, however many lines it was logged in. Calls on a branch that was later rewound count,
    since they were paid for, and so does a request that gave no usable reply, with `failed` set. Replies that
    a fork copied or the harness made up are only in the history. Other billed calls are in `session.log`,
    with the purpose `summary`, `advisor` or `iteration`. Usage that a log lacks, or gives only as a total, is
    missing.

    The order is mended as a harness does when it sends: results move up behind their call, an abandoned call
    gets an empty result, and a result with no call becomes an observation. Images, sound and binary files are
    kept as attachments.

    Args:
        path: The file, plain or compressed with zstd, or the folder of a DSH session or a Cline task.

    Raises:
        FileError: If it is no log, is damaged, or holds many sessions, which `read_sessions` reads.

    Examples:
        >>> session = cb.read_session("fixtures/logs/audit-with-subagent.jsonl")
        >>> session.format, len(session.threads)
        ('claude-code', 1)
    """
    file = Path(path).expanduser()
    with suppress(OSError):  # opening it says what is wrong
        if file.is_dir():
            file = _log_in(file)
    counted: set[str] = set()
    session, format, head = _read(file, counted)
    if format is claude_code and not head.parent:
        _add_threads(session, SubagentFiles().of(file, head.id), counted)
    return session


def _log_in(folder: Path) -> Path:
    if (task := cline.task_file(folder, cline.HISTORY)).exists():
        return task
    if newest := dsh.newest_log(folder):
        return newest
    raise FileError(f"{folder} is a folder with no DSH session or Cline task in it; name one log file")


@dataclass(frozen=True, slots=True)
class LogSource:
    """A session that has been found but not yet read. It is small, and can be sent to another process.

    `threads` are its subagents' files, by name. `earlier` are logs that it may have copied replies from.
    One of the many sessions in a file is `packed` here, so that the file is parsed only once.
    """

    name: str
    path: Path = field(repr=False)
    threads: tuple[tuple[str, Path], ...] = field(default=(), repr=False)
    earlier: tuple[Path, ...] = field(default=(), repr=False)
    packed: PackedSession | None = field(default=None, repr=False)

    def read(self) -> Session:
        """The session, with its subagents as threads. Raises FileError as `read_session` does."""
        if self.packed:
            session = self.packed.read()
        else:
            counted: set[str] = set()
            for path in self.earlier:
                with suppress(FileError):  # that log reports its own damage, and then counts no calls
                    _read(path, replies := set[str]())
                    counted |= replies
            session = _read(self.path, counted)[0]
            _add_threads(session, self.threads, counted)
        session.name = self.name
        return session


def detect(records: Records) -> tuple[Format, Head] | None:
    """The file's format and head, or None if it is empty or holds other JSON.

    Raises:
        FileError: If it is damaged, or is in a format that is known and not read.
    """
    if known := unsupported.name_of(records.path):
        raise unsupported.refusal(records.path, *known)
    if cline.is_history(records.path):
        return cline, Head()
    with records.cursor.locating_errors():
        for record in records:
            if other := unsupported.kind_of(record):
                raise unsupported.refusal(records.path, *other)
            for format in FORMATS.values():
                if head := format.sniff(record):
                    return format, head
            if not (isinstance(record, dict) and ("type" in record or "$set" in record)):
                break  # lines that do not give a log away are typed, as Claude Code's first ones are
    return None


def sessions_in(records: Records, format: Format) -> Iterator[Session]:
    if isinstance(format, TraceFormat):
        yield from _traced_sessions(records, format)
        return
    with records.cursor.locating_errors():
        for session in format.read(records):
            session.notes += records.notes
            _add_source(session, records.path)
            yield session


def _traced_sessions(records: Records, format: TraceFormat) -> list[Session]:
    sessions = list(sessions_of(format.read(records, BodyReader())))
    if not sessions:
        raise FileError(f"{records.path} {NO_CALLS}")
    for session in sessions:
        session.notes += records.notes
    return sessions


def short_name(path: Path, format: Format | None, head: Head) -> str:
    """DSH and Cline give every log the same file name, so there the session's id stands in, if plain."""
    if cline.is_history(path) and (task := path.absolute().parent.name).isdecimal():
        return task
    is_dsh = format is dsh and dsh.file_version(path) is not None
    return head.id if is_dsh and head.id and re.fullmatch(r"[\w-]{1,64}", head.id) else path.name


def _add_threads(session: Session, threads: tuple[tuple[str, Path], ...], counted: set[str]) -> None:
    read = []
    for name, path in threads:
        try:
            read.append((name, _read(path, counted)[0]))
        except FileError:
            note(session, DAMAGED_THREAD)
            session.sources.append(path.resolve())
    logged = {name.removeprefix("agent-") for name, _ in read}
    for holder in (session, *(thread for _, thread in read)):
        claude_code.drop_progress_threads(holder, logged)
    for name, thread in read:
        add_thread(session, name, thread)
    session.sources += (path for _, thread in read for path in thread.sources)
    for thread in session.threads.values():
        thread.sources = session.sources


def _add_source(session: Session, path: Path) -> None:
    session.sources.append(path.resolve())
    for thread in session.threads.values():
        _add_source(thread, path)


def _read(path: Path, counted: set[str]) -> tuple[Session, Format, Head]:
    records = Records(path, counted)
    if (found := detect(records)) is None:
        if not list(islice(records, 1)):
            raise FileError(f"{path} is empty")
        known = ", ".join(FORMATS)
        raise FileError(f"{path} is no log: from line 1 on, it has no conversation in a known form ({known})")
    format, head = found
    with collecting_rarely():
        session, *others = sessions_in(records, format)
    if others:
        raise FileError(f"{path} goes on after a whole conversation; read each with read_sessions")
    if format is saved:
        session.sources.clear()  # saving it again in place loses nothing
    else:
        session.name = short_name(path, format, head)
        session.id = session.id or head.id
    return session, format, head
