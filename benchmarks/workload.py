"""The episode that every harness plays: list a folder, read 90 KB, and answer with three codes."""

import random

EPISODES = 200
CONNECTIONS = 32
SYSTEM = "Answer questions about a folder, using the tools."
TASK = "Give the three release codes in the handbook."
PATH = "handbook.md"
CODES = ("KX-4821", "QM-7390", "ZT-1156")

_SIZE = 90_000
_dice = random.Random(0)
_WORDS = ["".join(_dice.choices("etaoinshrdlucmfw", k=_dice.randint(2, 9))) for _ in range(2000)]
_ZIPF = [1 / rank for rank in range(1, len(_WORDS) + 1)]
_LINES = [" ".join(_dice.choices(_WORDS, _ZIPF, k=12)) for _ in range(_SIZE // 60)]


def handbook(seed: int = 0) -> str:
    """Exactly 90,000 bytes. Each seed starts at another line, so no two are the same text."""
    start = seed % len(_LINES)
    marks = [f"\nRelease code: {code}\n" for code in CODES]
    filler = "\n".join(_LINES[start:] + _LINES[:start])[: _SIZE - sum(map(len, marks))]
    middle = len(filler) // 2
    return marks[0] + filler[:middle] + marks[1] + filler[middle:] + marks[2]
