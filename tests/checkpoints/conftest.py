from functools import partial

import pytest

from thena.checkpoints import PostgresCheckpoints, SqliteCheckpoints


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.real)])
def new_store(request, tmp_path):
    """Makes stores that share one empty database. It can be sent to another process."""
    if request.param == "sqlite":
        return partial(SqliteCheckpoints, tmp_path / "runs.db")
    return partial(PostgresCheckpoints, request.getfixturevalue("postgres"))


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
