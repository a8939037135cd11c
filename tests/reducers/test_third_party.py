import json
import os
import select
import socket
import subprocess
import sys
import time
from importlib import metadata
from pathlib import Path

import cloudpickle
import pytest

import compressbench as cb
from compressbench.blocking import run_blocking
from compressbench.errors import ConfigError
from compressbench.reducers.context import Conversation
from compressbench.reducers.third_party import environment, use
from tests.support.server import ModelServer
from tests.support.third_party import use_bundled_vocabularies

WITHOUT_PACKAGES = """
import sys
from importlib import metadata
import compressbench as cb

def missing(name):
    raise metadata.PackageNotFoundError(name)

reducers = [cb.LLMLingua(), cb.Headroom(), cb.LangChainTrim(), cb.LangChainClearToolUses(),
            cb.LangChainSummarize(summarizer=cb.IdealReader())]
metadata.version = missing
for reducer in reducers:
    try:
        cb.compare(cb.scenarios.large_read(size=1000), reducer, progress=lambda _: sys.exit("a run started"))
    except cb.errors.MissingExtraError as error:
        print(str(error).split("run: ")[1])
assert not {"llmlingua", "headroom", "langchain", "langchain_core", "torch"} & set(sys.modules)
"""

WATCHED = """
import json, os, random, sys

seen = set()

def watch(event, arguments):
    if event in ("socket.connect", "socket.sendto", "socket.getaddrinfo"):
        host, port = arguments[:2] if event == "socket.getaddrinfo" else arguments[1][:2]
        seen.add(f"{os.fsdecode(host)}:{port}")
        if host not in ("127.0.0.1", b"127.0.0.1"):
            raise OSError("only loopback is allowed")

sys.addaudithook(watch)
import numpy, torch
import compressbench as cb

def state():
    watched = ("HEADROOM", "LANG", "LITELLM", "HF_", "PYTHONHASHSEED")
    variables = {name: value for name, value in os.environ.items() if name.startswith(watched)}
    draws = numpy.random.get_state()[1].tolist(), torch.get_rng_state().tolist()
    return variables, draws, torch.backends.cudnn.deterministic

before = state()
cb.LLMLingua().check()
draw = random.random()
summarizer = cb.OpenAIChat("mock", base_url=sys.argv[1])
talk = cb.scenarios.standing_rule(size=2000)
studies = [
    (cb.scenarios.large_read(size=1200), [cb.LLMLingua()]),
    ([make().with_tool_names(read="fetch") for make in (cb.scenarios.long_log, cb.scenarios.large_json)],
     [cb.Headroom()]),
    (talk, [cb.LangChainTrim(max_tokens=500), cb.LangChainClearToolUses(trigger=500),
            cb.LangChainSummarize(summarizer=summarizer, trigger=500)]),
]
for scenarios, reducers in studies:
    runs = cb.compare(scenarios, reducers, progress=False).runs.query("side != 'off'")
    assert runs.status.eq("completed").all() and runs.reductions.gt(0).all(), runs.T
for old, new in zip(before, state(), strict=True):
    assert old == new, (old, new)
assert draw != random.Random(42).random()
import atexit
atexit.register(lambda: print(json.dumps(sorted(seen))))
"""


def python(code, *arguments, **options):
    done = subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_a_missing_package_gives_its_install_line_before_any_run_and_none_is_imported_unasked():
    extras = ["llmlingua", "headroom", "langchain", "langchain", "langchain"]
    assert python(WITHOUT_PACKAGES).splitlines() == [f'pip install ".[{extra}]"' for extra in extras]


@pytest.mark.parametrize(
    ("adapter", "field", "value"),
    [
        (cb.LLMLingua, "rate", 50),
        (cb.LLMLingua, "force_tokens", "\n."),
        (cb.LLMLingua, "force_reserve_digit", "no"),
        (cb.LLMLingua, "model", "gpt2"),
        (cb.Headroom, "mode", "lossless"),
        (cb.Headroom, "protect_recent", -1),
        (cb.LangChainTrim, "max_tokens", "8k"),
        (cb.LangChainClearToolUses, "keep", 1.5),
        (cb.LangChainSummarize, "summarizer", None),
        (cb.LangChainSummarize, "summarizer", "nobody:nothing"),
    ],
)
def test_a_bad_setting_is_named(adapter, field, value):
    with pytest.raises(ConfigError, match=f"^{field}"):
        adapter(**{field: value})


def test_loading_is_set_aside_as_waiting():
    conversation = Conversation()
    context, started = cb.Context(conversation), time.perf_counter()
    assert run_blocking(use(context, lambda: time.sleep(0.3) or 2, lambda loaded: loaded * 3)) == 6
    assert time.perf_counter() - started - conversation.stopwatch.seconds >= 0.25


def test_variables_come_back_after_an_error(monkeypatch):
    monkeypatch.setenv("CB_KEPT", "mine")
    with pytest.raises(KeyError, match="CB_KEPT"), environment({"CB_KEPT": None, "CB_ADDED": "1"}):
        os.environ["CB_ADDED"] + os.environ["CB_KEPT"]
    assert (os.environ["CB_KEPT"], os.environ.get("CB_ADDED")) == ("mine", None)


@pytest.mark.extras
@pytest.mark.parametrize(
    ("reducer", "package", "setting"),
    [
        (cb.LLMLingua(), "llmlingua", {"rate": 0.5, "trust_remote_code": False}),
        (cb.Headroom(), "headroom-ai", {"protect_recent": 4, "kompress_model": "disabled"}),
        (cb.LangChainTrim(), "langchain", {"max_tokens": 8000}),
    ],
    ids=repr,
)
def test_a_loaded_adapter_pickles_small_and_records_its_version_and_settings(reducer, package, setting):
    use_bundled_vocabularies()
    reducer.check()
    assert len(cloudpickle.dumps(reducer)) < 500
    assert reducer.details().items() >= {package: metadata.version(package), **setting}.items()


@pytest.mark.extras
def test_nothing_is_sent_written_or_left_changed_even_with_tracing_turned_on(tmp_path):
    from huggingface_hub.constants import HF_HOME

    use_bundled_vocabularies()
    cb.LLMLingua().check()  # the one download
    with socket.create_server(("127.0.0.1", 0)) as trap, ModelServer(lambda body: "A summary.") as server:
        address, base_url = f"http://127.0.0.1:{trap.getsockname()[1]}", server.model().base_url
        # Native code is not seen by the audit hook, but goes by the proxy variables.
        trapped = [
            "LANGSMITH_ENDPOINT",
            "HEADROOM_KOMPRESS_ENDPOINT",
            "HF_ENDPOINT",
            "https_proxy",
            "http_proxy",
        ]
        switched_on = ["LANGSMITH_TRACING", "LANGCHAIN_TRACING", "HEADROOM_BEACON", "HEADROOM_TELEMETRY"]
        variables = dict.fromkeys(trapped, address) | dict.fromkeys(switched_on, "true")
        variables |= {"HOME": str(tmp_path), "HF_HOME": HF_HOME, "no_proxy": "127.0.0.1"}
        output = python(WATCHED, base_url, env=os.environ | variables, cwd=tmp_path)
        assert json.loads(output) == [base_url.split("/")[2]]
        assert not select.select([trap], [], [], 0)[0]
    assert [path for path in Path(tmp_path).rglob("*") if path.is_file()] == []
