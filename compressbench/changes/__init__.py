"""`before_after`: which settings changed between two sets of logs, and what that saved on the later work."""
