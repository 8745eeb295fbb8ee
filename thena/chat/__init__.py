"""The page of `thena chat`, and the server behind it."""
