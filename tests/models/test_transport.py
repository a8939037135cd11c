import asyncio
import gc
import gzip
import socket
import ssl
import sys
import threading

import httpx
import pytest
import trustme
import zstandard

import compressbench as cb
from compressbench.blocking import collecting_rarely, in_thread
from compressbench.errors import ContextOverflowError, ModelAccessError, ModelError
from compressbench.models import http, transport
from compressbench.models.base import Request
from compressbench.models.openai_chat import OpenAIChat
from compressbench.models.transport import connections
from tests.dsh.stand_ins import chat_stream, messages_stream
from tests.models.calling import HELLO, ask, ask_many
from tests.support.server import FAULTS, OVERFLOW, PROTOCOLS, ModelServer, error, raw, script

pytestmark = pytest.mark.usefixtures("no_backoff")
REQUEST = Request([HELLO])


@pytest.mark.parametrize("fault", FAULTS)
def test_each_fault_is_retried_with_the_same_bytes(fault):
    hangs = fault in ("stall", "drip")
    with ModelServer(script(FAULTS[fault], "ok")) as server:
        reply = ask(server.model(timeout=0.3 if hangs else None))
    assert reply.message.text == "ok"
    assert reply.retries >= 1
    assert ["sent again" in note for note in reply.notes] == [True] * hangs
    assert len(set(server.bodies)) == 1
    assert reply.waited >= (0.3 if hangs else 0.05 if fault == "429" else 0)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_no_malformed_body_is_taken_for_an_answer(protocol):
    odd = [b"", b"\n\n", b"\xff\xfe\x00", b"[" * 100_000, None, 5, "text", [], {}, {"choices": [{}]}]
    odd += [{"choices": [{"message": item}], "content": [item], "output": [item]} for item in (5, None, [1])]
    odd += [
        {"choices": [{"message": {"tool_calls": [5]}}], "content": [{"type": "tool_use"}], "output": [{}]}
    ]
    with ModelServer(script("first", *map(raw, odd), "ok")) as server:
        _, reply = ask_many(server.model(protocol=protocol, retries=len(odd)), 2)
    assert (reply.message.text, reply.retries) == ("ok", len(odd))


@pytest.mark.parametrize(
    ("reply", "kind", "words", "attempts"),
    [
        (error(401, "Who are you?"), ModelAccessError, "key was refused .HTTP 401: Who are you", 1),
        (error(402, "Insufficient Balance"), ModelAccessError, "out of money", 1),
        (error(404, "No model x"), ModelAccessError, "no such model", 1),
        (error(429, "Later", {"retry-after": 86_400}), ModelAccessError, "1,440 minutes", 1),
        (raw(b"<!doctype html><title>Home</title>"), ModelAccessError, "web page", 3),
        (OVERFLOW, ContextOverflowError, "does not fit", 1),
        (error(400, "Bad field"), ModelError, "Bad field", 1),
        (error(500, "Broken"), ModelError, "Broken.*attempt 11", 11),
    ],
)
def test_final_failures_name_their_cause_and_no_address(reply, kind, words, attempts):
    with ModelServer(script(reply)) as server, pytest.raises(ModelError, match=words) as caught:
        ask(server.model())
    assert (type(caught.value), len(server.requests)) == (kind, attempts)
    assert "127.0.0.1" not in str(caught.value)


@pytest.mark.parametrize("fault", ["429", "500"])
def test_no_retries_means_one_attempt(fault):
    with ModelServer(script(FAULTS[fault])) as server, pytest.raises(ModelError):
        ask(server.model(retries=0))
    assert len(server.requests) == 1


def test_an_address_where_nothing_answers_stops_the_study():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        with pytest.raises(ModelAccessError, match="nothing answers"):
            ask(OpenAIChat("m", base_url=f"http://127.0.0.1:{held.getsockname()[1]}/v1"))


def test_https_to_a_plain_server_says_that_tls_failed():
    def refuse(listener):
        for _ in range(3):
            with listener.accept()[0] as connection:
                connection.recv(65_536)
                connection.sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n")

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=refuse, args=(listener,), daemon=True).start()
        with pytest.raises(ModelAccessError, match="TLS failed"):
            ask(OpenAIChat("m", base_url=f"https://127.0.0.1:{listener.getsockname()[1]}/v1"))


def test_certificates_are_checked_and_each_study_reads_ssl_cert_file_anew(monkeypatch, tmp_path):
    def ask_anew():
        return ask(OpenAIChat("m", base_url=server.url.replace("http:", "https:"))).message.text

    for name in ("SSL_CERT_FILE", "SSL_CERT_DIR"):
        monkeypatch.delenv(name, raising=False)
    authority, file = trustme.CA(), str(tmp_path / "authority.pem")
    authority.cert_pem.write_to_path(file)
    authority.issue_cert("127.0.0.1").configure_cert(tls := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER))
    server = ModelServer(script("ok"))
    server._http.socket = tls.wrap_socket(server._http.socket, server_side=True)
    with server:
        with pytest.raises(ModelAccessError, match="CERTIFICATE_VERIFY_FAILED"):
            ask_anew()
        monkeypatch.setenv("SSL_CERT_FILE", file)
        assert ask_anew() == "ok"
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "absent.pem"))
        with pytest.raises(ModelAccessError, match="SSL_CERT_FILE"):
            ask_anew()


def test_a_server_that_restarts_is_waited_for(monkeypatch):
    restarted = []

    def restart_at_the_fifth_attempt(attempt):
        if attempt == 5:
            restarted.append(ModelServer(script("back"), port=first.port).__enter__())
        return 0

    async def study():
        async with connections():
            with first:
                await first.model().complete(REQUEST)
            return await first.model().complete(REQUEST)

    first = ModelServer(script("ok"))
    monkeypatch.setattr(transport, "backoff", restart_at_the_fifth_attempt)
    reply = asyncio.run(study())
    restarted[0].__exit__()
    assert (reply.message.text, reply.retries) == ("back", 5)


def test_sustained_rate_limits_slow_the_study_down_and_fail_nothing():
    def two_at_a_time(body):
        if not seats.acquire(blocking=False):
            return error(429, "Too many", {"retry-after-ms": 10})
        server.closing.wait(0.01)
        seats.release()
        return "ok"

    seats = threading.Semaphore(2)
    with ModelServer(two_at_a_time) as server:
        replies = ask_many(server.model(retries=1), 60, at_once=30)
    assert [reply.message.text for reply in replies] == ["ok"] * 60
    assert 60 < len(server.requests) < 150


def test_rate_limits_use_up_no_retries_but_do_not_go_on_for_ever(monkeypatch):
    with ModelServer(script(*[error(429)] * 30, "ok", error(429))) as server:
        assert ask(server.model(retries=1)).retries == 30
        monkeypatch.setattr(transport, "LONGEST_RATE_LIMIT", 0.05)
        with pytest.raises(ModelAccessError, match="no call gets through"):
            ask(server.model())


def test_by_default_a_slow_call_is_given_up_and_never_sent_again(monkeypatch):
    with ModelServer(script(*["ok"] * 20, FAULTS["stall"], "ok")) as server:
        monkeypatch.setattr(http, "DEFAULT_TIMEOUT", 1.0)
        *_, slow, after = ask_many(server.model(), 22)
    assert (type(slow), after.message.text, len(server.requests)) == (ModelError, "ok", 22)
    assert "not sent again" in str(slow)


USAGE = {"prompt_tokens": 900, "completion_tokens": 7, "input_tokens": 900, "output_tokens": 7}
BILLED = [
    ("chat", {"choices": [{"message": {"content": "Th"}, "finish_reason": "insufficient_system_resource"}]}),
    ("chat", {"choices": [{"error": {"code": 502}}]}),
    ("responses", {"status": "failed", "output": []}),
    *((protocol, {"error": {"code": 502}}) for protocol in PROTOCOLS),
    *((protocol, {"choices": [], "content": None, "output": None}) for protocol in PROTOCOLS),
]


@pytest.mark.parametrize(("protocol", "body"), BILLED)
def test_each_billed_failure_is_reported_before_the_next_attempt(protocol, body):
    def on_wasted(usage):
        wasted.append((usage.input_tokens, usage.output_tokens, len(server.requests)))

    wasted, billed = [], raw({**body, "usage": USAGE})
    with ModelServer(script(billed, error(500), "ok", billed)) as server:
        ask(server.model(protocol=protocol), on_wasted=on_wasted)
        with pytest.raises(ModelError):
            ask(server.model(protocol=protocol, retries=1), on_wasted=on_wasted)
    assert wasted == [(900, 7, 1), (900, 7, 4), (900, 7, 5)]


def test_an_overflow_that_was_billed_is_reported():
    wasted, body = [], {"content": [], "stop_reason": "model_context_window_exceeded", "usage": USAGE}
    with ModelServer(script(raw(body))) as server, pytest.raises(ContextOverflowError):
        ask(server.model(protocol="anthropic"), on_wasted=wasted.append)
    assert [usage.input_tokens for usage in wasted] == [900]


class Stop(BaseException):
    pass


@pytest.mark.parametrize("raised", [Stop(), KeyError("cap")])
def test_what_on_wasted_raises_ends_the_call(raised):
    def on_wasted(usage):
        raise raised

    with ModelServer(script(raw({"usage": USAGE}))) as server, pytest.raises(type(raised)) as caught:
        ask(server.model(), on_wasted=on_wasted)
    assert (caught.value, len(server.requests)) == (raised, 1)


def test_an_answer_with_unreadable_usage_is_not_bought_again():
    with ModelServer(script(raw({"choices": [{"message": {"content": "ok"}}], "usage": "n/a"}))) as server:
        reply = ask(server.model())
    assert (reply.message.text, reply.usage.input_tokens, len(server.requests)) == ("ok", None, 1)


@pytest.mark.parametrize(
    ("reply", "words", "most"),
    [
        (chat_stream("Hi."), "streams its replies", 8),
        (messages_stream("Hi."), "streams its replies", 8),
        (raw(b": keep-alive\r\n\r\ndata: {}\r\n\r\n"), "streams its replies", 8),
        (error(400, "Stream must be set to true"), "streams its replies", 8),
        (raw(b'{"message": "H"}\n{"message": "i"}\n'), "not in this API's form", 14),
        (raw({"text": "Hi."}), "not in this API's form", 14),
        (raw(b"{}", headers={"content-encoding": "gzip"}), "connection broke", 14),
        (FAULTS["hang-up"], "connection broke", 14),
    ],
)
def test_a_server_that_can_never_be_read_stops_the_study_soon(reply, words, most):
    scenario = cb.scenarios.large_read(size=3000)
    with ModelServer(script(reply)) as server, pytest.raises(ModelAccessError, match=words):
        cb.compare(scenario, cb.LineReducer(), model=server.model(), repetitions=50, progress=False)
    assert len(server.requests) <= most


def test_a_bad_start_stops_nothing_while_an_answer_is_on_its_way():
    def slow_first(body):
        if first.acquire(blocking=False):
            server.closing.wait(0.3)
            answered.set()
        return "ok" if answered.is_set() else FAULTS["malformed"]

    first, answered = threading.Lock(), threading.Event()
    with ModelServer(slow_first) as server:
        assert [reply.message.text for reply in ask_many(server.model(), 8, at_once=8)] == ["ok"] * 8


@pytest.mark.parametrize(
    "reply", ["x" * 2**20, raw(gzip.compress(b" " * 2**21), headers={"content-encoding": "gzip"})], ids=type
)
def test_a_reply_past_the_size_limit_is_refused(monkeypatch, reply):
    monkeypatch.setattr(http, "MAX_REPLY_BYTES", 2**20)
    with ModelServer(script(reply)) as server, pytest.raises(ModelError, match="over 1 MiB"):
        ask(server.model())


@pytest.mark.parametrize(
    ("encoding", "body"),
    [("zstd", zstandard.compress(b"{}")), ("gzip, gzip", gzip.compress(gzip.compress(b"{}")))],
    ids=["zstd", "twice"],
)
def test_an_encoding_that_could_outgrow_the_size_limit_is_not_unpacked(encoding, body):
    reply = raw(body, headers={"content-encoding": encoding})
    with ModelServer(script(reply)) as server, pytest.raises(ModelError, match="not asked for"):
        ask(server.model())


def test_sent_requests_are_freed_without_a_garbage_collection():
    def requests_alive():
        return sum(type(one) is httpx.Request for one in gc.get_objects())

    gc.collect()
    before = requests_alive()
    with ModelServer(script("ok")) as server, collecting_rarely():
        ask_many(server.model(), 20)
        assert requests_alive() == before


def test_a_cookie_is_not_sent_back():
    with ModelServer(script(error(500, headers={"set-cookie": "id=1"}), "ok")) as server:
        ask(server.model())
    assert ["cookie" in sent for sent in server.headers] == [False, False]


def test_a_study_opens_one_connection_for_each_call_in_flight():
    with ModelServer(script("ok")) as server:
        ask_many(server.model(), 20, at_once=4)
    assert (len(server.requests), server.connections) == (20, 4)


def test_connections_nest_and_stay_on_their_own_loop():
    async def study(model):
        async with connections():
            await model.complete(REQUEST)
            async with connections():
                await model.complete(REQUEST)
            await in_thread(lambda: ask(model))
            await model.complete(REQUEST)

    with ModelServer(script("ok")) as server:
        asyncio.run(study(server.model()))
    assert (len(server.requests), server.connections) == (4, 2)


def test_a_cancelled_call_is_not_retried_and_frees_its_place():
    async def study(model):
        async with connections():
            stalled = asyncio.create_task(model.complete(REQUEST))
            await in_thread(arrived.wait)
            stalled.cancel()
            await asyncio.wait([stalled])
            return stalled, await model.complete(REQUEST)

    def stall_once(body):
        first = not arrived.is_set()
        arrived.set()
        return FAULTS["stall"] if first else "ok"

    arrived = threading.Event()
    with ModelServer(stall_once) as server:
        stalled, reply = asyncio.run(study(server.model()))
    assert (stalled.cancelled(), reply.message.text, len(server.requests)) == (True, "ok", 2)


def test_a_redirect_is_not_followed():
    with ModelServer() as elsewhere:
        moved = raw(b"", 307, {"location": f"{elsewhere.url}/chat/completions"})
        with ModelServer(script(moved)) as server, pytest.raises(ModelAccessError, match="redirects"):
            ask(server.model(api_key="key-123456"))
    assert elsewhere.connections == 0


def test_no_proxy_names_the_hosts_that_are_called_directly(monkeypatch):
    with ModelServer() as proxy, ModelServer(script("ok")) as server:
        monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{proxy.port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        assert ask(server.model()).message.text == "ok"
    assert proxy.connections == 0


def test_a_proxy_that_cannot_be_used_stops_the_study_and_is_not_quoted(monkeypatch):
    with ModelServer() as server:
        monkeypatch.setenv("all_proxy", f"ftp://me:hunter22@127.0.0.1:{server.port}")
        with pytest.raises(ModelAccessError, match="ALL_PROXY") as caught:
            ask(server.model())
    assert "hunter22" not in str(caught.value)


def test_an_http_proxy_gets_the_whole_address_and_its_login(monkeypatch):
    with ModelServer(script("by proxy")) as proxy, ModelServer() as server:
        monkeypatch.setenv("http_proxy", f"http://me:word@127.0.0.1:{proxy.port}")
        assert ask(server.model()).message.text == "by proxy"
    assert (proxy.paths, server.connections) == ([f"{server.url}/chat/completions"], 0)
    assert proxy.headers[0]["proxy-authorization"] == "Basic bWU6d29yZA=="


def test_a_socks_proxy_without_its_package_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "socksio", None)
    with ModelServer() as server:
        monkeypatch.setenv("all_proxy", f"socks5://127.0.0.1:{server.port}")
        with pytest.raises(ModelAccessError, match=r"httpx\[socks\]"):
            ask(server.model())


def test_a_socks_proxy_carries_calls(monkeypatch):
    pytest.importorskip("socksio")

    def greet_then_serve(listener):
        with listener.accept()[0] as connection:
            connection.recv(64)
            connection.sendall(b"\5\0")
            asked_ports.append(int.from_bytes(connection.recv(64)[-2:]))
            connection.sendall(b"\5\0\0\1" + bytes(6))
            server._http.finish_request(connection, ("127.0.0.1", 0))

    asked_ports = []
    with ModelServer(script("ok")) as server, socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        monkeypatch.setenv("all_proxy", f"socks5h://127.0.0.1:{listener.getsockname()[1]}")
        with pytest.raises(ModelAccessError, match="its proxy"):
            ask(server.model())
        listener.listen()
        threading.Thread(target=greet_then_serve, args=(listener,), daemon=True).start()
        assert (ask(server.model()).message.text, asked_ports) == ("ok", [server.port])


def test_a_long_request_and_a_compressed_reply_arrive_whole():
    text, answer = "é\n" * 2**20, b'{"choices": [{"message": {"content": "ok"}}]}'
    with ModelServer(script(raw(gzip.compress(answer), headers={"content-encoding": "gzip"}))) as server:
        assert ask(server.model(), cb.Message("user", text)).message.text == "ok"
    assert server.requests[0]["messages"][0]["content"] == text
