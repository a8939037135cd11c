"""The Altair charts, a file for each kind, and what draws them as pictures."""
