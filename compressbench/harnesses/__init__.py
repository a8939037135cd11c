"""What Claude Code's and Codex's settings really do. Tests check each entry against the real program."""
