"""Random sessions, picks and summarizer failures, squeezed again and again."""

import random
from contextlib import suppress

import pytest

import compressbench as cb
from compressbench.errors import ModelAccessError, ModelError
from compressbench.message import Message
from compressbench.reducers.squeeze.prompts import is_digest
from compressbench.session.edits import unpaired
from compressbench.session.tokens import TokenCounter
from tests.support.squeezing import SUMMARY, Scripted, picker, reply, turn, words


def grow(session, draw):
    for _ in range(draw.randint(0, 14)):
        name, text = f"n{len(session.nodes)}", f"{len(session.nodes)} {words(draw.randint(0, 150))}"
        calls = turn(name, *(draw.randint(0, 300) for _ in range(draw.choice([1, 1, 2, 8]))))
        options = [
            calls,
            [Message("user", text)],
            [Message("assistant", text)],
            [Message("assistant", name), Message("user", text, origin="observation")],
            [Message("user", text, origin="injected")],
            [Message("system", text)],
            calls[:-1],  # real logs have calls that never got a result
        ]
        for message in draw.choices(options, [10, 4, 4, 2, 1, 1, 1])[0]:
            session.append(message)


def flaky(draw):
    def answer(text):
        bad = [
            reply(SUMMARY, "length"),
            "",
            "No end.",
            f"{text}\n{SUMMARY}",
            ModelError(),
            ModelAccessError(),
        ]
        choice = draw.choice(bad) if draw.random() < 0.3 else f"{words(draw.randint(1, 60))} {SUMMARY}"
        if isinstance(choice, Exception):
            raise choice
        return choice

    return Scripted(answer, answer)


def squeeze_once(session, draw):
    starts = [draw.randint(-2, len(session.surface) + 2) for _ in range(draw.randint(0, 6))]
    model = draw.choice([None, picker(*((start, start + draw.randint(-2, 20)) for start in starts))])
    squeeze = cb.Squeeze(
        model=model,
        summarizer=flaky(draw),
        concurrency=draw.randint(1, 5),
        max_span_input_tokens=draw.choice([300, 1_000, 30_000]),
        min_span_tokens=draw.choice([1, 50, 200]),
        max_snap_steps=draw.randint(1, 5),
    )
    with suppress(ModelAccessError):
        outcome = squeeze.apply(session, draw.randint(1, 2_500))
        assert outcome.tokens_after == TokenCounter().messages(session.messages)


def protected(messages):
    prompts = [m for m in messages if m.is_prompt]
    replies = [at for at, m in enumerate(messages) if m.role == "assistant"]
    results = [m for m in messages[replies[-1] :] if m.is_result] if replies else []
    systems = [m for m in messages if m.role == "system"]
    return [*systems, *prompts[-1:], *(messages[at] for at in replies[-1:]), *results]


@pytest.mark.parametrize("batch", range(3))
def test_invariants_hold_through_repeated_squeezes(batch):
    nested = failed = 0
    for seed in range(batch * 20, batch * 20 + 20):
        draw, session = random.Random(seed), cb.Session()
        for _ in range(4):
            grow(session, draw)
            before, history, log = session.messages, session.history, session.log.copy()
            squeeze_once(session, draw)
            after = session.messages

            assert set(unpaired(after)) <= set(unpaired(before)), seed
            assert (session.open_compactions, session.held_by) == (set(), None), seed
            assert session.log[: len(log)] == log, seed
            recovered = [session.nodes[old] for node in session.surface for old in session.originals(node)]
            assert recovered == history, seed
            assert all(message in after for message in protected(before)), seed
            assert after == before or TokenCounter().messages(after) < TokenCounter().messages(before), seed
            assert sum(map(is_digest, after)) <= 1, seed

        brackets = "".join(
            e.type.rpartition("-")[2][:2] for e in session.log if e.type.startswith("compaction")
        )
        assert brackets.replace("stsuen", "").replace("sten", "") == "", seed
        assert cb.Session(session.log).messages == session.messages, seed
        failed += brackets.count("sten")
        nested += sum(
            session.nodes[n].origin == "checkpoint" for c in session.checkpoints for n in c.shadowed
        )
    assert min(nested, failed) > 10, "the draws no longer reach the hard cases"
