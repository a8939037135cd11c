"""The built-in scenarios. Their wording is in a TOML file for each language."""
