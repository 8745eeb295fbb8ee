"""Keeping secrets out of what is recorded."""
