"""A new run that starts from the past of a saved one."""
