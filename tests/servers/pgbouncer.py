"""PgBouncer in transaction mode, in front of a PostgreSQL cluster."""

import os
import shutil
import tempfile
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from tests.servers.installs import IS_ROOT, SetupError, cached, execute
from tests.servers.processes import HOST, free_port, listens, running

SESSIONS = 3

# Few sessions, taken in turn, so that a client's next transaction seldom gets its last one's.
_SETTINGS = """
[databases]
* = host={host} port={server_port}
[pgbouncer]
listen_addr = {host}
listen_port = {port}
unix_socket_dir =
auth_type = scram-sha-256
auth_file = {folder}/users
pool_mode = transaction
default_pool_size = {sessions}
server_round_robin = 1
"""


def install():
    """The program, and the folders of its libraries. conda-forge has no build of it."""
    if program := shutil.which("pgbouncer"):
        return program, []
    if not shutil.which("apt-get"):
        raise SetupError("pgbouncer is not on PATH. Install it with your system's package manager.")

    # Unpacked and not installed, since installing would start it as a service.
    def unpack(folder):
        (folder / "lists/partial").mkdir(parents=True)
        apt = ["apt-get", "-o", f"Dir::State::Lists={folder}/lists", "-o", f"Dir::Cache={folder}"]
        execute(*apt, "update")
        needs = execute("apt-cache", *apt[1:], "depends", "pgbouncer").split()
        libraries = [
            name for name in needs if name.startswith(("libevent", "libc-ares", "libcares"))
        ]
        execute(*apt, "download", "pgbouncer", *libraries, cwd=folder)
        for package in folder.glob("*.deb"):
            execute("dpkg-deb", "--extract", package, folder)
        shutil.rmtree(folder / "lists")

    folder = cached("pgbouncer", "Debian's package", unpack)
    return folder / "usr/sbin/pgbouncer", list(folder.glob("usr/lib/*-linux-*"))


@contextmanager
def pooler(cluster_dsn, settings=""):
    """The DSN, without a database, that reaches that cluster through the pooler."""
    (program, libraries), cluster, port = install(), urlsplit(cluster_dsn), free_port()
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)  # It refuses to stay root, and reads these files again.
        Path(folder, "users").write_text(f'"{cluster.username}" "{cluster.password}"\n')
        places = {"host": HOST, "port": port, "server_port": cluster.port, "folder": folder}
        Path(folder, "ini").write_text(_SETTINGS.format(**places, sessions=SESSIONS) + settings)
        command = [program, *(["--user=nobody"] if IS_ROOT else []), f"{folder}/ini"]
        variables = {"LD_LIBRARY_PATH": os.pathsep.join(map(str, libraries))}
        with running(command, lambda: listens(port), env=variables):
            yield f"postgresql://{cluster.username}:{cluster.password}@{HOST}:{port}"


@pytest.fixture(scope="session")
def pooled_cluster(postgres_cluster):
    with pooler(postgres_cluster) as dsn:
        yield dsn


@pytest.fixture
def pooled_postgres(pooled_cluster, postgres):
    """The DSN of the `postgres` fixture's database, behind the pooler."""
    return pooled_cluster + urlsplit(postgres).path
