"""PostgreSQL with pgvector."""

import os
import pwd
import secrets
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.servers.installs import CACHE, IS_ROOT, conda, execute
from tests.servers.processes import HOST, free_port, running, succeeds


def install():
    # PostgreSQL refuses to run as root, and whoever runs it instead can't read root's home.
    cache = Path("/var/cache/thena") if IS_ROOT else CACHE
    return conda("postgres", "postgresql", "pgvector>=0.8", cache=cache)


@contextmanager
def cluster():
    """The DSN, without a database, of an empty cluster."""
    programs, port, password = install(), str(free_port()), secrets.token_hex(8)
    with tempfile.TemporaryDirectory() as folder:
        options = {"cwd": folder}
        if IS_ROOT:
            nobody = pwd.getpwnam("nobody")
            os.chown(folder, nobody.pw_uid, nobody.pw_gid)
            options |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        Path(folder, "password").write_text(password)
        execute(
            *(programs / "initdb", "data", "--no-sync", "--encoding=UTF8", "--no-locale"),
            *("--username=thena", "--pwfile=password", "--auth=scram-sha-256"),
            **options,
        )
        command = [programs / "postgres", "-D", "data", "-h", HOST, "-p", port, "-k", ""]
        probe = [programs / "pg_isready", "--host", HOST, "--port", port]
        with running(command, lambda: succeeds(*probe), **options):
            yield f"postgresql://thena:{password}@{HOST}:{port}"


@contextmanager
def database(cluster_dsn):
    """The DSN of a new database in that cluster."""
    name = f"test_{secrets.token_hex(8)}"
    through = ("--maintenance-db", f"{cluster_dsn}/postgres")
    execute(install() / "createdb", *through, name)
    yield f"{cluster_dsn}/{name}"
    execute(install() / "dropdb", "--force", *through, name)
