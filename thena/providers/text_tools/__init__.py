"""Tools for models that have none."""
