"""What the tuning page tells a reader who has seen nothing else."""

from dataclasses import replace
from datetime import date

import pytest
from markupsafe import Markup

import compressbench as cb
from tests.tuning.test_harness_plan import log, usual, words
from tests.tuning.test_harness_plan import logs as harness_logs
from tests.tuning.test_tune import COLD, logs


def test_it_names_its_period_and_says_why_the_bill_differs_from_the_logged_one(tmp_path):
    dates = date(2026, 1, 6), date(2026, 6, 19)
    plan = replace(usual()._plans[0], dates=dates, logged_dollars=817.2, today_dollars=738.4)
    reopened = cb.load(replace(usual(), _plans=[plan]).save(tmp_path / "tuning.json"))
    text = " ".join(reopened.advice.split())
    assert "of $738" in reopened.headline
    assert "4 Claude Code sessions from 2026-01-06 to 2026-06-19" in text
    assert "the work costs $738. It cost $817 when it ran, because" in text
    assert "On a subscription you pay the same" in text
    assert "docs/" not in text
    assert "when it ran" not in replace(plan, logged_dollars=738.4).basis


def test_it_says_where_the_program_compacts_today():
    assert "Today it compacts at 367,000 tokens." in words(usual())
    mixed = cb.tune([*harness_logs(3, turns=5), log(3, turns=5, model="claude-opus-4-6")])
    assert "Today it compacts at 167,000 or 367,000 tokens, depending on the model." in words(mixed)


def test_it_says_how_to_allow_a_bolder_step_where_its_reader_is():
    assert 'add --allow small-window to the tune command, or allow="small-window" to cb.tune' in words(
        usual()
    )
    inline = Markup(usual()._repr_html_()).striptags()
    assert 'add allow="small-window" to cb.tune, or tick small-window in the panel' in inline
    assert "--allow" not in inline


def test_it_offers_no_allow_that_would_not_have_the_step_advised():
    work = [log(0), *harness_logs(5, start=1, turns=10)]  # only one task gains
    tuning = cb.tune(work)
    assert len(tuning.bolder) == 1
    assert cb.tune(work, allow="small-window").steps.empty
    assert "allow" not in words(tuning)


def test_it_claims_a_check_on_other_sessions_only_where_that_held():
    assert "a choice made on one half also saved on the other" in words(usual())
    overruled = cb.tune([log(0), *harness_logs(5, start=1, turns=10)], allow="unconfirmed")
    assert len(overruled.steps) == 1
    assert "also saved on the other" not in words(overruled)


@pytest.mark.slow
def test_on_real_logs_each_allow_that_it_offers_works_and_no_other_does(samples):
    tuning = cb.tune(samples / "history/codex")
    for kind, setting in zip(["small-window", "untested"], tuning.bolder["setting"], strict=True):
        allowed = cb.tune(samples / "history/codex", allow=kind)
        assert (f"--allow {kind}" in words(tuning)) == (setting in set(allowed.steps["setting"]))
        assert allowed.bolder["dollars"].gt(0).all()  # after a small window, an output limit saves nothing


@pytest.mark.browser
def test_an_option_to_type_stays_on_one_line_at_any_width(page, tmp_path):
    page.goto(usual().save(tmp_path / "tuning.html").as_uri())
    for width in range(320, 480, 10):
        page.set_viewport_size({"width": width, "height": 800})
        for option in ("--allow", "small-window", 'allow="small-window"'):
            assert page.get_by_text(option, exact=True).evaluate("word => word.getClientRects().length") == 1


@pytest.mark.browser
def test_the_button_copies_code_that_makes_the_advised_reducer(page, tmp_path):
    tuning = cb.tune(logs(), [COLD])
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.goto(tuning.save(tmp_path / "tuning.html").as_uri())
    page.get_by_role("button", name="Copy").click()
    page.get_by_role("button", name="Copied").wait_for()
    exec(page.evaluate("navigator.clipboard.readText()"), names := {})
    assert names["reducer"] == COLD
