"""What `module:name` on the command line stands for."""

import sys
import traceback
from importlib import import_module
from pathlib import Path
from types import ModuleType

from thena.errors import DefinitionError


def load(spec: str) -> object:
    """Import `module:name`, looking in the current folder first. Either part may have dots.

    Raises:
        DefinitionError: There is no such thing, or importing the module failed.
    """
    module, _, name = spec.partition(":")
    parts = [*module.split("."), *name.split(".")]
    if not all(part.replace("-", "_").isidentifier() for part in parts):
        raise DefinitionError(f"{spec!r} is not module:name. For desk in app.py, write app:desk.")
    found: object = _imported(module)
    for part in name.split("."):
        try:
            found = getattr(found, part)
        except AttributeError:
            known = ", ".join(each for each in dir(found) if not each.startswith("_"))
            raise DefinitionError(
                f"The module {module!r} has no {name!r}. Choose from: {known or 'nothing'}."
            ) from None
    return found


def _imported(module: str) -> ModuleType:
    folder = str(Path.cwd())
    if sys.path[:1] != [folder]:
        sys.path.insert(0, folder)
    try:
        return import_module(module)
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and f"{module}.".startswith(f"{error.name}."):
            fix = "Leave out .py" if module.endswith(".py") else "Run this where the module is"
            raise DefinitionError(f"There is no module {module!r} in {folder}. {fix}.") from None
        trace = "".join(traceback.format_exception(error)).rstrip()
        raise DefinitionError(f"Importing {module!r} failed.\n{trace}") from error
