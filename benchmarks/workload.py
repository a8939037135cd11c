"""The episodes that every harness plays: list a folder, read its files, and answer with three codes."""

import random
from typing import NamedTuple

CONNECTIONS = 32
SYSTEM = "Answer questions about a folder, using the tools."
TASK = "Give the three release codes in the handbook."
CODES = ("KX-4821", "QM-7390", "ZT-1156")

_random = random.Random(0)
_WORDS = ["".join(_random.choices("etaoinshrdlucmfw", k=_random.randint(2, 9))) for _ in range(2000)]
_ZIPF = [1 / rank for rank in range(1, len(_WORDS) + 1)]
_LINES = [" ".join(_random.choices(_WORDS, _ZIPF, k=12)) for _ in range(1500)]


class Workload(NamedTuple):
    """A handbook of `size` bytes, in so many `chapters`, each of which takes one call to read."""

    size: int
    chapters: int
    episodes: int

    @property
    def paths(self) -> list[str]:
        return [f"handbook-{number}.md" for number in range(self.chapters)]

    def files(self, seed: int = 0) -> dict[str, str]:
        """Each seed starts at another line, so no two have the same text."""
        start, length = seed % len(_LINES), self.size // self.chapters
        text = "\n".join(_LINES[start:] + _LINES[:start])
        chapters = [text[at : at + length] for at in range(0, self.size, length)]
        for code, share in zip(CODES, (0, 0.5, 0.999), strict=True):
            number, at = divmod(int(share * self.size), length)
            chapters[number] = f"{chapters[number][:at]}\nRelease code: {code}\n{chapters[number][at:]}"
        return dict(zip(self.paths, chapters, strict=True))


WORKLOADS = {
    "one file": Workload(size=90_000, chapters=1, episodes=200),
    "ten files": Workload(size=40_000, chapters=10, episodes=100),
    "one file, ten times the episodes": Workload(size=90_000, chapters=1, episodes=2000),
}
