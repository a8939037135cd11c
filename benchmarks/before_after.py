"""How often `before_after` is right on random splits of real logs, unchanged and with a planted prefix.

python benchmarks/before_after.py FOLDER [SESSIONS_IN_EACH_PERIOD]
"""

import copy
import os
import random
import sys
import tempfile
from collections import Counter
from dataclasses import replace
from pathlib import Path

import compressbench as cb
from compressbench.session.events import Call

TRIALS, PLANTED_TOKENS = 100, 10_000
PRICES = cb.Prices(input=5, cache_read=0.5, cache_write=6.25, cache_write_1h=10, output=25)


def with_larger_prefix(session: cb.Session) -> cb.Session:
    """The added tokens are read from the cache if anything is, and otherwise paid for as the rest was."""
    planted = copy.deepcopy(session)
    for at, event in enumerate(planted.log):
        if not isinstance(event, Call) or not event.usage.input_tokens:
            continue
        usage, grown = event.usage, ["input_tokens"]
        if usage.cache_read_tokens:
            grown.append("cache_read_tokens")
        elif usage.cache_write_1h_tokens:
            grown += ["cache_write_tokens", "cache_write_1h_tokens"]
        elif usage.cache_write_tokens:
            grown.append("cache_write_tokens")
        counts = {name: getattr(usage, name) + PLANTED_TOKENS for name in grown}
        planted.log[at] = replace(event, usage=replace(usage, cost=None, **counts))
    return planted


def outcome_of(change: cb.Change, truth: float) -> str:
    if abs(change.summary()["estimate"][0] - truth) <= 0.02:
        return "within 2 points"
    if "prefix (unclear)" in repr(change):
        return "said to be unclear"
    if any("prefix varies" in warning for warning in change.warnings):
        return "further off, and said to be unsure"
    return "further off, with no word of that"


def main(folder: str, size: int | None, scratch: Path) -> None:
    recorded, planted = [], []
    for number, session in enumerate(cb.read_sessions(folder)):
        recorded.append(session.save(scratch / f"recorded-{number}.json"))
        planted.append(with_larger_prefix(session).save(scratch / f"planted-{number}.json"))
    cost = {file: cb.profile(file, prices=PRICES).cost for file in (*recorded, *planted)}
    size, counts = size or len(recorded) // 2, Counter[str]()
    for seed in range(TRIALS):
        drawn = random.Random(seed).sample(range(len(recorded)), 2 * size)
        earlier, later = drawn[:size], [recorded[n] for n in drawn[size:]]
        saving = cb.before_after([recorded[n] for n in earlier], later, prices=PRICES).summary().iloc[0]
        counts["unchanged: a saving is claimed"] += int(saving["estimate"] > 0)
        counts["unchanged: a rise is claimed"] += int(saving["estimate"] < 0)
        truth = 1 - sum(cost[file] for file in later) / sum(cost[planted[n]] for n in drawn[size:])
        change = cb.before_after([planted[n] for n in earlier], later, prices=PRICES)
        saving = change.summary().iloc[0]
        counts[f"planted: {outcome_of(change, truth)}"] += 1
        counts["planted: the interval holds the truth"] += int(saving["low"] <= truth <= saving["high"])
    print(f"{TRIALS} splits, with {size} sessions in each period")
    for outcome, number in counts.items():
        print(f"{number:4}  {outcome}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["COMPRESSBENCH_CACHE"] = f"{scratch}/cache"
        main(sys.argv[1], int(sys.argv[2]) if sys.argv[2:] else None, Path(scratch))
