"""The store: a folder that keeps each model reply as it arrives, and each run as it ends.

A resumed study plays its runs again, and a request that the same run has made before gets the stored reply.
So nothing is stale and nothing is paid for twice: a changed reducer simply asks for something else. Only a
side that declares its identity gets its finished runs back without being played, or one whose caller vouches
for it with a `ResumableFolder`.

Every study appends JSON lines to files of its own, so processes need no lock. A crash or a full disk can
tear only a file's last line, which readers leave out.
"""

import base64
import hashlib
import json
import os
import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from compressbench.engine.records import Run, Section
from compressbench.errors import FileError, StoreError
from compressbench.files import StrPath, check_schema, validate
from compressbench.fingerprint import declared, fingerprint
from compressbench.message import Usage
from compressbench.models.base import Model, Reply, Request
from compressbench.version import __version__
from compressbench.wire.content import json_bytes

SCHEMA = "compressbench/store@3"
SUFFIX = ".runs.jsonl"

_FINISHED = {"finished": True}
_NONCE_BYTES = 12


@dataclass(kw_only=True)
class Exchange:
    """A model's reply, the attempts that were `wasted` on the way, and the run's time once it had come."""

    reply: Reply
    seconds: float
    wasted: list[Usage]
    run_seconds: float


@dataclass(kw_only=True)
class StoredReply:
    """An `Exchange`, encrypted with the digest of its request, since a reply can quote what it was sent.

    `reducer` is a fingerprint of the labels of the side's reducer and proxy. `study` is an id that starts
    with the time, so earlier studies sort first.
    """

    key: str
    repetition: int
    side: str
    reducer: str
    run: str
    study: str
    encrypted: str


@dataclass(kw_only=True)
class StoredPair:
    """What earlier studies left of one pair, by the names that the sides have in this `study`.

    `first_study` maps each side that has anything stored to the study in which it first ran. The sides are
    in the order in which they ran.
    """

    study: str
    salt: str
    reducers: dict[str, str]
    runs: dict[str, Run] = field(default_factory=dict)
    replies: dict[str, list[StoredReply]] = field(default_factory=lambda: defaultdict(list))
    first_study: dict[str, str] = field(default_factory=dict)

    def has_run(self, run: Run) -> bool:
        return run.side in self.runs and self.runs[run.side].id == run.id

    def owners(self, side: str, reducer: str) -> list[str]:
        """The sides that may use a stored side's replies: the same one or, failing that, its reducer's."""
        if self.reducers.get(side) == reducer:
            return [side]
        return [name for name, own in self.reducers.items() if own == reducer]

    def nonce(self, run: Run) -> int:
        """For `isolate_cache`. It is the same in each resume, so that the run's stored replies still fit."""
        twins = [side for side, reducer in self.reducers.items() if reducer == self.reducers[run.side]]
        return int(fingerprint(self.salt, run.repetition, self.reducers[run.side], twins.index(run.side)), 16)


class Replies:
    """The stored replies of one run. `last` is the latest that it was given, old or new."""

    def __init__(self, pair: StoredPair, run: Run, keep: Callable[[StoredReply], None]) -> None:
        self._pair, self._run, self._keep = pair, run, keep
        self._identities: dict[int, tuple[Model, str | None]] = {}  # a model's id is unique while it is held
        self.last: StoredReply | None = None

    def digest(self, model: Model, request: Request) -> bytes | None:
        """The digest of a call in this run, or None if the model declares no identity."""
        if id(model) not in self._identities:
            self._identities[id(model)] = model, declared(model)
        if not (identity := self._identities[id(model)][1]):
            return None
        run = self._run
        call: list[object] = [identity, run.case, run.repetition, self._pair.reducers[run.side]]
        if request.body is None:
            call += request.messages, request.tools, request.max_tokens, request.reasoning_effort
        else:
            call += request.body, request.headers
        try:
            return hashlib.sha256(json_bytes(call)).digest()
        except (TypeError, ValueError):
            return None

    def take(self, digest: bytes) -> Exchange | None:
        """Each stored reply is given once, so no two runs ever share one."""
        candidates = self._pair.replies.get(_key(digest), [])
        for stored in sorted(candidates, key=lambda stored: stored.side != self._run.side):
            if self._run.side in self._pair.owners(stored.side, stored.reducer):
                candidates.remove(stored)
                if data := _decrypt(digest, stored.encrypted):  # a damaged reply is asked for again
                    self.last = stored
                    return validate(Exchange, json.loads(data), "a stored reply")
        return None

    def add(self, digest: bytes, exchange: Exchange) -> None:
        run = self._run
        self.last = StoredReply(
            key=_key(digest),
            repetition=run.repetition,
            side=run.side,
            reducer=self._pair.reducers[run.side],
            run=run.id,
            study=self._pair.study,
            encrypted=_encrypt(digest, json_bytes(exchange, other=str)),
        )
        self._keep(self.last)


def _key(digest: bytes) -> str:
    """What a reply is found by. It does not give the digest away."""
    return hashlib.sha256(digest).hexdigest()[:16]


def _encrypt(digest: bytes, data: bytes) -> str:
    nonce = os.urandom(_NONCE_BYTES)
    return base64.b64encode(nonce + AESGCM(digest).encrypt(nonce, data, None)).decode()


def _decrypt(digest: bytes, text: str) -> bytes | None:
    try:
        data = base64.b64decode(text)
        return AESGCM(digest).decrypt(data[:_NONCE_BYTES], data[_NONCE_BYTES:], None)
    except (InvalidTag, ValueError):
        return None


@dataclass(frozen=True)
class ResumableFolder:
    """A store's path, for a caller that knows that no code changes between the studies that it is given to.

    They get each other's finished runs, also of sides that declare no identity. No file records that.
    """

    path: Path
    studies: set[str] = field(default_factory=set)

    def __fspath__(self) -> str:
        return str(self.path)


class Store:
    """One section's part of the folder. Earlier studies with the same `key` may have paid for its calls."""

    def __init__(self, folder: StrPath, key: str, section: Section, *, transcripts: bool) -> None:
        self.folder = Path(folder).expanduser()
        self._section, self._transcripts = section, transcripts
        self._study = f"{time.time_ns():x}-{uuid.uuid4().hex[:8]}"
        self._file = self.folder / f"{key}-{self._study}{SUFFIX}"
        self._same_code = folder.studies if isinstance(folder, ResumableFolder) else set()
        self._same_code.add(self._study)
        self._has_header = False
        self._failure: FileError | None = None
        self._unwritten: list[Run] = []
        earlier = sorted(self.folder.glob(f"{key}-*{SUFFIX}"))
        self._salt = min([*earlier, self._file]).name
        self._reducers = _reducers(section)
        self.pairs: dict[int, StoredPair] = {}
        for path in earlier:
            self._load(_read(path), path.name.removeprefix(f"{key}-").removesuffix(SUFFIX))

    def pair(self, repetition: int) -> StoredPair:
        if repetition not in self.pairs:
            self.pairs[repetition] = StoredPair(study=self._study, salt=self._salt, reducers=self._reducers)
        return self.pairs[repetition]

    def _load(self, file: "_File", study: str) -> None:
        alike = (
            file.section if file.section and file.section.fingerprint == self._section.fingerprint else None
        )
        reducers = _reducers(alike) if alike else {}
        names = self._reusable_sides(alike, study) if alike and file.version == __version__ else {}
        for record in file.records:
            pair = self.pair(record.repetition)
            if isinstance(record, StoredReply):
                pair.replies[record.key].append(record)
            elif not record.settled:
                continue
            elif (name := names.get(record.side)) and (record.transcript or not self._transcripts):
                transcript = record.transcript if self._transcripts else None
                pair.runs[name] = replace(record, side=name, transcript=transcript)
            for owner in pair.owners(record.side, reducers.get(record.side, "")):
                pair.first_study.setdefault(owner, study)

    def _reusable_sides(self, stored: Section, study: str) -> dict[str, str]:
        """For each stored side whose runs are good for this study, its name here."""
        keys, same_code = self._section.side_keys(), study in self._same_code
        here = {keys[side.name]: side.name for side in self._section.sides if side.declared or same_code}
        return {name: here[key] for name, key in stored.side_keys().items() if key in here}

    def add_reply(self, reply: StoredReply) -> None:
        self._append([{"reply": reply}], sync=False)

    def add_run(self, run: Run) -> None:
        """Reused runs are written too, but only once the study has something new, and so a file."""
        self._unwritten.append(run if self._transcripts else replace(run, transcript=None))
        if not (reused := self.pair(run.repetition).has_run(run)) or self._has_header:
            self._append([], sync=not reused)

    def finish(self) -> None:
        """Note that the study was not stopped by hand."""
        if self._has_header:
            self._append([_FINISHED], sync=True)

    def _append(self, lines: list[object], *, sync: bool) -> None:
        if self._failure:  # nothing may follow a torn line
            raise self._failure
        lines, self._unwritten = [*self._unwritten, *lines], []
        data = b"".join(json_bytes(line, other=str) + b"\n" for line in lines)
        if not self._has_header:
            section = replace(self._section, runs=[], stopped=True)  # until a last line says otherwise
            header = {"schema": SCHEMA, "version": __version__, "section": section}
            data = f"{json.dumps(header, default=vars)}\n".encode() + data  # a tariff can hold infinity
        try:
            with self._file.open("ab") as stream:
                stream.write(data)
                if sync:
                    stream.flush()
                    os.fsync(stream.fileno())
        except OSError as error:
            self._failure = StoreError(f"cannot write to the store {self.folder}: {error.strerror}")
            raise self._failure from None
        self._has_header = True


def _reducers(section: Section) -> dict[str, str]:
    return {side.name: fingerprint(side.reducer, side.proxy) for side in section.sides}


def stored_sections(files: Iterable[Path]) -> list[Section]:
    """A section for each study. In the first format, with no `version`, one spans all its key's files."""
    studies: dict[object, tuple[Section, dict[object, Run]]] = {}
    for path in sorted(files):
        if section := (file := _read(path)).section:
            key = path if file.version else (path.parent, path.name.partition("-")[0])
            runs = studies.setdefault(key, (section, {}))[1]
            for run in file.records:
                if isinstance(run, Run):
                    earlier = runs.get(slot := (run.repetition, run.case, run.side))
                    runs[slot] = earlier if earlier and earlier.settled else run
    return [replace(section, runs=list(runs.values())) for section, runs in studies.values()]


class _File(NamedTuple):
    version: str | None
    section: Section | None
    records: list[Run | StoredReply]


def _read(path: Path) -> _File:
    try:
        *lines, _torn = path.read_bytes().split(b"\n")
    except OSError as error:
        raise FileError(f"cannot read {path}: {error.strerror}") from None
    if not lines:
        return _File(None, None, [])
    header, *rest = (_parse(line, number, path) for number, line in enumerate(lines, 1))
    check_schema(header, SCHEMA, path)
    section = validate(Section, header.get("section"), path)
    if rest[-1:] == [_FINISHED]:
        section.stopped, rest = False, rest[:-1]
    records: list[Run | StoredReply] = []
    for number, data in enumerate(rest, 2):
        place = f"{path}, line {number},"
        is_reply = isinstance(data, dict) and "reply" in data
        records.append(
            validate(StoredReply, data["reply"], place) if is_reply else validate(Run, data, place)
        )
    return _File(header.get("version"), section, records)


def _parse(line: bytes, number: int, path: Path) -> Any:
    try:
        return json.loads(line)
    except (ValueError, RecursionError):
        raise FileError(f"{path} is damaged at line {number}; delete that line to run it again") from None
