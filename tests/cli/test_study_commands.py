import _thread
import gc
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import nbformat
import pytest

import compressbench as cb
from compressbench.cli import main
from tests.support.server import ModelServer, error
from tests.support.studies import SHORT_LOGS

FIXTURES = Path(__file__).parents[2] / "fixtures"
QUICK = ["--size", "4000", "-r", "lines:limit=1000"]


@pytest.fixture
def shell(tmp_path, monkeypatch, capsys):
    """Runs a command in an empty folder, and gives its exit status and all that it printed."""
    monkeypatch.chdir(tmp_path)

    def run(*words):
        monkeypatch.setattr(sys, "argv", ["compressbench", *map(str, words)])
        with pytest.raises(SystemExit) as ending:
            main()
        return ending.value.code, " ".join("".join(capsys.readouterr()).split())

    return run


def saved(name="report.json"):
    return sorted(Path("compressbench-results").glob(f"*/{name}"))


def test_run_needs_no_option_and_writes_under_the_current_folder(shell):
    status, printed = shell("run")
    assert status == 0
    assert "single-run" in printed
    assert printed.lower().count("ideal reader") == 1
    (folder,) = (file.parent for file in saved())
    assert sorted(file.name for file in folder.iterdir()) == ["report.html", "report.json", "report.svg"]
    assert 'width="880" height="560"' in (folder / "report.svg").read_text("utf-8")
    assert cb.load(folder / "report.json").runs["reducer"].tolist() == ["none", "LineReducer()"]


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces a limit on address space")
def test_a_chart_that_cannot_be_drawn_costs_only_the_chart(tmp_path):
    command = ["sh", "-c", 'ulimit -v 4000000; exec "$0" -m compressbench run -n 3', sys.executable]
    ended = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert "Facts lost" in ended.stdout
    assert "No chart was drawn" in ended.stderr
    assert sorted(file.name for file in tmp_path.glob("*/*/report.*")) == ["report.html", "report.json"]


def test_the_verdict_is_printed_before_any_chart_is_loaded(shell, monkeypatch, capsys):
    def draw(*_):
        assert "Facts lost" in capsys.readouterr().out
        raise SystemExit(7)

    monkeypatch.setattr("compressbench.report.page.export", draw)
    assert shell("run", *QUICK)[0] == 7


def test_a_study_that_the_balance_stops_is_saved_and_then_resumes(shell):
    with ModelServer(lambda _: error(402, "no balance") if len(server.requests) == 5 else "none") as server:
        words = ["run", *QUICK, "-m", f"mock@{server.url}", "-n", 4, "--concurrency", 1]
        status, printed = shell(*words)
        assert (status, "no balance" in printed, "What had finished is in" in printed) == (1, True, True)
        status, printed = shell(*words)
    assert (status, len(server.requests)) == (0, 9)
    assert "2 of 4 pairs come from the store" in printed


@pytest.mark.slow
def test_a_scenario_file_and_a_reducer_file_work_in_any_locale(tmp_path):
    (tmp_path / "我的 code.py").write_text("def cut(text):\n    return text[:60]\n", "utf-8")
    words = [
        "run",
        "-s",
        FIXTURES / "scenarios" / "交接",
        "-r",
        "我的 code.py:cut",
        "-r",
        "control",
        "-n",
        "3",
    ]
    done = subprocess.run(
        [
            sys.executable,
            "-X",
            "warn_default_encoding",
            "-W",
            "error:::compressbench",
            "-m",
            "compressbench",
            *words,
        ],
        cwd=tmp_path,
        env={**os.environ, "PYTHONIOENCODING": "ascii"},
        capture_output=True,
    )
    assert done.returncode == 0, done.stderr
    assert b"cut: 9.7% lower bill, 75% of facts lost" in done.stdout


def test_a_plan_writes_nothing_and_needs_no_key(shell, tmp_path):
    status, printed = shell("run", "-s", "suite", "-m", "deepseek:deepseek-flash", "-n", 10, "--plan")
    assert (status, printed[:9], list(tmp_path.iterdir())) == (0, "220 runs:", [])


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["run", "-s", "large"], "no scenario is named 'large'"),
        (["run", "-r", "\x1b[2J"], r"no reducer is named '\x1b[2J'"),
        (["run", "-m", "deepseek:deepseek-flash"], "DEEPSEEK_API_KEY"),
        (["run", "--prices", "in=3"], "--prices takes input="),
        (["run", "-n", 0], "repetitions must be"),
        (["replay", "nowhere"], "nowhere"),
        (["report", "gone.json"], "cannot read gone.json"),
        (["report", "--template", FIXTURES / "dsh-plugin" / "package.json"], "is not a Jupyter notebook"),
    ],
)
def test_a_mistake_is_one_plain_line(shell, words, cause):
    status, printed = shell(*words)
    assert (status, printed[:7]) == (1, "error: ")
    assert cause in printed


@pytest.mark.slow
def test_replay_shows_the_bill_on_real_logs_with_no_key(shell, samples):
    status, printed = shell("replay", samples / "agents")
    assert status == 0
    assert "Bill saved" in printed
    assert "costs-more" in printed
    assert "BitsAllocated" not in "".join(file.read_text("utf-8") for file in saved("report.*"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "reason"),
    [
        (["-n", 30, "--max-fact-loss", "45%", "--min-savings", 0.2], None),
        (["-n", 30, "--max-fact-loss", 0.35], "loss could be up to 41%, over the limit of 35%"),
        (["-n", 30, "--min-savings", 0.9], "under 90%"),
        (["-n", 1, "--max-fact-loss", 1], "One pair has no interval"),
        (["-n", 3, "-r", "mask", "--min-savings", 0], "The reducer changed nothing"),
    ],
)
def test_limits_are_judged_by_the_intervals(shell, words, reason):
    status, printed = shell("run", *QUICK, *words)
    assert status == (3 if reason else 0)
    assert reason in printed if reason else "not met" not in printed


def template(path, *sources):
    cells = [
        nbformat.v4.new_markdown_cell("# Mine <script>alert(1)</script>"),
        *map(nbformat.v4.new_code_cell, sources),
    ]
    cells[1].metadata["tags"] = ["parameters"]
    notebook = nbformat.v4.new_notebook(
        cells=cells, metadata={"kernelspec": {"name": "absent", "display_name": ""}}
    )
    path.write_text(json.dumps(notebook), "utf-8-sig")
    return path


@pytest.mark.browser
def test_report_writes_a_notebook_and_one_offline_page(shell, page, tmp_path):
    status, printed = shell("report", "--max-fact-loss", 0.1)
    assert (status, "Use none of these" in printed) == (3, True)
    (notebook,), (html,) = saved("notebook.ipynb"), saved("notebook.html")
    assert str(tmp_path) not in notebook.read_text("utf-8") + html.read_text("utf-8")
    page.goto(html.resolve().as_uri())
    assert page.evaluate("[...document.images].map(image => image.naturalWidth > 300)") == [True] * 3
    assert "Use none of these" in page.inner_text("body")
    page.set_viewport_size({"width": 390, "height": 800})
    page.wait_for_function("[...document.images].every(image => image.complete && image.naturalWidth < 420)")
    for part in (page.get_by_text("Facts lost", exact=True), page.locator("img").first):
        box = part.bounding_box()
        assert box["x"] + box["width"] <= 390
    assert min(page.evaluate("[...document.images].map(image => image.width / image.naturalWidth)")) > 0.85
    assert not page.problems


@pytest.mark.slow
def test_a_users_template_gets_its_parameters_and_a_saved_report(shell, tmp_path):
    cb.compare(cb.scenarios.large_read(), cb.LineReducer(), repetitions=2).save("old.json")
    chart = "import altair; altair.Chart(runs[['turns']]).mark_tick().encode(x='turns')"
    load = "import compressbench; runs = compressbench.load(report_path).runs; print(team, len(runs) * scale)"
    mine = template(tmp_path / "mine.ipynb", "team, scale = 'nobody', 0", load, chart)
    assert shell("report", "old.json", "--template", mine, "-p", "team=<b>'ops'", "-p", "scale=10")[0] == 0
    html = saved("notebook.html")[0].read_text("utf-8")
    assert "&lt;b&gt;&#39;ops&#39; 40" in html
    assert "data:image/png" in html
    assert "<script" not in html


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "cause"), [("1 / 0", "ZeroDivisionError"), ("import os; os._exit(1)", "died")]
)
def test_a_failing_cell_is_named(shell, tmp_path, source, cause):
    status, printed = shell(
        "report", "-n", 1, "--template", template(tmp_path / "mine.ipynb", "x = 1", source)
    )
    assert status == 1
    assert f"cell 3 ({source}) failed" in printed
    assert cause in printed
    assert saved("notebook.ipynb")


def test_auto_settles_against_the_gates_limit(shell):
    status, printed = shell("run", *QUICK, "-n", "auto:40", "--max-fact-loss", "20%")
    report = cb.load(*saved())
    assert (status, report.tolerance, len(report.pairs)) == (3, 0.2, 6)
    assert "over the limit of 20%" in printed
    assert shell("run", "-n", "some")[0] == 2


def test_the_gate_fails_a_side_that_raises_the_bill_or_saves_too_little_of_it(shell):
    replay = ["replay", *SHORT_LOGS, "--prices", "input=3,cache_read=0.3,cache_write=3.75,output=15"]
    status, printed = shell(*replay, "-r", "mask:keep=10", "--min-savings", "1%")
    assert (status, "raises the bill" in printed, "costs-more" in printed) == (3, True, True)
    status, printed = shell(*replay, "-r", "head-tail:threshold=2000", "--min-cost-savings", "90%")
    assert (status, "under 90%" in printed) == (3, True)
    assert shell(*replay, "-r", "head-tail:threshold=2000", "--min-cost-savings", "1%")[0] == 0


@pytest.mark.parametrize("limits", [[], ["--min-savings", "1%"]])
def test_an_interrupted_study_never_exits_with_0(shell, limits):
    def answer(_):
        if len(server.requests) == 9:
            _thread.interrupt_main()
            time.sleep(0.5)
        return "none"

    with ModelServer(answer) as server:
        status, printed = shell("run", *QUICK, "-m", f"mock@{server.url}", "-n", 1000, *limits)
    assert (status, "was stopped" in printed) == (130, True)
    with pytest.raises(AssertionError, match="stopped by hand"):
        cb.load("compressbench-results").require(min_savings=-1)


def test_profile_prints_where_the_money_goes_and_saves_a_page(shell):
    status, printed = shell("profile", SHORT_LOGS[1], "--prices", "input=3,output=15")
    assert (status, "of the bill goes to" in printed) == (0, True)
    assert len(saved("profile.html")) == len(saved("profile.json")) == 1


@pytest.mark.parametrize("command", ["profile", "replay", "tune"])
def test_a_missing_folder_is_named_as_it_was_typed(shell, command):
    typed = Path("work", "agent", "logs")
    assert shell(command, typed) == (1, f"error: no such file or folder: {typed}")


def test_a_missing_folder_among_others_is_named_and_skipped(tmp_path):
    typed = Path("work", "logs")
    relative, absolute = cb.profile([SHORT_LOGS[1], typed, tmp_path / "gone"]).warnings[-2:]
    assert relative == f"Skipped {typed}: no such file or folder."
    assert "gone" in absolute
    assert str(tmp_path) not in absolute


def test_a_command_that_is_called_from_python_leaves_the_collector_alone(shell):
    usual = gc.get_threshold()
    shell("--help")
    assert gc.get_threshold() == usual
    assert usual[0] < 100_000  # nor did an earlier command change it


def test_an_ordinary_folder_is_told_the_scenario_file_that_makes_it_run(shell, tmp_path):
    (folder := tmp_path / "notes").mkdir()
    (folder / "pool.md").write_text("The pooler port is 6432.\n" + "Nothing else changed.\n" * 400, "utf-8")
    with pytest.raises(cb.errors.FileError) as refusal:
        cb.Scenario.from_file("notes")
    assert shell("run", "-s", "notes") == (1, " ".join(f"error: {refusal.value}".split()))
    example = [line for line in str(refusal.value).splitlines() if line.startswith("    ")]
    (folder / "scenario.toml").write_text("\n".join(example), "utf-8")
    assert shell("run", "-s", "notes", "-r", "lines:limit=1000", "-n", 3)[0] == 0
    assert cb.load(saved()[0]).runs.query("side == 'off'")["facts_correct"].tolist() == [6, 6, 6]
