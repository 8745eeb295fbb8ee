from contextlib import aclosing
from secrets import token_hex

import pytest

from tests.checkpoints.shop import World
from thena.checkpoints import PostgresCheckpoints


@pytest.fixture
def world(tmp_path):
    return World(tmp_path / "effects")


@pytest.fixture
async def fleet(temporal, postgres):
    """A fleet with a task queue and a database of its own, and no worker yet."""
    from temporalio.client import Client

    from thena.integrations.temporal import Fleet

    async with aclosing(PostgresCheckpoints(postgres, lease_seconds=2)) as store:
        yield Fleet(await Client.connect(temporal), store, task_queue=token_hex(8))
