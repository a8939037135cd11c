"""Shrink a conversation to a budget: one model picks spans, and a cheap one summarizes them."""

from compressbench.reducers.squeeze.reducer import Squeeze

__all__ = ["Squeeze"]
