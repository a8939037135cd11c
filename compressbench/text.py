"""Small tools for text that people read."""

import itertools
import re
from collections.abc import Iterable, Sequence

# What acts on a terminal, reorders the text around it, or cannot be written as XML or UTF-8.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
# A control sequence such as a colour, a command such as a link or a title, a short escape, or a shift.
_TERMINAL_CODE = re.compile(
    r"\x1b\[[0-?]*+[ -/]*+[@-~]|\x1b\][^\x07\x1b\n]*+(?:\x07|\x1b\\)|\x1b[ -/]*+[0-~]|[\x0e\x0f]"
)


def visible(text: str) -> str:
    """With escapes in place of control characters. Tabs and line feeds stay."""
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text)


def count(number: int, noun: str) -> str:
    """Such as "1 pair" or "1,200 pairs"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def joined(words: Sequence[str]) -> str:
    """Such as "a, b and c"."""
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def distinct(names: Iterable[str]) -> list[str]:
    """The names, with `#2` and so on after each that repeats an earlier one."""
    taken: dict[str, None] = {}
    for name in names:
        numbered = itertools.chain([name], (f"{name} #{number}" for number in itertools.count(2)))
        taken[next(candidate for candidate in numbered if candidate not in taken)] = None
    return list(taken)


def short_label(label: str) -> str:
    """A reducer's label as a name: `LineReducer()` becomes `LineReducer`."""
    return label.replace("()", "")


def without_terminal_codes(text: str) -> str:
    """Without the ANSI escapes by which a program colours its output, moves the cursor or sets a title."""
    return _TERMINAL_CODE.sub("", text)
