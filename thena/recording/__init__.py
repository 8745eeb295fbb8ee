"""Events to log lines, JSON and HTML, with secrets masked."""
