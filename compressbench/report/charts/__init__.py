"""Altair charts of a report, a file for each."""
