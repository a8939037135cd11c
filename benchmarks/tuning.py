"""The manual's results on real logs: some policies on all of them, and `tune` on five splits.

python benchmarks/tuning.py FOLDER
"""

import sys
import time

import pandas as pd

import compressbench as cb

FIGURES = ["token_savings", "cost_savings", "cost_savings_after_rereads", "fact_loss"]
POLICIES = {
    "mask at every call": cb.MaskOldResults(),
    "Anthropic's clearing": cb.AnthropicClearToolUses(),
    "mask when cold": cb.CacheAware(cb.MaskOldResults(), payback=0),
    "with arguments": cb.CacheAware(cb.MaskOldResults(arguments=True), payback=0),
    "compact at 300,000": cb.Compact(at=300_000),
    "compact at 130,000": cb.Compact(at=130_000),
    "five-minute cache": cb.Side("5m", cache_ttl=300),
    "dedupe": cb.Dedupe(),
}


def main(folder: str) -> None:
    print(cb.replay(folder, POLICIES).ranking.set_index("side")[FIGURES].round(3).to_string(), flush=True)
    rows = []
    for seed in range(5):
        start = time.process_time()
        tuning = cb.tune(folder, seed=seed)
        seconds = time.process_time() - start
        assert tuning.report
        held = tuning.report.ranking.set_index("side")[FIGURES]
        for choice in tuning._choices:
            # Where the advice is to change nothing, nothing is saved or lost.
            advised = choice.side if tuning.holds(choice) else None
            figures = held.loc[advised.name] if advised else dict.fromkeys(FIGURES, 0.0)
            rows.append({"for": choice.title, **figures, "cpu_seconds": seconds})
            print(seed, choice.title, advised and advised.name, flush=True)
    print(pd.DataFrame(rows).groupby("for").agg(["mean", "min", "max"]).round(3).T.to_string())


if __name__ == "__main__":
    main(sys.argv[1])
