"""Programs and models, installed once into a cache outside the checkout."""

import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "thena"
IS_ROOT = os.geteuid() == 0


class SetupError(Exception):
    """A server can't be installed or started, which fails the tests that need it."""


def execute(*command, **options):
    """Run a program to its end and return its output, which a failure quotes."""
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", **options)
    if done.returncode:
        words = " ".join(map(str, command))
        raise SetupError(f"`{words}` failed:\n{done.stdout[-2000:]}{done.stderr[-2000:]}")
    return done.stdout


@contextmanager
def locked(path):
    """Wait for other processes to leave this block. The lock ends when its holder does."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(f"{path}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def cached(name, recipe, build, cache=CACHE):
    """The folder that `build(folder)` fills, once for each `recipe`.

    Conda environments can't be moved, so the folder is built in place and marked when it is whole.
    """
    folder = cache / f"{name}-{hashlib.sha256(repr(recipe).encode()).hexdigest()[:8]}"
    with locked(folder):
        if not (folder / "complete").exists():
            print(f"Installing {name} into {folder}", file=sys.stderr, flush=True)
            if folder.exists():
                shutil.rmtree(folder)
            build(folder)
            (folder / "complete").touch()
    return folder


def conda(name, *packages, cache=CACHE):
    """The `bin` folder of an environment with these conda-forge packages."""

    def create(folder):
        if not shutil.which("micromamba"):
            raise SetupError(
                f"{name} comes from conda-forge, and micromamba is not on PATH. "
                "Install micromamba with your system's package manager, then try again."
            )
        channel = ["--override-channels", "--channel", "conda-forge"]
        execute("micromamba", "create", "--yes", "--prefix", folder, *channel, *packages)

    return cached(name, packages, create, cache) / "bin"


def chromium():
    """The path of Chromium, which root gets from Debian if it is missing."""
    return _browser("chromium", "chromium-browser", "google-chrome")


def firefox():
    """The same for Firefox."""
    return _browser("firefox-esr", "firefox")


def _browser(package, *other_names):
    def find():
        return next(filter(None, map(shutil.which, [package, *other_names])), None)

    with locked(CACHE / "browsers"):
        if not find() and IS_ROOT and shutil.which("apt-get"):
            unattended = {**os.environ, "DEBIAN_FRONTEND": "noninteractive"}
            execute("apt-get", "update")
            execute(
                "apt-get", "install", "--yes", "--no-install-recommends", package, env=unattended
            )
    if path := find():
        return path
    raise SetupError(f"{package} is not on PATH. Install it with your system's package manager.")
