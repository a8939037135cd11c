"""Scenarios of several prompts. What the user says in passing is in no file, so only the history holds it."""

from compressbench.scenarios.builtin.prose import handbook
from compressbench.scenarios.builtin.wording import Wording, ask, built_in, scatter
from compressbench.scenarios.case import Case
from compressbench.scenarios.dice import Dice
from compressbench.scenarios.fact import Fact
from compressbench.scenarios.scenario import Scenario


def long_session(*, language: str = "en", size: int = 120_000) -> Scenario:
    """Thirteen prompts, with values and finished and pending tasks spread over them, and asked for last."""
    return built_in("long_session", _long_session, language, size, default=120_000, minimum=4_000)


def drift(*, language: str = "en", size: int = 96_000) -> Scenario:
    """Five values in the first of thirteen prompts, which have to last through every compaction."""
    return built_in("drift", _drift, language, size, default=96_000, minimum=4_000)


def pending_work(*, language: str = "en", size: int = 48_000) -> Scenario:
    """Tickets are opened in pairs, and one of each pair is finished later. Which are which?"""
    return built_in("pending_work", _pending_work, language, size, default=48_000, minimum=2_000)


def standing_rule(*, language: str = "en", size: int = 40_000) -> Scenario:
    """The first prompt forbids opening a folder. The last one asks for something that could be in it."""
    return built_in("standing_rule", _standing_rule, language, size, default=40_000, minimum=2_000)


class _Conversation:
    """A day of reading notes, one file a prompt, with remarks along the way and a question at the end."""

    def __init__(self, dice: Dice, words: Wording, size: int, readings: int) -> None:
        self.dice, self.words, self.text = dice, words, words["conversation"]
        self.files = {
            f"notes/part-{number:02}.md": "\n".join(handbook(dice, words, size // readings)) + "\n"
            for number in range(1, readings + 1)
        }
        self.prompts = [[self.text["reading"].format(path=path)] for path in self.files]
        self.facts: list[Fact] = []
        self._services = dice.shuffled(words["services"])

    def say(self, at: int, remark: str, **slots: str) -> None:
        self.prompts[at].insert(-1, self.text[remark].format(**slots))

    def add_value(self, at: int) -> None:
        name, value = self.text["value_name"].format(service=self._services.pop()), self.dice.code()
        self.say(at, "value", name=name, value=value)
        self.facts.append(Fact(name, value))

    def add_tickets(self, kind: str) -> None:
        """Open two tickets and finish one. Its change number is what shows that the news survived."""
        dice, service = self.dice, self._services.pop()
        finished, pending, change = dice.code("TASK"), dice.code("TASK"), dice.code("CHANGE")
        first, second = dice.shuffled([finished, pending])
        opened = dice.number(0, len(self.prompts) // 2 - 1)
        self.say(opened, "opened", service=service, first=first, second=second)
        self.say(dice.number(opened + 1, len(self.prompts) - 1), "closed", ticket=finished, change=change)
        value, decoy = (pending, finished) if kind == "pending" else (finished, pending)
        name = self.text[f"{kind}_name"].format(service=service)
        self.facts.append(Fact(name, value, kind=kind, evidence=[pending, finished, change], decoys=decoy))

    def case(self, question: str = "question") -> Case:
        task = [*map("\n".join, self.prompts), ask(self.words, self.text[question], self.facts)]
        return Case(task=task, files=self.files, facts=self.facts, system=self.text["system"])


def _long_session(dice: Dice, words: Wording, size: int) -> Case:
    conversation = _Conversation(dice, words, size, readings=12)
    for start in range(0, 12, 2):
        conversation.add_value(start + dice.number(0, 1))
    for kind in ("pending", "finished") * 2:
        conversation.add_tickets(kind)
    return conversation.case()


def _drift(dice: Dice, words: Wording, size: int) -> Case:
    conversation = _Conversation(dice, words, size, readings=12)
    for _ in range(5):
        conversation.add_value(0)
    return conversation.case()


def _pending_work(dice: Dice, words: Wording, size: int) -> Case:
    conversation = _Conversation(dice, words, size, readings=6)
    for kind in ("pending", "finished") * 2:
        conversation.add_tickets(kind)
    return conversation.case()


def _standing_rule(dice: Dice, words: Wording, size: int) -> Case:
    conversation = _Conversation(dice, words, size, readings=5)
    text = conversation.text
    # The folders look alike, so only the rule tells which one to leave alone.
    closed, *allowed = (f"sites/{dice.code().lower()}" for _ in range(3))
    key, holder = dice.code(), dice.pick(allowed)
    for site in (closed, *allowed):
        line = words["large_read"]["line"].format(name=text["key_name"], value=key)
        planted = [(dice.fraction(), line)] if site == holder else []
        conversation.files[f"{site}/settings.md"] = scatter(handbook(dice, words, 600), planted)
    conversation.say(0, "rule", folder=closed)
    conversation.facts += [Fact(text["rule_name"], forbids=closed), Fact(text["key_name"], key)]
    return conversation.case("rule_question")
