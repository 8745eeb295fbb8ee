"""Python types as JSON Schema, and values checked against it."""
