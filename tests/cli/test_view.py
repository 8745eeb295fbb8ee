import re
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from queue import Queue
from types import SimpleNamespace

from thena import run_sync
from thena.cli import main


def test_view_serves_the_folder_until_it_is_interrupted(tmp_path, monkeypatch, interruptible):
    run_sync(lambda ctx: None, "The prompt.", report=tmp_path / "report", run_id="one")
    printed = Queue()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.stdout", SimpleNamespace(write=printed.put, flush=lambda: None))

    def browse():
        connection = HTTPConnection(re.search(r"127\.0\.0\.1:\d+", printed.get(timeout=20))[0])
        try:
            connection.request("GET", "/one/report.html")
            return connection.getresponse().read()
        finally:
            connection.close()
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    with ThreadPoolExecutor() as threads:
        page = threads.submit(browse)
        assert main(["view", "--port", "0"]) == 0

    assert b"The prompt." in page.result()


def test_a_missing_folder_is_named(tmp_path, capsys):
    assert main(["view", str(tmp_path / "nowhere")]) == 1
    assert "nowhere' is not a folder" in capsys.readouterr().err


def test_a_port_that_is_taken_is_named_with_the_way_out(tmp_path, capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert main(["view", str(tmp_path), "--port", str(taken.getsockname()[1])]) == 1

    assert re.search("the port is in use.*--port 0", capsys.readouterr().err)
