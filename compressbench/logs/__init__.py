"""Agents' log files in, sessions out: a reader for each format."""
