"""A server's life: a free port, a process, the wait until it answers, and its end."""

import http.client
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import closing, contextmanager

from tests.servers.installs import SetupError

HOST = "127.0.0.1"
SECONDS_TO_START = 180
SECONDS_TO_STOP = 20


def free_port():
    with socket.socket() as probe:
        probe.bind((HOST, 0))
        return probe.getsockname()[1]


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


def answers(port, path):
    """Whether an HTTP GET succeeds."""
    with closing(http.client.HTTPConnection(HOST, port, timeout=5)) as connection:
        try:
            connection.request("GET", path)
            return connection.getresponse().status == 200
        except OSError:
            return False


def succeeds(*command):
    return subprocess.run(command, capture_output=True).returncode == 0


@contextmanager
def running(command, ready, **options):
    """Run `command` during the block, which is entered once `ready()` is true."""
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, **options
        )
        try:
            deadline = time.monotonic() + SECONDS_TO_START
            while not ready():
                if process.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    last_words = log.read()[-4000:].decode(errors="replace")
                    raise SetupError(f"{command[0]} did not start:\n{last_words}")
                time.sleep(0.1)
            yield process
        finally:
            # On SIGTERM, PostgreSQL would wait for its clients to leave.
            process.send_signal(signal.SIGINT)
            try:
                process.wait(SECONDS_TO_STOP)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()
