"""What the runner asks of a checkpoint store."""

import re
from datetime import datetime
from hashlib import sha256
from typing import Protocol

from msgspec import Struct

from thena.errors import DefinitionError


def record_of(thread: str) -> str:
    """The id under which a store keeps a thread, as it would a run."""
    if not isinstance(thread, str) or not 1 <= len(thread) <= 256:
        raise DefinitionError(f"A thread's id is text of 1 to 256 characters, not {thread!r:.60}.")
    return f"thena-thread-{sha256(thread.encode(errors='surrogatepass')).hexdigest()[:48]}"


def is_thread_record(run_id: str) -> bool:
    return bool(re.fullmatch(r"thena-thread-[0-9a-f]{48}", run_id))


class StoredRun(Struct, frozen=True, kw_only=True):
    """A run as a store lists it.

    Attributes:
        run_id: The id to resume it by.
        status: `running`, `failed`, `cancelled`, or the status of its result.
        claimed: Whether an owner holds a live lease. A `running` run without one has crashed.
        updated_at: When it was last written, in UTC.
    """

    run_id: str
    status: str
    claimed: bool
    updated_at: datetime


class Checkpoints(Protocol):
    """Keeps each run as a list of entries that only grows, and lets one owner at a time add to it.

    A method that fails raises `CheckpointError` and changes nothing. So does an unknown `run_id`.
    One that takes an `owner` who no longer holds the run raises `RunClaimedError`. A `Fleet` also
    needs the kinds in `thena.errors`: `UnknownRunError`, `RunExistsError`, and for a failure that
    it should retry `StoreUnavailableError`. Entries are opaque bytes, to be kept as they are.

    A thread is kept as one more run, whose status is `thread` and whose id starts with
    `thena-thread-`. Leave those out of `runs()`. A built-in store's `delete` first gives a thread
    the work of its crashed run. Yours does not, so delete such a run only after its thread's next
    message.

    In a state, an item or an output, an object comes back as its class only if that is declared:
    as a workflow's `state`, an agent's `output`, the return type of a function step, `items`,
    `after_response`, `on_error` or `run`, or a field of such a class. Bytes, dates, times,
    durations, `Decimal`, `Path` and `UUID` always are. What a step passed to `ctx.run` declares
    holds within that run.

    - Two references to one object come back as two objects, except that an item of `each` stays a
      part of the state while the state holds it in the same place.
    - `__post_init__` and validators run again as a changed value is checked, and on a resume. A
      state over 4 kB is checked once a 32nd of it has changed, and when its run pauses or ends.
    - An object that would come back as another class fails the save, as a subclass does in a field
      of its base's type. Declare a union, and give each class a `Literal` field of its own.
    - Some fields are not saved: in pydantic a private, excluded or secret one, or one with a
      one-way alias, and in a dataclass `init=False`. A save fails if one would come back changed,
      and `App` refuses them in a state, unless `__post_init__` may set them. An attribute that is
      no field is never saved.
    - A generic dataclass's type variables count as `Any`, so those fields come back as JSON.
    - Inside a class, `NaN` and the infinities fail the save, or come back as `None` if they may.
    """

    @property
    def lease_seconds(self) -> float:
        """How long a claim lasts after the owner's last `create`, `claim`, `append` or `renew`."""

    async def create(self, run_id: str, owner: str, entry: bytes) -> None:
        """Add a `running` run with its first entry, held by `owner`. The id must be new."""

    async def claim(self, run_id: str, owner: str) -> list[bytes]:
        """Take a run that has no live lease, or raise `RunClaimedError`. Returns its entries."""

    async def append(self, run_id: str, owner: str, entry: bytes, *, flush: bool = True) -> None:
        """Store the next entry, mark the run `running` and renew the lease.

        Every write survives a crash. `flush` marks one whose loss in a power cut, or that of one
        before it, could repeat an effect.
        """

    async def renew(self, run_id: str, owner: str) -> None:
        """Extend the lease. An owner does so three times in each `lease_seconds`."""

    async def release(self, run_id: str, owner: str, status: str | None) -> None:
        """Give the run up, and set its status unless that is `None`."""

    async def read(self, run_id: str) -> list[bytes]:
        """The run's entries in order, without claiming it."""

    async def runs(self, *, status: str | None = None) -> list[StoredRun]:
        """The stored runs, or those of one status, the most recently written first."""

    async def delete(self, run_id: str) -> None:
        """Remove a run. One with a live lease raises `RunClaimedError`."""

    async def aclose(self) -> None:
        """Close idle connections. The store stays usable, since several apps may share it."""
