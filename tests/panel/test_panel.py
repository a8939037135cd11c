"""The panel's widgets, driven from Python. test_jupyterlab.py drives them in a browser."""

import base64
import re
import signal
import socket
import sys
import threading
import time
import types
from pathlib import Path

import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import compressbench as cb
from compressbench.agents.recorded import load_log
from compressbench.errors import ConfigError
from tests.support.drawn import NASTY
from tests.support.server import ModelServer, error, reading_agent
from tests.tuning.test_harness_plan import logs as harness_logs

pytestmark = pytest.mark.slow

FIXTURES = Path(__file__).parents[2] / "fixtures"
PRIVATE = "a line that only the file holds"


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def cell(monkeypatch):
    """A function that runs code as a notebook's cell does, and gives the notebook's variables."""
    main = types.ModuleType("__main__")
    monkeypatch.setitem(sys.modules, "__main__", main)

    def execute(code="", **variables):
        vars(main).update(variables)
        exec(code, vars(main))
        return vars(main)

    return execute


def notes(name="notes"):
    text = f"{PRIVATE}\n" * 300 + f"The code {NASTY[0]} is COBALT-9145.\n" + f"{PRIVATE}\n" * 300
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


def reproduced(panel, name="report"):
    names = vars(sys.modules["__main__"])
    exec(panel.code, names)
    return names[name]


def stalling(release, after=140):
    answers = iter(range(10**6))

    def answer(body):
        if next(answers) >= after:
            release.wait(60)
        return reading_agent(body)

    return answer


def only(panel, *lines):
    """Untick every reducer, and type these."""
    for tick in panel.form.reducers.values():
        tick.value = False
    panel.form.typed_reducers.value = "\n".join(lines)


def sides(report):
    return [side.name for side in report.sections[0].sides[1:]]


def saved(folder):
    return b"".join(file.read_bytes() for file in folder.rglob("*") if file.is_file())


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
        assert len(panel.history.list.options) == 1  # nothing ran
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
    assert "cb.compare(" in panel.code
    assert panel.code.endswith("\nreport")  # a cell displays its last line
    assert "played again" in open_map(panel)
    assert panel.problem.value == ""


def test_cancel_keeps_the_finished_pairs_and_start_goes_on_from_them():
    with ModelServer(stalling(release := threading.Event())) as server:
        panel = cb.Panel(scenarios=notes(), reducers=cb.LineReducer())
        run(panel, 60, address(server), wait=False)
        until(lambda: "<td>LineReducer</td>" in panel.result.so_far.value)
        panel.start()
        panel.cancel()
        stopped = panel.wait(60)
        kept = stopped._results.evidence[0].contrast.pairs
        assert 0 < kept < 60
        assert f"Stopped after {kept} of 60 pairs" in panel.status.value
        [(line, _)] = panel.history.list.options
        assert "stopped" in line
        assert_frame_equal(reproduced(panel).runs, stopped.runs)

        release.set()
        assert run(panel, 60)._results.evidence[0].contrast.pairs == 60
        assert f"{kept} had been run before" in panel.status.value
        assert ["stopped" in line for line, _ in panel.history.list.options] == [False, True]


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
        assert run(panel, 60, address(server))._results.evidence[0].contrast.pairs > 0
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
    panel.form.action.value = "replay"
    panel.start()
    assert "Name a log" in panel.problem.value
    panel.form.action.value, panel.form.typed_reducers.value = "compare", "nonsense"
    panel.start()
    assert "nonsense" in panel.problem.value
    assert not panel.running
    with pytest.raises(ConfigError, match="each of reducers must be a Reducer"):
        cb.Panel(reducers=["lines"])


def test_text_stays_text():
    panel = cb.Panel(scenarios=notes(NASTY[0] + "\x1b"), reducers=cb.LineReducer())
    run(panel)
    result = panel.result
    for part in (result.overview, result.page, result.ending):
        assert "lt;/script" in part.value
        assert "<img src=x" not in part.value
        assert "\x1b" not in part.value
    assert not re.search("<[a-z/]", next(iter(panel.form.scenarios.values())).description)


def test_a_new_panel_shows_the_running_study_and_stops_it():
    with ModelServer(stalling(release := threading.Event())) as server:
        first = cb.Panel(scenarios=notes(), reducers=cb.LineReducer())
        run(first, 60, address(server), wait=False)
        again = cb.Panel(scenarios=notes(), reducers=cb.LineReducer())
        assert again.running
        assert again.form.values() == first.form.values()
        until(lambda: "so far" in again.result.so_far.value)
        again.cancel()
        assert again.wait(60) is first.wait(60)
        assert "Stopped after" in again.status.value
        assert not first.running
        release.set()


def test_a_cell_that_starts_a_study_can_run_again_without_paying_twice():
    with ModelServer(stalling(release := threading.Event(), after=5)) as server:
        panels = []
        for _ in range(2):
            panels.append(cb.Panel(scenarios=notes(), reducers=cb.LineReducer()))
            run(panels[-1], 4, address(server), wait=False)
        other = cb.Panel(scenarios=notes("other"), reducers=cb.LineReducer())
        other.start()
        release.set()
        first, again = (panel.wait(60) for panel in panels)
        assert other.wait(60).sections[0].scenario == "other"
        assert len(server.requests) == len(first.steps) == len(again.steps)


def test_a_paid_model_shows_its_estimate_and_stops_at_the_cap(cell):
    cell("calls = []\ndef counted(text):\n    calls.append(text)\n    return text[:500]")
    with ModelServer() as server:
        panel = cb.Panel(scenarios=notes(), reducers=cb.LineReducer())
        form = panel.form
        form.model.value, form.typed_model.value = "", address(server)
        until(lambda: "No price is known" in form.estimate.value)
        form.prices.value = "input=30,output=150"
        prices = cb.Prices(input=30, output=150)
        plan = cb.plan(notes(), cb.LineReducer(), model=address(server), repetitions=10, prices=prices)
        until(lambda: f"${plan.cost:.2f} for {plan.calls} calls" in form.estimate.value)
        form.max_cost.value, form.typed_reducers.value = "1", "counted"
        until(lambda: "The cap will stop it early" in form.estimate.value)
        assert server.requests == cell()["calls"] == []
        report = run(panel, 10)
    assert 1 - report.runs["cost"].max() < report.runs["cost"].sum() <= 1 < plan.cost
    assert "The cost cap stopped it" in panel.status.value
    assert "stopped" in panel.history.list.options[0][0]


def test_failing_calls_say_why_while_they_are_retried():
    with ModelServer(lambda body: error(500, "The <b>disk is full", {"retry-after": "30"})) as server:
        panel = cb.Panel(scenarios=notes(), reducers=cb.LineReducer())
        run(panel, model=address(server), wait=False)
        until(lambda: "The &lt;b&gt;disk is full" in panel.problem.value)
        assert panel.running
        panel.cancel()
        assert panel.wait(60) is None


def test_failed_runs_are_not_called_finished(tmp_path):
    with ModelServer(lambda body: error(400, "Unknown field")) as server:
        panel = cb.Panel(scenarios=notes(), reducers=cb.LineReducer())
        run(panel, 4, address(server))
    assert "Finished" not in panel.status.value
    assert "Unknown field" in panel.problem.value
    assert not list(tmp_path.rglob("report.json"))


def test_a_function_of_the_notebook_runs_as_it_is_defined_now(cell):
    names = cell("def cut(text): return text[:10]\ndef drop(messages): return messages\nlines = [1]")
    panel = cb.Panel(scenarios=notes(), reducers=names["cut"])
    panel.form.typed_reducers.value = "drop\nlines | cut"
    lost = run(panel).ranking.set_index("side")["fact_loss"]
    assert lost.to_dict() == {"cut": 1, "drop": 0, "LineReducer | cut": 1}
    cell("def cut(text): return text")
    assert run(panel).ranking.set_index("side")["fact_loss"]["cut"] == 0
    assert "cb.Reducer.from_messages(drop)" in panel.code
    assert_frame_equal(reproduced(panel).ranking, panel.report.ranking)


def test_the_reducer_box_takes_the_names_that_results_show():
    reducers = [
        cb.MaskOldResults(keep=1),
        cb.Recoverable(cb.HeadTailPruner()),
        cb.LineReducer() | cb.SlidingWindow(tokens=900),
    ]
    shown = sides(cb.compare(notes(), reducers))
    panel = cb.Panel(scenarios=notes())
    only(panel, *shown, "cb.LineReducer(limit=999)", "head-tail")
    report = run(panel, 1)
    assert panel.problem.value == ""
    assert sides(report) == [*shown, "LineReducer(limit=999)", "HeadTailPruner"]
    assert "parse_reducer" not in panel.code


@pytest.mark.parametrize(
    "line", ["open('made', 'w')", "touch()", "LineReducer(limit=touch())", "LineReducer(", "Prices", "3"]
)
def test_a_line_of_the_reducer_box_builds_reducers_and_nothing_else(cell, line):
    cell("def touch(): open('made', 'w').close()")
    panel = cb.Panel()
    only(panel, line)
    assert run(panel) is None
    assert "MaskOldResults(keep=3)" in panel.problem.value
    assert not Path("made").exists()


def test_a_password_reaches_the_model_but_no_code_widget_or_file(tmp_path):
    with ModelServer() as server:
        panel = cb.Panel(scenarios=notes(), reducers=cb.LineReducer())
        run(panel, model=address(server).replace("://", "://ada:pw7x@"))
        shown = [panel.code, panel.form.typed_model.value, panel.result.overview.value]
        assert "pw7x" not in "".join(shown)
        assert b"pw7x" not in saved(tmp_path)
        assert str(tmp_path).encode() not in saved(tmp_path)
        exec(panel.code.replace("seed=0", "seed=1"), {})
        logins = {headers["authorization"] for headers in server.headers}
        assert logins == {f"Basic {base64.b64encode(b'ada:pw7x').decode()}"}

    cb.Panel.private.clear()  # as in a new kernel
    panel.start()
    assert "again with its password" in panel.problem.value


def test_until_settled_on_a_scenario_folder_and_history_fills_the_form_again():
    panel = cb.Panel(reducers=cb.LineReducer(limit=1000))
    form = panel.form
    form.typed_scenarios.value = str(FIXTURES / "scenarios/runbook")
    form.until_settled.value, form.seed.value = True, 3
    report = run(panel, 40)
    assert [section.scenario for section in report.sections] == ["large_read", "orders runbook"]
    assert 0 < len(report.pairs) < 40
    assert f"Finished {len(report.pairs)} pairs" in panel.status.value

    later = cb.Panel()
    later.wait(60)
    later.history.open.click()
    later.wait(60)
    later.start()
    assert_frame_equal(later.wait(60).ranking, report.ranking)
    assert later.code == panel.code


def test_logs_are_profiled_and_replayed():
    log = FIXTURES / "logs/slow-stock-query.jsonl"
    panel = cb.Panel(reducers=cb.MaskOldResults(keep=2))
    panel.form.logs.value, panel.form.action.value = str(log), "profile"
    assert run(panel).tokens == cb.profile(log).tokens == reproduced(panel, "profile").tokens
    assert "profile.html" in downloads(panel)

    panel.form.action.value = "replay"
    assert_frame_equal(run(panel).ranking, cb.replay(log, [cb.MaskOldResults(keep=2)]).ranking)
    assert_frame_equal(reproduced(panel).ranking, panel.report.ranking)
    assert "Finished 1 session" in panel.status.value

    panel.history.list.index = 1
    panel.history.open.click()
    panel.wait(60)
    assert panel.form.action.value == "profile"
    assert panel.report.headline in panel.history.list.options[1][0]
    assert panel.report.tokens == reproduced(panel, "profile").tokens == cb.profile(log).tokens
    assert re.search(r"cb\.profile\(.*\nprofile$", panel.code, re.DOTALL)
    assert panel.problem.value == ""


def test_cancel_stops_a_profile(monkeypatch):
    read, release = [], threading.Event()

    def load_slowly(source, counter):
        read.append(source)
        release.wait(60)
        return load_log(source, counter)

    monkeypatch.setattr("compressbench.profiling.load_log", load_slowly)
    panel = cb.Panel()
    panel.form.logs.value, panel.form.action.value = str(FIXTURES / "logs"), "profile"
    panel.start()
    until(lambda: read and re.search(r"Reading the logs: 0 of \d+ sessions", panel.status.value))
    panel.cancel()
    release.set()
    assert panel.wait(60) is None
    until(lambda: all(thread.name != "compressbench study" for thread in threading.enumerate()))
    assert len(read) == 1
    assert "Cancelled" in panel.status.value
    assert panel.problem.value == ""


def test_since_until_and_project_choose_among_the_logs():
    sessions = cb.profile(FIXTURES / "logs").sessions
    panel = cb.Panel()
    form = panel.form
    form.logs.value, form.action.value = str(FIXTURES / "logs"), "profile"
    form.project.value = project = sessions["project"].dropna().iloc[0]
    form.since.value, form.until.value = "2001-01", "today"
    assert len(run(panel).sessions) == sessions["project"].eq(project).sum() < len(sessions)
    assert reproduced(panel, "profile").tokens == panel.report.tokens
    form.action.value, form.until.value = "replay", "2002-01"
    assert run(panel) is None
    assert "no session began" in panel.problem.value


def test_before_and_after_takes_a_date_or_the_later_logs_and_history_reopens_it():
    earlier, later = (FIXTURES / f"logs/{name}.jsonl" for name in ("fix-refund-rounding", "slow-stock-query"))
    wanted = cb.before_after(earlier, later)
    panel = cb.Panel()
    form = panel.form
    form.action.value, form.logs.value = "before_after", str(earlier)
    assert run(panel) is None
    assert "either the date of the change or the later logs" in panel.problem.value
    form.later_logs.value = str(later)
    assert_frame_equal(run(panel).summary(), wanted.summary())
    assert {"change.json", "change.html"} <= set(downloads(panel))

    form.logs.value, form.later_logs.value = f"{earlier}\n{later}", ""
    form.at.value = "2026-03-04"
    assert run(panel).headline in panel.history.list.options[0][0]

    panel.history.list.index = 1
    panel.history.open.click()
    assert_frame_equal(panel.wait(60).summary(), wanted.summary())
    assert_frame_equal(reproduced(panel, "change").summary(), wanted.summary())
    assert (form.at.value, panel.problem.value) == ("", "")


def test_a_data_set_is_a_file_or_a_frame_of_the_notebook(cell):
    rows = [("Which port?", str(port), f"The database listens on {port}.") for port in (5432, 6432, 7432)]
    cell(ports=(frame := pd.DataFrame(rows, columns=["question", "answer", "context"])))
    frame.to_csv("asked.csv", index=False)
    panel = cb.Panel(reducers=cb.Control())
    panel.form.scenarios["large_read"].value = False
    panel.form.typed_scenarios.value = "asked.csv\nports"
    report = run(panel, 10)
    assert report.pairs.groupby("scenario").size().to_dict() == {"asked": 3, "ports": 3}
    assert "Finished 6 pairs" in panel.status.value
    assert_frame_equal(reproduced(panel).ranking, report.ranking)


def test_logs_are_tuned_on_a_typed_grid():
    panel = cb.Panel()
    form = panel.form
    form.action.value, form.logs.value, form.max_loss.value = "tune", str(FIXTURES / "logs"), "20"
    form.typed_reducers.value = "SlidingWindow"  # for Compare and Replay
    form.candidates.value = "grid(LineReducer, limit=[4000, 8000])"
    tuning = run(panel)
    assert panel.problem.value == ""
    assert (len(tuning.trials), tuning.max_loss) == (2, 0.2)
    assert reproduced(panel, "tuning").advice == tuning.advice
    assert list(downloads(panel)) == ["tuning.json", "tuning.csv", "tuning.svg", "tuning.html"]
    ((line, _),) = panel.history.list.options
    assert tuning.headline in line
    assert re.search(" · tuning · .*fixtures/logs$", line)

    ran = panel.code
    panel.history.open.click()
    assert panel.wait(60) is not tuning
    assert (panel.report.advice, panel.code) == (tuning.advice, ran)


def test_allow_has_tune_advise_what_it_had_shown_as_bolder(tmp_path):
    (tmp_path / "logs").mkdir()
    for session in harness_logs(pause=900):
        session.save(tmp_path / "logs" / f"{session.name}.json")
    panel = cb.Panel()
    panel.form.action.value, panel.form.logs.value = "tune", "logs"
    bolder = run(panel).bolder["setting"][0]
    assert "small-window" in panel.result.overview.value
    panel.form.allow["small-window"].value = True
    assert run(panel).steps["setting"][0] == bolder
    assert "allow=['small-window']" in panel.code

    panel.history.list.index = 1
    panel.history.open.click()
    panel.wait(60)
    assert not panel.form.allow["small-window"].value


def test_tune_names_its_stages_and_before_and_after_looks_for_its_advice():
    panel, said = cb.Panel(), []
    form = panel.form
    panel.status.observe(lambda change: said.append(change.new), "value")
    form.typed_reducers.value = "SlidingWindow"
    form.action.value, form.logs.value = "tune", str(FIXTURES / "logs")
    panel.start()
    tuning = panel.wait(300)
    counts = [text for text in said if re.search(r"\d+ of \d+", text)]
    assert counts
    assert all(re.search(r"[a-z]: \d+ of \d+ sessions", text) for text in counts)
    assert "max_loss" not in panel.code
    assert "SlidingWindow" not in panel.code
    assert not re.search(
        r"compressbench (run|profile|replay|tune|report|before-after)|\s--[a-z]",
        re.sub("<.*?>", " ", panel.result.overview.value),
    )

    form.action.value, form.at.value = "before_after", "2026-03-07"
    form.applied.value = str(panel.history.list.value)
    wanted = cb.before_after(FIXTURES / "logs", at="2026-03-07", expected=tuning.settings).expected
    assert len(wanted) > 0
    assert_frame_equal(run(panel).expected, wanted)
    assert_frame_equal(reproduced(panel, "change").expected, wanted)


def test_an_interrupt_while_waiting_cancels_the_study():
    with ModelServer(stalling(release := threading.Event(), after=0)) as server:
        panel = cb.Panel(scenarios=notes(), reducers=cb.LineReducer())
        run(panel, model=address(server), wait=False)
        until(lambda: server.requests)
        threading.Timer(0.5, signal.pthread_kill, (threading.get_ident(), signal.SIGINT)).start()
        with pytest.raises(KeyboardInterrupt):
            panel.wait(60)
        panel.wait(60)
        assert "Cancelled" in panel.status.value
        release.set()


CUT = """
import threading
gate, LIMITS, seen = threading.Semaphore(14), {"text": 500}, []
def limit(): return LIMITS["text"]
def cut(text):
    gate.acquire(timeout=60)
    seen.append(text)
    return text[:limit()]
"""


def cancelled_with_a_function(cell, meanwhile=""):
    """A panel that was cancelled after some of its 10 pairs. Its function waits for nothing from then on."""
    names = cell(CUT)
    panel = cb.Panel(scenarios=notes().plant(1), reducers=names["cut"])
    run(panel, 10, wait=False)
    until(lambda: len(names["seen"]) == 14 and re.search("[1-9] of 10", panel.status.value))
    cell(meanwhile)
    panel.cancel()
    panel.wait(60)
    assert "Start goes on from there" in panel.status.value
    names["gate"].release(1000)
    return panel


def test_a_function_that_has_not_changed_goes_on_after_cancel_and_only_then(cell):
    panel = cancelled_with_a_function(cell)
    kept = panel.report._results.evidence[0].contrast.pairs
    report = run(panel, 10)
    assert f"Finished 10 pairs. {kept} had been run before" in panel.status.value
    assert re.search("Changes to .*seen were taken for your code", panel.status.value)
    assert not report.sections[0].sides[1].declared  # so `combine` still does not pool it with a namesake
    assert_frame_equal(run(panel, 10).ranking, report.ranking)
    assert "run before" not in panel.status.value


@pytest.mark.parametrize(
    ("meanwhile", "afterwards", "name"),
    [
        ("", "def cut(text): return text", "cut"),
        ("", "def limit(): return 10**6", "limit"),
        ("", "LIMITS['text'] = 10**6", "LIMITS"),
        ("LIMITS = {'text': 10**6}", "", "LIMITS"),
    ],
)
def test_no_pair_of_a_function_that_has_changed_is_used(cell, meanwhile, afterwards, name):
    panel = cancelled_with_a_function(cell, meanwhile)
    cell(afterwards)
    assert run(panel, 10).ranking["fact_loss"].tolist() == [0]
    assert re.search(f"from the first pair, because {name}", panel.status.value)


@pytest.mark.parametrize(("afterwards", "goes_on"), [("", True), ("WANTED = 'no such text'", False)])
def test_a_scenario_with_its_own_check_goes_on_while_the_check_is_unchanged(cell, afterwards, goes_on):
    names = cell("WANTED = ''\ndef check(result): return WANTED in result.answer")
    scenario = cb.Scenario(name="own", task="Read a.txt.", files={"a.txt": "x"}, check=names["check"])
    with ModelServer(stalling(release := threading.Event())) as server:
        panel = cb.Panel(scenarios=scenario, reducers=cb.Control())
        run(panel, 60, address(server), wait=False)
        until(lambda: "so far" in panel.result.so_far.value)
        panel.cancel()
        panel.wait(60)
        release.set()
        cell(afterwards)
        assert set(run(panel, 60).runs["fact_coverage"]) == {float(goes_on)}
    assert ("had been run before" in panel.status.value) == goes_on


def test_the_store_alone_gives_back_no_run_of_a_function(cell):
    panel = cancelled_with_a_function(cell)
    told = []
    arguments = panel.scenarios.values(), list(panel.reducers.values())
    cb.compare(*arguments, repetitions=10, store=panel.folder / "store", progress=told.append)
    assert (told[-1].done, told[-1].reused) == (10, 0)


def test_a_result_that_was_only_priced_again_is_saved_with_its_answer():
    panel = cb.Panel(scenarios=cb.scenarios.many_reads(), reducers=cb.Recoverable(cb.MaskOldResults(keep=1)))
    panel.form.model.value = "ideal:refetch"
    answers = []
    for prices in ("input=3,output=15", "input=3,cache_read=3,cache_write=3,output=15"):
        panel.form.prices.value = prices
        answers.append(run(panel, 4)._results.answer.headline)
    assert "4 had been run before" in panel.status.value
    assert answers[0] != answers[1]
    (newest, file), (oldest, _) = panel.history.list.options
    assert answers[0] in oldest
    assert answers[1] in newest
    assert_frame_equal(cb.load(file).ranking, panel.report.ranking)


def test_an_ordinary_folder_gets_a_task_and_facts_and_then_the_step_that_it_is_told():
    panel = cb.Panel(reducers=cb.LineReducer(limit=300))
    form = panel.form
    form.scenarios["large_read"].value = False
    form.typed_scenarios.value = str(FIXTURES / "scenarios/runbook/docs")
    assert run(panel) is None
    assert "give a task and the facts" in panel.problem.value
    form.facts.value = "pooler port = 6432"
    assert run(panel) is None
    assert "Give the task" in panel.problem.value

    form.task.value = "Read runbook.md. Which port has the pooler?"
    for repetitions in (1, 10):
        told = run(panel, repetitions).objections.set_index("kind")["text"]["too-few"]
        assert "plant facts in it" in told
    form.plant.value = 5
    report = run(panel, 10)
    assert "too-few" not in set(report.objections["kind"])
    assert report._results.evidence[0].contrast.pairs == 10
    assert_frame_equal(reproduced(panel).ranking, report.ranking)

    form.task.value = form.facts.value = ""
    assert set(run(panel).facts["kind"]) == {"planted"}
    assert panel.report.runs.query("side == 'off'")["fact_coverage"].tolist() == [1, 1]


def test_a_built_in_scenario_takes_the_size_that_an_objection_asks_for(cell):
    cell("def touch(): open('made', 'w').close()")
    panel = cb.Panel(reducers=cb.Control())
    panel.form.scenarios["large_read"].value = False
    for line in ("drift(size=touch())", "drift()(touch())", "drift(colour=1)"):
        panel.form.typed_scenarios.value = line
        assert run(panel) is None
        assert "as in drift(size=" in panel.problem.value
    assert not Path("made").exists()
    panel.form.typed_scenarios.value = "cb.scenarios.large_read(size=3000)"
    assert run(panel).runs["input_tokens"].max() < 3000
    assert_frame_equal(reproduced(panel).ranking, panel.report.ranking)


def test_a_saved_reducer_is_typed_as_its_file(tmp_path):
    reducer = (cb.MinifyJSON() | cb.MaskOldResults(keep=3)).excluding("memory")
    panel = cb.Panel(scenarios=notes())
    for line in ("reducer.json", str(tmp_path / "reducer (2).json")):
        reducer.save(line)
        only(panel, line)
        assert run(panel).sections[0].sides[1].reducer == reducer.label
        assert str(tmp_path) not in panel.code


def test_running_the_cell_again_keeps_the_result_and_shows_its_form():
    first = cb.Panel(scenarios=notes())
    report = run(first, 3)
    again = cb.Panel(scenarios=notes())
    assert again.wait(60) is report
    assert (again.code, again.result.overview.value != "") == (first.code, True)
    assert again.form.repetitions.value == 10  # until a person can see the form
    again._ipython_display_()
    assert again.form.values() == first.form.values()
    assert len(again.history.list.options) == 1
    assert cb.Panel(scenarios=notes("other")).wait(60) is None


def test_until_settled_gives_the_typed_number_back():
    form = cb.Panel().form
    form.repetitions.value, form.until_settled.value = 33, True
    assert form.repetitions.value == cb.UntilSettled().max
    form.until_settled.value = False
    assert form.repetitions.value == 33
    form.until_settled.value, form.repetitions.value, form.until_settled.value = True, 50, False
    assert form.repetitions.value == 50


def test_a_refused_form_is_not_called_finished():
    panel = cb.Panel(scenarios=notes())
    run(panel)
    only(panel, "nonsense")
    panel.start()
    assert "Not started" in panel.status.value
    assert "Finished" not in panel.status.value
