from functools import partial

import pytest

from tests.servers.pgbouncer import pooled_cluster, pooled_postgres  # noqa: F401
from thena.checkpoints import PostgresCheckpoints, SqliteCheckpoints

SERVERS = [pytest.param(name, marks=pytest.mark.real) for name in ("postgres", "pooled_postgres")]


@pytest.fixture(params=["sqlite", *SERVERS])
def new_store(request, tmp_path):
    """Makes stores that share one empty database. It can be sent to another process."""
    if request.param == "sqlite":
        return partial(SqliteCheckpoints, tmp_path / "runs.db")
    return partial(PostgresCheckpoints, request.getfixturevalue(request.param))


@pytest.fixture
async def open_store(new_store):
    """Like `new_store`, and closes the stores after the test."""
    stores = []

    def opened(**options):
        stores.append(new_store(**options))
        return stores[-1]

    yield opened
    for store in stores:
        await store.aclose()


@pytest.fixture
def store(open_store):
    return open_store()
