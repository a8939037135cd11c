"""Reads English and Chinese prose by its cue words, only to veto the credit that a restatement would give.

A small model restates a denial, a guess or another thing's value as the answer. This reader never gives
credit. Its lists of cue words are frozen: no such list is complete, so add none.
"""
