import base64
import json
import logging
import traceback

import cloudpickle
import pytest

from compressbench.errors import ConfigError, ModelAccessError, ModelError
from compressbench.models.openai_chat import OpenAIChat
from compressbench.models.resolve import resolve_model
from compressbench.scrub import secrets_in
from tests.models.calling import ask
from tests.support.server import PROTOCOLS, ModelServer, calls, error, raw, script

KEY = "sk-made/up-0123456789"
pytestmark = pytest.mark.usefixtures("no_backoff")


def everything_in(error):
    """All that a traceback or a debugger could show, hidden context included."""
    shown = "".join(traceback.format_exception(error)) + repr(error.args)
    return shown + "".join(everything_in(link) for link in (error.__cause__, error.__context__) if link)


@pytest.mark.parametrize(
    "echo",
    [
        error(401, f"Incorrect key {KEY}"),
        error(200, f"Bad {KEY}", code=502),
        error(400, "x" * 290 + KEY),
        raw(json.dumps({"error": KEY}).replace("/", "\\/").encode(), 400),
        raw({KEY: 1}, 400),
        raw(f"<p>{KEY}</p>".encode(), 502),
        raw(f'{{"choices": "{KEY}'.encode()),
        raw(b"", 302, {"location": f"/login?key={KEY}"}),
        lambda wire: wire.wfile.write(f"NOT HTTP {KEY}\r\n\r\n".encode()),
    ],
)
def test_an_echoed_key_reaches_no_error(echo, caplog):
    caplog.set_level(logging.INFO)
    with ModelServer(script(echo)) as server, pytest.raises(ModelError) as caught:
        ask(server.model(api_key=KEY, retries=1))
    assert KEY[:7] not in everything_in(caught.value) + caplog.text


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_an_echoed_key_reaches_no_answer(protocol):
    with ModelServer(script(calls(("read", {"path": KEY}), text=f"It is {KEY}.", reasoning=KEY))) as server:
        reply = ask(server.model(protocol=protocol, api_key=KEY))
    assert reply.message.text == "It is [key]."
    assert KEY.encode() not in cloudpickle.dumps(reply)


@pytest.mark.parametrize("dummy", ["x", "EMPTY", "ollama", "not-needed"])
def test_a_dummy_key_garbles_nothing(dummy):
    with ModelServer(script(f"next: {dummy}")) as server:
        model = server.model(api_key=dummy)
        assert (ask(model).message.text, model.secrets()) == (f"next: {dummy}", ())


@pytest.mark.parametrize("pasted", [f"{KEY}\n", f" {KEY}\r\n", f"\ufeff{KEY}", f'"{KEY}"'])
def test_a_key_as_it_is_pasted(pasted):
    with ModelServer(script("ok")) as server:
        ask(server.model(api_key=pasted))
    assert server.headers[0]["authorization"] == f"Bearer {KEY}"


@pytest.mark.parametrize("odd", [f"{KEY}\nmore", f"{KEY}…", f"{KEY}\x00"])
def test_a_key_that_cannot_be_sent_is_refused_unseen(odd):
    with ModelServer() as server:
        with pytest.raises(ModelAccessError, match="paste it again") as as_key:
            ask(server.model(api_key=odd))
        with pytest.raises(ConfigError, match="headers") as as_header:
            server.model(headers={"api-key": odd})
    assert KEY not in everything_in(as_key.value) + everything_in(as_header.value)


def test_secrets_in_the_address_and_headers_are_used_and_never_shown(caplog):
    caplog.set_level(logging.INFO)
    hidden = ["pass-123456", "query-123456", "header-123456", "body-123456"]
    with ModelServer(script(" ".join(hidden[:3]))) as server:
        address = server.url.replace("//", "//me:pass-123456@") + "?key=query-123456&api-version=1"
        model = OpenAIChat(
            "m", base_url=address, headers={"X-Token": "header-123456"}, extra_body={"api_key": "body-123456"}
        )
        assert ask(model).message.text == "[key] [key] [key]"
    assert server.paths == ["/v1/chat/completions?key=query-123456&api-version=1"]
    assert server.headers[0]["authorization"] == f"Basic {base64.b64encode(b'me:pass-123456').decode()}"
    assert "/chat/completions" in caplog.text
    assert "123456" not in caplog.text
    shown = f"{model!r} {model.label} {model.identity()}"
    assert not [secret for secret in [*hidden, "127.0.0.1"] if secret in shown]


def test_a_makers_key_goes_only_to_its_own_address(monkeypatch):
    for maker in ("OPENAI", "ANTHROPIC", "DEEPSEEK"):
        monkeypatch.setenv(f"{maker}_API_KEY", f"{maker}-123456")
    with ModelServer(script("ok")) as server:
        for prefix in ("", "openai:", "anthropic:", "deepseek:"):
            ask(resolve_model(f"{prefix}m@{server.url}"))
        assert "123456" not in str(server.headers)

        monkeypatch.setenv("DEEPSEEK_BASE_URL", server.url)
        monkeypatch.setenv("COMPRESSBENCH_API_KEY", "custom-123456")
        ask(resolve_model("deepseek:m"))
        ask(resolve_model(f"m@{server.url}"))
    assert [sent["authorization"] for sent in server.headers[-2:]] == [
        "Bearer DEEPSEEK-123456",
        "Bearer custom-123456",
    ]


@pytest.mark.parametrize(
    ("address", "gets_key"),
    [
        ("https://api.deepseek.com/v1", True),
        ("https://API.deepseek.com:443/anthropic", True),
        ("http://api.deepseek.com", False),
        ("https://api.deepseek.com.invalid", False),
        ("https://api.deepseek.com@host.invalid", False),
    ],
)
def test_which_addresses_are_the_makers(monkeypatch, address, gets_key):
    monkeypatch.setenv("DEEPSEEK_API_KEY", KEY)
    model = OpenAIChat("m", base_url=address)  # never called
    assert (KEY in model.secrets(), model.label) == (gets_key, "deepseek:m" if gets_key else "custom:m")
    assert KEY.encode() not in cloudpickle.dumps(model)


@pytest.mark.parametrize("name", ["X-Api-Key-Prod", "Authentication", "accessKeyId", "x-bearer", "hmacsig"])
def test_a_header_or_query_named_like_a_secret_is_one(name):
    model = OpenAIChat("m", base_url=f"http://127.0.0.1/v1?{name}=query-123456", headers={name: KEY})
    assert set(model.secrets()) == set(secrets_in(model)) == {KEY, "query-123456"}


@pytest.mark.parametrize(
    "wrong",
    [
        {"name": f"m@https://host/{KEY}"},
        {"base_url": KEY},
        {"api_key": KEY.encode()},
        {"headers": [("x-team", KEY)]},
        {"extra_body": {"code": {KEY}}},
    ],
)
def test_a_wrong_setting_that_can_hold_a_key_is_not_repeated(wrong):
    with pytest.raises(ConfigError, match=next(iter(wrong))) as caught:
        OpenAIChat(**{"name": "m", **wrong})
    assert KEY not in "".join(traceback.format_exception(caught.value))
