"""Choosing sessions by date and project, grouping by time, and finding the usual folders."""

import shlex
import shutil
import time
from datetime import UTC, date, datetime, timedelta

import pandas as pd
import pytest
from typer.testing import CliRunner

import compressbench as cb
from compressbench.cli import app
from compressbench.cli.logs import _check_command
from compressbench.errors import ConfigError, FileError
from compressbench.logs.folders import HOME_VARIABLES
from compressbench.logs.selection import period
from compressbench.pricing.prices import parse_prices
from tests.support.drawn import texts
from tests.support.recorded import Log
from tests.support.studies import LOGS, small


@pytest.fixture(autouse=True)
def _in_new_york(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "EST5EDT,M3.2.0,M11.1.0")
        time.tzset()
        yield
    time.tzset()


def session(name, began, project=None, pause=5):
    log = Log().prompt(name)
    log.now = datetime.fromisoformat(began).timestamp() - pause
    log.session.name, log.session.project = name, project
    return log.turns(3, pause=pause).session


def timeless():
    return cb.Session.from_messages([{"role": role, "content": "Hi"} for role in ("user", "assistant")])


@pytest.fixture
def logs():
    return [
        session("february", "2026-02-28T23:30", "shop", pause=3600),
        session("monday", "2026-03-02T00:00", "shop"),
        session("late", "2026-03-08T23:59", "blog"),
        session("april", "2026-04-01T09:00"),
    ]


@pytest.mark.parametrize(
    ("options", "names"),
    [
        ({"since": "2026-03-02"}, "monday late april"),
        ({"until": date(2026, 3, 8)}, "february monday late"),
        ({"since": "2026-03", "until": "2026-03"}, "monday late"),
        ({"since": "2026-03-08", "until": "2026-03-08"}, "late"),
        ({"since": "2026-W10", "until": "2026-W10"}, "monday late"),
        ({"until": "2026-03-08T23:59"}, "february monday"),
        ({"since": "2026-03-09T03:59:00Z"}, "late april"),
        ({"since": datetime(2026, 3, 9, 4, tzinfo=UTC)}, "april"),
        ({"since": pd.Timestamp("2026-03-09 00:00")}, "april"),
        ({"project": "shop"}, "february monday"),
        ({"project": ["/home/me/blog/", "shop"], "since": "2026-03"}, "monday late"),
    ],
)
def test_whole_sessions_are_taken_by_where_they_began(logs, options, names):
    sessions = cb.profile(logs, **options).sessions
    assert sessions["calls"].to_dict() == dict.fromkeys(names.split(), 3)


@pytest.mark.parametrize("since", ["7d", "1w", "100h", "yesterday", timedelta(days=2)])
def test_an_age_counts_back_from_now(since):
    logs = [session(str(days), str(datetime.now() - timedelta(days=days))) for days in (8, 1)]
    assert cb.profile(logs, since=since).sessions.index.tolist() == ["1"]


def test_what_a_user_might_miss_is_named(logs):
    warnings = " ".join(cb.profile([*logs, timeless()], since="2026-03").warnings)
    assert "1 session (session), for which the log gives no time" in warnings
    assert "1 session (february) that began earlier" in warnings
    warnings = " ".join(cb.profile(logs, project=["shop", "shpo"]).warnings)
    assert "1 session (april), for which the log names no project" in warnings
    assert "No session is of the project shpo" in warnings


@pytest.mark.parametrize(
    "function", [cb.profile, cb.tune, lambda logs, **options: cb.replay(logs, cb.Control(), **options)]
)
def test_an_empty_selection_says_what_there_is(logs, function):
    with pytest.raises(FileError, match=r"from 2026-02-28 23:30 to 2026-04-01 09:00.*blog and shop"):
        function(logs, since="2026-04", project="shop")


@pytest.mark.parametrize(
    "options",
    [
        {"since": "3/4/26"},
        {"until": 7},
        {"since": "9" * 30 + "d"},
        {"project": []},
        {"since": "1d", "until": "2d"},
    ],
)
def test_a_bad_selection_is_refused(logs, options):
    with pytest.raises(ConfigError, match=next(iter(options))):
        cb.profile(logs, **options)


def test_scenarios_cannot_be_selected():
    with pytest.raises(ConfigError, match="choose among logs"):
        cb.tune(small(), since="7d")


def test_a_replay_has_the_time_project_and_outcome_of_each_run(logs, tmp_path):
    logs[1].outcome = 1.0
    report = cb.replay(logs, cb.MaskOldResults(keep=1), since="2026-03", until="2026-03")
    for runs in (report.runs, cb.load(report.save(tmp_path / "report.json")).runs):
        first = runs.iloc[0]
        assert (first["time"], first["project"], first["outcome"]) == (
            pd.Timestamp("2026-03-02T05:00Z"),
            "shop",
            1,
        )
        assert runs["log"].unique().tolist() == ["monday", "late"]


def test_periods_go_by_each_call_in_local_time(logs):
    made = cb.profile([*reversed(logs), timeless()])
    assert made.by("day").index.tolist()[:3] == ["2026-02-28", "2026-03-01", "2026-03-02"]
    assert made.by("week").index.tolist() == ["2026-02-23", "2026-03-02", "2026-03-30", "(no time)"]
    first_call = made.calls.query("session == 'february'").iloc[0]
    assert made.by("month")["cost"]["2026-02"] == pytest.approx(first_call["cost"])
    assert made.by("month")["tokens"].sum() == made.tokens
    assert "2026-03-16" in texts(made.chart("week"))  # a week with no work keeps its place
    assert "2026-03-08 blog · late" in repr(made)


def test_folders_are_named_by_what_tells_them_apart(tmp_path):
    folders = {"alice/.claude/projects": "slow-stock-query", "bob/.claude/projects": "fix-refund-rounding"}
    for folder, name in (folders | {"ci": "flaky-checkout-test"}).items():
        (tmp_path / folder / "deep").mkdir(parents=True)
        shutil.copy(LOGS / f"{name}.jsonl", tmp_path / folder / "deep")
    made = cb.profile([tmp_path / folder for folder in (*folders, "ci")])
    assert sorted(made.by("folder").index) == ["alice", "bob", "ci"]
    assert made.sessions["folder"]["fix-refund-rounding.jsonl"] == "bob"


def test_with_no_path_the_shell_reads_the_usual_folders(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    for variable in HOME_VARIABLES:
        monkeypatch.delenv(variable)
    assert str(tmp_path / ".claude/projects") in str(CliRunner().invoke(app, ["profile"]).exception)
    places = {".claude/projects": "slow-stock-query", ".codex/sessions": "codex-add-parcel-export"}
    for folder, name in (places | {"elsewhere/sessions": "codex-bisect-cart-bug"}).items():
        (tmp_path / folder).mkdir(parents=True)
        shutil.copy(LOGS / f"{name}.jsonl", tmp_path / folder)
    monkeypatch.setenv("CODEX_HOME", str(tmp_path / "elsewhere"))
    result = CliRunner().invoke(
        app, ["profile", "--since", "2020-01", "--prices", "gpt-5.2:input=0,output=0"]
    )
    assert f"Reading {tmp_path / '.claude/projects'} and {tmp_path / 'elsewhere/sessions'}" in result.stderr
    costs = cb.load(next(tmp_path.glob("*/*/profile.json"))).sessions["cost"]
    assert costs.gt(0).to_dict() == {"slow-stock-query.jsonl": True, "codex-bisect-cart-bug.jsonl": False}


def test_the_check_that_tune_prints_keeps_the_project_and_the_time_of_day(tmp_path):
    began = datetime.now().replace(second=0, microsecond=0)
    words = shlex.split(_check_command([], ["my shop"], ["own:input=1,output=2"], tmp_path / "advised.json"))
    given = dict(zip(words[2::2], words[3::2], strict=True))
    assert (given["--project"], given["--prices"]) == ("my shop", "own:input=1,output=2")
    assert period("at", given["--at"])[0] >= began.timestamp()


def test_prices_in_the_shell_can_name_their_models():
    prices = cb.Prices(input=1, output=2)
    texts = ["ollama:qwen3:8b:input=1,output=2", "own: input=1, output=2"]
    assert parse_prices("--prices", texts) == {"ollama:qwen3:8b": prices, "own": prices}
    assert parse_prices("--prices", ["openai:gpt-5"]) == "openai:gpt-5"
    with pytest.raises(ConfigError, match="each starts with MODEL"):
        parse_prices("--prices", [texts[0], "input=1,output=2"])
