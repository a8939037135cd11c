"""The manual's results on real logs: some policies, the calibration of `Compact`, and `tune`'s advice.

python benchmarks/tuning.py FOLDER
"""

import sys
import time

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
TRIGGERS = {str(at): cb.Compact(at=at) for at in (67_000, 97_000, 117_000, 167_000, 267_000)}


def main(folder: str) -> None:
    print(cb.replay(folder, POLICIES).ranking.set_index("side")[FIGURES].round(3).to_string(), flush=True)
    main_threads = list(cb.read_sessions(folder))
    for session in main_threads:
        session.threads = {}
    print(
        cb.replay(main_threads, TRIGGERS).ranking.set_index("side")[FIGURES].round(3).to_string(), flush=True
    )
    start = time.process_time()
    tuning = cb.tune(folder)
    print(f"\n{tuning.advice}\n\ntune took {time.process_time() - start:.0f} s of CPU")


if __name__ == "__main__":
    main(sys.argv[1])
