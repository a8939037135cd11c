import json
import subprocess
import sys
from dataclasses import replace

import pytest

from compressbench.errors import ConfigError, ModelAccessError
from compressbench.models.ideal import IdealReader
from compressbench.models.openai_chat import OpenAIChat
from compressbench.models.providers import PROVIDERS
from compressbench.models.resolve import resolve_model
from tests.models.calling import ask
from tests.support.server import ModelServer, script

URL = "http://127.0.0.1:8080/v1"  # never called


@pytest.mark.parametrize(
    ("spec", "kind", "label"),
    [
        ("deepseek:deepseek-flash", "OpenAIChat", "deepseek:deepseek-flash"),
        (" OpenAI: gpt-6-luna\n", "OpenAIResponses", "openai:gpt-6-luna"),
        ("anthropic:claude-haiku-4-5", "AnthropicMessages", "anthropic:claude-haiku-4-5"),
        ("openrouter:qwen/qwen3:free", "OpenAIChat", "openrouter:qwen/qwen3:free"),
        ("gemini:gemini-3-flash", "OpenAIChat", "gemini:gemini-3-flash"),
        ("ollama:granite4:350m", "OpenAIChat", "ollama:granite4:350m"),
        (f"granite4:350m@{URL}", "OpenAIChat", "custom:granite4:350m"),
        (f"local@{URL}", "OpenAIChat", "custom:local"),
        (f"anthropic:claude@2026@{URL}", "AnthropicMessages", "anthropic:claude@2026"),
        (f"/home/me/granite.gguf@{URL}", "OpenAIChat", "custom:granite.gguf"),
        (f"C:\\models\\granite.gguf@{URL}", "OpenAIChat", "custom:granite.gguf"),
        ("local", "LocalModel", "local:ibm-granite/granite-4.0-350m"),
        ("local:Qwen/Qwen3-0.6B", "LocalModel", "local:Qwen/Qwen3-0.6B"),
    ],
)
def test_model_strings(spec, kind, label):
    model = resolve_model(spec)
    assert (type(model).__name__, model.label) == (kind, label)
    assert resolve_model(model) is model
    assert json.loads(json.dumps(model.identity())) == model.identity()


def test_a_dsh_string_finds_its_package_in_a_fresh_process():
    code = "from compressbench.models.resolve import resolve_model; resolve_model('dsh:')"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "ConfigError: name a DSH model as ROUTE/MODEL" in done.stderr


def test_the_ideal_reader():
    assert resolve_model("ideal") == IdealReader()
    assert resolve_model("ideal:refetch") == IdealReader(refetch=True)


@pytest.mark.parametrize(
    "spec", ["", " \n", "gpt-4.1", "deepsek:x", "openai:", "ideal:x", "http://me:hunter22@host/v1"]
)
def test_a_wrong_string_lists_the_right_ones(spec):
    with pytest.raises(ConfigError, match=r"anthropic, deepseek, .*NAME@http") as caught:
        resolve_model(spec)
    assert "hunter22" not in str(caught.value)


@pytest.mark.parametrize("maker", ["deepseek", "openai", "anthropic", "openrouter", "gemini"])
def test_a_missing_key_is_named_by_check_and_can_be_set_later(monkeypatch, maker):
    model, variable = resolve_model(f"{maker}:m"), f"{maker.upper()}_API_KEY"
    with pytest.raises(ModelAccessError, match=variable):
        model.check()
    monkeypatch.setenv(variable, "key-123456")
    model.check()
    assert model.secrets() == ("key-123456",)


@pytest.mark.parametrize(
    ("host", "address"),
    [
        ("box.invalid", "http://box.invalid:11434"),
        (":5000", "http://127.0.0.1:5000"),
        ("[::1]", "http://[::1]:11434"),
        ("[::1]:5000/path", "http://[::1]:5000/path"),
        ("https://box.invalid", "https://box.invalid"),
    ],
)
def test_ollama_host_is_read_as_ollama_reads_it(monkeypatch, host, address):
    monkeypatch.setenv("OLLAMA_HOST", host)
    assert str(PROVIDERS["ollama"].address()) == address  # never called


def test_ollama_is_called_at_its_host_with_its_key_if_there_is_one(monkeypatch):
    with ModelServer(script("ok")) as server:
        monkeypatch.setenv("OLLAMA_HOST", f"127.0.0.1:{server.port}")
        ask(resolve_model("ollama:m"))
        monkeypatch.setenv("OLLAMA_API_KEY", "key-123456")
        ask(resolve_model("ollama:m"))
    assert server.paths == ["/v1/chat/completions"] * 2
    assert [sent.get("authorization") for sent in server.headers] == [None, "Bearer key-123456"]


@pytest.mark.parametrize("tail", ["", "/", "/chat/completions", " \n"])
def test_an_address_as_it_is_pasted(tail):
    with ModelServer(script("ok")) as server:
        ask(OpenAIChat("m", base_url=server.url + tail))
    assert server.paths == ["/v1/chat/completions"]


@pytest.mark.parametrize(
    ("field", "value"),
    [
        *(
            ("base_url", address)
            for address in ("127.0.0.1:8080", "ftp://host", "http://", "http://h:port", "http://h:99999", "")
        ),
        ("name", " "),
        ("api_key", 5),
        ("provider", "nobody"),
        ("temperature", -1),
        ("max_tokens", 0),
        ("timeout", 0),
        ("retries", 1.5),
        ("extra_body", {"a": object()}),
        ("headers", {"a": 1}),
    ],
)
def test_a_wrong_setting_is_named(field, value):
    with pytest.raises(ConfigError, match=field):
        OpenAIChat(**{"name": "m", field: value})


def test_identity_follows_what_changes_answers_and_nothing_else():
    model = OpenAIChat("m", base_url=URL)
    changes = [
        {},
        {"name": "n"},
        {"base_url": "http://127.0.0.1:8081/v1"},
        {"provider": "deepseek"},
        {"temperature": 1},
        {"max_tokens": 5},
        {"reasoning_effort": "low"},
        {"extra_body": {"seed": 1}},
        {"headers": {"x-mode": "fast"}},
        {"headers": {"x-target-tokens": "4000"}},
        {"headers": {"x-target-tokens": "8000"}},
    ]
    assert len({str(replace(model, **change).identity()) for change in changes}) == len(changes)
    same = replace(
        model, api_key="key-123456", timeout=5, retries=1, headers={"Authorization": "Bearer abc123"}
    )
    assert same.identity() == model.identity()
