"""Starting runs, and what they share."""
