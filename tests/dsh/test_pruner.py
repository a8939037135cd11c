import asyncio
import json
import os
import subprocess
import sys

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import compressbench as cb
from compressbench.wire.dsh import text_of
from tests.dsh.stand_ins import NOTES, notes

pytestmark = pytest.mark.extras


def prune(pruner, text):
    return asyncio.run(pruner.shorten(text, cb.Context(cb.Session())))


def test_recorded_vectors(samples):
    vectors = json.loads((samples / "dsh" / "prune-vectors.json").read_text(encoding="utf-8"))
    assert len(vectors) == 9
    for vector in vectors:
        assert prune(cb.dsh.Pruner(), text_of(vector["input"])) == text_of(
            vector["output"] or vector["input"]
        )


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.text('a\n\r\u2028"\\例😀\ud83d', min_size=40, max_size=120))
def test_it_agrees_with_the_built_in_copy(text):
    sizes = {"threshold": 60, "head": 15, "tail": 6}
    assert prune(cb.dsh.Pruner(**sizes), text) == cb.HeadTailPruner(**sizes).shorten(text, None)


def test_the_report_names_it_and_one_runtime_serves_every_run():
    runtime = cb.dsh.Pruner()._runtime()
    runs = cb.compare(notes(), [cb.dsh.reducer(), cb.HeadTailPruner()], repetitions=2).runs
    assert list(runs.reducer[:3]) == ["none", "dsh.Pruner()", "HeadTailPruner()"]
    assert runs.input_tokens[0] > runs.input_tokens[1] == runs.input_tokens[2]
    assert cb.dsh.Pruner()._runtime() is runtime


def test_replay():
    read = {"id": "1", "function": {"name": "read", "arguments": "{}"}}
    session = cb.Session.from_messages(
        [
            {"role": "user", "content": "Read it."},
            {"role": "assistant", "tool_calls": [read]},
            {"role": "tool", "tool_call_id": "1", "content": NOTES},
            {"role": "assistant", "content": "Done."},
        ]
    )
    assert list(cb.replay(session, cb.dsh.reducer()).runs.characters_after) == [0, 5159]


def test_it_works_in_a_process_pool_and_every_runtime_is_gone_at_exit(tmp_path):
    code = """
from concurrent.futures import ProcessPoolExecutor
import compressbench as cb
with ProcessPoolExecutor(1) as pool:
    report = cb.compare(cb.scenarios.large_read(), cb.dsh.reducer(), executor=pool, progress=False)
print(list(report.runs.characters_after), [w for w in report.warnings if "executor" in w])
"""
    (scratch := tmp_path / "scratch").mkdir()
    environment = {**os.environ, "TMPDIR": str(scratch)}
    done = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True)
    assert (done.stdout.strip(), done.stderr) == ("[0, 5159] []", "")
    assert list(scratch.iterdir()) == []
