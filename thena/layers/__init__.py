"""What wraps an effect. No layer imports another."""
