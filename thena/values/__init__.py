"""What flows through a run: messages, tool calls, usage, budgets and results."""
