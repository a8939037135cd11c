"""`before_after` on a simulated agent, which does the same work under any settings and keeps a bill."""

import asyncio
import itertools
import json
import random
from dataclasses import dataclass, replace
from datetime import datetime

import pandas as pd
import pytest
from typer.testing import CliRunner

import compressbench as cb
from compressbench.agents.recorded import load_log
from compressbench.changes.undo import EarlierSettings, totals_under
from compressbench.cli import app
from compressbench.errors import ConfigError, FileError
from compressbench.logs.find import find_logs
from compressbench.logs.read import LogSource
from compressbench.message import Tool, ToolCall, Usage
from compressbench.pricing.prices import Catalogue
from compressbench.session.events import Call, OfferTools
from compressbench.session.tokens import TokenCounter
from tests.support.drawn import texts
from tests.support.recorded import Log
from tests.support.studies import LOGS

PRICES = cb.Prices(input=5, cache_read=0.5, cache_write=6.25, cache_write_1h=10, output=25)
MARCH = datetime(2026, 3, 1).timestamp()
DAY = 86_400


@dataclass(frozen=True)
class Setup:
    trigger: int = 367_000
    prefix: int = 30_000
    ttl: int = 300
    limit: int = 30_000
    model: str = "claude-opus-5-6"
    error_rate: float = 0.03
    logs_summaries: bool = True


class Agent:
    """It works as Claude Code does. A token is a character, so that long sessions stay small."""

    def __init__(self, setup, seed, day, calls):
        self.setup, self.cost, self.now = setup, 0.0, MARCH + day * DAY
        self.session = cb.Session(name=f"task-{seed}", format="claude-code")
        self.session.project, self.session.program.version = "shop", "2.1.358"
        work = random.Random(seed)
        self.prefix = setup.prefix + work.randrange(600)
        self.tokens, self.cached, self.shown = self.prefix, 0, []
        for call in range(round(calls * work.uniform(0.5, 1.5))):
            pause = 5
            if call % 12 == 0:
                pause = work.choice([20, 20, 900, 900, 5000])
                self.add(cb.Message("user", f"private prompt {seed} {call}"))
            lines = work.choice([10, 40, 40, 100, 300])
            text = "".join(f"{seed:5} {call:4} line {line:4} of it\n" for line in range(lines))
            self.work(text, pause, fails=work.random() < setup.error_rate)
        self.call(5, 100)
        self.add(cb.Message("assistant", "Done."), 100)

    def add(self, message, tokens=None):
        self.session.append(message)
        self.tokens += tokens or len(message.text)

    def call(self, pause, output, purpose="agent"):
        self.now += pause
        read = 0 if pause > self.setup.ttl else self.cached
        written, is_long = self.tokens - read, self.setup.ttl > 300
        self.cost += (read * 0.5 + written * (10 if is_long else 6.25) + output * 25) / 1e6
        usage = Usage(
            input_tokens=self.tokens,
            cache_read_tokens=read,
            cache_write_tokens=written,
            cache_write_1h_tokens=written if is_long else 0,
            output_tokens=output,
        )
        if purpose == "agent" or self.setup.logs_summaries:
            self.session.record(Call(purpose=purpose, model=self.setup.model, usage=usage, time=self.now))
        self.cached = self.tokens

    def run(self, text, pause=5, fails=False):
        self.call(pause, 100)
        made = ToolCall(f"c{len(self.session.log)}", "Bash", "{}")
        self.add(cb.Message("assistant", "", (made,)), 100)
        if len(text) > self.setup.limit and not fails:
            size = f"{len(text) / 1024:.1f}KB"
            text = f"<persisted-output>\nOutput too large ({size}). Saved to: /out/{made.id}\n{text[:2100]}"
        self.add(cb.Message("tool", text, tool_call_id=made.id, is_error=fails))

    def work(self, text, pause, fails):
        if self.tokens > self.setup.trigger:
            self.call(pause, 3000, "summary")
            summary = cb.Message("user", "sum " * 750, origin="checkpoint")
            self.session.compact(0, len(self.session.surface), summary, summary=summary.text, by="compact")
            self.tokens, self.cached, pause = self.prefix + 3000, self.prefix, 5
            for earlier in self.shown[-8::2]:
                self.run(earlier)
        self.run(text, pause, fails)
        self.shown.append(text)


def period(setup, *, first=0, number=6, calls=40):
    return [Agent(setup, seed, seed, calls) for seed in range(first, first + number)]


def sessions(agents):
    return [agent.session for agent in agents]


def compared(earlier, later, *, number=6, calls=40, **options):
    """The change, and the share that the later work truly saved."""
    before = period(earlier, number=number, calls=calls)
    after, without = (period(one, first=20, number=number, calls=calls) for one in (later, earlier))
    truth = 1 - sum(agent.cost for agent in after) / sum(agent.cost for agent in without)
    return cb.before_after(sessions(before), sessions(after), prices=PRICES, **options), truth


def saved(change):
    return change.summary().set_index("metric").loc["cost_savings"]


PLANTED = {
    "window": ({"trigger": 167_000}, 220),
    "prefix": ({"prefix": 20_000}, 40),
    "cache life": ({"ttl": 3600}, 40),
    "output limit": ({"limit": 4000}, 40),
}


@pytest.mark.parametrize(
    ("setting", "backwards"), [("window", False), *itertools.product(list(PLANTED)[1:], [False, True])]
)
def test_a_planted_change_is_found_within_two_points(setting, backwards):
    changed, calls = PLANTED[setting]
    setups = Setup(), Setup(**changed)
    change, truth = compared(*(reversed(setups) if backwards else setups), calls=calls)
    assert change.settings["setting"].tolist() == [setting]
    assert abs(truth) > 0.04
    assert saved(change)["estimate"] == pytest.approx(truth, abs=0.02)
    assert saved(change)["low"] <= truth <= saved(change)["high"]
    assert ("added" if truth < 0 else "saved") in change.headline


def test_a_larger_window_is_undone_by_compacting_as_the_earlier_logs_did():
    """Where each added compaction falls among the pauses is chance, and moves the bill by a few percent."""
    change, truth = compared(Setup(trigger=167_000), Setup(), calls=220)
    assert change.settings["before"].tolist() == pytest.approx([167_000], rel=0.02)
    assert saved(change)["before"] == pytest.approx(saved(change)["after"] / (1 - truth), rel=0.03)
    assert any("cannot tell at just which calls" in warning for warning in change.warnings)


@pytest.mark.parametrize(("triggers", "error"), [((367_000, 167_000), 0.01), ((167_000, 367_000), 0.02)])
def test_summaries_that_were_paid_for_but_not_logged_count_in_the_dollars_saved(triggers, error):
    def dollars(logs_summaries):
        setups = (Setup(trigger=trigger, logs_summaries=logs_summaries) for trigger in triggers)
        figures = saved(compared(*setups, calls=220)[0])
        return figures["before"] - figures["after"]

    assert dollars(logs_summaries=False) == pytest.approx(dollars(logs_summaries=True), rel=error)


@pytest.mark.slow
def test_a_larger_window_is_found_within_two_points_once_that_chance_evens_out():
    change, truth = compared(Setup(trigger=167_000), Setup(), number=20, calls=220)
    assert saved(change)["estimate"] == pytest.approx(truth, abs=0.02)


def with_prefixes(prefixes, project="shop"):
    made = sessions(Agent(Setup(prefix=prefix), seed, seed, 5) for seed, prefix in enumerate(prefixes))
    for session in made:
        session.project = project
    return made


def test_a_prefix_shift_shows_among_peoples_prefixes_that_lie_further_apart():
    people = [20_000, 35_000, 50_000] * 4
    change = cb.before_after(with_prefixes(people), with_prefixes(size - 4000 for size in people))
    (prefix,) = change.settings.itertuples()
    assert prefix.before - prefix.after == pytest.approx(4000, abs=300)


def test_five_prefixes_in_each_period_that_do_not_overlap_show_a_shift():
    sizes = range(30_000, 35_000, 1000)
    change = cb.before_after(with_prefixes(sizes), with_prefixes(size - 6000 for size in sizes))
    assert change.settings["setting"].tolist() == ["prefix"]


def test_a_prefix_that_changed_in_one_project_is_priced_there_alone():
    def logs(shop):
        return [*with_prefixes([shop] * 4), *with_prefixes([41_000] * 8, "blog")]

    before, after = logs(30_000), logs(20_000)
    change = cb.before_after(before, after, prices=PRICES)
    truth = 1 - cb.profile(after, prices=PRICES).cost / cb.profile(before, prices=PRICES).cost
    assert saved(change)["estimate"] == pytest.approx(truth, abs=0.005)


def test_a_prefix_shift_that_hides_in_the_spread_is_not_claimed_and_not_ruled_out():
    before, after = with_prefixes([25_000, 38_000, 52_000]), with_prefixes([20_000, 33_000, 47_000])
    change = cb.before_after(before, after, prices=PRICES)
    truth = 1 - cb.profile(after, prices=PRICES).cost / cb.profile(before, prices=PRICES).cost
    assert change.settings.empty
    assert change.headline.endswith("no saving is claimed. The logs cannot tell whether the prefix changed.")
    assert saved(change)["low"] < saved(change)["estimate"] == 0 < truth < saved(change)["high"]
    assert "expected=" in repr(change)
    applied = {"claude-code": {"env": {"CLAUDE_CODE_PROMPT_CACHE_TTL": "1h"}}}
    assert "expected=" not in repr(cb.before_after(before, after, expected=applied))


def test_two_sessions_of_mixed_versions_settle_a_setting_only_once_it_is_expected(tmp_path):
    before, after = sessions(period(Setup(), number=2)), sessions(period(Setup(ttl=3600), number=2))
    before[0].program.version = after[0].program.version = "2.1.300"
    unclear = cb.load(cb.before_after(before, after).save(tmp_path / "change.json"))
    assert "cannot tell whether the cache life changed" in unclear.headline
    applied = {"claude-code": {"env": {"CLAUDE_CODE_PROMPT_CACHE_TTL": "1h"}}}
    clear = cb.before_after(before, after, expected=applied)
    assert saved(unclear)["estimate"] == 0
    assert saved(unclear)["high"] == pytest.approx(saved(clear)["estimate"])


@pytest.mark.parametrize(
    ("earlier", "later", "differs"),
    [
        ([7, 7], [8, 8], True),
        ([8, 8], [7, 7], True),
        ([1, 2, 3, 4, 5, 6], [6, 7, 8, 9, 10, 11], True),
        ([1, 3, 5], [2, 6, 7], False),
    ],
)
def test_a_version_differs_only_where_the_periods_lie_apart(earlier, later, differs):
    def logs(versions):
        made = with_prefixes([30_000] * len(versions))
        for session, version in zip(made, versions, strict=True):
            session.program.version = f"2.1.{version}"
        return made

    assert cb.before_after(logs(earlier), logs(later)).settings["setting"].tolist() == ["version"] * differs


def test_a_tool_that_is_no_longer_listed_shows_among_prefixes_that_vary_more():
    def logs(prefixes, tools):
        made = sessions(Agent(Setup(prefix=prefix), 1, 1, 5) for prefix in prefixes)
        for session in made:
            session.log.insert(0, OfferTools(tuple(Tool(name, "word " * 900, {}) for name in tools)))
        return made

    before, after = logs([30_000, 45_000], ["Bash", "Workflow"]), logs([29_000, 44_000], ["Bash"])
    change = cb.before_after(before, after, expected={"claude-code": {"disableWorkflows": True}})
    (prefix,) = change.settings.itertuples()
    assert prefix.before - prefix.after == cb.profile(before).by("definition")["size"]["Workflow"]
    assert change.expected["took_effect"].tolist() == [True]


def test_history_that_a_log_hides_in_its_first_request_is_not_taken_for_prefix():
    log = Log(130_000).turns(3).compact(system=30_000).turns(20)

    async def totals():
        stages = [EarlierSettings(more_prefix=10_000), EarlierSettings()]
        return await totals_under(await load_log(log.session, TokenCounter()), stages, Catalogue(PRICES))

    larger, recorded = asyncio.run(totals())
    assert larger.cost - recorded.cost == pytest.approx(0.01 * (6.25 + 22 * 0.5), rel=0.05)


def test_changes_that_were_made_together_add_up():
    later = Setup(trigger=167_000, prefix=20_000, ttl=3600, limit=4000)
    change, truth = compared(Setup(), later, calls=220)
    assert change.settings["setting"].tolist() == list(PLANTED)
    assert change.settings["saving"].sum() == pytest.approx(saved(change)["estimate"])
    assert saved(change)["estimate"] == pytest.approx(truth, abs=0.02)


def test_other_work_on_a_cheaper_model_is_no_saving():
    before, after = period(Setup(), calls=80), period(Setup(model="claude-haiku-4-5"), first=20, calls=20)
    change = cb.before_after(sessions(before), sessions(after))
    assert change.settings[["setting", "before", "after"]].values.tolist() == [
        ["model", "claude-opus-5-6", "claude-haiku-4-5"]
    ]
    assert saved(change)[["estimate", "low", "high"]].tolist() == [0, 0, 0]
    assert change.headline == "No setting differs but the model, so no saving is claimed."


def test_compacting_for_lack_of_room_is_no_smaller_window():
    change, _ = compared(Setup(), Setup(trigger=160_000, model="claude-opus-4-5"), number=3, calls=150)
    assert change.settings["setting"].tolist() == ["model"]


def test_what_did_not_take_effect_comes_first():
    env = {
        "CLAUDE_CODE_PROMPT_CACHE_TTL": "1h",
        "CLAUDE_CODE_AUTO_COMPACT_WINDOW": "100000",
        "KEY": "private",
    }
    expected = {"claude-code": {"env": env, "bashOutputMaxChars": 4000}}
    expected["codex"] = {"model_auto_compact_token_limit": 150_000}
    change, _ = compared(Setup(), Setup(ttl=3600, limit=4000), expected=expected)
    assert change.expected["took_effect"].tolist() == [True, False, True, pd.NA, pd.NA]
    assert repr(change).startswith("CLAUDE_CODE_AUTO_COMPACT_WINDOW=100000 did not take effect")
    assert "private" not in repr(change)


def test_a_window_that_earlier_logs_never_reached_counts_once_it_is_expected():
    before, after = period(Setup(), number=2, calls=10), period(Setup(trigger=67_000), first=20, number=2)
    assert cb.before_after(sessions(before), sessions(after)).settings.empty
    expected = {"claude-code": {"autoCompactWindow": 100_000}}
    change = cb.before_after(sessions(before), sessions(after), expected=expected)
    assert change.settings[["setting", "before"]].values.tolist() == [["window", 367_000]]
    assert change.expected["took_effect"].all()


def test_worse_work_is_observed():
    change, _ = compared(Setup(), Setup(error_rate=0.3))
    errors = change.summary().set_index("metric").loc["tool_error_share"]
    assert 0 < errors["low"] < 0.27 < errors["high"]
    assert "Tool errors rose. This is an observation, not an experiment" in " ".join(repr(change).split())


def test_logs_that_mark_no_tool_error_give_no_rate_of_them():
    change, _ = compared(Setup(error_rate=0), Setup(error_rate=0), number=2, calls=8)
    assert change.summary().set_index("metric").loc["tool_error_share"].isna().all()
    assert "No rise or fall is shown." in " ".join(repr(change).split())


def test_a_date_splits_the_logs_and_names_what_it_leaves_out():
    agents = [*period(Setup(), number=3), *period(Setup(ttl=3600), first=3, number=3)]
    timeless = cb.Session.from_messages([{"role": role, "content": "Hi"} for role in ("user", "assistant")])
    logs = [*sessions(agents), timeless]
    change = cb.before_after(logs, at="2026-03-04", since="2026-03-02")
    assert "Before: 2 sessions, 2026-03-02 to 2026-03-03. After: 3 sessions" in repr(change)
    assert change.settings[["before", "after"]].values.tolist() == [[300, 3600]]
    assert cb.before_after(logs, at=datetime.fromtimestamp(agents[3].now - 1)).warnings[1:3] == [
        "Left out 1 session for which the log gives no time.",
        f"Left out 1 session that ran across {datetime.fromtimestamp(agents[3].now - 1):%Y-%m-%d %H:%M}.",
    ]
    with pytest.raises(FileError, match=r"no session began after 2026-05-01.*began from 2026-03-01"):
        cb.before_after(logs, at="2026-05")


def test_logs_with_no_usage_show_no_setting_and_it_says_so():
    chat = cb.Session.from_messages([{"role": role, "content": "Hi"} for role in ("user", "assistant")])
    change = cb.before_after(chat, chat)
    assert change.settings.empty
    assert "With no usage in the log, 1 session can show no setting." in change.warnings


def test_with_no_price_it_gives_shares_and_no_dollars():
    earlier = Setup(model="in-house")
    before, after = period(earlier, number=2), period(replace(earlier, prefix=15_000), number=2)
    change = cb.before_after(sessions(before), sessions(after))
    assert saved(change)["estimate"] > 0.1
    assert "$" not in repr(change) + " ".join(texts(change.chart()))
    assert change.settings["dollars"].isna().all()


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"after": LOGS, "at": "7d"},
        {"at": "soon"},
        {"at": "7d", "expected": {"env": {}}},
        {"at": "7d", "expected": {"claude-code": {"bashOutputMaxChars": "few"}}},
    ],
)
def test_bad_arguments_are_refused(options):
    with pytest.raises(ConfigError):
        cb.before_after(LOGS, **options)


def test_a_saved_change_opens_whole_and_quotes_no_log(tmp_path):
    expected = {"claude-code": {"env": {"CLAUDE_CODE_PROMPT_CACHE_TTL": "1h"}}}
    change, _ = compared(Setup(), Setup(prefix=20_000, model="claude-opus-5-5"), number=2, expected=expected)
    opened = cb.load(file := change.save(tmp_path / "change.json"))
    pd.testing.assert_frame_equal(opened.summary(), change.summary())
    pd.testing.assert_frame_equal(opened.settings, change.settings)
    assert repr(opened) == repr(change)
    assert "private" not in file.read_text("utf-8") + opened.save(tmp_path / "page.html").read_text("utf-8")
    file.write_text(json.dumps(json.loads(file.read_text("utf-8")) | {"cost": "much"}), "utf-8")
    with pytest.raises(FileError, match="damaged at cost"):
        cb.load(file)


def test_the_shell_takes_a_date_or_two_paths_and_a_second_look_reads_no_log(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COMPRESSBENCH_CACHE", str(tmp_path / "cache"))
    for folder, setup, first in (("old", Setup(), 0), ("new", Setup(ttl=3600), 5)):
        for session in sessions(period(setup, first=first, number=2, calls=15)):
            session.save(tmp_path / folder / f"{session.name}.json")
    applied = {"claude-code": {"env": {"CLAUDE_CODE_PROMPT_CACHE_TTL": "1h"}}}
    (tmp_path / "applied.json").write_text(json.dumps(applied), "utf-8")
    command = ["before-after", "old", "new", "--expected", "applied.json"]
    first = CliRunner().invoke(app, command).stdout.partition("Saved change.json")
    assert "CLAUDE_CODE_PROMPT_CACHE_TTL=1h took effect in 2 sessions" in first[0]
    monkeypatch.setattr(LogSource, "read", None)
    assert CliRunner().invoke(app, [*command, "--at", "2026-03-04"]).stdout.startswith(first[0] + first[1])
    assert "two paths" in str(CliRunner().invoke(app, ["before-after", "old"]).exception)


@pytest.mark.parametrize("name", ["long-migration-compacted.jsonl", "codex-tidy-invoice-module.jsonl"])
def test_a_log_that_is_rewritten_with_no_change_keeps_its_bill(name):
    async def totals():
        task = await load_log(cb.read_session(LOGS / name), TokenCounter())
        unchanged = EarlierSettings(output_limit=10**9, cuts_from=10**9)
        return await totals_under(task, [unchanged, EarlierSettings()], Catalogue())

    rewritten, recorded = asyncio.run(totals())
    assert rewritten == pytest.approx(recorded, rel=1e-3)
    assert recorded.cost == pytest.approx(cb.profile(LOGS / name).cost)


@pytest.mark.slow
@pytest.mark.parametrize("folder", ["history/claude-code", "other-teams"])
def test_random_halves_of_unchanged_real_logs_claim_no_saving(samples, folder, tmp_path, monkeypatch):
    monkeypatch.setenv("COMPRESSBENCH_CACHE", str(tmp_path))
    logs, claims = list(find_logs(samples / folder)), 0
    for seed in range(100):
        random.Random(seed).shuffle(logs)
        claims += saved(cb.before_after(logs[::2], logs[1::2]))["estimate"] > 0
    assert claims <= 5


@pytest.mark.browser
def test_the_page_opens_with_the_answer_and_fits_a_phone(page, tmp_path):
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(compared(Setup(), Setup(ttl=3600, prefix=20_000))[0].save(tmp_path / "change.html").as_uri())
    assert "The new prefix and cache life saved" in page.inner_text("h1")
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    assert page.problems == []
