"""Filler that reads like an operations handbook. It holds nothing that looks like a planted value."""

from collections.abc import Iterable, Iterator
from itertools import count

from compressbench.scenarios.builtin.wording import Wording
from compressbench.scenarios.dice import Dice


def handbook(dice: Dice, words: Wording, size: int) -> list[str]:
    """The lines of a Markdown document of about `size` bytes."""
    return fill([f"# {words['prose']['title']}"], _sections(dice, words), size)


def fill(lines: list[str], more: Iterable[str], size: int) -> list[str]:
    """Add to the lines until they make `size` bytes of UTF-8."""
    size -= sum(len(line.encode()) + 1 for line in lines)
    for line in more:
        if size <= 0:
            break
        lines.append(line)
        size -= len(line.encode()) + 1
    return lines


def _sections(dice: Dice, words: Wording) -> Iterator[str]:
    prose, pick = words["prose"], dice.pick
    for number in count(1):
        topic = pick(prose["topics"])
        slots = {name: pick(choices) for name, choices in prose["slots"].items()}
        slots["service"] = pick(words["services"])
        yield f"\n## {number}. {topic['heading'].format_map(slots)}\n"
        for sentence in dice.shuffled(topic["sentences"])[: dice.number(4, 6)]:
            yield sentence.format_map(slots)
        yield f"\n{pick(prose['lead_ins']).format_map(slots)}\n"
        start = dice.number(0, len(prose["steps"]) - 4)
        for step in prose["steps"][start : start + dice.number(2, 4)]:
            yield f"- {step.format_map(slots)}"
        yield f"\n{pick(prose['closings']).format_map(slots)}"
