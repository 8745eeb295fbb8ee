"""Real servers for the tests marked `real`: installed once, and started on 127.0.0.1."""
