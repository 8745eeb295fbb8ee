"""Keeping a history within a model's context window."""
