"""Follow tune's plan on the real programs, and compare the provider's bill with the prediction.

The scripted model reads again after a compaction at the measured rate, so this checks the mechanics.
"""

import json
import math
import random
import tomllib

import pytest

import compressbench as cb
from compressbench.harnesses.known import HARNESSES
from compressbench.reducers.what_if import USUAL_READING, USUAL_SIZE, Reading, reading_at, token_scale
from tests.support.scripted import ScriptedModel, Shell, asks_for_summary
from tests.support.server import ModelServer

pytestmark = pytest.mark.harness

PRICES = cb.Prices(input=5, cache_read=0.5, cache_write=6.25, output=25)
MODELS = {"claude-code": "claude-opus-5-6", "codex": "gpt-6.2-sol"}
LINE = "plain words of made-up output "


def printing(tokens):
    """A command whose output is about so many tokens."""
    return f"yes '{LINE}' | head -c {max(1, round(4 * tokens))}"


class Worker:
    """Runs a task's commands in turn. After a summary it reads again, in more calls and in longer outputs."""

    def __init__(self, sizes, model):
        self.sizes, self.scale = list(sizes), token_scale(model)
        self.since, self.due = math.inf, Reading()

    def __call__(self, body):
        if asks_for_summary(body):
            self.since, self.due = 0, Reading()
            return f"<summary>{LINE * round(4 * USUAL_SIZE.wrote * self.scale / len(LINE))}</summary>"
        if self.due.calls >= 0.5:
            self.due = self.due._replace(calls=self.due.calls - 1)
            return Shell("true")
        if not self.sizes:
            return "Done."
        self.since += 1
        reading = reading_at(self.since, USUAL_READING._replace(tokens=USUAL_READING.tokens * self.scale))
        self.due = self.due._replace(calls=self.due.calls + reading.calls)
        return Shell(printing(self.sizes.pop() + reading.tokens))


def work(program, tasks, settings):
    """The provider's bill for all the tasks, in dollars."""
    model, total = MODELS[program.format], 0
    for number, sizes in enumerate(tasks):
        provider = ScriptedModel(Worker(sizes, model))
        with ModelServer(provider) as server:
            program.run(server.url, f"Do task {number}.", settings=settings, model=model)
        total += provider.dollars(PRICES)
    return total


@pytest.mark.parametrize("format", HARNESSES)
def test_following_the_plan_lowers_the_bill_by_what_it_said(format, fresh):
    rng = random.Random(0)
    tasks = [[rng.randint(2500, 6000) for _ in range(number)] for number in (60, 75, 115, 125)]
    before = work(plain := fresh(format), tasks, {})
    tuning = cb.tune(plain.logs, prices=PRICES)
    assert tuning.steps["compactions"].sum() > 0

    pasted = (tomllib if format == "codex" else json).loads(tuning._plans[0].text)
    assert pasted == tuning.settings[format]
    after = work(changed := fresh(format), tasks, pasted)
    predicted, saved = tuning.steps["saving"].sum(), 1 - after / before
    print(f"{format}, {pasted}: predicted {predicted:.1%}, saved {saved:.1%}")
    assert saved == pytest.approx(predicted, abs=0.03)
    assert tuning._plans[0].today_dollars == pytest.approx(before, rel=0.01)
    assert cb.tune([plain.logs, changed.logs], prices=PRICES).settings == {format: {}}
