"""Records in, DataFrames out: intervals, verdicts and warnings. No I/O."""
