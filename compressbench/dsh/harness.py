"""DeepSeek Harness as the agent: its runtime plays each run, and sends its model calls to the recorder."""

import asyncio
import math
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from compressbench.agents.loop import Loop, dry_run
from compressbench.blocking import in_thread, run_blocking
from compressbench.dsh.compaction import TRIGGER_SHARE, HostReducer, Plugin
from compressbench.dsh.process import ENDED, VERSION, PatchRow, Runtime, RuntimeFault, executable, insert
from compressbench.engine.recorder import Recorder, StopRun
from compressbench.engine.records import Player
from compressbench.engine.side import Side
from compressbench.errors import ConfigError, ContextOverflowError, ModelError, SetupError
from compressbench.logs.dsh import session_from_events
from compressbench.message import Message, ToolCall
from compressbench.models.base import Model, Reply, Request
from compressbench.models.ideal import IdealReader
from compressbench.models.resolve import resolve_model
from compressbench.models.truncation import TruncationCheck
from compressbench.reducers.simple import Control
from compressbench.scenarios.case import Case
from compressbench.scenarios.checks import Check
from compressbench.scenarios.scoring import CaseFacts, arguments
from compressbench.scrub import scrub
from compressbench.session.events import Append, Call, CompactionEnd, OfferTools
from compressbench.session.session import Session
from compressbench.session.tokens import Estimator, TokenCounter
from compressbench.wire.dsh import blocks, from_dsh, text_of, usage_to_dsh
from compressbench.wire.openai import tool_from_openai

_MOST_RUNTIMES = 4  # each takes about 300 MB
_TRIAL_WINDOW = 128_000
_NAME = f"DeepSeek Harness {VERSION}"
_SESSION = "run"
_IDLE = {"sessionId": _SESSION, "status": "idle"}
_BY = "dsh plugin"
_LINE_NUMBER = re.compile(r"^(?:Line )?\d+: ", re.MULTILINE)
_PROVIDER = "compressbench"
_FIXED_TOKENS = 700  # about what DSH's own instructions and tools take, which no compaction removes
# Stock DSH cuts a read at 50 KiB or 2,000 lines, and a search at 250 matches. Nothing may cut the baseline.
_MANY, _LONG = 10_000_000, 2**28
_FILE_TOOLS = {"read": True, "readImage": False, "write": False, "edit": False}
_READ_CAPS = {"readLimit": _MANY, "readMaxLineLength": _LONG, "readMaxBytes": _LONG}
_SEARCH_CAPS = {
    "globMaxResults": _MANY,
    "grepMaxMatches": _MANY,
    "grepMaxLineBytes": _LONG,
    "rawOutputMaxBytes": _LONG,
}


class Harness(Loop):
    """The real DeepSeek Harness runtime as the agent. Pass it to `compare` as the model.

    DSH's own loop, tools and compression play each run in a fresh temporary home. The other side is a
    `Compaction()` or a `Plugin`.

    Paths reach the model relative to the scenario's folder, so requests are the same on every machine.
    Scenarios cannot rename its tools, and `reducer_seconds` is missing because the runtime does not time its
    compression.

    Args:
        model: What answers its calls: any language model that `compare` takes.

    Examples:
        >>> cb.dsh.Harness("deepseek:deepseek-flash").label
        'deepseek:deepseek-flash in DeepSeek Harness 0.2.1rc2'
    """

    patience = 10.0  # for the runtime to log an answer that came just as the time ran out

    def __init__(self, model: Model | str | None = None) -> None:
        resolved = None if model is None else resolve_model(model)
        if resolved is None or isinstance(resolved, IdealReader):
            raise ConfigError(
                'Harness needs a language model, such as "deepseek:deepseek-flash", "dsh:ROUTE/MODEL" or '
                '"local". The ideal reader cannot write its summaries; for a run with no key, leave the '
                "model out of compare and use cb.dsh.reducer()."
            )
        super().__init__(resolved)

    @property
    def player(self) -> Player:
        return "host"

    @property
    def label(self) -> str:
        return f"{self.model.label} in {_NAME}"

    @property
    def concurrency(self) -> int:
        return min(self.model.concurrency, _MOST_RUNTIMES)

    def checks(self, case: Case) -> list[Check]:
        return [DshFacts(case) if type(check) is CaseFacts else check for check in super().checks(case)]

    def check(self, side: Side) -> None:
        if not isinstance(reducer := side.reducer, HostReducer | Control | None):
            raise ConfigError(
                f"{reducer.label} cannot run inside {_NAME}. A side there is one cb.dsh.Compaction() or "
                "cb.dsh.Plugin(folder); for other reducers, pass the model itself to compare."
            )
        executable()
        super().check(replace(side, reducer=None))
        if isinstance(reducer, Plugin):
            run_blocking(self._try_out(reducer))

    def check_case(self, name: str, case: Case) -> None:
        if case.tools or case.context is not None:
            raise ConfigError(f'{_NAME} has tools of its own, so {name!r} needs files or delivery="tool"')

    async def _try_out(self, plugin: Plugin) -> None:
        """Find a plugin that cannot load before the baseline is paid for."""
        with closing(Runtime()) as runtime:
            await _start(runtime, plugin, model=self.model.label, window=_TRIAL_WINDOW, system="")

    async def run(self, task: Case, recorder: Recorder) -> None:
        side = recorder.reducer if isinstance(recorder.reducer, HostReducer) else None
        if any(tool != name for tool, name in task.tool_names.items()):
            raise SetupError(f"{_NAME} has tools of its own, so a scenario cannot rename them")
        window = side.window if side and side.window else await sized_window(task)
        recorder.sent |= {"context_window": window, "trigger_tokens": math.floor(window * TRIGGER_SHARE)}
        relay = _Relay(recorder)
        runtime = Runtime(relay.listen)
        try:
            with recorder.stopwatch.paused():
                _write_files(task, runtime.workspace)
                await _start(runtime, side, model=self.model.label, window=window, system=task.system)
            await relay.play(runtime, task.prompts)
        finally:
            with recorder.stopwatch.paused():
                await in_thread(runtime.close)

    def __repr__(self) -> str:
        return f"Harness({self.model!r})"


class DshFacts(CaseFacts):
    """DSH lists files with `glob`, names a file to read `file_path`, and numbers the lines that it shows."""

    def content(self, result: str, call: ToolCall) -> str:
        return "" if call.name == "glob" else _LINE_NUMBER.sub("", result)

    def path(self, call: ToolCall) -> object:
        return arguments(call).get("file_path") or super().path(call)


class _HostEstimator(Estimator):
    """Counts tokens as DSH's triggers do: four UTF-16 units a token, in any language."""

    def count(self, text: str) -> int:
        return math.ceil(len(text.encode("utf-16-le", "surrogatepass")) / 8)


async def sized_window(case: Case) -> int:
    """A window whose trigger lies halfway through the history of the case's shortest path."""
    counter = TokenCounter(_HostEstimator())
    path = await dry_run(case, counter)
    system = counter.text(case.system)  # no compaction removes it
    history = max(step.input_tokens for step in path.steps) - system
    trigger = _FIXED_TOKENS + system + history / 2
    return 100 * math.ceil(trigger / TRIGGER_SHARE / 100)


def _write_files(case: Case, folder: Path) -> None:
    contents = {path: text.encode("utf-8", "replace") for path, text in case.files.items()}
    contents |= dict.fromkeys(case.unreadable, b"\0")  # listed, and refused as binary
    for second, (path, content) in enumerate(sorted(contents.items())):
        file = folder / path
        try:
            file.parent.mkdir(parents=True, exist_ok=True)
            with file.open("xb") as stream:
                stream.write(content)
            os.utime(file, (10**9 + second, 10**9 + second))  # glob lists by time
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", error)
            raise SetupError(
                f"cannot write the scenario's file {path!r} for DeepSeek Harness: {cause}"
            ) from None


async def _start(runtime: Runtime, side: HostReducer | None, *, model: str, window: int, system: str) -> None:
    """Start the runtime with read-only tools, the relayed model and this side's compression."""
    root = str(runtime.workspace)
    rows: list[PatchRow] = [
        {"id": "compaction-basic", "disabled": True},
        {"id": "system-prompt", "config": {"includeHarnessIdentity": False, "includeRuntimeContext": False}},
        insert("search", "@deepseek-ai/dsh-tool-fs-search", sampleOverCapGlobResults=False, **_SEARCH_CAPS),
        *(side.rows() if side else ()),
    ]
    # These come after a plugin's own patch, so that it cannot undo them by accident.
    limits: list[PatchRow] = [
        {"id": "sandbox-policy", "config": {"mode": "read-only", "workspaceRoot": root}},
        {"id": "tool-fs", "config": _FILE_TOOLS | _READ_CAPS},
        insert("confine", "compressbench/confine", root=root),
        insert("relay", "compressbench/relay", provider=_PROVIDER, model=model, window=window, system=system),
    ]
    if isinstance(side, Plugin):
        runtime.secrets = side.secrets()
        await runtime.start(rows, *side.install(runtime.packages), limits, expect=[side.name])
    else:
        await runtime.start(rows, limits)
    await runtime.request("initialize", cwd=root, provider=_PROVIDER, model=model)


class _Relay:
    """Passes the runtime's model calls to the recorder. Give it `listen`, start it, and `play`."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder, self._thread = recorder, recorder.thread()
        self._transcript = _Transcript(self._thread.session)
        self._loop = asyncio.get_running_loop()
        self._inbox: asyncio.Queue[tuple[str, Any]] = asyncio.Queue()
        self._natives: dict[int, Mapping[str, Any] | None] = {}
        self._failure: ModelError | None = None

    def listen(self, method: str, params: Any) -> None:
        with suppress(RuntimeError):  # the study has ended, and its loop with it
            self._loop.call_soon_threadsafe(self._inbox.put_nowait, (method, params))

    async def play(self, runtime: Runtime, prompts: Sequence[str]) -> None:
        try:
            for prompt in prompts:
                content = [{"type": "text", "text": prompt}]
                await runtime.request("session/prompt", sessionId=_SESSION, contentBlocks=content)
                await self._serve_turn(runtime)
        finally:
            self._transcript.update(last=True)
            if any(isinstance(event, CompactionEnd) and event.error for event in self._thread.session.log):
                self._thread.notes["a summary was not accepted, so the history stayed as it was"] = False

    async def _serve_turn(self, runtime: Runtime) -> None:
        ending = None
        while True:
            method, params = await self._inbox.get()
            if method == ENDED:
                raise params
            if method == "call":
                await runtime.ask("reply", call=params["call"], reply=await self._serve_call(params))
            elif method == "result":
                self._transcript.add_result(params)
            elif method == "session.event" and params["sessionId"] == _SESSION:
                event = params["event"]
                self._transcript.add_event(event)
                if event["type"] == "turn/end":
                    ending = event["data"]["reason"]
            elif ending and method == "session.status" and params == _IDLE:
                break
        if ending["kind"] != "completed":
            cause = scrub(ending.get("error", {}).get("message", ending["kind"]), runtime.secrets)
            raise self._failure or RuntimeFault(f"DeepSeek Harness ended the turn: {cause}")

    async def _serve_call(self, call: Mapping[str, Any]) -> dict[str, Any]:
        self._transcript.update()
        self._recorder.check_budget()
        request = self._request(call)
        by_agent = self._transcript.awaits_reply and bool(request.tools) and not call.get("purpose")
        purpose = "summary" if call.get("purpose") == "compaction" else "reducer"
        try:
            reply = await (self._ask(request) if by_agent else self._ask_for_reducer(request, purpose))
        except SetupError:
            raise
        except ModelError as error:  # the runtime may recover, as by compacting after an overflow
            self._failure = error
            code = "CONTEXT_WINDOW_EXCEEDED" if isinstance(error, ContextOverflowError) else "MODEL_ERROR"
            return {"reason": {"kind": "error", "failure": {"code": code, "message": str(error)}}}
        self._failure = None
        self._natives[call["call"]] = reply.message.native
        return {
            "blocks": blocks(reply.message),
            "usage": usage_to_dsh(reply.usage),
            "reason": {"kind": _finish_kind(reply)},
            "replayState": {"response": call["call"]},
        }

    def _request(self, call: Mapping[str, Any]) -> Request:
        messages = [Message("system", call["system"])] if call.get("system") else []
        for data in call["messages"]:
            if message := from_dsh(data):
                # What a provider wants back, such as signed reasoning, stays here under its call's number.
                number = data.get("source", {}).get("replayState", {}).get("response")
                messages.append(replace(message, native=self._natives.get(number)))
        return Request(messages, tuple(map(tool_from_openai, call.get("tools", ()))), call.get("maxTokens"))

    async def _ask(self, request: Request) -> Reply:
        with self._transcript.showing(request):
            return await self._recorder.send(self._thread, request)

    async def _ask_for_reducer(self, request: Request, purpose: str) -> Reply:
        assert self._recorder.model
        reply = await self._thread.send(self._recorder.model, request, purpose)
        if evidence := TruncationCheck(TokenCounter()).evidence(request, reply.usage):
            raise StopRun("truncated", evidence)
        return reply


class _Transcript:
    """Copies the messages of DSH's log into a session. The recorder adds the calls: DSH omits some."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self.awaits_reply = False
        self._events: list[Mapping[str, Any]] = []
        self._copied = self._open_compactions = 0
        self._uncut: dict[str | None, str] = {}

    def add_event(self, event: Mapping[str, Any]) -> None:
        self._events.append(event)
        kind = event["type"]
        if kind == "compaction/start":
            self._open_compactions += 1
        elif kind == "compaction/end":
            self._open_compactions -= 1
        elif kind in ("step/start", "assistant/message", "step/end"):
            self.awaits_reply = kind == "step/start"

    def add_result(self, result: Mapping[str, Any]) -> None:
        """Keep a tool's result as it was before any plugin changed it."""
        self._uncut[result["callId"]] = text_of(result["content"])

    def update(self, *, last: bool = False) -> None:
        log = session_from_events(self._events).log
        # The reader ends the compactions that are still open, which is right only once the run is over.
        stop = len(log) - (0 if last else self._open_compactions)
        for event in log[self._copied : stop]:
            if isinstance(event, Append):
                self._append(event.message)
            elif not isinstance(event, Call | OfferTools):
                self.session.record(event)
        self._copied = stop

    def _append(self, logged: Message) -> None:
        uncut = logged.with_text(self._uncut.pop(logged.tool_call_id, logged.text))
        self.session.append(uncut)
        if uncut != logged:
            end = len(self.session.surface)
            self.session.replace(end - 1, end, [logged], by=_BY)

    @contextmanager
    def showing(self, request: Request) -> Iterator[None]:
        """Make the surface what the agent is really sent: a plugin can change a request and log nothing."""
        session, logged = self.session, self.session.messages
        if tuple(request.tools) != session.tools:
            session.record(OfferTools(tuple(request.tools)))
        known = {_bare(message): message for message in logged}
        sent = [_bare(message) for message in request.messages]
        if differs := sent != [_bare(message) for message in logged]:
            session.rewrite([known.get(message, message) for message in sent], by=_BY)
        try:
            yield
        finally:
            if differs:
                session.rewrite([*logged, *session.messages[len(sent) :]], by=_BY)


def _finish_kind(reply: Reply) -> str:
    if reply.finish != "stop":
        return "max-tokens"
    return "tool-calls" if reply.message.tool_calls else "stop"


def _bare(message: Message) -> Message:
    return replace(message, origin=None, native=None)
