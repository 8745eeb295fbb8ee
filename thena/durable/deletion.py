"""The deletion of a thread with all its runs, and of one run without its thread's loss."""

from contextlib import suppress
from functools import partial
from secrets import token_hex

from thena.durable.format import THREAD
from thena.durable.lease import Lease
from thena.durable.reading import thread_of
from thena.durable.store import Checkpoints, is_thread_record, record_of
from thena.durable.threads import Thread
from thena.errors import CheckpointError, RunClaimedError


async def delete_thread(store: Checkpoints, thread: str) -> None:
    """Remove a thread, if there is one, and its runs. A live run raises `ThreadBusyError`."""
    if not await (stored := Thread(store, thread)).read():
        return
    # A store deletes nothing that is locked. So an empty run, unlisted by its id, keeps others out.
    guard = Lease(store, record_of(token_hex(24)))
    try:
        await stored.patiently(partial(_give_to, guard, store, stored))
        for run_id in reversed(stored.saved.starts):
            if await stored.own_entries(run_id):
                await stored.patiently(partial(stored.remove, run_id))
        await guard.confirm()
        # The thread goes last, so a second try finds the runs that the first has left.
        await stored.patiently(partial(stored.remove, record_of(thread)))
    finally:
        await guard.release(THREAD)
        with suppress(CheckpointError):
            await store.delete(guard.run_id)


async def _give_to(guard: Lease, store: Checkpoints, thread: Thread) -> None:
    async with thread.locked():
        await thread.clear_guard()
        last = Lease(store, thread.saved.run)
        if last.run_id and await thread.own_entries(last.run_id):
            try:
                await last.claim()
            except RunClaimedError:
                raise thread.busy() from None
            await last.release(None)
        guard.changes.root = THREAD
        await thread.admit(guard)


async def leave_to_thread(store: Checkpoints, run_id: str, first_entry: bytes) -> None:
    """Give its thread the work of a run that is about to be deleted. One that is live raises."""
    try:
        if is_thread_record(run_id) or (thread := thread_of(run_id, [first_entry])) is None:
            return
        if await (stored := Thread(store, thread)).read() and stored.saved.run == run_id:
            await _take_in(Lease(store, run_id), stored)
            if not stored.saved.run:  # It was deleted meanwhile, and the lock has made it anew.
                await store.delete(record_of(thread))
    except CheckpointError as error:  # A damaged run or thread must not keep a run stored.
        if type(error) is not CheckpointError:
            raise


async def _take_in(run: Lease, thread: Thread) -> None:
    """The run is claimed only under the lock, or a new message would take it for a live one."""
    async with thread.locked():
        if thread.saved.run == run.run_id:
            entries = await run.claim()  # It shuts out an owner that is late, and not dead.
            try:
                await thread.copy(await thread.progress_of(run.run_id, entries))
            finally:
                await run.release(None)
