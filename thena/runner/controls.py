"""What a run's caller can do to it while it runs."""

import asyncio
from typing import Any

from msgspec import Struct

from thena.values.messages import Message


class Controls(Struct):
    """The caller sets these, and the runner reads them.

    Attributes:
        inbox: The user's messages that no model has been sent yet.
        replayed: Those of a recorded run, by the place and the length of history that they met.
        deadline: Round the run's steps while they run, if the caller can stop them.
        unvetted: By its scope's id, an answer that its hook is judging, and the output before it.
    """

    can_stop: bool
    is_cancelled: bool = False
    is_stopped: bool = False
    has_ended: bool = False
    inbox: list[Message] = []
    replayed: dict[tuple[str, int], list[Message]] = {}
    deadline: asyncio.Timeout | None = None
    unvetted: dict[int, tuple[Message, Any]] = {}

    def stop(self) -> None:
        self.is_stopped = True
        if self.deadline and not self.deadline.expired():
            self.deadline.reschedule(0)
