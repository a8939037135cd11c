"""Sessions: the one form that every conversation takes, with its events, edits and token counts."""
