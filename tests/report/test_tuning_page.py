"""What the tuning page tells a reader who has seen nothing else."""

from dataclasses import replace
from datetime import date

import pytest

import compressbench as cb
from tests.tuning.test_harness_plan import usual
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


@pytest.mark.browser
def test_the_button_copies_code_that_makes_the_advised_reducer(page, tmp_path):
    tuning = cb.tune(logs(), [COLD])
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.goto(tuning.save(tmp_path / "tuning.html").as_uri())
    page.get_by_role("button", name="Copy").click()
    page.get_by_role("button", name="Copied").wait_for()
    exec(page.evaluate("navigator.clipboard.readText()"), names := {})
    assert names["reducer"] == COLD
