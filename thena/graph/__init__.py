"""What a user declares: tools, agents, steps and workflows, and the context they see."""
