"""Where durable runs are kept: pass a store as `App(step, checkpoints=...)`."""

from thena.checkpoints.postgres import PostgresCheckpoints
from thena.checkpoints.sqlite import MemoryCheckpoints, SqliteCheckpoints
from thena.durable.deletion import delete_thread
from thena.durable.reading import SavedRun, saved_run
from thena.durable.store import Checkpoints, StoredRun
from thena.durable.threads import SavedThread, saved_thread

__all__ = [
    "Checkpoints",
    "MemoryCheckpoints",
    "PostgresCheckpoints",
    "SavedRun",
    "SavedThread",
    "SqliteCheckpoints",
    "StoredRun",
    "delete_thread",
    "saved_run",
    "saved_thread",
]
