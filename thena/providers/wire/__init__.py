"""What the wire protocols share."""
