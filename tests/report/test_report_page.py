import base64
import re
from html import escape

import pytest

import compressbench as cb
from compressbench.analysis.wording import rounded
from compressbench.report.notebook import read_template, write_notebook
from tests.conftest import ROOT
from tests.support.drawn import NASTY, report, section, texts


def test_the_inline_report_is_small_and_needs_no_trust():
    html = report({"on": {"tokens": 250, "correct": 3}}, pairs=10)._repr_html_()
    assert "75% fewer tokens; 75% lower bill at the usual price ratios; 10 of 10 pairs lost a fact" in html
    assert 'src="data:image/svg+xml;base64,' in html
    assert "mathjax_ignore" in html
    assert not any(part in html for part in ("<script", "<style", "<svg", "http"))
    assert len(html) < 50_000


@pytest.mark.slow
def test_the_page_holds_the_whole_result():
    made = section({"off": {"answer": "port 5432"}, "on": {"tokens": 250, "correct": 3, "answer": "no port"}})
    made.runs[0].sent = {"temperature": 0}
    page = cb.Report([made]).with_prices(cb.Prices(input=3, output=15)).render(".html").decode()
    for part in (
        "75% fewer tokens; 75% lower bill",
        "Answer similarity",
        "<del>port 5432</del>",
        "<ins>no port</ins>",
        "fact 3 <small>V-3</small>",
        "temperature = 0",
        "$3 input, $0.3 cache read, $3.75 cache write, $15 output per million tokens",
        "Bill saved",
    ):
        assert part in page


@pytest.mark.slow
def test_an_empty_or_failed_report_still_displays():
    failed = report({"on": {"status": "error"}})
    for html in (failed._repr_html_(), failed.render(".html").decode()):
        assert "No pair is complete." in html
    for html in (cb.Report([])._repr_html_(), cb.Report([]).render(".html").decode()):
        assert "Nothing was measured" in html


@pytest.mark.slow
def test_lost_values_of_a_replay_show_in_the_notebook_but_are_not_saved():
    made = cb.replay(ROOT / "fixtures/logs/audit-with-subagent.jsonl", cb.MaskOldResults(keep=1))
    lost = [escape(value) for value in made.facts.query("outcome == 'missing'")["value"]][:20]
    inline, saved = made._repr_html_(), made.render(".html").decode()
    assert lost
    assert all(value in inline and value not in saved for value in lost)


@pytest.mark.browser
@pytest.mark.parametrize(("width", "scheme"), [(1280, "light"), (375, "dark")])
def test_the_page_works_offline_and_text_stays_text(page, tmp_path, width, scheme):
    sides = {
        name: {"tokens": 300, "correct": 2, "answer": f"{name}\nhalf \ud800"}
        for name in [*NASTY, "很长的名字" * 12]
    }
    made = report(sides, scenario=NASTY[0]).with_prices(cb.Prices(input=1, output=1))
    page.set_viewport_size({"width": width, "height": 800})
    page.emulate_media(color_scheme=scheme)
    page.goto(made.save(tmp_path / "report.html").as_uri())
    page.evaluate("document.querySelectorAll('details').forEach(part => part.open = true)")
    assert NASTY[0] in page.inner_text("header")
    assert NASTY[3] in page.locator("ins").all_inner_texts()
    sizes = page.evaluate("[...document.images].map(image => image.naturalWidth)")
    assert len(sizes) == page.locator("picture").count() >= 3
    assert all(200 < size < width + 40 for size in sizes)
    assert page.evaluate("document.documentElement.scrollWidth") == width
    assert page.problems == []


@pytest.mark.browser
def test_on_a_phone_a_replay_shows_its_savings_by_tool_and_each_sides_gravest_objection(page, tmp_path):
    made = cb.replay(ROOT / "fixtures/logs", [cb.MaskOldResults(keep=1), cb.LineReducer(limit=1_000)])
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(made.save(tmp_path / "report.html").as_uri())
    table = page.locator("table", has_text="Tools that decide most").first
    _, sent, saved, _ = table.locator("tr", has_text="Read").locator("td").all_inner_texts()
    leader = made.ranking["side"][0]
    off, on = (
        sum(run.tool_tokens.get("Read", 0) for run in made.sections[0].runs if run.side == side)
        for side in ("off", leader)
    )
    assert (sent, saved) == (rounded(off), rounded(off - on))

    gravest, *others = made.objections.query("side == @made.ranking.side[1]")["text"]
    assert gravest in page.inner_text(".ranking")
    assert others[0] not in page.inner_text(".ranking")
    page.get_by_text("more objection").last.click()
    assert others[0] in page.inner_text(".ranking")
    assert page.evaluate("document.documentElement.scrollWidth") == 390


@pytest.mark.slow
def test_the_notebook_of_a_large_study_shows_a_few_panels(tmp_path):
    sides = {f"side {n}": {"tokens": 100 * n} for n in range(1, 7)}
    sections = [section(sides, scenario=f"s{n}", calls=4) for n in range(5)]
    sections.append(section(sides | {"side 1": {"correct": 1}}, scenario="lossy", calls=4))
    sections.append(section(sides, scenario="busy", calls=9))
    made = cb.Report(sections)
    made.save(tmp_path / "report.json")
    write_notebook(read_template(None), {}, tmp_path)
    pictures = re.findall(
        r'<img[^>]* src="data:[^,]*,([^"]*)"', (tmp_path / "notebook.html").read_text("utf-8")
    )
    _, survival, calls = (texts(base64.b64decode(picture)) for picture in pictures)
    assert "lossy" in survival
    assert "busy" in calls
    assert [text for text in calls if text.startswith("side")] == list(made.ranking["side"][:3])
