import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest

from thena.cli import main


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def project(tmp_path, monkeypatch):
    assert main(["create", "my-app"]) == 0
    monkeypatch.chdir("my-app")
    return tmp_path / "my-app"


def python(*arguments, **options):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def refusal(arguments, capsys):
    with pytest.raises(SystemExit) as caught:
        main(arguments)
    assert caught.value.code == 2
    return capsys.readouterr().err


def test_a_new_project_passes_its_test_with_no_plugin(project, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")

    # -P keeps the working directory off the path, as the plain `pytest` command does.
    assert "1 passed" in python("-P", "-m", "pytest", "-W", "error")


def test_a_new_project_keeps_its_reports_out_of_git(project):
    assert "report/" in (project / ".gitignore").read_text().splitlines()


def test_a_new_project_installs_no_bare_name_from_an_index(project):
    text = b"\n".join(files(project).values()).decode()

    assert text.count("pip install") == text.count('pip install ".[local]"') == 1
    assert "dependencies =" not in text


def test_a_generated_agent_is_imported_as_the_command_says(project, monkeypatch, capsys):
    monkeypatch.chdir("workflows/answer")
    assert main(["generate", "agent", "email"]) == 0
    statement = capsys.readouterr().out.splitlines()[-1].strip()

    printed = python("-c", f"{statement}; print(email.name, email.prompt)", cwd=project)

    assert printed.startswith("email You are the email.")


def test_an_agent_needs_a_project(tmp_path, capsys):
    assert main(["generate", "agent", "reviewer"]) == 1
    assert "thena create NAME" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "command", ["create tools", "create notes", "generate agent assistant", "generate agent mine"]
)
def test_nothing_is_overwritten(project, capsys, command):
    (project / "notes").write_text("Mine.")
    (project / "agents/mine.py").write_text("# Mine.")
    before = files(project)

    assert main(command.split()) == 1
    assert "already exists" in capsys.readouterr().err
    assert files(project) == before


def test_a_failure_to_write_leaves_nothing(tmp_path, monkeypatch, capsys):
    write_text = Path.write_text

    def fill_the_disk(file, *args, **kwargs):
        write_text(file, *args, **kwargs)
        raise OSError("No space left on device")

    monkeypatch.setattr(Path, "write_text", fill_the_disk)

    assert main(["create", "app"]) == 1
    assert capsys.readouterr().err == "thena create: No space left on device\n"
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("command", [["create"], ["generate", "agent"]])
@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("", "Start with a letter"),
        ("2nd", "Start with a letter"),
        ("my app", "only ASCII letters"),
        ("café", "only ASCII letters"),
        ("app\n", "only ASCII letters"),
        (".", "is a path"),
        ("../app", "is a path"),
        ("apps\\app", "is a path"),
        ("class", "is a Python keyword"),
        ("a" * 65, "too long"),
    ],
)
def test_a_bad_name_is_explained(tmp_path, capsys, command, name, cause):
    assert cause in refusal([*command, name], capsys)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("create thena", "is a module"),
        ("create json", "is a module"),
        ("generate agent model", "imports 'model'"),
        ("generate agent code-reviewer", "as in code_reviewer"),
        ("generate tool search", "invalid choice"),
        ("", "required"),
    ],
)
def test_wrong_usage_is_explained(capsys, command, cause):
    assert cause in refusal(command.split(), capsys)


@pytest.mark.parametrize("command", [[], ["create"], ["generate"], ["view"]])
def test_each_command_has_help(capsys, command):
    with pytest.raises(SystemExit) as caught:
        main([*command, "--help"])

    assert caught.value.code == 0
    assert capsys.readouterr().out.startswith(" ".join(["usage: thena", *command]))


def test_the_module_is_the_command():
    assert python("-m", "thena", "--version") == f"thena {version('thena')}\n"


def test_view_gives_its_status(capsys):
    assert main(["view", "missing"]) == 1
    assert "'missing' is not a folder" in capsys.readouterr().err
