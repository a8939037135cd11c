"""Models named by their route in DSH's settings."""

import asyncio
import json

import cloudpickle
import pytest

import compressbench as cb
from compressbench.errors import ConfigError, ContextOverflowError, FileError, ModelAccessError
from compressbench.models import transport
from compressbench.models.base import Request
from compressbench.models.resolve import resolve_model
from compressbench.scenarios.workspace import TOOLS
from tests.dsh.stand_ins import SUMMARY, agent, chat_stream, messages_stream, notes, play
from tests.support.server import OVERFLOW, ModelServer, error, script

pytestmark = pytest.mark.extras

KEY = "sk-saved-123456"
HELLO = Request([cb.Message("system", "Be brief."), cb.Message("user", "Hello")])
UNUSED = "http://127.0.0.1:9/v1"


def write(file, text):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(("\ufeff" + text.replace("\n", "\r\n")).encode())


def route(home, settings, *, name="gateway", profile="web"):
    rows = "- id: other\n  disabled: !!js 1 > 2\n"
    rows += f"- id: llm-pi-ai\n  config:\n    providers:\n      {name}: {settings}"
    write(home / "profiles" / profile / "cordis.patch.yml", rows)
    write(home / ".credentials.yaml", f"version: 1\nrefs:\n  MY_KEY: {KEY}")


def plain(url, api="openai-completions", more=""):
    return (
        f"{{api: {api}, baseURL: '{url}', apiKeyEnv: MY_KEY, models: [{{id: org/m:1, maxTokens: 99}}]{more}}}"
    )


def ask(model, request=HELLO):
    return asyncio.run(resolve_model(model).complete(request))


@pytest.mark.parametrize(
    ("api", "path"),
    [
        ("openai-completions", "chat/completions"),
        ("openai-responses", "responses"),
        ("anthropic-messages", "messages"),
    ],
)
def test_a_plain_route_uses_our_own_client(home, monkeypatch, api, path):
    monkeypatch.setenv("MY_KEY", "sk-stale-123456")
    with ModelServer(script("Hi.")) as server:
        route(home, plain(server.url, api, ", headers: {x-team: off}"))
        model = resolve_model("dsh:gateway/org/m:1")
        assert ask(cloudpickle.loads(pickled := cloudpickle.dumps(model))).message.text == "Hi."
    assert (server.paths, server.requests[0]["model"], model.label) == (
        [f"/v1/{path}"],
        "org/m:1",
        "gateway:org/m:1",
    )
    assert 99 in server.requests[0].values()
    assert KEY in str(server.headers[0])
    assert server.headers[0]["x-team"] == "off"
    assert model.secrets() == (KEY,)
    assert KEY not in f"{model!r} {model.identity()} {pickled}"


def test_older_settings_serve_the_harness_and_stay_untouched(home, monkeypatch):
    monkeypatch.setenv("MY_KEY", KEY)
    with ModelServer(agent) as server:
        write(home / "settings.yaml", f"llm-pi-ai:\n  providers:\n    old: {plain(server.url)}")
        episode = play("dsh:old/org/m:1")
    assert (episode.status, episode.session.calls[0].model) == ("completed", "old:org/m:1")
    assert [file.name for file in home.iterdir()] == ["settings.yaml"]


def test_a_route_is_an_agent_and_a_summarizer(home):
    long = [{"role": role, "content": "words " * 500} for role in ("user", "assistant") * 4]
    with ModelServer() as server:
        route(home, plain(server.url))
        assert cb.compare(notes(), cb.LineReducer(), model="dsh:gateway/m").runs.fact_coverage[0] == 1
        server.handler = script(SUMMARY)
        assert cb.Squeeze(summarizer="dsh:gateway/m").apply(cb.Session.from_messages(long), 2500).spans > 0


def test_a_catalogue_route_goes_through_the_runtime(home):
    replies = script(
        error(500),
        chat_stream("", ("read", {"path": "a.md"})),
        chat_stream("Hi."),
        OVERFLOW,
        error(401, f"{KEY} is wrong"),
    )
    with ModelServer(replies) as server:
        route(home, f"{{baseURL: '{server.url}', apiKeyEnv: MY_KEY, models: [{{id: m}}]}}", name="groq")
        first = ask("dsh:groq/m", Request(HELLO.messages, [TOOLS["read"]], max_tokens=50))
        result = cb.Message("tool", "text", tool_call_id=first.message.tool_calls[0].id)
        second = ask("dsh:groq/m", Request([*HELLO.messages, first.message, result]))
        with pytest.raises(ContextOverflowError):
            ask("dsh:groq/m")
        with pytest.raises(ModelAccessError, match=r"\[key\] is wrong"):
            ask("dsh:groq/m")
    assert (first.retries, json.loads(first.message.tool_calls[0].arguments)) == (1, {"path": "a.md"})
    assert (second.message.text, second.usage.input_tokens, second.usage.cache_read_tokens) == ("Hi.", 90, 60)
    assert server.requests[1]["tools"][0]["function"]["name"] == "read"
    assert [message["content"] for message in server.requests[2]["messages"][::3]] == ["Be brief.", "text"]
    assert server.headers[0]["authorization"] == f"Bearer {KEY}"


def test_a_runtime_route_is_retried_like_any_other_and_reports_what_it_wasted(home, monkeypatch):
    monkeypatch.setattr(transport, "backoff", lambda attempt: 0.0)
    wasted = []
    with ModelServer(script(chat_stream(""), *[error(429)] * 12, chat_stream("Hi."))) as server:
        route(home, f"{{baseURL: '{server.url}', apiKeyEnv: MY_KEY, models: [{{id: m}}]}}", name="groq")
        reply = ask("dsh:groq/m", Request(HELLO.messages, on_wasted=wasted.append))
    assert (reply.message.text, reply.retries, len(server.requests)) == ("Hi.", 13, 14)
    assert [(usage.input_tokens, usage.output_tokens) for usage in wasted] == [(90, 7)]


def test_deepseeks_own_route_uploads_nothing(home, monkeypatch):
    monkeypatch.setenv("DEEPSEEK_API_KEY", KEY)
    assert cb.dsh.model("deepseek-official:deepseek-flash").label == "deepseek:deepseek-flash"
    with ModelServer(script(messages_stream("Hi."))) as server:
        address = server.url.removesuffix("/v1")
        write(
            home / "cordis.patch.yml",
            f"- {{id: llm-deepseek, config: {{baseURL: '{address}', reasoningEffort: off}}}}",
        )
        assert ask("dsh:deepseek-official/deepseek-flash").message.text == "Hi."
    assert server.requests[0]["thinking"] == {"type": "disabled"}
    assert not [field for field in server.requests[0] if field.startswith("dsh")]


@pytest.mark.parametrize("expression", ["!!js 'process.exit(1)'", "{__jsExpr: 'process.exit(1)'}"])
def test_javascript_is_refused(home, expression):
    route(home, plain(UNUSED, more=f", compat: {{supportsStore: {expression}}}"))
    with pytest.raises(ConfigError, match="sets compat with !!js"):
        cb.dsh.model("gateway/m")


def test_profiles_must_agree_and_the_home_patch_wins(home):
    route(home, plain(UNUSED))
    route(home, plain(f"{UNUSED}/other"), profile="sdk")
    with pytest.raises(ConfigError, match="sdk, web set the route 'gateway' differently"):
        cb.dsh.model("gateway/m")
    assert cb.dsh.model("gateway/m", profile="web").settings["baseURL"] == UNUSED
    write(home / "cordis.patch.yml", f"- {{id: llm-pi-ai, config: {{providers: {{mine: {plain(UNUSED)}}}}}}}")
    with pytest.raises(ConfigError, match="no model route 'gateway'; it has deepseek-official, mine"):
        cb.dsh.model("gateway/m")


def test_bad_files_name_their_cause_and_no_key(home):
    route(home, plain(UNUSED))
    model = cb.dsh.model("gateway/m")
    write(home / ".credentials.yaml", f"refs:\n  MY_KEY: {KEY}: [")
    with pytest.raises(FileError, match=r"credentials\.yaml is not valid YAML \(line 2\)$"):
        model.check()
    (home / ".credentials.yaml").unlink()
    with pytest.raises(ModelAccessError, match="needs a key: save MY_KEY"):
        model.check()
    write(home / "cordis.patch.yml", "- just text")
    with pytest.raises(FileError, match="not in a form that DSH reads"):
        cb.dsh.model("gateway/m")
    with pytest.raises(ConfigError, match="ROUTE/MODEL"):
        resolve_model("dsh:gateway")
