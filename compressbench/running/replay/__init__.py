"""Applies reducers to recorded conversations, call by call, as they would have acted live."""
