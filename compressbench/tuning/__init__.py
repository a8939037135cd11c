"""Tuning: which settings to try, and the search that chooses one and confirms it."""
