"""The panel and the inline report in real JupyterLab, with no outside network."""

import json
import os
import re
import shutil
import subprocess
import sys
import threading
import time
from pathlib import Path

import nbformat
import pytest

import compressbench as cb
from tests.support.drawn import broken_words, report
from tests.support.server import ModelServer, error, reading_agent

pytestmark = pytest.mark.browser

FIXTURES = Path(__file__).parents[2] / "fixtures"
SETTINGS = {
    "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    "apputils-extension/themes": {"adaptive-theme": True},
    "extensionmanager-extension/plugin": {"enabled": False},
    "notebook-extension/tracker": {"windowingMode": "none"},
}


def expect(locator):
    from playwright import sync_api  # here, since the plain test command does not install it

    sync_api.expect.set_options(timeout=60_000)
    return sync_api.expect(locator)


@pytest.fixture
def lab(tmp_path, page):
    """A function that opens a notebook of these cells, in a JupyterLab with a home of its own."""
    home = tmp_path / "jupyter"
    for name, values in SETTINGS.items():
        file = home / "config/lab/user-settings/@jupyterlab" / f"{name}.jupyterlab-settings"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(values), "utf-8")
    folders = {f"JUPYTER_{name.upper()}_DIR": str(home / name) for name in ("config", "data", "runtime")}
    options = [
        *(
            "--no-browser",
            "--allow-root",
            "--ip=127.0.0.1",
            "--port=0",
            "--ServerApp.terminals_enabled=False",
        ),
        *("--LabApp.news_url=None", "--LabApp.extension_manager=readonly"),
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    ]
    environment = os.environ | folders | {"IPYTHONDIR": str(home / "ipython")}
    with subprocess.Popen(
        [sys.executable, "-m", "jupyterlab", *options], cwd=tmp_path, env=environment
    ) as server:

        def started():
            assert server.poll() is None
            notes = [file.read_text("utf-8") for file in home.glob("runtime/jpserver-*.json")]
            return notes and notes[0].rstrip().endswith("}") and json.loads(notes[0])

        def open_notebook(*cells):
            kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
            nbformat.write(nbformat.v4.new_notebook(cells=list(cells), metadata=kernel), tmp_path / "n.ipynb")
            info = until(started)
            page.goto(f"{info['url']}doc/tree/n.ipynb?token={info['token']}")
            expect(page.get_by_text(re.compile(r"\| Idle"))).to_be_visible()

        try:
            yield open_notebook
        finally:
            server.terminate()


def run_cell(page, number):
    page.locator(".jp-Cell .cm-content").nth(number).click()
    page.keyboard.press("Control+Enter")
    return page.locator(".jp-Cell").nth(number).locator(".jp-OutputArea")


def history_lines(panel):
    return panel.locator(".widget-radio-box label")


def until(condition):
    deadline = time.monotonic() + 60
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return found


def is_save(response):
    return response.request.method == "PUT" and "/contents/n.ipynb" in response.url


def expect_drawn(image):
    expect(image).to_be_visible()
    assert image.evaluate("image => image.decode().then(() => image.naturalWidth)") > 300


def test_start_run_the_cell_again_cancel_start_again_reopen_and_download(lab, page, tmp_path):
    release, answers = threading.Event(), iter(range(10**6))

    def stalls_after_a_while(body):
        if next(answers) >= 140:
            release.wait(120)
        return reading_agent(body)

    cells = ["import compressbench as cb\npanel = cb.Panel()\npanel", "panel.running", "panel.report.chart()"]
    with ModelServer(stalls_after_a_while) as server:
        lab(*map(nbformat.v4.new_code_cell, cells))
        panel = run_cell(page, 0)
        panel.get_by_label("HeadTailPruner").uncheck()
        panel.locator("select").first.select_option("Another model…")
        panel.get_by_placeholder("provider:name").fill("deepseek:deepseek-flash")
        start, cancel = (panel.get_by_role("button", name=name) for name in ("Start", "Cancel"))
        start.click()
        expect(panel.get_by_role("alert")).to_contain_text("DEEPSEEK_API_KEY")

        panel.get_by_placeholder("provider:name").fill(f"m@{server.url}")
        panel.get_by_role("spinbutton").first.fill("40")
        start.click()
        expect(panel).to_contain_text("large_read, so far")
        expect(start).to_be_disabled()
        expect(run_cell(page, 1)).to_contain_text("True")  # the kernel is free

        run_cell(page, 0)
        expect(panel).to_contain_text("started by an earlier panel")
        expect(start).to_be_disabled()
        cancel.click()
        expect(panel).to_contain_text(re.compile(r"Stopped after \d+ of 40 pairs"))

        release.set()
        start.click()
        expect(panel).to_contain_text("Finished 40 pairs")
    expect_drawn(panel.locator(".cb-panel img").first)
    panel.get_by_role("button", name="Open its map").click()
    expect(panel.locator("iframe:visible")).to_be_visible()
    expect_drawn(run_cell(page, 2).locator("img"))

    history = history_lines(panel)
    expect(history).to_have_count(2)
    history.last.click()
    expect(history.last).to_contain_text("stopped")
    panel.get_by_role("button", name="Open", exact=True).click()
    expect(panel).to_contain_text("Opened compressbench-results/")
    with page.expect_download() as download:
        panel.get_by_role("link", name="JSON").click()
    download.value.save_as(tmp_path / "downloaded.json")
    assert 0 < cb.load(tmp_path / "downloaded.json")._results.evidence[0].contrast.pairs < 40
    assert page.problems == []


def test_a_model_that_always_fails_says_why_at_once_and_at_the_end(lab, page):
    release, answers = threading.Event(), iter(range(10**6))

    def fails_once_and_then_for_good(body):
        if next(answers) == 0:
            return error(500, "The disk is full")
        release.wait(120)
        return error(400, "It is still full")

    with ModelServer(fails_once_and_then_for_good) as server:
        lab(nbformat.v4.new_code_cell("import compressbench as cb\ncb.Panel()"))
        panel = run_cell(page, 0)
        panel.locator("select").first.select_option("Another model…")
        panel.get_by_placeholder("provider:name").fill(f"m@{server.url}")
        panel.get_by_placeholder("List prices").fill("input=3,output=15")
        expect(panel).to_contain_text(re.compile(r"Estimate: about \$\d"))
        expect(panel.get_by_placeholder("No cap")).to_be_visible()
        assert server.requests == []
        panel.get_by_role("button", name="Start").click()
        expect(panel.get_by_role("alert")).to_contain_text("The disk is full")
        expect(panel.get_by_role("button", name="Cancel")).to_be_enabled()
        release.set()
        expect(panel).to_contain_text("No pair is complete")
    expect(panel.get_by_role("alert")).to_contain_text(re.compile("runs failed: .*still full"))
    expect(panel).not_to_contain_text("Finished")
    assert page.problems == []


def test_a_replay_of_a_notebooks_function_stays_in_the_saved_notebook(lab, page, tmp_path):
    cells = ["import compressbench as cb\ncb.Panel()", "def opening(text):\n    return text[:300]\n'defined'"]
    lab(*map(nbformat.v4.new_code_cell, cells))
    panel = run_cell(page, 0)
    expect(run_cell(page, 1)).to_contain_text("defined")
    panel.get_by_role("button", name="Replay logs").click()
    log = FIXTURES / "logs/slow-stock-query.jsonl"
    panel.get_by_placeholder("Files or folders").fill(str(log))
    panel.get_by_placeholder("your function's name").fill("opening")
    panel.get_by_role("button", name="Start").click()
    expect(panel).to_contain_text("Finished 1 session")
    expect(panel.get_by_role("link", name="HTML")).to_be_visible()
    expect(panel.locator("pre")).to_contain_text("cb.Reducer.from_text(opening)")
    copy = panel.locator("[class^=cb-copy]")
    expect(copy).to_contain_text("opening")
    expect(copy).to_be_hidden()

    with page.expect_response(is_save, timeout=60_000):
        page.keyboard.press("Control+s")
    static = nbformat.read(tmp_path / "n.ipynb", 4).cells[0].outputs[-1].data["text/html"]
    assert "opening" in static
    assert "<img" in static
    assert page.problems == []


def test_stored_outputs_show_in_an_untrusted_notebook(lab, page):
    made = report({"from $1 to $2": {"tokens": 250, "correct": 3}})
    bundles = [{"text/html": made._repr_html_()}, made.chart()._repr_mimebundle_()]
    outputs = [[nbformat.v4.new_output("display_data", data=bundle)] for bundle in bundles]
    lab(
        nbformat.v4.new_markdown_cell("$x$"),
        *(nbformat.v4.new_code_cell(outputs=output) for output in outputs),
    )
    expect(page.locator(".jp-OutputArea img")).to_have_count(2)
    for image in page.locator(".jp-OutputArea img").all():
        expect_drawn(image)
    expect(page.locator(".jp-OutputArea img").last).to_have_attribute("src", re.compile("^data:image/png"))
    expect(page.locator(".jp-MarkdownCell mjx-container")).to_have_count(1)
    expect(page.locator(".jp-OutputArea").first).to_contain_text("from $1 to $2: ")
    expect(page.locator(".jp-OutputArea mjx-container")).to_have_count(0)
    assert page.problems == []


def test_a_function_on_an_ordinary_folder_is_cancelled_goes_on_and_outlives_its_cell(lab, page, tmp_path):
    cut = (
        "import pathlib, time\n"
        "def cut(text):\n"
        "    'Keeps the start of a result.'\n"
        "    time.sleep(0 if pathlib.Path('hurry').exists() else 0.5)\n"
        "    return text[:LIMIT]\n"
        "LIMIT = 300\n"
        "LIMIT"
    )
    cells = [cut, "import compressbench as cb\ncb.Panel(reducers=cut)", "LIMIT = 10**6\nLIMIT"]
    lab(*map(nbformat.v4.new_code_cell, cells))
    expect(run_cell(page, 0)).to_contain_text("300")
    panel = run_cell(page, 1)
    start, cancel = (panel.get_by_role("button", name=name) for name in ("Start", "Cancel"))
    for description in (
        "Keeps the start of a result.",
        "A handbook with three values",
        "Drops the oldest turns",
    ):
        expect(panel.get_by_text(description)).to_be_visible()

    panel.get_by_label("large_read").uncheck()
    panel.get_by_placeholder("More: a folder").fill(str(FIXTURES / "scenarios/runbook/docs"))
    expect(panel.get_by_text("has no scenario.toml")).to_be_visible()
    panel.get_by_placeholder("Which port").fill("Read runbook.md. Which port has the pooler?")
    panel.get_by_placeholder("pooler port").fill("pooler port = 6432")
    plant, repetitions = (panel.get_by_role("spinbutton").nth(number) for number in (0, 1))
    plant.fill("3")
    repetitions.fill("60")
    panel.get_by_label("until settled").check()
    expect(repetitions).to_have_value("200")
    panel.get_by_label("until settled").uncheck()
    expect(repetitions).to_have_value("60")

    def start_and_cancel():
        start.click()
        expect(panel).to_contain_text("planted, so far")
        cancel.click()
        expect(panel).to_contain_text("Start goes on from there")

    start_and_cancel()
    expect(run_cell(page, 2)).to_contain_text("1000000")
    start_and_cancel()
    expect(panel).to_contain_text("because LIMIT had changed")
    (tmp_path / "hurry").touch()
    start.click()
    expect(panel).to_contain_text(re.compile(r"Finished 60 pairs\. \d+ had been run before"))
    history = history_lines(panel)
    expect(history).to_have_count(3)  # the stopped study before it has the same answer
    expect(history.first).to_contain_text("cut changed nothing")  # so no pair is from the first LIMIT

    run_cell(page, 1)
    expect(panel).to_contain_text("From the earlier panel: Finished 60 pairs")
    expect(panel.locator(".cb-panel")).to_contain_text("cb.Scenario.from_folder(")
    expect(repetitions).to_have_value("60")

    panel.get_by_placeholder("your function's name").fill("nonsense")
    start.click()
    expect(panel.get_by_role("alert")).to_contain_text("nonsense")
    expect(panel).not_to_contain_text("Finished")
    panel.get_by_role("button", name="Tune on logs").click()
    expect(panel.get_by_placeholder("The usual ones")).to_have_value("")
    assert page.problems == []


def test_history_shows_answers_and_a_reopened_profile_gives_python_that_displays_it(lab, page, tmp_path):
    folder = tmp_path / "a/path/that/is/wider/than/the/screen/of/any/phone/and/has/no/hyphen"
    folder.mkdir(parents=True)
    log = shutil.copy(FIXTURES / "logs/slow-stock-query.jsonl", folder)
    lab(nbformat.v4.new_code_cell("import compressbench as cb\ncb.Panel()"), nbformat.v4.new_code_cell(""))
    panel = run_cell(page, 0)
    history = history_lines(panel)
    panel.get_by_role("button", name="Profile logs").click()
    panel.get_by_placeholder("Files or folders").fill(str(log))
    panel.get_by_role("button", name="Start").click()
    answer = cb.profile(log).headline
    expect(history).to_contain_text(answer)

    panel.get_by_role("button", name="Compare").click()
    panel.get_by_role("button", name="Start").click()
    expect(history.first).to_contain_text("Use none of these")
    panel.get_by_placeholder("List prices").fill("input=3,output=15")
    panel.get_by_role("button", name="Start").click()
    expect(history.first).to_contain_text("at input=3,output=15")

    page.set_viewport_size({"width": 390, "height": 900})
    until(lambda: history.first.bounding_box()["width"] < 390)  # JupyterLab lays itself out a little later
    assert [broken_words(line) for line in history.all()] == [[], [], []]
    page.set_viewport_size({"width": 1280, "height": 900})

    history.last.click()
    panel.get_by_role("button", name="Open", exact=True).click()
    code = panel.locator(".cb-text pre")
    expect(code).to_contain_text("cb.profile(")
    page.locator(".jp-Cell .cm-content").nth(1).fill(code.inner_text())
    expect(run_cell(page, 1)).to_contain_text(answer)
    assert page.problems == []
