"""Which case each repetition gets, and in what order its sides run."""

import random
from typing import Literal, get_args

Order = Literal["alternate", "fixed", "random"]
ORDERS: tuple[str, ...] = get_args(Order)


def case_seed(seed: int, repetition: int) -> int:
    """Distinct within a study, far apart between studies, and small enough for any random generator."""
    return (seed * 1_000_003 + repetition) % 2**32


def side_order(order: Order, sides: int, repetition: int, seed: int) -> list[int]:
    """The sides' indexes, first to run first. It never depends on how many repetitions there are."""
    indexes = list(range(sides))
    if order == "random":
        random.Random(f"order {seed} {repetition}").shuffle(indexes)
    elif order == "alternate":
        indexes = indexes[repetition % sides :] + indexes[: repetition % sides]
    return indexes
