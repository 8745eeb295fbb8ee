"""thena as a user gets it: installed in a fresh environment, and used outside the checkout."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.chat.serving import chat_command, fetch, say, turns

pytestmark = [pytest.mark.real, pytest.mark.timeout(1200)]

CHECKOUT = Path(__file__).parent.parent
UV = (sys.executable, "-m", "uv")


def run(*command, cwd):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree, committed to a repository of its own, so that changes are tested too."""
    folder = tmp_path_factory.mktemp("repository")
    shutil.copytree(CHECKOUT / "thena", folder / "thena")
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(CHECKOUT / name, folder)
    author = ("-c", "user.name=test", "-c", "user.email=test@localhost")
    run("git", "init", cwd=folder)
    run("git", "add", ".", cwd=folder)
    run("git", *author, "commit", "--no-gpg-sign", "--message", "Copy", cwd=folder)
    return folder


@pytest.fixture(scope="module")
def wheel(repository, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(*UV, "build", "--wheel", "--out-dir", ".", repository, cwd=folder)
    [file] = folder.glob("*.whl")
    return file


@pytest.fixture(scope="module", params=["wheel with uv", "git with pip"])
def installed(request, repository, wheel, tmp_path_factory):
    """The programs of a fresh environment that has thena, its `local` extra and pytest."""
    folder = tmp_path_factory.mktemp("environment")
    if request.param == "wheel with uv":
        run(*UV, "venv", "--python", sys.executable, folder, cwd=folder)
        install, url = (*UV, "pip", "install", "--python", folder), wheel.as_uri()
    else:
        run(sys.executable, "-m", "venv", folder, cwd=folder)
        # The pip that comes with Python 3.11 refuses a git URL without a host.
        url = f"git+file://localhost{repository}"
        install = (folder / "bin/pip", "install", "--no-compile")
    run(*install, f"thena[local] @ {url}", "pytest", cwd=folder)
    yield folder / "bin"
    shutil.rmtree(folder)


def test_every_file_of_the_package_is_in_the_wheel(wheel):
    files = {
        path.relative_to(CHECKOUT).as_posix()
        for path in (CHECKOUT / "thena").rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }

    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if name.startswith("thena/")} == files


def test_the_quickstart_runs_on_the_real_model(installed, tmp_path):
    shutil.copytree(CHECKOUT / "cookbook", tmp_path / "cookbook")

    assert "4817" in run(installed / "python", "cookbook/quickstart.py", cwd=tmp_path)
    assert list(tmp_path.glob("report/*/report.html"))


def test_a_new_project_passes_its_test_and_runs_on_the_real_model(installed, tmp_path):
    project = tmp_path / "my-app"
    run(installed / "thena", "create", "my-app", cwd=tmp_path)

    assert "1 passed" in run(installed / "pytest", cwd=project)
    assert "7006652" in run(installed / "python", "main.py", cwd=project).replace(",", "")


async def test_a_new_project_chats_on_the_real_model(
    installed, tmp_path, monkeypatch, interruptible
):
    run(installed / "thena", "create", "my-app", cwd=tmp_path)
    monkeypatch.chdir(tmp_path / "my-app")
    monkeypatch.delenv("PYTHONPATH", raising=False)

    async with chat_command("chat:desk", python=installed / "python") as url:
        assert (await fetch(f"{url}chat.js"))[0] == 200
        assert "5535" in (await say(url, "What is 123 times 45?"))[1]
        assert [turn["status"] for turn in await turns(url)] == ["done"]


def test_a_new_project_passes_the_linters(tmp_path):
    project = tmp_path / "my-app"
    run(sys.executable, "-m", "thena", "create", "my-app", cwd=tmp_path)
    run(sys.executable, "-m", "thena", "generate", "agent", "reviewer", cwd=project)

    run(sys.executable, "-m", "ruff", "check", "--extend-select", "E,I,B,UP", cwd=project)
    run(sys.executable, "-m", "ruff", "format", "--check", cwd=project)
    run(sys.executable, "-m", "mypy", "--strict", ".", cwd=project)
