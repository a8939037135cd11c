"""The DeepSeek Harness process, in a temporary home.

This speaks the SDK's protocol itself: the SDK's client hands the child the whole environment, and has no
way to cancel.
"""

import asyncio
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from importlib import import_module, metadata
from multiprocessing.util import Finalize
from pathlib import Path
from typing import Any

from compressbench.blocking import in_thread, run_blocking
from compressbench.errors import CompressbenchError, MissingExtraError, SetupError
from compressbench.scrub import scrub

# The plugins and the rows that are switched off fit this release. Another could upload or write by default.
VERSION = "0.2.1rc2"


def executable() -> str:
    """The runtime's path. Raises `MissingExtraError` unless the tested release is installed."""
    try:
        path = import_module("deepseek_harness_runtime").bundled_runtime_path()
        if metadata.version("deepseek-harness-runtime-bin") == VERSION:
            return str(path)
    except (ImportError, FileNotFoundError):
        pass
    raise MissingExtraError.of(f"DeepSeek Harness {VERSION}", "dsh")


PatchRow = Mapping[str, Any]
Listener = Callable[[str, Any], object]

ENDED = "ended"
"""The last notification that a listener gets. It carries the error for whoever was still waiting."""

_PROFILE = "sdk-minimal"
_START_SECONDS = 120
_EXIT_SECONDS = 3
_LONGEST_STDERR = 1500
# The first two upload the log. The rest are the shell, the hosted model and whatever else can act.
_SWITCHED_OFF = (
    *("session-log-deepseek", "plugin-package-inventory-deepseek", "llm-deepseek", "mcp-resources"),
    *("persistent-bash", "persistent-pwsh", "terminal-bash", "terminal-pwsh", "tool-working-directory"),
)


class RuntimeFault(CompressbenchError):
    """The runtime refused a request, or ended."""


def insert(row_id: str, name: str, **config: Any) -> PatchRow:
    return {"insert": [{"id": row_id, "name": name, "config": config}]}


class Runtime:
    """Fill `workspace` and `packages`, then `start`. `close` ends the process and removes its folder."""

    def __init__(self, listener: Listener = lambda method, params: None) -> None:
        self._executable, self._listener = executable(), listener
        self._folder = tempfile.TemporaryDirectory(prefix="compressbench-dsh-", ignore_cleanup_errors=True)
        self._root = Path(self._folder.name).resolve()
        self._home, self.workspace = self._root / "home", self._root / "workspace"
        self.packages = self._home / "profiles" / _PROFILE / "node_modules"
        self._process: subprocess.Popen[bytes] | None = None
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._waiting: dict[str, Future[Any]] = {}
        self._writing = threading.Lock()
        self.ended: RuntimeFault | None = None
        self.secrets: tuple[str, ...] = ()  # kept out of error messages
        self.workspace.mkdir()
        shutil.copytree(Path(__file__).with_name("plugins"), self.packages / "compressbench")

    async def start(
        self,
        *layers: Sequence[PatchRow] | Path,
        environment: Mapping[str, str] | None = None,
        expect: Iterable[str] = (),
    ) -> None:
        """Boot with these patches. Raises `SetupError` unless each row, and each `expect`ed package, runs."""
        safety = [{"id": row, "disabled": True} for row in _SWITCHED_OFF]
        command = [self._executable, "--profile", _PROFILE]
        for layer in (*layers, [*safety, insert("channel", "compressbench/channel")]):
            command += ["--patch", str(layer if isinstance(layer, Path) else self._save(layer))]
        ready = self._waiting["ready"] = Future()
        with (self._root / "stderr").open("wb") as stderr:
            self._process = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=stderr,
                cwd=self._home,  # not the workspace: the runtime trusts a .env file where it starts
                env={**self._environment(), **(environment or {})},
                start_new_session=True,
            )
        self._reader.start()
        try:
            rows = await asyncio.wait_for(asyncio.wrap_future(ready), _START_SECONDS)
        except (TimeoutError, RuntimeFault) as error:
            raise SetupError(str(error) or f"DeepSeek Harness did not start in {_START_SECONDS} s") from None
        absent = [(name, self._stderr() or "it is disabled") for name in expect if not _is_loaded(name, rows)]
        if faults := [f"{name} did not load: {fault}" for name, fault in (*rows, *absent) if fault]:
            raise SetupError(scrub(f"in DeepSeek Harness, {'; '.join(faults)}", self.secrets))

    def _save(self, rows: Sequence[PatchRow]) -> Path:
        file = self._home / f"{uuid.uuid4().hex}.json"
        file.write_text(json.dumps(rows), encoding="utf-8")
        return file

    def _environment(self) -> dict[str, str]:
        homes = dict.fromkeys(("DSH_HOME", "HOME", "USERPROFILE", "TMPDIR", "TMP", "TEMP"), str(self._home))
        kept = {name: os.environ[name] for name in ("PATH", "SYSTEMROOT") if name in os.environ}
        return {**kept, **homes, "DSH_TELEMETRY_DISABLED": "1"}

    async def request(self, method: str, **params: Any) -> Any:
        """Call a method of the SDK's server."""
        ticket = uuid.uuid4().hex
        return await self._exchange(ticket, {"id": ticket, "method": method, "params": params})

    async def ask(self, method: str, **params: Any) -> Any:
        """Call a handler of our own plugins. The SDK's server would answer first if this had an id."""
        ticket = uuid.uuid4().hex
        return await self._exchange(ticket, {"method": method, "params": {**params, "ticket": ticket}})

    async def _exchange(self, ticket: str, message: PatchRow) -> Any:
        answer = self._waiting[ticket] = Future()
        try:
            if self.ended:
                raise self.ended
            await in_thread(lambda: self._write(message))
            return await asyncio.wrap_future(answer)
        finally:
            del self._waiting[ticket]

    def notify(self, method: str, **params: Any) -> None:
        self._write({"method": method, "params": params})

    def _write(self, message: PatchRow) -> None:
        assert self._process
        assert self._process.stdin
        with self._writing, suppress(OSError, ValueError):  # it has ended, which the reader reports
            self._process.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
            self._process.stdin.flush()

    def _read(self) -> None:
        assert self._process
        assert self._process.stdout
        with self._process.stdout as lines:
            for line in lines:
                with suppress(ValueError, InvalidStateError):  # a plugin's own printing; a cancelled request
                    if isinstance(message := json.loads(self._without_folder(line.decode())), dict):
                        self._deliver(message)
        self.ended = RuntimeFault(f"DeepSeek Harness ended early: {self._stderr() or 'it gave no reason'}")
        for answer in list(self._waiting.values()):
            with suppress(InvalidStateError):
                answer.set_exception(self.ended)
        self._listener(ENDED, self.ended)

    def _deliver(self, message: dict[str, Any]) -> None:
        if "method" in message:
            self._listener(message["method"], message.get("params"))
        elif answer := self._waiting.get(str(message.get("id"))):
            if "error" in message:
                answer.set_exception(RuntimeFault(f"DeepSeek Harness: {message['error']['message']}"))
            else:
                answer.set_result(message.get("result"))

    def _without_folder(self, line: str) -> str:
        """Paths become relative, so that no request, count or answer depends on a temporary name."""
        names = {f"{self.workspace}{os.sep}": "", str(self.workspace): ".", str(self._root): "[runtime]"}
        for path, short in names.items():
            quoted = _in_json(path)
            line = line.replace(_in_json(quoted), short).replace(quoted, short)
        return line

    def _stderr(self) -> str:
        with suppress(OSError):
            text = (self._root / "stderr").read_text(encoding="utf-8", errors="replace")
            return scrub(" ".join(text.split()), self.secrets)[-_LONGEST_STDERR:]
        return ""

    def close(self) -> None:
        if self._process:
            self._end(self._process)
        self._folder.cleanup()

    def _end(self, process: subprocess.Popen[bytes]) -> None:
        """Close the runtime's input, so that it stops its own children, then kill what is left."""
        assert process.stdin
        if self._writing.acquire(timeout=_EXIT_SECONDS):  # a runtime that hangs can block a write
            with suppress(OSError):
                process.stdin.close()
            self._writing.release()
            with suppress(subprocess.TimeoutExpired):
                process.wait(_EXIT_SECONDS)
        process.kill()
        if sys.platform != "win32":
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        with suppress(OSError):
            process.stdin.close()
        self._reader.join(_EXIT_SECONDS)


def _in_json(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)[1:-1]


def _is_loaded(package: str, rows: Iterable[Sequence[str]]) -> bool:
    return any(
        name == package or name.startswith(f"{package}/") or f"/{package}/" in name for name, _ in rows
    )


_runtimes: dict[str, Runtime] = {}
_starting = threading.Lock()


def shared_runtime(rows: Sequence[PatchRow], environment: Mapping[str, str] | None = None) -> Runtime:
    """This process's runtime for these rows. It is started, which blocks, if none is running."""
    key = json.dumps([os.getpid(), rows, environment])
    with _starting:
        if (runtime := _runtimes.get(key)) is None or runtime.ended:
            runtime = Runtime()
            # Unlike atexit, this also runs in the workers of a process pool.
            close = Finalize(None, runtime.close, exitpriority=0)
            services = insert("services", "compressbench/services")
            try:
                run_blocking(runtime.start([*rows, services], environment=environment))
            except BaseException:
                close()
                raise
            _runtimes[key] = runtime
        return runtime
