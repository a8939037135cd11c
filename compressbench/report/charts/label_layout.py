"""Places for the names of a chart's points, so that none covers a point or another name. All is in pixels."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rich.cells import cell_len

_LINE_HEIGHT = 16
_MARK_RADIUS = 12  # of the largest mark, a star
# The most that these characters take in Helvetica or Arial, as shares of the font's size.
_WIDTHS = {
    **dict.fromkeys("fijlrtI().,:;!|'[]/- \N{NO-BREAK SPACE}", 0.34),
    **dict.fromkeys("abcdeghknopqsuvxyz0123456789_=+#$", 0.59),
    **dict.fromkeys("ABCDEFGHJKLNOPQRSTUVXYZw", 0.78),
}
_WIDEST, _BOLD = 1.02, 1.12


def text_width(text: str, size: float, *, bold: bool) -> float:
    """An estimate that errs on the wide side."""
    width = size * sum(_WIDTHS.get(character, _WIDEST) for character in text if cell_len(character))
    return width * _BOLD if bold else width


class Spot(NamedTuple):
    x: float
    y: float


class LabelBox(NamedTuple):
    left: float
    low: float
    right: float
    high: float

    def overlaps(self, other: "LabelBox") -> bool:
        across = self.left < other.right and other.left < self.right
        return across and self.low < other.high and other.low < self.high

    def nearest(self, spot: Spot) -> Spot:
        """The place in the box that is nearest to the spot."""
        return Spot(min(max(spot.x, self.left), self.right), min(max(spot.y, self.low), self.high))

    def distance(self, spot: Spot) -> float:
        return math.dist(self.nearest(spot), spot)


class LabelLayout:
    """A plot of this `size`, with its `marks` and the `lines` that names should keep off where they can."""

    def __init__(self, size: tuple[int, int], marks: Sequence[Spot], lines: Sequence[LabelBox]) -> None:
        self._width, self._height = size
        self._marks, self._lines = marks, lines
        self._marked = [
            LabelBox(x - _MARK_RADIUS, y - _MARK_RADIUS, x + _MARK_RADIUS, y + _MARK_RADIUS) for x, y in marks
        ]
        self._labels: list[LabelBox] = []
        self._leaders: list[Spot] = []  # places along the lines that lead to the labels

    def place(self, point: Spot, width: float) -> LabelBox | None:
        """Take the best free place for the name of this point. None if there is none."""
        best, least = None, math.inf
        for box in self._candidates(point, width):
            # A place costs at least its distance, which rules out most of them cheaply.
            if (
                box.distance(point) < least
                and self._is_free(box)
                and (cost := self._cost(box, point)) < least
            ):
                best, least = box, cost
        if best:
            self._labels.append(best)
            self._leaders += _between(point, best.nearest(point))
        return best

    def _candidates(self, point: Spot, width: float) -> Iterator[LabelBox]:
        """To the right of the point, to its left and over it, at every height."""
        gaps = (_MARK_RADIUS + 1, 3 * _MARK_RADIUS, 6 * _MARK_RADIUS)
        starts = [
            *(point.x + gap for gap in gaps),
            *(point.x - gap - width for gap in gaps),
            point.x - width / 2,
        ]
        step = _LINE_HEIGHT / 2
        for start in starts:
            left = max(2, min(start, self._width - width))
            for number in range(int((self._height - _LINE_HEIGHT) / step) + 1):
                low = (point.y + 1) % step + number * step
                yield LabelBox(left, low, left + width, low + _LINE_HEIGHT)

    def _is_free(self, box: LabelBox) -> bool:
        return not any(map(box.overlaps, [*self._labels, *self._marked]))

    def _cost(self, box: LabelBox, point: Spot) -> float:
        """The length of its line, and more for all that could make a reader take it for another's name."""
        length = box.distance(point)
        leader = _between(point, box.nearest(point))
        nearer = sum(box.distance(mark) < length - 1 for mark in self._marks)
        crossings = sum(any(label.distance(spot) == 0 for spot in leader) for label in self._labels)
        crossings += any(box.distance(spot) == 0 for spot in self._leaders)
        apart = [mark for mark in self._marked if mark.distance(point) > 0]
        crossings += sum(any(mark.distance(spot) == 0 for spot in leader) for mark in apart)
        # A name just over or under another mark reads as that mark's, and takes the place that it needs.
        taller = box._replace(low=box.low - _LINE_HEIGHT, high=box.high + _LINE_HEIGHT)
        stacked = any(map(taller.overlaps, apart))
        struck = sum(map(box.overlaps, self._lines))
        off_level = abs((box.low + box.high) / 2 - point.y)
        return length + off_level / 10 + 12 * min(nearer, 3) + 60 * crossings + 30 * stacked + 20 * struck


def _between(start: Spot, end: Spot) -> list[Spot]:
    """Places along a line, close enough that no label fits between two."""
    steps = math.ceil(math.dist(start, end) / (_LINE_HEIGHT / 2))
    shares = (step / steps for step in range(1, steps))
    return [
        Spot(start.x + (end.x - start.x) * share, start.y + (end.y - start.y) * share) for share in shares
    ]
