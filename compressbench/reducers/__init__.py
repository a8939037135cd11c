"""Ways to shrink a conversation: a file per strategy or adapter."""
