"""Records in, DataFrames out: intervals, verdicts and warnings. No I/O."""

CONFIDENCE = 0.95
DEFAULT_TOLERANCE = 0.10
