"""The statistics that a running study and its report share. They need only numpy."""

CONFIDENCE = 0.95
DEFAULT_TOLERANCE = 0.10
