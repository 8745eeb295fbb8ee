"""A Temporal development server."""

from contextlib import contextmanager

from tests.servers.installs import conda
from tests.servers.processes import HOST, free_port, running, succeeds


def install():
    return conda("temporal", "temporalio-cli")


@contextmanager
def server():
    """Its address, as host:port. It keeps its data in memory."""
    program, port = install() / "temporal", free_port()
    address = f"{HOST}:{port}"
    command = [
        *(program, "server", "start-dev", "--headless", "--ip", HOST, "--port", str(port)),
        *("--dynamic-config-value", "frontend.enableServerVersionCheck=false"),
    ]
    probe = [program, "workflow", "count", "--address", address]
    with running(command, lambda: succeeds(*probe)):
        yield address
