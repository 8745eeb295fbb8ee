"""`thena create` and `thena generate`: new folders, written from templates."""

import keyword
import re
import shutil
import sys
from argparse import ArgumentTypeError, Namespace
from pathlib import Path
from string import Template

from thena.errors import ThenaError

MAX_NAME_LENGTH = 64

# A template's name ends in ".template", and starts with "dot-" in place of a dot, so that git,
# pytest and the linters don't take it for a file of ours.
_TEMPLATES = Path(__file__).with_name("templates")
_IMPORTED_BY_AN_AGENT = {"Agent", "load_prompt", "model"}

_CREATED_PROJECT = """\
Created {name}/. Next:

  cd {name}
  pytest                  # needs no model
  python main.py          # on the model that providers.py names
  thena chat chat:desk    # the same model, in a browser"""

_CREATED_AGENT = """\
Created {folder}. Write its prompt.md, and add it to a workflow:

  from agents.{name}.agent import {name}"""


def create_project(args: Namespace) -> int:
    """Write a project in a new folder of the working directory."""
    _write_folder(Path(args.name), template="project")
    print(_CREATED_PROJECT.format(name=args.name))
    return 0


def generate_agent(args: Namespace) -> int:
    """Write an agent in the project that holds the working directory."""
    folder = _project_root() / "agents" / args.name
    if (module := folder.with_suffix(".py")).exists():
        raise ThenaError(f"{module} already exists, and would be hidden. Choose another name.")
    _write_folder(folder, template="agent")
    print(_CREATED_AGENT.format(folder=folder, name=args.name))
    return 0


def project_name(name: str) -> str:
    """`name`, if a project can have it."""
    _check_name(name, punctuation="_-")
    if name.lower() in {"thena", *sys.stdlib_module_names}:
        raise ArgumentTypeError(f"{name!r} is a module that the project could hide. Try my_{name}.")
    return name


def agent_name(name: str) -> str:
    """`name`, if an agent can have it, both as a package and as a variable."""
    _check_name(name, punctuation="_")
    if name in _IMPORTED_BY_AN_AGENT:
        raise ArgumentTypeError(f"the agent's module imports {name!r}. Choose another name.")
    return name


def _check_name(name: str, *, punctuation: str) -> None:
    if re.search(r"[/\\]|^\.+$", name):
        raise ArgumentTypeError(f"{name!r} is a path. Go to the folder, and give a name alone.")
    if not re.fullmatch(rf"[A-Za-z][A-Za-z0-9{punctuation}]*", name):
        raise ArgumentTypeError(
            f"{name!r} is not a valid name. Start with a letter, and use only ASCII letters, "
            f"digits and {' or '.join(punctuation)}, as in code_reviewer."
        )
    if len(name) > MAX_NAME_LENGTH:
        raise ArgumentTypeError(f"the name is too long. Use at most {MAX_NAME_LENGTH} characters.")
    if keyword.iskeyword(name):
        raise ArgumentTypeError(f"{name!r} is a Python keyword. Choose another name.")


def _project_root() -> Path:
    for folder in (Path.cwd(), *Path.cwd().parents):
        if (folder / "agents").is_dir() and any(folder.glob("providers*")):
            return folder
    raise ThenaError(
        "this is not in a project: no folder here or above has agents/ and providers.py. "
        "Go to your project, or start one with: thena create NAME"
    )


def _write_folder(folder: Path, *, template: str) -> None:
    """Write all of a template into a folder that does not exist yet, or leave nothing."""
    try:
        folder.mkdir()
    except FileExistsError:
        raise ThenaError(f"{folder} already exists. Choose another name.") from None
    try:
        for source in (_TEMPLATES / template).rglob("*.template"):
            file = folder / source.relative_to(_TEMPLATES / template)
            file = file.with_name(source.stem.replace("dot-", "."))
            file.parent.mkdir(parents=True, exist_ok=True)
            text = Template(source.read_text(encoding="utf-8")).substitute(name=folder.name)
            file.write_text(text, encoding="utf-8")
    except BaseException:
        shutil.rmtree(folder)
        raise
