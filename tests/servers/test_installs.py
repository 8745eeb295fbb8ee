import os
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.servers.installs import SetupError, cached, conda
from tests.servers.processes import running


def test_simultaneous_installs_build_once(tmp_path):
    built = []

    def build(folder):
        built.append(folder)
        folder.mkdir()

    with ThreadPoolExecutor(4) as pool:
        folders = set(pool.map(lambda _: cached("thing", 1, build, tmp_path), range(4)))
    assert built == list(folders)


def test_an_interrupted_install_starts_again_from_nothing(tmp_path):
    def interrupted(folder):
        (folder / "half").mkdir(parents=True)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cached("thing", 1, interrupted, tmp_path)
    assert os.listdir(cached("thing", 1, os.mkdir, tmp_path)) == ["complete"]


def test_a_missing_micromamba_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(SetupError, match="micromamba is not on PATH"):
        conda("postgres", "postgresql", cache=tmp_path)


def test_a_server_that_dies_is_a_failure_that_quotes_it():
    command = [sys.executable, "-c", "raise SystemExit('no such model')"]
    with pytest.raises(SetupError, match="no such model"), running(command, lambda: False):
        pass
