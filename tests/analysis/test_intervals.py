"""Seeded simulations of whether the intervals hold. Run with -s to see the figures."""

import numpy as np
import pytest

from compressbench.analysis import intervals

STUDIES = 2000
LOSS_WORLDS = {
    "5% of pairs lose everything": (0.05, lambda dice, size: dice.binomial(1, 0.05, size) * 1.0),
    "20% of pairs lose everything": (0.2, lambda dice, size: dice.binomial(1, 0.2, size) * 1.0),
    "90% of pairs lose everything": (0.9, lambda dice, size: dice.binomial(1, 0.9, size) * 1.0),
    "each fact is lost with chance 3%": (0.03, lambda dice, size: dice.binomial(3, 0.03, size) / 3),
}


def share_covering(effects, truth):
    return np.mean([effect.low <= truth <= effect.high for effect in effects])


@pytest.mark.parametrize("pairs", [5, 10, 30, 100])
@pytest.mark.parametrize("world", LOSS_WORLDS)
def test_the_loss_interval_covers(world, pairs):
    truth, draw = LOSS_WORLDS[world]
    studies = draw(np.random.default_rng(0), (STUDIES, pairs))
    covered = share_covering([intervals.loss(losses, 0.95) for losses in studies], truth)
    print(f"{world}, {pairs} pairs: {covered:.1%}")
    assert covered >= 0.93


@pytest.mark.parametrize(("pairs", "widest"), [(10, 0.6), (30, 0.2)])
def test_seeing_no_loss_gives_a_useful_interval(pairs, widest):
    effect = intervals.loss(np.zeros(pairs), 0.95)
    print(f"no loss in {pairs} pairs: {effect.high - effect.low:.3f} wide")
    assert 0 < effect.high - effect.low <= widest


@pytest.mark.parametrize("pairs", [10, 30])
@pytest.mark.parametrize("spread", [0.1, 1, 2], ids=["like sizes", "unlike sizes", "very unlike sizes"])
def test_the_savings_interval_covers(spread, pairs):
    dice = np.random.default_rng(0)
    off = dice.lognormal(0, spread, (STUDIES, pairs))
    on = off * dice.beta(5, 2, off.shape)
    covered = share_covering([intervals.savings(*study, 0.95) for study in zip(off, on, strict=True)], 2 / 7)
    print(f"log sizes spread by {spread}, {pairs} pairs: {covered:.1%}")
    assert covered >= 0.92


@pytest.mark.parametrize(
    ("lost", "gained", "shown"), [(5, 0, False), (6, 0, True), (8, 1, True), (7, 1, False), (0, 9, False)]
)
def test_the_sign_test_is_exact(lost, gained, shown):
    assert intervals.signs_show_loss(np.array([0.1] * lost + [-0.1] * gained + [0.0] * 9), 0.95) is shown
