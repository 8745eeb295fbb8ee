"""What the protocols of front ends share: one reading of a request, and one of a run."""
