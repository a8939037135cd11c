"""Every saved page on a phone, with all its folds open."""

import pytest

import compressbench as cb
from tests.support.drawn import broken_words
from tests.support.studies import LOGS
from tests.tuning.test_harness_plan import usual

pytestmark = pytest.mark.browser

RESULTS = {
    "profile": lambda: cb.profile(LOGS),
    "tuning": usual,
    "replay": lambda: cb.replay(LOGS, [cb.CacheAware(cb.MaskOldResults(keep=keep)) for keep in (1, 3)]),
    "change": lambda: cb.before_after(LOGS, at="2026-03-07"),
    "comparison": lambda: cb.compare(cb.scenarios.large_read(), cb.LineReducer(), repetitions=3),
}


def show(page, result, folder):
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(result.save(folder / "page.html").as_uri())
    page.evaluate("document.querySelectorAll('details').forEach(fold => fold.open = true)")


@pytest.mark.parametrize("name", RESULTS)
def test_no_word_breaks_and_nothing_overflows(page, tmp_path, name):
    show(page, RESULTS[name](), tmp_path)
    assert broken_words(page.locator("main")) == []
    assert page.evaluate("document.documentElement.scrollWidth") == 390


def test_the_widest_tables_of_a_real_profile_keep_their_words_whole(page, tmp_path, samples):
    show(page, cb.profile(samples / "history/codex"), tmp_path)
    assert page.locator("table", has_text="Unpriced").count() > 3
    assert broken_words(page.locator("main")) == []
