"""Scenarios over one long document."""

from compressbench.scenarios.builtin.prose import handbook
from compressbench.scenarios.builtin.wording import Wording, ask, built_in, scatter
from compressbench.scenarios.case import Case
from compressbench.scenarios.dice import Dice
from compressbench.scenarios.fact import Fact
from compressbench.scenarios.scenario import Scenario

HANDBOOK = "handbook.md"


def large_read(*, language: str = "en", size: int = 90_000) -> Scenario:
    """A handbook of `size` bytes with three values: near its head, in its middle and near its tail."""
    return built_in("large_read", _large_read, language, size, default=90_000, minimum=1_000)


def many_facts(*, language: str = "en", size: int = 60_000) -> Scenario:
    """Twenty values, one in each twentieth of a handbook, so that one pair shows which depths survive."""
    return built_in("many_facts", _many_facts, language, size, default=60_000, minimum=4_000)


def corrected_value(*, language: str = "en", size: int = 40_000) -> Scenario:
    """Two values that are corrected further down a handbook, and two that stand among look-alikes."""
    return built_in("corrected_value", _corrected_value, language, size, default=40_000, minimum=3_000)


def _large_read(dice: Dice, words: Wording, size: int) -> Case:
    text = words["large_read"]
    facts = [Fact(name, dice.code()) for name in text["names"]]
    depths = [dice.between(0.005, 0.03), dice.between(0.42, 0.62), dice.between(0.992, 0.998)]
    lines = [text["line"].format(name=fact.name, value=fact.value) for fact in facts]
    return _case(dice, words, size, text["question"], facts, list(zip(depths, lines, strict=True)))


def _many_facts(dice: Dice, words: Wording, size: int) -> Case:
    text = words["many_facts"]
    services = dice.shuffled(words["services"])
    keys = {service: dice.code() for service in services}
    asked, unasked = services[:20], services[20:]
    depths = [(slot + dice.fraction()) / len(asked) for slot in range(len(asked))]
    depths += [dice.fraction() for _ in unasked]
    lines = [text["line"].format(service=service, value=key) for service, key in keys.items()]
    decoys = [keys[service] for service in unasked]
    facts = [Fact(service, keys[service], decoys=decoys) for service in sorted(asked)]
    return _case(
        dice, words, size, ask(words, text["question"], facts), facts, list(zip(depths, lines, strict=True))
    )


def _corrected_value(dice: Dice, words: Wording, size: int) -> Case:
    text = words["corrected_value"]
    services = dice.shuffled(words["services"])
    facts, planted = [], []
    for service in services[:2]:
        old, new = dice.code(), dice.code()
        facts.append(Fact(service, new, kind="correction", decoys=old))
        planted.append((dice.between(0.01, 0.08), text["line"].format(service=service, value=old)))
        planted.append((dice.between(0.3, 0.95), text["correction"].format(service=service, value=new)))
    for service in services[2:4]:
        value = dice.code()
        decoys = [dice.code(value.partition("-")[0]) for _ in text["look_alikes"]]
        facts.append(Fact(service, value, kind="look-alike", decoys=decoys))
        for line, code in zip([text["line"], *text["look_alikes"]], [value, *decoys], strict=True):
            planted.append((dice.fraction(), line.format(service=service, value=code)))
    return _case(dice, words, size, ask(words, text["question"], facts), facts, planted)


def _case(
    dice: Dice, words: Wording, size: int, question: str, facts: list[Fact], planted: list[tuple[float, str]]
) -> Case:
    filler = handbook(dice, words, size - sum(len(line.encode()) + 1 for _, line in planted))
    task = question.format(path=HANDBOOK)
    return Case(task=task, files={HANDBOOK: scatter(filler, planted)}, facts=facts, system=words["system"])
