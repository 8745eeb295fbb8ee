"""What executes a graph. Read `runner`, then `turn`."""
