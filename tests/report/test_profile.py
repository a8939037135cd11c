"""A profile's parts, on logs whose true sizes and prices are known."""

import json
import math
import re
import shutil
import weakref
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import get_args

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import compressbench as cb
from compressbench.analysis.profile import By
from compressbench.errors import ConfigError, FileError
from compressbench.logs.read import LogSource
from compressbench.message import Usage
from compressbench.session.events import NO_USAGE, Call
from compressbench.session.program import LimitShare
from compressbench.session.sizes import counter_for
from tests.support.drawn import NASTY, texts
from tests.support.recorded import PRICES, TEXT, Log
from tests.support.studies import LOGS, SHORT_LOGS

KEYS = ("source", "tool", "session", "thread", "model")
READ, WRITE, LONG_WRITE, OUTPUT = 0.30e-6, 3.75e-6, 6e-6, 15e-6


def profile(log):
    return cb.profile(log.session, prices=PRICES)


def assert_adds_up(logs, prices=None):
    made, report = cb.profile(logs, prices=prices), cb.replay(logs, cb.Control(), prices=prices)
    steps = report.steps[report.steps["side"].eq("off")]
    assert made.calls["input_tokens"].sum() == steps["input_tokens"].sum()
    for key in (*KEYS, "project", "folder", "day", "week", "month"):
        assert made.by(key)["tokens"].sum() == made.calls[["input_tokens", "output_tokens"]].sum().sum()
        assert made.by(key)["cost"].sum() == pytest.approx(steps["cost"].sum(), rel=1e-7)
    assert made.items[["size", "sends", "tokens", "cost"]].min().min() >= 0
    return made


@pytest.mark.parametrize(("long", "write"), [(False, WRITE), (True, LONG_WRITE)])
def test_a_result_pays_one_write_and_every_later_read(long, write):
    made = profile(Log(long=long).turn(tool="first").turns(4).turn(None))
    (result,) = made.items.query("tool == 'first' and source == 'tool results'").itertuples()
    assert (result.size, result.sends, result.tokens, result.call) == (1500, 5, 7500, 2)
    assert result.cost == pytest.approx(1500 * (write + 4 * READ))
    sources = made.by("source")["cost"]
    assert sources["system and tools"] == pytest.approx(15_000 * (write + 5 * READ), rel=0.001)
    assert sources["output"] == pytest.approx(6 * 30 * OUTPUT)


def test_a_compaction_ends_a_life_and_its_call_is_paid_by_what_it_read():
    log = Log().turn(tool="first").turns(2)
    usage = Usage(input_tokens=log.tokens, cache_read_tokens=0, output_tokens=3000)
    log.session.record(Call(purpose="summary", model=log.model, usage=usage))
    made = assert_adds_up(log.compact().turns(5).session, PRICES)
    (result,) = made.items.query("tool == 'first' and source == 'tool results'").itertuples()
    assert (result.sends, result.cost) == (3, pytest.approx(1500 * (WRITE + READ + 3e-6)))


def test_each_call_has_its_own_tier():
    log = Log(190_000, model="claude-sonnet-4-5").turn(tokens=2000, tool="first")
    made = cb.profile(log.turns(8, tokens=2000).session)
    (result,) = made.items.query("tool == 'first' and source == 'tool results'").itertuples()
    assert result.cost == pytest.approx(2000 * (WRITE + 3 * READ + 4 * 2 * READ))


def test_reasoning_arguments_and_unlogged_reminders_have_their_own_sources():
    log = Log().turns(3).turn(TEXT[:120], 5030, output=2000, reasoning="hmm", tool="short")
    made = profile(log.turn("ok", 5, output=1500, arguments=TEXT, tool="write").turn(None))
    tokens = made.by("source")["tokens"]
    assert tokens["reasoning"] == pytest.approx(2 * 2000, rel=0.02)
    assert tokens["system and tools"] == pytest.approx(6 * 15_000 + 2 * 5000, rel=0.01)
    assert made.by("tool")["tokens"]["short"] < 250
    assert made.by("tool")["cost"]["write"] == pytest.approx(1500 * (OUTPUT + WRITE), rel=0.01)


@st.composite
def logs(draw):
    log = Log(draw(st.sampled_from([0, 15_000])), long=draw(st.booleans()))
    for _ in range(draw(st.integers(1, 10))):
        pause, read = draw(st.sampled_from([1, 400, 4000])), draw(st.none() | st.integers(0, log.cached))
        log.turn(TEXT[: draw(st.integers(0, 6000))], draw(st.integers(0, 9000)), pause=pause, read=read)
        match draw(st.sampled_from(["turn", "prompt", "compact", "switch", "lose usage"])):
            case "prompt":
                log.turn(None, output=draw(st.integers(1, 3000)), reasoning="hmm").prompt()
            case "compact":
                log.compact()
            case "switch":
                log.model, log.cached = draw(st.sampled_from(["claude-opus-4-6", "claude-haiku-4-5"])), 0
            case "lose usage":
                log.session.log[-3] = replace(log.session.log[-3], usage=NO_USAGE)
    return log.turn(None)


@settings(max_examples=25)
@given(logs())
def test_results_pay_what_a_walk_over_every_request_gives(log):
    made, counter = assert_adds_up(log.session, PRICES), counter_for(log.session)
    expected = Counter()
    steps, _ = log.steps(cb.Control())
    for request, step in zip(log.session.requests(), steps.itertuples(), strict=True):
        end = step.input_tokens
        for message in reversed(request):
            start = end - counter.message(message)
            read = max(0, min(end, step.cache_read_tokens) - start)
            stored = max(0, min(end, step.cache_read_tokens + step.cache_write_tokens) - start)
            cost = read * READ + (stored - read) * (LONG_WRITE if log.long else WRITE)
            if message.is_result and counter.size(message).markup <= 100:
                expected["least"] += cost + (end - start - stored) * 3e-6
            expected["most"] += message.is_result * (cost + (end - start - stored) * 3e-6)
            end = start
    paid = made.by("source")["cost"].get("tool results", 0)
    assert expected["least"] - 1e-4 <= paid <= expected["most"] + 1e-4


def test_a_first_call_with_no_usage_writes_for_as_long_as_the_later_ones():
    log = Log(long=True).turn()
    log.session.log[-3] = replace(log.session.log[-3], usage=NO_USAGE)
    first = profile(log.turns(3)).calls.iloc[0]
    assert first.cost == pytest.approx(first.input_tokens * LONG_WRITE + first.output_tokens * OUTPUT)


def test_each_miss_has_its_cause_and_its_extra_dollars():
    log = Log().turns(2).turn(pause=400).turn(read=15_000).compact().turn()
    log.model, log.cached = "claude-opus-4-6", 0
    log.turn(pause=400).turn(pause=290)
    log.session.replace(0, 1, [cb.Message("user", "plain words " * 999)], by="claude-code rewind")
    misses = profile(log.turn(read=15_000)).misses.sort_values("call")
    assert misses["cause"].tolist() == ["pause", "unexplained", "compaction", "change of model", "edit"]
    assert misses["tokens"].tolist()[:4] == [16_540, 3070, 3000, 18_000]
    assert misses["cost"].tolist() == pytest.approx((misses["tokens"] * (WRITE - READ)).tolist())


def test_a_pause_that_the_cache_outlives_explains_nothing():
    assert profile(Log(long=True).turns(3, pause=400)).misses.empty
    misses = profile(Log(long=True).turn().turn(pause=400, read=0).turn(pause=4000)).misses
    assert misses.sort_values("call")["cause"].tolist() == ["unexplained", "pause"]


def test_what_was_read_twice():
    log = Log().turn(arguments="a").turn(arguments="b").turn("changed", arguments="a")
    items = profile(log.turn("ok", arguments="c").turn("ok", arguments="d").turn(None)).items
    results = items[items["source"].eq("tool results")].sort_values("call")
    assert results["repeat"].fillna("").tolist() == ["", "same content", "same call", "", ""]


def test_an_unknown_price_is_missing_and_takes_no_dollars_from_the_rest():
    known = Log().turns(3).turn(pause=400).session
    alone = cb.profile(known)
    made = cb.profile([known, Log(model="no-such-model").turns(2, pause=400).session])
    assert (made.cost, made.prefix_price) == pytest.approx((alone.cost, alone.prefix_price))
    for key in (*KEYS, "day", "project", "definition"):
        assert made.by(key)["cost"].sum() == pytest.approx(alone.by(key)["cost"].sum())
    assert made.by("session")["cost"].notna().to_dict() == {"session": True, "session #2": False}
    assert made.by("source")["unpriced_tokens"].sum() == made.tokens - alone.tokens
    assert repr(made).split("\n\n")[1].split(".")[0] == repr(alone).split("\n\n")[1].split(".")[0]
    assert "No price is known for no-such-model, with 31%" in made.warnings[0]
    assert any("no price" in text for text in texts(made.chart("model")))
    assert "The dollars leave out no-such-model" in made._repr_html_()


def test_an_unpriced_model_in_the_middle_of_a_session_leaves_the_prefix_its_price():
    log = Log().turns(3)
    priced = cb.profile(log.session)
    log.model, log.cached = "no-such-model", 0
    made = cb.profile(log.turn().session)
    assert made.prefix_price == pytest.approx(priced.prefix_price)
    assert made.by("definition")["cost"].sum() == pytest.approx(priced.by("definition")["cost"].sum())


def test_tokens_lead_where_most_of_the_work_has_no_price():
    unpriced = Log(model="no-such-model").turns(9).session
    assert math.isnan(cb.profile(unpriced).cost)
    made = cb.profile([Log().turn().session, unpriced])
    assert "of the tokens go to system and tools" in repr(made)
    assert made.by("source")["cost"].sum() == pytest.approx(15_010 * WRITE + 30 * OUTPUT)


def test_it_says_which_prices_it_used_and_where_it_estimated_output():
    logs = [Log().turns(2).turn(says=TEXT, output=1200, recorded_output=1), Log(model="own").turn()]
    made = cb.profile([log.session for log in logs], prices={"own": PRICES, "misspelt": PRICES})
    assert made.calls["output_estimated"].tolist() == [False, False, True, False]
    assert made.prices.set_index("model").loc["own", ["input", "source"]].tolist() == [3, "given"]
    assert made.warnings == ["Prices were given for misspelt, but no call went to a model of that name."]
    for text in (" ".join(repr(made).split()), made._repr_html_()):
        assert "own (as given)" in text
        assert "List prices are from genai-prices" in text
        assert "for 1 of 4 calls in 1 session" in text


def test_it_ends_in_steps_for_its_largest_costs():
    log = Log(190_000).turns(12, tokens=2000).turn(pause=400)
    log.session.format = "claude-code"
    made = profile(log)
    long = made.calls.query("input_tokens > 200_000")["cost"].sum()
    steps = " ".join(made.next_steps)
    assert f"${long:.2f} ({long / made.cost:.0%}) went to 8 calls of Claude Code with over 200,000" in steps
    assert "after short pauses. CLAUDE_CODE_PROMPT_CACHE_TTL=1h" in steps
    assert " ".join(repr(made).split()).endswith(made.next_steps[-1])
    assert "tool results. In an agent of your own" in profile(Log().turns(9)).next_steps[0]


def test_tool_results_have_a_step_in_a_harness_too():
    log = Log().turns(9)
    log.session.format = "codex"
    made = profile(log)
    paid = made.by("source")["cost"]["tool results"]
    assert f"({paid / made.cost:.0%}) went to tool results in Codex. Every later call" in made.next_steps[1]


def test_a_watcher_can_stop_it():
    seen = []

    def watch(progress):
        seen.append((progress.done, progress.total))
        if progress.done:
            progress.stop()

    with pytest.raises(cb.CompressbenchError, match="stopped"):
        cb.profile(SHORT_LOGS[:3], progress=watch)
    assert seen == [(0, 3), (1, 3)]


def assert_same_profile(first, second):
    for name in ("sessions", "limits", "prices", "calls", "misses"):
        pd.testing.assert_frame_equal(getattr(first, name), getattr(second, name), obj=name)
    pd.testing.assert_frame_equal(first.items.drop(columns="about"), second.items.drop(columns="about"))
    for key in get_args(By):
        pd.testing.assert_frame_equal(first.by(key), second.by(key), check_dtype=False, obj=key)
    assert (first.warnings, first.prefix_price) == (second.warnings, second.prefix_price)


def test_a_saved_profile_opens_whole(tmp_path):
    unpriced = Log(model="no-such-model").turns(2, pause=400).session
    unpriced.outcome, unpriced.limits = 0.5, [LimitShare(window_minutes=300, used=0.4, added=0.1)]
    made = cb.profile([*SHORT_LOGS[:3], LOGS / "drop-legacy-cart.jsonl.zst", unpriced])
    opened = cb.load(file := made.save(tmp_path / "profile.json"))
    assert_same_profile(made, opened)
    assert_same_profile(made, cb.load(opened.save(tmp_path / "again.json")))
    assert str(LOGS.parent) not in file.read_text("utf-8")
    assert "for 5 hours 40% 40% 10%" in " ".join(repr(opened).split())
    pages = [one.save(tmp_path / "page.html").read_text("utf-8") for one in (made, opened)]
    assert len({re.sub(r"base64,[^\"]*", "", page) for page in pages}) == 1  # pictures number their parts


def test_a_profile_of_the_first_format_opens(tmp_path):
    saved = json.loads((file := Path(__file__).parent / "data" / "profile@1.json").read_text("utf-8"))
    opened = cb.load(file)
    for key in KEYS:
        expected = pd.DataFrame(saved[f"by_{key}"]).set_index(key)
        pd.testing.assert_frame_equal(opened.by(key), expected)
    assert (len(opened.calls), len(opened.items)) == (len(saved["calls"]), len(saved["items"]))
    assert opened.by("week").index.tolist() == ["(no time)"]
    assert "of the bill goes to" in repr(opened) + opened._repr_html_()
    assert cb.load(opened.save(tmp_path / "new.json")).cost == pytest.approx(opened.cost)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        ({"schema": "compressbench/profile@3"}, "newer format"),
        ({"calls": 7}, "its calls are not"),
        ({"items": [{"session": "session", "cost": "much"}]}, "its items are not"),
        ({"sessions": []}, "do not match its sessions"),
    ],
)
def test_a_damaged_profile_is_refused(tmp_path, damage, message):
    file = profile(Log().turn()).save(tmp_path / "profile.json")
    file.write_text(json.dumps(json.loads(file.read_text("utf-8")) | damage), "utf-8")
    with pytest.raises(FileError, match=message):
        cb.load(file)


def test_subagents_and_logs_with_no_usage_add_up():
    chat = cb.Session.from_messages([{"role": role, "content": TEXT} for role in ["user", "assistant"] * 3])
    made = assert_adds_up([chat, *SHORT_LOGS[:3], LOGS / "drop-legacy-cart.jsonl.zst"], PRICES)
    assert made.by("thread").index.tolist() == ["main", "audit-with-subagent.jsonl: a41c07e"]


@pytest.mark.slow
def test_real_logs_add_up(samples):
    assert_adds_up(samples / "history", {"gpt-5.3-codex-spark": PRICES})  # it has no list price


def test_an_unreadable_log_is_listed_and_skipped(tmp_path):
    lines = SHORT_LOGS[-1].read_text("utf-8").split("\n")
    (tmp_path / "bad.jsonl").write_text("\n".join([*lines[:5], "7", *lines[5:]]), "utf-8")
    with pytest.raises(FileError, match=r"no log could be profiled.*line 6"):
        cb.profile(tmp_path)
    shutil.copy(SHORT_LOGS[1], tmp_path / "good.jsonl")
    made = cb.profile(tmp_path)
    assert made.by("session").index.tolist() == ["good.jsonl"]
    assert made.warnings[0].startswith("Skipped bad.jsonl")
    with pytest.raises(ConfigError, match="source"):
        made.by("colour")


def test_a_log_is_let_go_before_the_next_is_read(monkeypatch):
    read, earlier, alive = LogSource.read, [], []

    def watched(source):
        alive.append(sum(session() is not None for session in earlier))
        earlier.append(weakref.ref(session := read(source)))
        return session

    monkeypatch.setattr(LogSource, "read", watched)
    cb.profile(SHORT_LOGS[:3])
    assert alive == [0, 0, 0]


def test_what_is_saved_quotes_no_log_and_names_stay_text(tmp_path):
    log = Log().prompt("private prompt")
    for name in NASTY:
        log.turn(f"private result {TEXT}", tool=name, arguments='{"command": "cat private.txt"}')
    made = profile(log.turn(None, pause=400, says="private reply"))
    assert "cat private.txt" in made.items["about"].tolist()
    assert "cat private.txt" in repr(made)
    assert "\x1b" not in repr(made)
    assert "constructor" in texts(made.chart("tool"))
    saved = {
        suffix: made.save(tmp_path / f"p.{suffix}").read_text("utf-8") for suffix in ("json", "html", "svg")
    }
    assert [suffix for suffix, text in saved.items() if "private" in text] == []
    assert "<img src=x" not in saved["html"] + made._repr_html_()
    assert sum(row["cost"] for row in json.loads(saved["json"])["items"]) == pytest.approx(made.cost)
    with pytest.raises(FileError, match="holds no saved report"):
        cb.load(tmp_path)
    shutil.copy(SHORT_LOGS[1], tmp_path)
    assert cb.profile(tmp_path).warnings == []


@pytest.mark.browser
def test_the_page_opens_with_the_answer_and_fits_a_phone(page, tmp_path):
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(cb.profile(LOGS).save(tmp_path / "profile.html").as_uri())
    page.evaluate("document.querySelectorAll('details').forEach(part => part.open = true)")
    assert "of the bill goes to" in page.inner_text("h1")
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    assert page.problems == []
