"""Prices, and the model of a provider's prompt cache."""
