"""The layers that make a run durable: each effect's result is saved under its path."""

import os
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from thena.durable.journal.effects import Journal
from thena.durable.journal.owner import Owner, Start
from thena.durable.lease import Lease, Record
from thena.durable.store import Checkpoints
from thena.durable.threads import Thread
from thena.durable.values.codec import Packer, as_json
from thena.errors import DefinitionError
from thena.graph.outline import outline_digest
from thena.graph.steps import Workflow

if TYPE_CHECKING:
    from thena.recording.writing.files import Report


class Durability(Struct, frozen=True):
    """What every durable run of one app has in common."""

    store: Checkpoints
    packer: Packer
    shape: str

    def journal(
        self,
        run_id: str,
        start: Start,
        record: Record | None,
        thread: str | None,
        report: "Report | None",
        is_named: bool,
    ) -> Journal:
        lease = Lease(self.store, run_id, record)
        if report:  # A fork looks there for the past of its own report.
            lease.changes.report = as_json(os.path.abspath(report.dir))
        joins = Thread(self.store, thread, checks_id=is_named) if thread else None
        return Journal(Owner(self.store, self.packer, self.shape, lease, joins), start)


def durability_of(workflow: Workflow[Any], store: Checkpoints) -> Durability:
    if isinstance(store, type) or not hasattr(store, "claim"):
        raise DefinitionError("checkpoints= takes a store, such as SqliteCheckpoints(path).")
    return Durability(store, Packer(workflow), outline_digest(workflow))
