"""Records in, DataFrames out: intervals, verdicts, the ranking and warnings. No I/O."""
