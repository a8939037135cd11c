import base64
import random
import struct
from xml.etree import ElementTree

import altair as alt
import pytest

import compressbench as cb
from compressbench.errors import ChartError, ConfigError
from compressbench.report.charts import drawing, parts
from compressbench.report.charts.label_layout import LabelLayout, Spot
from compressbench.report.charts.sweep import sweep_chart
from compressbench.report.charts.tradeoff import tradeoff_chart
from tests.conftest import ROOT
from tests.support.drawn import NASTY, report, section, texts
from tests.support.server import ModelServer

CHARTS = ["chart", "comparison_chart", "sweep_chart", "survival_chart", "context_chart"]
MEASURE = "marks => marks.map(mark => mark.getBoundingClientRect().toJSON())"


def sweepable(names=("a", "b"), **options):
    made = section({name: {"tokens": 500 - 100 * n, "correct": 3} for n, name in enumerate(names)}, **options)
    for keep, side in enumerate(made.sides[1:], 1):
        side.reducer, side.settings = f"R(keep={keep})", {"keep": keep}
    return made


def test_the_points_are_the_summary():
    made = report({"on": lambda n: {"tokens": 200 + 50 * n, "correct": 4 - n}})
    (point,) = made.chart().data.values
    for name, metric in (("savings", "token_savings"), ("loss", "fact_loss")):
        effect = made.summary().set_index("metric").loc[metric]
        assert [point[name + end] for end in ("", "_low", "_high")] == list(
            effect[["estimate", "low", "high"]]
        )


def test_one_pair_has_no_bars_and_an_unknown_is_named_but_not_drawn():
    made = report({"a": {"tokens": 100}, "b": {"status": "overflow"}}, pairs=1)
    (point,) = made.chart().data.values
    assert (point["savings_low"], point["loss_high"]) == (None, None)
    assert "Not drawn: b. No pair is complete." in texts(made.chart())
    assert "at the usual ratios" in " ".join(texts(made.chart("cost")))
    assert "unknown" in texts(made.comparison_chart())


def test_points_that_coincide_stay_in_place_and_can_be_told_apart():
    chart = report({name: {"tokens": 500} for name in "abc"}).chart()
    points = chart.data.values
    assert {point["savings"] for point in points} == {0.5}
    assert len({(point["label_x"], point["label_y"]) for point in points}) == 3
    assert {"a", "b", "c"} <= set(texts(chart))


def test_only_the_side_to_use_has_a_star_and_the_bill_is_the_axis_even_with_no_price():
    sides = {"mild": {"tokens": 800}, "safe": {"tokens": 500}, "harsh": {"tokens": 50, "correct": 1}}
    made = report(sides, pairs=40)
    assert [point["side"] for point in made.chart().data.values if point["starred"]] == ["safe"]
    assert not any(point["starred"] for point in made.with_tolerance(0.01).chart().data.values)
    assert "Bill saved" in texts(made.chart())
    assert "Tokens saved" in texts(made.chart("tokens"))
    assert "Bill saved" in texts(made.with_prices(cb.Prices(input=1, output=1)).chart())


def test_a_side_far_off_the_scale_stands_at_the_edge_with_its_figure():
    assert "dear (-400%)" in texts(report({"dear": {"tokens": 5000}, "cheap": {"tokens": 500}}).chart())


def test_the_sweep_shows_the_bill_even_with_no_price():
    made = cb.Report([sweepable()])
    assert "Bill saved" in texts(made.sweep_chart())
    assert "Bill saved" in texts(made.with_prices(cb.Prices(input=1, output=1)).sweep_chart())


def test_call_by_call_holds_the_subagents_calls():
    made = cb.replay(ROOT / "fixtures/logs/audit-with-subagent.jsonl", cb.MaskOldResults(keep=1))
    chart, steps = made.context_chart(repetition=0), made.steps.query("side == 'off'")
    drawn = [row["tokens"] for row in chart.data.values if row["place"] == 0][:-1]
    assert steps["thread"].nunique() == 2
    assert sum(drawn) == steps["input_tokens"].sum()
    assert "1 subagent" in " ".join(texts(chart))


def test_a_side_set_against_other_runs_of_the_baseline_gets_its_own_baseline_bar():
    sides = {
        "off": lambda n: {"tokens": 1000 if n else 4000},
        "a": {"tokens": 300},
        "b": lambda n: {"tokens": 200, "status": "completed" if n else "error"},
    }
    shown = [mark.get("text") for mark in report(sides).comparison_chart().data.values]
    assert [text for text in shown if text in ("2,000", "300", "1,000", "200")] == [
        "2,000",
        "300",
        "1,000",
        "200",
    ]


@pytest.mark.parametrize("name", CHARTS)
def test_a_chart_says_when_no_model_played(name):
    made = cb.Report([sweepable(player="ideal reader"), sweepable(player="replay", scenario="logs")])
    assert any(text.startswith("Ideal reader: ") for text in texts(getattr(made, name)()))
    replayed = getattr(cb.Report(made.sections[1:]), name)()
    assert "Replay of recorded logs" in replayed.to_json(validate=False)


@pytest.mark.slow
@pytest.mark.parametrize("name", CHARTS)
def test_a_chart_is_valid_and_keeps_any_name_as_text(name):
    made = cb.Report([sweepable(NASTY, scenario=scenario) for scenario in NASTY])
    for fact in made.sections[0].runs[0].facts:
        fact.kind = "toString"
    if name == "sweep_chart":  # at the usual width, its three panels to a row would shorten the names
        chart = sweep_chart(made._results, width=1500)
    else:
        chart = made.survival_chart("kind") if name == "survival_chart" else getattr(made, name)()
    chart.to_dict(validate=True)
    shown = " ".join(texts(chart))
    assert all(part in shown for part in ("</script>", "constructor", "__proto__", r"\x1b[2J"))


@pytest.mark.slow
@pytest.mark.parametrize("name", CHARTS)
def test_a_failed_report_still_draws(name):
    failed = sweepable()
    for run in failed.runs:
        run.status, run.facts = "error", []
    assert any("0 pairs" in text for text in texts(getattr(cb.Report([failed]), name)()))
    if name != "sweep_chart":
        assert "No runs." in texts(getattr(cb.Report([]), name)())


def test_a_notebook_gets_pictures_also_after_the_chart_is_changed():
    chart = report({"on": {"tokens": 100}}).chart().properties(title="Mine", width=300)
    assert isinstance(chart, alt.LayerChart)
    bundle = chart._repr_mimebundle_()
    assert set(bundle) == {"image/svg+xml", "image/png"}
    assert "Mine" in texts(bundle["image/svg+xml"].encode())
    assert base64.b64decode(bundle["image/png"]).startswith(b"\x89PNG")


@pytest.mark.slow
def test_more_than_5000_rows_draw_and_no_global_setting_changes():
    def state():
        registries = (alt.data_transformers, alt.renderers, alt.theme)
        return [(registry.active, dict(registry.options)) for registry in registries]

    before = state()
    many = report({"a": {"tokens": 500}, "b": {"tokens": 100}}, pairs=20, calls=100)
    assert len(many.steps) == 6000
    assert "100" in texts(many.context_chart())
    long = report({"a": {"tokens": 500}, "b": {"tokens": 100}}, pairs=1, calls=2000).context_chart()
    assert len(long.data.values) > 5000
    assert "2000" in texts(long)
    assert state() == before
    assert before[0] == ("default", {})


def test_drawing_fetches_nothing():
    with ModelServer() as server:
        chart = alt.Chart(f"{server.url}/data.json").mark_point().encode(x="a:Q")
        with pytest.raises(ChartError, match="not allowed"):
            drawing.svg(chart)


def test_one_pair_saves_as_the_comparison_and_a_study_as_the_trade_off(tmp_path):
    pair, study = report({"on": {"tokens": 100}}, pairs=1), report({"on": {"tokens": 100}})
    card = pair.save(tmp_path / "pair.svg").read_bytes()
    assert [ElementTree.fromstring(card).get(side) for side in ("width", "height")] == ["880", "560"]
    assert {"Input tokens", "Turns", "Tool success", "Fact coverage", "-90%"} <= set(texts(card))
    assert "Cost savings against fact loss" in texts(study.render(".svg"))
    assert "Cost savings against fact loss" in texts(pair.render(".svg", chart="tradeoff"))
    assert struct.unpack(">II", study.render(".png", chart="comparison")[16:24]) == (1760, 1120)


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda made: made.render(".svg", chart="pie"), "chart must be one of"),
        (lambda made: made.render(".html", chart="comparison"), "a chart's suffix"),
        (lambda made: made.comparison_chart("other"), "scenario must be one of 's'"),
        (lambda made: made.context_chart(repetition=9), "no repetition 9"),
    ],
)
def test_bad_arguments_are_named(ask, message):
    with pytest.raises(ConfigError, match=message):
        ask(report({"on": {}}))


def test_a_side_far_off_the_scale_does_not_crowd_the_others_together():
    chart = report({"dear": {"tokens": 5000}, "a": {"tokens": 900}, "b": {"tokens": 950}}).chart()
    assert min(point["savings"] for point in chart.data.values) > -0.05


@pytest.mark.parametrize("chart", ["tradeoff", "comparison"])
def test_a_chart_saves_as_a_pdf_with_its_fonts(chart):
    saved = report({"on": {"tokens": 500}}).render(".pdf", chart=chart)
    assert saved.startswith(b"%PDF-")
    assert b"/FontFile" in saved


def test_survival_leaves_out_scenarios_that_lost_nothing_and_context_draws_the_sides_asked_for():
    sections = [section({"a": {"correct": n}, "b": {}}, scenario=f"s{n}") for n in (2, 3, 4)]
    made = cb.Report(sections)
    assert {row["scenario"].strip() for row in made.survival_chart().data.values} == {"s2", "s3"}
    assert "Every fact came out right in s4." in texts(made.survival_chart())
    assert {row["scenario"].strip() for row in made.survival_chart(scenario="s4").data.values} == {"s4"}
    for repetition in (None, 0):
        chart = made.context_chart(repetition=repetition, sides=["b"])
        assert {row["panel"].strip() for row in chart.data.values} == {"off", "b"}
    with pytest.raises(ConfigError, match="sides must be among 'a', 'b', not 'c'"):
        made.context_chart(sides=["c"])


def test_a_bar_of_the_sweep_that_is_cut_short_ends_in_an_arrow():
    logs = sorted((ROOT / "fixtures/logs").glob("*.jsonl"))[:2]
    made = cb.replay(logs, cb.grid(cb.MaskOldResults, keep=[1, 10]))
    chart = made.sweep_chart("keep")
    lows = {effect.low for side in made._results.evidence for effect in side.effects.values()}
    rows = chart.data.values
    assert [row["cut"] for row in rows] == [row["low"] not in lows for row in rows]
    assert drawing.svg(chart).count('d="M0,3.0') == sum(row["cut"] for row in rows) > 0  # a triangle's tip
    assert "One that ends in an arrow goes on further." in " ".join(texts(chart))


def crowded(seed):
    """Up to 14 sides with long names of narrow and wide letters, many of them at nearly one place."""
    draw = random.Random(seed)
    names = ["CacheAware(MaskOldResults(keep={}), payback=0)", "WINDOW_MM {}", "on {}", "很长的名字 {}"]
    sides = {
        draw.choice(names).format(number): {
            "tokens": draw.choice([900, 890, 880, draw.randrange(100, 1500), 4000]),
            "correct": draw.choice([4, 4, 4, 3, 1]),
        }
        for number in range(3 + seed)
    }
    return report(sides, pairs=40)


@pytest.mark.browser
@pytest.mark.parametrize("width", [drawing.WIDE, drawing.NARROW])
def test_labels_cover_neither_points_nor_each_other(page, width):
    replayed = cb.replay(ROOT / "fixtures/logs", [cb.MaskOldResults(keep=keep) for keep in (1, 2, 3, 5, 10)])
    for made in (replayed, *map(crowded, range(12))):
        page.set_content(drawing.svg(tradeoff_chart(made._results, width=width)))
        named = page.locator(".mark-text.role-mark text").evaluate_all(MEASURE)
        points = page.locator(".mark-symbol.role-mark path").evaluate_all(MEASURE)
        assert len(points) >= len(made.ranking)
        assert len(named) >= min(len(made.ranking), 10)
        assert_clear(named, points)


@pytest.mark.browser
def test_on_a_phone_the_figures_of_many_kinds_of_fact_do_not_run_together(page):
    made = report({"a side with a rather long name": {"correct": 3}})
    for run in made.sections[0].runs:
        for number, fact in enumerate(run.facts, 4 * run.repetition):
            fact.kind = f"kind {number}"
    page.set_content(drawing.svg(made.survival_chart("kind", width=drawing.NARROW)))
    figures = page.locator(".mark-text.role-mark text").evaluate_all(MEASURE)
    assert len(figures) == 2 * 12
    assert_clear(figures, [])
    assert len({row["panel"] for row in made.survival_chart("depth", width=drawing.NARROW).data.values}) == 1


def assert_clear(labels, points):
    for number, label in enumerate(labels):
        for other in (*points, *labels[:number]):
            across = min(label["right"], other["right"]) - max(label["left"], other["left"])
            down = min(label["bottom"], other["bottom"]) - max(label["top"], other["top"])
            assert min(across, down) <= 0, (label, other)


def test_in_a_crowded_corner_no_name_stands_under_another_point():
    first, second = Spot(600, 260), Spot(652, 270)
    layout = LabelLayout((690, 290), [first, second, Spot(556, 270)], [])
    for own, other in ((first, second), (second, first)):
        box = layout.place(own, 80)
        assert box.left < own.x < box.right
        assert not box.left < other.x < box.right


def test_a_name_that_is_cut_short_keeps_the_setting_that_tells_it_apart():
    names = [f"CacheAware(MaskOldResults(keep={keep}), payback=0)" for keep in (1, 30)]
    labels = parts.short_names([*names, "LineReducer(limit=9)"], 130)
    assert [label.strip() for label in labels.values()] == [
        "CacheAware… keep=1",
        "CacheAware… keep=30",
        "LineReducer(limit=9)",
    ]


@pytest.mark.parametrize("kind", ["chart", "survival_chart"])
def test_a_charts_own_save_keeps_its_style(kind, tmp_path):
    chart = getattr(report({"cut": {"tokens": 250, "correct": 3}}), kind)()
    chart.save(tmp_path / "chart.svg")
    saved = (tmp_path / "chart.svg").read_bytes()
    assert texts(saved) == texts(chart)
    assert f'fill="{drawing.QUIET}"'.encode() in saved
    assert b"Helvetica Neue" in saved
