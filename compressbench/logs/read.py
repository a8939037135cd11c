"""One log in, one session out."""

from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from compressbench.errors import FileError
from compressbench.files import StrPath
from compressbench.logs.atif import read_atif
from compressbench.logs.building import add_thread
from compressbench.logs.claude_code import read_claude_code, reply_ids
from compressbench.logs.claude_files import SubagentFiles
from compressbench.logs.codex import read_codex
from compressbench.logs.detect import Head, detect
from compressbench.logs.dsh import file_version, newest_log, read_dsh
from compressbench.logs.message_list import read_messages, read_request
from compressbench.logs.records import Records
from compressbench.logs.swe_agent import read_swe_agent
from compressbench.session.session import Session

_FORMATS = "Claude Code, Codex, DSH, ATIF, SWE-agent, a list of messages or a saved session"


def read_session(path: StrPath) -> Session:
    """Read an agent's log, a DSH session folder or a saved session. The content decides the format.

    Raises FileError, naming the file and the place, if it is no log or is damaged before its last line.
    """
    file = Path(path).expanduser()
    with suppress(OSError):  # opening it says what is wrong
        if file.is_dir():
            if (newest := newest_log(file)) is None:
                raise FileError(f"{file} is a folder with no DSH session in it; name one log file")
            file = newest
    counted: set[str] = set()
    session, head = _read(file, counted)
    if head.format == "claude-code" and not head.parent:
        _add_threads(session, SubagentFiles().of(file, head.id), counted)
    return session


@dataclass(frozen=True, slots=True)
class LogSource:
    """A session that has been found but not yet read. It is small, and can be sent to another process.

    `threads` are its subagents' files, by name. `earlier` are logs that it may have copied replies from.
    """

    name: str
    path: Path = field(repr=False)
    threads: tuple[tuple[str, Path], ...] = field(default=(), repr=False)
    earlier: tuple[Path, ...] = field(default=(), repr=False)

    def read(self) -> Session:
        counted: set[str] = set()
        for path in self.earlier:
            with suppress(FileError):  # that log reports its own damage, and then counts no calls
                counted |= set(reply_ids(Records(path)))
        session, _ = _read(self.path, counted)
        _add_threads(session, self.threads, counted)
        session.name = self.name
        return session


def short_name(path: Path, head: Head | None) -> str:
    """DSH gives every log the same file name, so there the session's id stands in for it."""
    is_dsh = head is not None and head.format == "dsh" and file_version(path) is not None
    return head.id if head and head.id and is_dsh else path.name


def _add_threads(session: Session, threads: tuple[tuple[str, Path], ...], counted: set[str]) -> None:
    for name, path in threads:
        add_thread(session, name, _read(path, counted)[0])


def _read(path: Path, counted: set[str]) -> tuple[Session, Head]:
    records = Records(path)
    if (head := detect(records)) is None:
        if not list(islice(records, 1)):
            raise FileError(f"{path} is empty")
        raise FileError(
            f"{path} is no log: from line 1 on, it has no conversation in a known form ({_FORMATS})"
        )
    with records.cursor.blame():
        session = _session(records, head, counted)
    if head.format != "saved":
        session.name = short_name(path, head)
    session.notes += records.notes
    return session, head


def _session(records: Records, head: Head, counted: set[str]) -> Session:
    cursor = records.cursor
    match head.format:
        case "claude-code":
            return read_claude_code(records, counted)
        case "codex":
            return read_codex(records)
        case "dsh":
            return read_dsh(records)
        case "lines":
            return read_messages(records)
        case "list":
            return read_messages(cursor.over(head.record, "message"))
        case "request":
            return read_request(head.record, cursor)
        case "atif":
            return read_atif(head.record, cursor)
        case "swe-agent":
            return read_swe_agent(head.record, cursor)
        case "saved":
            from compressbench.session.session import session_from_data

            return session_from_data(head.record, records.path)
