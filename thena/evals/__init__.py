"""Did a change help? Cases, scores with intervals, and comparisons."""
