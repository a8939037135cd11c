"""The whole way: an agent's OpenTelemetry export, `tune`, the advised reducer in it, and `before_after`."""

import asyncio
import random

import pytest

import compressbench as cb

pytestmark = pytest.mark.extras

PAGES = 24


def audit(task, capabilities):
    """Run an agent that reads many long pages and uses each at once. Gives the size of each request."""
    from pydantic_ai import Agent
    from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
    from pydantic_ai.models.function import FunctionModel
    from pydantic_ai.usage import RequestUsage

    rng, sizes = random.Random(task), []

    def model(messages, _):
        contents = [str(getattr(part, "content", "")) for message in messages for part in message.parts]
        sizes.append(200 + sum(len(content) // 4 + 10 for content in contents))
        usage = RequestUsage(input_tokens=sizes[-1], output_tokens=20)
        if len(sizes) > PAGES:
            return ModelResponse([TextPart("The audit is done.")], usage=usage)
        page = contents[-1].split()[-1]
        return ModelResponse([ToolCallPart("read", {"page": page}, f"call{task}x{len(sizes)}")], usage=usage)

    def read(page: str) -> str:
        words = rng.choices(["the", "pump", "ran", "well", "all", "day", "and", "then", "stopped"], k=2500)
        return f"{' '.join(words)}\nnext page: ledger-{rng.randrange(10**8)}.txt"

    scripted = FunctionModel(model, model_name="gpt-4o")
    agent = Agent(scripted, instructions="Audit the ledger.", tools=[read], capabilities=capabilities)
    asyncio.run(agent.run(f"Start at ledger-{task}.txt"))  # `run_sync` would leave its event loop open
    return sizes


def traced(export, tasks, hooks=()):
    """Audit with OpenTelemetry's export to this file. Gives the size of each request of each task."""
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor
    from pydantic_ai.capabilities import Instrumentation
    from pydantic_ai.models.instrumented import InstrumentationSettings

    provider = TracerProvider()
    with export.open("w", encoding="utf-8") as file:
        provider.add_span_processor(SimpleSpanProcessor(ConsoleSpanExporter(out=file)))
        tracing = Instrumentation(InstrumentationSettings(tracer_provider=provider))
        sizes = [audit(task, [tracing, *hooks]) for task in tasks]
        provider.shutdown()
    return sizes


def test_a_pydantic_ai_agents_export_goes_through_tune_to_a_hook_and_its_check(tmp_path):
    export, later = tmp_path / "spans.json", tmp_path / "later.json"
    before = traced(export, range(8))
    assert [[call.usage.input_tokens for call in one.calls] for one in cb.read_sessions(export)] == before

    tuning = cb.tune(export)
    assert tuning.reducer is not None, tuning.advice
    runs = cb.replay(export, tuning.reducer).runs
    baseline, predicted = runs.groupby("side", sort=False, observed=True)["input_tokens"].sum()
    after = traced(later, range(8), [cb.hooks.pydantic_ai(tuning.reducer)])
    saved = 1 - sum(map(sum, after)) / sum(map(sum, before))
    assert saved > 0.1
    assert saved == pytest.approx(1 - predicted / baseline, abs=0.03)

    found = cb.before_after(export, later).summary().set_index("metric")["estimate"]
    assert found["token_savings"] == pytest.approx(saved, abs=0.02)
