import io
import shutil
import subprocess

import pandas as pd
import pytest
from markdown_it import MarkdownIt

import compressbench as cb
from compressbench.analysis.wording import percent
from compressbench.errors import ConfigError
from compressbench.report.labels import one_line
from tests.conftest import ROOT
from tests.support.drawn import NASTY, report

MARKUP = ["[x]*a*|b\\input{/none} 50% ~^_#&", "=1+1", "1. `x` ![a](b) www.example.com", "- <b>"]


@pytest.fixture(scope="module")
def replayed():
    logs = sorted((ROOT / "fixtures/logs").glob("[a-f]*.jsonl"))
    return cb.replay(logs, [cb.MaskOldResults(keep=1), cb.HeadTailPruner(threshold=6_000)])


def named(names):
    return report({name: {"tokens": 300, "correct": 2} for name in names}, scenario=names[0])


def test_the_csv_is_the_ranking_with_the_net_saving_and_the_objections(replayed, tmp_path):
    saved, ranking = pd.read_csv(replayed.save(tmp_path / "ranking.csv")), replayed.ranking
    assert list(saved["side"]) == list(ranking["side"])
    assert list(saved["cost_savings"]) == pytest.approx(list(ranking["cost_savings"]))
    assert list(saved["saving"]) == pytest.approx(list(ranking["cost_savings_after_rereads"]))
    assert set(saved["saving_basis"]) == {"the bill, after rereads"}
    assert len(replayed.objections) > 1
    for side, _, text in replayed.objections.to_numpy():
        assert text in saved.set_index("side").loc[side, "objections"]


def test_a_csv_runs_no_name_and_says_what_it_assumed():
    saved = pd.read_csv(io.BytesIO(report({"=1+1": {"tokens": 300}}, player="ideal reader").render(".csv")))
    (row,) = saved.to_dict("records")
    assert (row["side"], row["saving_basis"]) == ("'=1+1", "the bill, at the usual price ratios")
    assert row["note"].startswith("Ideal reader")


@pytest.mark.parametrize("suffix", [".md", ".tex"])
def test_a_table_for_a_paper_quotes_the_net_saving_and_every_objection(replayed, suffix):
    text = replayed.render(suffix).decode().replace(r"\allowbreak{}", "").replace("\\", "")
    assert "Savings are after rereads" in text
    assert all(percent(saved) in text for saved in replayed.ranking["cost_savings_after_rereads"])
    assert all(objection in text for objection in replayed.objections["text"])


@pytest.mark.browser
def test_names_stay_text_in_markdown(page):
    made = named([*MARKUP, *NASTY])
    page.set_content(MarkdownIt("commonmark").enable("table").render(made.render(".md").decode()))
    assert page.locator("td:first-child").all_text_contents() == list(map(one_line, made.ranking["side"]))
    assert page.locator("li strong").all_text_contents() == list(map(one_line, made.objections["side"]))
    assert page.locator("a, b, code, em, img, ol, script").count() == 0


@pytest.mark.slow
@pytest.mark.skipif(not (shutil.which("pdflatex") and shutil.which("pdftotext")), reason="needs pdflatex")
def test_latex_compiles_and_names_stay_text(tmp_path):
    named([*MARKUP, *NASTY[:4]]).save(tmp_path / "ranking.tex")
    document = (
        r"\documentclass{article}\usepackage{booktabs,tabularx}\begin{document}\input{ranking}\end{document}"
    )
    (tmp_path / "paper.tex").write_text(document, "utf-8")
    subprocess.run(
        ["pdflatex", "-halt-on-error", "-interaction=batchmode", "paper"], cwd=tmp_path, check=True
    )
    text = subprocess.check_output(["pdftotext", "paper.pdf", "-"], cwd=tmp_path, text=True)
    for part in ("[x]*a*|b\\input{/none} 50%", "</script><img src=x", "$x$ {{ 7 * 7 }}"):
        assert part in text


@pytest.mark.parametrize("suffix", [".csv", ".md", ".tex"])
def test_an_empty_or_failed_report_still_saves_and_a_table_is_no_chart(suffix):
    assert cb.Report([]).render(suffix)
    assert b"o pair is complete" in report({"on": {"status": "error"}}).render(suffix)
    with pytest.raises(ConfigError, match="a chart's suffix"):
        report({"on": {}}).render(suffix, chart="tradeoff")
