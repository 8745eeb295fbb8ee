"""Where durable runs are kept: pass a store as `App(step, checkpoints=...)`."""

from thena.checkpoints.postgres import PostgresCheckpoints
from thena.checkpoints.sqlite import SqliteCheckpoints
from thena.durable.reading import SavedRun, saved_run
from thena.durable.store import Checkpoints, StoredRun

__all__ = [
    "Checkpoints",
    "PostgresCheckpoints",
    "SavedRun",
    "SqliteCheckpoints",
    "StoredRun",
    "saved_run",
]
