"""Traces: lists of model calls. A file for each format finds the calls, and `join` makes sessions of them."""
