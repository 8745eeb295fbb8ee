"""A run's files: its record as it goes, its report at the end, and the index of runs."""
