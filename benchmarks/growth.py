"""How time and memory grow with the pairs of a study and the length of a log: `growth.py`."""

import json
import random
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import Any

from measuring import child, measure

ROUNDS = 5
_TURNS_BETWEEN_COMPACTIONS = 60


def log_lines(seed: int) -> Iterator[dict[str, Any]]:
    """An endless Claude Code log: reads of real source files, edits that use their names, and compactions."""
    dice = random.Random(seed)
    source = "".join(file.read_text("utf-8") for file in sorted(Path(json.__file__).parents[1].glob("*.py")))
    number = 0

    def line(kind: str, *, root: bool = False, **fields: Any) -> dict[str, Any]:
        nonlocal number
        number += 1
        parent = None if root else f"u{number - 1}"
        return {"type": kind, "uuid": f"u{number}", "parentUuid": parent, "sessionId": "s", **fields}

    yield line("user", root=True, message={"role": "user", "content": "Tidy these modules."})
    while True:
        result, context = "", 15_000
        for _ in range(_TURNS_BETWEEN_COMPACTIONS):
            call = f"t{number}"
            arguments = {"file_path": f"/work/src/module_{number}.py", "old_string": result[300:600]}
            content = [
                {"type": "text", "text": "That needs a change, and then I will read the next module."},
                {"type": "tool_use", "id": call, "name": "Edit", "input": arguments},
            ]
            usage = {"input_tokens": context, "output_tokens": 120}
            reply = {"id": f"m{number}", "model": "claude-sonnet-4-6", "content": content, "usage": usage}
            yield line("assistant", message={"role": "assistant", **reply})
            start, size = dice.randrange(len(source) - 50_000), min(50_000, int(dice.lognormvariate(8, 1.1)))
            result = source[start : start + size]
            context += size // 4 + 150
            block = {"type": "tool_result", "tool_use_id": call, "content": result}
            yield line("user", message={"role": "user", "content": [block]})
        yield line("system", root=True, subtype="compact_boundary", logicalParentUuid=f"u{number}")
        yield line(
            "user", isCompactSummary=True, message={"role": "user", "content": "Summary: " + result[:2000]}
        )


def write_log(path: Path, megabytes: int, seed: int = 0) -> None:
    with path.open("w", encoding="utf-8") as stream:
        for record in log_lines(seed):
            stream.write(json.dumps(record) + "\n")
            if stream.tell() > megabytes * 10**6:
                return


def job(kind: str, argument: str) -> None:
    import compressbench as cb

    reducers = [cb.LineReducer(), cb.HeadTailPruner(), cb.MaskOldResults()]
    scenario = cb.scenarios.large_read()
    # The smallest study first, so that imports are in none of the figures.
    cb.compare(scenario, reducers[0], prices="claude-sonnet-4-6").summary()

    def parse() -> int:
        with Path(argument).open(encoding="utf-8") as stream:
            return len([json.loads(line) for line in stream])

    def scan() -> int:
        with Path(argument).open(encoding="utf-8") as stream:
            return sum(len(json.loads(line)) for line in stream)

    jobs = {
        "parse": parse,
        "scan": scan,
        "replay": lambda: len(cb.replay(argument, reducers).summary()),
        "compare": lambda: len(
            cb.compare(scenario, reducers[0], repetitions=int(argument), store="s").summary()
        ),
    }
    measure(jobs[kind])


def main() -> None:
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        write_log(short := folder / "short.jsonl", 5)
        write_log(long := folder / "long.jsonl", 50)
        (many := folder / "many").mkdir()
        for number in range(10):
            write_log(many / f"{number}.jsonl", 5, seed=number)  # copies would count once
        jobs = {
            "200 pairs": ("compare", 200),
            "2,000 pairs": ("compare", 2000),
            "parse 50 MB": ("parse", long),
            "parse 50 MB, keep nothing": ("scan", long),
            "replay 5 MB": ("replay", short),
            "replay 50 MB": ("replay", long),
            "replay ten logs of 5 MB": ("replay", many),
        }
        rounds = [
            {name: child(sys.executable, __file__, *job) for name, job in jobs.items()} for _ in range(ROUNDS)
        ]
    seconds = {name: median(done[name]["wall"] for done in rounds) for name in jobs}
    for name in jobs:
        print(f"{name:26}{seconds[name]:7.2f} s{median(done[name]['mib'] for done in rounds):7.0f} MiB")
    for more, less in [
        ("2,000 pairs", "200 pairs"),
        ("replay 50 MB", "replay 5 MB"),
        ("replay 50 MB", "parse 50 MB"),
        ("replay 50 MB", "parse 50 MB, keep nothing"),
    ]:
        print(f"{more} / {less}: {seconds[more] / seconds[less]:.1f}x")


if __name__ == "__main__":
    job(*sys.argv[1:]) if sys.argv[1:] else main()
