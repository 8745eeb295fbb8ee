"""A run as people watch it: in a log, a terminal, a notebook or a page."""
