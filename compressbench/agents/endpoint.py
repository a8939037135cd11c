"""The server on loopback that a user's agent calls as its model. It passes each call to the recorder."""

import asyncio
import hmac
import os
import secrets
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field, replace

from aiohttp import web

from compressbench.engine.recorder import Recorder, StopRun
from compressbench.errors import ConfigError, ContextOverflowError, ModelAccessError, ModelError, SetupError
from compressbench.facts.tracker import RECORDED
from compressbench.message import Message
from compressbench.models.apis import in_form
from compressbench.models.base import Model, Reply, Request
from compressbench.models.providers import public_name
from compressbench.models.served import ServedModel
from compressbench.session.events import AGENT, Append, Call, Event, OfferTools, Replace
from compressbench.shipping.compressor import call_for
from compressbench.shipping.follower import BY_AGENT, Follower, closest, shared_history
from compressbench.shipping.state import HistoryDigests, SavedConversation
from compressbench.wire.content import json_object
from compressbench.wire.history import AgentRequest, Body, Form, Outgoing, is_same, read_history
from compressbench.wire.replies import error_body, event_stream, reply_body

_PATHS: dict[str, Form] = {"/chat/completions": "chat", "/responses": "responses", "/messages": "anthropic"}
_MAX_REQUEST_BYTES = 256 * 2**20
_STREAMING = ("stream", "stream_options")
_LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
_TRANSLATED = {"model", "messages", "input", "system", "instructions", "tools", *_LIMITS, *_STREAMING}
_PASSED_HEADERS = ("anthropic-version", "x-openai-internal-codex-responses-lite")
_SHARED_ENVIRONMENT = (
    "the agent put endpoint.api_key in os.environ, which all runs in this process share, so their calls "
    "could be mixed up. Pass the endpoint to the client itself, or to a child process with env=; or set "
    "concurrency=1."
)
_open_keys: set[str] = set()  # of every run in this process that is being served


@dataclass(frozen=True)
class _HttpReply:
    status: int
    body: Body


class Server:
    """One run's endpoint. `ended` gets what must end the run, and `failure` is the last call's, if it failed.

    With `any_form`, the model is asked in the agent's own form wherever its server has that too.
    """

    def __init__(self, recorder: Recorder, model: Model, *, any_form: bool) -> None:
        self.key = f"cb-{secrets.token_urlsafe(24)}"
        self.conversations: list[ServedThread] = []
        self.ended: asyncio.Future[BaseException | None] = asyncio.get_running_loop().create_future()
        self.failure: ModelError | None = None
        self.refusal: str | None = None
        self.model_name = public_name(model.name) if isinstance(model, ServedModel) else model.label
        self._recorder, self._any_form = recorder, any_form
        self._models: dict[Form, Model | None] = {}
        self._calls: set[asyncio.Task[_HttpReply]] = set()
        self._undelivered: dict[tuple[str, bytes], asyncio.Task[_HttpReply]] = {}

    @asynccontextmanager
    async def listening(self) -> AsyncIterator[str]:
        """Serve, and give the base URL."""
        app = web.Application(client_max_size=_MAX_REQUEST_BYTES)
        app.router.add_route("*", "/{path:.*}", self._handle)
        runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.05)
        await runner.setup()
        _open_keys.add(self.key)
        starting = asyncio.create_task(web.TCPSite(runner, "127.0.0.1", 0).start())
        try:
            await asyncio.shield(starting)  # cancelled half way, asyncio would leave the port open
            yield f"http://127.0.0.1:{runner.addresses[0][1]}/v1"
        finally:
            _open_keys.discard(self.key)
            for call in self._calls:
                call.cancel()
            with suppress(OSError):  # it was raised above
                await starting
            await runner.cleanup()
            await asyncio.gather(*self._calls, return_exceptions=True)

    async def finish(self) -> None:
        """Take no further call, and let those in flight end: they are paid for."""
        self.end()
        await asyncio.gather(*self._calls)

    def end(self, cause: BaseException | None = None) -> None:
        if not self.ended.done():
            self.ended.set_result(cause)

    async def _handle(self, request: web.Request) -> web.Response:
        # Anthropic's SDK adds a /v1 of its own, so only the path's end counts.
        form = next((form for end, form in _PATHS.items() if request.path.endswith(end)), None)
        if not self.conversations and _environment_is_shared():
            self.end(SetupError(_SHARED_ENVIRONMENT))
            return _respond(_run_ended(form))
        if not self._has_key(request):
            return _respond(self._refuse(form, 401, "the key is not endpoint.api_key"))
        if form is None or request.method != "POST":
            return _respond(self._refuse(form, 404, f"the endpoint serves only POST to {', '.join(_PATHS)}"))
        if (body := json_object(content := await request.read())) is None:
            return _respond(self._refuse(form, 400, "the request is not a JSON object"))
        # A client that timed out asks again, and gets the reply that is already paid for.
        if (call := self._undelivered.pop((form, content), None)) is None:
            if self.ended.done():
                return _respond(_run_ended(form))
            call = asyncio.create_task(self._answer(form, body, _forwarded_headers(request)))
            self._calls.add(call)
            call.add_done_callback(self._calls.discard)
        try:
            answer = await asyncio.shield(call)
        except asyncio.CancelledError:
            self._undelivered[form, content] = call
            raise
        if answer.status == 200 and body.get("stream"):
            return web.Response(text=event_stream(form, answer.body, body), content_type="text/event-stream")
        return _respond(answer)

    def _has_key(self, request: web.Request) -> bool:
        keys = request.headers.get("x-api-key", ""), request.headers.get("authorization", "")
        given = (key.removeprefix("Bearer ").encode("utf-8", "replace") for key in keys)
        return any(hmac.compare_digest(key, self.key.encode()) for key in given)

    def _refuse(self, form: Form | None, status: int, text: str) -> _HttpReply:
        self.refusal = text
        return _HttpReply(status, error_body(form, status, f"compressbench: {text}"))

    async def _answer(self, form: Form, body: Body, headers: Mapping[str, str]) -> _HttpReply:
        try:
            history = self._read(form, body)
            if in_flight := sum(one.busy for one in self.conversations):
                self._recorder.check_budget(in_flight)
            conversation = self._conversation(history)
            conversation.busy = True
            try:
                return await self._call(conversation, history, headers)
            finally:
                conversation.busy = False
        except (Exception, StopRun) as error:
            self.end(error)
            return _run_ended(form)

    def _read(self, form: Form, body: Body) -> AgentRequest:
        try:
            history = read_history(body, form)
            if not history.messages or body.get("background"):
                raise ConfigError("a request must hold messages, and cannot run in the background")
        except ConfigError as error:
            raise SetupError(f"the agent's request cannot be measured: {error}") from None
        if nonce := self._recorder.nonce:
            return read_history(history.opened_with(nonce), form)
        return history

    def _conversation(self, history: AgentRequest) -> "ServedThread":
        """The conversation that this request goes on with, or else a new one."""
        fits = [(fit, one) for one in self.conversations if not one.busy and (fit := one.fit(history))]
        if fits:
            return max(fits, key=lambda pair: pair[0])[1]
        earlier = None
        if self._recorder.reducer:  # a fork takes over what was decided and paid for
            outlines = {id(one.follower.outline): one.follower for one in self.conversations}
            found = closest(HistoryDigests(history.messages), (one.outline for one in outlines.values()))
            earlier = found and outlines[id(found)].saved()
        self.conversations.append(ServedThread(self._recorder, earlier))
        return self.conversations[-1]

    async def _call(
        self, conversation: "ServedThread", history: AgentRequest, headers: Mapping[str, str]
    ) -> _HttpReply:
        thread, outgoing = conversation.thread, await conversation.reduce(history)
        if history.body.get("model") not in (None, self.model_name):
            thread.notes["the agent asked for another model by name, and the study's model answered"] = False
        request = Request([one.message for one in outgoing], history.tools)
        try:
            reply = await self._forward(conversation, history, outgoing, replace(request, headers=headers))
            reply = reply or await self._translate(conversation, history, request)
        except SetupError:
            raise
        except ModelError as error:  # the agent may recover, as by compacting after an overflow
            self.failure = error
            return self._error_reply(error, history.form)
        self.failure = None
        conversation.add(reply)
        if stop := thread.review(request, reply):
            raise stop
        reply_id = f"reply_{secrets.token_hex(8)}"  # LangGraph takes a reply with a known id for an edit
        body = reply.body or reply_body(
            history.form, reply.message, reply.finish, reply.usage, model=self.model_name, id=reply_id
        )
        return _HttpReply(200, body)

    def _error_reply(self, error: ModelError, form: Form) -> _HttpReply:
        """The provider's own status and body if they are in the agent's form, and else a translation."""
        status, body = error.response or (502, None)
        if status < 400:
            status = 502
        if self._model_for(form) and isinstance(body, dict):
            return _HttpReply(status, body)
        if isinstance(error, ContextOverflowError):
            return _HttpReply(400, error_body(form, 400, str(error), overflow=True))
        return _HttpReply(status, error_body(form, status, str(error)))

    def _model_for(self, form: Form) -> Model | None:
        """The model as a client of this API, or None if requests in it must be translated."""
        model = self._recorder.model
        if form not in self._models and isinstance(model, ServedModel):
            if model.form == form:
                self._models[form] = model
            elif self._any_form:
                self._models[form] = in_form(model, form)
        return self._models.get(form)

    async def _forward(
        self,
        conversation: "ServedThread",
        history: AgentRequest,
        outgoing: Sequence[Outgoing],
        request: Request,
    ) -> Reply | None:
        """Send the agent's own request with the reducer's changes. None if the model has no such API."""
        if (model := self._model_for(history.form)) is None:
            return None
        body = history.write(outgoing)
        if body.get("stream"):  # the model is asked for a whole reply, which can be retried and stored
            body = {name: value for name, value in body.items() if name not in _STREAMING}
        try:
            return await conversation.thread.send(
                model, replace(request, body=body), AGENT, self._recorder.label
            )
        except ModelAccessError as error:
            if model is self._recorder.model or not error.response or error.response[0] not in (404, 405):
                raise
        self._models[history.form] = None
        return None

    async def _translate(
        self, conversation: "ServedThread", history: AgentRequest, request: Request
    ) -> Reply:
        model, body = self._recorder.model, history.body
        assert model
        about = f"the agent's {history.form!r} requests are translated for {model.label}"
        kinds = {
            tool.get("type", "function") for tool in body.get("tools") or () if "input_schema" not in tool
        }
        if kinds - {"function"} or any(message.attachments for message in request.messages):
            raise SetupError(f"{about}, and only text and function tools can be; use a model of that API")
        conversation.thread.notes[about + _left_out(body)] = False
        limit = next((body[name] for name in _LIMITS if body.get(name)), None)
        # What only the agent's own API can read is left out, and its tools are in the request's.
        readable = (message for message in request.messages if message.text or not message.is_pinned)
        messages = list(map(conversation.with_signature, readable))
        return await conversation.thread.send(
            model, Request(messages, request.tools, limit), AGENT, self._recorder.label
        )


def _left_out(body: Body) -> str:
    """The end of a sentence that names the request's fields which translation loses."""
    names = sorted(name for name, value in body.items() if name not in _TRANSLATED and value is not None)
    return f", without {', '.join(names)}" if names else ""


def _environment_is_shared() -> bool:
    """Whether one run's key is in the environment while another run could read it from there."""
    if len(keys := list(_open_keys)) < 2:
        return False
    values = "\n".join(os.environ.get(name, "") for name in os.environ)  # an agent may be changing it
    return any(key in values for key in keys)


def _forwarded_headers(request: web.Request) -> dict[str, str]:
    """The headers that change what a model does. The rest are about the client, or hold the run's key."""
    names = {name.lower() for name in request.headers}
    passed = (name for name in sorted(names) if name.endswith("-beta") or name in _PASSED_HEADERS)
    return {name: ",".join(request.headers.getall(name)) for name in passed}


def _run_ended(form: Form | None) -> _HttpReply:
    return _HttpReply(400, error_body(form, 400, "compressbench has ended this run; its report says why"))


def _respond(answer: _HttpReply) -> web.Response:
    # Whatever a retry could mend has been retried here.
    return web.json_response(answer.body, status=answer.status, headers={"x-should-retry": "false"})


def _echoes(reply: Reply, message: Message) -> bool:
    """Whether the message is this reply, sent back. Agents reformat arguments and drop reasoning."""
    given, sent = (
        [call.id for call in one.tool_calls] or one.text.strip() for one in (reply.message, message)
    )
    return given == sent


@dataclass(eq=False)
class ServedThread:
    """One of the agent's conversations. Its `follower` is a compressor's, and its `thread` is the record.

    A reply joins the record with the next request, as the agent sends it back, since that is what is billed.
    """

    recorder: Recorder
    earlier: SavedConversation | None
    busy: bool = False
    replies: list[Reply] = field(default_factory=list)
    _unrecorded: Reply | None = None

    def __post_init__(self) -> None:
        self.thread = self.recorder.thread()
        self.follower = Follower(self.recorder.reducer, self.thread)

    def fit(self, history: AgentRequest) -> tuple[bool, bool, int] | None:
        """How well a request fits this conversation, as a key to sort by, or None if it does not.

        An agent may have edited or rewound what came before.
        """
        follower, last = self.follower, _last_reply(history)
        if not last or not follower.is_same_agent(history.messages, history.tools):
            return None
        leads = follower.leads_to(history.messages, history.tools)
        latest = bool(self._unrecorded and _echoes(self._unrecorded, last))
        if leads or latest or self._holds(last):
            return leads, latest, shared_history(follower.history, history.messages)
        return None

    def _holds(self, message: Message) -> bool:
        """Whether the message is an earlier reply in this conversation."""
        is_own = any(_echoes(reply, message) for reply in self.replies)
        return is_own and any(is_same(known, message) for known in self.follower.history)

    async def reduce(self, history: AgentRequest) -> list[Outgoing]:
        """Apply the reducer as a compressor would, and bring the record to what will be sent."""
        messages, known = history.messages, len(self.follower.history)
        leads = not known or self.follower.leads_to(messages, history.tools)
        grew = leads and 0 < known < len(messages) and messages[known].role == "assistant"
        if grew:
            self.record_reply(messages[known])
        else:
            self._record_as_echoed(_last_reply(history))
        self.recorder.check_budget()
        earlier, self.earlier = self.earlier, None
        if not leads:
            earlier, self.follower = self.follower.saved(), Follower(self.recorder.reducer, self.thread)
        log, start = self.follower.session.log, len(self.follower.session.log)
        outgoing = await self.recorder.timing_reducer(self._follow(history, earlier))
        if leads and known == len(messages):  # a retry
            self._rewind(self.follower.session.messages, history)
        elif known and not grew:
            start, surface = self.follower.last_reply
            self._rewind(surface, history)
        self._copy([event for event in log[start:] if not (grew and _appends(event, messages[known]))])
        return outgoing

    async def _follow(self, history: AgentRequest, earlier: SavedConversation | None) -> list[Outgoing]:
        messages, tools = history.messages, history.tools
        if earlier:
            self.follower.resume(earlier, messages, tools, HistoryDigests(messages))
        return await self.follower.follow(messages, tools, call_for(history, self.recorder.label))

    def _record_as_echoed(self, last: Message | None) -> None:
        """Record the latest reply: as the agent sent it back, if the history's `last` reply is that one."""
        if self._unrecorded:
            self.record_reply(last if last and _echoes(self._unrecorded, last) else None)

    def _rewind(self, surface: list[Message], history: AgentRequest) -> None:
        """Bring the record to this surface. It keeps each message that a model would read the same."""
        session, surface = self.thread.session, surface.copy()
        for at, (old, new) in enumerate(zip(session.messages, surface, strict=False)):
            if is_same(old, new):
                surface[at] = old
        session.rewrite(surface, by=RECORDED)
        if history.tools != session.tools:
            session.record(OfferTools(history.tools))

    def _copy(self, events: Sequence[Event]) -> None:
        session, last_round = self.thread.session, None
        for event in events:
            if isinstance(event, Replace):
                if event.round != last_round:
                    session.end_round()
                last_round = event.round
                by = RECORDED if event.by == BY_AGENT else event.by
                session.replace(event.start, event.stop, event.messages, by=by)
            elif not isinstance(event, Call):  # real calls are logged as they are made
                session.record(event)

    def add(self, reply: Reply) -> None:
        self.replies.append(reply)
        self.follower.record(reply.usage)
        self._unrecorded = reply

    def record_reply(self, as_sent_back: Message | None = None) -> None:
        if message := as_sent_back or (self._unrecorded and self._unrecorded.message):
            self.thread.session.append(message)
        self._unrecorded = None

    def with_signature(self, message: Message) -> Message:
        """Put back what the provider wants with its reply, such as a signature, which translation lost."""
        replies = reversed(self.replies) if message.role == "assistant" else ()
        reply = next((reply for reply in replies if _echoes(reply, message)), None)
        return replace(message, native=reply.message.native if reply else None)


def _appends(event: Event, message: Message) -> bool:
    return isinstance(event, Append) and event.message is message


def _last_reply(history: AgentRequest) -> Message | None:
    return next((message for message in reversed(history.messages) if message.role == "assistant"), None)
