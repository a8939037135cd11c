"""The panel's widgets, driven from Python. test_jupyterlab.py drives them in a browser."""

import base64
import re
import socket
import threading
import time

import pytest
from pandas.testing import assert_frame_equal

import compressbench as cb
from compressbench.errors import ConfigError
from tests.support.drawn import NASTY
from tests.support.server import ModelServer, error, reading_agent

pytestmark = pytest.mark.slow

PRIVATE = "a line that only the file holds"


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def notes(name="notes"):
    text = f"{PRIVATE}\n" * 300 + "The code is COBALT-9145.\n" + f"{PRIVATE}\n" * 300
    facts = [cb.Fact(name=NASTY[0], value="COBALT-9145")]
    return cb.Scenario(name=name, task="What is the code?", files={"notes.txt": text}, facts=facts)


def run(panel, repetitions=2, model=None, wait=True):
    panel.form.repetitions.value = repetitions
    if model:
        panel.form.model.value, panel.form.typed_model.value = "", model
    panel.start()
    return panel.wait(60) if wait else None


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def reproduced(panel):
    names = {"panel": panel}
    exec(panel.code, names)
    return names["report"]


def open_map(panel):
    panel.result.open_map.click()
    panel.wait(60)
    return panel.result.map.value


def downloads(panel):
    links = re.findall(r'download="(.+?)" href="data:.+?;base64,(.+?)"', panel.result.downloads.value)
    return {name: base64.b64decode(data) for name, data in links}


def address(server):
    return f"m@{server.url}"


def test_the_python_that_it_shows_reproduces_the_report(tmp_path, monkeypatch):
    panel = cb.Panel(scenarios=notes(), reducers=cb.Reducer.from_text(lambda text: text[:500], name="cut"))
    form = panel.form
    form.scenarios["multi_file"].value = form.reducers["LineReducer"].value = True
    form.typed_reducers.value = " mask:keep=1 \n\nlines | mask:keep=1"
    form.language.value, form.order.value, form.seed.value = "zh", "random", 7
    report = run(panel)
    assert panel.problem.value == ""
    assert list(report.runs["scenario"].unique()) == ["notes", "multi_file-zh"]
    assert "cb.MaskOldResults(keep=1)" in panel.code
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path / "elsewhere")  # with no store to resume from
    timed = ["seconds", "reducer_seconds"]
    assert_frame_equal(reproduced(panel).runs.drop(columns=timed), report.runs.drop(columns=timed))


def test_a_lost_fact_opens_its_map_but_no_file_holds_a_transcript(tmp_path):
    with ModelServer() as server:
        panel = cb.Panel(scenarios=[notes()], reducers=[cb.LineReducer()])
        run(panel, model=address(server))
        assert PRIVATE in open_map(panel)
        files = [file for file in tmp_path.rglob("*") if file.is_file()]
        assert {"report.json", "report.svg", "report.html"} < {file.name for file in files}
        assert list(downloads(panel)) == ["report.json", "report.svg", "report.html"]
        for content in (*(file.read_bytes() for file in files), *downloads(panel).values()):
            assert PRIVATE.encode() not in content

        calls = len(server.requests)
        run(panel)
        assert "2 had been run before" in panel.status.value
        assert "was not kept" in open_map(panel)
        assert len(server.requests) == calls


def test_a_new_panel_opens_the_history_and_plays_an_ideal_run_again_for_its_map(tmp_path):
    first = run(cb.Panel())
    (tmp_path / "compressbench-results/torn.json").write_text(
        '{"schema": "compressbench/report@1", ', "utf-8"
    )
    panel = cb.Panel()
    panel.wait(60)
    (torn, _), (label, file) = panel.history.list.options
    assert "cannot be read" in torn
    assert "large_read · ideal reader · 2 pairs each" in label
    panel.history.open.click()
    panel.wait(60)
    assert "is not JSON" in panel.problem.value

    panel.history.list.value = file
    panel.history.open.click()
    assert_frame_equal(panel.wait(60).runs, first.runs)
    assert_frame_equal(reproduced(panel).runs, first.runs)
    assert "played again" in open_map(panel)
    assert panel.problem.value == ""


def test_cancel_keeps_the_finished_pairs_and_start_goes_on_from_them():
    release, answers = threading.Event(), iter(range(10**6))

    def stalls_after_a_while(body):
        if next(answers) >= 140:
            release.wait(60)
        return reading_agent(body)

    with ModelServer(stalls_after_a_while) as server:
        panel = cb.Panel(scenarios=notes(), reducers=cb.LineReducer())
        run(panel, 60, address(server), wait=False)
        until(lambda: "so far" in panel.result.overview.value)
        panel.start()
        panel.cancel()
        stopped = panel.wait(60)
        kept = stopped.evidence[0].contrast.pairs
        assert 0 < kept < 60
        assert f"Stopped after {kept} of 60 pairs" in panel.status.value
        assert len(panel.history.list.options) == 1
        assert_frame_equal(reproduced(panel).runs, stopped.runs)

        release.set()
        assert run(panel, 60).evidence[0].contrast.pairs == 60
        assert f"{kept} had been run before" in panel.status.value


def test_cancel_does_not_wait_for_a_study_that_is_still_making_its_cases(tmp_path):
    release = threading.Event()
    slow = cb.Scenario.generated("slow", lambda _: release.wait(60) and notes().case())
    with ModelServer() as server:
        panel = cb.Panel(scenarios=slow)
        run(panel, model=address(server), wait=False)
        panel.cancel()
        assert panel.wait(30) is None
        assert not panel.running
        release.set()
        until(lambda: all(thread.name != "compressbench study" for thread in threading.enumerate()))
        assert server.requests == []
    assert not list(tmp_path.rglob("report.json"))


def test_an_empty_balance_is_a_message_and_keeps_what_had_finished():
    answers = iter(range(10**6))
    with ModelServer(
        lambda body: reading_agent(body) if next(answers) < 140 else error(402, "No <b>funds")
    ) as server:
        panel = cb.Panel(scenarios=notes(), reducers=cb.LineReducer())
        assert run(panel, 60, address(server)).evidence[0].contrast.pairs > 0
    assert "No &lt;b&gt;funds" in panel.problem.value


def test_a_missing_key_or_an_unreachable_model_is_a_plain_message(tmp_path):
    panel = cb.Panel()
    assert run(panel, model="deepseek:deepseek-flash") is None
    assert "DEEPSEEK_API_KEY" in panel.problem.value
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        assert run(panel, model=f"m@http://127.0.0.1:{unheard.getsockname()[1]}/v1") is None
    assert "nothing answers" in panel.problem.value
    assert "Traceback" not in panel.problem.value
    assert not panel.running
    assert not list(tmp_path.rglob("report.json"))


def test_an_incomplete_form_says_what_is_missing():
    panel = cb.Panel()
    panel.form.model.value = ""  # it must not fall back on the ideal reader
    panel.start()
    assert "Name a model" in panel.problem.value
    panel.form.typed_reducers.value = "nonsense"
    panel.start()
    assert "nonsense" in panel.problem.value
    assert not panel.running
    with pytest.raises(ConfigError, match="each of reducers must be a Reducer, not upper"):
        cb.Panel(reducers=[str.upper])


def test_text_stays_text():
    panel = cb.Panel(scenarios=notes(NASTY[0] + "\x1b"), reducers=cb.LineReducer())
    run(panel)
    result = panel.result
    for part in (result.overview, result.details, result.ending):
        assert "&lt;/script&gt;" in part.value
        assert "<img src=x" not in part.value
        assert "\x1b" not in part.value
