"""Seeded simulations of studies that stop once they are settled. Run with -s -m slow to see the figures."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from compressbench.stats.pairs import Pairs
from compressbench.stats.sequential import FIRST_LOOK, Sequential, more_pairs

MOST, TOLERANCE = 200, 0.1


def all_or(chance, kept=0.0):
    """The baseline finds all, and with this chance the side finds only `kept`."""
    return lambda rng: (np.ones(MOST), np.where(rng.random(MOST) < chance, kept, 1.0))


def noisy(loss, finds=0.9):
    """A model that finds each of three facts by chance."""
    return lambda rng: (rng.binomial(3, finds, MOST) / 3, rng.binomial(3, finds - loss, MOST) / 3)


CLEAR_WORLDS = {
    "no loss": (0, all_or(0)),
    "a third always lost": (1 / 3, all_or(1, 2 / 3)),
    "40% of pairs lose a third": (0.4 / 3, all_or(0.4, 2 / 3)),
    "half the pairs lose all": (0.5, all_or(0.5)),
    "noisy, no loss": (0, noisy(0)),
    "noisy, 30 points lost": (0.3, noisy(0.3)),
    "noisy, 20 points lost": (0.2, noisy(0.2)),
}
HARD_WORLDS = {
    "10% of pairs lose all": (0.1, all_or(0.1)),
    "30% of pairs lose a third": (0.1, all_or(0.3, 2 / 3)),
    "noisy, 10 points lost": (0.1, noisy(0.1)),
    "very noisy, no loss": (0, noisy(0, finds=0.5)),
}


def pairs_of(coverage, tokens, cost=None, status="completed"):
    def runs(side):
        columns = {"fact_coverage": coverage[side], "input_tokens": tokens[side]}
        columns["status"] = np.broadcast_to(status if side else "completed", len(tokens[side]))
        columns |= {"cost": cost[side]} if cost else {}
        return {name: np.array(values, dtype=object) for name, values in columns.items()}

    return Pairs(off=runs(0), on=runs(1), method=Sequential())


def until_settled(coverage, tokens, cost=None, status=("completed",) * MOST):
    played = FIRST_LOOK
    while True:
        so_far = [both and [values[:played] for values in both] for both in (coverage, tokens, cost)]
        pairs = pairs_of(*so_far, status=np.array(status[:played], dtype=object))
        if played == MOST or not (more := more_pairs(pairs, TOLERANCE)):
            return pairs
        played = min(played + more, MOST)


def simulate(draw, studies, saving=0.5, spread=0.3):
    rng = np.random.default_rng(0)
    for _ in range(studies):
        off = rng.lognormal(8, spread, MOST)
        yield until_settled(draw(rng), (off, off * (1 - saving) * rng.lognormal(-0.02, 0.2, MOST)))


def covers(effect, truth):
    return effect.low - 1e-9 <= truth <= effect.high + 1e-9


def figures(name, truth, draw, studies):
    stops = list(simulate(draw, studies))
    verdicts, effects = [pairs.verdict(TOLERANCE) for pairs in stops], [pairs.effects() for pairs in stops]
    found = {verdict: verdicts.count(verdict) / studies for verdict in ("saves", "saves-with-loss")}
    found["loss covered"] = np.mean([covers(effect.fact_loss, truth) for effect in effects])
    found["savings covered"] = np.mean([covers(effect.token_savings, 0.5) for effect in effects])
    pairs = np.mean([one.pairs for one in stops])
    print(f"{name}: {pairs:.1f} pairs", *(f"{what} {share:.1%}" for what, share in found.items()), sep=", ")
    return found | {"pairs": pairs}


def assert_errors_are_rare(found, truth):
    assert min(found["loss covered"], found["savings covered"]) >= 0.93
    assert found["saves" if truth >= TOLERANCE else "saves-with-loss"] <= 0.05


@pytest.mark.slow
def test_clear_cases_take_under_half_of_the_fixed_size_that_settles_them():
    pairs = []
    for name, (truth, draw) in CLEAR_WORLDS.items():
        assert_errors_are_rare(found := figures(name, truth, draw, 1000), truth)
        pairs.append(found["pairs"])
    print(f"mean: {np.mean(pairs):.1f} pairs")
    assert np.mean(pairs) <= 57 / 2


@pytest.mark.slow
@pytest.mark.parametrize("name", HARD_WORLDS)
def test_looking_early_is_paid_for(name):
    assert_errors_are_rare(figures(name, *HARD_WORLDS[name], 1000), HARD_WORLDS[name][0])


@pytest.mark.slow
@pytest.mark.parametrize("spread", [0.1, 1])
def test_a_side_that_saves_nothing_is_rarely_said_to(spread):
    stops = list(simulate(all_or(1, 2 / 3), 400, saving=0, spread=spread))
    claims = np.mean([pairs.verdict(TOLERANCE).startswith("saves") for pairs in stops])
    covered = np.mean([covers(pairs.effects().token_savings, 0) for pairs in stops])
    print(f"no saving, log sizes spread by {spread}: claimed in {claims:.1%}, covered in {covered:.1%}")
    assert claims <= 0.05
    assert covered >= 0.93


def test_the_interval_holds_at_every_look_at_once():
    rng, weights = np.random.default_rng(0), np.ones(MOST)
    ever_missed = [
        any(not covers(Sequential().loss(losses[:n], weights[:n], 0.95), 0.1) for n in (10, 35, 70, 140))
        for losses in rng.binomial(1, 0.1, (200, MOST)) * 1.0
    ]
    assert np.mean(ever_missed) <= 0.05


@given(st.lists(st.floats(-1, 1), min_size=2, max_size=40), st.randoms())
def test_the_interval_holds_the_estimate_and_ignores_the_order(losses, shuffler):
    shuffled, weights = shuffler.sample(losses, len(losses)), np.ones(len(losses))
    effect, again = (Sequential().loss(np.array(values), weights, 0.95) for values in (losses, shuffled))
    assert -1 <= effect.low <= effect.estimate <= effect.high <= 1
    assert again == pytest.approx(effect)


WHOLE, HALVED = (np.ones(MOST), np.ones(MOST)), (np.full(MOST, 100.0), np.full(MOST, 50.0))


@pytest.mark.parametrize(
    ("study", "played", "verdict"),
    [
        ({}, 34, "saves"),
        ({"coverage": (WHOLE[0], WHOLE[1] / 2)}, 6, "saves-with-loss"),
        ({"cost": HALVED[::-1]}, 6, "costs-more"),
        ({"tokens": (HALVED[0], HALVED[0] - 0.1)}, 20, "no-saving"),
        ({"coverage": (WHOLE[0], WHOLE[1] * np.nan)}, 6, "inconclusive"),
        ({"status": ["overflow"] * MOST}, 20, "inconclusive"),
        ({"status": ["overflow", "completed"] * MOST}, 24, "inconclusive"),
    ],
)
def test_a_study_stops_when_more_pairs_would_change_nothing(study, played, verdict):
    pairs = until_settled(**{"coverage": WHOLE, "tokens": HALVED} | study)
    assert (len(pairs.complete), pairs.verdict(TOLERANCE)) == (played, verdict)


def test_a_bill_that_seems_to_rise_keeps_the_study_going_until_no_saving_is_left():
    cost = np.ones(MOST), np.resize([0.8, 1.6], MOST)
    pairs = until_settled((WHOLE[0], WHOLE[1] / 2), HALVED, cost)
    assert pairs.verdict(TOLERANCE) == "no-saving"
    assert pairs.pairs > 6
