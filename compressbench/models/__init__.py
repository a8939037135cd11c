"""Talking to models: a file per wire protocol, a local model and the ideal reader."""
