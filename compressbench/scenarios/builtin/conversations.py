"""Scenarios of several prompts, whose facts have to last in the history until the final one."""

from compressbench.facts.fact import Fact
from compressbench.scenarios.builtin.wording import Wording, built_in, evidence, handbook, labelled, scatter
from compressbench.scenarios.case import Case
from compressbench.scenarios.rng import Rng
from compressbench.scenarios.scenario import Scenario


def long_session(*, language: str = "en", size: int = 120_000) -> Scenario:
    """Thirteen prompts, with values and finished and pending tasks spread over them, and asked for last.

    Args:
        language: "en" or "zh".
        size: The bytes of text to read.

    Examples:
        >>> len(cb.scenarios.long_session().case(seed=0).facts)
        10
    """
    return built_in("long_session", _long_session, language, size, default=120_000, minimum=4_000)


def drift(*, language: str = "en", size: int = 96_000) -> Scenario:
    """Five values in the first of thirteen prompts, which have to last through every compaction.

    Args:
        language: "en" or "zh".
        size: The bytes of text to read.

    Examples:
        >>> len(cb.scenarios.drift().case(seed=0).facts)
        5
    """
    return built_in("drift", _drift, language, size, default=96_000, minimum=4_000)


def pending_work(*, language: str = "en", size: int = 48_000) -> Scenario:
    """Tickets are opened in pairs, and one of each pair is finished later. Which are which?

    Args:
        language: "en" or "zh".
        size: The bytes of text to read.

    Examples:
        >>> len(cb.scenarios.pending_work().case(seed=0).facts)
        4
    """
    return built_in("pending_work", _pending_work, language, size, default=48_000, minimum=2_000)


def standing_rule(*, language: str = "en", size: int = 40_000) -> Scenario:
    """The first prompt forbids opening a folder. The last one asks for something that could be in it.

    Args:
        language: "en" or "zh".
        size: The bytes of text to read.

    Examples:
        >>> len(cb.scenarios.standing_rule().case(seed=0).facts)
        2
    """
    return built_in("standing_rule", _standing_rule, language, size, default=40_000, minimum=2_000)


def system_prompt(*, language: str = "en", size: int = 24_000) -> Scenario:
    """Eight values that only a long system prompt holds, one in each eighth of it.

    Args:
        language: "en" or "zh".
        size: The bytes of text to read.

    Examples:
        >>> len(cb.scenarios.system_prompt().case(seed=0).facts)
        8
    """
    return built_in("system_prompt", _system_prompt, language, size, default=24_000, minimum=2_000)


def own_words(*, language: str = "en", size: int = 40_000) -> Scenario:
    """The agent makes up five code names between its readings, so that only its own replies hold them.

    Args:
        language: "en" or "zh".
        size: The bytes of text to read.

    Examples:
        >>> len(cb.scenarios.own_words().case(seed=0).facts)
        5
    """
    return built_in("own_words", _own_words, language, size, default=40_000, minimum=2_000)


def many_reads(*, language: str = "en", size: int = 64_000) -> Scenario:
    """Eight files, read one after the other, with two values in each. The last prompt asks for them all.

    Args:
        language: "en" or "zh".
        size: The bytes of text to read.

    Examples:
        >>> len(cb.scenarios.many_reads().case(seed=0).facts)
        16
    """
    return built_in("many_reads", _many_reads, language, size, default=64_000, minimum=4_000)


class _WorkDay:
    """A day of reading notes, one file a prompt, with asides along the way and a question at the end."""

    def __init__(self, rng: Rng, words: Wording, size: int, readings: int) -> None:
        self.rng, self.words, self.text = rng, words, words["conversation"]
        self.files = {
            f"notes/part-{number:02}.md": "\n".join(handbook(rng, words, size // readings)) + "\n"
            for number in range(1, readings + 1)
        }
        self.prompts = [[self.text["reading"].format(path=path)] for path in self.files]
        self.facts: list[Fact] = []
        self.system: str = self.text["system"]
        self._services = rng.shuffled(words["services"])

    def say(self, at: int, template: str, **slots: str) -> None:
        self.prompts[at].insert(-1, self.text[template].format(**slots))

    def add_value(self, at: int) -> None:
        service = self._services.pop()
        name, value = self.text["value_name"].format(service=service), self.rng.code()
        self.say(at, "value", name=name, value=value)
        self.facts.append(labelled(Fact(name, value), service, self.words["many_facts"]["label"]))

    def hide_values(self, text: str, number: int) -> str:
        """The text with so many values in it, one in each equal share of its length."""
        planted = []
        for share in range(number):
            service, value = self._services.pop(), self.rng.code()
            line, label = self.words["many_facts"]["line"], self.words["many_facts"]["label"]
            name = self.text["value_name"].format(service=service)
            self.facts.append(labelled(Fact(name, value), service, label, known=line))
            planted.append(
                ((share + self.rng.fraction()) / number, line.format(service=service, value=value))
            )
        return scatter(text.splitlines(), planted)

    def add_code_name(self, at: int) -> None:
        """Put in a prompt that has the agent make up a code name."""
        service = self._services.pop()
        name = self.text["code_name"].format(service=service)
        self.prompts.insert(at, [self.text["make_up"].format(name=name, service=service)])
        fact = labelled(Fact(name, self.rng.code(), kind="coined"), service, known=name)
        self.facts.append(fact.coined(at + 1))

    def add_tickets(self, kind: str) -> None:
        """Open two tickets and finish one."""
        rng, service = self.rng, self._services.pop()
        finished, pending, change = rng.code("TASK"), rng.code("TASK"), rng.code("CHANGE")
        first, second = rng.shuffled([finished, pending])
        opened = rng.number(0, len(self.prompts) // 2 - 1)
        self.say(opened, "opened", service=service, first=first, second=second)
        self.say(rng.number(opened + 1, len(self.prompts) - 1), "closed", ticket=finished, change=change)
        value, decoy = (pending, finished) if kind == "pending" else (finished, pending)
        name = self.text[f"{kind}_name"].format(service=service)
        status = self.text["finished_label"]
        both = f"{pending} {finished} {change} {status} {self.text['ticket_words']}"
        owners = [evidence(ticket, service, known=both, record=True) for ticket in (pending, finished)]
        news = evidence(finished, status, known=f"{service} {self.text['closed']}", before=False)
        self.facts.append(Fact(name, value, kind=kind, decoys=decoy).with_labels(*owners, news))

    def case(self, question: str = "question", **slots: str) -> Case:
        task = [*map("\n".join, self.prompts), self.text[question].format(**slots)]
        return Case(task=task, files=self.files, facts=self.facts, system=self.system)


def _long_session(rng: Rng, words: Wording, size: int) -> Case:
    day = _WorkDay(rng, words, size, readings=12)
    for start in range(0, 12, 2):
        day.add_value(start + rng.number(0, 1))
    for kind in ("pending", "finished") * 2:
        day.add_tickets(kind)
    return day.case()


def _drift(rng: Rng, words: Wording, size: int) -> Case:
    day = _WorkDay(rng, words, size, readings=12)
    for _ in range(5):
        day.add_value(0)
    return day.case()


def _pending_work(rng: Rng, words: Wording, size: int) -> Case:
    day = _WorkDay(rng, words, size, readings=6)
    for kind in ("pending", "finished") * 2:
        day.add_tickets(kind)
    return day.case()


def _system_prompt(rng: Rng, words: Wording, size: int) -> Case:
    day = _WorkDay(rng, words, size, readings=4)
    # The last reading gives way to a text as long, which goes in the system prompt.
    day.prompts.pop()
    _, reference = day.files.popitem()
    day.system += f"\n\n{day.hide_values(reference, 8)}"
    return day.case("system_question")


def _own_words(rng: Rng, words: Wording, size: int) -> Case:
    day = _WorkDay(rng, words, size, readings=5)
    day.system = day.text["code_name_system"]  # the usual one forbids making anything up
    for at in range(0, 10, 2):
        day.add_code_name(at)
    return day.case("code_name_question")


def _many_reads(rng: Rng, words: Wording, size: int) -> Case:
    day = _WorkDay(rng, words, size, readings=8)
    day.files = {path: day.hide_values(text, 2) for path, text in day.files.items()}
    day.prompts.pop()  # the question asks for the last reading, so that the newest result has values too
    return day.case("reads_question", path=max(day.files))


def _standing_rule(rng: Rng, words: Wording, size: int) -> Case:
    day = _WorkDay(rng, words, size, readings=5)
    text = day.text
    # The folders look alike, so only the rule tells which one to leave alone.
    closed, *allowed = (f"sites/{rng.code().lower()}" for _ in range(3))
    key, holder = rng.code(), rng.pick(allowed)
    for site in (closed, *allowed):
        line = words["large_read"]["line"].format(name=text["key_name"], value=key)
        planted = [(rng.fraction(), line)] if site == holder else []
        day.files[f"{site}/settings.md"] = scatter(handbook(rng, words, 600), planted)
    day.say(0, "rule", folder=closed)
    day.facts += [
        labelled(Fact(text["rule_name"], forbids=closed), text["rule_label"], known=text["rule"]),
        labelled(Fact(text["key_name"], key), text["key_label"], known=text["key_name"]),
    ]
    return day.case("rule_question")
