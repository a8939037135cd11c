"""What a compressor adds to a model call, as a ratio to `json.dumps` of the same request.

    python benchmarks/shipping.py

The history is in Anthropic's form, with a moving cache marker and a pause every 50 turns. Its results are
pages of Python's own library, of 2,000 characters. A kept compressor is timed on `compress` and `record`. A
resumed one is also timed on reading its state from JSON text, and on writing the new state as JSON text.
"""

import json
import sysconfig
import time
from pathlib import Path
from statistics import median

import compressbench as cb

TURNS, TIMED_CALLS, PAGE = (200, 2000), 15, 2000
TARGETS = {"kept": 2, "resumed": 10}
MASK = cb.CacheAware(cb.MaskOldResults(keep=20, arguments=True), payback=0)
REDUCERS = {
    "mask when cold": MASK,
    "mask and window": MASK | cb.CacheAware(cb.SlidingWindow(tokens=100_000, keep_prompts=True), payback=10),
}
SOURCE = "".join(path.read_text("utf-8") for path in sorted(Path(sysconfig.get_path("stdlib")).glob("*.py")))


def turn(number):
    start = number * PAGE % (len(SOURCE) - PAGE)
    call = {"type": "tool_use", "id": f"t{number}", "name": "read", "input": {"page": number}}
    result = {"type": "tool_result", "tool_use_id": call["id"], "content": SOURCE[start : start + PAGE]}
    reply = {"role": "assistant", "content": [{"type": "text", "text": "The next page."}, call]}
    return [reply, {"role": "user", "content": [result]}]


def requests(turns):
    """Each request of one conversation, with its time."""
    history, now = [{"role": "user", "content": "Read the library."}], 0
    for number in range(turns):
        history += turn(number)
        now += 400 if number % 50 == 25 else 5
        marked = history[-1]["content"][-1] | {"cache_control": {"type": "ephemeral"}}
        messages = [*history[:-1], {"role": "user", "content": [marked]}]
        yield {"model": "claude-sonnet-4-6", "system": "Be brief.", "messages": messages}, now


def seconds(work, *arguments):
    started = time.process_time()
    result = work(*arguments)
    return time.process_time() - started, result


def measure(reducer, turns):
    """The median CPU seconds of the last calls, by kind, and the state's size as a share of the request."""
    compress, times, state, usage = reducer.compressor(), {"json": [], "kept": [], "resumed": []}, "", {}

    def kept(request, now):
        before = compress.stats.tokens_after
        sent = compress(request, now=now)
        usage.update(input_tokens=compress.stats.tokens_after - before + 3, output_tokens=30)
        compress.record(usage)
        return sent

    def resumed(request, now):
        other = reducer.compressor(state=json.loads(state))
        sent = other(request, now=now)
        other.record(usage)
        json.dumps(other.state())
        return sent

    for number, (request, now) in enumerate(requests(turns)):
        if number < turns - TIMED_CALLS:
            kept(request, now)
            continue
        state = json.dumps(compress.state())
        taken = [seconds(json.dumps, request), seconds(kept, request, now), seconds(resumed, request, now)]
        assert taken[1][1] == taken[2][1] != request
        for name, (cpu, _) in zip(times, taken, strict=True):
            times[name].append(cpu)
    return {name: median(values) for name, values in times.items()}, len(state) / len(taken[0][1])


def main():
    missed = False
    print(f"{'reducer':<16} {'turns':>6} {'json.dumps':>11} {'kept':>7} {'resumed':>8} {'state':>6}")
    for name, reducer in REDUCERS.items():
        for turns in TURNS:
            times, share = measure(reducer, turns)
            ratios = {how: times[how] / times["json"] for how in TARGETS}
            missed |= any(ratios[how] >= most for how, most in TARGETS.items())
            figures = f"{ratios['kept']:>6.1f}x {ratios['resumed']:>7.1f}x {share:>6.1%}"
            print(f"{name:<16} {turns:>6} {1000 * times['json']:>8.1f} ms {figures}")
    return int(missed)


if __name__ == "__main__":
    raise SystemExit(main())
