"""How a graph executes."""
