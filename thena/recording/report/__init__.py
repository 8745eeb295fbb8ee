"""The run report, and its files."""
