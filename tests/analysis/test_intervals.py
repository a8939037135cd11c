"""Seeded simulations of whether the intervals hold. Run with -s to see the figures."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import compressbench as cb
from compressbench.analysis import intervals
from compressbench.analysis.intervals import FixedSize, Replayed

STUDIES = 2000
LOSS_WORLDS = {
    "5% of pairs lose everything": (0.05, lambda dice, size: dice.binomial(1, 0.05, size) * 1.0),
    "20% of pairs lose everything": (0.2, lambda dice, size: dice.binomial(1, 0.2, size) * 1.0),
    "90% of pairs lose everything": (0.9, lambda dice, size: dice.binomial(1, 0.9, size) * 1.0),
    "each fact is lost with chance 3%": (0.03, lambda dice, size: dice.binomial(3, 0.03, size) / 3),
    "a noisy model, no loss": (0, lambda dice, size: np.subtract(*dice.binomial(3, 0.8, (2, *size))) / 3),
}


def share_covering(effects, truth):
    return np.mean([effect.low <= truth <= effect.high for effect in effects])


@pytest.mark.parametrize("pairs", [5, 10, 30, 100])
@pytest.mark.parametrize("world", LOSS_WORLDS)
def test_the_loss_interval_covers(world, pairs):
    truth, draw = LOSS_WORLDS[world]
    studies = draw(np.random.default_rng(0), (STUDIES, pairs))
    covered = share_covering([FixedSize().loss(losses, np.ones(pairs), 0.95) for losses in studies], truth)
    print(f"{world}, {pairs} pairs: {covered:.1%}")
    assert covered >= 0.93


@pytest.mark.parametrize(("pairs", "widest"), [(10, 0.6), (30, 0.2)])
def test_seeing_no_loss_gives_a_useful_interval(pairs, widest):
    effect = FixedSize().loss(np.zeros(pairs), np.ones(pairs), 0.95)
    print(f"no loss in {pairs} pairs: {effect.high - effect.low:.3f} wide")
    assert 0 < effect.high - effect.low <= widest


@pytest.mark.parametrize("pairs", [5, 10, 30, 100])
@pytest.mark.parametrize("spread", [0.1, 1, 2], ids=["like sizes", "unlike sizes", "very unlike sizes"])
def test_the_savings_interval_covers(spread, pairs):
    dice = np.random.default_rng(0)
    off = dice.lognormal(0, spread, (STUDIES, pairs))
    on = off * dice.beta(5, 2, off.shape)
    covered = share_covering(
        [FixedSize().savings(*study, 0.95) for study in zip(off, on, strict=True)], 2 / 7
    )
    print(f"log sizes spread by {spread}, {pairs} pairs: {covered:.1%}")
    assert covered >= 0.93


@pytest.mark.parametrize(
    ("lost", "gained", "shown"), [(5, 0, False), (6, 0, True), (8, 1, True), (7, 1, False), (0, 9, False)]
)
def test_the_sign_test_is_exact(lost, gained, shown):
    assert intervals.signs_show_loss(np.array([0.1] * lost + [-0.1] * gained + [0.0] * 9), 0.95) is shown


SESSIONS = st.lists(st.tuples(st.integers(1, 500), st.floats(0, 1) | st.sampled_from([0, 1])), min_size=2)


@given(SESSIONS, st.sampled_from([0.5, 0.95, 0.999]))
def test_a_replays_intervals_hold_nothing_impossible(sessions, confidence):
    sizes, shares = np.array(sessions, dtype=float).T
    shares = np.round(shares * sizes) / sizes
    loss = Replayed().loss(shares, sizes, confidence)
    assert 0 <= loss.low <= loss.estimate <= loss.high <= 1
    assert loss.estimate == pytest.approx((shares * sizes).sum() / sizes.sum())
    savings = Replayed().savings(sizes, sizes * shares + 1, confidence)
    assert savings.low <= savings.estimate <= savings.high <= 1


def test_a_reducer_that_barely_acted_on_one_session_may_do_much_more_on_a_longer_one():
    sizes = np.arange(1.0, 13)
    on_one, on_all = (
        Replayed().savings(sizes, sizes - cut, 0.95) for cut in (0.1 * (sizes == 12), sizes / 780)
    )
    assert on_one.estimate == pytest.approx(on_all.estimate)
    assert on_one.low < -0.2 < 0 < on_all.low


def test_a_reducer_that_did_little_to_each_of_many_sessions_has_a_narrow_interval():
    sizes = np.arange(1.0, 41)
    saving = Replayed().savings(sizes, sizes * np.tile([0.996, 1], 20), 0.95)
    assert -0.01 < saving.low < saving.high < 0.01


def test_against_another_reducer_a_replays_loss_can_be_a_gain():
    losses, facts = np.array([-0.5, -0.4, 0.1, -0.6] * 5), np.full(20, 10.0)
    loss, mirrored = (Replayed().loss(values, facts, 0.95) for values in (losses, -losses))
    assert -1 <= loss.low < loss.estimate == pytest.approx(-0.35)
    assert loss.high < 0
    assert (mirrored.low, mirrored.high) == pytest.approx((-loss.high, -loss.low))


@pytest.mark.slow
def test_a_replays_intervals_cover_the_whole_history_from_a_few_of_its_sessions(samples):
    reducers = [
        *(cb.HeadTailPruner(), cb.HeadTailPruner(threshold=2000), cb.LineReducer()),
        *(cb.MaskOldResults(), cb.MaskOldResults(every=10), cb.MaskOldResults(keep=1)),
        *(cb.SlidingWindow(tokens=tokens) for tokens in (60_000, 100_000, 150_000, 200_000)),
        *(cb.Compact(at=200_000), cb.Dedupe()),
    ]
    report, rng = cb.replay(samples / "history", reducers), np.random.default_rng(0)
    assert "inconclusive" not in set(report.verdicts["verdict"])
    covered = {}
    for side in report._results.evidence:
        pairs = side.contrast
        for size in (12, 20):
            # With replacement, since drawing 20 of 50 without it would flatter the intervals.
            draws = rng.integers(len(pairs.complete), size=(500, size))
            drawn = [replace(pairs, off=rows(pairs.off, at), on=rows(pairs.on, at)).effects() for at in draws]
            for (metric, whole), effects in zip(side.effects.items(), zip(*drawn, strict=True), strict=True):
                covered.setdefault((metric, size), []).append(share_covering(effects, whole.estimate))
    for (metric, size), shares in covered.items():
        print(f"{metric}, {size} sessions: {min(shares):.1%} to {max(shares):.1%}")
    assert min(map(min, covered.values())) >= 0.93


def rows(columns, at):
    return {name: values[at] for name, values in columns.items()}
