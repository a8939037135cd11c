"""The statistics that a running study and its report share. They need only numpy."""

CONFIDENCE = 0.95
DEFAULT_TOLERANCE = 0.10


def as_tolerance(max_loss: float) -> float:
    """A limit on loss may be 0 or 1, but a report's tolerance lies strictly between them."""
    return min(max(max_loss, 1e-6), 1 - 1e-6)
