"""One list of objections, which the headline, `best`, `require` and the shell's status only show."""

import re

import pandas as pd
import pytest
import typer
from hypothesis import given, settings
from hypothesis import strategies as st

import compressbench as cb
from compressbench.cli.output import Gate
from compressbench.errors import ConfigError, RequirementError
from tests.support.recorded import TEXT, Log
from tests.support.server import ModelServer
from tests.support.studies import LOGS

SONNET = "anthropic:claude-sonnet-4-5"
PARTS = st.sampled_from(["", "results", "system results", "agent"])


@st.composite
def studies(draw):
    """Live or replayed, priced or not, with noise, failures, idle sides, rereads and untested parts."""
    rng = draw(st.randoms(use_true_random=False))
    replayed, priced = draw(st.booleans()), draw(st.booleans())
    pairs, sides = draw(st.sampled_from([1, 3, 12, 40, 40])), draw(st.integers(1, 3))
    rows = []
    for scenario in range(1 if replayed else draw(st.integers(1, 2))):
        tested = draw(st.sampled_from(["results", "system prompts agent results"]))
        for side in ["off", *"abc"[:sides]]:
            tokens, cost = (
                (1, 1) if side == "off" else draw(st.tuples(*[st.sampled_from([0.4, 0.6, 0.995, 1.3])] * 2))
            )
            loss, noise = (
                (0, 0) if side == "off" else draw(st.tuples(*[st.sampled_from([0, 0, 0.02, 0.1, 0.3])] * 2))
            )
            acts, fails, cut = side != "off" and rng.random() < 0.9, rng.random() < 0.1, draw(PARTS)
            for number in range(pairs):
                paid = cost * (1 + noise * rng.uniform(-1, 1))
                rows.append(
                    {
                        "scenario": f"s{scenario}",
                        "side": side,
                        "repetition": number,
                        "status": "error" if fails and number == 0 and side != "off" else "completed",
                        "input_tokens": round(1000 * tokens),
                        "fact_coverage": 1 - loss,
                        "facts": 50,
                        "reductions": int(acts),
                        "cost": paid if priced else None,
                        "cost_with_rereads": paid + loss if priced and replayed else None,
                        "relative_cost": paid + loss * replayed,
                        "sampling": "replay" if replayed else "fixed",
                        "cut_parts": cut,
                        "tested_parts": tested,
                    }
                )
    report = cb.Report(pd.DataFrame(rows), tolerance=draw(st.sampled_from([0.05, 0.1, 0.4])))
    report.sections[0].stopped = rng.random() < 0.1
    return report


def passes(report, **arguments):
    try:
        report.require(**arguments)
    except RequirementError:
        return False
    return True


def status(gate, report):
    try:
        gate.exit(report, just_ran=False)
    except typer.Exit as exit:
        return exit.exit_code
    return 0


@settings(max_examples=80, derandomize=True, deadline=None)
@given(studies(), st.sampled_from([0.05, 0.3]), st.sampled_from([None, 0.5]))
def test_best_require_the_headline_and_the_exit_status_agree(report, max_loss, min_savings):
    objected, ranking = set(report.objections["side"]), report.ranking.set_index("side")
    usable = [side for side in ranking.index if side not in objected]
    assert report.best() == next(iter(usable), None)
    assert report.best(by="tokens") in (usable or [None])
    assert report._results.answer.headline.startswith(f"Use {report.best()}:") == bool(usable)
    assert passes(report) == (not objected)
    for side in ranking.index:
        assert passes(report, side=side) == (side in usable) == (status(Gate(side=side), report) == 0)
        assert passes(report, side=side, allow=list(report.objections["kind"]))
    assert all(ranking.loc[side, "verdict"] == "saves" for side in usable)

    answer = Gate(max_loss, min_savings).applied_to(report)._results.answer
    if answer.recommended:
        assert status(Gate(max_loss, min_savings, side=answer.side.name), report) == 0
    if min_savings is None:
        assert (answer.side.name if answer.recommended else None) == report.best(max_loss)


def kinds(report):
    return report.objections.groupby("side")["kind"].agg(list).to_dict()


@pytest.mark.parametrize(
    "prices", [None, cb.Prices(input=3, output=15), SONNET], ids=["none", "partial", "list"]
)
def test_the_bill_has_a_say_whatever_is_known_of_the_prices(prices):
    report = cb.compare(cb.scenarios.drift(), cb.MaskOldResults(keep=3), repetitions=3, prices=prices)
    assert report.ranking["token_savings"].item() > 0.3
    assert "bill-rises" in kinds(report)["on"]
    assert report.best(1, by="tokens", allow="untested") is None
    assert (
        report.runs["cost"].isna().all() == (prices is None) == ("usual ratios" in " ".join(report.warnings))
    )
    assert prices or "$" not in repr(report) + report._repr_html_()


def test_prices_with_no_cache_say_that_the_provider_has_none():
    flat = cb.Prices(input=3, cache_read=3, output=15)
    report = cb.compare(cb.scenarios.drift(), cb.MaskOldResults(keep=3), repetitions=3, prices=flat)
    off = report.runs.query("side == 'off'")
    assert off["cost"].tolist() == pytest.approx(
        ((3 * off["input_tokens"] + 15 * off["output_tokens"]) / 1e6).tolist()
    )
    assert report.best(1, allow="untested") == "on"


def test_a_cache_price_that_is_left_out_follows_the_models_list():
    session = Log(model="gpt-4o").turns(3).session
    (tariff,) = (
        cb.replay(session, cb.Control(), prices=cb.Prices(input=10, output=1)).sections[0].tariffs.values()
    )
    assert tariff.prices == cb.Prices(input=10, cache_read=5, output=1)


def test_a_summarizer_with_no_price_is_not_free():
    with ModelServer(lambda _: "Nothing of note.") as server:
        compact = cb.Compact(at=18_000, summary_tokens=100, summarizer=server.model())
        report = cb.replay(Log().turns(12).session, compact)
    off, on = report.runs.itertuples()
    assert (pd.isna(on.cost), off.relative_cost) == (True, pytest.approx(off.cost / 3e-6))
    as_dear = report.with_prices({"mock": "anthropic:claude-sonnet-4-6"}).runs["cost_with_rereads"]
    assert on.relative_cost == pytest.approx(as_dear[1] / 3e-6)


def test_a_side_is_untested_where_no_fact_lies_and_the_scenario_that_it_names_catches_it():
    delete = cb.Reducer.from_text(lambda text: "", name="delete")
    report = cb.compare(cb.scenarios.drift(), delete, repetitions=30, prices=SONNET)
    assert (report.ranking["fact_loss"].item(), kinds(report)) == (0, {"on": ["untested"]})
    assert (report.best(), report.best(allow=["untested"])) == (None, "on")
    assert (passes(report, max_loss=0.5), passes(report, min_savings=0.1)) == (False, True)
    assert kinds(cb.Report(report.runs)) == kinds(report)
    shares = report.removed.set_index("part")["share"]
    assert shares.drop("results").tolist() == [0, 0, 0]
    assert shares["results"] > 0.95
    named = eval(re.search(r"cb\S+\(\)", report.objections["text"].item())[0], {"cb": cb})
    assert kinds(cb.compare(named, delete, repetitions=10, prices=SONNET)) == {"on": ["loss"]}


def test_a_live_study_that_tests_the_part_lifts_a_replays_objection():
    trim = cb.Reducer.from_text(lambda text: text[: len(text) - 40] if len(text) > 900 else text, version=1)
    replayed = cb.replay(LOGS / "slow-stock-query.jsonl", trim)
    assert "untested" in kinds(replayed)["on"]
    live = cb.compare(cb.scenarios.many_reads(), trim, repetitions=2)
    assert "untested" not in kinds(cb.combine(replayed, live))["on"]


def test_a_combined_loss_is_the_mean_of_the_scenarios_however_many_facts_the_logs_hold():
    cut = {"cut": cb.HeadTailPruner()}
    reports = [cb.replay(LOGS, cut), cb.compare(cb.scenarios.many_facts(), cut, repetitions=2)]
    mean = sum(report.ranking["fact_loss"].item() for report in reports) / 2
    assert cb.combine(reports).ranking["fact_loss"].item() == pytest.approx(mean)


def test_an_upper_bound_is_marked_beside_its_figure():
    report = cb.replay(LOGS / "long-migration-compacted.jsonl", cb.Compact(at=25_000))
    lost = f"at most {report.ranking['fact_loss'].item():.0%}"
    assert f"{lost} of facts lost" in " ".join(repr(report).split())
    assert f">{lost}</b>" in report._repr_html_()


def test_a_log_that_was_compressed_already_promises_no_second_saving():
    sent_whole, cut_by_a_hook = (Log().turns(8, TEXT * 4, tokens).session for tokens in (4000, 300))
    savings = [cb.replay(log, cb.LineReducer(limit=800)) for log in (sent_whole, cut_by_a_hook)]
    assert [report.ranking["token_savings"].item() > 0 for report in savings] == [True, False]
    assert "compressed already" in savings[1].objections["text"].item()


def test_an_unknown_kind_or_side_is_refused():
    report = cb.compare(cb.scenarios.large_read(size=2000), cb.LineReducer(limit=500))
    with pytest.raises(ConfigError, match=r"kinds of objection \(.*untested.*not 'untestd'"):
        report.best(allow=["untestd"])
    with pytest.raises(ConfigError, match="side must be one of 'on', not 'other'"):
        report.require(side="other")


def test_a_live_study_says_that_waiting_for_a_cold_cache_needs_pauses():
    mask = cb.MaskOldResults(keep=3)
    sides = {"mask": mask, "waits": cb.CacheAware(mask, payback=0)}
    report = cb.compare(cb.scenarios.drift(size=19_200), sides, repetitions=3, progress=False)
    texts = report.objections.set_index(["side", "kind"])["text"]
    assert "CacheAware(..., payback=0), in a replay of logs with pauses" in texts["mask", "bill-rises"]
    assert "waiting for the cache to go cold" in texts["waits", "not-applied"]


def test_what_a_side_removed_is_unknown_when_none_of_its_runs_finished():
    broken = cb.Reducer.from_text(lambda text: 1 / 0)
    report = cb.compare(cb.scenarios.large_read(size=1_000), broken, progress=False)
    assert report.removed["share"].isna().tolist() == [True] * 4


def test_a_replay_does_not_advise_a_side_whose_loss_hangs_on_one_session():
    rows = [("off", n, 1000, 1.0) for n in range(8)] + [("on", n, 500, 0.4 if n else 1.0) for n in (0, 1)]
    rows += [("on", n, 500, 1.0) for n in range(2, 8)]
    runs = pd.DataFrame(rows, columns=["side", "repetition", "input_tokens", "fact_coverage"])
    report = cb.Report(runs.assign(scenario="logs", status="completed", sampling="replay", facts=50))
    assert kinds(report) == {"on": ["other-sessions"]}
    assert repr(report).startswith("on is not shown to be safe")
    assert (report.best(), report.best(allow="other-sessions")) == (None, "on")
    assert (passes(report), passes(report, max_loss=0.1)) == (False, True)


def test_a_side_that_never_acted_names_the_scenario_whose_sizes_it_quotes():
    report = cb.compare([cb.scenarios.large_read(size=2000), cb.scenarios.drift()], cb.Dedupe())
    (text,) = report.objections["text"]
    assert text.startswith("It acted in no scenario. In large_read-2000, the reducer changed nothing")
