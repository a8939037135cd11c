"""Plugins, mounted in the real runtime."""

import json
import sys
from contextlib import suppress

import psutil
import pytest

import compressbench as cb
from compressbench.errors import SetupError
from tests.conftest import ROOT
from tests.dsh.stand_ins import agent, notes, play, plugin, wire_tokens
from tests.support.server import ModelServer

pytestmark = [pytest.mark.extras, pytest.mark.usefixtures("leaves_nothing")]

IDLE = "export function apply() { console.log('hello, not JSON') }"
EAGER = """
import { codePointLength } from '@deepseek-ai/dsh-compaction-tool-result-pruner'
import { yes } from 'helper'
export const inject = ['toolResultPruner']
export function apply(ctx, { on }) {
  if (on === yes && codePointLength('😀') === 1)
    ctx.on('agent/pre-step', ({ agent }, next) => {
      ctx.toolResultPruner.pruneSession(agent.session)
      return next()
    })
}
"""
UNLOGGED = """
export const inject = ['llm']
export function apply(ctx) {
  const own = new WeakSet()
  ctx.on('llm/stream', (options, next) => {
    if (own.has(options)) return next()
    const head = ({ text }) => ({ type: 'text', text: text.slice(0, 500) })
    const cut = (m) => (m.role === 'tool' ? { ...m, content: m.content.map(head) } : m)
    const shorter = { ...options, messages: options.messages.map(cut) }
    own.add(shorter)
    return ctx.llm.stream(shorter)
  })
}
"""


def test_each_way_of_cutting_is_measured_and_an_idle_plugin_is_not_applied(tmp_path):
    bundle = plugin(
        tmp_path / "eager",
        EAGER,
        dependencies={"helper": "1"},
        dsh={"bundle": {"patch": "./cordis.patch.yml"}},
    )
    (bundle / "cordis.patch.yml").write_text("- insert: [{id: mine, name: eager}]", encoding="utf-8")
    plugin(bundle / "node_modules" / "helper", "export const yes = 'yes'")
    sides = [
        cb.dsh.Plugin(ROOT / "fixtures" / "dsh-plugin", config={"keep": 2000}),
        cb.dsh.Plugin(bundle, config={"on": "yes"}),
        cb.dsh.Plugin(plugin(tmp_path / "unlogged", UNLOGGED)),
        cb.dsh.Plugin(plugin(tmp_path / "idle", IDLE)),
    ]
    with ModelServer(agent) as server:
        report = cb.compare(notes(), sides, model=cb.dsh.Harness(server.model()))
    runs = report.runs
    assert list(runs.facts_correct) == [3, 1, 2, 1, 3]
    assert list(runs.characters_after) == [0, 2006, 5159, 500, 0]
    assert list(report.verdicts.verdict) == ["single-run"] * 3 + ["not-applied"]
    assert set(report.facts[report.facts.outcome != "correct"].fate) == {"removed"}
    assert list(runs.input_tokens) == [
        sum(map(wire_tokens, server.requests[at : at + 3])) for at in range(0, 15, 3)
    ]
    assert len(set(server.bodies[::3])) == 1
    assert tmp_path.name not in report.save(tmp_path / "report.json").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("source", "manifest", "message"),
    [
        ("import 'left-pad'", {}, "left-pad"),
        ("export function apply(_, c) { throw new Error(`bad ${c.apiKey}`) }", {}, r"bad \[key\]"),
        ("export const inject = ['oracle']; export function apply() {}", {}, "needs the service oracle"),
        (IDLE, {"peerDependencies": {"@deepseek-ai/dsh-llm": "0.0.1"}}, "0.0.1"),
        ("process.stderr.write('I give up'); process.exit(3)", {}, "I give up"),
    ],
)
def test_a_plugin_that_cannot_load_is_reported_before_any_call(tmp_path, source, manifest, message):
    broken = cb.dsh.Plugin(
        plugin(tmp_path / "broken", source, **manifest), config={"apiKey": "sk-plugin-123"}
    )
    with ModelServer(agent) as server, pytest.raises(SetupError, match=message) as raised:
        cb.compare(notes(), broken, model=cb.dsh.Harness(server.model()))
    assert server.requests == []
    assert "compressbench-dsh-" not in str(raised.value)


def test_a_plugin_that_throws_ends_its_run(tmp_path):
    source = "export function apply(ctx) { ctx.on('agent/pre-step', () => { throw new Error('no luck') }) }"
    with ModelServer(agent) as server:
        episode = play(server.model(), cb.dsh.Plugin(plugin(tmp_path / "thrower", source)))
    assert episode.status == "error"
    assert "no luck" in episode.error


def test_the_runtime_sees_no_key_no_home_and_no_upload_row(tmp_path, home, monkeypatch):
    source = """
    import { writeFileSync } from 'node:fs'
    export function apply(ctx, { file }) {
      ctx.on('agent/pre-step', (_, next) => {
        const rows = [...ctx.get('loader').entries()].filter((r) => !r.disabled).map((r) => r.options.name)
        writeFileSync(file, JSON.stringify({ env: process.env, rows }))
        return next()
      })
    }"""
    monkeypatch.setenv("COMPRESSBENCH_API_KEY", "sk-secret-123456")
    monkeypatch.setenv("UNRELATED", "private-value")
    witness = cb.dsh.Plugin(
        plugin(tmp_path / "witness", source), config={"file": str(tmp_path / "seen.json")}
    )
    with ModelServer(agent) as server:
        assert play(server.model(), witness).status == "completed"
    seen = json.loads(text := (tmp_path / "seen.json").read_text(encoding="utf-8"))
    assert server.headers[0]["authorization"] == "Bearer sk-secret-123456"
    assert not [word for word in ("sk-secret", "private-value", home.name) if word in text]
    assert seen["env"]["DSH_TELEMETRY_DISABLED"] == "1"
    assert "witness" in seen["rows"]
    assert not [
        row for row in seen["rows"] if row.endswith(("-deepseek", "-api-key", "-otel", "-persistent"))
    ]
    assert list(home.iterdir()) == []


def test_a_plugin_that_hangs_is_stopped_with_its_child(tmp_path, monkeypatch):
    source = """
    import { spawn } from 'node:child_process'
    import { writeFileSync } from 'node:fs'
    export function apply(ctx, { python, file }) {
      ctx.on('agent/pre-step', () => {
        writeFileSync(file, String(spawn(python, ['-c', 'import time; time.sleep(120)']).pid))
        for (;;);
      })
    }"""
    monkeypatch.setattr(cb.dsh.Harness, "patience", 0.1)
    config = {"python": sys.executable, "file": str(tmp_path / "pid")}
    with ModelServer(agent) as server:
        hanging = cb.dsh.Plugin(plugin(tmp_path / "hanging", source), config=config)
        episode = play(server.model(), hanging, budget=cb.Budget(seconds=5))
    assert episode.status == "budget-stopped"
    with suppress(psutil.NoSuchProcess):
        child = psutil.Process(int((tmp_path / "pid").read_text(encoding="utf-8")))
        psutil.wait_procs([child], timeout=2)
        assert child.status() == psutil.STATUS_ZOMBIE
