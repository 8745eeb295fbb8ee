"""Run the fast suite on newer Pythons, and on the oldest dependencies that thena allows.

    python -m tests.versions [3.12] [3.13] [oldest]

Each run has a fresh environment with only the `test` extra. The Pythons, and uv's downloads, are
cached.
"""

import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

from tests.servers.installs import SetupError, conda, execute

ROOT = Path(__file__).parent.parent
PYTHONS = {"3.12": "3.12", "3.13": "3.13", "oldest": "3.11"}
EXTRAS_IN_THE_FAST_SUITE = ["mcp", "notebook", "otel", "qdrant"]


def oldest_dependencies():
    """Arguments that make uv take the lowest versions of what users install, but not of tools."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = [project["optional-dependencies"][name] for name in EXTRAS_IN_THE_FAST_SUITE]
    requirements = [line for lines in [project["dependencies"], *extras] for line in lines]
    return ["--resolution", "lowest-direct", *requirements]


def passes(name):
    version = PYTHONS[name]
    uv = conda("uv", "uv") / "uv"
    interpreter = conda(f"python{version}", f"python={version}") / "python"
    with tempfile.TemporaryDirectory() as folder:
        python = Path(folder, "venv", "bin", "python")
        execute(uv, "venv", "--python", interpreter, Path(folder, "venv"))
        execute(uv, "build", "--python", interpreter, "--wheel", "--out-dir", folder, ROOT)
        [wheel] = Path(folder).glob("*.whl")
        choice = oldest_dependencies() if name == "oldest" else []
        execute(uv, "pip", "install", "--python", python, f"{wheel}[test]", *choice)
        print(f"== {name}", *execute(uv, "pip", "freeze", "--python", python).split(), flush=True)
        # An older anyio's pytest plugin, which no test uses, fails to load in the latest pytest.
        command = [python, "-m", "pytest", "--quiet", "-p", "no:anyio"]
        command += ["--numprocesses=logical", "--maxprocesses=4", "--dist=loadfile"]
        return subprocess.run(command, cwd=ROOT).returncode == 0


if __name__ == "__main__":
    names = sys.argv[1:] or list(PYTHONS)
    if not PYTHONS.keys() >= set(names):
        sys.exit(__doc__)
    try:
        failed = [name for name in names if not passes(name)]
    except SetupError as error:
        sys.exit(str(error))
    if failed:
        sys.exit(f"The fast suite failed on: {', '.join(failed)}")
