"""A user's own values in a checkpoint: how they are written, edited and brought back."""
