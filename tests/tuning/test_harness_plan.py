"""tune's plan for Claude Code and Codex, on made-up logs."""

import json
import re
import subprocess
import sys
from functools import cache

import pandas as pd
import pytest

import compressbench as cb
from compressbench.engine.cached_runs import is_self_contained
from compressbench.errors import FileError
from compressbench.harnesses import claude_code, known
from compressbench.tuning import search
from tests.support.recorded import TEXT, Log

WINDOW, TTL = "CLAUDE_CODE_AUTO_COMPACT_WINDOW", "CLAUDE_CODE_PROMPT_CACHE_TTL"
DAY = 86_400


def log(number, *, at=367_000, turns=85, pause=5, format="claude-code", model="claude-opus-5-6", **options):
    """A session that grows by 4,000 tokens a call, and compacts at a size. It began on day `3 * number`."""
    made = Log(model=model, long=options.pop("long", False))
    made.now = 3 * DAY * (number + 1)
    made.prompt(f"Task {number}")
    result = options.pop("result", TEXT)
    for turn in range(turns + number):
        if made.tokens > at:
            made.session.program.compacted_at = made.tokens
            made.compact()
        says = f"Using COBALT-{number + 10}{max(0, turn - 20):03}." * (turn > 0)
        key = f"the key is COBALT-{number + 10}{turn:03}\n"
        made.turn(key + result, 4000, says=says, pause=pause if turn % 10 == 9 else 5, **options)
    made.session.name, made.session.format = f"log {number}", format
    made.session.program.version = known.HARNESSES[format].CHECKED_VERSION
    return made.session


def logs(count=4, start=0, **options):
    return [log(start + number, **options) for number in range(count)]


def words(tuning):
    return " ".join(tuning.advice.split())


def bill(sessions):
    return cb.replay(sessions, cb.Control()).runs.query("side == 'off'")["cost"].sum()


@cache
def usual():
    return cb.tune(logs(pause=900))


def test_the_steps_add_up_to_what_a_replay_of_the_whole_plan_saves():
    tuning = usual()
    assert tuning.settings == {"claude-code": {"env": {WINDOW: "200000", TTL: "1h"}}}
    assert tuning.steps["setting"].tolist() == [f"{WINDOW}=200000", f"{TTL}=1h"]
    report = cb.replay(logs(pause=900), tuning.best)
    off, on = report.runs.groupby("side", sort=False)["cost_with_rereads"].sum()
    assert tuning.steps["dollars"].sum() == pytest.approx(off - on)
    assert tuning.steps["saving"].sum() == pytest.approx(1 - on / off)
    assert tuning.headline == f"Save ${off - on:.0f} of ${off:.0f} ({1 - on / off:.0%}) in Claude Code."
    assert report.best() == tuning.report.best() == tuning.best.name
    assert tuning.trials.set_index("side").loc[tuning.best.name, "stage"] == "chosen"
    assert is_self_contained(tuning.best)


def test_a_window_says_what_it_costs_and_has_a_cautious_figure_and_a_pace():
    window = usual().steps.iloc[0]
    assert 0 < window["cautious_saving"] < window["saving"]
    assert (window["sessions"], window["compactions"]) == (4, 8)
    assert window["minutes"] == pytest.approx(8 * 62 / 60)
    assert window["calls"] > 8
    assert window["dollars_per_month"] == pytest.approx(window["dollars"] * 30 / 9, rel=0.02)
    assert f"Remove {WINDOW}" in words(usual())
    assert "which is 33,000 short of this window" in words(usual())


@pytest.mark.slow
def test_a_small_window_is_the_bolder_choice_until_it_is_allowed():
    (bolder,) = usual().bolder["setting"]
    assert bolder in (f"{WINDOW}=130000", f"{WINDOW}=150000")
    assert usual().bolder["saving"].item() > usual().steps["saving"][0]
    assert cb.tune(logs(pause=900), allow="small-window").steps["setting"][0] == bolder


def test_a_limit_on_loss_binds_a_window_only_if_it_is_given_and_replay_says_why_it_differs():
    assert usual().report.ranking["fact_loss"].item() > 0.05
    strict = cb.tune(logs(), max_loss=0.05)
    assert strict.settings == {"claude-code": {}}
    assert "loss" in set(strict.objections.query("side == @WINDOW + '=200000'")["kind"])
    assert usual().report.best(max_loss=0.05) is None
    assert "use tune" in " ".join(cb.replay(logs(1), cb.Compact(at=167_000)).objections["text"])


@pytest.mark.slow
def test_savings_are_against_todays_default_and_not_against_an_older_one():
    old = logs(at=10**6, turns=150)
    for session in old:
        session.program.version = "2.1.200"
    plan = cb.tune(old)._plans[0]
    assert plan.logged_dollars == pytest.approx(bill(old))
    assert plan.today_dollars == pytest.approx(bill(logs(turns=150)), rel=0.15)
    assert plan.today_dollars < 0.8 * plan.logged_dollars


@pytest.mark.slow
def test_what_the_latest_logs_show_is_not_advised_again_even_for_an_earlier_model():
    earlier = logs(pause=900, model="claude-opus-5")
    tuning = cb.tune([*earlier, *logs(2, start=4, at=167_000, pause=900, long=True)])
    assert tuning.settings == {"claude-code": {}}
    assert "the settings that your latest logs show" in words(tuning)


@pytest.mark.slow
def test_a_log_that_compacted_where_today_would_is_left_as_it_was():
    work = logs(turns=110)
    assert cb.tune(work)._plans[0].today_dollars == pytest.approx(bill(work))


@pytest.mark.slow
def test_sizes_come_from_the_users_own_compactions_once_there_are_three():
    def usual_size(compacting):
        work = [*logs(compacting, turns=100, result="plain words " * 1333), *logs(2, start=5, turns=60)]
        return cb.tune(work).best.reducer.usual

    assert usual_size(2) == ()
    assert usual_size(3) == (2500, 0)  # 3,000 of this model's tokens


def test_an_output_limit_is_an_untested_bolder_choice_until_it_is_allowed():
    work = logs(turns=20, tool="Bash", result=TEXT * 3)
    tuning = cb.tune(work)
    assert (tuning.settings, len(tuning.steps)) == ({"claude-code": {}}, 0)
    assert tuning.bolder["setting"].str.startswith("bashOutputMaxChars").tolist() == [True]
    assert "Compare two settings on your own tasks" in words(tuning)
    allowed = cb.tune(work, allow="untested")
    assert list(allowed.settings["claude-code"]) == ["bashOutputMaxChars"]
    assert allowed.steps["saving"].item() == pytest.approx(tuning.bolder["saving"].item())


def test_unused_tools_are_one_step_that_saves_what_a_smaller_prefix_costs(monkeypatch):
    switches = claude_code.switches(["skill: tidy"])[1:]
    trims = [known.Trim(switch.adjustment, switch.definitions, 1000, 20, 0.0) for switch in switches]
    monkeypatch.setattr(known, "unused", lambda harness, spending: trims)
    work = logs(turns=10)
    tuning = cb.tune(work)
    assert tuning.settings["claude-code"] == {
        "permissions": {"deny": ["ScheduleWakeup", "ReportFindings", "ListAgents"]},
        "skillOverrides": {"tidy": "user-invocable-only"},
    }
    assert tuning.steps["dollars"].item() == pytest.approx(4 * cb.profile(work).prefix_price, rel=0.01)
    assert "You give up a /loop" in words(tuning)


@pytest.mark.slow
def test_each_harness_has_its_own_plan_on_its_own_logs():
    tuning = cb.tune([*logs(), *logs(start=4, turns=100, at=450_000, format="codex", model="gpt-6.2-sol")])
    assert tuning.settings["codex"] == {"model_auto_compact_token_limit": 244_800}
    assert tuning.steps[["harness", "sessions"]].values.tolist() == [["claude-code", 4], ["codex", 4]]
    assert re.fullmatch(
        r"Save \$\S+ of \$\S+ \(\d+%\): \S+ in Claude Code and \S+ in Codex\.", tuning.headline
    )


def test_a_window_that_only_one_task_gains_from_is_not_confirmed():
    tuning = cb.tune([log(0), *logs(5, start=1, turns=10)])
    assert tuning.settings == {"claude-code": {}}
    assert "unconfirmed" in set(tuning.objections.query("side == @WINDOW + '=200000'")["kind"])


@pytest.mark.slow
def test_past_the_tasks_that_are_searched_all_logs_size_the_plan(monkeypatch):
    everything = cb.tune(logs(6)).steps
    monkeypatch.setattr(search, "_MOST_SEARCHED", 4)
    pd.testing.assert_frame_equal(cb.tune(logs(6)).steps, everything)


@pytest.mark.slow
def test_with_no_price_the_plan_has_shares_and_no_dollars():
    tuning = cb.tune(logs(model="claude-unlisted-9"))
    assert tuning.steps["saving"].gt(0.1).all()
    assert tuning.steps["dollars"].isna().all()
    assert re.fullmatch(r"Save \d+% of the bill in Claude Code\.", tuning.headline)
    assert "$" not in tuning.advice


def test_a_saved_tuning_opens_whole_and_holds_nothing_of_the_logs(tmp_path):
    tuning = usual()
    opened = cb.load(path := tuning.save(tmp_path / "tuning.json"))
    assert (opened.advice, opened.settings) == (tuning.advice, tuning.settings)
    for frame in ("steps", "bolder", "trials", "objections"):
        assert getattr(opened, frame).equals(getattr(tuning, frame))
    assert cb.replay(logs(1), opened.best).ranking.equals(cb.replay(logs(1), tuning.best).ranking)
    assert (opened.reducer, opened.report.best()) == (tuning.reducer, tuning.best.name)
    assert not re.search("COBALT|plain words|NaN", path.read_text())
    path.write_text(json.dumps(json.loads(path.read_text()) | {"plans": [{}]}))
    with pytest.raises(FileError, match="damaged at plans"):
        cb.load(path)


def test_a_saved_tuning_holds_no_path(tmp_path):
    (tmp_path / "broken.jsonl").write_text("{")
    tuning = cb.tune([*logs(turns=5), tmp_path / "broken.jsonl", tmp_path / "absent.jsonl"], [cb.Dedupe()])
    assert "absent.jsonl" in tuning.advice
    assert str(tmp_path) not in tuning.save(tmp_path / "tuning.json").read_text()


def test_only_the_saved_page_has_a_script_and_own_advice_is_folded(tmp_path):
    page, inline = usual().save(tmp_path / "tuning.html").read_text(), usual()._repr_html_()
    assert ("<script" in page, "<script" in inline, "<button" in inline) == (True, False, False)
    assert (
        page.index("Save $") < page.index("Merge this") < page.index("<details") < page.index("of your own<")
    )


@pytest.mark.slow
def test_each_pass_tells_a_progress_function_its_stage_and_can_be_stopped():
    stages = []

    def watch(progress):
        stages.append(progress.stage)
        if progress.stage == "Confirming the choice":
            progress.stop()

    tuning = cb.tune(logs(pause=900), progress=watch)
    assert list(dict.fromkeys(stages)) == [
        "Reading the logs",
        "Trying every candidate",
        "Confirming the choice",
    ]
    assert (tuning.stopped, tuning.best, tuning.settings) == (True, None, {})


@pytest.mark.browser
def test_the_button_copies_the_settings_and_nothing_overflows_a_phone(page, tmp_path):
    page.set_viewport_size({"width": 390, "height": 800})
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.goto(usual().save(tmp_path / "tuning.html").as_uri())
    page.get_by_role("button", name="Copy").click()
    page.get_by_role("button", name="Copied").wait_for()
    assert json.loads(page.evaluate("navigator.clipboard.readText()")) == usual().settings["claude-code"]
    assert page.evaluate("document.documentElement.scrollWidth") <= 390


@pytest.mark.slow
def test_the_shell_saves_a_folder_whose_report_agrees_and_says_how_to_check_the_saving(tmp_path):
    def shell(*arguments):
        return subprocess.check_output([sys.executable, "-m", "compressbench", *arguments], text=True)

    (tmp_path / "logs").mkdir()
    for session in logs():
        session.save(tmp_path / "logs" / f"{session.name}.json")
    printed = shell("tune", tmp_path / "logs", "-o", tmp_path / "out")
    (folder,) = (tmp_path / "out").iterdir()
    tuning = cb.load(folder / "tuning.json")
    assert printed.startswith(tuning.headline)
    assert json.loads((folder / "advised.json").read_text()) == tuning.settings
    assert f"--expected {folder / 'advised.json'}" in printed
    answer = f"Use {WINDOW}=200000: {tuning.steps['saving'].item():.0%} lower bill"
    assert answer in " ".join(shell("report", folder).split())
