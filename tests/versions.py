"""Run the fast suite on newer Pythons, and on the oldest dependencies that thena allows.

    python -m tests.versions [newest] [oldest]

Each run has a fresh environment with only the `test` extra, and a Python of its own, so that with
`make test` on 3.11 three runs cover three Pythons. The Pythons, and uv's downloads, are cached.
"""

import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

from uv import find_uv_bin

from tests.servers.installs import SetupError, conda, execute

ROOT = Path(__file__).parent.parent
PYTHONS = {"newest": "3.13", "oldest": "3.12"}
EXTRAS_IN_THE_FAST_SUITE = ["mcp", "notebook", "otel", "qdrant"]


def oldest_dependencies():
    """Arguments that make uv take the lowest versions of what users install, but not of tools."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = [project["optional-dependencies"][name] for name in EXTRAS_IN_THE_FAST_SUITE]
    requirements = [line for lines in [project["dependencies"], *extras] for line in lines]
    return ["--resolution", "lowest-direct", *requirements]


def passes(name):
    version, uv = PYTHONS[name], find_uv_bin()
    interpreter = conda(f"python{version}", f"python={version}") / "python"
    with tempfile.TemporaryDirectory() as folder:
        python = Path(folder, "venv", "bin", "python")
        execute(uv, "venv", "--python", interpreter, Path(folder, "venv"))
        execute(uv, "build", "--python", interpreter, "--wheel", "--out-dir", folder, ROOT)
        [wheel] = Path(folder).glob("*.whl")
        choice = oldest_dependencies() if name == "oldest" else []
        execute(uv, "pip", "install", "--python", python, f"{wheel}[test]", *choice)
        packages = execute(uv, "pip", "freeze", "--python", python).split()
        print(f"== The {name} dependencies, on Python {version}:", *packages, flush=True)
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
