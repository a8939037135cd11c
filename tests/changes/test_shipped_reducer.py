"""`before_after` on a gateway's logs of an agent that shipped a reducer, against the provider's own bill."""

import json
import random

import pytest

import compressbench as cb
from tests.shipping.test_as_measured import PRICES, SYSTEM, read, tokens
from tests.support.provider import Provider
from tests.support.server import ModelServer, raw

MODELS = {"openai": "gpt-5.6-sol", "earlier openai": "gpt-5", "no cache": "local"}


class Agent:
    """It reads pages. Now and then it needs an earlier one, and reads that again if it is gone."""

    def __init__(self, task, rules, reducer):
        self.task, self.rules, self.rows, self.cost = task, rules, [], 0
        self.provider, self.work = Provider(tokens, lambda _: self.reply, rules), random.Random(task)
        self.provider.now = 1.7e9 + task * 86_400
        self.history = [{"role": "system", "content": SYSTEM}]
        self.compress = reducer and reducer.compressor()

    def run(self):
        Agent.running, pages = self, []
        for step in range(self.work.randrange(25, 45)):
            if step % 8 == 0:
                self.provider.now += self.work.choice([20, 20, 5000])
                self.history.append({"role": "user", "content": f"Task {self.task}, part {step}."})
            pages.append(
                f"Page {self.task}-{step}\n{read(self.work.randrange(50))}".replace("\n", f" {step}\n")
            )
            sent = self.fetch(pages[-1])
            needed = self.work.choice(pages[:-1] or pages)
            if step % 6 == 5 and all(message["content"] != needed for message in sent):
                self.fetch(needed)
        self.ask("Done.")
        return self

    def fetch(self, page):
        sent, reply = self.ask(("read", {"page": page.partition("\n")[0]}))
        self.history += [
            reply,
            {"role": "tool", "tool_call_id": reply["tool_calls"][0]["id"], "content": page},
        ]
        return sent

    def ask(self, reply):
        sent = self.compress(self.history, now=self.provider.now) if self.compress else [*self.history]
        whole = self.call(sent, reply)
        if self.compress:
            self.compress.record(whole)
        return sent, whole["choices"][0]["message"]

    def call(self, messages, reply):
        self.reply, model = reply, MODELS[self.rules]
        self.provider.now += 5
        if self.rules == "no cache":
            self.provider.stored.clear()
        self.provider({"model": model, "messages": messages})
        whole = self.provider.billed[-1][1]
        usage = whole["usage"]
        cached, written = usage["prompt_tokens_details"].values()
        self.cost += 3 * (usage["prompt_tokens"] - cached - written) + 0.3 * cached + 3.75 * written
        self.cost += 15 * usage["completion_tokens"]
        row = {"call_type": "completion", "litellm_call_id": f"{self.task}-{len(self.rows)}", "model": model}
        row |= {"trace_id": f"t{self.task}", "startTime": self.provider.now, "endTime": self.provider.now + 1}
        self.rows.append(json.dumps(row | {"messages": messages, "response": whole}))
        return whole


def compared(folder, earlier, later, rules="openai", first=0):
    """The change, and the share that the later work truly saved."""

    def period(start, reducer):
        return [Agent(first + task, rules, reducer).run() for task in range(start, start + 5)]

    before, after, without = period(0, earlier), period(5, later), period(5, earlier)
    for name, agents in (("before", before), ("after", after)):
        (folder / f"{name}.jsonl").write_text("\n".join(row for agent in agents for row in agent.rows))
    truth = 1 - sum(agent.cost for agent in after) / sum(agent.cost for agent in without)
    return cb.before_after(folder / "before.jsonl", folder / "after.jsonl", prices=PRICES), truth


def assert_is_measured(change, truth, setting="reducer"):
    saving = change.summary().iloc[0]
    assert change.settings["setting"].tolist() == [setting]
    assert saving["estimate"] == pytest.approx(truth, abs=0.02)
    assert abs(truth) > 0.04
    assert change.headline.startswith(f"The new {setting} {'saved' if truth > 0 else 'added'}")


@pytest.mark.parametrize(
    ("reducer", "rules"),
    [
        (cb.MaskOldResults(keep=3), "openai"),
        (cb.CacheAware(cb.SlidingWindow(tokens=12_000)), "earlier openai"),
        (cb.MaskOldResults(keep=3, every=10, arguments=True), "no cache"),
    ],
    ids=str,
)
def test_a_reducers_saving_is_net_of_its_cache_misses_and_rereads(tmp_path, reducer, rules):
    assert_is_measured(*compared(tmp_path, None, reducer, rules))


def test_the_calls_that_wrote_its_summaries_are_the_reducers_cost(tmp_path):
    def summarize(messages):
        if len(text := json.dumps(messages[1:-2])) < 40_000 or messages[-1]["role"] != "tool":
            return messages
        summary = f"{len(Agent.running.rows)} {read(1)[:3000]}"
        Agent.running.call([{"role": "user", "content": f"Sum up: {text}"}], summary)
        return [messages[0], {"role": "user", "content": f"So far: {summary}"}, *messages[-2:]]

    assert_is_measured(*compared(tmp_path, None, cb.Reducer.from_messages(summarize), "no cache"))


@pytest.mark.parametrize("rules", ["no cache", "earlier openai"])
def test_an_agent_that_began_to_compact_has_a_new_window(tmp_path, rules):
    def summarize(body):
        return raw(Agent.running.call(body["messages"], f"{len(Agent.running.rows)} {read(1)[:3000]}"))

    with ModelServer(summarize) as server:
        reducer = cb.Compact(at=12_000, summarizer=server.model())
        assert_is_measured(*compared(tmp_path, None, reducer, rules), "window")


def test_a_reducer_that_ran_in_both_periods_is_no_change(tmp_path):
    change, _ = compared(tmp_path, cb.MaskOldResults(keep=3), cb.MaskOldResults(keep=3))
    assert change.headline == "No setting differs, so no saving is claimed."


def test_a_reducer_that_was_turned_off_is_named_and_not_priced(tmp_path):
    change, _ = compared(tmp_path, cb.MaskOldResults(keep=3), None)
    assert change.settings[["before", "after"]].values.tolist() == [["on", "off"]]
    assert change.headline == "No setting differs but the reducer, so no saving is claimed."
