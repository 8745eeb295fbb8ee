"""Providers for tests: one that follows a script, and one that replays a recorded run."""

from thena.testing.replay import Replay
from thena.testing.scripted import Scripted, call

__all__ = ["Replay", "Scripted", "call"]
