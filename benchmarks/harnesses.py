"""A workload through one harness: `harnesses.py NAME WORKLOAD URL`.

Each function does its imports and set-up, and gives back the work to time, which counts perfect episodes.
"""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from measuring import measure
from workload import CODES, CONNECTIONS, SYSTEM, TASK, WORKLOADS, Workload

Work = Callable[[], int]
_TOOLS = ("list", "read")


def _results(workload: Workload) -> dict[str, str]:
    """What a tool gives for each path."""
    return {".": "\n".join(workload.paths), **workload.files()}


def bare(workload: Workload, url: str) -> Work:
    """The floor: no scoring framework, no retries and no log."""
    import asyncio
    import json
    import ssl

    import httpx

    results = _results(workload)
    schema = {"type": "object", "properties": {"path": {"type": "string"}}}
    tools = [{"type": "function", "function": {"name": name, "parameters": schema}} for name in _TOOLS]
    episodes = iter(range(workload.episodes))

    async def episode(client: httpx.AsyncClient) -> bool:
        history = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": TASK}]
        request = {"model": "m", "messages": history, "tools": tools}
        while True:
            said = (await client.post(f"{url}/chat/completions", json=request)).json()["choices"][0][
                "message"
            ]
            if said["content"]:
                return all(code in said["content"] for code in CODES)
            (call,) = said["tool_calls"]
            result = results[json.loads(call["function"]["arguments"])["path"]]
            history += [said, {"role": "tool", "tool_call_id": call["id"], "content": result}]

    async def worker(tls: ssl.SSLContext) -> int:
        async with httpx.AsyncClient(verify=tls, trust_env=False, timeout=60) as client:
            return sum([await episode(client) for _ in episodes])

    async def play() -> int:
        tls = ssl.create_default_context()
        return sum(await asyncio.gather(*(worker(tls) for _ in range(CONNECTIONS))))

    return lambda: asyncio.run(play())


def compressbench(workload: Workload, url: str, *, fresh: bool = False) -> Work:
    """An A/A study, so that every episode sends the whole text. It is stored, scored and summarized."""
    import compressbench as cb

    facts = [cb.Fact(f"code {number}", code) for number, code in enumerate(CODES, 1)]
    parts: dict[str, Any] = {"task": TASK, "system": SYSTEM, "facts": facts}
    scenario = (
        cb.Scenario.generated("handbook", lambda seed: cb.Case(files=workload.files(seed), **parts))
        if fresh
        else cb.Scenario(name="handbook", files=workload.files(), **parts)
    )
    compare, model, _ = cb.compare, cb.OpenAIChat("m", base_url=url), (cb.summarize, cb.Report)

    def play() -> int:
        report = compare(
            scenario,
            cb.Control(),
            model=model,
            repetitions=workload.episodes // 2,
            concurrency=CONNECTIONS,
            budget=cb.Budget(input_tokens=10**6, turns=50, tool_calls=50, seconds=600),
            store="store",
        )
        report.summary()
        return int(report.runs["fact_coverage"].eq(1).sum())

    return play


def inspect(workload: Workload, url: str) -> Work:
    """Inspect's defaults, but with no display and no cap on a tool's output. It loads no tokenizer."""
    import inspect_ai
    from inspect_ai import dataset, model, scorer, solver, tool

    results = _results(workload)

    def serving(name: str) -> tool.ToolDef:
        async def execute(path: str) -> str:
            return results[path]

        return tool.ToolDef(execute, name=name, description=f"{name} a path", parameters={"path": "The path"})

    tools = solver.use_tools(*map(serving, _TOOLS))
    served = model.get_model("openai-api/mock/m", base_url=url, api_key="unused")

    def play() -> int:
        task = inspect_ai.Task(
            dataset=[dataset.Sample(TASK, target=", ".join(CODES)) for _ in range(workload.episodes)],
            solver=[solver.system_message(SYSTEM), tools, solver.generate()],
            scorer=scorer.includes(),
        )
        (log,) = inspect_ai.eval(
            task, model=served, display="none", max_connections=CONNECTIONS, max_tool_output=200_000
        )
        return round(log.results.scores[0].metrics["accuracy"].value * workload.episodes)

    return play


HARNESSES: dict[str, Callable[[Workload, str], Work]] = {
    "bare httpx": bare,
    "compressbench": compressbench,
    "compressbench, fresh fixtures": partial(compressbench, fresh=True),
    "Inspect": inspect,
}

if __name__ == "__main__":
    measure(HARNESSES[sys.argv[1]](WORKLOADS[sys.argv[2]], sys.argv[3]))
