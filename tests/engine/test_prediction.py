"""A replay's what-if, against bills that the library did not work out."""

import random
import sysconfig
from collections import Counter
from dataclasses import replace
from functools import cache
from pathlib import Path

import pytest

import compressbench as cb
from compressbench.models.local import GRANITE
from compressbench.session.events import Append, OfferTools, Replace
from tests.support.provider import Provider
from tests.support.server import ModelServer, chat_messages

PROMPTS, READS = 8, 5
MAKERS = {
    "anthropic": ("claude-sonnet-4-6", "anthropic", 1.3),
    "openai": ("gpt-5.6-sol", "chat", 0.9),
    "earlier openai": ("gpt-5.4", "chat", 1.1),
}


def scenario():
    """Code, logs and Chinese, in sizes from a line to many pages."""
    draw, sources = random.Random(0), sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    made = [
        *cb.scenarios.long_log().case().files.values(),
        *cb.scenarios.large_read(language="zh").case().files.values(),
    ]
    texts = [
        draw.choice(made) if n % 4 == 0 else draw.choice(sources).read_text("utf-8")
        for n in range(PROMPTS * READS)
    ]
    files = {f"{n}.txt": text[: draw.choice([80, 900, 3000, 6000, 14_000])] for n, text in enumerate(texts)}
    prompts = [f"Read the files of part {n}." for n in range(PROMPTS)]
    budget = cb.Budget(input_tokens=10**8, turns=200, tool_calls=200)
    return cb.Scenario(name="s", task=prompts, files=files, system=made[0][:5000], budget=budget)


def fixed_path():
    """An agent that reads the same files whatever it is shown, and a summarizer."""
    turns = Counter()

    def answer(body):
        if not body.get("tools"):
            return "The files hold code and logs. " * 30 + "\nSpan end-state: reading COMPLETED"
        turns[run := chat_messages(body)[0]["content"][:20]] += 1
        part, step = divmod(turns[run] - 1, READS + 1)
        return "I have read them." if step == READS else ("read", {"path": f"{part * READS + step}.txt"})

    return answer


def as_a_log(session):
    """Like Claude Code's, it has neither the system prompt nor the tools."""
    hidden = (
        isinstance(e, OfferTools) or (isinstance(e, Append) and e.message.role == "system")
        for e in session.log
    )
    return cb.Session(event for event, omit in zip(session.log, hidden, strict=True) if not omit)


@pytest.mark.local_model
@pytest.mark.parametrize("summaries", [False, True], ids=["cuts", "summaries"])
@pytest.mark.parametrize("rules", MAKERS)
def test_replay_predicts_what_a_provider_bills_the_compressed_run(rules, summaries):
    name, protocol, scale = MAKERS[rules]
    tokenizer = cb.TokenizerEstimator(GRANITE)
    provider = Provider(cache(lambda text: round(scale * tokenizer.count(text))), fixed_path(), rules)
    with ModelServer(provider) as server:
        model = server.model(name, protocol, provider="anthropic" if rules == "anthropic" else "openai")

        reducers = {
            "cut": cb.HeadTailPruner(threshold=3000),
            "mask": cb.MaskOldResults(keep=3),
            "mask in batches": cb.MaskOldResults(keep=3, every=8),
            "window": cb.SlidingWindow(tokens=20_000),
        }
        if summaries:
            reducers = {"summary": cb.Squeeze(summarizer=model, budget_tokens=25_000)}
        sides = [cb.Side("off"), *(cb.Side(*item) for item in reducers.items())]
        live = cb.compare(scenario(), sides, model=model, isolate_cache=True, transcripts=True)
        truth = live.runs.set_index("side")
        provider.stored.clear()  # or the summaries would be cached from the live run
        predicted = cb.replay(as_a_log(live.transcript(side="off")), sides).runs.set_index("side")
    tokens = predicted["input_tokens"] / truth["provider_input_tokens"] - 1
    cost, live_cost = (runs["cost"] / truth["provider_cost"] - 1 for runs in (predicted, truth))
    print(
        rules,
        *(
            f"{side}: {tokens[side]:+.1%} tokens, {cost[side]:+.1%} cost, live {live_cost[side]:+.1%}"
            for side in truth.index
        ),
        sep="\n  ",
    )
    assert (truth["reductions"][1:] > 0).all()
    assert tokens.abs().max(skipna=False) < 0.03
    assert cost.abs().max(skipna=False) < 0.05
    assert live_cost.abs().max(skipna=False) < 0.05


def without_cache_usage_after_compactions(session):
    """The session, and for each call whose cache usage was taken out, its kind and its recorded read."""
    events, truth, by = [], {}, None
    for moment in session.timeline():
        event = moment.event
        if isinstance(event, Replace) and "compact" in event.by:
            by = event.by
        elif moment.call and by and event.usage.cache_read_tokens is not None:
            truth[moment.turn], by = (by, event.usage.cache_read_tokens), None
            unknown = dict.fromkeys(["cache_read_tokens", "cache_write_tokens", "cache_write_1h_tokens"])
            event = replace(event, usage=replace(event.usage, **unknown))
        events.append(event)
    return cb.Session(events), truth


@pytest.mark.slow
def test_the_cache_model_at_real_compactions(samples):
    modelled, recorded, calls, off_by = Counter(), Counter(), Counter(), Counter()
    for session in cb.read_sessions(samples / "history"):
        blind, truth = without_cache_usage_after_compactions(session)
        steps = cb.replay(blind, cb.Control()).steps if truth else None
        for turn, (kind, read) in truth.items():
            step = steps.query(f"side == 'off' and purpose == 'agent' and turn == {turn}").iloc[0]
            calls[kind] += 1
            recorded[kind] += read
            modelled[kind] += step["cache_read_tokens"]
            off_by[kind] += abs(step["cache_read_tokens"] - read)
    for kind in calls:
        print(kind, calls[kind], modelled[kind], recorded[kind], round(off_by[kind] / calls[kind]))
    assert len(calls) == 3
    assert all(abs(modelled[kind] / recorded[kind] - 1) < 0.15 for kind in calls)
