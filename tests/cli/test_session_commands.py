"""`status`, `squeeze` and `map`."""

import json
import os
import sys
import webbrowser

import pytest

import compressbench as cb
from compressbench.cli import main
from tests.support.server import ModelServer, error, script
from tests.support.squeezing import SUMMARY, conversation


@pytest.fixture
def run(monkeypatch, capsys):
    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["compressbench", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code, " ".join("".join(capsys.readouterr()).split())

    return run


@pytest.fixture
def log(tmp_path):
    file = tmp_path / "我的 log.json"
    content = json.dumps(conversation().to_messages()).encode()
    file.write_bytes(content)
    yield file
    assert file.read_bytes() == content


def test_status_needs_nothing_and_takes_a_budget(run, log):
    code, text = run("status", log)
    assert code == 0
    assert "messages 31" in text
    assert "missing a summarizer" in text
    over = cb.Squeeze().status(conversation()).tokens - 1_000
    assert f"1,000; {over:,} over" in run("status", log, "1k")[1]


@pytest.mark.parametrize("command", ["status", "squeeze", "map"])
def test_help_warns_of_the_prompt_cache(run, command):
    assert "invalidates the provider's prompt cache" in run(command, "--help")[1]


@pytest.mark.parametrize(("target", "code", "spans"), [("2.5k", 0, 1), ("10", 1, 2), ("60k", 0, 0)])
def test_squeeze_writes_a_new_session(run, log, target, code, spans):
    out = log.with_name("new") / "squeezed.json"
    with ModelServer(script(SUMMARY)) as server:
        for _ in range(2):  # its own earlier result may be replaced
            result = run("squeeze", log, target, "--summarizer", f"cheap@{server.url}", "--out", out)
            assert result[0] == code, result
    saved = cb.read_session(out)
    assert saved.history == conversation().history
    assert sum(message.origin == "checkpoint" for message in saved.messages) == spans


def test_a_bad_destination_is_refused_before_any_call(run, log):
    os.link(log, link := log.with_name("link.json"))
    (other := log.with_name("subagent.jsonl")).write_bytes(b"{}\n")
    cases = {
        log: "log itself",
        link: "log itself",
        other: "exists",
        log.parent: "exists",
        log / "x": "cannot",
    }
    with ModelServer() as server:
        for out, reason in cases.items():
            code, text = run("squeeze", log, "1k", "--summarizer", f"cheap@{server.url}", "--out", out)
            assert (code, reason in text) == (1, True), text
    assert (server.requests, other.read_bytes()) == ([], b"{}\n")


def test_what_was_paid_for_is_saved_when_the_balance_runs_out(run, log):
    out = log.with_name("out.json")
    options = "--concurrency", 1, "--max-span-input-tokens", 1_000, "--out", out
    with ModelServer(script(SUMMARY, error(402, "Insufficient Balance"))) as server:
        code, text = run("squeeze", log, "1k", "--summarizer", f"cheap@{server.url}", *options)
    assert (code, "Insufficient Balance" in text) == (1, True)
    assert len(cb.read_session(out).checkpoints) == 1


def test_map_opens_the_browser_on_a_log_or_the_demo(run, log, monkeypatch, tmp_path):
    opened = []
    monkeypatch.setattr(webbrowser, "open", lambda address: opened.append(address) or True)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    assert run("map", log)[0] == 0
    [page] = tmp_path.glob("*/map.html")
    assert "Do task 4." in page.read_text(encoding="utf-8")
    assert run("map", "--demo", "--out", tmp_path / "demo.html", "--no-open")[0] == 0
    assert "made-up" in (tmp_path / "demo.html").read_text(encoding="utf-8")
    assert opened == [page.as_uri()]
    assert run("map") == run("map", log, "--demo") == (1, "error: give either a LOG or --demo")
