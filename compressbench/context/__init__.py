"""Messages, sessions and token counts: the one form that every conversation takes."""
