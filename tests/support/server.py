"""A real model server on loopback. It speaks chat completions, Anthropic Messages and Responses.

    with ModelServer() as server:                       # plays `reading_agent`
        cb.compare(scenario, reducer, model=server.model())
        server.requests, server.peak

    ModelServer(lambda body: say("hello"))              # any `request body -> reply`
    ModelServer(script(call("read", path="a.md"), error(500), "done"))
    ModelServer(fault_rate=0.2, seed=1)                 # give the model a short `timeout=`: some faults stall

A reply is a string, or what `say`, `call`, `calls`, `error` or `raw` returns, or a value of `FAULTS`.
`chat_messages(body)` reads a request of any protocol. Handlers run on threads, and may block.
"""

import json
import random
import re
import socket
import struct
import threading
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from compressbench.models.anthropic import AnthropicMessages
from compressbench.models.openai_chat import OpenAIChat
from compressbench.models.openai_responses import OpenAIResponses

PROTOCOLS = {"chat": OpenAIChat, "anthropic": AnthropicMessages, "responses": OpenAIResponses}
_PATHS = {"/chat/completions": "chat", "/messages": "anthropic", "/responses": "responses"}


@dataclass(frozen=True)
class Answer:
    text: str = ""
    calls: tuple = ()
    finish: str = "stop"
    reasoning: str | None = None
    input_tokens: int | None = None
    cached_tokens: int | None = None
    output_tokens: int | None = None
    turn: int | None = None  # for call ids; left out, the number of messages


@dataclass(frozen=True)
class Raw:
    body: bytes
    status: int
    headers: dict


def say(text, **options):
    """Options: `finish` (stop, length, refused), `reasoning`, and `input_`, `cached_` or `output_tokens`."""
    return Answer(text, **options)


def call(name, /, **arguments):
    return calls((name, arguments))


def calls(*pairs, **options):
    """Tool calls from `(name, arguments)` pairs; arguments are a dict or raw text. Options as for `say`."""
    return Answer(calls=pairs, **options)


def raw(body, status=200, headers=None):
    """Exactly these bytes, or this value as JSON."""
    return Raw(body if isinstance(body, bytes) else json.dumps(body).encode(), status, headers or {})


def error(status, message="it failed", headers=None, **fields):
    return raw({"error": {"message": message, **fields}}, status, headers)


def script(*replies):
    """A handler that gives these replies in turn, and then the last one for ever."""
    pending = list(replies)
    return lambda body: pending.pop(0) if len(pending) > 1 else pending[0]


def _reset(wire):
    wire.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    wire.rfile.close()
    wire.connection.close()


def _stall(wire):
    wire.connection.recv(1)  # until the client hangs up


def _drip(wire):
    wire.wfile.write(b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n")
    while not wire.server.owner.closing.wait(0.02):
        wire.wfile.write(b"1\r\n\n\r\n")


def _hang_up(wire):
    wire.wfile.write(b'HTTP/1.1 200 OK\r\ncontent-length: 500\r\n\r\n{"id": "1", ')


OVERFLOW = error(400, "This model's maximum context length is 8192 tokens.", code="context_length_exceeded")
FAULTS = {
    "429": error(429, "Rate limit reached", {"retry-after": "0.05"}),
    "500": error(500, "Internal error"),
    "529": error(529, "Overloaded", type="overloaded_error"),
    "reset": _reset,
    "stall": _stall,
    "drip": _drip,
    "hang-up": _hang_up,
    "cut-off": raw(b'{"choices": [{"message": {"content": "The val'),
    "error-in-200": error(200, "Provider returned error", code=502),
    "malformed": raw({"choices": [], "content": None, "output": None}),
}

VALUE = re.compile(r"[A-Z]{2,}-[A-Z0-9]*\d")


def reading_agent(body, values=VALUE):
    """List the folders, read the files, then quote the lines that match `values`, and fill in any form.

    It knows only what this request holds. For other values: `lambda body: reading_agent(body, pattern)`.
    """
    messages = chat_messages(body)
    if body.get("tools") and (todo := _calls_to_make(messages)):
        return calls(*todo)
    seen = (line for m in messages if m["role"] in ("user", "tool") for line in m["content"].splitlines())
    quoted = dict.fromkeys(line for line in seen if re.search(values, line))
    return say("\n".join([*quoted, *_form_lines(messages, quoted, values)]) or "I found no values.")


def _form_lines(messages, quoted, values):
    """For each `name: ...` line of the last prompt, the value in a quoted line that has the name."""
    prompt = next((m["content"] for m in reversed(messages) if m["role"] == "user"), "")
    for name in re.findall(r"(?m)^(.+): \.\.\.$", prompt) if quoted else ():
        lines = [line for line in quoted if name.lower() in line.lower()]
        yield f"{name}: {re.search(values, lines[-1])[0] if lines else 'unknown'}"


def _calls_to_make(messages):
    """A listing of the top folder at first, and then a call for each listed path that has had none."""
    results = {m["tool_call_id"]: m["content"] for m in messages if m["role"] == "tool"}
    made = {
        (c["function"]["name"], json.loads(c["function"]["arguments"]).get("path")): results[c["id"]]
        for m in messages
        for c in m.get("tool_calls", ())
    }
    if not made:
        return [("list", {"path": "."})]
    listed = "\n".join(text for (name, _), text in made.items() if name == "list")
    todo = []
    for line in filter(None, listed.splitlines()):
        path = re.split(r" \(\d+ files", line)[0]
        name = "list" if path.endswith("/") else "read"
        if (name, path) not in made:
            todo.append((name, {"path": path}))
    return todo


def chat_messages(body):
    """The request's conversation as chat messages with plain text, whichever protocol it came in."""
    messages = [{"role": "system", "content": _text(body["system"])}] if "system" in body else []
    items = body.get("messages") or body["input"]
    if isinstance(items, str):
        items = [{"role": "user", "content": items}]
    for item in items:
        if item.get("type") == "function_call":
            if messages[-1]["role"] != "assistant":
                messages.append({"role": "assistant", "content": ""})
            made = _tool_call(item["call_id"], item["name"], item["arguments"])
            messages[-1].setdefault("tool_calls", []).append(made)
        elif item.get("type") == "function_call_output":
            messages.append(_tool_result(item["call_id"], item["output"]))
        elif "role" in item:
            messages += _split_blocks(item)
    return messages


def _split_blocks(item):
    """A message's tool results as messages of their own, and then whatever else it holds."""
    blocks = item["content"] if isinstance(item.get("content"), list) else []
    results = [_tool_result(b["tool_use_id"], b["content"]) for b in blocks if b["type"] == "tool_result"]
    if results and len(results) == len(blocks):
        return results
    rest = {**item, "content": _text(item.get("content"))}
    if used := [b for b in blocks if b["type"] == "tool_use"]:
        rest["tool_calls"] = [_tool_call(b["id"], b["name"], json.dumps(b["input"])) for b in used]
    return [*results, rest]


def _text(content):
    if isinstance(content, str):
        return content
    return "\n".join(block["text"] for block in content or () if "text" in block)


def _tool_call(call_id, name, arguments):
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def _tool_result(call_id, content):
    return {"role": "tool", "tool_call_id": call_id, "content": _text(content)}


def _is_paired(messages):
    waiting = []
    for message in messages:
        if message["role"] != "tool":
            if waiting:
                return False
            waiting = [c["id"] for c in message.get("tool_calls", ())]
        elif message["tool_call_id"] in waiting:
            waiting.remove(message["tool_call_id"])
        else:
            return False
    return not waiting


def _render(answer, protocol, body, messages):
    """The answer in the protocol's form. Ids and usage follow from the request alone."""
    made = [
        (
            f"call_{answer.turn or len(messages)}_{n}",
            name,
            arguments if isinstance(arguments, str) else json.dumps(arguments),
        )
        for n, (name, arguments) in enumerate(answer.calls)
    ]
    sent = "".join(m["content"] + str(m.get("tool_calls", "")) for m in messages) + str(body.get("tools", ""))
    total = (
        len(sent.encode()) // 4 + 4 * len(messages) if answer.input_tokens is None else answer.input_tokens
    )
    output = answer.output_tokens or len(answer.text.encode(errors="replace")) // 4 + 15 * len(made) + 1
    finish = "calls" if made and answer.finish == "stop" else answer.finish
    answer = replace(answer, calls=made, finish=finish, input_tokens=total, output_tokens=output)
    render = {"chat": _as_chat, "anthropic": _as_anthropic, "responses": _as_responses}[protocol]
    return render(answer, body["model"])


def _as_chat(answer, model):
    message = {"role": "assistant", "content": answer.text or None}
    if answer.reasoning is not None:
        message["reasoning_content"] = answer.reasoning
    if answer.calls:
        message["tool_calls"] = [_tool_call(*one) for one in answer.calls]
    usage = {
        "prompt_tokens": answer.input_tokens,
        "completion_tokens": answer.output_tokens,
        "total_tokens": answer.input_tokens + answer.output_tokens,
    }
    if answer.cached_tokens is not None:
        usage["prompt_tokens_details"] = {"cached_tokens": answer.cached_tokens}
    reason = {"calls": "tool_calls", "refused": "content_filter"}.get(answer.finish, answer.finish)
    choice = {"index": 0, "message": message, "finish_reason": reason}
    return {
        "id": "1",
        "object": "chat.completion",
        "created": 1,
        "model": model,
        "choices": [choice],
        "usage": usage,
    }


def _as_anthropic(answer, model):
    blocks = (
        []
        if answer.reasoning is None
        else [{"type": "thinking", "thinking": answer.reasoning, "signature": "signed"}]
    )
    blocks += [{"type": "text", "text": answer.text}] if answer.text else []
    blocks += [{"type": "tool_use", "id": i, "name": n, "input": json.loads(a)} for i, n, a in answer.calls]
    usage = {
        "input_tokens": answer.input_tokens - (answer.cached_tokens or 0),
        "output_tokens": answer.output_tokens,
        "cache_read_input_tokens": answer.cached_tokens,
    }
    reason = {"stop": "end_turn", "calls": "tool_use", "length": "max_tokens", "refused": "refusal"}[
        answer.finish
    ]
    return {
        "id": "msg_1",
        "model": model,
        "type": "message",
        "role": "assistant",
        "content": blocks,
        "stop_reason": reason,
        "usage": usage,
    }


def _as_responses(answer, model):
    items = []
    if answer.reasoning is not None:
        summary = [{"type": "summary_text", "text": answer.reasoning}]
        items.append(
            {
                "type": "reasoning",
                "id": f"rs_{answer.turn or 1}",
                "summary": summary,
                "encrypted_content": "sealed",
            }
        )
    if answer.text:
        content = [{"type": "output_text", "text": answer.text, "annotations": []}]
        items.append(
            {
                "type": "message",
                "id": f"msg_{answer.turn or 1}",
                "role": "assistant",
                "status": "completed",
                "content": content,
            }
        )
    items += [
        {"type": "function_call", "id": f"fc_{i}", "call_id": i, "name": n, "arguments": a}
        for i, n, a in answer.calls
    ]
    reason = {"length": "max_output_tokens", "refused": "content_filter"}.get(answer.finish)
    return {
        "id": f"resp_{answer.turn or 0}_{len(answer.calls)}",
        "object": "response",
        "created_at": 1,
        "model": model,
        "status": "incomplete" if reason else "completed",
        "incomplete_details": reason and {"reason": reason},
        "error": None,
        "output": items,
        "usage": {
            "input_tokens": answer.input_tokens,
            "output_tokens": answer.output_tokens,
            "total_tokens": answer.input_tokens + answer.output_tokens,
            "input_tokens_details": {"cached_tokens": answer.cached_tokens},
        },
    }


class ModelServer:
    """`requests`, `bodies` (bytes), `headers` and `paths` list what came, failed attempts included.

    `peak` is the most calls in flight at once, `connections` counts those opened, and `injected` counts
    faults by name. `latency` is the seconds that each answer takes.
    """

    def __init__(
        self, handler=reading_agent, *, latency=0.0, fault_rate=0.0, faults=tuple(FAULTS), seed=0, port=0
    ):
        self.handler, self.latency, self.fault_rate, self.faults = handler, latency, fault_rate, faults
        self.requests, self.bodies, self.headers, self.paths = [], [], [], []
        self.in_flight = self.peak = self.connections = 0
        self.injected = Counter()
        self.closing = threading.Event()
        self._random, self._lock = random.Random(seed), threading.Lock()
        self._open, self._crashes = set(), []
        self._http = _Http(("127.0.0.1", port), _Wire)
        self._http.owner = self
        self.port = self._http.server_port
        self.url = f"http://127.0.0.1:{self.port}/v1"

    def model(self, name="mock", protocol="chat", **settings):
        """A client for this server. `f"mock@{server.url}"` is the same as a string."""
        return PROTOCOLS[protocol](name, base_url=self.url, **settings)

    def __enter__(self):
        threading.Thread(target=self._http.serve_forever, args=(0.005,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self._http.shutdown()
        self._http.server_close()
        for connection in list(self._open):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        if self._crashes:
            raise self._crashes[0]

    def _reply(self, path, headers, content):
        body = json.loads(content)
        with self._lock:
            self.requests.append(body)
            self.bodies.append(content)
            self.headers.append({name.lower(): value for name, value in headers.items()})
            self.paths.append(path)
            if self._random.random() < self.fault_rate:
                self.injected[name := self._random.choice(self.faults)] += 1
                return FAULTS[name]
            self.in_flight += 1
            self.peak = max(self.peak, self.in_flight)
        try:
            return self._answer(path.partition("?")[0], body)
        except Exception as crash:
            self._crashes.append(crash)
            return error(400, f"the test's handler raised {crash!r}")
        finally:
            with self._lock:
                self.in_flight -= 1

    def _answer(self, path, body):
        protocol = next((name for end, name in _PATHS.items() if path.endswith(end)), None)
        if protocol is None:
            return error(404, "Not found")
        if not _is_paired(messages := chat_messages(body)):
            return error(
                400, "Each tool call must be followed by its result, and each result follow its call"
            )
        self.closing.wait(self.latency)
        reply = self.handler(body)
        reply = say(reply) if isinstance(reply, str) else reply
        return raw(_render(reply, protocol, body, messages)) if isinstance(reply, Answer) else reply


class _Http(ThreadingHTTPServer):
    request_queue_size = 256

    def server_bind(self):
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self.socket.bind(self.server_address)  # the stock method also looks up the host's name
        self.server_port = self.socket.getsockname()[1]


class _Wire(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        owner = self.server.owner
        with owner._lock:
            owner.connections += 1
            owner._open.add(self.connection)
        with suppress(OSError):  # the client hung up
            super().handle()
        owner._open.discard(self.connection)

    def do_POST(self):
        content = self.rfile.read(length := int(self.headers["content-length"]))
        if len(content) < length:
            raise ConnectionAbortedError
        reply = self.server.owner._reply(self.path, self.headers, content)
        if callable(reply):
            self.close_connection = True
            reply(self)
            return
        headers = {"content-type": "application/json", "content-length": len(reply.body), **reply.headers}
        head = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        self.wfile.write(f"HTTP/1.1 {reply.status} -\r\n{head}\r\n".encode() + reply.body)

    def log_message(self, *_):
        pass
